"""Score a schedule quickly, by taking k short steps as one step of k times the samples and the learning rate."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from itercast.compiled import kernel
from itercast.model import Setting
from itercast.predictions.schedule_objective import ScheduleObjective
from itercast.results.curves import spaced_steps
from itercast.support.checks import Array

_GROWTH = 0.15  # A block is at most this share of the steps before it, or of those after it.


class MergedSteps(ScheduleObjective):
    """The final error of a recursion that runs on blocks of steps.

    error_after: takes each block's λ and its number of steps, and returns the final error.
    least_lam: no block has a smaller λ than this, unless it is a single step.
    fewest_blocks: no block is longer than the run divided by this.
    block_seconds: a rough cost of one block.
    """

    def __init__(
        self,
        setting: Setting,
        error_after: Callable[[Array, Array], float],
        least_lam: float,
        fewest_blocks: int = 60,
        block_seconds: float = 0.0,
    ) -> None:
        super().__init__(setting)
        self._error_after = error_after
        self._least_lam = least_lam
        self._longest = setting.steps / fewest_blocks
        self._block_seconds = block_seconds
        self._blocks = np.empty((2, setting.steps + 1))

    @cached_property
    def times(self) -> Array:
        early = spaced_steps(self.setting.steps - 1, 150)
        return np.union1d(early, self.setting.steps - 1 - early)

    def final_value(self, lam: Array) -> float:
        return self._error_after(*self._merged(lam))

    def seconds(self) -> float:
        if not self._block_seconds:
            return 0.0
        usual = self.setting.method.with_default_rate(self.setting.problem).schedule(1)[0]
        linear_decay = usual * self.setting.steps / (self.setting.steps - self.times)
        return self._block_seconds * len(self._merged(linear_decay)[0])

    def _merged(self, lam: Array) -> tuple[Array, Array]:
        count = _merge(self.times, lam, self._least_lam, self._longest, self._blocks)
        return self._blocks[0, :count], self._blocks[1, :count]


@kernel
def _merge(times: Array, lam: Array, least_lam: float, longest: float, out: Array) -> int:
    """Write each block's λ and length into `out`, and return their number.

    A length need not be whole, so the final error is continuous in the schedule.
    """
    steps = out.shape[1] - 1
    t = 0.0
    count = place = 0
    block_lam = lam[0]
    while t < steps - 1e-9:
        allowed = min(block_lam / least_lam, longest, 1 + _GROWTH * min(t, steps - t))
        length = min(max(allowed, 1.0), steps - t)
        middle = max(t + (length - 1) / 2, 0.0)
        while place + 2 < len(times) and times[place + 1] <= middle:
            place += 1
        after = min(place + 1, len(times) - 1)
        share = min((middle - times[place]) / max(times[after] - times[place], 1), 1.0)
        block_lam = lam[place] + share * (lam[after] - lam[place])
        out[0, count] = block_lam / length
        out[1, count] = length
        t += length
        count += 1
    return count
