"""Take numbers, categories and times from a table in a file. A cell that cannot be used is refused by its place."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from itercast.data.cells import (
    are_booleans,
    as_levels,
    decimal_mark,
    holds_numbers,
    holds_words,
    is_number,
    level_of,
    parse_numbers,
    without_zero_decimals,
)
from itercast.data.dates import as_times, holds_times, in_days
from itercast.data.frames import copy_columns, float_type, place_of, read_parquet
from itercast.data.text_files import TextFile
from itercast.support.checks import Array

PARQUET = ".parquet", ".pq"
_TOTALS = re.compile(r"\W*(grand )?(totals?|sum|mean|average)(\W*|\s*[(:].*)", re.IGNORECASE)
_CATEGORY_ADVICE = " If the column holds categories, name it in --categories."


class Table:
    """The cells of a CSV, TSV or Parquet file, without its titles, units and empty rows.

    Columns are given by position. `names` holds the header, and is empty if there is none. `frame` holds the cells, and
    for a text file its index holds their line numbers. Use it inside `reading`, which names the file in any error.

    header: whether the first row holds names even if they look like data. With None, a doubtful row is refused.
    """

    def __init__(
        self, path: Path, decimal: str | None = None, encoding: str = "utf-8-sig", header: bool | None = True
    ) -> None:
        self._file: TextFile | None = None
        if path.suffix.lower() in PARQUET:
            frame = read_parquet(path)
            self.names = [*map(level_of, frame.columns)]
            self.frame = frame.set_axis(range(frame.shape[1]), axis=1)
        else:
            self._file = TextFile(path, decimal, encoding, header)
            self.names = self._file.layout.names
            self.frame = self._file.read()
        if self.frame.empty:
            raise ValueError("it has no rows")
        self._dtypes = [*self.frame.dtypes]
        self._text = {j: self.frame[j] for j, dtype in enumerate(self._dtypes) if dtype.kind not in "biuf"}
        self._refuse_totals()

    def label(self, column: int) -> str:
        """Return a column's name, or its number counting from 1 if it has none."""
        return self.names[column] if column < len(self.names) and self.names[column] else f"{column + 1}"

    # What the columns hold.

    def numeric_columns(self) -> list[int]:
        """Return the columns that hold numbers and, if there is a header, have a name.

        Amounts such as 5% or $3 count, so that they are refused by name and not left out.
        """
        named = [j for j, name in enumerate(self.names) if name] if self.names else list(self.frame)
        times = self.time_columns(named)
        return [j for j in named if j not in times and self._holds_numbers(j)]

    def time_columns(self, columns: list[int]) -> set[int]:
        """Return those of these columns that hold dates, times of day or durations."""
        return {j for j in columns if j in self._text and holds_times(self._text[j])}

    def word_columns(self, columns: list[int]) -> set[int]:
        """Return those of these columns that hold the levels of a category."""
        text = (self._text.keys() & columns) - self.time_columns(columns)
        typed = {j for j in text if isinstance(self._dtypes[j], pd.CategoricalDtype)}
        return typed | {j for j in text if holds_words(self._text[j]) and not are_booleans(self._text[j].dropna())}

    # Their contents.

    def select(
        self, columns: list[int], categories: Collection[int], times: Collection[int], *, can_mark: bool
    ) -> pd.DataFrame:
        """Return these columns under their names: the `categories` and the `times` as such, and the rest as numbers.

        `can_mark` says whether the user can still mark a column as a category, so that a refusal may advise it.
        """
        typed = self._levels([j for j in columns if j in categories]) if categories else {}
        if can_mark:
            for column, levels in typed.items():
                self._refuse_similar_levels(column, levels)
        for column in {*times}.intersection(columns) - typed.keys():
            typed[column] = as_times(self.frame[column], f"column {self.label(column)!r}")
        numeric = [j for j in columns if j not in typed]
        frame = pd.DataFrame(self.numbers(numeric, can_mark), self.frame.index, numeric, copy=False)
        if typed:
            others = pd.DataFrame(typed)
            frame = (pd.concat([frame, others], axis=1) if numeric else others)[columns]
        frame.columns = [*map(self.label, columns)]
        return frame

    def numbers(self, columns: list[int], can_mark: bool = False) -> Array:
        """Return these columns as a matrix, and refuse the first cell that is not a finite number."""
        values = self.values(columns)
        if values.size and not np.isfinite([values.min(), values.max()]).all():
            is_bad = ~np.isfinite(values)
            row, position = divmod(int(np.argmax(is_bad)), len(columns))
            cells = self.frame[columns[position]]
            cell = cells.iloc[row]
            problem = "is empty" if pd.isna(cell) else f"holds {str(cell)[:40]!r}, which is not a finite number"
            message = f"{self._cell(row, columns[position])} {problem}. Fill it in or delete the row."
            if others := np.count_nonzero(is_bad) - 1:
                message += f" {others:,} more cells are like it."
            if can_mark and isinstance(cell, str) and cells.nunique() <= len(cells) / 5:
                message += _CATEGORY_ADVICE
            raise ValueError(message)
        return values

    def numbers_with_gaps(self, columns: list[int]) -> Array:
        """Return these columns as a matrix with NaN for gaps and words, and refuse a mistyped number such as 1.2.3."""
        values = self.values(columns)
        for position, column in enumerate(columns):
            is_unread = np.isnan(values[:, position])
            if column in self._text and is_unread.mean() <= 0.5:
                cells = self._text[column].astype(str)
                if (is_typo := is_unread & cells.str.contains("[0-9]", na=False).to_numpy()).any():
                    row = np.argmax(is_typo)
                    raise ValueError(f"{self._cell(row, column)} holds {cells.iloc[row][:40]!r}, which is not a number")
        return values

    def numbers_with_times(self, columns: list[int]) -> Array:
        """Return these columns as a matrix, in which dates and times are given in days."""
        times = self.time_columns(columns)
        if not times:
            return self.numbers(columns)
        frame = self.select(columns, (), times, can_mark=False)
        parts = [frame.iloc[:, i] for i in range(len(columns))]
        return np.column_stack([in_days(each) if j in times else each for j, each in zip(columns, parts, strict=True)])

    def values(self, columns: list[int]) -> Array:
        """Return these columns as a matrix with NaN where a cell is no number. Columns of float32 keep that type."""
        values = np.empty((len(self.frame), len(columns)), float_type(self._dtypes[j] for j in columns))
        plain = [i for i, j in enumerate(columns) if j not in self._text]
        copy_columns(self.frame, [columns[i] for i in plain], values, plain)
        for i, j in enumerate(columns):
            if j in self._text:
                values[:, i] = parse_numbers(self._text[j], self._decimal_mark(j))
        return values

    def _holds_numbers(self, column: int) -> bool:
        if column in self._text:
            return holds_numbers(self._text[column], self._decimal_mark(column))
        return bool(self.frame[column].notna().any())

    def _decimal_mark(self, column: int) -> str:
        """Return the file's decimal mark, or that of a column of text if the first rows did not show one."""
        if self._file is None:
            return "."
        if self._file.layout.decimal:
            return self._file.layout.decimal
        cells = self._text[column]
        with_commas = cells[cells.str.contains(",", regex=False, na=False)].drop_duplicates().str.strip()
        return decimal_mark({line: [cell] for line, cell in with_commas.items() if is_number(cell)}) or "."

    def _levels(self, columns: list[int]) -> dict[int, pd.Series]:
        """Return these columns as categories."""
        written = {j: self.frame[j] for j in columns}
        if self._file and (codes := [j for j in columns if j not in self._text]):
            text = self._file.read_as_text(codes).loc[self.frame.index]
            for j in codes:
                written[j] = as_levels(text[j]).map(without_zero_decimals, na_action="ignore")
        levels = {j: as_levels(cells) for j, cells in written.items()}
        for j, cells in levels.items():
            if cells.hasnans:
                raise ValueError(f"{self._cell(np.argmax(cells.isna()), j)} is empty. Fill it in or delete the row.")
        return levels

    def _refuse_similar_levels(self, column: int, levels: pd.Series) -> None:
        """Refuse two spellings of one word, such as house and House. Short codes such as AA and Aa do differ."""
        spellings: dict[str, list[str]] = {}
        for level in levels.unique():
            spellings.setdefault(unicodedata.normalize("NFKC", level).casefold().rstrip("."), []).append(level)
        similar = next((each for each in spellings.values() if len(each) > 1), None)
        if similar and max(map(len, spellings)) > 2:
            first, second = (f"{level!r} on {place_of(levels, np.argmax(levels == level))}" for level in similar[:2])
            raise ValueError(
                f"column {self.label(column)!r} has {first} and {second}. Spell them alike, or more differently if "
                "they are two levels."
            )

    def _refuse_totals(self) -> None:
        """Refuse a last row that is labelled Total or the like, unless that is a level which other rows have too."""
        for cells in self._text.values():
            last = cells.iloc[-1]
            if isinstance(last, str) and _TOTALS.fullmatch(last) and (cells == last).sum() == 1 < len(cells):
                raise ValueError(f"{place_of(cells, len(cells) - 1)} is a row of {last!r}, not a sample: delete it")

    def _cell(self, row: int | np.integer, column: int) -> str:
        return f"{place_of(self.frame, row)}, column {self.label(column)!r}"
