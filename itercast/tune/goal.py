"""For one batch size: the least error within a budget, or the fewest steps to a target."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from itercast.model import AbstractProblem, Method
from itercast.model.landscape import landscape_of
from itercast.model.method import MAX_LAM, MIN_LAM
from itercast.predictions.theory import AnyTheory, theory_of
from itercast.support.checks import Array
from itercast.tune.forecast import ROUNDING, predicted
from itercast.tune.schedules import SCHEDULES, Scenario, Schedule, Search, rough

MOST_STEPS = 10**7
_SURPRISE = 1.1
_SPARE = 1.001  # so that the iteration on the band ends under the target


class Option(NamedTuple):
    """One way to run the method."""

    method: Method
    steps: int
    formula: str
    errors: tuple[float, ...]  # the final squared error in each scenario
    worst: float  # the largest of them, or the largest at the probability asked for
    trusted: bool = False  # whether those figures are known to hold for real runs
    typical: float = math.inf  # the largest geometric mean, in the scenarios' units
    firm: bool = True  # whether any set of runs would have about the same median
    pilots: Array | None = None  # the final squared errors of the first scenario's pilot runs, if it needed any
    confirmed: bool = False  # whether those only confirm the theory's figures

    @property
    def samples(self) -> int:
        return self.steps * self.method.m * self.method.batches


@dataclass(frozen=True)
class Goal:
    """The first scenario is the user's best guess, and the rest are the corners of any ranges."""

    scenarios: tuple[Scenario, ...]
    method: Method  # with any λ
    schedule: str  # a name in SCHEDULES, or "rough"
    caution: float  # λ stays above this many times the least of the safe range
    target: float | None = None
    probability: float | None = None

    @property
    def problem(self) -> AbstractProblem:
        return self.scenarios[0].problem

    @property
    def theory(self) -> AnyTheory:
        """For what does not depend on λ or the steps."""
        return theory_of(self.scenarios[0].setting(self.method, 1))

    def is_stuck(self, option: Option) -> bool:
        problem, start, _ = self.scenarios[0]
        return not max(option.errors) < landscape_of(problem).assess(start).saddle_error

    def least_lam(self, m: int) -> float:
        bound = max(self.method.resized(m).least_lam(each.problem) for each in self.scenarios)
        if bound > MAX_LAM / 100 or 0 < bound < MIN_LAM:
            where = f"at m = {m:,}, where λ would start at {bound:.3g}"
            raise ValueError(f"no plan is possible {where}: {landscape_of(self.problem).remedy}")
        return max(self.caution * bound, MIN_LAM)

    def scaled(self, m: int, steps: int) -> "Goal":
        """With each scenario's error counted in multiples of the least that hindsight would allow."""
        if len(self.scenarios) == 1:
            return self
        alone = [replace(self, scenarios=(each,))._best(m, steps).worst for each in self.scenarios]
        units = [max(error, ROUNDING) if math.isfinite(error) else 1.0 for error in alone]
        scenarios = tuple(each._replace(unit=unit) for each, unit in zip(self.scenarios, units, strict=True))
        return replace(self, scenarios=scenarios)

    def within(self, m: int, steps: int) -> Option:
        """The least error after this many steps. Over a range, the least worst ratio to what hindsight would allow."""
        goal = self.scaled(m, steps)
        plain = goal._best(m, steps)
        options = [self._judged(plain)]
        # A search that scores schedules roughly can miss what rare runs do near the limit.
        while self.theory.gives_mean and options[-1].worst > _SURPRISE * plain.worst and len(options) < 5:
            plain = replace(goal, caution=self.caution * 1.3 ** len(options))._best(m, steps)
            options.append(self._judged(plain))
        return min(options, key=lambda option: option.worst)

    def reaching(self, m: int, target: float, most_steps: int) -> Option:
        """The fewest steps to the target in every scenario. If there are none, the best that was found."""
        best = cache(lambda steps: self._best(m, steps))
        floor = max(each.problem.least_error(m * self.method.batches) for each in self.scenarios) / target
        guess = max(floor, self.problem.dimension / m)
        patience = max(300 * each.problem.dimension * (1 + each.problem.noise**2) / m for each in self.scenarios)

        def is_hopeless(option: Option) -> bool:
            return option.steps > patience and self.is_stuck(option)

        headroom = 1.0  # of the runs above the recursion. It moves slowly with the steps, so it is found by iteration
        for attempt in range(8):
            plain = _fewest_steps(best, target / headroom, int(np.clip(guess, 1, most_steps)), most_steps, is_hopeless)
            option = self._judged(plain)
            if option is plain or plain.worst * headroom > target or plain.worst < ROUNDING:
                break
            tight = option.worst / plain.worst > 0.99 * headroom
            if option.worst <= target and (tight or attempt > 2):
                break
            guess = option.steps
            headroom = _SPARE * option.worst / plain.worst
        return option

    def nearly_met_by(self, option: Option) -> bool:
        """Whether the recursion reaches the target in as many steps, and the median run misses it by less than 2×."""
        if self.target is None or self.probability or option.worst > 2 * self.target:
            return False
        return self._best(option.method.m, option.steps).worst <= self.target

    def _judged(self, option: Option) -> Option:
        """With the errors that real runs will have, if the theory can be trusted to say, or else with its own."""
        settings = [each.setting(option.method, option.steps) for each in self.scenarios]
        has_sweeps = self.theory.steering().has_sweeps
        if self.schedule == "rough" and not has_sweeps:
            return option
        forecasts = [predicted(setting, self.probability) for setting in settings]
        if all(each.complete for each in forecasts):
            errors = tuple(float(each.median[-1]) for each in forecasts)
            return option._replace(errors=errors, worst=max(float(each.bound[-1]) for each in forecasts), trusted=True)
        if has_sweeps:
            return option
        errors = tuple(float(theory_of(setting).curves()["sq_error"][-1]) for setting in settings)
        return option._replace(errors=errors, worst=max(errors))

    def _best(self, m: int, steps: int) -> Option:
        search = Search(self.scenarios, self.method.resized(m), steps, self.least_lam(m))
        schedule = SCHEDULES.get(self.schedule, rough)(search) if self.method.has_schedule else Schedule(np.ones(1))
        errors = tuple(search.errors(schedule))
        return Option(schedule.given_to(search.method), steps, schedule.formula, errors, max(errors))


def _fewest_steps(
    best: Callable[[int], Option], target: float, guess: int, most: int, is_hopeless: Callable[[Option], bool]
) -> Option:
    """It gives up on a curve that has stalled, or is still at the saddle long after it should have left."""
    low, high = 0, guess
    while best(high).worst > target:
        stalled = high >= 64 * guess and best(high).worst > 0.999 * best(low).worst
        if high == most or stalled or is_hopeless(best(high)):
            return best(high)
        low, high = high, min(2 * high, most)

    def excess(x: float) -> float:
        nonlocal low, high
        steps = round(x)
        gap = math.log(min(max(best(steps).worst / target, 1e-300), 1e300)) if steps else 1.0
        low, high = (max(low, steps), high) if gap > 0 else (low, min(high, steps))
        if high - low <= max(1, high // 2000):
            raise StopIteration
        return gap

    with suppress(StopIteration):
        brentq(excess, low, high, disp=False)
    return best(high)
