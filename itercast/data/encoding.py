"""Turn a user's columns into a model's: a category becomes indicators, and a date or a time becomes days."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd

from itercast.data.arrays import real_array
from itercast.data.cells import as_levels, holds_words, level_of, without_zero_decimals
from itercast.data.dates import as_times, holds_times, in_days
from itercast.data.frames import TableLike, as_pandas, copy_columns, float_type, place_of
from itercast.support.checks import Array, require_memory

INTERCEPT = "(intercept)"
MOST_LEVELS = 1000

CoefficientRow: TypeAlias = dict[str, str | float | None]  # This is one row of a saved table of coefficients.


@dataclass(frozen=True)
class Columns:
    """The columns of one side of a model, X or Z, after each category has been expanded into indicators.

    names: the user's column that each one comes from.
    levels: the level that each one indicates, or None for a column of numbers.
    by_position: whether the columns came from an array, so that they have numbers in place of names.
    times: the names of the columns of dates or times, which the model takes in days.
    """

    side: str
    names: Sequence[str]
    levels: Sequence[str | None]
    by_position: bool = False
    times: Sequence[str] = ()

    TIME_UNIT: ClassVar[str] = "day"

    @classmethod
    def of(cls, side: str, given: TableLike, names: Sequence[str] | None = None) -> Self:
        """Find the columns of a table. A data frame brings its own names, and an array's columns are numbered."""
        table = as_pandas(given)
        frame: pd.DataFrame = table if isinstance(table, pd.DataFrame) else None
        is_frame = frame is not None
        width = frame.shape[1] if is_frame else real_array(side, table, 2).shape[1]
        by_position = names is None and not is_frame
        if names is None:
            names = [*map(str, frame.columns if is_frame else range(width))]
        if len(names) != width:
            raise ValueError(f"names must be two lists, and the one for {side} must hold {width} column names")
        levels: list[Sequence[str | None]] = [[None]] * width
        times = []
        for j, dtype in enumerate(frame.dtypes if is_frame else []):
            if dtype.kind in "biuf":
                continue
            if holds_times(frame.iloc[:, j]):
                times.append(names[j])
            else:
                levels[j] = _levels_or_none(f"the column {names[j]!r} of {side}", frame.iloc[:, j])
        expanded = [name for name, each in zip(names, levels, strict=True) for _ in each]
        columns = cls(side, expanded, [level for each in levels for level in each], by_position, times)
        if len(columns.sources) != width:
            raise ValueError(f"{side} has two columns named {Counter(names).most_common(1)[0][0]!r}: rename one")
        return columns

    @cached_property
    def sources(self) -> list[str]:
        """Return the names of the user's columns."""
        return list(dict.fromkeys(self.names)) if self.categories else list(self.names)

    @cached_property
    def categories(self) -> dict[str, list[int]]:
        """Return the positions of each category's indicators."""
        places: dict[str, list[int]] = {}
        for j, (name, level) in enumerate(zip(self.names, self.levels, strict=True)):
            if level is not None:
                places.setdefault(name, []).append(j)
        return places

    @property
    def are_numbered(self) -> bool:
        """Return whether the names are just 0, 1, 2 and so on, as those of an array or an unnamed data frame are."""
        return self.sources == [*map(str, range(len(self.sources)))]

    @property
    def labels(self) -> list[str]:
        """Return a label for each column. That of an indicator is name=level."""
        pairs = zip(self.names, self.levels, strict=True)
        return [name if level is None else f"{name}={level}" for name, level in pairs]

    def unit_of(self, name: str) -> str | None:
        """Return the unit that a saved table gives for this column. Only a column of times has one."""
        return self.TIME_UNIT if name in self.times else None

    def encode(self, given: TableLike) -> Array:
        """Return these rows as a matrix of numbers. An array, which may be memory-mapped, is not copied."""
        table = self._in_order(given)
        if isinstance(table, pd.DataFrame) and (self.categories or self.times or not all(map(_is_plain, table.dtypes))):
            return self._copy(table, with_ones=False)
        return real_array(self.side, table, 2)

    def encode_copy(self, given: TableLike, with_ones: bool = False) -> Array:
        """Return these rows as a new matrix in C order, with a last column of ones if that is asked for.

        The matrix is float32 if the user's numbers are, and otherwise float64.
        """
        return self._copy(self._in_order(given), with_ones)

    def reference_levels(self, X: Array, has_constant: bool) -> list[int]:
        """Return the indicators that a fit leaves out so that the rest are independent: each category's commonest."""
        commonest = [places[int(np.argmax(X[:, places].sum(axis=0)))] for places in self.categories.values()]
        return commonest if has_constant else commonest[1:]

    def with_absent_levels_averaged(self, coefficients: Array, shares: Array) -> Array:
        """Give each level that no row has the mean coefficient of its category's rows.

        `shares` holds each column's mean, which for an indicator is the share of the rows that have its level.
        """
        filled = coefficients.copy()
        for places in map(np.array, self.categories.values()):
            filled[places[shares[places] == 0]] = shares[places] @ coefficients[places] / shares[places].sum()
        return filled

    def _in_order(self, given: TableLike) -> "Array | pd.DataFrame":
        """Return a matrix of numbers, or a data frame whose columns have been matched to these by name."""
        table = as_pandas(given)
        if not isinstance(table, pd.DataFrame):
            has_text = self.categories or (self.times and np.asarray(table).dtype.kind not in "iuf")
            return pd.DataFrame(table).infer_objects() if has_text else real_array(self.side, table, 2)
        if (names := [*map(str, table.columns)]) != self.sources:
            positions = {level_of(name): j for j, name in enumerate(names)}
            positions |= {name: j for j, name in enumerate(names)}
            found = [positions.get(name, positions.get(level_of(name))) for name in self.sources]
            if None not in found and not (self.by_position and len(found) < len(names)):
                self._refuse_repeats(names)
                return table.iloc[:, found]
            if not self.by_position:
                missing = [name for name, j in zip(self.sources, found, strict=True) if j is None]
                raise ValueError(f"{self.side} lacks the columns {missing[:8]} that the fit was made with")
        return table

    def _refuse_repeats(self, names: list[str]) -> None:
        """Refuse to match columns by name where a name that is needed stands for two."""
        counts = Counter(names) | Counter(self.sources)
        if repeated := [name for name in self.sources if counts[name] > 1]:
            raise ValueError(f"{self.side} has two columns named {repeated[0]!r}, so they cannot be matched by name")

    def _copy(self, table: "Array | pd.DataFrame", with_ones: bool) -> Array:
        """Encode a table whose columns are in order into a new matrix."""
        if table.shape[1] != len(self.sources):
            raise ValueError(f"{self.side} must have {len(self.sources):,} columns, got {table.shape[1]:,}")
        if not all(table.shape):
            raise ValueError(f"{self.side} must be a non-empty matrix, got shape {table.shape}")
        dtypes = {0: table.dtype} if isinstance(table, np.ndarray) else dict(enumerate(table.dtypes))
        dtype = float_type(each for j, each in dtypes.items() if self.sources[j] not in self.categories)
        size = len(table) * len(self.names) * dtype.itemsize
        require_memory(2 * size / 8, f"{self.side}, with its working copy,", "use fewer rows, columns or levels")
        out = np.zeros((len(table), len(self.names) + with_ones), dtype)
        out[:, len(self.names) :] = 1
        if isinstance(table, pd.DataFrame):
            self._fill(table, out)
        else:
            out[:, : len(self.names)] = table
        return out

    def _fill(self, frame: pd.DataFrame, out: Array) -> None:
        """Write a frame's columns into a matrix of zeros."""
        numeric = {}  # This maps a column's position in the frame to that in the matrix.
        place = 0
        for j, (name, dtype) in enumerate(zip(self.sources, frame.dtypes, strict=True)):
            what = f"the column {name!r} of {self.side}"
            if name in self.categories:
                out[np.arange(len(out)), self._indicators(name, what, frame.iloc[:, j])] = 1
            elif name in self.times:
                out[:, place] = in_days(as_times(frame.iloc[:, j], what))
            elif _is_plain(dtype):
                numeric[j] = place
            else:
                out[:, place] = _numbers(what, frame.iloc[:, j])
            place += len(self.categories[name]) if name in self.categories else 1
        copy_columns(frame, [*numeric], out, [*numeric.values()])

    def _indicators(self, name: str, what: str, cells: pd.Series) -> Array:
        """Return the position of each row's indicator, and refuse a level that has none."""
        known = {level_of(self.levels[j]): j for j in self.categories[name]}
        known = {without_zero_decimals(level): j for level, j in known.items()} | known
        levels = as_levels(cells).cat
        places = [known.get(level, known.get(without_zero_decimals(level), -1)) for level in levels.categories]
        found: Array = np.array([*places, -1])[levels.codes]  # An empty cell has the code −1.
        if (found < 0).any():
            row = int(np.argmin(found))
            is_empty = levels.codes.iloc[row] < 0
            fault = "is empty" if is_empty else f"holds {level_of(cells.iloc[row])!r}, a level that the fit lacks,"
            raise ValueError(f"{what} {fault} at {place_of(cells, row)}")
        return found


