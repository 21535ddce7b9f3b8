"""Tell what the text in a table's cells stands for: numbers, times, levels of a category, or gaps."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from itertools import chain

import numpy as np
import pandas as pd

from itercast.data.dates import is_time
from itercast.support.checks import Array

PLAIN_NUMBER = re.compile(r"-?\d+\.?\d*")
_NUMBER = re.compile(r"[-+−]?[\d.,]*\d[\d.,' \u00a0\u202f]*(?<!,)([eEdD][-+−]?\d+)?")
_RUN_TOGETHER = re.compile(r"[.,]\d*[.,]\d*[.,]\d*[.,]|\..*[ ,].*\.|,\d{0,2},| \d{1,2}\b")  # These are several numbers.
_AMOUNT = re.compile(r"[-+−(<>]?\s*[$€£¥₹]?\s*-?[\d.,' \u00a0\u202f]*\d(\s*[%$€£¥₹)])?")
_GAP = re.compile(r"(?i:n/?a|n\.[ad]\.?|<na>|nan|nat|null|none|missing|unknown|[-+]?inf)|#[A-Z/0]+[!?]?|\\N|[-–—?.*#]*")
_FLOAT = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE)
_FORTRAN = re.compile(r"([-+]?\d*[.,]\d*|[-+]?\d+(?=.[-+]))[dD]([-+]?\d+)")
_SIGNS = str.maketrans("−－．", "--.")
_TRUTH = {"true": 1.0, "false": 0.0}
_GROUP_MARKS = {".": r"[,'\s]", ",": r"[.'\s]"}  # These may separate the thousands, for each decimal mark.
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+({re.escape(mark)}\d*)?")
    for mark, group in _GROUP_MARKS.items()
}
_SETTLES_MARK = {  # These numbers can only be read with this decimal mark.
    mark: re.compile(
        rf"[-+−]?(0?{m}\d+|\d{{4,}}{m}\d+|\d+{m}(\d{{1,2}}|\d{{4,}})|\d+{m}\d+[eE].*|.*\d[{other}' ]\d{{3}}{m}\d+)"
    )
    for mark, m, other in ((".", r"\.", ","), (",", ",", "."))
}
_LONGEST_NUMBER = 400  # A double written in full is shorter, and the patterns are slow on very long text.


class Kind(Enum):
    """What a cell looks like. A gap is a mark for a missing value, such as NA."""

    EMPTY = auto()
    GAP = auto()
    NUMBER = auto()
    TIME = auto()
    WORD = auto()


def kind_of(cell: str) -> Kind:
    """Classify a cell. Amounts such as $3 and 5% count as numbers, so that they are never taken for names."""
    if not cell:
        return Kind.EMPTY
    if PLAIN_NUMBER.fullmatch(cell):
        return Kind.NUMBER
    if _GAP.fullmatch(cell):
        return Kind.GAP
    if not any(map(str.isdigit, cell)):
        return Kind.NUMBER if cell.lower() in _TRUTH else Kind.WORD
    if is_time(cell):
        return Kind.TIME
    return Kind.NUMBER if is_number(cell) or _is_amount(cell) else Kind.WORD


def is_number(cell: str) -> bool:
    """Return whether a cell holds one number, with either decimal mark."""
    if len(cell) > _LONGEST_NUMBER:
        return False
    return bool(PLAIN_NUMBER.fullmatch(cell) or (not _RUN_TOGETHER.search(cell) and _NUMBER.fullmatch(cell)))


def decimal_mark(numbers: Mapping[int, Sequence[str]]) -> str | None:
    """Return the decimal mark of these numbers, which are listed by line, or None if they do not show one."""
    cells = [*chain.from_iterable(numbers.values())]
    if "," not in "".join(cells):
        return "." if any(map(_SETTLES_MARK["."].fullmatch, cells)) else None
    votes = {mark: sum(bool(pattern.fullmatch(cell)) for cell in cells) for mark, pattern in _SETTLES_MARK.items()}
    if not any(votes.values()):
        line, cell = next((line, cell) for line, row in numbers.items() for cell in row if "," in cell)
        raise ValueError(
            f"the comma in {cell!r} on line {line} may mark decimals or thousands: give the decimal mark with --decimal"
        )
    return max(votes, key=votes.__getitem__)


def parse_number(cell: str, mark: str) -> float:
    """Read a number whose digits may be grouped, or Fortran's 1.0D+01. Return NaN if the cell is no number."""
    text = cell.strip().translate(_SIGNS)
    if len(text) > _LONGEST_NUMBER:
        return np.nan
    if mark == "." and _FLOAT.fullmatch(text):
        return float(text)
    if fortran := _FORTRAN.fullmatch(text):
        text = f"{fortran[1]}e{fortran[2]}"
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(_GROUP_MARKS[mark], "", text)
    if mark == ",":
        text = text.translate(str.maketrans(",.", ".,"))
    return float(text) if _FLOAT.fullmatch(text) else np.nan


def parse_numbers(cells: pd.Series, mark: str) -> Array:
    """Read a column of text as numbers, with NaN for any other cell. A column of True and False is ones and zeros."""
    codes, distinct = pd.factorize(cells)
    texts = [str(cell).strip() for cell in distinct.tolist()]
    if are_booleans(texts):
        values = [_TRUTH[text.lower()] for text in texts]
    else:
        values = [parse_number(text, mark) for text in texts]
    return np.asarray(np.array([*values, np.nan])[codes])  # An empty cell has the code −1.


def are_booleans(cells: Iterable[object]) -> bool:
    """Return whether every cell is True or False, ignoring letter case."""
    return all(str(cell).strip().lower() in _TRUTH for cell in cells)


def holds_words(cells: pd.Series) -> bool:
    """Return whether a column is a category: it has words and no number, or only codes such as 007."""
    if pd.api.types.infer_dtype(cells.dropna()) != "string":
        return False
    texts = [cell.strip() for cell in cells.dropna().unique().tolist()]
    if all(map(str.isdigit, texts)):
        return any(len(text) > 1 and text.startswith("0") for text in texts)
    if any(_is_amount(text) or np.isfinite(parse_number(text, ".")) for text in texts):
        return False
    return not all(map(_GAP.fullmatch, texts))


def holds_numbers(cells: pd.Series, mark: str) -> bool:
    """Return whether a column of text has a number in it, or is mostly amounts such as 5% or $3."""
    texts = [str(cell).strip() for cell in cells.dropna().unique().tolist()]
    return 2 * sum(map(_is_amount, texts)) > len(texts) or not np.isnan(parse_numbers(cells, mark)).all()


def level_of(cell: object) -> str:
    """Return a cell as the text of a level. The numbers 3 and 3.0 are one level, and so are the two ways to write é."""
    is_whole = isinstance(cell, float | np.floating) and float(cell).is_integer()
    return unicodedata.normalize("NFC", f"{cell:.0f}" if is_whole else str(cell)).strip()


def as_levels(cells: pd.Series) -> pd.Series:
    """Convert a column to a category whose levels are sorted text. A blank cell is missing."""
    codes, distinct = pd.factorize(cells)
    levels = pd.Categorical(
        [*(level_of(cell) or None for cell in distinct.tolist()), None]
    )  # An empty cell has the code −1.
    return pd.Series(levels[codes], cells.index, name=cells.name)


def without_zero_decimals(level: str) -> str:
    """Turn 3.0 into 3, as a code is written by a program that holds it as a float."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", level)


def _is_amount(cell: str) -> bool:
    return len(cell) <= _LONGEST_NUMBER and bool(_AMOUNT.fullmatch(cell))
