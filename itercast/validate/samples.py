"""The runs at one size, summed up as they arrive."""

from copy import deepcopy

import numpy as np

from itercast.support.checks import Array
from itercast.validate.repeats import has_repeats
from itercast.validate.statistics import Tally

_CHUNK = 128  # trials are summed in these, however they arrive, so that rounding does not depend on that
_MOST_KEPT = 2**21  # numbers, for the search for copies


class Sample:
    def __init__(self) -> None:
        self.count = 0
        self.infinite: tuple[int, int, int] | None = None  # the first trial, step and quantity that was
        self._tally: Tally | None = None
        self._loose: list[Array] = []
        self._kept: list[Array] = []

    def add(self, trials: Array) -> None:
        """Of shape (trial, step, quantity)."""
        if self.infinite is None and np.isinf(trials).any():
            trial, step, quantity = map(int, np.argwhere(np.isinf(trials))[0])
            self.infinite = self.count + trial, step, quantity
        self._kept.extend(trials[: max(min(_MOST_KEPT // trials[0].size, 2048), 32) - len(self._kept)].copy())
        self._loose.extend(trials)
        self.count += len(trials)
        while len(self._loose) >= _CHUNK:
            self._tally = _plus(self._tally, self._loose[:_CHUNK])
            self._loose = self._loose[_CHUNK:]

    def tally(self) -> Tally:
        return _plus(deepcopy(self._tally), self._loose)

    def has_repeats(self, any_copy: bool) -> bool:
        return has_repeats(np.array(self._kept), any_copy)


def _plus(tally: Tally | None, trials: list[Array]) -> Tally:
    with np.errstate(all="ignore"):  # an infinite value is reported by name
        if tally is None:
            return Tally(np.array(trials))
        if trials:
            tally.add(np.array(trials))
    return tally
