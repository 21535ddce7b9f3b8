"""The rank-one recursion as the objective of a schedule, and the greedy schedule that follows from it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from itercast.compiled import bind, inner
from itercast.model import Setting
from itercast.model.method import MAX_LAM
from itercast.predictions.merging import MergedSteps
from itercast.predictions.rank_one.recursion import Course, Equations, course_of, error_of, follow, one_step
from itercast.problems.geometry import Point, Sizes
from itercast.support.checks import Array

_LEAST_MERGED_LAM = 200  # Merging changes the error by about the inverse of this.
_FEWEST_BLOCKS = 400
_FEWEST_GREEDY_BLOCKS = 4000  # The greedy rate is constant within a block, so it needs finer blocks to look smooth.
_ROUNDING = 1e-26  # Below this squared error, rounding would choose the learning rate.
_MOST_NEWTON_STEPS = 60


class RankOneObjective(MergedSteps):
    """The final squared error of rank-one sensing on white features."""

    has_greedy = True
    is_quick = True

    def __init__(self, setting: Setting, equations: Equations) -> None:
        curvature = max(*setting.start.norms, 1) ** 2
        super().__init__(setting, self._error_after_blocks, _LEAST_MERGED_LAM * curvature, _FEWEST_BLOCKS)
        self._equations = equations
        self._course = course_of(setting, np.empty(0), np.empty((5, 0)))

    def greedy(self, least_lam: float, fewest_blocks: int = _FEWEST_GREEDY_BLOCKS) -> Array:
        course = self._course._replace(lam=np.empty(self.setting.steps))
        longest = max(self.setting.steps // fewest_blocks, 1)
        bind(_greedy_loop, self._equations.advance)(_GreedySearch(course, least_lam, longest))
        return course.lam

    def _error_after_blocks(self, lam: Array, lengths: Array) -> float:
        course = self._course._replace(lam=lam, merged=lengths, out=np.empty((5, len(lam) + 1)))
        follow(self._equations, course)
        return float(course.out[-1, -1])


class _GreedySearch(NamedTuple):
    """The arguments of the compiled loop, which writes the schedule into `course.lam`."""

    course: Course
    least_lam: float
    longest_block: int


def _greedy_loop(advance: Any) -> Callable[[_GreedySearch], None]:
    def loop(search: _GreedySearch) -> None:
        course = search.course
        state = course.start
        lam = 2 * search.least_lam
        t = 0
        while t < len(course.lam):
            length = max(1, min(int(lam / _LEAST_MERGED_LAM), search.longest_block, len(course.lam) - t))
            d, d_tilde, m, sigma = course.sizes
            merged = Sizes(d, d_tilde, m * length, sigma)
            if _ROUNDING < error_of(state) < np.inf:
                lam = length * _best_lam(advance, state, lam / length, search.least_lam / length, merged, course)
                lam = min(max(lam, search.least_lam), MAX_LAM)
            for step in range(t, t + length):
                course.lam[step] = lam
            state = one_step(advance, state, lam / length, merged, course)
            t += length

    return loop


@inner
def _best_lam(advance: Any, state: Point, lam: float, least_lam: float, sizes: Sizes, course: Course) -> float:
    """Return the λ that minimises the next error, by Newton's method in 1/λ, where the error is nearly a parabola."""
    width = 0.01
    for _ in range(_MOST_NEWTON_STEPS):
        shorter = error_of(one_step(advance, state, lam / (1 - width), sizes, course))
        middle = error_of(one_step(advance, state, lam, sizes, course))
        longer = error_of(one_step(advance, state, lam / (1 + width), sizes, course))
        second_difference = longer + shorter - 2 * middle
        if second_difference > 0:
            change = width * (shorter - longer) / (2 * second_difference)
        else:
            change = 1.0 if longer < shorter else -0.5
        before = lam
        lam = min(max(lam / (1 + min(max(change, -0.5), 1.0)), least_lam), MAX_LAM)
        if abs(lam - before) < 2 * width * before:
            break
    return lam
