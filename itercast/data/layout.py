"""Find the table in a text file: its separator, its header and its decimal mark."""

import csv
import re
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low

SEPARATORS = "\t;|, "  # a tie goes to the earlier, since a comma may also be a decimal mark
_NUMBER = re.compile(r"[-+−]?[\d.,]*\d[\d.,' \u00a0\u202f]*([eE][-+−]?\d+)?")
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


def find_layout(lines: list[str], decimal: str | None, has_header: bool | None) -> Layout:
    """From the first lines of a file. Titles and empty rows may stand above the header.

    `has_header` says whether a first row of numbers holds names, where no row of words does.
    """
    separator = max(SEPARATORS, key=lambda each: _numeric_share(_split(lines, each)))
    rows = _split(lines, separator)
    counts = [sum(map(_is_number, row)) for _, row in rows]
    if not any(counts):
        raise ValueError("it has no row of numbers near its top. If it does, and is not UTF-8 text, give its encoding")
    typical = median_low(count for count in counts if count)
    first = next(i for i, count in enumerate(counts) if 2 * count > typical)
    filled = sum(map(bool, rows[first][1]))
    # The header is a wide row of words above the numbers. Titles and units have fewer distinct cells.
    wordy = [i for i in reversed(range(first)) if not counts[i] and sum(map(bool, rows[i][1])) > filled / 2]
    header = max(wordy, key=lambda i: len(set(rows[i][1]) - {""}), default=None)
    if header is None:
        while first and counts[first - 1] and len(rows[first - 1][1]) == len(rows[first][1]):
            first -= 1  # not a title, but data with gaps
        header = first if _is_header(rows[first], has_header) else None
    above = first if header is None else header + 1
    body, names = rows[above:], [] if header is None else _names(rows[header][1], separator)
    first_line = rows[above - 1][0] if above else 0
    width = max([len(names), *(len(row) for _, row in body)])
    return Layout(separator, names, first_line, width, decimal or _decimal_mark(body))


def _is_header(row: tuple[int, list[str]], given: bool | None) -> bool:
    numbers = [cell for cell in row[1] if _is_number(cell)]
    rising = len(numbers) > 2 and all(map(str.isdigit, numbers)) and all(int(a) < int(b) for a, b in pairwise(numbers))
    if given is None and rising:
        raise ValueError(f"line {row[0]} rises like years or column numbers: say whether it is a header")
    return bool(given)


def _names(cells: list[str], separator: str) -> list[str]:
    """Without the # that NumPy puts before a header."""
    if cells[0] == "#":
        return cells[separator == " " :]
    return [cells[0].removeprefix("#").strip(), *cells[1:]]


def _split(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """Each row's cells, with the number of the line that it ends on."""
    reader = csv.reader((line.strip(" ") for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error:
        return []


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and not re.search(
        r"[.,]\d*[.,]\d*[.,]\d*[.,]|\..*[ ,].*\.|,\d{0,2},| \d{1,2}\b", cell
    )


def _numeric_share(rows: list[tuple[int, list[str]]]) -> tuple[bool, float]:
    cells = [cell for _, row in rows if len(row) > 1 for cell in row if cell]
    several = 2 * sum(len(row) > 1 for _, row in rows) > sum(any(row) for _, row in rows)
    return several, sum(map(_is_number, cells)) / max(len(cells), 1)


def _decimal_mark(rows: list[tuple[int, list[str]]]) -> str:
    cells = [(line, cell) for line, row in rows for cell in row if _is_number(cell)]
    votes = {mark: sum(bool(pattern.fullmatch(cell)) for _, cell in cells) for mark, pattern in _MARKS.items()}
    doubtful = next(((line, cell) for line, cell in cells if "," in cell), None)
    if doubtful and not any(votes.values()):
        raise ValueError(
            f"the comma in {doubtful[1]!r} on line {doubtful[0]} may mark decimals or thousands: give the decimal mark"
        )
    return max(votes, key=votes.__getitem__)
