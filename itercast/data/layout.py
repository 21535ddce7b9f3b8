"""Find the table in a text file: its separator, its header and its decimal mark."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, pairwise
from statistics import median_low
from typing import NamedTuple

SEPARATORS = "\t;|, "  # a tie goes to the earlier, since a comma may also be a decimal mark
_PLAIN = re.compile(r"-?\d+\.?\d*")
_NUMBER = re.compile(r"[-+−]?[\d.,]*\d[\d.,' \u00a0\u202f]*(?<!,)([eEdD][-+−]?\d+)?")
_SEVERAL = re.compile(r"[.,]\d*[.,]\d*[.,]\d*[.,]|\..*[ ,].*\.|,\d{0,2},| \d{1,2}\b")  # numbers that run together
_NOT_A_UNIT = re.compile(r"\W*\d[^/]*|n/?a|nan|null|#.*|\?|true|false", re.IGNORECASE)
_MARKS = {  # numbers that can only be read with this decimal mark
    mark: re.compile(
        rf"[-+−]?(0?{m}\d+|\d{{4,}}{m}\d+|\d+{m}(\d{{1,2}}|\d{{4,}})|\d+{m}\d+[eE].*|.*\d[{other}' ]\d{{3}}{m}\d+)"
    )
    for mark, m, other in ((".", r"\.", ","), (",", ",", "."))
}


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # empty without a header
    first_line: int  # of the data, from 0
    width: int
    decimal: str


class Row(NamedTuple):
    line: int  # that it ends on, from 1
    cells: list[str]
    numbers: list[str]  # the cells that are


def top_of(file: Iterable[str]) -> list[str]:
    """Enough of a file's lines to find its layout."""
    lines = []
    long = 0
    for line in islice(file, 60):
        lines.append(line.rstrip("\n"))
        long += len(lines[-1].strip(SEPARATORS)) > 4000
        if long == 8:
            break
    return lines


def find_layout(lines: list[str], decimal: str | None, has_header: bool | None) -> Layout:
    """From the first lines of a file. Titles and empty rows may stand above the header.

    `has_header` says whether a first row of numbers holds names, where no row of words does.
    """
    text = "".join(lines)
    splits = {each: _split(lines, each) for each in SEPARATORS if each in text or each == SEPARATORS[0]}
    separator = max(splits, key=lambda each: _fitness(splits[each], each))
    rows = splits[separator]
    counts = [len(row.numbers) for row in rows]
    if not any(counts):
        raise ValueError("it has no row of numbers near its top. If it does, and is not UTF-8 text, give its encoding")
    typical = median_low(count for count in counts if count)
    first = next(i for i, count in enumerate(counts) if 2 * count > typical)
    # The header is a wide row of words above the numbers. Titles and units have fewer distinct cells.
    wordy = [i for i in reversed(range(first)) if not counts[i] and _filled(rows[i]) > _filled(rows[first]) / 2]
    header = max(wordy, key=lambda i: (len(set(rows[i].cells) - {""}), _has_units(rows, i)), default=None)
    if header is None:
        while first and counts[first - 1] and len(rows[first - 1].cells) == len(rows[first].cells):
            first -= 1  # not a title, but data with gaps
        header = first if _is_header(rows[first], has_header) else None
    above = first if header is None else header + 1
    if header is not None and _has_units(rows, header):
        above += 1
    body = rows[above:]
    names = [] if header is None else _names(rows[header].cells, separator)
    if names and _has_row_names(body, len(names), lines, separator):
        names = ["", *names]
    width = max([len(names), *(len(row.cells) for row in body)])
    return Layout(separator, names, rows[above - 1].line if above else 0, width, decimal or _decimal_mark(body))


def _has_units(rows: list[Row], header: int) -> bool:
    """Whether the next row is as wide, and holds words that cannot be a sample's numbers or gaps."""
    if header + 1 == len(rows) or len(rows[header + 1].cells) != len(rows[header].cells):
        return False
    below = rows[header + 1]
    return 2 * _filled(below) > _filled(rows[header]) > 2 and not any(map(_NOT_A_UNIT.fullmatch, below.cells))


def _has_row_names(body: list[Row], named: int, lines: list[str], separator: str) -> bool:
    """R's write.table starts each row with a label of its own, and leaves that column out of the header."""
    rows = [row for row in body if _filled(row)]
    labels = [row.cells[0] for row in rows]
    if any(len(row.cells) != named + 1 or not row.cells[-1] for row in rows) or len(set(labels)) < len(labels):
        return False
    quoted = all(lines[row.line - 1].startswith('"') for row in rows)
    counted = labels == [str(n + 1) for n in range(len(rows))]
    return quoted or (separator in " \t" and (counted or not any(map(_is_number, labels))))


def _is_header(row: Row, given: bool | None) -> bool:
    whole = len(row.numbers) > 2 and all(map(str.isdigit, row.numbers))
    if given is None and whole and all(int(a) < int(b) for a, b in pairwise(row.numbers)):
        raise ValueError(f"line {row.line} rises like years or column numbers: say whether it is a header")
    return bool(given)


def _names(cells: list[str], separator: str) -> list[str]:
    """Without the # that NumPy puts before a header."""
    if cells[0] == "#":
        return cells[1:] if separator == " " else cells
    return [cells[0].removeprefix("#").strip(), *cells[1:]]


def _split(lines: list[str], separator: str) -> list[Row]:
    reader = csv.reader((line.strip(" ") for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        stripped = ([cell.strip() for cell in row] for row in reader)
        return [Row(reader.line_num, cells, [*filter(_is_number, cells)]) for cells in stripped]
    except csv.Error:
        return []


def _is_number(cell: str) -> bool:
    return bool(_PLAIN.fullmatch(cell) or (not _SEVERAL.search(cell) and _NUMBER.fullmatch(cell)))


def _filled(row: Row) -> int:
    return len(row.cells) - row.cells.count("")


def _fitness(rows: list[Row], separator: str) -> tuple[bool, bool, float]:
    """Whether most rows were split at all, whether a header was split alike, and the share of numbers in them.

    Decimal commas can split every row of data evenly, but not its header. Spaces can split any title.
    """
    split = [row for row in rows if len(row.cells) > 1]
    several = 2 * len(split) > sum(any(row.cells) for row in rows)
    share = sum(len(row.numbers) for row in split) / max(sum(map(_filled, split)), 1)
    has_header = any(
        not above.numbers and below.numbers and len(above.cells) == len(below.cells) for above, below in pairwise(split)
    )
    return several, has_header and separator in "\t;|", share


def _decimal_mark(rows: list[Row]) -> str:
    doubtful = next(((row.line, cell) for row in rows for cell in row.numbers if "," in cell), None)
    if doubtful is None:
        return "."
    cells = [cell for row in rows for cell in row.numbers]
    votes = {mark: sum(bool(pattern.fullmatch(cell)) for cell in cells) for mark, pattern in _MARKS.items()}
    if not any(votes.values()):
        line, cell = doubtful
        raise ValueError(f"the comma in {cell!r} on line {line} may mark decimals or thousands: give the decimal mark")
    return max(votes, key=votes.__getitem__)
