"""Pick a table's columns by their names."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

Selection: TypeAlias = str | Sequence[str]


def pick(header: list[str], role: str, wanted: Selection) -> list[int]:
    """Return the positions of the columns that `wanted` names, whatever their case. `role` is for messages.

    Each item is a name, a pattern with *, or a prefix that a digit or a sign such as _ follows.
    """
    names = [*map(_folded, header)]
    picked = []
    items = items_of(header, wanted)
    for item in items:
        key = _folded(item)
        found = _matching(names, key, exact_wins=role == "y" or len(items) > 1 or key[-1:].isdigit())
        if not found or not key:
            raise ValueError(f"no column for {role} is named or starts with {item!r}: {_shown(header)}")
        picked += found
    if repeated := [name for name, count in Counter(names[i] for i in picked).items() if count > 1]:
        raise ValueError(f"the column {repeated[0]!r} appears twice in {role}")
    return picked


def pick_exactly(header: list[str], names: Sequence[str]) -> list[int]:
    """Return the position of the column with each name. Case is ignored unless it tells two columns apart."""
    places: dict[str, list[int]] = {}
    for i, name in enumerate(header):
        places.setdefault(_folded(name), []).append(i)
    picked = []
    for name in map(str.strip, names):
        found = places.get(_folded(name), [])
        found = [i for i in found if header[i] == name] or found
        if len(found) != 1:
            has = f"the header has {len(found)}" if found else _shown(header)
            raise ValueError(f"the fit needs one column named {name!r}, and {has}")
        picked += found
    return picked


def items_of(header: list[str], wanted: Selection) -> Sequence[str]:
    """Split a selection at its commas, unless all of it is the name of one column."""
    if not isinstance(wanted, str):
        return wanted
    return [wanted] if _folded(wanted) in map(_folded, header) else next(csv.reader([wanted], skipinitialspace=True))


def _folded(name: str) -> str:
    """Return the form in which names are compared, without regard to case or to how an accent is encoded."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def _shown(header: list[str]) -> str:
    names = ", ".join(map(repr, header[:12])) + (", …" if len(header) > 12 else "")
    return f"the header has {names or 'no names'}"


def _matching(names: list[str], key: str, exact_wins: bool) -> list[int]:
    """Return the columns that one item selects. If `exact_wins`, a column of just this name shuts out the others."""
    if exact_wins and key in names:
        return [i for i, name in enumerate(names) if name == key]
    if "*" in key:
        return [i for i, name in enumerate(names) if fnmatchcase(name, key)]
    boundary = r"(?![^\W\d_])" if key[-1:].isalpha() else r"(?!\d)" if key[-1:].isdigit() else ""
    start = re.compile(re.escape(key) + boundary)
    return [i for i, name in enumerate(names) if start.match(name)]
