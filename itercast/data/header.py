"""Tell the lines at the top of a table apart: titles, the header, a row of units, and the data.

A line is passed over only if it cannot be a row of data. Any other line is kept, and a bad cell in it is refused later.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import zip_longest
from statistics import median_low
from typing import NamedTuple

import numpy as np

from itercast.data.cells import PLAIN_NUMBER, Kind, is_number, kind_of, parse_number
from itercast.support.checks import Array

_VALUES = Kind.NUMBER, Kind.TIME
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[%‰°µμΩ²³^$€£¥].*|\w+(/\w+)+"
    r"|[kMGcdmnu]?(m[23]?|g|s|[lL]|A|V|Wh?|J|N|K|Pa|Hz|B|mol|eV|bar|cal|t)|[CFh]|hPa|USD|EUR|GBP|JPY|CHF|CNY|INR"
    r"|(?i:a\.?u\.?|pp[mb]|[rb]pm|psi|mph|(sq ?)?ft|in|oz|(lb|yr|hr|min|sec|deg|pc|unit|count|year|month|week|day|hour"
    r"|minute|second|met(er|re)|mile|gram|degree|dollar|euro|volt|point|pixel)s?|percent|px)"
)
_FEW_ROWS = 5  # Fewer rows than this say little about what a typical row is like.


class Row:
    """One row of a text file, split into cells. `line` is the line that it ends on, counting from 1."""

    def __init__(self, line: int, cells: list[str]) -> None:
        self.line = line
        self.cells = cells
        self.filled = len(cells) - cells.count("")
        self._is_plain = [*map(PLAIN_NUMBER.fullmatch, cells)]  # Most cells are, and this finds them far faster.

    @cached_property
    def numbers(self) -> list[str]:
        return [cell for cell, is_plain in zip(self.cells, self._is_plain, strict=True) if is_plain or is_number(cell)]

    @cached_property
    def kinds(self) -> list[Kind]:
        number = Kind.NUMBER
        return [
            number if is_plain else kind_of(cell) for cell, is_plain in zip(self.cells, self._is_plain, strict=True)
        ]

    @property
    def value_count(self) -> int:
        return self.kinds.count(Kind.NUMBER) + self.kinds.count(Kind.TIME)

    @property
    def extent(self) -> int:
        """Return the number of cells up to the last one that is filled."""
        return next((j + 1 for j in reversed(range(len(self.cells))) if self.cells[j]), 0)


class Parts(NamedTuple):
    """A table's header, if it has one, and its first rows of data."""

    header: Row | None
    body: list[Row]
    lines_above_body: int


def find_parts(rows: list[Row], has_header: bool | None) -> Parts:
    """Find the header and the data among a file's first rows, of which none is empty.

    A row of names above the numbers is always the header. Where there is none, `has_header` says whether the first row
    holds the names all the same. If it is None, a first row that is plainly unlike the others is refused.
    """
    top = _Top(rows)
    header = top.row_of_names()
    if header is None:
        first = next((i for i, row in enumerate(rows) if not top.is_title(i, bool(has_header))), 0)
        if has_header is None and top.is_unlike_the_rest(first):
            raise ValueError(
                f"line {rows[first].line} is unlike the rows below it, and may hold the columns' names: give --header "
                "if it does, or --no-header if it is data"
            )
        if not has_header:
            return Parts(None, rows[first:], rows[first - 1].line if first else 0)
        header = first
    last = header + top.has_units_below(header)
    return Parts(rows[header], rows[last + 1 :], rows[last].line)


