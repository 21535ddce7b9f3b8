"""Numbers from CSV and TSV files, as people and spreadsheets save them."""

import re
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from itercast.data.layout import Layout, find_layout, top_of
from itercast.support.checks import Array, one_of, require_memory

# Parts are faster, but older pandas silently cuts a row that is too long if it opens one.
_IN_PARTS = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_AMOUNT = r"\s*[-+−(<>]?\s*[$€£¥]?\s*-?[\d.,' ]*\d(\s*[%$€£¥)])?\s*"
_GAP = r"n/?a|nan|null|none|#.*|[-?.]*"
_TOTALS = re.compile(r"\W*(grand )?(totals?|sum|mean|average)(\W*|\s*[(:].*)", re.IGNORECASE)


class Table:
    """A file's cells, without its empty rows. The frame's index holds line numbers, for messages."""

    def __init__(self, path: Path, decimal: str | None, encoding: str, header: bool | None) -> None:
        if decimal is not None:
            one_of("decimal mark", decimal, [".", ","])
        require_memory(
            path.stat().st_size / 2, "reading it", "save the columns as .npy files, which are read in pieces"
        )
        self._read = partial(_read, path, decimal, encoding, header)
        self.layout, frame = self._read()
        self.names = self.layout.names
        gaps = frame[self.layout.width // 2].hasnans  # an empty row shows in any one column, which is quicker to search
        self.frame = frame.dropna(how="all") if gaps else frame
        self._text = {column: self.frame[column] for column, kind in enumerate(frame.dtypes) if kind.kind not in "iuf"}
        self._refuse_stray_cells()

    def numeric_columns(self) -> list[int]:
        """Those that hold numbers and, if there is a header, have a name."""
        named = [i for i, name in enumerate(self.names) if name] if self.names else list(self.frame)
        return [column for column in named if self._holds_numbers(column)]

    def label(self, column: int) -> str:
        return self.names[column] if self.names and self.names[column] else f"{column + 1}"

    def word_columns(self, columns: list[int]) -> list[int]:
        return [column for column in columns if column in self._text and is_words(self._text[column])]

    def sides(self, groups: list[list[int]], categories: set[int]) -> list[Any]:
        """A matrix for each group of columns, or a data frame for one that holds some of the categories."""
        sides: list[Any] = self.numbers(*([column for column in group if column not in categories] for group in groups))
        used = [column for group in groups for column in group if column in categories]
        levels = {column: self._levels(column, cells) for column, cells in self._as_written(used).items()}
        for i, group in enumerate(groups):
            if categories & {*group}:
                numbers = iter(sides[i].T)
                cells = {j: levels[j] if j in categories else next(numbers) for j in group}
                sides[i] = pd.DataFrame(cells).rename(columns=self.label)
        return sides

    def _as_written(self, columns: list[int]) -> dict[int, pd.Series]:
        """Codes such as 01 and 1.10 are not the numbers that they look like, so those columns are read again."""
        cells = {column: self.frame[column] for column in columns}
        if codes := [column for column in cells if column not in self._text]:
            text = self._read(as_text=codes)[1].loc[self.frame.index]
            cells |= {column: text[column].str.replace(r"\.0+\s*$", "", regex=True) for column in codes}
        return cells

    def _levels(self, column: int, cells: pd.Series) -> pd.Categorical:
        if cells.hasnans:
            line = cells.index[cells.isna()][0]
            raise ValueError(f"line {line}, column {self.label(column)!r} is empty. Fill it in or delete the row.")
        levels = as_levels(cells)
        distinct = levels.drop_duplicates().astype(str)
        folded = distinct.str.normalize("NFKC").str.casefold().str.rstrip(".")
        if folded.duplicated().any() and folded.str.len().max() > 2:  # short codes such as AA and Aa do differ
            first, second = distinct[folded == folded[folded.duplicated()].iloc[0]].index[:2]
            raise ValueError(
                f"column {self.label(column)!r} has {levels[first]!r} on line {first} and {levels[second]!r} on line "
                f"{second}. Spell them alike, or more differently if they are two levels."
            )
        return pd.Categorical(levels)

    def numbers(self, *groups: list[int]) -> list[Array]:
        """A matrix for each group of columns."""
        columns = [column for group in groups for column in group]
        values = self.values(columns)
        if not np.isfinite(values).all():
            bad = np.argwhere(~np.isfinite(values))
            line = self.frame.index[bad[0, 0]]
            column = columns[bad[0, 1]]
            cell = self.frame.at[line, column]
            problem = "is empty" if pd.isna(cell) else f"holds {str(cell)[:40]!r}, which is not a finite number"
            more = f" {len(bad) - 1:,} more cells are like it." if len(bad) > 1 else ""
            if isinstance(cell, str) and self.frame[column].nunique() <= min(20, len(self.frame) / 5):
                more += " If the column holds categories, name it in --categories."
            where = f"line {line}, column {self.label(column)!r}"
            raise ValueError(f"{where} {problem}. Fill it in or delete the row.{more}")
        parts = np.split(values, np.cumsum([len(group) for group in groups])[:-1], axis=1)
        return [np.require(part, requirements=["C", "W"]) for part in parts]

    def _holds_numbers(self, column: int) -> bool:
        """Amounts such as 5% or $3 count, so that they are refused by name and not left out."""
        if column not in self._text:
            return bool(self.frame[column].notna().any())
        cells = self._text[column]
        amounts = cells.dropna().astype(str).str.fullmatch(_AMOUNT)
        return bool(amounts.mean() > 0.5 or _parsed(cells, self.layout.decimal).notna().any())

    def values(self, columns: list[int]) -> Array:
        """NaN where a cell is not a number."""
        frame = self.frame.take(columns, axis=1)
        for column in self._text.keys() & columns:
            frame[column] = _parsed(self._text[column], self.layout.decimal)
        return frame.to_numpy(float)  # type: ignore[no-any-return]

    def _refuse_stray_cells(self) -> None:
        if self.frame.empty:
            raise ValueError("it has no rows below its header")
        if 0 < len(self.names) < self.layout.width:
            beyond = self.frame.iloc[:, len(self.names) :].dropna(how="all")
            if not beyond.empty:
                raise ValueError(f"line {beyond.index[0]} has more cells than the header has names")
        whole_row = f"\n(?:[^\n]*?{re.escape(self.layout.separator)}){{{max(self.layout.width - 2, 1)}}}"
        for cells in self._text.values():
            if len(lines := cells.index[cells.astype(str).str.contains(whole_row, na=False)]):
                raise ValueError(f'a quote mark " on line {lines[0]} is not closed, and swallows the rows below it')
        for last in (cells.iloc[-1] for cells in self._text.values()):
            if isinstance(last, str) and _TOTALS.fullmatch(last):
                raise ValueError(f"line {self.frame.index[-1]} is a row of {last!r}, not a sample: delete it")


def as_levels(cells: pd.Series) -> pd.Series:
    """As text, in which 3 and 3.0 are one level."""

    def text(cell: object) -> str:
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()

    return cells.astype(object).map(text, na_action="ignore")


def is_words(cells: pd.Series) -> bool:
    """Whether a column holds categories: words, with no number or amount among them, and not only marks for gaps."""
    distinct = cells.dropna().drop_duplicates()
    if not all(isinstance(cell, str) for cell in distinct):
        return False
    text = distinct.astype(str).str.strip()
    numbers = text.str.fullmatch(_AMOUNT) | _parsed(text, ".").notna()
    if text.str.fullmatch(r"\d+").all() and text.str.match(r"0\d").any():  # codes, by their leading zeros
        return True
    return not numbers.any() and not text.str.fullmatch(_GAP, case=False).all()


def _read(
    path: Path, decimal: str | None, encoding: str, header: bool | None, as_text: Iterable[int] = ()
) -> tuple[Layout, pd.DataFrame]:
    with (
        path.open(encoding=encoding, errors="replace") as file,
        warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning),  # `_parsed` takes mixed columns
    ):
        layout = find_layout(top_of(file), decimal, header)
        bare_returns = "\r" in np.ravel(file.newlines or [])
        file.seek(0)
        above = [file.readline() for _ in range(layout.first_line)]
        # Given a path, pandas uses every core. But it skips too far past a CR, or past quotes round a separator.
        harmless = re.compile(rf'"[^"\t\n{layout.separator}]*"')
        by_path = not bare_returns and not any('"' in harmless.sub("", line) for line in above)
        try:
            frame = pd.read_csv(
                path.resolve() if by_path else file,
                skiprows=len(above) * by_path,
                encoding=encoding,
                encoding_errors="replace",
                compression=None,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                header=None,
                names=range(layout.width),
                dtype=dict.fromkeys(as_text, str) or None,
                decimal=layout.decimal,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                low_memory=_IN_PARTS,
            )
        except pd.errors.ParserError as error:
            unseen = len(above) * (not by_path)
            raise ValueError(re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + unseen), str(error))) from None
    frame.index += layout.first_line + 1
    return layout, frame


def _parsed(cells: pd.Series, mark: str) -> pd.Series:
    """A column that pandas left as text, in whole or in part. Its digits may be grouped.

    Fortran's 1.0D+01 is 10. A column of nothing but True and False is ones and zeros.
    """
    done = cells.map(type).isin([int, float])
    group = r"[.'\s]" if mark == "," else r"[,'\s]"
    text = cells.mask(done).astype("string[python]").str.strip().str.replace("−", "-")
    truth = text.str.lower().map({"true": 1.0, "false": 0.0})
    if truth.count() == cells.count():
        return truth.astype(float)
    text = text.str.replace(r"^([-+]?\d*[.,]\d*|[-+]?\d+(?=.[-+]))[dD]([-+]?\d+)$", r"\1e\2", regex=True)
    grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+({re.escape(mark)}\d*)?", na=False)
    text = text.mask(grouped, text.str.replace(group, "", regex=True))
    text = text.str.translate(str.maketrans(",.", ".,")) if mark == "," else text
    return pd.to_numeric(text, errors="coerce").astype(float).fillna(cells[done].astype(float))
