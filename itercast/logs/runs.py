"""A log reduced to what the fit needs: at most 200 losses without spikes, and the learning rates in blocks."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.ndimage import median_filter

from itercast.logs.log import Log
from itercast.logs.rates import Blocks
from itercast.support.checks import Array

MOST_POINTS = 200
SKIPPED_SHARE = 0.1  # The recursion does not describe the start of training, so this share of a run is not fitted.
JITTER_PER_SECOND_DIFFERENCE = 1.48 / 6**0.5  # This holds for the median size of those of normal noise.
_SPIKE_HEIGHT = 8  # A spike is this many times the jitter above the median of the losses around it.
_SPIKE_SHARE = 0.05  # It is also this share of the range of the losses, so the top of a smooth hump is none.


@dataclass(frozen=True, eq=False)
class Run:
    """One run's losses after its warm-up. The edges of its blocks include the steps of those losses."""

    name: str
    steps: Array
    losses: Array
    blocks: Blocks
    peak: float
    warmup: int

    @classmethod
    def from_log(cls, log: Log) -> Self:
        first = np.searchsorted(log.steps, max(log.rates.warmup, 1))
        steps, losses = _thinned(log.steps[first:]), _thinned(log.losses[first:])
        return cls(log.name, steps, losses, log.rates.blocks(through=steps), log.rates.peak, log.rates.warmup)

    @property
    def length(self) -> int:
        """The step of the last loss."""
        return round(self.steps[-1]) if len(self.steps) else 0

    @property
    def places(self) -> Array:
        """The position of each loss among the edges of the blocks."""
        return np.searchsorted(self.blocks.edges, self.steps)

    @property
    def rates(self) -> Array:
        """The learning rate just before each loss."""
        return self.blocks.rate_at(self.steps)

    @property
    def jitter(self) -> float:
        """The standard deviation of the losses about a smooth curve, estimated from their second differences."""
        if len(self.losses) < 3:
            return 0.0
        return float(JITTER_PER_SECOND_DIFFERENCE * np.median(np.abs(np.diff(self.losses, 2))))

    def keeping(self, kept: Array) -> Self:
        """Return the run with only the losses that this mask marks."""
        return replace(self, steps=self.steps[kept], losses=self.losses[kept])

    def spikes(self) -> Array:
        """Mark the losses that stand far above those on both sides. A steady fall or a lasting jump has none."""
        height = self.losses - median_filter(self.losses, 5, mode="nearest")
        least_height = _SPIKE_SHARE * np.ptp(self.losses - height) if len(height) else 0
        return np.asarray(height > max(_SPIKE_HEIGHT * self.jitter, least_height))


def _thinned(values: Array) -> Array:
    """Return the medians of equal groups of values. Those that are left over at the start make a smaller group."""
    size = -(-len(values) // MOST_POINTS)
    if size <= 1:
        return values.astype(float)
    left_over = len(values) % size
    medians = np.median(values[left_over:].reshape(-1, size), axis=1)
    return np.append(np.median(values[:left_over]), medians) if left_over else medians
