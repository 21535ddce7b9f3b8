"""One HTML file that needs no network."""

import json
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from itercast.data.places import require_file
from itercast.data.writing import replacing
from itercast.reports.drawing import render
from itercast.results.curves import versions
from itercast.results.result import Panel, Result, plain

_MARK = b'<meta name="generator" content="itercast">'
_LONGEST_LIST = 24
_URGENCY = "disagrees", "failed", "inconclusive", "agrees"


class Numbered(NamedTuple):
    number: int
    result: Result


def write_report(
    results: Result | Iterable[Result], path: str | PathLike[str], *, title: str = "itercast report", command: str = ""
) -> Path:
    """Write one HTML file that needs no network. An earlier report stays whole until the new one is complete.

    results: verdicts, plans or fits.
    path: a file that ends in .html, or else the folder for index.html.
    title: the page's.
    command: shown as the way to repeat the results.

    Returns the file.

    >>> write_report(Result(title="A note", summary="Nothing to see."), "report").name
    'index.html'
    """
    file = require_report(path)
    sections = [results] if isinstance(results, Result) else list(results)
    statuses = [result.status for result in sections if result.status]
    families: dict[str, list[Numbered]] = {}
    for numbered in sorted(map(Numbered._make, enumerate(sections, 1)), key=_urgency):
        families.setdefault(numbered.result.settings.get("family", ""), []).append(numbered)
    is_catalogue = len(sections) > 1 and len(statuses) == len(sections)
    page = _template("page.html").render(
        title=title,
        families=families if is_catalogue else {"": [*map(Numbered._make, enumerate(sections, 1))]},
        count=len(sections),
        counts={status: statuses.count(status) for status in _URGENCY if status in statuses},
        lead=_lead(sections) if is_catalogue else None,
        command=command,
        versions=versions(),
    )
    with replacing(file) as draft:
        draft.write_text(page, encoding="utf-8")
    return file


def fragment(result: Result) -> str:
    """For a notebook: the sentence, a small table and the first figure."""
    return _template("fragment.html").render(result=result)


def require_report(path: str | PathLike[str]) -> Path:
    """The report's file, once it is known that writing it will work and will destroy nobody else's page."""
    file = Path(path) if Path(path).suffix == ".html" else Path(path, "index.html")
    require_file(file)
    if file.exists() and file.stat().st_size and _MARK not in file.read_bytes():
        raise ValueError(f"{file} is not an itercast report, so it was left alone: move it, or choose another place")
    return file


def _template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"svg": _svg, "cell": _cell}
    return environment.get_template(name)


def _urgency(numbered: Numbered) -> int:
    status = numbered.result.status
    return _URGENCY.index(status) if status in _URGENCY else len(_URGENCY)


def _lead(results: list[Result]) -> Result | None:
    """The first whose figure has theory over runs, or else the first with a figure."""
    drawn = [result for result in results if result.panels]
    return next((each for each in drawn if each.panels[0].series[0].kind == "band"), drawn[0] if drawn else None)


def _svg(panel: Panel) -> Markup:
    """Matplotlib has escaped the text in it."""
    svg = render(panel, "svg").decode()
    start, metadata, rest = svg[svg.index("<svg") :].partition("<metadata>")
    return Markup(start + rest.partition("</metadata>")[2] if metadata else start)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}".replace("inf", "∞").replace("nan", "–")
    if isinstance(value, dict):
        return ", ".join(f"{key} = {_cell(item)}" for key, item in value.items())
    if isinstance(value, list | tuple) and len(value) > _LONGEST_LIST:
        return f"{len(value):,} values from {_cell(value[0])} to {_cell(value[-1])}"
    if isinstance(value, list | tuple):
        return json.dumps(plain(value), ensure_ascii=False)
    return "–" if value is None else str(value)
