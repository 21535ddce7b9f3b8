"""Panels onto matplotlib axes."""

import io
import math
import re
import threading
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from itercast.data.writing import replacing
from itercast.results import Panel, Result, Series
from itercast.results.curves import names_in
from itercast.results.panels import curve_panel
from itercast.support.checks import choose, one_of, whole

# Okabe and Ito's palette, which stays distinct under the common colour blindnesses. Markers and dashes vary too.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F7F"
MARKERS = "o", "s", "^", "D", "v", "P", "X"
DASHES = "-", "-.", ":"
FORMATS = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
STYLE: Any = {
    "font.family": ["DejaVu Sans", "sans-serif"], "font.size": 9, "axes.titlesize": 10, "axes.titlelocation": "left",
    "axes.spines.top": False, "axes.spines.right": False, "svg.hashsalt": "itercast", "svg.fonttype": "none",
    "pdf.fonttype": 42, "text.parse_math": False,
}  # fmt: skip
_styling = threading.Lock()  # matplotlib has one set of settings for all threads
_MOST_LABELS = 12
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def plot(result: Result | xr.Dataset, ax: Axes | None = None, panel: int | str = 0) -> Axes:
    """Draw one panel of a result on `ax`, or on a new figure, and return the axes.

    result: a verdict, plan or fit, or a Dataset from `predict` or `simulate`.
    panel: its number or title. For a Dataset, the name of a quantity; the default is the squared error.
    ax: the axes.

    Returns the axes.

    >>> 1
    1
    """
    if isinstance(result, xr.Dataset):
        chosen = curve_panel(one_of("quantity", panel or "sq_error", names_in(result)), result)
    elif isinstance(panel, str):
        chosen = choose("panel", panel, {each.title: each for each in result.panels})
    else:
        chosen = result.panels[whole("panel", panel, 0, len(result.panels) - 1)]
    if ax is None:
        import matplotlib.pyplot as plt  # starts a backend, which reports do without

        ax = plt.subplots(layout="constrained")[1]
    _draw(chosen, ax)
    return ax


def save_figures(results: Result | Iterable[Result], folder: str | PathLike[str], format: str = "pdf") -> list[Path]:
    """Write each panel to a file of its own.

    results: verdicts, plans or fits.
    folder: for the files.
    format: "pdf", "svg" or "png".

    Returns the files.

    >>> line = Panel("a line", "x", "y", [Series("line", "", [0, 1], [0, 1])])
    >>> save_figures(Result(title="Note", summary="", figures=[line]), "figures")[0].name
    '01-note-1.pdf'
    """
    one_of("format", format, FORMATS)
    paths = []
    for i, result in enumerate([results] if isinstance(results, Result) else results, 1):
        for j, panel in enumerate(result.panels, 1):
            name = re.sub(r"[^a-z0-9]+", "-", result.title.lower())[:60].strip("-")
            paths.append(Path(folder, f"{i:02}-{name}-{j}.{format}"))
            with replacing(paths[-1], ours=True) as draft:
                draft.write_bytes(render(panel, format))
    return paths


def render(panel: Panel, format: str) -> bytes:
    """In itercast's own style, whatever the user's is."""
    with _styling, matplotlib.style.context(["default", STYLE]):
        figure = Figure(figsize=(4.3, 3.2))
        _draw(panel, figure.add_axes((0.195, 0.14, 0.765, 0.77)))
        buffer = io.BytesIO()
        figure.savefig(buffer, format=format, dpi=300, metadata=FORMATS[format])
    return buffer.getvalue()


def _draw(panel: Panel, ax: Axes) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        for series in panel.series:
            if (artist := _draw_series(series, ax, "y" in panel.log)) and series.label:
                artist.set_label(series.label)
        ax.set_title(panel.title, parse_math=False, y=1)
        ax.set_xlabel(panel.xlabel, parse_math=False)
        ax.set_ylabel(panel.ylabel, parse_math=False)
        for name, axis in (("x", ax.xaxis), ("y", ax.yaxis)):
            if name in panel.log:
                ax.set(**{f"{name}scale": "log"})
                _label_decades(axis)
    if not panel.xlabel:
        ax.set_xticks([])
    ax.grid(alpha=0.25, linewidth=0.5)
    _add_legend(ax, filled=any(series.kind == "band" and series.group < 0 for series in panel.series))


