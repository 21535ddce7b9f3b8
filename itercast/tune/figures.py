"""The data of a plan's figures."""

import math
from dataclasses import replace

import numpy as np
import xarray as xr

from itercast.model import Method, Setting
from itercast.predictions.curves import predict
from itercast.predictions.theory import has_theory, theory_of
from itercast.results import Panel, Series
from itercast.results.curves import spaced_steps
from itercast.results.panels import curve_panel
from itercast.tune.goal import Goal
from itercast.tune.options import Option

_MOST_POINTS = 400


def plan_panels(setting: Setting, objective: str, prediction: xr.Dataset, runs: xr.Dataset | None) -> list[Panel]:
    """Return a plan's curve and its learning rates. A quick theory adds what constant rates would have done."""
    problem, method, _, steps = setting
    shown = spaced_steps(steps, _MOST_POINTS)
    main = curve_panel(objective, *([] if runs is None else [runs]), prediction, title="the plan")
    if objective == problem.objective.name and problem.least_error(1):
        limit = problem.least_error(shown[1:] * method.m * method.batches)
        main = replace(main, series=[*main.series, Series("guide", "Cramér–Rao limit", shown[1:], limit, group=2)])
    if not method.has_schedule:
        return [main]
    if not has_theory(setting) or not theory_of(setting).schedule_objective(objective).is_quick:
        return [main, _learning_rates(setting)]

    def curve(each: Method, label: str, group: int) -> Series:
        values = predict(*setting._replace(method=each))[objective].values
        return Series("line", label, shown, values[shown], group=group)

    usual = method.with_default_rate(problem)
    rule_of_thumb_lam = usual.schedule(1)[0]
    lams = np.geomspace(rule_of_thumb_lam, max(steps, 10 * rule_of_thumb_lam), 5)
    constants = [curve(method.scheduled(lam), f"learning rate {1 / lam:.2g}", i) for i, lam in enumerate(lams)]
    planned = Series("guide", "the plan", shown, prediction[objective].values[shown], group=-1)
    return [
        replace(
            main,
            series=[*main.series, curve(usual, f"rule of thumb, a rate of {1 / rule_of_thumb_lam:.2g}", 3)],
            log="y",
        ),
        _learning_rates(setting),
        Panel("constant learning rates", "step", main.ylabel, [*constants, planned], "y"),
        _map_of_constants(setting),
    ]


def trade_off(goal: Goal, best: Option, options: list[Option]) -> list[Panel]:
    """Return the figure of what each batch size gives, if there are several."""
    has_target = goal.target is not None
    shown = [each for each in options if not has_target or goal.shortfall(each.bound) <= 0]
    if len({each.method.m for each in shown}) < 2:
        return []

    def point(option: Option) -> tuple[float, float]:
        return (option.steps, option.samples) if has_target else (option.method.m, option.bound)

    series = [
        Series("points", "each batch size", *np.transpose([point(each) for each in shown])),
        Series("points", f"m = {best.method.m:,}", [point(best)[0]], [point(best)[1]], group=1),
    ]
    if has_target:
        return [Panel("steps against samples", "steps", "samples", series, "xy")]
    is_linear = goal.quantity.scale == "linear"
    return [Panel("batch sizes", "batch size m", f"final {goal.quantity.label}", series, "x" if is_linear else "xy")]


def _learning_rates(setting: Setting) -> Panel:
    """Return the figure of the schedule, with the largest safe rate if that is near enough to share its axis."""
    step = spaced_steps(setting.steps - 1, _MOST_POINTS)
    rates = 1 / setting.schedule[step]
    series = [Series("line", "the plan", step, rates)]
    largest = setting.method.largest_rate(setting.problem)
    if math.isfinite(largest) and largest < 4 * rates.max():
        series.append(Series("guide", "largest safe rate", [0, step[-1]], [largest] * 2, group=-1))
    is_mostly_low = np.median(1 / setting.schedule[:: 1 + setting.steps // _MOST_POINTS]) < rates.max() / 10
    return Panel("its schedule", "step", "learning rate", series, "y" if is_mostly_low else "")


def _map_of_constants(setting: Setting) -> Panel:
    """Return the map of the final error at equal samples, over constant learning rates and batch sizes."""
    problem, method, start, steps = setting
    quantity = problem.objective
    samples = steps * method.m
    largest = min(max(method.m, problem.dimension), 16 * method.m, samples)
    sizes = np.unique(np.geomspace(max(method.m / 8, 1), largest, 9).round().astype(int))
    least = method.resized(largest).least_lam(problem)
    lams = np.geomspace(max(samples, 10 * problem.dimension) / sizes[0], least, 25)
    settings = (Setting(problem, method.scheduled(1).resized(m), start, samples // m) for m in sizes.tolist())
    objectives = (theory_of(each).schedule_objective(quantity.name) for each in settings)
    errors = np.array([[each.final_value(np.full(len(each.times), lam)) for lam in lams] for each in objectives])
    shown = np.where(errors < 100 * max(problem.at_start(start)[quantity.name], 1), errors, np.inf)
    title = "final error at equal samples" + (" (blank: ∞)" if np.isinf(shown).any() else "")
    series = Series("map", f"final {quantity.label}", 1 / lams, sizes, values=shown)
    return Panel(title, "constant learning rate", "batch size m", [series], "xy")
