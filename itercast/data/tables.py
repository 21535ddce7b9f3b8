"""Numbers from CSV and TSV files, as people and spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from itercast.data.layout import find_layout
from itercast.model.checks import Array, choose, require_memory

Columns: TypeAlias = str | Sequence[str]


class Table:
    """A file's cells. Rows keep their line numbers, for messages."""

    def __init__(self, path: Path, decimal: str | None, encoding: str, header: bool | None) -> None:
        if decimal is not None:
            choose("decimal mark", decimal, dict.fromkeys(".,"))
        require_memory(
            path.stat().st_size / 2, "reading it", "save the columns as .npy files, which are read in pieces"
        )
        with path.open(encoding=encoding, errors="replace") as file:
            top = [line.rstrip("\n") for line in islice(file, 60)]
            self.layout = layout = find_layout(top, decimal, header)
            file.seek(0)
            for _ in range(layout.first_line):  # pandas' own skiprows miscounts where lines end in CR
                file.readline()
            frame = pd.read_csv(
                file,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                header=None,
                names=range(layout.width),
                decimal=layout.decimal,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
            )
        frame.index += layout.first_line + 1
        self.frame = frame.dropna(how="all")
        self.names = [*layout.names, *[""] * (layout.width - len(layout.names))]
        self._refuse_stray_cells()

    def pick(self, role: str, wanted: Columns | None) -> list[int]:
        """The columns that `wanted` names, whatever their case. None means every column that has a name and numbers.

        Each item is a name, a pattern with *, or a prefix that a digit or a sign such as _ follows.
        """
        if wanted is None:
            named = [i for i in self.frame if self.names[i] or not self.layout.names]
            return [i for i in named if self._parsed(i).notna().any()]
        names, picked = [name.casefold() for name in self.names], []
        items = (
            wanted
            if not isinstance(wanted, str)
            else [wanted]
            if wanted.casefold() in names
            else next(csv.reader([wanted], skipinitialspace=True))
        )
        for item in items:
            key = item.strip().casefold()
            found = _matching(names, key, alone=role == "y" or len(items) > 1 or key[-1:].isdigit())
            if not found or not key:
                header = ", ".join(map(repr, self.layout.names[:12])) + ", …" * (len(self.layout.names) > 12)
                hint = ". It is not UTF-8 text, so give its encoding, such as cp1252" * ("\ufffd" in header)
                raise ValueError(
                    f"no column for {role} is named or starts with {item!r}: the header has "
                    f"{header or 'no names'}{hint}"
                )
            picked += found
        if repeated := [name for name, count in Counter(names[i] for i in picked).items() if count > 1]:
            raise ValueError(f"the column {repeated[0]!r} appears twice in {role}")
        return picked

    def label(self, column: int) -> str:
        return self.names[column] or f"{column + 1}"

    def numbers(self, columns: list[int]) -> Array:
        values = np.ascontiguousarray(np.array([self._parsed(column) for column in columns], dtype=float).T)
        if not np.isfinite(values).all():
            bad = np.argwhere(~np.isfinite(values))
            line, column = self.frame.index[bad[0, 0]], columns[bad[0, 1]]
            cell = self.frame.at[line, column]
            problem = "is empty" if pd.isna(cell) else f"holds {str(cell)[:40]!r}, which is not a finite number"
            more = f" {len(bad) - 1:,} more cells are like it." if len(bad) > 1 else ""
            raise ValueError(
                f"line {line}, column {self.label(column)!r} {problem}. Fill it in or delete the row.{more}"
            )
        return values

    def _parsed(self, column: int) -> pd.Series:
        """NaN where a cell is not a number. The parser has done most columns; the rest may group their digits."""
        cells = self.frame[column]
        if cells.dtype.kind in "iuf":
            return cells
        mark, group = self.layout.decimal, r"[.'\s]" if self.layout.decimal == "," else r"[,'\s]"
        text = cells.astype("string[python]").str.strip().str.replace("−", "-")
        grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+({re.escape(mark)}\d*)?", na=False)
        text = text.mask(grouped, text.str.replace(group, "", regex=True))
        text = text.str.translate(str.maketrans(",.", ".,")) if mark == "," else text
        return pd.to_numeric(text, errors="coerce").astype(float)

    def _refuse_stray_cells(self) -> None:
        if self.frame.empty:
            raise ValueError("it has no rows below its header")
        beyond = self.frame.iloc[:, len(self.layout.names) :].dropna(how="all")
        if self.layout.names and not beyond.empty:
            raise ValueError(f"line {beyond.index[0]} has more cells than the header has names")
        for _, cells in self.frame.select_dtypes(exclude="number").items():
            swallowing = cells[
                cells.astype(str).str.contains(
                    f"\n(?:[^\n]*?{re.escape(self.layout.separator)}){{{max(self.layout.width - 2, 1)}}}", na=False
                )
            ]
            if len(swallowing):
                raise ValueError(
                    f'a quote mark " on line {swallowing.index[0]} is not closed, and swallows the rows below it'
                )
        for cell in self.frame.iloc[-1]:
            if isinstance(cell, str) and re.fullmatch(
                r"\W*(grand )?(totals?|sum|mean|average)(\W*|\s*[(:].*)", cell, re.IGNORECASE
            ):
                raise ValueError(f"line {self.frame.index[-1]} is a row of {cell!r}, not a sample: delete it")


def _matching(names: list[str], key: str, alone: bool) -> list[int]:
    """With `alone`, a column of just this name shuts out those that only start with it."""
    if alone and key in names:
        return [i for i, name in enumerate(names) if name == key]
    if "*" in key:
        return [i for i, name in enumerate(names) if fnmatchcase(name, key)]
    boundary = r"(?![^\W\d_])" if key[-1:].isalpha() else r"(?!\d)" if key[-1:].isdigit() else ""
    return [i for i, name in enumerate(names) if re.match(re.escape(key) + boundary, name)]
