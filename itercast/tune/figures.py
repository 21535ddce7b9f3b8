"""The data of a plan's figures."""

from dataclasses import replace

import numpy as np
import xarray as xr

from itercast.model import Method, Problem, State
from itercast.model.curves import spaced_steps
from itercast.model.panels import curve_panel
from itercast.model.results import Panel, Series
from itercast.predictions import predict
from itercast.predictions.bounds import cramer_rao
from itercast.predictions.steering import Steering
from itercast.tune.goal import Option


def plan_panels(
    problem: Problem, method: Method, start: State, prediction: xr.Dataset, runs: xr.Dataset | None
) -> list[Panel]:
    steps = prediction.sizes["step"] - 1
    shown, usual = spaced_steps(steps, 400), method.usual(problem, method.m)
    samples = shown[1:] * method.m * method.batches
    bound = Series("guide", "Cramér–Rao limit", shown[1:], cramer_rao(problem, samples), group=2)
    limit = [bound] if problem.sigma else []
    main = curve_panel("sq_error", *([] if runs is None else [runs]), prediction, title="the plan")
    if not method.has_lam:
        return [replace(main, series=[*main.series, *limit], log="y")]

    def curve(each: Method, label: str, group: int) -> Series:
        return Series("line", label, shown, predict(problem, each, start, steps)["sq_error"].values[shown], group=group)

    lam, rule = method.schedule(steps), usual.schedule(1)[0]
    schedule = [
        Series("line", "the plan", shown[1:], lam[shown[1:] - 1]),
        Series("line", "rule of thumb", [1, steps], [rule] * 2, group=3),
        Series("guide", "least proven λ", [1, steps], [method.least_lam(problem, method.m)] * 2, group=-1),
    ]
    constants = [
        curve(method.of(method.m, x), f"λ = {x:.3g}", i)
        for i, x in enumerate(np.geomspace(rule, max(steps, 10 * rule), 5))
    ]
    planned = Series("guide", "the plan", shown, prediction["sq_error"].values[shown], group=-1)
    return [
        replace(main, series=[*main.series, curve(usual, f"rule of thumb, λ = {rule:.3g}", 3), *limit], log="y"),
        Panel("its schedule", "step", "λ", schedule, "xy"),
        Panel("constant λ", "step", "squared error", [*constants, planned], "y"),
        _map(problem, method, start, steps * method.m),
    ]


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


def _map(problem: Problem, method: Method, start: State, samples: int) -> Panel:
    largest = min(max(method.m, problem.d_max), 16 * method.m, samples)
    sizes = np.unique(np.geomspace(max(method.m / 8, 1), largest, 9).round().astype(int))
    lams = np.geomspace(method.least_lam(problem, largest), max(samples, 10 * problem.d_max) / sizes[0], 25)
    steerings = (Steering(problem, method.of(m, 1), start, samples // m) for m in sizes.tolist())
    errors = np.array([[each.final_error(np.array([lam])) for lam in lams] for each in steerings])
    shown = np.where(errors < 100 * max(start.sq_error, 1), errors, np.inf)
    title = "final error at equal samples" + " (blank: ∞)" * bool(np.isinf(shown).any())
    return Panel(title, "constant λ", "m", [Series("map", "final squared error", lams, sizes, values=shown)], "xy")
