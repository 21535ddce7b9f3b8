"""Score a schedule quickly, by taking k short steps as one step of km samples at λ/k."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from itercast.compiled import kernel
from itercast.model import Setting
from itercast.predictions.steering import Steering
from itercast.results.curves import spaced_steps
from itercast.support.checks import Array

_FEWEST_BLOCKS = 60
_GROWTH = 0.15  # a block is at most this share of the steps before it, or of those after it


class Merging(Steering):
    def __init__(
        self, setting: Setting, error_after: Callable[[Array, Array], float], least: float, slope: float
    ) -> None:
        """`error_after` takes each step's λ and m. Merging stops short of a smaller λ than `least`."""
        super().__init__(setting)
        self._error_after = error_after
        self._least = least
        self.slope = slope
        self._blocks = np.empty((2, setting.steps + 1))

    @cached_property
    def times(self) -> Array:
        early = spaced_steps(self.setting.steps - 1, 150)
        return np.union1d(early, self.setting.steps - 1 - early)

    def final_error(self, lam: Array) -> float:
        lam = lam if len(lam) > 1 else np.full(len(self.times), lam[0])
        count = _merge(self.times, lam, self._least, self.setting.steps, self._blocks)
        return self._error_after(self._blocks[0, :count], self.setting.method.m * self._blocks[1, :count])


@kernel
def _merge(times: Array, lam: Array, least: float, steps: int, out: Array) -> int:
    """Fill in each block's λ and k, and return their number. k need not be whole, so the error stays continuous."""
    t = 0.0
    count = place = 0
    k = 1.0
    here = lam[0]
    while t < steps - 1e-9:
        longest = min(steps / _FEWEST_BLOCKS, 1 + _GROWTH * min(t, steps - t))
        k = min(max(min(here / least, longest), 1.0), steps - t)
        middle = max(t + (k - 1) / 2, 0.0)
        while place + 2 < len(times) and times[place + 1] <= middle:
            place += 1
        after = min(place + 1, len(times) - 1)
        share = min((middle - times[place]) / max(times[after] - times[place], 1), 1.0)
        here = lam[place] + share * (lam[after] - lam[place])
        out[0, count] = here / k
        out[1, count] = k
        t += k
        count += 1
    return count
