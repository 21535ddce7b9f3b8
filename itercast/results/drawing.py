"""Draw panels with matplotlib."""

import io
import math
import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import QuadMesh
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from itercast.results.figures import Panel, Series
from itercast.results.typesetting import typeset
from itercast.support.checks import Array

LegendEntries: TypeAlias = dict[str, tuple[Artist, ...]]

# This is Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F7F"
MARKERS = "o", "s", "^", "D", "v", "P", "X", "<"
DASHES = "-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (2.5, 1, 1, 1, 1, 1))
FORMATS = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}  # Dates would make the files differ.
STYLE: Any = {
    "font.family": ["DejaVu Sans", "sans-serif"], "font.size": 9, "axes.titlesize": 10, "axes.titlelocation": "left",
    "axes.spines.top": False, "axes.spines.right": False, "svg.hashsalt": "itercast", "svg.fonttype": "none",
    "axes.grid": True, "grid.alpha": 0.25, "grid.linewidth": 0.5,
    "pdf.fonttype": 42, "text.parse_math": False,
}  # fmt: skip
_style_lock = threading.Lock()  # Matplotlib has one set of settings for all threads.
_BAND_EDGE = "edge"
_ROUNDING = 1e-25  # A log axis stops at this share of a curve's largest value.
_BLOWN_UP = 1e3  # It follows a curve that diverges up to this many times its first value.
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def render(panel: Panel, format: str) -> bytes:
    """Return the panel as an image file, in itercast's own style whatever the user's is."""
    with _style_lock, matplotlib.style.context(["default", STYLE]):
        figure = Figure(figsize=(4.3, 3.2))
        ax = figure.add_axes((0.195, 0.14, 0.765, 0.77))
        draw(panel, ax)
        add_legend(ax, legend_entries([ax]), is_crowded=has_margin_band(panel))
        buffer = io.BytesIO()
        figure.savefig(buffer, format=format, dpi=300, metadata=FORMATS[format])
    return buffer.getvalue()


def draw(panel: Panel, ax: Axes, colours: Sequence[ColorType] = COLOURS) -> list[list[Artist]]:
    """Add the panel to whatever is on the axes already, and return the artists of each series."""
    drawn = []
    with np.errstate(over="ignore", invalid="ignore"):
        for series in panel.series:
            colour = colours[series.group % len(colours)] if series.group >= 0 else "black"
            drawn.append(_draw_series(series, ax, "y" in panel.log, colour))
            if drawn[-1] and series.label:
                drawn[-1][0].set_label(series.label)
        if panel.title:
            set_texts(ax.set_title(panel.title, y=1))
        set_texts(ax.set_xlabel(panel.xlabel), ax.set_ylabel(panel.ylabel))
        if "x" in panel.log:
            ax.set_xscale("log")
            _set_log_ticks(ax.xaxis)
        if "y" in panel.log:
            ax.set_yscale("log")
        _fit_log_axis(ax)
        if ax.get_yscale() == "log":
            _set_log_ticks(ax.yaxis)
        for axis in (ax.xaxis, ax.yaxis):
            if axis.get_scale() == "linear" and np.abs(axis.get_view_interval()).max() >= 1e5:
                _set_large_ticks(axis)
    if not panel.xlabel:
        ax.set_xticks([])
    return drawn


def set_texts(*texts: Text) -> None:
    """Prepare labels for drawing. Their $…$ is mathematics unless the style says otherwise, as that of reports does."""
    for text in texts:
        typeset(text, matplotlib.rcParams["text.parse_math"])


def has_margin_band(panel: Panel) -> bool:
    """Return whether a grey band fills the panel, so that a legend would find no free corner."""
    return any(series.kind == "band" and series.group < 0 for series in panel.series)


def legend_entries(axes: Iterable[Axes]) -> LegendEntries:
    """Return the labelled artists on these axes, by label. A line and a marker with the same label share an entry."""
    entries: LegendEntries = {}
    for ax in axes:
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
            entries[label] = *entries.get(label, ())[:1], handle
    return entries


def add_legend(ax: Axes, entries: Mapping[str, tuple[Artist, ...]], is_crowded: bool = False) -> None:
    """Put a legend inside the axes. Where no corner is likely to be free, make room for it above the data."""
    if not entries:
        return
    options: dict[str, Any] = {"fontsize": "small", "edgecolor": "0.8", "handlelength": 2.6}
    if is_crowded or len(entries) > 6:
        columns = 2 if max(map(len, entries)) <= 26 else 1
        options.update(loc="upper left", ncols=columns, fontsize="x-small", columnspacing=1, labelspacing=0.3)
        share_of_height = min(0.05 + 0.055 * math.ceil(len(entries) / columns), 0.5)
        scale = ax.yaxis.get_transform()
        low, high = scale.transform(np.array(ax.get_ylim()))
        top = scale.inverted().transform(np.array([low + (high - low) / (1 - share_of_height)]))[0]
        ax.set_ylim(top=top, auto=None)
    set_legend_texts(ax.legend(entries.values(), entries, **options))


def set_legend_texts(legend: Legend) -> None:
    """Prepare a legend's labels for drawing."""
    set_texts(*legend.get_texts(), legend.get_title())


