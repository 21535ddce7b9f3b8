"""Read the cells of a CSV or TSV file with pandas, once its layout has been found."""

import gzip
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from itercast.data.frames import LINE
from itercast.data.layout import find_layout, top_of
from itercast.support.checks import one_of, require_memory

# Before 3.1, pandas silently cuts a row that is too long if it opens a chunk, and its default converter drops digits.
_IS_RECENT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_EXACT_READING = {} if _IS_RECENT else {"low_memory": False, "float_precision": "round_trip"}
_GZIP_RATIO = 3  # Tables of numbers shrink by about this much.


class TextFile:
    """A text file that holds a table. Its columns are numbered from 0, and its rows by their lines."""

    def __init__(self, path: Path, decimal: str | None, encoding: str, header: bool | None) -> None:
        if decimal is not None:
            one_of("decimal mark", decimal, [".", ","])
        self._path = path
        self._encoding = encoding
        self._is_gzipped = path.suffix.lower() == ".gz"
        with self._open() as file:
            self.layout = find_layout(top_of(file), decimal, header)
            self._has_bare_returns = "\r" in np.ravel(file.newlines or [])
        if not self.layout.row_length:
            raise ValueError("it has no rows below its header")
        size = path.stat().st_size * (_GZIP_RATIO if self._is_gzipped else 1)
        cells = self.layout.width * size / self.layout.row_length
        remedy = "save the columns as .npy files, which are read in pieces"
        require_memory(1.5 * cells, "the table, with its working copy,", remedy)

    def read(self) -> pd.DataFrame:
        """Read the rows that are not empty. A column is numbers if all its cells are, and otherwise text as written."""
        frame = self._read_csv()
        # pandas types each chunk of a long file apart, so such a column may have 01 as text here and as 1 there.
        objects = [column for column, dtype in enumerate(frame.dtypes) if pd.api.types.is_object_dtype(dtype)]
        if mixed := [column for column in objects if pd.api.types.infer_dtype(frame[column]) != "string"]:
            frame[mixed] = self._read_csv(as_text=mixed)[mixed]
        if all(
            frame[column].hasnans for column in frame
        ):  # An empty row shows in each column, so one often settles it.
            frame = frame[frame.notna().any(axis=1) | frame.index.isin(self._lines_of_quoted_gaps())]
        self._refuse_stray_cells(frame)
        return frame

    def read_as_text(self, columns: list[int]) -> pd.DataFrame:
        """Read these columns again as they are written, since codes such as 01 and 1.10 are not numbers."""
        return self._read_csv(as_text=columns)[columns]

    def _lines_of_quoted_gaps(self) -> list[int]:
        """Return the lines that hold just "", which is how a table of one column tells a gap from an empty row."""
        if self.layout.width > 1:
            return []
        with self._open() as file:
            return [number for number, line in enumerate(file, 1) if line.strip() == '""']

    def _open(self) -> TextIO:
        if self._is_gzipped:
            return gzip.open(self._path, "rt", encoding=self._encoding)
        return self._path.open(encoding=self._encoding)

    def _read_csv(self, as_text: Iterable[int] = ()) -> pd.DataFrame:
        layout = self.layout
        with (
            self._open() as file,
            warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning),
        ):
            above = [file.readline() for _ in range(layout.lines_above)]
            # Given a path, pandas uses every core. But it skips too far past a CR, or past quotes round a separator.
            harmless = re.compile(rf'"[^"\t\n{layout.separator}]*"')
            by_path = not self._has_bare_returns and not any('"' in harmless.sub("", line) for line in above)
            try:
                frame = pd.read_csv(
                    self._path.resolve() if by_path else file,
                    skiprows=len(above) if by_path else 0,
                    # pandas skips a byte order mark itself, and reads plain UTF-8 without decoding it first.
                    encoding="utf-8" if by_path and self._encoding == "utf-8-sig" else self._encoding,
                    compression="gzip" if by_path and self._is_gzipped else None,
                    sep=r"\s+" if layout.separator == " " else layout.separator,
                    header=None,
                    names=range(layout.width),
                    dtype=dict.fromkeys(as_text, str) or None,
                    decimal=layout.decimal or ".",
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    keep_default_na=False,
                    na_values=[""],
                    **_EXACT_READING,
                )
            except pd.errors.ParserError as error:
                unseen = 0 if by_path else len(above)
                message = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + unseen), str(error))
                raise ValueError(message) from None
        first = layout.lines_above + 1
        return frame.set_axis(pd.RangeIndex(first, first + len(frame), name=LINE))

    def _refuse_stray_cells(self, frame: pd.DataFrame) -> None:
        """Refuse cells beyond the header's names, and cells that hold whole rows because a quote was left open."""
        layout = self.layout
        if 0 < len(layout.names) < layout.width:
            beyond = frame.iloc[:, len(layout.names) :].dropna(how="all")
            if not beyond.empty:
                raise ValueError(f"line {beyond.index[0]} has more cells than the header has names")
        separators_in_row = max(layout.width - 2, 1)
        for cells in (frame[column] for column, dtype in enumerate(frame.dtypes) if dtype.kind == "O"):
            distinct = pd.Series(cells.unique())
            for cell in distinct[distinct.str.contains("\n", regex=False, na=False)]:
                if any(part.count(layout.separator) >= separators_in_row for part in cell.split("\n")[1:]):
                    line = (cells == cell).idxmax()
                    raise ValueError(f'a quote mark " on line {line} is not closed, and swallows the rows below it')
