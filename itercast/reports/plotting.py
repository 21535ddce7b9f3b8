"""Figures for a paper, in the user's own matplotlib style."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from itercast.model.method import KINDS
from itercast.reports.drawing import COLOURS, add_legend, draw, legend_entries
from itercast.results import Result
from itercast.results.curves import names_in
from itercast.results.panels import Drawn, cells_of, curve_panel, in_words, settings_panel
from itercast.support.checks import choose, one_of, whole

COLUMN = 8.5 / 2.54  # inches
_X_LABELS = {"step": "step", "samples": "samples", "samples_over_d": "samples / d"}
_SMALL: Any = {"font.size": 8, "axes.titlesize": 8}
_MOST_SETTINGS = 200
_groups: WeakKeyDictionary[Axes, dict[str, int]] = WeakKeyDictionary()  # of the settings on each axes


class Curve(NamedTuple):
    """Runs or a prediction of one setting."""

    key: str  # the same for both
    values: dict[str, Any]  # the settings that may tell it from others
    data: xr.Dataset
    samples: float  # in one step
    d: float


def plot(
    result: Any,
    ax: Axes | Sequence[Axes] | None = None,
    panel: int | str = 0,
    *,
    x: str = "step",
    label: str | Sequence[str] | None = None,
    color: Any = None,
    row: str | None = None,
    col: str | None = None,
) -> Any:
    """Draw curves, with theory as lines over the runs' means and their 5% to 95% bands. Or draw a result's own figure.

    result: a Dataset from `predict` or `simulate`, which may be a grid, a list of those, or a study's results.
        Or else a verdict, a plan or a fit.
    ax: the axes to add to. By default, a new figure that is 8.5 cm wide unless your style has set a size.
    panel: for curves, the name of a quantity, by default the squared error. Otherwise a figure's number or title.
    x: "step", "samples" or "samples_over_d".
    label, color: one for each setting. By default, the settings that differ, and the colours of your style.
    row, col: settings to spread over the rows and the columns of a grid of axes.

    Returns the axes, or an array of them for `row` or `col`.

    >>> from itercast import Problem, ProxLinear
    >>> from itercast.predictions import predict
    >>> from itercast.simulate import simulate
    >>> setting, lam = (Problem(200), ProxLinear(32, 10), None, 100), [10, 20, 40]
    >>> ax = plot([simulate(*setting, lam=lam, rng=0), predict(*setting, lam=lam)], x="samples_over_d")
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['λ = 10', 'λ = 20', 'λ = 40']
    """
    with matplotlib.rc_context(_SMALL if ax is None and _is_default("font.size") else {}):
        if isinstance(result, Result):
            return _plot_own(result, ax, panel)
        curves = list(_curves_in(result))
        if not 0 < len(curves) <= 2 * _MOST_SETTINGS:
            raise ValueError(f"a figure takes 1 to {_MOST_SETTINGS} settings, got {len(curves):,} curves")
        quantity = one_of("quantity", panel or "sq_error", {name: 0 for each in curves for name in names_in(each.data)})
        curves = [curve for curve in curves if quantity in curve.data]
        one_of("x", x, _X_LABELS)
        if row is None and col is None:
            ax = _axes(ax, 1, 1)[0, 0]
            _plot_curves(curves, ax, quantity, x, label, color)
            add_legend(ax)
            return ax
        return _plot_grid(curves, ax, quantity, x, color, {"row": row, "col": col})


def _plot_own(result: Result, ax: Any, panel: int | str) -> Axes:
    panels = result.panels
    if not panels:
        raise ValueError(f"{result.title} has no figure")
    if isinstance(panel, str):
        chosen = choose("panel", panel, {each.title: each for each in panels})
    else:
        chosen = panels[whole("panel", panel, 0, len(panels) - 1)]
    axes: Axes = _axes(ax, 1, 1)[0, 0]
    draw(chosen, axes, _colours())
    add_legend(axes, chosen.series)
    return axes


def _plot_curves(
    curves: list[Curve], ax: Axes, quantity: str, x: str, label: Any, color: Any, names: list[str] | None = None
) -> None:
    settings = {curve.key: curve for curve in curves}
    names = _telling_apart(list(settings.values())) if names is None else names
    labels = [in_words({name: curve.values.get(name, "") for name in names}) for curve in settings.values()]
    labels = labels if label is None else _one_each("label", [label] if isinstance(label, str) else label, len(labels))
    if color is not None:
        color = _one_each("color", [color] if matplotlib.colors.is_color_like(color) else color, len(labels))
    groups = _groups.setdefault(ax, {})
    if not ax.has_data():
        groups.clear()
    for index, (key, curve) in enumerate(settings.items()):
        own = [each.data for each in curves if each.key == key]
        runs = next((data for data in own if {"trial", "statistic"} & set(data.dims)), None)
        theory = next((data for data in own if not {"trial", "statistic"} & set(data.dims)), None)
        group = groups.setdefault(labels[index] if names else key, len(groups))
        if len(groups) == len(settings) == 1 and label is None and color is None and x == "step" and not names:
            draw(curve_panel(quantity, *own), ax, _colours())
            continue
        scale = {"step": 1, "samples": curve.samples, "samples_over_d": curve.samples / curve.d}[x]
        words = labels[index] or (in_words(_brief(curve.values)) if len(groups) > 1 else "")
        drawn = settings_panel(quantity, [Drawn(words, runs, theory, scale)], _X_LABELS[x], group)
        draw(drawn, ax, _colours() if color is None else [color[index]])


def _plot_grid(curves: list[Curve], given: Any, quantity: str, x: str, color: Any, by: dict[str, str | None]) -> Any:
    known = list(dict.fromkeys(name for curve in curves for name in curve.values))
    spread = [name and one_of("setting", name, known) for name in by.values()]
    rows, columns = (list(dict.fromkeys(curve.values.get(name or "") for curve in curves)) for name in spread)
    axes = _axes(given, len(rows), len(columns))
    names = _telling_apart(curves, beside=[name for name in spread if name])
    shared: dict[str, int] = {}
    for (i, j), ax in np.ndenumerate(axes):
        here = {name: value for name, value in zip(spread, (rows[i], columns[j]), strict=True) if name}
        inside = [curve for curve in curves if all(curve.values.get(name) == here[name] for name in here)]
        if inside:
            _groups[ax] = dict(shared)
            ax.plot([], [])  # so that it keeps the groups of the others
            _plot_curves(inside, ax, quantity, x, None if names else "", color, names)
            shared |= _groups[ax] if names else {}
        ax.set_title(in_words(here), parse_math=False)
        ax.locator_params("x", nbins=3)
        ax.set(xlabel="", ylabel="")
    figure = axes[0, 0].figure
    figure.supxlabel(_X_LABELS[x], fontsize="medium")
    figure.supylabel(curves[0].data[quantity].attrs.get("long_name", quantity), fontsize="medium")
    if named := legend_entries(axes.flat):
        columns_of_legend = max(min(len(named), 48 // (8 + max(map(len, named)))), 1)
        options = {"ncols": columns_of_legend, "frameon": False, "handlelength": 2.6, "columnspacing": 1}
        for text in figure.legend(named.values(), named, loc="outside upper center", **options).get_texts():
            text.set_parse_math(False)
    return axes


def _curves_in(result: Any) -> Iterator[Curve]:
    if isinstance(result, list | tuple):
        for each in result:
            yield from _curves_in(each)
    elif isinstance(result, xr.Dataset) and "sq_error" in result:
        stored = json.loads(result.attrs.get("settings", "{}"))
        plain = stored.get("problem", {}) | stored.get("method", {}) | {"start": stored.get("start")}
        plain["method"] = plain.pop("name", "")
        for values, cell in cells_of(result):
            yield _curve(json.dumps(plain | values, sort_keys=True), values | plain | values, cell)
    elif hasattr(result, "runs_and_theory"):
        for i, cell in result.cells[result.cells["status"] != "failed"].iterrows():
            values = cell[result.settings].dropna().to_dict()
            values["lam"] = values.pop("schedule") if np.isnan(cell["lam"]) else cell["lam"]
            values.pop("schedule", None)
            for data in filter(len, result.runs_and_theory(i)):
                yield _curve(f"{result.path} {i}", values, data)
    else:
        raise ValueError(
            f"plot takes curves from predict or simulate, a study's results, or a result, got {type(result)}"
        )


def _curve(key: str, values: dict[str, Any], data: xr.Dataset) -> Curve:
    batches = KINDS[values["method"]].batches if values.get("method") in KINDS else 1
    return Curve(key, values, data, values.get("m", 1) * batches, values.get("d") or values.get("columns") or 1)


def _telling_apart(curves: list[Curve], beside: Sequence[str] = ()) -> list[str]:
    """The settings that differ, without those that follow from earlier ones."""
    names = list(beside)

    def count(names: list[str]) -> int:
        return len({json.dumps([curve.values.get(name) for name in names], default=str) for curve in curves})

    for name in dict.fromkeys(name for curve in curves for name in curve.values):
        if count([*names, name]) > count(names):
            names.append(name)
    return names[len(beside) :]


def _brief(values: dict[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in ("m", "lam") if isinstance(values.get(name), int | float)}


def _one_each(name: str, values: Sequence[Any], count: int) -> list[Any]:
    if len(values) != count:
        raise ValueError(f"give one {name} for each of the {count} settings, got {len(values)}")
    return list(values)


def _axes(given: Any, rows: int, columns: int) -> Any:
    if given is not None:
        if np.size(given) != rows * columns:
            raise ValueError(f"ax must hold {rows} × {columns} axes, got {np.size(given)}")
        return np.reshape(np.array(given, dtype=object), (rows, columns))
    import matplotlib.pyplot as plt  # starts a backend, which reports do without

    height = COLUMN * (0.75 if rows == columns == 1 else 0.2 + 0.7 * rows / max(columns, 2))
    size = (COLUMN * max(columns / 3, 1), height) if _is_default("figure.figsize") else None
    return plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False, sharey="row")[1]


def _colours() -> Sequence[Any]:
    cycle = matplotlib.rcParams["axes.prop_cycle"].by_key()
    return COLOURS if _is_default("axes.prop_cycle") else cycle.get("color", COLOURS)


def _is_default(name: Any) -> bool:
    return bool(matplotlib.rcParams[name] == matplotlib.rcParamsDefault[name])
