"""One HTML file that needs no network."""

import json
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from itercast.data.places import require_file
from itercast.data.writing import replacing
from itercast.reports.drawing import render
from itercast.results.curves import versions
from itercast.results.result import Panel, Result, plain

_MARK = b'<meta name="generator" content="itercast">'
_LONGEST_LIST = 24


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
    file, sections = require_report(path), [results] if isinstance(results, Result) else list(results)
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"svg": _svg, "cell": _cell}
    statuses = [result.status for result in sections if result.status]
    counts = {status: statuses.count(status) for status in sorted(set(statuses))}
    page = environment.get_template("page.html").render(
        title=title, results=sections, counts=counts, command=command, versions=versions()
    )
    with replacing(file) as draft:
        draft.write_text(page, encoding="utf-8")
    return file


def require_report(path: str | PathLike[str]) -> Path:
    """The report's file, once it is known that writing it will work and will destroy nobody else's page."""
    file = Path(path) if Path(path).suffix == ".html" else Path(path, "index.html")
    require_file(file)
    if file.exists() and file.stat().st_size and _MARK not in file.read_bytes():
        raise ValueError(f"{file} is not an itercast report, so it was left alone: move it, or choose another place")
    return file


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
