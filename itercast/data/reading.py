"""Read a user's files: tables as CSV, TSV or Parquet, and NumPy's arrays. Nothing is ever unpickled."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from itercast.data.cells import Kind, kind_of
from itercast.data.columns import Selection, items_of, pick, pick_exactly
from itercast.data.encoding import Columns
from itercast.data.tables import Table
from itercast.support.checks import Array, require_memory

Rows: TypeAlias = "Array | pd.DataFrame"
Target: TypeAlias = "Array | pd.Series | pd.DataFrame"  # This is numbers, labels, or several outputs.


class Samples(NamedTuple):
    """The arguments of `fit`. X and Z are arrays, or data frames if they hold categories or times."""

    X: Rows
    Z: Rows
    y: Array
    names: tuple[list[str], list[str]] | None = None  # These name the columns of X and of Z.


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

    path: a CSV, TSV or Parquet table, a .npz file, or a folder of .npy files, which are memory-mapped.
    x, z, y: name the arrays, or pick the table's columns: by names, by a prefix, or by a pattern with *.
    categories: columns of numbers to take as categories, as those of words are.
    decimal: a table's decimal mark, where it cannot be told.
    encoding: a table's text encoding.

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
        table = Table(file, decimal, encoding)
        xs = pick(table.names, "X", x)
        zs = pick(table.names, "Z", z)
        ys = _pick_target(table, y, xs + zs, several=False)
        if table.word_columns(ys):
            example = table.frame[ys[0]].dropna().iloc[0]
            raise ValueError(f"y must be numbers, but {y!r} holds text such as {example!r}: choose another --y")
        X, Z = map(_matrix_if_numeric, _infer_sides(table, [xs, zs], categories))
        return Samples(X, Z, table.numbers(ys)[:, 0], ([*map(table.label, xs)], [*map(table.label, zs)]))


def read_regression(
    path: str | PathLike[str],
    x: Selection | None = None,
    z: Selection | None = None,
    y: Selection = "y",
    categories: Selection | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    *,
    labels: bool = False,
) -> tuple[Rows, Target, "Rows | None"]:
    """Read X, y and Z (or None) for a `DataProblem`. By default X is every other named column of a table.

    y is read as the labels of classes if it holds words or is among the `categories`. With `labels`, it may be any mix
    of words and numbers. A list or a pattern for `y` gives several outputs.
    """
    with reading(path) as file:
        if file.is_dir() or file.suffix.lower() == ".npz":
            return _array(file, str(x or "X")), _array(file, str(y)), None if z is None else _array(file, str(z))
        if file.suffix.lower() == ".npy":
            raise ValueError("it is one array: give the folder that holds X.npy and y.npy")
        table = Table(file, decimal, encoding)
        zs = [] if z is None else pick(table.names, "Z", z)
        xs = [] if x is None else pick(table.names, "X", x)
        ys = _pick_target(table, y, xs + zs, several=True)
        xs = xs or _other_columns(table, ys + zs)
        X, *Z = _infer_sides(table, [xs, zs] if zs else [xs], categories)
        is_marked = bool(categories and ys[0] in pick(table.names, "the categories", categories))
        as_labels = is_marked or bool(table.word_columns(ys)) or (labels and table.frame[ys[0]].dtype.kind not in "iuf")
        return X, _target(table, ys, as_labels, can_mark=True), Z[0] if Z else None


def read_for_model(
    path: str | PathLike[str],
    sides: Sequence[Columns],
    *,
    x: Selection | None = None,
    z: Selection | None = None,
    y: Selection | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    labels: bool = False,
) -> list[Rows]:
    """Read the columns that a saved fit or plan was made with: a table for each side, and then y if it is named.

    Columns are found by name, and a category is read as one whatever its cells look like. So is y, with `labels`.
    `x` and `z` name the arrays of a NumPy file, or select a table's columns for a side that has no names. By default
    they are "x" and "z", except that the only side of a linear model takes every column but y.
    """
    selections = {"X": x, "Z": z}
    with reading(path) as file:
        if file.is_dir() or file.suffix.lower() == ".npz":
            names = [str(selections[side.side] or side.side) for side in sides]
            return [_array(file, name) for name in ([*names, str(y)] if y else names)]
        table = Table(file, decimal, encoding)
        ys = pick(table.names, "y", y) if y else []
        groups = [_find_side(table, side, selections[side.side], ys, len(sides) == 1) for side in sides]
        found = []
        for side, group in zip(sides, groups, strict=True):
            names_there = dict(zip(group, side.sources, strict=True))
            categories = {j for j, name in names_there.items() if name in side.categories}
            times = {j for j, name in names_there.items() if name in side.times}
            found.append(table.select(group, categories, times, can_mark=False).set_axis(side.sources, axis=1))
        if y:
            ys = _pick_target(table, y, [column for group in groups for column in group], several=True)
            found.append(_target(table, ys, labels, can_mark=False))
        return found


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
    columns: selects the table's columns, or names the array. By default they are all that hold numbers.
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
        if not picked:
            raise ValueError("it has no column of numbers")
        return table.numbers_with_times(picked), [*map(table.label, picked)]


@contextmanager
def reading(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield the path, and turn any failure to read it into a ValueError that names the file and the cause."""
    file = Path(path)
    try:
        if file.suffix.lower() in (".xlsx", ".xls", ".ods", ".pkl", ".mat", ".feather"):
            raise ValueError("save it as CSV, Parquet or .npz first")
        yield file
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror or error}") from None
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 10, 0) : error.end + 10]
        raise ValueError(
            f"cannot read {file}: the bytes {repr(near)[1:]} are not {error.encoding} text, so give its encoding with "
            "--encoding, such as cp1252 or utf-16"
        ) from None
    except (ValueError, LookupError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"cannot read {file}: {str(error).strip()}") from None


