"""The best schedule of each kind, for a fixed batch size and number of steps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from itercast.model import Method, Problem, State
from itercast.model.checks import Array
from itercast.model.methods import MAX_LAM
from itercast.predictions.bounds import cramer_rao
from itercast.predictions.recursion import trajectory
from itercast.predictions.steering import Steering


class Scenario(NamedTuple):
    """A world that the schedule has to do well in. Its final error counts in multiples of `unit`."""

    problem: Problem
    start: State
    unit: float = 1.0


class Schedule(NamedTuple):
    lam: Array  # one value for a constant, or else one for each step
    formula: str = ""  # if a person can type it

    def method(self, kind: type[Method], m: int) -> Method:
        return kind.of(m, self.lam if len(self.lam) > 1 else self.lam[0])


class Ramp(NamedTuple):
    """λ = first + slope·max(0, t − after): constant while the error falls fast, then growing to average the noise."""

    first: float
    slope: float
    after: float

    def lam(self, steps: int) -> Array:
        return np.minimum(self.first + self.slope * np.maximum(np.arange(steps) - self.after, 0), MAX_LAM)  # type: ignore[no-any-return]

    def schedule(self, steps: int, least: float) -> Schedule:
        """With numbers that are short enough to type, and λ no less than `least`."""
        typed = Ramp(_typable(self.first, least), _typable(self.slope, 0), max(round(self.after), 0))
        return Schedule(typed.lam(steps), f"λ = {typed} at step t = 0, 1, …")

    def __str__(self) -> str:
        return f"{self.first:g} + {self.slope:g}·max(0, t − {self.after:.12g})"


@dataclass
class Search:
    """Schedules are judged by their worst scenario."""

    scenarios: Sequence[Scenario]
    kind: type[Method]
    m: int
    steps: int
    least_lam: float

    def __post_init__(self) -> None:
        method = self.kind.of(self.m, 1.0)
        self.steerings = [Steering(each.problem, method, each.start, self.steps) for each in self.scenarios]

    def method(self, schedule: Schedule) -> Method:
        return schedule.method(self.kind, self.m)

    def score(self, lam: Array) -> float:
        """The logarithm of the worst final error, quickly."""
        pairs = zip(self.steerings, self.scenarios, strict=True)
        errors = (each.final_error(lam) / scenario.unit for each, scenario in pairs)
        return math.log(min(max(*errors, 1e-300), 1e300))

    def errors(self, schedule: Schedule) -> Array:
        """The final error in each scenario, by the recursion itself."""
        return np.array(
            [trajectory(s.problem, self.method(schedule), s.start, self.steps)[4, -1] for s in self.scenarios]
        )


def constant(search: Search) -> Schedule:
    """A coarse scan, since the error is flat or infinite far from the best λ, and then Brent's method."""
    size = max(1, *(x**2 for each in search.scenarios for x in each.start.coordinates))
    low, high = math.log(search.least_lam), math.log(min(100 * size * max(search.steps, search.least_lam), MAX_LAM / 2))
    grid = np.linspace(low, high, 2 + int(high - low) * 2)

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
        return search.score(ramp(x).lam(search.steps))

    # Near the truth, λ growing by 1 a step averages the batches evenly.
    usual = search.kind.usual(search.scenarios[0].problem, search.m).schedule(1)[0]
    turns = np.geomspace(1, search.steps, 8)
    guess = min((np.log([lam, 1, 1 + after]) for lam in (usual, flat.lam[0]) for after in turns), key=score)
    options = {"initial_simplex": guess + 0.4 * np.eye(4, 3), "xatol": 0.01, "fatol": 1e-4}
    best = ramp(minimize(score, guess, method="Nelder-Mead", options=options).x)
    growing = best.schedule(search.steps, search.least_lam)
    return min(flat, growing, key=lambda schedule: search.score(schedule.lam))


def greedy(search: Search) -> Schedule:
    """Each λ minimises the next step's error, in the first scenario."""
    return Schedule(search.steerings[0].choose(search.least_lam)[0])


def free(search: Search) -> Schedule:
    """The greedy schedule, improved as a whole. Where that is not close to the limit, a simple one is tried too."""
    candidates, close = [], len(search.scenarios) == 1
    for steering, scenario in zip(search.steerings, search.scenarios, strict=True):
        lam, error = _improve(steering, search.least_lam, *steering.choose(search.least_lam))
        candidates.append(lam)
        close &= error < 1.5 * cramer_rao(scenario.problem, search.steps * search.m)
    if not close:
        lam = np.broadcast_to(simple(search).lam, search.steps).copy()
        candidates += [
            lam,
            *(_improve(each, search.least_lam, lam, each.final_error(lam))[0] for each in search.steerings),
        ]
    return Schedule(candidates[0] if close else min(candidates, key=search.score))


SCHEDULES: dict[str, Callable[[Search], Schedule]] = {each.__name__: each for each in (free, simple, constant, greedy)}


def _improve(steering: Steering, least_lam: float, lam: Array, error: float) -> tuple[Array, float]:
    """Alternate backward and forward sweeps. A sweep that does not help is tried again closer to the last that did."""
    used = np.zeros((1, 5))
    for _ in range(12 if error < np.inf else 0):
        wanted = steering.corrections(lam)
        before = used[np.minimum(np.searchsorted(used[:, 0], wanted[:, 0]), len(used) - 1)]
        for share in (1, 0.4, 0.1):
            trying = np.column_stack([wanted[:, 0], (before + share * np.nan_to_num(wanted - before))[:, 1:]])
            new_lam, new_error = steering.choose(least_lam, trying)
            if new_error < 1.0001 * error:
                break
        gain = 1 - new_error / max(error, 1e-300)
        if gain > 0:
            lam, error, used = new_lam, new_error, trying
        if not gain > 2e-3 or error < 1e-26:
            break
    return lam, error


def _typable(x: float, least: float) -> float:
    """To three digits, and no less than `least`."""
    rounded = float(f"{x:.3g}")
    return rounded if rounded >= least else float(f"{least * 1.01:.3g}")
