"""Bring polars and Arrow tables, and Parquet files, to pandas, which the rest of the package works with."""

from collections.abc import Iterable, Sequence
from numbers import Number
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from itercast.support.checks import Array, require_memory

if TYPE_CHECKING:
    import narwhals.stable.v2 as nw
    from narwhals.stable.v2.typing import IntoDataFrame, IntoSeries

TableLike: TypeAlias = "ArrayLike | pd.DataFrame | IntoDataFrame | IntoSeries"
Given = TypeVar("Given")
LINE = "line"  # An index of this name holds a file's line numbers, which messages then give.


def as_pandas(given: Given) -> "Given | pd.DataFrame | pd.Series":
    """Convert a polars or Arrow table or column to pandas, and return an array as it is.

    Numbers keep their type. A column of lists of equal length, such as an embedding, becomes name_0, name_1 and so on.
    """
    if isinstance(given, pd.DataFrame):
        return _with_lists_expanded(given)
    if isinstance(given, np.ndarray | pd.Series | Sequence | Number):
        return given
    import narwhals.stable.v2 as nw

    wrapped: object = nw.from_native(given, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, nw.Series):
        columns = _with_lists_expanded(_converted(wrapped).to_frame(wrapped.name))
        return columns.iloc[:, 0] if columns.shape[1] == 1 else columns
    if isinstance(wrapped, nw.DataFrame):
        frame = pd.DataFrame({name: _converted(wrapped[name]) for name in wrapped.columns}, copy=False)
        return _with_lists_expanded(frame)
    return given


def as_rows(given: TableLike) -> TableLike:
    """Take a vector as a single row, and leave a table as it is."""
    table = as_pandas(given)
    return table if isinstance(table, pd.DataFrame) else np.atleast_2d(np.asanyarray(table))


def read_parquet(path: Path) -> pd.DataFrame:
    """Read a Parquet file, without the unnamed index that pandas may have stored in it."""
    try:
        from pyarrow import parquet
    except ImportError:
        raise ValueError("reading Parquet needs pyarrow: install itercast's parquet extra") from None

    with path.open("rb") as opened:
        file = parquet.ParquetFile(opened)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = [group.column(j) for group in groups for j in range(group.num_columns)]
        size = sum(chunk.num_values * (4 if chunk.physical_type == "FLOAT" else 8) for chunk in chunks)
        require_memory(2 * size / 8, "the table, with one working copy,", "save fewer rows or columns")
        return as_pandas(file.read([name for name in file.schema_arrow.names if not name.startswith("__index_level_")]))


def float_type(dtypes: Iterable[object]) -> np.dtype[np.floating]:
    """Return float32 if some columns have that type and it holds all the others exactly, and otherwise float64."""
    types = [
        each if isinstance(each, np.dtype) else getattr(each, "numpy_dtype", np.dtype(object)) for each in {*dtypes}
    ]
    is_single = np.float32 in types and all(np.can_cast(each, np.float32) for each in types)
    return np.dtype(np.float32 if is_single else np.float64)


def copy_columns(frame: pd.DataFrame, columns: Sequence[int], out: Array, places: Sequence[int]) -> None:
    """Copy columns of numbers to these columns of `out`, in strips, so that no second copy of the whole is made."""
    strip = max(8, 2**22 // max(len(frame), 1))
    for first in range(0, len(columns), strip):
        where = places[first : first + strip]
        is_run = [*where] == [*range(where[0], where[0] + len(where))]  # NumPy fills a slice far faster.
        values = frame.take(columns[first : first + strip], axis=1).to_numpy(out.dtype)
        out[:, slice(where[0], where[-1] + 1) if is_run else where] = values


def place_of(cells: pd.Series | pd.DataFrame, position: int | np.integer) -> str:
    """Name a row for a message: by its line if it came from a text file, and otherwise by its position."""
    return f"line {cells.index[position]}" if cells.index.name == LINE else f"row {position} (counting from 0)"


def _converted(column: "nw.Series[IntoSeries]") -> pd.Series:
    """Convert one column. This goes through NumPy, since polars' own conversion needs pyarrow."""
    import narwhals.stable.v2 as nw

    if column.dtype in (nw.Categorical, nw.Enum):
        levels = column.dtype.categories if isinstance(column.dtype, nw.Enum) else None
        return pd.Series(pd.Categorical(column.to_list(), levels))
    values = column.to_numpy()
    return pd.Series(values if values.ndim == 1 else [*values], copy=False)


def _with_lists_expanded(frame: pd.DataFrame) -> pd.DataFrame:
    """Replace each column of lists by a column for each entry."""
    objects = [j for j, dtype in enumerate(frame.dtypes) if dtype.kind == "O"] if len(frame) else []
    lists = [j for j in objects if isinstance(frame.iat[0, j], np.ndarray | list)]
    if not lists:
        return frame
    parts = [frame.iloc[:, [j]] for j in range(frame.shape[1])]
    for j in lists:
        name = frame.columns[j]
        try:
            parts[j] = pd.DataFrame(np.stack(frame.iloc[:, j].tolist()), frame.index, copy=False).add_prefix(f"{name}_")
        except ValueError:
            raise ValueError(f"the lists in the column {name!r} must all have the same length") from None
    return pd.concat(parts, axis=1)
