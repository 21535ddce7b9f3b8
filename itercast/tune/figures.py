"""The data of a plan's figures."""

import math
from dataclasses import replace

import numpy as np
import xarray as xr

from itercast.model import Method, Setting
from itercast.predictions import predict
from itercast.predictions.theory import theory_of
from itercast.results import Panel, Series
from itercast.results.curves import spaced_steps
from itercast.results.panels import curve_panel
from itercast.tune.goal import Option


def plan_panels(setting: Setting, prediction: xr.Dataset, runs: xr.Dataset | None) -> list[Panel]:
    problem, method, start, steps = setting
    shown = spaced_steps(steps, 400)
    samples = shown[1:] * method.m * method.batches
    main = curve_panel("sq_error", *([] if runs is None else [runs]), prediction, title="the plan")
    main = replace(main, log="y")
    if problem.least_error(1):
        bound = Series("guide", "Cramér–Rao limit", shown[1:], problem.least_error(samples), group=2)
        main = replace(main, series=[*main.series, bound])
    if not method.has_schedule:
        return [main]
    if not theory_of(setting).steering().has_sweeps:  # the other figures take hundreds of curves
        return [main, _rates(setting)]

    def curve(each: Method, label: str, group: int) -> Series:
        return Series("line", label, shown, predict(problem, each, start, steps)["sq_error"].values[shown], group=group)

    usual = method.usual(problem)
    rule = usual.schedule(1)[0]
    schedule = [
        Series("line", "the plan", shown[1:], setting.schedule[shown[1:] - 1]),
        Series("line", "rule of thumb", [1, steps], [rule] * 2, group=3),
        Series(
            "guide",
            "least proven λ" if math.isinf(method.largest_rate(problem)) else "least safe λ",
            [1, steps],
            [method.least_lam(problem)] * 2,
            group=-1,
        ),
    ]
    levels = np.geomspace(rule, max(steps, 10 * rule), 5)
    constants = [curve(method.scheduled(level), f"λ = {level:.3g}", i) for i, level in enumerate(levels)]
    planned = Series("guide", "the plan", shown, prediction["sq_error"].values[shown], group=-1)
    return [
        replace(main, series=[*main.series, curve(usual, f"rule of thumb, λ = {rule:.3g}", 3)]),
        Panel("its schedule", "step", "λ", schedule, "xy"),
        Panel("constant λ", "step", "squared error", [*constants, planned], "y"),
        _map(setting),
    ]


def _rates(setting: Setting) -> Panel:
    step = spaced_steps(setting.steps - 1, 400)
    series = [Series("line", "the plan", step, 1 / setting.schedule[step])]
    if math.isfinite(largest := setting.method.largest_rate(setting.problem)):
        series.append(Series("guide", "largest safe rate", [0, step[-1]], [largest] * 2, group=-1))
    return Panel("its schedule", "step", "learning rate, 1/λ", series, "y")


def trade_off(options: list[Option], chosen: int, target: float | None) -> list[Panel]:
    """What each batch size gives."""
    rows = [(each.steps, each.samples) if target else (each.method.m, each.worst) for each in options]
    kept = [row for row, each in zip(rows, options, strict=True) if not target or each.worst <= target]
    if len(kept) < 2:
        return []
    x, y = rows[chosen]
    series = [
        Series("points", "each m", *np.transpose(kept)),
        Series("points", f"m = {options[chosen].method.m:,}", [x], [y], group=1),
    ]
    labels = ("steps against samples", "steps", "samples") if target else ("batch sizes", "m", "final squared error")
    return [Panel(*labels, series, "xy")]


def _map(setting: Setting) -> Panel:
    problem, method, start, steps = setting
    samples = steps * method.m
    largest = min(max(method.m, problem.dimension), 16 * method.m, samples)
    sizes = np.unique(np.geomspace(max(method.m / 8, 1), largest, 9).round().astype(int))
    least = method.resized(largest).least_lam(problem)
    lams = np.geomspace(least, max(samples, 10 * problem.dimension) / sizes[0], 25)
    settings = (Setting(problem, method.scheduled(1).resized(m), start, samples // m) for m in sizes.tolist())
    steerings = (theory_of(each).steering() for each in settings)
    errors = np.array([[each.final_error(np.array([lam])) for lam in lams] for each in steerings])
    shown = np.where(errors < 100 * max(problem.at_start(start)["sq_error"], 1), errors, np.inf)
    title = "final error at equal samples" + (" (blank: ∞)" if np.isinf(shown).any() else "")
    return Panel(title, "constant λ", "m", [Series("map", "final squared error", lams, sizes, values=shown)], "xy")
