"""The settings on one pair of axes, and their legend. Each call to `plot` may add more, which renames the others."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.typing import ColorType

from itercast.reports.settings import PlottedSetting
from itercast.results.drawing import COLOURS, LegendEntries, draw
from itercast.results.labels import distinct_labels, distinguishing_names, with_defaults
from itercast.results.panels import band_label, curve_panel, divergence_note, setting_panel, shown_statistics

_KEY_COLOUR = "0.35"
_CHARACTERS_PER_INCH = 17  # A legend holds about this many, at a font size of 7 points.


@dataclass(frozen=True)
class View:
    """What one call to `plot` shows of its settings."""

    quantity: str
    x: str
    statistic: str | None


@dataclass
class _Layer:
    """One setting on the axes. Its artists are held weakly, since they refer back to the axes."""

    setting: PlottedSetting
    view: View
    group: int
    label: str | None = None
    color: ColorType | None = None
    artists: weakref.WeakSet[Artist] = field(default_factory=weakref.WeakSet)
    in_legend: weakref.WeakSet[Artist] = field(default_factory=weakref.WeakSet)
    is_drawn_alone: bool = False

    def erase(self) -> None:
        for artist in list(self.artists):
            if artist.axes is not None:
                artist.remove()
        self.artists.clear()
        self.in_legend.clear()


class Overlay:
    """The settings that have been drawn on one pair of axes.

    A setting that is alone has a style in which every curve has its own entry in the legend. Once there are several,
    each has a colour, a dash and a marker, and the legend ends with a key to the kinds of mark.
    """

    def __init__(self) -> None:
        self.layers: list[_Layer] = []

    @classmethod
    def on(cls, ax: Axes) -> "Overlay":
        """Return the overlay of these axes, without the settings that have been cleared from them."""
        overlay = _overlays.setdefault(ax, cls())
        present = {*ax.lines, *ax.collections}
        overlay.layers = [layer for layer in overlay.layers if present.intersection(layer.artists)]
        return overlay

    def add(
        self, setting: PlottedSetting, view: View, label: str | None, color: ColorType | None, group: int | None = None
    ) -> None:
        """Add a setting, to be drawn by `update`. Runs and a prediction of the same setting share one layer."""
        for layer in self.layers:
            has_other_label = None not in (label, layer.label) and label != layer.label
            if layer.view.quantity == view.quantity and layer.setting.can_join(setting) and not has_other_label:
                layer.erase()
                layer.view = layer.view if setting.runs is None else view
                layer.setting = layer.setting.joined(setting)
                layer.label = layer.label if label is None else label
                layer.color = layer.color if color is None else color
                return
        next_group = max((layer.group + 1 for layer in self.layers), default=0)
        self.layers.append(_Layer(setting, view, next_group if group is None else group, label, color))

    def update(self, ax: Axes) -> None:
        """Draw the layers that are new or must change their style, and name every layer."""
        first = self.layers[0]
        is_alone = len(self.layers) == 1 and first.label is None and first.color is None and first.view.x == "step"
        for layer, label in zip(self.layers, self._labels(), strict=True):
            if layer.is_drawn_alone != is_alone:
                layer.erase()
            if not layer.artists:
                _draw_layer(layer, ax, is_alone)
            runs = layer.setting.runs
            text = (label + ("" if runs is None else divergence_note(runs))).removeprefix(", ")
            for artist in layer.in_legend:
                artist.set_label(text)

    def key(self) -> LegendEntries:
        """Return the entries that say which marks are theory and which are runs."""
        entries: LegendEntries = {}
        layers = [layer for layer in self.layers if not layer.is_drawn_alone]
        has_runs = any(layer.setting.runs is not None for layer in layers)
        width = matplotlib.rcParams["lines.linewidth"]
        if has_runs and any(layer.setting.theory is not None for layer in layers):
            entries["theory"] = (Line2D([], [], color=_KEY_COLOUR, linewidth=0.8 * width),)
        for layer in layers:
            runs, theory = layer.setting.runs, layer.setting.theory
            if runs is not None:
                shown = shown_statistics(layer.view.statistic, runs, layer.setting.datasets)
                size = 0.6 * matplotlib.rcParams["lines.markersize"]
                marker = Line2D([], [], color=_KEY_COLOUR, linestyle="", marker="o", markersize=size)
                entries[f"runs, {shown.centre}"] = (marker,)
                entries[f"runs, {shown.band_in_words}"] = (Patch(color=_KEY_COLOUR, alpha=0.25, linewidth=0),)
            elif theory is not None and f"{layer.view.quantity}_low" in theory:
                entries[band_label(theory)] = (Line2D([], [], color=_KEY_COLOUR, linewidth=0.6 * width, ls=":"),)
        return entries

    def _labels(self) -> list[str]:
        """Return each layer's label: the user's, or else the values that tell it from the others."""
        values = with_defaults([layer.setting.values | {"quantity": layer.view.quantity} for layer in self.layers])
        labels = distinct_labels(values, distinguishing_names(values))
        if len(self.layers) > 1:
            labels = [label or f"curve {i}" for i, label in enumerate(labels, 1)]
        return [label if layer.label is None else layer.label for layer, label in zip(self.layers, labels, strict=True)]


_overlays: weakref.WeakKeyDictionary[Axes, Overlay] = weakref.WeakKeyDictionary()


def colours() -> Sequence[ColorType]:
    """Return the colours of the user's style, or itercast's own if the style has matplotlib's default ones."""
    cycle = matplotlib.rcParams["axes.prop_cycle"]
    return COLOURS if cycle == matplotlib.rcParamsDefault["axes.prop_cycle"] else cycle.by_key().get("color", COLOURS)


def outside_legend_options(entries: LegendEntries, inches: float) -> tuple[dict[str, Any], float]:
    """Return the options of a legend that spans this width outside the axes, and the inches of height it takes."""
    points = 0.875 * matplotlib.rcParams["font.size"]
    characters = inches * _CHARACTERS_PER_INCH * 7 / points
    columns = max(min(len(entries), int(characters // (6 + max(map(len, entries))))), 1)
    options = {"ncols": columns, "fontsize": points, "frameon": False, "handlelength": 2.4, "handletextpad": 0.5}
    options |= {"columnspacing": 1, "labelspacing": 0.3}
    return options, math.ceil(len(entries) / columns) * 1.4 * points / 72


def _draw_layer(layer: _Layer, ax: Axes, is_alone: bool) -> None:
    """Draw a layer in the style of a setting that is alone, or in that of one among several."""
    setting, view = layer.setting, layer.view
    if is_alone:
        panel = curve_panel(view.quantity, *setting.datasets, statistic=view.statistic)
    else:
        x = setting.x_axis(view.x)
        panel = setting_panel(view.quantity, setting.runs, setting.theory, view.statistic, layer.group, x)
    drawn = draw(replace(panel, title=""), ax, colours() if layer.color is None else [layer.color])
    layer.is_drawn_alone = is_alone
    for series, artists in zip(panel.series, drawn, strict=True):
        layer.artists.update(artists)
        if not is_alone and series.kind in ("points", "theory"):
            layer.in_legend.add(artists[0])
