"""How batches are drawn: as fresh samples, as rows with replacement, or in shuffled epochs."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from itercast.compiled import kernel
from itercast.support.checks import Array


@dataclass(frozen=True)
class Sampling:
    """Where a problem's batches come from.

    rows: the size of the data set, or None if every sample is fresh.
    shuffle: go through the rows as PyTorch's `DataLoader(shuffle=True)` does. Otherwise draw them with replacement.
    drop_last: leave out the short last batch of each shuffled epoch.
    """

    rows: int | None = None
    shuffle: bool = False
    drop_last: bool = False

    def __post_init__(self) -> None:
        if self.shuffle and self.rows is None:
            raise ValueError("shuffle=True needs a finite data set, and this problem draws fresh samples")
        if self.drop_last and not self.shuffle:
            raise ValueError("drop_last=True needs shuffle=True, since only an epoch has a last batch")

    def epoch(self, m: int) -> Array:
        """Return the sizes of the batches in one epoch. Without shuffling, an epoch is a single batch."""
        if not self.shuffle or self.rows is None:
            return np.array([m])
        full_batches, left_over = divmod(self.rows, m)
        if self.drop_last and not full_batches:
            raise ValueError(f"with drop_last=True, a batch of {m:,} leaves no batch at all from {self.rows:,} rows")
        sizes = np.full(full_batches, m)
        return np.append(sizes, left_over) if left_over and not self.drop_last else sizes

    def batch_sizes(self, m: int, batches: Array) -> Array:
        """Return the sizes of the batches with these numbers, which count from 0."""
        epoch = self.epoch(m)
        return np.take(epoch, batches % len(epoch))

    def samples_in(self, m: int, batches: int) -> int:
        """Return the number of samples in the first so many batches."""
        epoch = self.epoch(m)
        epochs, further_batches = divmod(batches, len(epoch))
        return epochs * int(epoch.sum()) + further_batches * m

    def batches_within(self, m: int, samples: int) -> int:
        """Return the largest number of batches that together use no more than so many samples."""
        epoch = self.epoch(m)
        epochs, further_samples = divmod(samples, int(epoch.sum()))
        return epochs * len(epoch) + further_samples // m


FRESH_SAMPLES = Sampling()


class RowOrder:
    """The rows that the batches of one run use, in order."""

    def __init__(self, sampling: Sampling, m: int, rng: np.random.Generator) -> None:
        assert sampling.rows is not None
        self._rows = sampling.rows
        self._sampling = sampling
        self._m = m
        self._epoch = sampling.epoch(m)
        self._rng = rng
        self._batches_taken = 0
        self._rest_of_epoch = np.empty(0, np.uint32)

    def take(self, batches: int) -> tuple[Array, Array]:
        """Return the row numbers of the next so many batches, end to end, and the size of each batch."""
        sizes = _equal_sizes(batches, self._m)
        count = batches * self._m
        if self._epoch[-1] != self._m:
            sizes = sizes.copy()
            sizes[(-1 - self._batches_taken) % len(self._epoch) :: len(self._epoch)] = self._epoch[-1]
            count = int(sizes.sum())
        self._batches_taken += batches
        if not self._sampling.shuffle:
            return self._rng.integers(self._rows, size=count, dtype=np.uint32), sizes
        rows_per_epoch = (len(self._epoch) - 1) * self._m + int(self._epoch[-1])
        epochs_needed = math.ceil((count - len(self._rest_of_epoch)) / rows_per_epoch)
        order = self._rest_of_epoch
        if epochs_needed > 0:
            epochs = np.empty((epochs_needed, self._rows), np.uint32)
            _fill_with_permutations(self._rng.random(epochs.shape), epochs)
            order = np.append(order, epochs[:, :rows_per_epoch])
        self._rest_of_epoch = order[count:]
        return order[:count], sizes


@lru_cache(4)
def _equal_sizes(batches: int, m: int) -> Array:
    """Return so many copies of m, which callers must not change. For m = 1, making them anew would slow a step."""
    return np.full(batches, m)


@kernel
def _fill_with_permutations(uniform: Array, epochs: Array) -> None:
    """Make each row a random permutation, by Fisher and Yates's shuffle. NumPy's takes three times as long."""
    for epoch in range(len(epochs)):
        for row in range(epochs.shape[1]):
            place = int(uniform[epoch, row] * (row + 1))
            epochs[epoch, row] = epochs[epoch, place]
            epochs[epoch, place] = row
