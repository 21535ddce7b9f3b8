"""Sequences of rewards for the eigenvector learners. All have eigenvalues in [0, 1] unless they say otherwise."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain, cycle
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from itercast.algorithms.eigen.history import DENSE_UP_TO
from itercast.algorithms.eigen.learner import MOST_D
from itercast.algorithms.eigen.rewards import Factor, Reward
from itercast.algorithms.eigen.spectra import eigh
from itercast.data.arrays import real_array, require_finite
from itercast.support.checks import Array, checked_int, number


class Stream(ABC):
    """A recipe for a sequence of reward matrices. Each call of `rewards` starts a fresh sequence."""

    name: ClassVar[str]
    most_d: ClassVar[int] = MOST_D
    length: int | None = None  # This is the number of rounds, if the stream ends.

    def __init__(self, d: int) -> None:
        self.d = checked_int(f"d for the {self.name} stream", d, 2, self.most_d)

    @abstractmethod
    def rewards(self, rng: np.random.Generator, last_play: Array) -> Iterator[Reward]:
        """Yield the rewards. Whenever one is asked for, `last_play` holds the learner's play of the round before."""

    def numbers_kept(self, rounds: int) -> float:
        """Return about how many numbers the sum of the rewards takes up. At large d it is a growing list of factors."""
        return 4.0 * self.d**2 if self.d <= DENSE_UP_TO else 2.5 * rounds * self.d

    def __str__(self) -> str:
        return f"the {self.name} stream at d = {self.d:,}"


class Alternating(Stream):
    """The rewards ½e₁e₁ᵀ, e₂e₂ᵀ, e₁e₁ᵀ, … in a random basis, so that the leading direction is always about to lose."""

    name = "alternating"

    def rewards(self, rng: np.random.Generator, last_play: Array) -> Iterator[Reward]:
        first, second = np.linalg.qr(rng.standard_normal((self.d, 2))).Q.T[:, :, None].copy()
        return chain([Factor(first / math.sqrt(2))], cycle([Factor(second), Factor(first)]))


class Projectors(Stream):
    """Rewards that project onto independent random subspaces of half the dimension."""

    name = "projectors"
    most_d = 3000

    def rewards(self, rng: np.random.Generator, last_play: Array) -> Iterator[Reward]:
        while True:
            basis = np.linalg.qr(rng.standard_normal((self.d, self.d // 2))).Q
            yield basis @ basis.T


class Adaptive(Stream):
    """An adversary that keeps M ← 0.8M + 0.2vvᵀ of past plays, and rewards the lower half of M's eigenvectors."""

    name = "adaptive"
    most_d = 3000

    def rewards(self, rng: np.random.Generator, last_play: Array) -> Iterator[Reward]:
        memory = np.zeros((self.d, self.d))
        while True:
            memory = 0.8 * memory + 0.2 * last_play[:, None] * last_play
            lower = eigh(memory)[1][:, : self.d // 2]
            yield lower @ lower.T


class Spiked(Stream):
    """The rewards xxᵀ with x ~ N(0, I + θe₁e₁ᵀ), where θ is d/4 by default. With `unit_rows`, x is normalised."""

    name = "spiked"

    def __init__(self, d: int, theta: float | None = None, unit_rows: bool = True) -> None:
        super().__init__(d)
        self.theta = self.d / 4 if theta is None else number("theta", theta, 0, 1e12)
        self.unit_rows = unit_rows

    def rewards(self, rng: np.random.Generator, last_play: Array) -> Iterator[Reward]:
        while True:
            x = rng.standard_normal((self.d, 1))
            x[0] *= math.sqrt(1 + self.theta)
            yield Factor(x / math.sqrt(np.vdot(x, x)) if self.unit_rows else x)


class Matchings(Stream):
    """Sparse rewards, each half the Laplacian of a random matching on up to 2,000 vertices. One edge recurs."""

    name = "matchings"

    def numbers_kept(self, rounds: int) -> float:
        return min(2e4 * rounds, 4.0 * self.d**2)

    def rewards(self, rng: np.random.Generator, last_play: Array) -> Iterator[Reward]:
        edges = min(max(self.d // 8, 1), 1000)
        while True:
            a, b = np.append([0, 1], 2 + rng.choice(self.d - 2, 2 * edges - 2, replace=False)).reshape(-1, 2).T
            cells = np.r_[a, b, a, b], np.r_[a, b, b, a]
            yield sparse.csr_array((np.repeat([0.5, -0.5], 2 * edges), cells), shape=(self.d, self.d))


class DataRows(Stream):
    """The rewards xxᵀ for each row x of a matrix, in order. A memory-mapped matrix is read in pieces.

    centre: subtract the mean row, so that the best vector is the first principal component.
    unit_rows: give every row length 1. Otherwise all are divided by the longest, which keeps the best vector as it is.
    """

    name = "data"

    def __init__(self, rows: ArrayLike, *, centre: bool = True, unit_rows: bool = False) -> None:
        self._rows = real_array("the data", rows, 2)
        self.centre = centre
        self.unit_rows = unit_rows
        super().__init__(self._rows.shape[1])
        self.length = len(self._rows)
        self._mean = np.zeros(self.d)
        if centre:
            self._mean = self._mean + sum(piece.sum(axis=0) / len(self._rows) for piece in self._pieces())
        with np.errstate(over="ignore"):
            self._longest = max(np.linalg.norm(piece, axis=1).max() for piece in self._pieces())
        if not 0 < self._longest < np.inf:
            row = "centred row" if centre else "row"
            raise ValueError(f"the longest {row} has length {self._longest:g}, so there is nothing to learn")

    def rewards(self, rng: np.random.Generator, last_play: Array) -> Iterator[Reward]:
        for piece in self._pieces():
            lengths = np.linalg.norm(piece, axis=1, keepdims=True) if self.unit_rows else self._longest
            yield from map(Factor, (piece / np.where(lengths > 0, lengths, 1))[:, :, None])

    def _pieces(self) -> Iterator[Array]:
        """Yield the rows a few at a time, checked and centred."""
        size = 1 + 2**18 // self.d
        for first in range(0, len(self._rows), size):
            piece = self._rows[first : first + size].astype(float)
            require_finite("the data", piece, first + np.arange(len(piece)))
            yield piece - self._mean

    def __str__(self) -> str:
        return (
            f"{'centred ' if self.centre else ''}rows of {self.d:,} columns, "
            f"{'each of length 1' if self.unit_rows else 'divided by the longest'}"
        )


STREAMS: dict[str, type[Stream]] = {each.name: each for each in (Spiked, Alternating, Projectors, Adaptive, Matchings)}
