"""A fit's coefficients in the data's own units: what predicts, and what is saved."""

import math
import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from itercast.data.arrays import require_finite
from itercast.data.encoding import INTERCEPT, Columns
from itercast.data.places import TABLES, format_of
from itercast.data.reading import reading
from itercast.data.writing import replacing, write_csv
from itercast.support.checks import Array


@dataclass(frozen=True, eq=False)
class Coefficients:
    """y ≈ offset + ⟨x, main_x⟩ + ⟨z, main_z⟩ + Σₖ ⟨x, μₖ⟩⟨z, νₖ⟩.

    `mu` and `nu` have a column for each component. With an offset, they have a last row for a constant 1.
    """

    x: Columns
    z: Columns
    mu: Array
    nu: Array
    offset: float | None = None
    main_x: Array | None = None
    main_z: Array | None = None

    @property
    def sides(self) -> list[Columns]:
        """Return the columns of X, and those of Z unless the model is linear."""
        return [self.x, self.z] if self.z.names else [self.x]

    def predict(self, X: ArrayLike, Z: ArrayLike | None = None) -> Array:
        """Predict y for new rows. The columns of data frames are matched by name. A linear model takes no Z."""
        if (Z is None) != (not self.z.names):
            raise ValueError("this model needs Z as well as X" if Z is None else "this model is linear: leave Z out")
        left = self.x.encode(_as_rows(X))
        right = np.empty((len(left), 0)) if Z is None else self.z.encode(_as_rows(Z))
        d, dt = len(self.x.names), len(self.z.names)
        if (left.shape[1], right.shape[1], len(left)) != (d, dt, len(right)):
            raise ValueError(f"X and Z must be N×{d} and N×{dt}, got {left.shape} and {right.shape}")
        with np.errstate(invalid="ignore"):
            y = self.output(left, right)
        if not np.isfinite(y).all():  # a value that is not finite spreads, so search the rows only now
            require_finite("X", left)
            require_finite("Z", right)
        return y

    def output(self, X: Array, Z: Array) -> Array:
        """y for rows that are already numbers, in the fit's order."""
        P, Q = X @ self.mu[: X.shape[1]], Z @ self.nu[: Z.shape[1]]
        if self.offset is None:
            return np.einsum("nk,nk->n", P, Q)  # type: ignore[no-any-return]
        y: Array = np.einsum("nk,nk->n", P + self.mu[-1], Q + self.nu[-1]) + self.offset
        for rows, effects in ((X, self.main_x), (Z, self.main_z)):
            if effects is not None:
                y += rows @ effects
        return y

    def entries(self) -> list[tuple[str, str, str | None, float]]:
        """The vector, the column, the level and the value of each coefficient."""
        rank = self.mu.shape[1]
        vectors = []
        for k in range(rank):
            number = str(k + 1) if rank > 1 else ""
            vectors += [(f"mu{number}", self.x, self.mu[:, k]), (f"nu{number}", self.z, self.nu[:, k])]
        vectors += [("main_x", self.x, self.main_x), ("main_z", self.z, self.main_z)]  # type: ignore[list-item]
        entries = [
            (vector, name, level, value)
            for vector, side, values in vectors
            if values is not None
            for name, level, value in zip([*side.names, INTERCEPT], [*side.levels, None], values.tolist(), strict=False)
        ]
        return entries if self.offset is None else [*entries, ("offset", INTERCEPT, None, self.offset)]

    def table(self, errors: "Coefficients | None" = None) -> list[dict[str, Any]]:
        has_levels = self.x.categories or self.z.categories
        table = [
            {"vector": vector, "column": name} | ({"level": level} if has_levels else {}) | {"coefficient": value}
            for vector, name, level, value in self.entries()
        ]
        for row, (*_, error) in zip(table, errors.entries() if errors else [], strict=False):
            row["standard error"] = None if math.isnan(error) else error
        return table

    def save(self, path: str | PathLike[str], errors: "Coefficients | None" = None, **arrays: Any) -> None:
        """As a table, or as a .npz file that holds the table's columns and these arrays."""
        if format_of(Path(path), [*TABLES, ".npz"]) != ".npz":
            write_csv(pd.DataFrame(self.table(errors)), Path(path))
            return
        vector, column, level, coefficient = zip(*self.entries(), strict=True)
        levels = [each or "" for each in level]
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            np.savez(file, vector=vector, column=column, level=levels, coefficient=coefficient, **arrays)