def _pick_target(table: Table, y: Selection, inputs: list[int], several: bool) -> list[int]:
    """Return the columns of y. There may be `several` only if y lists them or is a pattern, and not by a prefix."""
    ys = pick(table.names, "y", y)
    items = items_of(table.names, y)
    is_explicit = several and (len(items) == len(ys) or any("*" in item for item in items))
    if (len(ys) > 1 and not is_explicit) or {*ys} & {*inputs}:
        wanted = "one column, or a list or pattern of columns," if several else "one column"
        raise ValueError(f"y must be {wanted} in neither X nor Z, but {y!r} picks {[*map(table.label, ys)]}")
    return ys


def _target(table: Table, ys: list[int], as_labels: bool, can_mark: bool) -> Target:
    """Return y as a column of numbers or labels, or as a data frame of numbers if it has several columns."""
    if len(ys) > 1:
        return table.select(ys, (), (), can_mark=False)
    column = table.select(ys, ys if as_labels else (), (), can_mark=can_mark).iloc[:, 0]
    return column.astype(object) if as_labels else column


def _other_columns(table: Table, taken: list[int]) -> list[int]:
    """Return every named column that is not taken. An unnamed column is an index."""
    others = [i for i, name in enumerate(table.names) if name and i not in taken]
    if not others:
        raise ValueError("it has no named column for X")
    return others


def _infer_sides(table: Table, groups: list[list[int]], categories: Selection | None) -> list[pd.DataFrame]:
    """Return a data frame for each group of columns, in which words are categories and dates are times."""
    used = sorted({column for group in groups for column in group})
    marked = {*pick(table.names, "the categories", categories)} if categories else set()
    unmarked = [column for column in used if column not in marked]
    words, times = table.word_columns(unmarked), table.time_columns(unmarked)
    return [table.select(group, marked | words, times, can_mark=True) for group in groups]


def _matrix_if_numeric(side: pd.DataFrame) -> Rows:
    """Return a data frame of numbers as the matrix that it wraps, and any other with its rows numbered from 0."""
    if any(dtype.kind != "f" for dtype in side.dtypes):
        return side.reset_index(drop=True)
    matrix = side.to_numpy()
    matrix.flags.writeable = True  # pandas hands out a read-only view, but nothing else holds the data.
    return matrix


def _find_side(table: Table, side: Columns, selection: Selection | None, ys: list[int], is_only: bool) -> list[int]:
    """Return the positions of a saved side's columns in a table, in the model's order."""
    if not side.by_position:
        return pick_exactly(table.names, side.sources)
    if selection is not None or not is_only:
        group = pick(table.names, side.side, selection or side.side.lower())
    else:
        group = _other_columns(table, ys)
    names = [table.names[j] for j in group]
    if sorted(names) == sorted(side.sources):
        return pick_exactly(table.names, side.sources)
    if selection is None and not ys and any(kind_of(name) in (Kind.NUMBER, Kind.GAP) for name in names):
        raise ValueError("its first line looks like data, and a header is needed: add one, or name the columns in --x")
    if len(group) != len(side.sources):
        raise ValueError(
            f"the model has {len(side.sources):,} unnamed columns in {side.side}, and the table has {len(group):,}: "
            f"select them with --{side.side.lower()}"
        )
    return group


def _array(file: Path, name: str | None) -> Array:
    """Return the array with this name, whatever its case. Without a name it is the only array, or else X."""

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
