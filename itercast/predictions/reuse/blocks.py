"""Merge short steps into blocks, since the theory's cost grows with the cube of the number of steps that it takes."""

from typing import NamedTuple

import numpy as np

from itercast.model.sampling import Sampling
from itercast.support.checks import Array

# A block's length is limited in four ways, and the error of merging is proportional to these limits.
_SHARE_OF_ELAPSED = 0.025  # Early on the error changes quickly, so a block is short beside the time gone by.
_SHARE_OF_RUN = 0.015  # This keeps the shape of a learning rate schedule.
_SHARE_OF_STEPS_TAKEN = 0.15  # From zero, the overlaps grow by a large factor in each of the first few steps.
_RELAXATION_TIMES = 0.15, 0.4  # This limit starts at the first figure, and rises to the second for a very long run,
_MANY_BLOCKS = 300  # which is one that would have more blocks than this.
_MOST_BLOCKS = 4000


class Blocks(NamedTuple):
    """A run as a sequence of blocks. The theory takes each block as one step on all of the block's samples."""

    edges: Array  # Block b holds the steps from edges[b] up to edges[b + 1].
    samples: Array  # This is the number of samples in the block's batches.
    rates: Array  # This is the sum of the block's learning rates, divided by 1 − momentum.
    momenta: Array  # This momentum, applied once in each block, delays a gradient as long as the real one does.
    white_shares: Array  # This share of the block's gradient noise is independent from one of its steps to the next.

    @classmethod
    def between(cls, edges: Array, rates: Array, sizes: Array, momentum: float, sampling: Sampling) -> "Blocks":
        """Return the blocks with these edges, of the steps with these learning rates and batch sizes."""
        momenta = momentum / (momentum + np.diff(edges) * (1 - momentum))
        block_rates = np.add.reduceat(rates, edges[:-1]) / (1 - momentum)
        samples = np.add.reduceat(sizes, edges[:-1])
        epochs = samples / sampling.rows
        if sampling.shuffle:
            return cls(edges, samples, block_rates, momenta, (1 - epochs / np.diff(edges)) / np.maximum(epochs, 1))
        return cls(edges, samples, block_rates, momenta, 1 / (1 + epochs))

    @property
    def lengths(self) -> Array:
        """The number of steps in each block."""
        return np.diff(self.edges)

    @property
    def measured_edges(self) -> Array:
        """Where the training loss is found. That is costly, and across merged blocks it is smooth enough to skip."""
        is_single = np.r_[True, self.lengths == 1, True]
        return np.asarray(is_single[:-1] | is_single[1:] | (np.arange(len(self.edges)) % 3 == 0))

    @property
    def lag(self) -> Array:
        """The sum, up to each edge, of how late the blocks evaluate their gradients. Merging errs in proportion."""
        return np.append(0, np.cumsum(self.rates**2 * (1 - 1 / self.lengths)))


class Relaxation(NamedTuple):
    """How quickly the error relaxes, for each unit of learning rate."""

    fastest: float  # This is the rate of the strongest direction, which shapes the start of a run.
    typical: float  # This is the rate of an average direction.


def block_edges(rates: Array, sizes: Array, relaxation: Relaxation) -> Array | None:
    """Return the steps at which blocks begin, and then the run's length. Return None if there are too many blocks."""
    steps = len(rates)
    elapsed = np.r_[0, np.cumsum(rates)]
    size_changes = np.r_[np.flatnonzero(np.diff(sizes)) + 1, steps]  # A short batch is noisier, so it stays alone.
    limit = np.clip(elapsed[-1] * relaxation.typical / _MANY_BLOCKS, *_RELAXATION_TIMES) / relaxation.typical
    edges = [0]
    while (first := edges[-1]) < steps:
        if len(edges) > _MOST_BLOCKS:
            return None
        longest = min(_SHARE_OF_ELAPSED * (elapsed[first] + 1 / relaxation.fastest), limit)
        by_time = np.searchsorted(elapsed, elapsed[first] + longest, side="right") - 1
        by_size = size_changes[np.searchsorted(size_changes, first, side="right")]
        edges.append(
            max(
                int(min(by_time, by_size, first + _SHARE_OF_RUN * steps, first * (1 + _SHARE_OF_STEPS_TAKEN))),
                first + 1,
            )
        )
    return np.array(edges)


def every_other_edge(edges: Array, sizes: Array) -> Array:
    """Return the edges that are left when merged blocks are joined in pairs. Single steps stay as they are."""
    inner = edges[1:-1]
    is_merged = np.diff(edges) > 1
    can_go = is_merged[:-1] & is_merged[1:] & (sizes[inner - 1] == sizes[inner])
    return np.delete(edges, 1 + np.flatnonzero(can_go)[::2])