def _fit_log_axis(ax: Axes) -> None:
    """Set the limits of a log y axis by the curves. A band's edge, or a curve that has blown up, may leave the plot."""
    if ax.get_yscale() != "log" or not ax.get_autoscaley_on() or any(isinstance(x, QuadMesh) for x in ax.collections):
        return
    shared = ax.get_shared_y_axes().get_siblings(ax)
    lines = [line for each in shared for line in each.lines if line.get_gid() != _BAND_EDGE]
    curves = [np.asarray(line.get_ydata(), float) for line in lines]
    curves = [curve[curve > 0] for curve in curves if (curve > 0).any()]
    if not curves:
        return
    low = max(min(curve.min() for curve in curves), _ROUNDING * min(curve.max() for curve in curves))
    high = max(
        min(curve.max(), _BLOWN_UP * curve[0]) if curve[-1] > 1e6 * curve[0] else curve.max() for curve in curves
    )
    bottom = max(min(each.dataLim.minposy for each in shared), low / 5)
    top = min(max(each.dataLim.ymax for each in shared), 5 * high)
    padding = max((top / bottom) ** 0.04, 1.02)
    ax.set_ylim(bottom / padding, top * padding, auto=None)


def _draw_series(series: Series, ax: Axes, is_log: bool, colour: ColorType) -> list[Artist]:
    """Draw one series, and return its artists. The first of them stands for it in a legend."""
    x = np.asarray(series.x)
    y, low, high = (_drawable(values, is_log) for values in (series.y, series.low, series.high))
    group = max(series.group, 0)
    width = matplotlib.rcParams["lines.linewidth"]
    match series.kind:
        case "line":
            return [*ax.plot(x, y, linestyle=DASHES[group // len(COLOURS) % len(DASHES)], color=colour)]
        case "theory":
            return [*ax.plot(x, y, linestyle=DASHES[group % len(DASHES)], color=colour, linewidth=0.8 * width)]
        case "guide":
            return [*ax.plot(x, y, "--", color=colour, linewidth=0.75 * width, zorder=3)]
        case "edges":
            dotted = 0, (1, 1)
            return [*ax.plot(x, low, x, high, color=colour, linewidth=0.6 * width, ls=dotted, zorder=3, gid=_BAND_EDGE)]
        case "band":
            return [ax.fill_between(x, low, high, color=colour, alpha=0.25 if series.group >= 0 else 0.08, linewidth=0)]
        case "points":
            bars = [] if series.low is None else [ax.vlines(x, low, high, color=colour, linewidth=0.6 * width)]
            size = matplotlib.rcParams["lines.markersize"] * (0.6 if x.size < 60 else 0.25)
            return [*ax.plot(x, y, MARKERS[group % len(MARKERS)], color=colour, markersize=size, zorder=4), *bars]
        case "map":
            values = _drawable(series.values, is_log=True)
            mesh = ax.pcolormesh(x, y, values, norm=LogNorm(), cmap="viridis_r", rasterized=True)
            ax.figure.colorbar(mesh, ax=ax, pad=0.03, format=_power_formatter()).minorticks_off()
            return []


def _drawable(values: ArrayLike | None, is_log: bool) -> Array:
    """Return the values with NaN wherever no axis can show them: at overflow, and at zero on a log scale."""
    numbers = np.asarray(np.nan if values is None else values, dtype=float)
    return np.where((np.abs(numbers) < 1e150) & ((numbers > 1e-150) | (not is_log)), numbers, np.nan)


def _set_log_ticks(axis: Axis) -> None:
    """Give a log axis a few ticks, which are either all plain numbers or all powers of ten."""
    low, high = axis.get_view_interval()
    if high < 1.6 * low:  # Such a range is too narrow to hold two ticks.
        low, high = low / 1.3, high * 1.3
        axis.set_view_interval(low, high)
    subs = (1,) if high > 60 * low else (1, 2, 5) if high > 5 * low else (1, 1.5, 2, 3, 4, 6, 8)
    axis.set_major_locator(LogLocator(subs=subs, numticks=6 if axis is axis.axes.xaxis else 7))
    axis.set_major_formatter(FuncFormatter(_plain_tick) if low > 5e-4 and high < 2e4 else _power_formatter())
    axis.set_minor_locator(NullLocator())


def _set_large_ticks(axis: Axis) -> None:
    """Give a linear axis of large numbers short ticks. A shared power of ten would collide with the title."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    if high - low > max(-low, high) / 2:  # Otherwise two digits would not tell the ticks apart.
        axis.set_major_formatter(_power_formatter())


def _power_formatter() -> FuncFormatter:
    """Return a formatter for powers of ten. It uses Unicode superscripts where it can, which draw far faster."""
    has_superscripts = not matplotlib.rcParams["text.usetex"] and "DejaVu" in findfont(FontProperties())
    return FuncFormatter(partial(_power_tick, has_superscripts))


def _plain_tick(value: float, _position: int) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def _power_tick(has_superscripts: bool, value: float, _position: int) -> str:
    """Format a tick as a power of ten, such as 2×10⁻³."""
    if not value:
        return "0"
    digits, exponent = f"{value:.1e}".split("e")
    factor = "" if digits == "1.0" else f"{float(digits):g}×"
    if has_superscripts:
        return f"{factor}10{str(int(exponent)).translate(_SUPERSCRIPTS)}"
    factor = factor.replace("×", r"{\times}")
    return rf"$\mathdefault{{{factor}10^{{{int(exponent)}}}}}$"
