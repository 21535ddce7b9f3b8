"""Write a report as one HTML file that needs no network."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from itercast.data.places import require_file
from itercast.data.writing import replacing
from itercast.results import Result
from itercast.results.curves import versions
from itercast.results.html import template

_MARK = b'<meta name="generator" content="itercast">'
_STATUSES_BY_URGENCY = "disagrees", "failed", "inconclusive", "agrees"


class _Section(NamedTuple):
    """A result, with the number that links to it use."""

    number: int
    result: Result


def write_report(
    results: Result | Iterable[Result], path: str | PathLike[str], *, title: str = "itercast report", command: str = ""
) -> Path:
    """Write one HTML file that needs no network. An earlier report stays whole until the new one is complete.

    results: verdicts, plans or fits.
    path: a file that ends in .html, or else the folder for index.html.
    title: the page's heading.
    command: shown as the way to repeat the results.

    Returns the file.

    >>> write_report(Result(title="A note", summary="Nothing to see."), "report").name
    'index.html'
    """
    file = require_report(path)
    listed = [results] if isinstance(results, Result) else list(results)
    sections = [_Section(number, result) for number, result in enumerate(listed, 1)]
    statuses = [result.status for result in listed if result.status]
    is_list_of_verdicts = len(listed) > 1 and len(statuses) == len(listed)
    page = template("itercast.reports", "page.html").render(
        title=title,
        families=_by_family(sections) if is_list_of_verdicts else {"": sections},
        count=len(listed),
        counts={status: statuses.count(status) for status in _STATUSES_BY_URGENCY if status in statuses},
        lead=_opening_result(listed) if is_list_of_verdicts else None,
        command=command,
        versions=versions(),
    )
    with replacing(file) as draft:
        draft.write_text(page, encoding="utf-8")
    return file


def require_report(path: str | PathLike[str]) -> Path:
    """Return the report's file, or raise ValueError if it cannot be written or would replace someone else's page."""
    file = Path(path) if Path(path).suffix == ".html" else Path(path, "index.html")
    require_file(file)
    if file.exists() and file.stat().st_size and _MARK not in file.read_bytes():
        raise ValueError(f"{file} is not an itercast report, so it was left alone: move it, or choose another place")
    return file


def _by_family(sections: list[_Section]) -> dict[str, list[_Section]]:
    """Group verdicts under their families' headings, with those that most need a look first."""
    ranks = {status: rank for rank, status in enumerate(_STATUSES_BY_URGENCY)}
    families: dict[str, list[_Section]] = {}
    for section in sorted(sections, key=lambda each: ranks.get(each.result.status or "", len(ranks))):
        families.setdefault(section.result.settings.get("family", ""), []).append(section)
    return families


def _opening_result(results: list[Result]) -> Result | None:
    """Return the result whose figure opens the page: the first with theory over runs, or else the first with any."""
    drawn = [result for result in results if result.panels]
    return next((each for each in drawn if each.panels[0].series[0].kind == "band"), drawn[0] if drawn else None)
