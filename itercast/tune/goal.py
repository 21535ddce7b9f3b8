"""For one batch size: the least error within a budget, or the fewest steps to a target."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from itercast.model import Method, Problem, State
from itercast.model.methods import MAX_LAM
from itercast.predictions import predict
from itercast.predictions.bounds import cramer_rao
from itercast.tune.schedules import SCHEDULES, Scenario, Schedule, Search

MOST_STEPS = 10**7
_ROUNDING = 1e-26


class Option(NamedTuple):
    """One way to run the method."""

    method: Method
    steps: int
    formula: str
    errors: tuple[float, ...]  # the final squared error in each scenario
    worst: float  # the largest of them, in the scenarios' units, or at the probability asked for

    @property
    def samples(self) -> int:
        return self.steps * self.method.m * self.method.batches


@dataclass(frozen=True)
class Goal:
    """The first scenario is the user's best guess, and the rest are the corners of any ranges."""

    scenarios: tuple[Scenario, ...]
    kind: type[Method]
    schedule: str
    proven: bool

    @property
    def problem(self) -> Problem:
        return self.scenarios[0].problem

    def least_lam(self, m: int) -> float:
        bound = max(self.kind.least_lam(each.problem, m) for each in self.scenarios)
        if bound > MAX_LAM / 100:
            raise ValueError(f"no plan is possible at m = {m:,}, where λ would start at {bound:.3g}: raise m")
        return max(self.kind.lowest_lam(each.problem, m, self.proven) for each in self.scenarios)

    def within(self, m: int, steps: int) -> Option:
        """The least error after this many steps. Over a range, the least worst ratio to what hindsight would allow."""
        if len(self.scenarios) == 1:
            return self._best(m, steps)
        alone = [replace(self, scenarios=(each,))._best(m, steps).worst for each in self.scenarios]
        scaled = tuple(
            each._replace(unit=max(error, _ROUNDING)) for each, error in zip(self.scenarios, alone, strict=True)
        )
        option = replace(self, scenarios=scaled)._best(m, steps)
        return option._replace(worst=max(option.errors))

    def reaching(self, m: int, target: float, probability: float | None, most_steps: int) -> Option:
        """The fewest steps to the target in every scenario. If there are none, the best that was found."""
        best = cache(lambda steps: self._best(m, steps))
        floor = max(cramer_rao(each.problem, m * self.kind.batches) for each in self.scenarios) / target
        guess, factor = max(floor, self.problem.d_max / m), 1.0
        for attempt in range(8):  # the band moves slowly with the steps, so its width is found by iteration
            option = _fewest_steps(best, target / factor, int(np.clip(guess, 1, most_steps)), most_steps)
            if probability is None:
                break
            quantile = max(_quantile(each.problem, option, each.start, probability) for each in self.scenarios)
            missed, tight = option.worst * factor > target, quantile / option.worst > 0.99 * factor
            guess, factor, option = option.steps, 1.001 * quantile / option.worst, option._replace(worst=quantile)
            if missed or (quantile <= target and (tight or attempt > 2)):
                break
        return option

    def _best(self, m: int, steps: int) -> Option:
        search = Search(self.scenarios, self.kind, m, steps, self.least_lam(m))
        schedule = SCHEDULES[self.schedule](search) if self.kind.has_lam else Schedule(np.ones(1))
        errors = tuple(map(float, search.errors(schedule)))
        worst = max(error / each.unit for error, each in zip(errors, self.scenarios, strict=True))
        return Option(search.method(schedule), steps, schedule.formula, errors, worst)


def _fewest_steps(best: Callable[[int], Option], target: float, guess: int, most: int) -> Option:
    low, high = 0, guess
    while best(high).worst > target:
        stalled = high >= 64 * guess and best(high).worst > 0.999 * best(low).worst
        if high == most or stalled:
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


def _quantile(problem: Problem, option: Option, start: State, probability: float) -> float:
    band = predict(problem, option.method, start, option.steps, band=max(2 * probability - 1, 1e-9))
    if not np.isfinite(high := float(band["sq_error_high"][-1])):
        raise ValueError(
            "the predicted band breaks down on this plan, so no probability can be promised: ask without one"
        )
    return high
