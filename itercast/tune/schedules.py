"""The best schedule of each kind, for a fixed batch size and number of steps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from itercast.model import AbstractProblem, Method, Setting
from itercast.model.landscape import landscape_of
from itercast.model.method import MAX_LAM
from itercast.predictions.theory import theory_of
from itercast.support.checks import Array
from itercast.tune.knots import best_decay, polished


class Scenario(NamedTuple):
    """A world that the schedule has to do well in. Its final error counts in multiples of `unit`."""

    problem: AbstractProblem
    start: Any
    unit: float = 1.0

    def setting(self, method: Method, steps: int) -> Setting:
        return Setting(self.problem, method, self.start, steps)


class Schedule(NamedTuple):
    lam: Array  # one value for a constant, or else one for each step
    formula: str = ""  # if a person can type it

    def given_to(self, method: Method) -> Method:
        return method.scheduled(self.lam if len(self.lam) > 1 else self.lam[0])


class Ramp(NamedTuple):
    """λ = first + slope·max(0, t − after): constant while the error falls fast, then growing to average the noise."""

    first: float
    slope: float
    after: float

    def at(self, times: Array) -> Array:
        return np.minimum(self.first + self.slope * np.maximum(times - self.after, 0), MAX_LAM)

    def schedule(self, steps: int, least: float) -> Schedule:
        """With numbers that are short enough to type, and λ no less than `least`."""
        typed = Ramp(_typable(self.first, least), _typable(self.slope, 0), max(round(self.after), 0))
        return Schedule(typed.at(np.arange(steps)), f"λ = {typed} at step t = 0, 1, …")

    def __str__(self) -> str:
        return f"{self.first:g} + {self.slope:g}·max(0, t − {self.after:.12g})"


@dataclass
class Search:
    """Schedules are judged by their worst scenario."""

    scenarios: Sequence[Scenario]
    method: Method
    steps: int
    least_lam: float

    def __post_init__(self) -> None:
        self.steerings = [theory_of(each.setting(self.method, self.steps)).steering() for each in self.scenarios]
        self.times = self.steerings[0].times
        self.has_sweeps = self.steerings[0].has_sweeps

    def score(self, lam: Array) -> float:
        """The logarithm of the worst final error, quickly. λ is given at the `times`, or as one value."""
        pairs = zip(self.steerings, self.scenarios, strict=True)
        errors = (each.final_error(lam) / scenario.unit for each, scenario in pairs)
        return math.log(min(max(*errors, 1e-300), 1e300))

    def at_times(self, schedule: Schedule) -> Array:
        return schedule.lam if len(schedule.lam) in (1, len(self.times)) else schedule.lam[self.times]

    def errors(self, schedule: Schedule) -> list[float]:
        """The final error in each scenario: by the theory itself where that is quick, or else as the search sees it."""
        if not self.has_sweeps:
            return [each.final_error(self.at_times(schedule)) for each in self.steerings]
        settings = (each.setting(schedule.given_to(self.method), self.steps) for each in self.scenarios)
        return [float(theory_of(setting).curves()["sq_error"][-1]) for setting in settings]


def constant(search: Search) -> Schedule:
    """A coarse scan, since the error is flat or infinite far from the best λ, and then Brent's method."""
    size = max(landscape_of(each.problem).assess(each.start).size for each in search.scenarios)
    highest = 100 * max(size, 1) * max(search.steps * search.steerings[0].slope, search.least_lam)
    low, high = math.log(search.least_lam), math.log(min(highest, MAX_LAM / 2))
    grid = np.linspace(low, high, 2 + int(high - low) * (2 if search.has_sweeps else 1))

    def score(x: float) -> float:
        return search.score(np.exp([x]))

    best = int(np.argmin([score(x) for x in grid]))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    refined = minimize_scalar(score, bounds=bounds, options={"xatol": 1e-3}).x
    return fixed(math.exp(min(grid[best], refined, key=score)), search.least_lam)


def fixed(lam: float, least: float) -> Schedule:
    """A constant that is short enough to type, and no less than `least`."""
    typed = _typable(lam, least)
    return Schedule(np.array([typed]), f"λ = {typed:g}")


def simple(search: Search) -> Schedule:
    """The best ramp, or a constant if that is better."""
    flat = constant(search)

    def ramp(x: Array) -> Ramp:
        first, slope, after = np.exp(np.clip(x, -40, 40))
        return Ramp(max(first, search.least_lam), slope, after - 1)

    def score(x: Array) -> float:
        return search.score(ramp(x).at(search.times))

    usual = search.method.usual(search.scenarios[0].problem).schedule(1)[0]
    slopes = search.steerings[0].slope * np.geomspace(1, 1e-4, 1 if search.has_sweeps else 3)
    turns = np.geomspace(1, search.steps, 8 if search.has_sweeps else 4)
    guesses = (np.log([lam, slope, 1 + after]) for lam, slope, after in product((usual, flat.lam[0]), slopes, turns))
    guess = min(guesses, key=score)
    options = {"initial_simplex": guess + 0.4 * np.eye(4, 3), "xatol": 0.01, "fatol": 1e-4}
    best = ramp(minimize(score, guess, method="Nelder-Mead", options=options).x)
    growing = best.schedule(search.steps, search.least_lam)
    return min(flat, growing, key=lambda schedule: search.score(search.at_times(schedule)))


def greedy(search: Search) -> Schedule:
    """Each λ minimises the next step's error, in the first scenario."""
    return Schedule(search.steerings[0].greedy(search.least_lam)[0])


def free(search: Search) -> Schedule:
    """One λ for each step, improved as a whole."""
    if search.has_sweeps:
        return _by_sweeps(search)
    return Schedule(polished(search, best_decay(search)).at(np.arange(search.steps)))


def rough(search: Search) -> Schedule:
    """Nearly the best, and far quicker to find."""
    return greedy(search) if search.has_sweeps else Schedule(best_decay(search).at(np.arange(search.steps)))


SCHEDULES: dict[str, Callable[[Search], Schedule]] = {each.__name__: each for each in (free, simple, constant, greedy)}


def _by_sweeps(search: Search) -> Schedule:
    """From the greedy schedule. Where that does not end close to the Cramér–Rao limit, from a simple one too."""
    least = search.least_lam
    found = [each.improved(*each.greedy(least), least) for each in search.steerings]
    limit = search.scenarios[0].problem.least_error(search.steps * search.method.m)
    if len(found) == 1 and found[0][1] < 1.5 * limit:
        return Schedule(found[0][0])
    ramp = np.broadcast_to(simple(search).lam, search.steps).copy()
    from_ramp = [each.improved(ramp, each.final_error(ramp), least)[0] for each in search.steerings]
    return Schedule(min([*(lam for lam, _ in found), ramp, *from_ramp], key=search.score))


def _typable(x: float, least: float) -> float:
    """To three digits, and no less than `least`."""
    rounded = float(f"{x:.3g}")
    return rounded if rounded >= least else float(f"{least * 1.01:.3g}")
