"""The rank-one recursion as the objective of a schedule, and the greedy schedule that follows from it."""

import numpy as np

from itercast.compiled import expanded, kernel
from itercast.model import Setting
from itercast.model.method import MAX_LAM
from itercast.predictions.merging import MergedSteps
from itercast.predictions.rank_one.recursion import Trajectory, error_of, follow, one_step, trajectory_of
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

    def __init__(self, setting: Setting) -> None:
        curvature = max(*setting.start.norms, 1) ** 2
        super().__init__(setting, self._error_after_blocks, _LEAST_MERGED_LAM * curvature, _FEWEST_BLOCKS)
        self._trajectory = trajectory_of(setting, np.empty(0))

    def greedy(self, least_lam: float, fewest_blocks: int = _FEWEST_GREEDY_BLOCKS) -> Array:
        trajectory = self._trajectory._replace(lam=np.empty(self.setting.steps))
        longest = max(self.setting.steps // fewest_blocks, 1)
        _fill_greedy_schedule(trajectory, float(least_lam), longest)
        return trajectory.lam

    def _error_after_blocks(self, lam: Array, lengths: Array) -> float:
        return float(follow(self._trajectory._replace(lam=lam, merged=lengths))[-1, -1])


@kernel
def _fill_greedy_schedule(trajectory: Trajectory, least_lam: float, longest_block: int) -> None:
    """Write into `trajectory.lam` the λ that minimises the error after each block of steps."""
    state = trajectory.start
    lam = 2 * least_lam
    t = 0
    while t < len(trajectory.lam):
        length = max(1, min(int(lam / _LEAST_MERGED_LAM), longest_block, len(trajectory.lam) - t))
        d, d_tilde, m, sigma = trajectory.sizes
        merged = Sizes(d, d_tilde, m * length, sigma)
        if _ROUNDING < error_of(state) < np.inf:
            lam = length * _best_lam(trajectory, state, lam / length, least_lam / length, merged)
            lam = min(max(lam, least_lam), MAX_LAM)
        for step in range(t, t + length):
            trajectory.lam[step] = lam
        state = one_step(trajectory, state, lam / length, merged)
        t += length


@expanded
def _best_lam(trajectory: Trajectory, state: Point, first_lam: float, least_lam: float, sizes: Sizes) -> float:
    """Return the λ that minimises the next error, by Newton's method in 1/λ, where the error is nearly a parabola."""
    lam = first_lam
    width = 0.01
    for _ in range(_MOST_NEWTON_STEPS):
        shorter = error_of(one_step(trajectory, state, lam / (1 - width), sizes))
        middle = error_of(one_step(trajectory, state, lam, sizes))
        longer = error_of(one_step(trajectory, state, lam / (1 + width), sizes))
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
