"""What real runs of a schedule will do: by the recursion where its scatter is small, and otherwise by pilot runs."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from itercast.model import Method, Problem, State
from itercast.model.checks import Array
from itercast.model.curves import spaced_steps
from itercast.predictions.recursion import trajectory
from itercast.predictions.scatter import Scatter, scatter_along
from itercast.simulate import UnconvergedError, simulate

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


def predicted(problem: Problem, method: Method, start: State, steps: int, probability: float | None) -> Forecast:
    """From the recursion and its band, up to the step at which they can no longer be trusted."""
    path = trajectory(problem, method, start, steps)
    step = spaced_steps(steps, _POINTS)
    scatter = scatter_along(problem, method, start, path, resolution=0.02 if probability else 0.1)
    trusted = step <= _last_trusted(scatter, path[4], _FOR_A_PROBABILITY if probability else _FOR_A_MEDIAN)
    recursion = np.where(trusted, path[4, step], np.inf)
    offset, width = (np.interp(step, scatter.step, values) for values in (scatter.offset, scatter.width))
    ignored = ~trusted | (recursion < ROUNDING) | ~np.isfinite(offset) | ~np.isfinite(width)
    offset[ignored] = width[ignored] = 0
    median = recursion * np.exp(np.where(np.abs(offset) > CLOSE, offset, 0))
    bound = recursion * np.exp(offset + NormalDist().inv_cdf(probability) * width) if probability else median
    return Forecast(step, median, bound, median, np.ones(len(step), dtype=bool))


def simulated(
    problem: Problem, method: Method, start: State, steps: int, probability: float | None, trials: int, seed: int
) -> Forecast:
    """From runs. The bound leaves room for their sampling error."""
    step = spaced_steps(steps, _POINTS)
    try:
        runs = simulate(problem, method, start, steps, trials=trials, rng=seed, keep=step)["sq_error"].values
    except UnconvergedError:
        runs = np.full((trials, len(step)), np.inf)
    ordered = np.sort(runs, axis=0)

    def quantile(share: float) -> Array:
        return ordered[min(int(share * trials), trials - 1)]  # type: ignore[no-any-return]

    share = probability + 1.5 * math.sqrt(probability * (1 - probability) / trials) if probability else 0.5
    typical = np.exp(np.log(np.maximum(runs, ROUNDING)).mean(axis=0))
    firm = quantile(0.6) / _FIRM < np.maximum(quantile(0.4), ROUNDING)
    return Forecast(step, quantile(0.5), quantile(share), typical, firm, runs)


def cause_of_scatter(problem: Problem, start: State) -> str:
    """Why runs stray from the recursion, in the user's terms."""
    return flaw_in(problem, start) or f"d = {problem.d_min:,} is small for a descent like this"


def flaw_in(problem: Problem, start: State) -> str | None:
    """What makes this start a hard one, if anything does."""
    L, Lt = start.norms
    overlap = (start.alpha / L + start.alpha_tilde / Lt) / 2
    if max(L, Lt) > 3 * min(L, Lt):
        return f"the start's norms, {L:.3g} and {Lt:.3g}, are far from equal"
    if not 1 / 4 < L * Lt < 4:
        return f"the start's norm, {math.sqrt(L * Lt):.3g}, is far from the truth's norm of 1"
    if start.alpha * start.alpha_tilde < 0:
        return "the start's two sides have opposite signs, so runs leave a saddle at random times"
    if abs(overlap) < 3 / math.sqrt(problem.d):
        return "the start has too little overlap with the truth, so runs set off at random times"
    return None


def _last_trusted(scatter: Scatter, errors: Array, most: _Limits) -> int:
    small = (np.abs(scatter.offset) <= most.offset) & (scatter.width <= most.width) & (scatter.wander <= most.wander)
    trusted = small | (errors[scatter.step] < ROUNDING)
    if not trusted.all():
        return int(scatter.step[np.argmin(trusted)]) - 1
    rest = np.maximum(errors[scatter.step[-1] :], ROUNDING)
    settled = rest.max() < 1.01 * rest.min()
    return len(errors) - 1 if settled else int(scatter.step[-1])
