"""Pick a table's columns by their names."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

Selection: TypeAlias = str | Sequence[str]


def pick(header: list[str], role: str, wanted: Selection) -> list[int]:
    """The columns that `wanted` names, whatever their case.

    Each item is a name, a pattern with *, or a prefix that a digit or a sign such as _ follows.
    """
    names = [name.casefold() for name in header]
    picked = []
    if isinstance(wanted, str):
        wanted = [wanted] if wanted.casefold() in names else next(csv.reader([wanted], skipinitialspace=True))
    for item in wanted:
        key = item.strip().casefold()
        found = _matching(names, key, alone=role == "y" or len(wanted) > 1 or key[-1:].isdigit())
        if not found or not key:
            shown = ", ".join(map(repr, header[:12])) + (", …" if len(header) > 12 else "") or "no names"
            hint = ". It is not UTF-8 text, so give its encoding, such as cp1252" if "\ufffd" in shown else ""
            raise ValueError(f"no column for {role} is named or starts with {item!r}: the header has {shown}{hint}")
        picked += found
    if repeated := [name for name, count in Counter(names[i] for i in picked).items() if count > 1]:
        raise ValueError(f"the column {repeated[0]!r} appears twice in {role}")
    return picked


def pick_exactly(header: list[str], names: Sequence[str]) -> list[int]:
    """The column of each name. Case is ignored unless it tells two columns apart."""
    places: dict[str, list[int]] = {}
    for i, name in enumerate(header):
        places.setdefault(name.casefold(), []).append(i)
    picked = []
    for name in map(str.strip, names):
        found = places.get(name.casefold(), [])
        found = [i for i in found if header[i] == name] or found
        if len(found) != 1:
            raise ValueError(f"the fit needs one column named {name!r}, and the header has {len(found) or 'none'}")
        picked += found
    return picked


def _matching(names: list[str], key: str, alone: bool) -> list[int]:
    """With `alone`, a column of just this name shuts out those that only start with it."""
    if alone and key in names:
        return [i for i, name in enumerate(names) if name == key]
    if "*" in key:
        return [i for i, name in enumerate(names) if fnmatchcase(name, key)]
    boundary = r"(?![^\W\d_])" if key[-1:].isalpha() else r"(?!\d)" if key[-1:].isdigit() else ""
    start = re.compile(re.escape(key) + boundary)
    return [i for i, name in enumerate(names) if start.match(name)]