class _Top:
    """A file's first rows, and what the typical ones among them show about each column."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.first_typical = _first_typical(rows)
        typical = rows[self.first_typical :]
        self.width = median_low(len(row.cells) for row in typical)
        self.extent = median_low(row.extent for row in typical)
        self.value_columns: dict[int, Kind] = {}
        for j, kinds in enumerate(zip_longest(*(row.kinds for row in typical))):
            kind = max(_VALUES, key=kinds.count)
            if kinds.count(kind) >= max(kinds.count(Kind.WORD), 1):
                self.value_columns[j] = kind

    def row_of_names(self) -> int | None:
        """Return the position of the header, if a row of words stands above the numbers."""

        def merit(i: int) -> tuple[int, bool, int]:
            """Rank a row. Titles and units have fewer distinct cells than names, though an index has no name."""
            cells = self.rows[i].cells
            return len(set(cells) - {""}) + (not cells[0]), self.has_units_below(i), i

        return max(filter(self._could_be_names, range(self.first_typical)), key=merit, default=None)

    def is_title(self, i: int, has_header: bool) -> bool:
        """Return whether a row above the table is a title or a comment, where no row of names shows the table's top."""
        row = self.rows[i]
        if has_header and 2 * row.extent <= self.extent:
            return True
        if i >= self.first_typical:
            return False
        kinds = self._kinds_over_values(i)
        if len(row.cells) != self.width:
            return Kind.WORD in kinds or Kind.NUMBER not in kinds
        return row.extent == 1 < self.width and Kind.WORD in kinds

    def has_units_below(self, header: int) -> bool:
        """Return whether the row below the header holds units, and cannot be a row of data with gaps or typos."""
        i = header + 1
        if i == len(self.rows) or len(self.rows[i].cells) != len(self.rows[header].cells):
            return False
        row = self.rows[i]
        units = {cell for j, cell in enumerate(row.cells) if j in self.value_columns} - {"", "-"}
        if row.value_count or any(kind_of(cell) is Kind.GAP for cell in units) or self._has_a_level(i):
            return False
        if any(map(_UNIT.fullmatch, units)):
            return True
        # Unfamiliar words are units only if they differ, as marks for a gap would not, and no label stands beside them.
        labels = {cell for j, cell in enumerate(row.cells) if j not in self.value_columns} - {"", "-"}
        return len(units) > 1 and not labels and 2 * row.filled > self.rows[header].filled > 2

    def is_unlike_the_rest(self, i: int) -> bool:
        """Return whether a first row may hold names such as years or wavelengths, going by the rows below it."""
        columns = [j for j, kind in self.value_columns.items() if kind is Kind.NUMBER]
        has_dates = any(kind is Kind.TIME and j in columns for j, kind in enumerate(self.rows[i].kinds))
        if has_dates or Kind.WORD in self._kinds_over_values(i):
            return True
        rows = [row.cells for row in self.rows[i:] if len(row.cells) == len(self.rows[i].cells)]
        if len(columns) < 2 or len(rows) < 2 or columns[-1] >= len(rows[0]):
            return False
        values = np.array([[parse_number(cells[j].replace(",", "."), ".") for j in columns] for cells in rows])
        complete = np.isfinite(values).all(axis=1)
        return bool(complete[0] and complete[1:].any() and _first_row_stands_out(values[complete]))

    def _could_be_names(self, i: int) -> bool:
        row = self.rows[i]
        kinds = self._kinds_over_values(i)
        is_wide = 2 * row.filled > self.rows[self.first_typical].filled
        names = kinds.count(Kind.WORD) + kinds.count(Kind.TIME)
        has_value = Kind.NUMBER in row.kinds or any(
            kind is self.value_columns.get(j) for j, kind in enumerate(row.kinds)
        )
        is_one_word = row.filled > 1 and len(set(row.cells) - {""}) == 1
        has_names = names >= max(kinds.count(Kind.GAP), 1)
        return is_wide and has_names and not (has_value or is_one_word or self._has_a_level(i))

    def _kinds_over_values(self, i: int) -> list[Kind]:
        """Return the kinds of a row's cells in the columns of numbers and times."""
        return [kind for j, kind in enumerate(self.rows[i].kinds) if j in self.value_columns]

    def _has_a_level(self, i: int) -> bool:
        """Return whether a word in this row comes again in the same column of the data, as a category's levels do."""
        row = self.rows[i]
        words = [(j, row.cells[j]) for j, kind in enumerate(row.kinds) if kind is Kind.WORD]
        others = [other.cells for other in self.rows[max(i + 1, self.first_typical) :]]
        return any(j < len(cells) and cells[j] == word for cells in others for j, word in words)


def _first_typical(rows: Sequence[Row]) -> int:
    """Return the position of the first row that has about as many values as most, or 0 if no row has any."""
    with_values = [row for row in rows if row.value_count]
    if not with_values:
        return 0
    values = median_low(row.value_count for row in with_values)
    extent = median_low(row.extent for row in rows)
    return next((i for i, row in enumerate(rows) if 2 * row.value_count > values and 2 * row.extent > extent), 0)


def _first_row_stands_out(values: Array) -> bool:
    """Return whether the first row of numbers has a pattern that the others lack, or lies far from them all."""
    count, width = values.shape
    if len(np.unique(values[0])) < width:
        return False
    steps = np.diff(values, axis=1)
    is_sorted = np.asarray((steps > 0).all(axis=1) | (steps < 0).all(axis=1))
    is_even = is_sorted & np.isclose(steps, steps[:, :1], rtol=1e-6, atol=0).all(axis=1)
    is_whole: Array = (steps > 0).all(axis=1) & (values % 1 == 0).all(axis=1)
    if width > 2 and is_even[0] and is_even[1:].mean() < 0.25:
        return True
    if (width > 2 or count > _FEW_ROWS) and is_whole[0] and not is_whole[1:].any():
        return True
    if width > 6 and is_sorted[0] and not is_sorted[1:].any():  # One random row in 2,520 is sorted at this width.
        return True
    low, high = values[1:].min(axis=0), values[1:].max(axis=0)
    is_far = np.maximum(low - values[0], values[0] - high) > 5 * (high - low)
    return count > _FEW_ROWS and bool(is_far.mean() > 0.5)
