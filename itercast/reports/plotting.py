"""Draw figures for a paper, in the user's own matplotlib style."""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.typing import ColorType

from itercast.reports.overlay import Overlay, View, colours, outside_legend_options
from itercast.reports.settings import X_LABELS, Plottable, PlottedSetting, settings_in
from itercast.results import Result
from itercast.results.curves import array_name, names_in
from itercast.results.drawing import (
    LegendEntries,
    add_legend,
    draw,
    has_margin_band,
    legend_entries,
    set_legend_texts,
    set_texts,
)
from itercast.results.labels import RATE_NAMES, Values, distinct_labels, distinguishing_names, with_defaults
from itercast.results.labels import label as label_of
from itercast.results.panels import STATISTIC_CHOICES
from itercast.support.checks import Array, checked_int, choose, one_of

GivenAxes: TypeAlias = Axes | Sequence[Axes] | Array | None
Item = TypeVar("Item")

COLUMN = 8.5 / 2.54  # This is the width of a journal's column, in inches.
_SMALL_FONTS: Any = {"font.size": 8, "axes.titlesize": 8}
_MOST_INSIDE = 4  # A legend with more entries goes below the axes, where it covers no curve.
_BELOW_X_LABEL = 4.4  # It starts this many of its own font sizes down.
# These are the figures that `plot` has made, each with the inches that it has added for the legend.
_room_for_legend: WeakKeyDictionary[FigureBase, float] = WeakKeyDictionary()


def plot(
    result: "Plottable | Result",
    ax: GivenAxes = None,
    panel: int | str = 0,
    *,
    x: str = "step",
    statistic: str | None = None,
    label: str | Sequence[str] | None = None,
    color: ColorType | Sequence[ColorType] | None = None,
    row: str | None = None,
    col: str | None = None,
) -> Any:
    """Draw predicted curves over runs, or draw a figure of a verdict, a plan or a fit.

    result: a Dataset from `predict` or `simulate`, which may be a grid, a list of those, or a study's results.
        Or else a verdict, a plan or a fit.
    ax: the axes to add to. By default, a new figure that is 8.5 cm wide unless your style has set a size.
    panel: for curves, the name of a quantity, by default the problem's objective. An array is drawn entry by entry,
        and "overlaps[0,1]" names one entry. For any other result, a figure's number or title.
    x: "step", "samples", "samples_over_d", or for a finite data set "epochs".
    statistic: "mean" shows the runs' mean in a band from 5% to 95%, and "median" their median between the quartiles.
        By default it is the mean, unless the theory is one of the median run.
    label, color: one for each setting. By default, the settings that differ, and the colours of your style.
    row, col: settings to spread over the rows and the columns of a grid of axes.

    Returns the axes, or an array of them for `row` or `col`.

    >>> from itercast import Problem, ProxLinear
    >>> from itercast.predictions import predict
    >>> from itercast.simulate import simulate
    >>> setting, lam = (Problem(200), ProxLinear(32, 10), None, 100), [10, 20, 40]
    >>> ax = plot([simulate(*setting, lam=lam, rng=0), predict(*setting, lam=lam)], x="samples_over_d")
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['λ = 10', 'λ = 20', 'λ = 40', 'theory', 'runs, mean', 'runs, 5% to 95%']
    """
    is_own_figure = ax is None or (isinstance(ax, Axes) and ax.figure in _room_for_legend)
    with matplotlib.rc_context(_SMALL_FONTS if is_own_figure and _is_default("font.size") else {}):
        if isinstance(result, Result):
            return _plot_panel_of_result(result, ax, panel)
        settings = settings_in(result)
        one_of("x", x, X_LABELS)
        if statistic is not None:
            one_of("statistic", statistic, STATISTIC_CHOICES)
        views = [View(quantity, x, statistic) for quantity in _quantities_named(panel, settings)]
        curves = [(setting.holding(view.quantity), view) for setting in settings for view in views]
        curves = [(setting, view) for setting, view in curves if setting.datasets]
        for setting, _ in curves:
            setting.x_axis(x)  # This refuses an axis that a setting lacks, before anything is drawn.
        if color is not None and matplotlib.colors.is_color_like(color):
            color = [color]  # type: ignore[list-item]
        if row is not None or col is not None:
            return _plot_grid(curves, ax, color, row, col)  # type: ignore[arg-type]
        labels = _one_each("label", [label] if isinstance(label, str) else label, len(curves))
        return _plot_overlay(curves, ax, labels, _one_each("color", color, len(curves)))  # type: ignore[arg-type]


def _quantities_named(panel: int | str, settings: list[PlottedSetting]) -> list[str]:
    """Return the quantity that `panel` names, or all the entries of an array. By default it is the objective."""
    names = list(dict.fromkeys(name for setting in settings for data in setting.datasets for name in names_in(data)))
    wanted = one_of("quantity", panel or names[0], dict.fromkeys([*map(array_name, names), *names]))
    return [name for name in names if wanted in (name, array_name(name))]


def _plot_panel_of_result(result: Result, given: GivenAxes, panel: int | str) -> Axes:
    """Draw the figure of a verdict, a plan or a fit that has this number or title."""
    panels = result.panels
    if not panels:
        raise ValueError(f"{result.title} has no figure")
    if isinstance(panel, str):
        chosen = choose("panel", panel, {each.title: each for each in panels})
    else:
        chosen = panels[checked_int("panel", panel, 0, len(panels) - 1)]
    ax: Axes = _axes(given, 1, 1)[0, 0]
    draw(chosen, ax, colours())
    add_legend(ax, legend_entries([ax]), has_margin_band(chosen))
    return ax