def read_fit(path: str | PathLike[str]) -> Coefficients:
    """Read what `Fit.save`, `itercast fit --save` or `itercast train --save` wrote.

    path: its file.

    Returns the coefficients, ready to `predict`.

    >>> from itercast.fit import fit
    >>> import numpy as np
    >>> X, Z = np.random.default_rng(0).standard_normal((2, 500, 3))
    >>> _ = fit(X, Z, X[:, 0] * Z[:, 1], rng=0).save("fit.csv")
    >>> read_fit("fit.csv").predict(X, Z).shape
    (500,)
    """
    with reading(path) as file:
        table = _read_arrays(file) if file.suffix.lower() == ".npz" else _read_table(file)
        if {"side", "column", "coefficient"} <= set(table):
            return _from_trained_table(table)
        if not {"vector", "column", "coefficient"} <= set(table):
            raise ValueError("it is not a saved fit, whose columns are vector, column and coefficient")
        return _from_table(table.assign(coefficient=[*map(float, table["coefficient"])]))


def _as_rows(given: Any) -> Any:
    return given if hasattr(given, "columns") else np.atleast_2d(given)


def _read_table(file: Path) -> pd.DataFrame:
    header = pd.read_csv(file, nrows=0).columns
    table = pd.read_csv(file, sep="\t" if len(header) == 1 else ",", dtype=str, keep_default_na=False)
    return table.map(lambda text: re.sub(r"^'(?=\s*[-=+@'])", "", text))


def _read_arrays(file: Path) -> pd.DataFrame:
    with np.load(file, allow_pickle=False) as arrays:
        if "vector" in arrays:
            return pd.DataFrame({name: arrays[name] for name in ("vector", "column", "level", "coefficient")})
        cells = [(name, str(j), value) for name in ("mu", "nu") for j, value in enumerate(arrays[name])]  # format 1
    return pd.DataFrame(cells, columns=["vector", "column", "coefficient"])


def _from_table(table: pd.DataFrame) -> Coefficients:
    vectors = dict(iter(table.groupby("vector", sort=False)))
    numbers = [name.removeprefix("mu") for name in vectors if re.fullmatch(r"mu\d*", name)]
    expected = {f"{letters}{number}" for letters in ("mu", "nu") for number in numbers}
    if not numbers or set(vectors) - {"offset", "main_x", "main_z"} != expected:
        raise ValueError(f"its vectors are {sorted(vectors)}, which are not a fit's")
    if not np.isfinite(table["coefficient"]).all():
        raise ValueError("a coefficient is not a finite number")
    values = {name: rows["coefficient"].to_numpy() for name, rows in vectors.items()}

    def side(name: str, letters: str) -> tuple[Columns, Array]:
        rows = vectors[f"{letters}{numbers[0]}"]
        rows = rows.iloc[:-1] if "offset" in vectors else rows
        levels = [level or None for level in rows.get("level", [""] * len(rows))]
        columns = _columns(name, rows["column"].tolist(), levels)
        return columns, np.column_stack([values[letters + n] for n in numbers])

    (x, mu) = side("X", "mu")
    (z, nu) = side("Z", "nu")
    offset = float(values["offset"][0]) if "offset" in values else None
    return Coefficients(x, z, mu, nu, offset, values.get("main_x"), values.get("main_z"))


def _from_trained_table(table: pd.DataFrame) -> Coefficients:
    """Read what `itercast train` saved, which has one vector for each side and labels an indicator as name=level."""
    if set(table["side"]) not in ({"X"}, {"X", "Z"}):
        raise ValueError(f"its sides are {sorted(set(table['side']))}, where a model has X, or X and Z")
    has_intercept = table["column"].iloc[-1] == INTERCEPT
    sides = []
    vectors = []
    for side, rows in table.groupby("side"):
        vectors.append(np.array([*map(float, rows["coefficient"])]))
        rows = rows.iloc[:-1] if has_intercept else rows
        levels = rows["level"] if "level" in rows else _levels_in_labels(rows["column"])
        names = [label.removesuffix(f"={level}") for label, level in zip(rows["column"], levels, strict=True)]
        sides.append(_columns(side, names, [level or None for level in levels]))
    if not np.isfinite(np.concatenate(vectors)).all():
        raise ValueError("a coefficient is not a finite number")
    if len(sides) == 2:
        return Coefficients(
            sides[0], sides[1], vectors[0][:, None], vectors[1][:, None], 0.0 if has_intercept else None
        )
    d = len(sides[0].names)
    offset = float(vectors[0][-1]) if has_intercept else 0.0
    return Coefficients(sides[0], Columns("Z", [], []), np.empty((d + 1, 0)), np.empty((1, 0)), offset, vectors[0][:d])


def _levels_in_labels(labels: pd.Series) -> pd.Series:
    """Recover the levels of format 2, which had no column for them. A category's labels share the text before =."""
    parts = labels.str.partition("=")
    return parts[2].where(parts[0].duplicated(keep=False), "")


def _columns(side: str, names: list[str], levels: list[str | None]) -> Columns:
    return Columns(side, names, levels, by_position=names == [*map(str, range(len(names)))])
