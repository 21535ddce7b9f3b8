"""A family of schedules with few enough parameters to be searched by pilot runs."""

import math
from typing import NamedTuple

import numpy as np

from itercast.model.landscape import landscape_of
from itercast.model.method import MAX_LAM
from itercast.support.checks import Array
from itercast.tune.goal import Goal
from itercast.tune.schedules import Ramp, Schedule, fixed


class Shape(NamedTuple):
    """λ falls while a large start shrinks, stays level, and then grows. Times are in samples, so they suit any m."""

    m: int
    level: float = 1.0  # λ over the rule of thumb
    lead: float = 0.0  # the length of the fall
    turn: float = math.inf  # the length of the level part
    slope: float = 1.0

    def schedule(self, goal: Goal, steps: int) -> Schedule:
        if not goal.method.has_schedule:
            return Schedule(np.ones(1))
        least = goal.least_lam(self.m)
        usual = goal.method.resized(self.m).usual(goal.problem).schedule(1)[0]
        first = min(max(self.level * usual, least), MAX_LAM / 2)
        after = min((self.lead + self.turn) / self.m, steps)
        if not self.lead and after == steps:
            return fixed(first, least)
        ramp = Ramp(first, self.slope * goal.theory.steering().slope, after)
        if not self.lead:
            return ramp.schedule(steps, least)
        size = landscape_of(goal.problem).assess(goal.scenarios[0].start).size
        return Schedule(np.maximum(ramp.at(np.arange(steps)), _fall(size, first, self.lead / self.m, steps)))


def _fall(size: float, first: float, length: float, steps: int) -> Array:
    """λ while P = ‖μ‖‖ν‖ comes down from `size` to 1 in `length` steps, and 0 afterwards.

    With λ = cP, ln P falls by 2/c a step, and the variance of ‖μ‖² − ‖ν‖² grows by about P²/c⁴. Later steps cannot undo
    that imbalance, and c ∝ √P leaves the least for the time taken. But c stays above what is safe near the truth.
    """
    P = np.geomspace(size, 1, 200)
    safe = min(2 * first, 2 * length / math.log(size))
    time_at_safe = safe / 2 * np.log(size / P)
    extra = (length - time_at_safe[-1]) / (math.sqrt(size) - 1)
    time = time_at_safe + extra * (math.sqrt(size) - np.sqrt(P))
    lam = P * (safe + extra * np.sqrt(P))
    return np.minimum(np.exp(np.interp(np.arange(steps), time, np.log(lam), right=-np.inf)), MAX_LAM)  # type: ignore[no-any-return]
