"""What real runs of a schedule will do: by the recursion where its scatter is small, and otherwise by pilot runs."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from itercast.model import AbstractProblem, Setting
from itercast.model.landscape import landscape_of
from itercast.predictions.theory import Scatter, theory_of
from itercast.results.curves import spaced_steps
from itercast.simulate import UnconvergedError, simulate
from itercast.support.checks import Array

ROUNDING = 1e-26  # squared errors below this are all alike
CLOSE = 0.15  # the recursion's own figure stands while ln(the runs' median / it) is no larger
_POINTS = 400
_FIRM = 3.0  # a median is firm if the 40% and 60% points lie within this factor of each other


class _Limits(NamedTuple):
    """On the fields of `Scatter`. They are fitted, and `python -m tools.calibrate_plans` checks them."""

    offset: float
    width: float
    wander: float


_FOR_A_MEDIAN = _Limits(offset=1.0, width=1.0, wander=0.2)
_FOR_A_PROBABILITY = _Limits(offset=0.3, width=0.3, wander=0.15)


class Forecast(NamedTuple):
    """Squared errors over `step`. They are infinite where nothing can be said."""

    step: Array
    median: Array
    bound: Array  # what the share of runs that was asked for stays under, or the median if none was
    typical: Array  # the geometric mean, which one diverged run makes infinite
    firm: Array  # whether another set of runs would have about the same median
    runs: Array | None = None  # (trial, step), if they are the source

    @property
    def complete(self) -> bool:
        return bool(np.isfinite(self.median[-1]))


def predicted(setting: Setting, probability: float | None) -> Forecast:
    """From the theory and its scatter, up to the step at which they can no longer be trusted."""
    theory = theory_of(setting)
    step = spaced_steps(setting.steps, _POINTS)
    firm = np.ones(len(step), dtype=bool)
    if not theory.gives_mean and not theory.has_scatter:
        unknown = np.full(len(step), np.inf)
        return Forecast(step, unknown, unknown, unknown, firm)
    curves = theory.curves()
    errors = curves["sq_error"]
    scatter = theory.scatter(curves, resolution=0.02 if probability else 0.1)
    if scatter is None:
        bound = theory.band(curves, 2 * probability - 1)["sq_error_high"] if probability else errors
        return Forecast(step, errors[step], bound[step], errors[step], firm)
    trusted = step <= _last_trusted(scatter, errors, _FOR_A_PROBABILITY if probability else _FOR_A_MEDIAN)
    recursion = np.where(trusted, errors[step], np.inf)
    offset, width = (np.interp(step, scatter.step, values) for values in (scatter.offset, scatter.width))
    ignored = ~trusted | (recursion < ROUNDING) | ~np.isfinite(offset) | ~np.isfinite(width)
    offset[ignored] = width[ignored] = 0
    median = recursion * np.exp(np.where(np.abs(offset) > CLOSE, offset, 0))
    bound = recursion * np.exp(offset + NormalDist().inv_cdf(probability) * width) if probability else median
    return Forecast(step, median, bound, median, firm)


def simulated(setting: Setting, probability: float | None, trials: int, seed: int) -> Forecast:
    """From runs. The bound leaves room for their sampling error."""
    step = spaced_steps(setting.steps, _POINTS)
    try:
        runs = simulate(*setting, trials=trials, rng=seed, keep=step)["sq_error"].values
    except UnconvergedError:
        runs = np.full((trials, len(step)), np.inf)
    ordered = np.sort(runs, axis=0)

    def quantile(share: float) -> Array:
        return ordered[min(int(share * trials), trials - 1)]  # type: ignore[no-any-return]

    share = probability + 1.5 * math.sqrt(probability * (1 - probability) / trials) if probability else 0.5
    typical = np.exp(np.log(np.maximum(runs, ROUNDING)).mean(axis=0))
    firm = quantile(0.6) / _FIRM < np.maximum(quantile(0.4), ROUNDING)
    return Forecast(step, quantile(0.5), quantile(share), typical, firm, runs)


def cause_of_scatter(problem: AbstractProblem, start: Any) -> str:
    """Why runs stray from the theory, in the user's terms."""
    return landscape_of(problem).assess(start).flaw or f"runs of {problem} scatter widely over a descent like this"


def _last_trusted(scatter: Scatter, errors: Array, most: _Limits) -> int:
    small = (np.abs(scatter.offset) <= most.offset) & (scatter.width <= most.width) & (scatter.wander <= most.wander)
    trusted = small | (errors[scatter.step] < ROUNDING)
    if not trusted.all():
        return int(scatter.step[np.argmin(trusted)]) - 1
    rest = np.maximum(errors[scatter.step[-1] :], ROUNDING)
    settled = rest.max() < 1.01 * rest.min()
    return len(errors) - 1 if settled else int(scatter.step[-1])
