"""Load the HTML templates of notebooks and reports, with the filters that put figures and numbers into them."""

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from itercast.results.drawing import render
from itercast.results.figures import Panel

_LONGEST_LIST = 24


def template(package: str, name: str) -> Template:
    """Load a package's template. It escapes all text, and has the filters `svg` for a panel and `cell` for a value."""
    loader = PackageLoader(package, "")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"svg": _inline_svg, "cell": _cell_text}
    return environment.get_template(name)


def _inline_svg(panel: Panel) -> Markup:
    """Draw the panel as an SVG element, without its header and metadata. Matplotlib has escaped the text in it."""
    svg = render(panel, "svg").decode()
    start, metadata, rest = svg[svg.index("<svg") :].partition("<metadata>")
    return Markup(start + rest.partition("</metadata>")[2] if metadata else start)


def _cell_text(value: object) -> str:
    """Return a value as short text for a cell of a table."""
    if isinstance(value, float):
        return f"{value:.4g}".replace("inf", "∞").replace("nan", "–")
    if isinstance(value, dict):
        return ", ".join(f"{key} = {_cell_text(item)}" for key, item in value.items())
    if isinstance(value, list | tuple) and len(value) > _LONGEST_LIST:
        return f"{len(value):,} values from {_cell_text(value[0])} to {_cell_text(value[-1])}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_cell_text, value))}]"
    return "–" if value is None else str(value)
