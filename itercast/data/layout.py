"""Find the table in a text file: its separator, its header and its decimal mark."""

import csv
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, pairwise

from itercast.data.cells import decimal_mark, is_number
from itercast.data.header import Row, find_parts

SEPARATORS = "\t;|, "  # A tie goes to the earlier one, since a comma may also be a decimal mark.


@dataclass(frozen=True)
class Layout:
    """How a text file's table is laid out."""

    separator: str
    names: list[str]  # It is empty if there is no header.
    lines_above: int  # This many lines come before the data.
    width: int
    decimal: str | None  # It is None if the first rows do not show the mark.
    row_length: float  # This is the mean number of characters in the first rows of data.


def top_of(file: Iterable[str]) -> list[str]:
    """Return enough of a file's first lines to find its layout."""
    lines = []
    long_lines = 0
    for line in islice(file, 60):
        lines.append(line.rstrip("\n"))
        long_lines += len(lines[-1].strip(SEPARATORS)) > 4000
        if long_lines == 8:
            break
    return lines


def find_layout(lines: list[str], decimal: str | None, has_header: bool | None) -> Layout:
    """Find the layout from a file's first lines. `find_parts` says what `has_header` decides."""
    text = "".join(lines)
    if line := next((number for number, each in enumerate(lines, 1) if "\0" in each), None):
        raise ValueError(f"line {line} holds a zero byte. If the file is UTF-16 text, give --encoding utf-16-le")
    splits = {each: _split(lines, each) for each in SEPARATORS if each in text or each == SEPARATORS[0]}
    separator = max(splits, key=lambda each: _fitness(splits[each], each))
    if not splits[separator]:
        raise ValueError("it has no rows near its top")
    header, body, lines_above = find_parts(splits[separator], has_header)
    names = _names(header.cells, separator) if header else []
    if names and body and _has_row_names(body, len(names), lines, separator):
        names = ["", *names]
    return Layout(
        separator,
        names,
        lines_above,
        width=max([len(names), *(len(row.cells) for row in body)]),
        decimal=decimal or decimal_mark({row.line: row.numbers for row in body}),
        row_length=sum(len(lines[row.line - 1]) + 1 for row in body) / max(len(body), 1),
    )


def _has_row_names(body: list[Row], named: int, lines: list[str], separator: str) -> bool:
    """Return whether each row starts with a label that the header has no name for, as R's write.table writes it."""
    labels = [row.cells[0] for row in body]
    if any(len(row.cells) != named + 1 or not row.cells[-1] for row in body) or len(set(labels)) < len(labels):
        return False
    quoted = all(lines[row.line - 1].startswith('"') for row in body)
    counted = labels == [str(n + 1) for n in range(len(body))]
    return quoted or (separator in " \t" and (counted or not any(map(is_number, labels))))


def _names(cells: list[str], separator: str) -> list[str]:
    """Return a header's names, without the # that NumPy puts before them."""
    names = [unicodedata.normalize("NFC", cell) for cell in cells]
    if names[0] == "#":
        return names[1:] if separator == " " else names
    return [names[0].removeprefix("#").strip(), *names[1:]]


def _split(lines: list[str], separator: str) -> list[Row]:
    """Split the lines at this separator, and leave out the empty rows."""
    reader = csv.reader((line.strip(" ") for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error:
        return []
    return [row for row in rows if row.filled]


def _fitness(rows: list[Row], separator: str) -> tuple[bool, bool, bool, float]:
    """Rank a separator: whether it splits most rows, whether it splits a header alike, and the share of numbers.

    Decimal commas can split every row of data evenly, but not its header. Spaces can split any title or name.
    """
    split = [row for row in rows if len(row.cells) > 1]
    share = sum(len(row.numbers) for row in split) / max(sum(row.filled for row in split), 1)
    below_titles = rows[rows.index(split[0]) :] if split else []
    is_even = len({len(row.cells) for row in below_titles}) == 1 < len(split) and not split[0].numbers
    if separator == " " and not (share or (is_even and len(split) == len(rows))):
        return False, False, False, -1.0
    splits_most = 2 * len(split) > len(rows)
    has_header = any(
        not above.numbers and below.numbers and len(above.cells) == len(below.cells) for above, below in pairwise(split)
    )
    return splits_most, has_header and separator in "\t;|", is_even and separator != " ", share
