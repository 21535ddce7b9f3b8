"""Read the coefficients that `fit` and `train` save, in today's format and in those of earlier releases."""

import re
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from itercast.data.encoding import INTERCEPT, Columns
from itercast.data.reading import reading
from itercast.fit.coefficients import Coefficients
from itercast.fit.linear import LinearCoefficients
from itercast.support.checks import Array


def read_fit(path: str | PathLike[str]) -> Coefficients | LinearCoefficients:
    """Read what `Fit.save`, `itercast fit --save` or `itercast train --save` wrote.

    path: its file.

    Returns the coefficients. Those of a bilinear model have `predict(X, Z)`. Those of a linear one have `predict(X)`,
    and for a classifier `classes` and `predict_proba(X)`.

    >>> from itercast.fit import fit
    >>> import numpy as np
    >>> X, Z = np.random.default_rng(0).standard_normal((2, 500, 3))
    >>> _ = fit(X, Z, X[:, 0] * Z[:, 1], rng=0).save("fit.csv")
    >>> read_fit("fit.csv").predict(X, Z).shape
    (500,)
    """
    with reading(path) as file:
        table = _read_arrays(file) if file.suffix.lower() == ".npz" else _read_table(file)
        if not ({"column", "coefficient"} <= set(table) and {"vector", "side"} & set(table)):
            raise ValueError("it is not a saved fit, whose columns are vector, column and coefficient")
        table["coefficient"] = [*map(float, table["coefficient"])]
        if not np.isfinite(table["coefficient"]).all():
            raise ValueError("a coefficient is not a finite number")
        return _from_fit(table) if "vector" in table else _from_training(table)


def _read_table(file: Path) -> pd.DataFrame:
    """Read every cell as text, without the apostrophes that keep a spreadsheet from running it."""
    header = pd.read_csv(file, nrows=0).columns
    table = pd.read_csv(file, sep="\t" if len(header) == 1 else ",", dtype=str, keep_default_na=False)
    return table.map(lambda text: re.sub(r"^'(?=\s*[-=+@'])", "", text))


def _read_arrays(file: Path) -> pd.DataFrame:
    """Read the table from a .npz file. Format 1 held only the arrays mu and nu."""
    with np.load(file, allow_pickle=False) as arrays:
        if "vector" in arrays:
            names = "vector", "column", "level", "unit", "coefficient"
            return pd.DataFrame({name: arrays[name] for name in names if name in arrays})
        cells = [(name, str(j), value) for name in ("mu", "nu") for j, value in enumerate(arrays[name])]
    return pd.DataFrame(cells, columns=["vector", "column", "coefficient"])


def _from_fit(table: pd.DataFrame) -> Coefficients:
    """Rebuild a model from the table of `fit`, which names the vector that each coefficient belongs to."""
    vectors = dict(iter(table.groupby("vector", sort=False)))
    numbers = [name.removeprefix("mu") for name in vectors if re.fullmatch(r"mu\d*", name)]
    expected = {f"{letters}{number}" for letters in ("mu", "nu") for number in numbers}
    if not numbers or set(vectors) - {"offset", "main_x", "main_z"} != expected:
        raise ValueError(f"its vectors are {sorted(vectors)}, which are not a fit's")
    values = {name: rows["coefficient"].to_numpy() for name, rows in vectors.items()}
    has_intercept = "offset" in vectors
    return Coefficients(
        x=_columns("X", vectors[f"mu{numbers[0]}"], has_intercept),
        z=_columns("Z", vectors[f"nu{numbers[0]}"], has_intercept),
        mu=np.column_stack([values[f"mu{number}"] for number in numbers]),
        nu=np.column_stack([values[f"nu{number}"] for number in numbers]),
        offset=float(values["offset"][0]) if has_intercept else None,
        main_x=values.get("main_x"),
        main_z=values.get("main_z"),
    )


def _from_training(table: pd.DataFrame) -> Coefficients | LinearCoefficients:
    """Rebuild a model from the table of `train`, which gives each coefficient's side and labels it name=level."""
    if set(table["side"]) not in ({"X"}, {"X", "Z"}):
        raise ValueError(f"its sides are {sorted(set(table['side']))}, where a model has X, or X and Z")
    has_intercept = table["column"].iloc[-1] == INTERCEPT
    if "level" not in table:  # Format 2 had no such column. A category's labels share the text before the =.
        parts = table["column"].str.partition("=")
        table["level"] = parts[2].where(parts.assign(side=table["side"]).duplicated([0, "side"], keep=False), "")
    pairs = zip(table["column"], table["level"], strict=True)
    table["column"] = [label.removesuffix(f"={level}") if level else label for label, level in pairs]
    if "Z" not in set(table["side"]):
        return _linear(table, has_intercept)
    x, z = (table[table["side"] == side] for side in "XZ")
    mu, nu = (rows[["coefficient"]].to_numpy() for rows in (x, z))
    offset = 0.0 if has_intercept else None
    return Coefficients(_columns("X", x, has_intercept), _columns("Z", z, has_intercept), mu, nu, offset)


def _linear(table: pd.DataFrame, has_intercept: bool) -> LinearCoefficients:
    """Rebuild a linear model, whose table has a block of rows for each output."""
    blocks = dict(iter(table.groupby("output", sort=False))) if "output" in table else {"y": table}
    if len({(*rows["column"], *rows["level"]) for rows in blocks.values()}) > 1:
        raise ValueError("its outputs do not all have the same columns")
    matrix: Array = np.column_stack([rows["coefficient"] for rows in blocks.values()])
    columns = _columns("X", next(iter(blocks.values())), has_intercept)
    return LinearCoefficients(
        columns,
        weights=matrix[: len(columns.names)],
        intercepts=matrix[-1] if has_intercept else np.zeros(len(blocks)),
        outputs=[*blocks],
        **{name: table[name].iloc[0] for name in ("loss", "reference") if name in table},
    )


def _columns(side: str, rows: pd.DataFrame, has_intercept: bool) -> Columns:
    """Rebuild one side's columns from the rows of one of its vectors."""
    rows = rows.iloc[:-1] if has_intercept else rows
    names = rows["column"].tolist()
    levels = [level or None for level in rows.get("level", [""] * len(names))]
    times = rows["column"][rows["unit"] == Columns.TIME_UNIT].tolist() if "unit" in rows else []
    return Columns(side, names, levels, by_position=names == [*map(str, range(len(names)))], times=times)
