"""Panels onto matplotlib axes."""

import io
import math
import re
import threading
from collections.abc import Iterable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import QuadMesh
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from itercast.data.writing import replacing
from itercast.results import Panel, Result, Series
from itercast.support.checks import one_of

# Okabe and Ito's palette, which stays distinct under the common colour blindnesses. Markers and dashes vary too.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F7F"
MARKERS = "o", "s", "^", "D", "v", "P", "X"
DASHES = "-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (2.5, 1, 1, 1, 1, 1))
FORMATS = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
STYLE: Any = {
    "font.family": ["DejaVu Sans", "sans-serif"], "font.size": 9, "axes.titlesize": 10, "axes.titlelocation": "left",
    "axes.spines.top": False, "axes.spines.right": False, "svg.hashsalt": "itercast", "svg.fonttype": "none",
    "axes.grid": True, "grid.alpha": 0.25, "grid.linewidth": 0.5,
    "pdf.fonttype": 42, "text.parse_math": False,
}  # fmt: skip
_styling = threading.Lock()  # matplotlib has one set of settings for all threads
_MOST_LABELS = 12
_EDGE = "edge"
_ROUNDING = 1e-25  # of a curve's largest value
_BLOWN_UP = 1e3  # times its first
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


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
        ax = figure.add_axes((0.195, 0.14, 0.765, 0.77))
        draw(panel, ax)
        add_legend(ax, panel.series)
        buffer = io.BytesIO()
        figure.savefig(buffer, format=format, dpi=300, metadata=FORMATS[format])
    return buffer.getvalue()


def draw(panel: Panel, ax: Axes, colours: Sequence[Any] = COLOURS) -> None:
    """Beside whatever is on the axes already."""
    with np.errstate(over="ignore", invalid="ignore"):
        for series in panel.series:
            colour = colours[series.group % len(colours)] if series.group >= 0 else "black"
            if (artist := _draw_series(series, ax, "y" in panel.log, colour)) and series.label:
                artist.set_label(series.label)
        if panel.title:
            ax.set_title(panel.title, parse_math=False, y=1)
        ax.set_xlabel(panel.xlabel, parse_math=False)
        ax.set_ylabel(panel.ylabel, parse_math=False)
        if "x" in panel.log:
            ax.set_xscale("log")
            _label_decades(ax.xaxis)
        if "y" in panel.log:
            ax.set_yscale("log")
        _fit_height(ax)
        if ax.get_yscale() == "log":
            _label_decades(ax.yaxis)
        for axis in (ax.xaxis, ax.yaxis):
            if axis.get_scale() == "linear" and np.abs(axis.get_view_interval()).max() >= 1e5:
                _label_large(axis)
    if not panel.xlabel:
        ax.set_xticks([])


def add_legend(ax: Axes, drawn: Iterable[Series] = ()) -> None:
    """For whatever is on the axes. Where no corner is likely to be free, make room above the data."""
    named = legend_entries([ax])
    if not named:
        return
    options: dict[str, Any] = {"fontsize": "small", "edgecolor": "0.8", "handlelength": 2.6}
    is_filled = any(series.kind == "band" and series.group < 0 for series in drawn)
    if is_filled or len(named) > 5:
        columns = 2 if max(map(len, named)) <= 26 else 1
        options.update(loc="upper left", ncols=columns, fontsize="x-small", columnspacing=1, labelspacing=0.3)
        share = min(0.05 + 0.055 * math.ceil(len(named) / columns), 0.5)
        scale = ax.yaxis.get_transform()
        low, high = scale.transform(np.array(ax.get_ylim()))
        ax.set_ylim(top=scale.inverted().transform(np.array([low + (high - low) / (1 - share)]))[0], auto=None)
    for text in ax.legend(named.values(), named, **options).get_texts():
        text.set_parse_math(False)


def legend_entries(axes: Iterable[Axes]) -> dict[str, Any]:
    """Things of the same label share an entry."""
    named: dict[str, tuple[Any, ...]] = {}
    for ax in axes:
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
            named[label] = *named.get(label, ())[:1], handle
    shown: Any = np.unique(np.linspace(0, len(named) - 1, _MOST_LABELS).round().astype(int)) if named else []
    return dict(list(named.items())[i] for i in shown)