def _is_plain(dtype: object) -> bool:
    """Return whether this is one of NumPy's own types for real numbers."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _numbers(what: str, cells: pd.Series, advice: str = "") -> Array:
    """Convert a column of a type that NumPy lacks, such as text or nullable integers. A gap becomes NaN."""
    values = pd.to_numeric(cells.astype(object), errors="coerce")
    is_bad = values.isna() & cells.notna()
    if is_bad.any() or cells.dtype.kind in "cmM":
        row = int(np.argmax(is_bad))
        raise ValueError(f"{what} holds {cells.iloc[row]!r} at {place_of(cells, row)}, which is not a number{advice}")
    return np.asarray(cells.to_numpy(object, na_value=np.nan), float)


def _levels_or_none(what: str, cells: pd.Series) -> Sequence[str | None]:
    """Return the levels of a category, or a single None for a column of numbers."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        levels = [*filter(None, dict.fromkeys(map(level_of, cells.cat.categories)))]
    elif holds_words(cells):
        levels = [*as_levels(cells).cat.categories]
    else:
        _numbers(what, cells, ". If it holds categories, give it pandas' category type, or polars' Categorical")
        return [None]
    if not levels:
        raise ValueError(f"{what} is empty")
    are_names = len(levels) == len(cells) == cells.nunique() >= 10
    if are_names or len(levels) > min(MOST_LEVELS, max(len(cells) // 2, 50)):
        raise ValueError(
            f"{what} has {len(levels):,} levels in {len(cells):,} rows, like a name or an ID: leave it out"
        )
    return levels
