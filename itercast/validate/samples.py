"""The trials at one size, summed up as they arrive."""

from copy import deepcopy
from typing import NamedTuple

import numpy as np

from itercast.support.checks import Array
from itercast.validate.repeats import has_repeats
from itercast.validate.statistics import RunningMoments

_CHUNK = 128  # Trials are summed in chunks of this many, so that rounding does not depend on how they arrive.
_MOST_KEPT = 2**21  # The search for copies keeps at most this many numbers.


class Place(NamedTuple):
    """The position of one number among the trials."""

    trial: int
    point: int
    quantity: int


class Sample:
    """The moments of the trials at one size, with the first few trials themselves."""

    def __init__(self) -> None:
        self.count = 0
        self.first_infinite: Place | None = None
        self._moments: RunningMoments | None = None
        self._not_summed: list[Array] = []
        self._first_trials: list[Array] = []

    def add(self, trials: Array) -> None:
        """Take in an array of shape (trial, point, quantity)."""
        if self.first_infinite is None and np.isinf(trials).any():
            trial, point, quantity = map(int, np.argwhere(np.isinf(trials))[0])
            self.first_infinite = Place(self.count + trial, point, quantity)
        most_kept = int(np.clip(_MOST_KEPT // trials[0].size, 32, 2048))
        self._first_trials.extend(trials[: most_kept - len(self._first_trials)].copy())
        self.count += len(trials)
        waiting = np.concatenate([*self._not_summed, trials])
        in_full_chunks = len(waiting) - len(waiting) % _CHUNK
        for first in range(0, in_full_chunks, _CHUNK):
            self._moments = _with_trials(self._moments, waiting[first : first + _CHUNK])
        self._not_summed = [waiting[in_full_chunks:].copy()]

    def moments(self) -> RunningMoments:
        """Return the moments of all the trials so far."""
        return _with_trials(deepcopy(self._moments), self._not_summed[0])

    def has_repeats(self, any_copy: bool) -> bool:
        """Return whether some of the first trials are copies of others."""
        return has_repeats(np.array(self._first_trials), any_copy)


def _with_trials(moments: RunningMoments | None, trials: Array) -> RunningMoments:
    """Add the trials to the moments, or begin new moments from them."""
    if moments is None:
        return RunningMoments(trials)
    moments.add(trials)
    return moments