def _fit_height(ax: Axes) -> None:
    """On a log scale, follow the curves. A band's edge, or a curve that has blown up, may leave the plot."""
    if ax.get_yscale() != "log" or not ax.get_autoscaley_on() or any(isinstance(x, QuadMesh) for x in ax.collections):
        return
    shared = ax.get_shared_y_axes().get_siblings(ax)
    curves = [np.asarray(line.get_ydata(), float) for each in shared for line in each.lines if line.get_gid() != _EDGE]
    curves = [curve[curve > 0] for curve in curves if (curve > 0).any()]
    if not curves:
        return
    low = max(min(curve.min() for curve in curves), _ROUNDING * min(curve.max() for curve in curves))
    high = max(
        min(curve.max(), _BLOWN_UP * curve[0]) if curve[-1] > 1e6 * curve[0] else curve.max() for curve in curves
    )
    bottom = max(min(each.dataLim.minposy for each in shared), low / 5)
    top = min(max(each.dataLim.ymax for each in shared), 5 * high)
    pad = max((top / bottom) ** 0.04, 1.02)
    ax.set_ylim(bottom / pad, top * pad, auto=None)


def _draw_series(series: Series, ax: Axes, log: bool, colour: Any) -> Any:
    x = np.asarray(series.x)
    y, low, high = (_drawable(values, log) for values in (series.y, series.low, series.high))
    group = max(series.group, 0)
    width = matplotlib.rcParams["lines.linewidth"]
    match series.kind:
        case "line":
            return ax.plot(x, y, linestyle=DASHES[group // len(COLOURS) % len(DASHES)], color=colour)[0]
        case "theory":
            return ax.plot(x, y, linestyle=DASHES[group % len(DASHES)], color=colour, linewidth=0.8 * width)[0]
        case "guide":
            return ax.plot(x, y, "--", color=colour, linewidth=0.75 * width, zorder=3)[0]
        case "edges":
            return ax.plot(x, low, x, high, color=colour, linewidth=0.6 * width, ls=(0, (1, 1)), zorder=3, gid=_EDGE)[0]
        case "band":
            return ax.fill_between(x, low, high, color=colour, alpha=0.25 if series.group >= 0 else 0.08, linewidth=0)
        case "points":
            if series.low is not None:
                ax.vlines(x, low, high, color=colour, linewidth=0.6 * width)
            size = matplotlib.rcParams["lines.markersize"] * (0.6 if x.size < 60 else 0.25)
            return ax.plot(x, y, MARKERS[group % len(MARKERS)], color=colour, markersize=size, zorder=4)[0]
        case "map":
            values = _drawable(series.values, log=True)
            mesh = ax.pcolormesh(x, y, values, norm=LogNorm(), cmap="viridis_r", rasterized=True)
            ax.figure.colorbar(
                mesh, ax=ax, pad=0.03, format=FuncFormatter(partial(_tick_label, False))
            ).minorticks_off()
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
    axis.set_major_locator(LogLocator(subs=subs, numticks=6 if axis is axis.axes.xaxis else 7))
    axis.set_major_formatter(FuncFormatter(partial(_tick_label, low > 5e-4 and high < 2e4)))
    axis.set_minor_locator(NullLocator())


def _label_large(axis: Axis) -> None:
    """Long numbers would run together, and a shared power of ten would sit on the title."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    if high - low > max(-low, high) / 2:  # or else two digits would not tell the ticks apart
        axis.set_major_formatter(FuncFormatter(partial(_tick_label, False)))


def _tick_label(plain: bool, value: float, _: Any) -> str:
    """All of an axis's ticks are plain numbers, or all are powers of ten. Text draws far faster than mathtext."""
    if plain or not value:
        return f"{value:.3g}" if value < 100 else f"{value:.0f}"
    digits, exponent = f"{value:.1e}".split("e")
    factor = "" if digits == "1.0" else f"{float(digits):g}×"
    if "DejaVu" not in findfont(FontProperties()):  # other fonts may lack the superscripts
        return rf"{factor}$\mathdefault{{10^{{{int(exponent)}}}}}$"
    return f"{factor}10{str(int(exponent)).translate(_SUPERSCRIPTS)}"
