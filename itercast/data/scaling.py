"""The means and standard deviations of a user's columns. `fit` and `DataProblem` both standardise columns by them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from itercast.support.checks import Array

ROUNDING = 1e-13  # A column whose standard deviation is below this share of its mean varies only by rounding.
_PIECE = 2**16  # This many numbers stay in the processor's cache.


class Standardisation(NamedTuple):
    """The map x ↦ (x − centre)/scale. A scale of 0 marks a column with nothing left to scale, which maps to 0."""

    centre: Array
    scale: Array

    @property
    def inverse_scale(self) -> Array:
        """Return 1/scale, or 0 where the scale is 0."""
        return 1 / np.where(self.scale > 0, self.scale, np.inf)


class ColumnMoments(NamedTuple):
    """The first two moments of a matrix's columns. A column that varies only by rounding has a `std` of exactly 0."""

    mean: Array
    std: Array
    covariance: Array | None

    @classmethod
    def of(cls, side: str, X: Array) -> Self:
        """Compute the means and standard deviations of a matrix that is in memory."""
        return cls.of_pieces(side, blocks_of(X), X[:: max(len(X) // 9, 1)], with_covariance=False)

    @classmethod
    def of_pieces(cls, side: str, pieces: Iterable[Array], sample: Array, with_covariance: bool) -> Self:
        """Compute the moments in one pass over blocks of rows.

        The sums are taken about the median of the first rows of `sample`. A large offset, such as that of a Unix time,
        then costs no digits, and a constant column sums to exactly 0.
        """
        median = np.sort(sample[:9], axis=0)[min(len(sample), 9) // 2].astype(float)
        d = len(median)
        count = 0
        total = np.zeros(d)
        squares = np.zeros((d, d) if with_covariance else d)
        with np.errstate(over="ignore", invalid="ignore"):
            for piece in pieces:
                shifted = piece - median
                count += len(shifted)
                total += np.ones(len(shifted)) @ shifted
                squares += shifted.T @ shifted if with_covariance else np.einsum("ij,ij->j", shifted, shifted)
            shift = total / count
            central = squares / count - (np.outer(shift, shift) if with_covariance else shift**2)
        variance = central.diagonal() if with_covariance else central
        refuse_extreme_columns(side, [*np.flatnonzero(~np.isfinite(variance))])
        mean = median + shift
        std = np.sqrt(variance.clip(0))
        std[std < ROUNDING * np.abs(mean)] = 0
        return cls(mean, std, central if with_covariance else None)

    @property
    def rms(self) -> Array:
        """Return each column's root mean square."""
        return np.hypot(self.mean, self.std)

    def with_ones(self) -> "ColumnMoments":
        """Return the moments that the matrix would have with a last column of ones."""
        covariance = None if self.covariance is None else np.pad(self.covariance, (0, 1))
        return ColumnMoments(np.append(self.mean, 1), np.append(self.std, 0), covariance)

    def standardisation(self, centred: bool) -> Standardisation:
        """Return the map that gives each column a mean square of 1.

        Centring changes a model that has no constant term, so ask for it only if the model has one.
        """
        if centred:
            return Standardisation(self.mean, self.std)
        return Standardisation(np.zeros_like(self.mean), self.rms)


def blocks_of(X: Array) -> Iterator[Array]:
    """Yield views of a matrix's rows, in blocks that stay in the processor's cache."""
    rows = max(_PIECE // X.shape[1], 32)
    return (X[first : first + rows] for first in range(0, len(X), rows))


def refuse_extreme_columns(side: str, columns: Sequence[int]) -> None:
    """Raise ValueError for the first of these columns, if there are any, whose squares overflow or underflow."""
    if columns:
        where = f"column {columns[0]} of {side} (counting from 0)"
        raise ValueError(f"{where} holds values whose squares a double cannot hold: correct or rescale it")