def _plot_overlay(
    curves: list[tuple[PlottedSetting, View]],
    given: GivenAxes,
    labels: Sequence[str | None],
    colors: Sequence[ColorType | None],
) -> Axes:
    """Draw all the curves on one pair of axes, beside any that earlier calls have put there."""
    ax: Axes = _axes(given, 1, 1)[0, 0]
    overlay = Overlay.on(ax)
    for (setting, view), label, color in zip(curves, labels, colors, strict=True):
        overlay.add(setting, view, label, color)
    overlay.update(ax)
    if len({view.quantity for _, view in curves}) > 1:
        set_texts(ax.set_ylabel(_quantity_label(curves)))
    entries = legend_entries([ax]) | overlay.key()
    # A figure with no layout engine would cut off a legend that lies outside its axes.
    if len(entries) <= _MOST_INSIDE or ax.figure.figure.get_layout_engine() is None:
        add_legend(ax, entries)
        return ax
    options, height = outside_legend_options(entries, ax.bbox.width / ax.figure.dpi)
    options |= {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": _BELOW_X_LABEL}
    set_legend_texts(ax.legend(entries.values(), entries, **options))
    _make_room(ax.figure, height)
    return ax


def _plot_grid(
    curves: list[tuple[PlottedSetting, View]],
    given: GivenAxes,
    colors: Sequence[ColorType] | None,
    row: str | None,
    col: str | None,
) -> Array:
    """Spread the curves over a grid of axes by two of their settings. One legend above the grid serves all."""
    values = with_defaults([setting.values | {"quantity": view.quantity} for setting, view in curves])
    row_names, column_names = _names_behind(row, values), _names_behind(col, values)
    titled_by = row_names + column_names
    rows, columns = (
        [repr([each.get(name) for name in names]) for each in values] for names in (row_names, column_names)
    )
    row_keys, column_keys = list(dict.fromkeys(rows)), list(dict.fromkeys(columns))
    labels = distinct_labels(values, distinguishing_names(values, titled_by))
    groups = list(dict.fromkeys(labels))
    color_of = dict(zip(groups, _one_each("color", colors, len(groups)), strict=True))
    axes = _axes(given, len(row_keys), len(column_keys))
    key: LegendEntries = {}
    for (i, j), ax in np.ndenumerate(axes):
        inside = [
            k for k, place in enumerate(zip(rows, columns, strict=True)) if place == (row_keys[i], column_keys[j])
        ]
        if not inside:
            ax.set_axis_off()
            continue
        overlay = Overlay.on(ax)
        for k in inside:
            overlay.add(*curves[k], labels[k], color_of[labels[k]], groups.index(labels[k]))
        overlay.update(ax)
        key |= overlay.key()
        set_texts(ax.set_title(label_of(values[inside[0]], titled_by)))
        ax.locator_params("x", nbins=3)
        ax.set(xlabel="", ylabel="")
    figure = axes[0, 0].figure
    set_texts(figure.supxlabel(X_LABELS[curves[0][1].x], fontsize="medium"))
    set_texts(figure.supylabel(_quantity_label(curves), fontsize="medium"))
    if entries := legend_entries(axes.flat) | key:
        options, height = outside_legend_options(entries, figure.bbox.width / figure.dpi)
        set_legend_texts(figure.legend(entries.values(), entries, loc="outside upper center", **options))
        _make_room(figure, height)
    return axes


def _names_behind(name: str | None, values: Sequence[Values]) -> list[str]:
    """Return the settings that `row` or `col` stands for. The forms of a learning rate count as one setting."""
    if name is None:
        return []
    rates = [*RATE_NAMES, "schedule"]
    return rates if name in rates else [one_of("setting", name, dict.fromkeys(key for each in values for key in each))]


def _quantity_label(curves: list[tuple[PlottedSetting, View]]) -> str:
    """Return the label of the quantity that is drawn, or that of the array if several of its entries are."""
    setting, view = curves[0]
    label = str(setting.datasets[0][view.quantity].attrs.get("long_name", view.quantity))
    return label if all(each.quantity == view.quantity for _, each in curves) else label.rpartition("[")[0]


def _one_each(name: str, values: Sequence[Item] | None, count: int) -> list[Item | None]:
    """Return one of the user's values for each setting, or None for each if none were given."""
    if values is None:
        return [None] * count
    if len(values) != count:
        raise ValueError(f"give one {name} for each of the {count} settings, got {len(values)}")
    return list(values)


def _axes(given: GivenAxes, rows: int, columns: int) -> Array:
    """Return the given axes, or those of a new figure, as an array of this shape."""
    if given is not None:
        axes = np.array(given, dtype=object)
        if axes.size != rows * columns:
            raise ValueError(f"ax must hold {rows} × {columns} axes, got {axes.size}")
        return axes.reshape(rows, columns)
    import matplotlib.pyplot as plt  # This starts a backend, which reports do without.

    height = COLUMN * (0.75 if rows == columns == 1 else 0.15 + 0.7 * rows / max(columns, 2))
    size = (COLUMN * max(columns / 3, 1), height) if _is_default("figure.figsize") else None
    figure, axes = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False, sharey="row")
    _room_for_legend[figure] = 0.0
    return np.asarray(axes)


def _make_room(figure: FigureBase, inches: float) -> None:
    """Give a figure that `plot` has made this much height for its legend, unless the user's style has set its size."""
    if isinstance(figure, Figure) and figure in _room_for_legend and _is_default("figure.figsize"):
        figure.set_figheight(figure.get_figheight() + inches - _room_for_legend[figure])
        _room_for_legend[figure] = inches


def _is_default(name: Any) -> bool:
    """Return whether the user's style leaves this matplotlib setting as it is by default."""
    return bool(matplotlib.rcParams[name] == matplotlib.rcParamsDefault[name])
