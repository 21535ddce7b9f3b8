"""Arrays from a user's files. Nothing is ever unpickled."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from itercast.data.columns import Selection, pick, pick_exactly
from itercast.data.encoding import Columns
from itercast.data.tables import Table
from itercast.support.checks import Array, require_memory


class Samples(NamedTuple):
    X: Any  # an array, or a data frame if some columns are categories
    Z: Any
    y: Array
    names: tuple[list[str], list[str]] | None = None  # of the columns of X and Z


def read_samples(
    path: str | PathLike[str],
    *,
    x: Selection = "x",
    z: Selection = "z",
    y: str = "y",
    categories: Selection | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> Samples:
    """Read the samples for a fit.

    path: a table, a .npz file, or a folder of .npy files, which are memory-mapped.
    x, z, y: name the arrays, or pick the table's columns: by names, by a prefix, or by a pattern with *.
    categories: columns of numbers to take as categories, as those of words are.
    decimal: a table's decimal mark, where it cannot be told.
    encoding: a table's.

    Returns X, Z, y and the columns' names.

    >>> _ = Path("rows.csv").write_text("x1,x2,z1,y\\n1,2,3,4\\n5,6,7,8")
    >>> read_samples("rows.csv").names
    (['x1', 'x2'], ['z1'])
    """
    with reading(path) as file:
        if file.is_dir() or file.suffix.lower() == ".npz":
            return Samples(_array(file, str(x)), _array(file, str(z)), _array(file, y))
        if file.suffix.lower() == ".npy":
            raise ValueError(
                "it is one array, and a fit needs three: give the folder that holds X.npy, Z.npy and y.npy"
            )
        table = Table(file, decimal, encoding, header=True)
        xs = pick(table.names, "X", x)
        zs = pick(table.names, "Z", z)
        ys = pick(table.names, "y", y)
        _require_own_column(table, y, ys, xs + zs)
        names = [table.label(i) for i in xs], [table.label(i) for i in zs]
        marked = pick(table.names, "the categories", categories) if categories else []
        X, Z, column = table.sides([xs, zs, ys], {*table.word_columns(xs + zs), *marked} - {*ys})
        return Samples(X, Z, column[:, 0], names)


def _require_own_column(table: Table, y: str, ys: list[int], others: list[int]) -> None:
    if len(ys) > 1 or ys[0] in others:
        raise ValueError(f"y must be one column that is in neither X nor Z, but {y!r} picks {[*map(table.label, ys)]}")


def read_regression(
    path: str | PathLike[str],
    x: Selection | None = None,
    z: Selection | None = None,
    y: str = "y",
    categories: Selection | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> tuple[Any, Array, Any]:
    """X, y and Z or None. By default X is every named column of a table that is not in the others."""
    with reading(path) as file:
        if file.is_dir() or file.suffix.lower() == ".npz":
            return _array(file, str(x or "X")), _array(file, y), None if z is None else _array(file, str(z))
        if file.suffix.lower() == ".npy":
            raise ValueError("it is one array: give the folder that holds X.npy and y.npy")
        table = Table(file, decimal, encoding, header=True)
        ys = pick(table.names, "y", y)
        zs = [] if z is None else pick(table.names, "Z", z)
        others = [i for i, name in enumerate(table.names) if name and i not in ys + zs]
        xs = others if x is None else pick(table.names, "X", x)
        _require_own_column(table, y, ys, xs + zs)
        if not xs:
            raise ValueError("it has no named column for X")
        groups = [xs, zs] if zs else [xs]
        marked = pick(table.names, "the categories", categories) if categories else []
        column, *sides = table.sides([ys, *groups], {*table.word_columns(xs + zs), *marked} - {*ys})
        frames = [
            pd.DataFrame(side).set_axis([*map(table.label, group)], axis=1)
            for side, group in zip(sides, groups, strict=True)
        ]
        return frames[0], column[:, 0], frames[1] if zs else None


def read_for_model(
    path: str | PathLike[str],
    sides: Sequence[Columns],
    *,
    x: Selection | None = None,
    z: Selection | None = None,
    y: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> list[Any]:
    """Read the columns that a saved fit or plan was made with: a table for each side, and then y if it is named.

    Columns are found by name, and a category is read as one whatever its cells look like. `x` and `z` name the arrays
    of a NumPy file, or select a table's columns for a side that has no names. By default they are "x" and "z", except
    that the only side of a linear model takes every column but y.
    """
    selections = {"X": x, "Z": z}
    with reading(path) as file:
        if file.is_dir() or file.suffix.lower() == ".npz":
            names = [str(selections[side.side] or side.side) for side in sides]
            return [_array(file, name) for name in ([*names, y] if y else names)]
        table = Table(file, decimal, encoding, header=True)
        ys = pick(table.names, "y", y) if y else []
        groups = []
        for side in sides:
            if not side.by_position:
                groups.append(pick_exactly(table.names, side.sources))
            elif len(sides) == 1 and x is None:
                groups.append([i for i, name in enumerate(table.names) if name and i not in ys])
            else:
                groups.append(pick(table.names, side.side, selections[side.side] or side.side.lower()))
        if y:
            _require_own_column(table, y, ys, [column for group in groups for column in group])
        categories = pick_exactly(table.names, [name for side in sides for name in side.categories])
        found = table.sides([*groups, ys] if y else groups, {*categories})
        return [np.asarray(each) for each in found]


def read_rows(
    path: str | PathLike[str],
    *,
    columns: Selection | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> tuple[Array, list[str] | None]:
    """Read one matrix.

    path: a table, a .npy or .npz file, or a folder of .npy files.
    columns: picks them, or names the array. By default, all that hold numbers.
    header: whether a table's first row of numbers holds names. It is needed only where that is in doubt.
    decimal, encoding: as for `read_samples`.

    Returns the matrix, and its columns' names if it has any.

    >>> _ = Path("rows.csv").write_text("a,b\\n1,2\\n3,4")
    >>> read_rows("rows.csv")[1]
    ['a', 'b']
    """
    with reading(path) as file:
        if file.is_dir() or file.suffix.lower() in (".npz", ".npy"):
            return _array(file, None if columns is None else str(columns)), None
        table = Table(file, decimal, encoding, header)
        picked = table.numeric_columns() if columns is None else pick(table.names, "the rows", columns)
        return table.numbers(picked)[0], [table.label(i) for i in picked]


@contextmanager
def reading(path: str | PathLike[str]) -> Iterator[Path]:
    file = Path(path)
    try:
        if file.suffix.lower() in (".xlsx", ".xls", ".ods", ".pkl", ".mat", ".parquet"):
            raise ValueError("save it as CSV or .npz first")
        yield file
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror or error}") from None
    except (ValueError, LookupError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"cannot read {file}: {str(error).strip()}") from None


def _array(file: Path, name: str | None) -> Array:
    """The array of this name in any case, or else the only one, or else X."""

    def named(available: list[str]) -> str:
        wanted = name or (available[0] if len(available) == 1 else "X")
        found = [wanted] if wanted in available else [x for x in available if x.casefold() == wanted.casefold()]
        if len(found) != 1:
            raise ValueError(f"it should hold one array named {wanted!r}, but it holds {sorted(available)}")
        return found[0]

    if file.is_dir():
        file /= named([each.stem for each in file.glob("*.npy")]) + ".npy"
    if file.suffix.lower() == ".npy":
        return np.lib.format.open_memmap(file, mode="r")
    with zipfile.ZipFile(file) as archive:
        entry = archive.getinfo(named([each.removesuffix(".npy") for each in archive.namelist()]) + ".npy")
        require_memory(entry.file_size / 4, entry.filename, "save it as a .npy file, which is read in pieces")
        return np.lib.format.read_array(archive.open(entry), allow_pickle=False)