def _add_legend(ax: Axes, filled: bool) -> None:
    """For whatever is on the axes. Where no corner is likely to be free, make room above the data."""
    named = list(zip(*ax.get_legend_handles_labels(), strict=True))
    if len(named) > _MOST_LABELS:
        named = [named[round(i)] for i in np.linspace(0, len(named) - 1, _MOST_LABELS)]
    if not named:
        return
    options: dict[str, Any] = {"fontsize": "small", "edgecolor": "0.8"}
    if filled or len(named) > 5:
        columns = 2 if max(len(label) for _, label in named) <= 26 else 1
        options.update(loc="upper left", ncols=columns, fontsize="x-small", columnspacing=1, labelspacing=0.3)
        share, scale = min(0.05 + 0.055 * math.ceil(len(named) / columns), 0.5), ax.yaxis.get_transform()
        low, high = scale.transform(np.array(ax.get_ylim()))
        ax.set_ylim(top=scale.inverted().transform(np.array([low + (high - low) / (1 - share)]))[0])
    for text in ax.legend(*zip(*named, strict=True), **options).get_texts():
        text.set_parse_math(False)


def _draw_series(series: Series, ax: Axes, log: bool) -> Any:
    colour = COLOURS[series.group % len(COLOURS)] if series.group >= 0 else "black"
    x = np.asarray(series.x)
    y, low, high = (_drawable(values, log) for values in (series.y, series.low, series.high))
    match series.kind:
        case "line":
            dashes = DASHES[max(series.group, 0) // len(COLOURS) % len(DASHES)]
            return ax.plot(x, y, dashes, color=colour, linewidth=1.5)[0]
        case "guide":
            return ax.plot(x, y, "--", color=colour, linewidth=1.1, zorder=3)[0]
        case "edges":
            return ax.plot(x, low, x, high, color=colour, linewidth=0.9, linestyle=(0, (1, 1)), zorder=3)[0]
        case "band":
            return ax.fill_between(x, low, high, color=colour, alpha=0.25 if series.group >= 0 else 0.08, linewidth=0)
        case "points":
            if series.low is not None:
                ax.vlines(x, low, high, color=colour, linewidth=0.9)
            marker = MARKERS[max(series.group, 0) % len(MARKERS)]
            return ax.plot(x, y, marker, color=colour, markersize=4 if x.size < 60 else 1.5, zorder=4)[0]
        case "map":
            values = _drawable(series.values, log=True)
            mesh = ax.pcolormesh(x, y, values, norm=LogNorm(), cmap="viridis_r", rasterized=True)
            ax.figure.colorbar(mesh, ax=ax, pad=0.03, format=FuncFormatter(_power_label)).minorticks_off()
            return None


def _drawable(values: Any, log: bool) -> Any:
    """A curve leaves the plot where no axis can follow: at overflow, and at zero on a log scale."""
    values = np.asarray(np.nan if values is None else values, dtype=float)
    return np.where((np.abs(values) < 1e150) & ((values > 1e-150) | (not log)), values, np.nan)


def _label_decades(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    if high < 1.6 * low:  # too narrow to hold two ticks
        low, high = low / 1.3, high * 1.3
        axis.set_view_interval(low, high)
    subs = (1,) if high > 60 * low else (1, 2, 5) if high > 5 * low else (1, 1.5, 2, 3, 4, 6, 8)
    axis.set_major_locator(LogLocator(subs=subs, numticks=6 if axis is axis.axes.xaxis else 8))
    axis.set_major_formatter(FuncFormatter(_power_label))
    axis.set_minor_locator(NullLocator())


def _power_label(value: float, _: Any) -> str:
    """Plain text, which draws far faster than mathtext."""
    if 1e-3 <= value < 1e4:
        return f"{value:.3g}" if value < 100 else f"{value:.0f}"
    digits, exponent = f"{value:.1e}".split("e")
    return ("" if digits == "1.0" else f"{float(digits):g}×") + "10" + str(int(exponent)).translate(_SUPERSCRIPTS)
