"""The block Lanczos method. Where S has low rank, its block shrinks in place of breaking down."""

import math
from collections.abc import Callable

import numpy as np

from itercast.algorithms.eigen.spectra import eigh, top_of_tridiagonal
from itercast.compiled import inner, kernel
from itercast.compiled.loops import add_multiple, dot
from itercast.support.checks import Array

BASIS_NUMBERS = 6 * 10**7  # A basis holds at most this many numbers.
_DEEPEST = 400  # After so many steps, the search for the top eigenvector restarts from its best guess.


class Krylov:
    """An orthonormal basis of the rows of X, XS, XS², …, with the projection of S onto its first `size` rows."""

    def __init__(self, times: Callable[[Array], Array], start: Array, capacity: int) -> None:
        self.times = times
        self.capacity = capacity
        self.basis = np.empty((capacity + len(start), start.shape[1]))
        self._projection = np.empty((0, 0))
        self.start = np.zeros((len(start), len(start)))  # These are the starting rows' coordinates.
        self.ends = [0, _extend_basis(self.basis, 0, start.copy(), self.start, 0.0)]  # The blocks end here.
        self._scale = 0.0

    @property
    def size(self) -> int:
        """The number of basis vectors that have been multiplied by S."""
        return self.ends[-2]

    @property
    def exhausted(self) -> bool:
        """Whether the span is invariant under S, so that functions of S are exact on it."""
        return self.ends[-1] == self.ends[-2]

    @property
    def full(self) -> bool:
        """Whether the basis has no room for another block."""
        return self.ends[-1] > self.capacity

    def grow(self) -> None:
        """Multiply the last block by S, and add what is new in the result as the next block."""
        first, last = self.ends[-2:]
        if len(self._projection) < last + len(self.start):
            old = self._projection
            self._projection = np.zeros((2 * last + 32,) * 2)
            self._projection[: len(old), : len(old)] = old
        images = self.times(self.basis[first:last])
        self._scale = max(self._scale, math.sqrt(np.vdot(images, images)))
        self.ends.append(_extend_basis(self.basis, last, images, self._projection[first:last], 1e-13 * self._scale))

    def ritz(self) -> tuple[Array, Array]:
        """Return the eigenvalues and eigenvectors of the projection of S."""
        return eigh(self._projection[: self.size, : self.size])

    def top_ritz(self) -> tuple[float, Array, float]:
        """Return the top Ritz value, its vector's coordinates and its residual's norm, for a single starting row."""
        n = self.size
        off_diagonal = self._projection.diagonal(1)[:n]
        value, vector = top_of_tridiagonal(self._projection.diagonal()[:n], off_diagonal[:-1])
        return value, vector, abs(off_diagonal[-1] * vector[-1])


def top_by_lanczos(times: Callable[[Array], Array], guess: Array) -> tuple[float, Array]:
    """Return the top eigenvalue and eigenvector of a matrix. Among tied eigenvectors it is the nearest to `guess`."""
    d = len(guess)
    for _ in range(200):
        krylov = Krylov(times, guess[None], min(d, _DEEPEST, max(BASIS_NUMBERS // d, 10)))
        next_check = 4
        while not krylov.full:
            krylov.grow()
            if krylov.size >= next_check or krylov.exhausted or krylov.full:
                value, coordinates, residual = krylov.top_ritz()
                guess = coordinates @ krylov.basis[: krylov.size]
                if krylov.exhausted or residual <= 1e-10 * value:
                    return value, guess
                next_check = krylov.size + 2 + krylov.size // 8
    raise ValueError("the search for the top eigenvector did not converge")


@kernel
def _extend_basis(basis: Array, count: int, rows: Array, coordinates: Array, negligible: float) -> int:
    """Orthogonalise each row against the first `count` of the basis, and append it unless it is negligible.

    The rows' coordinates are added to `coordinates`. Returns the new size of the basis.
    """
    for i in range(len(rows)):
        row = rows[i]
        recent = max(count - 2 * len(coordinates), 0)
        for j in range(recent, count):  # The terms of the Lanczos recurrence are the large ones.
            coordinates[i, j] += _remove_component(basis[j], row)
        for _ in range(3):
            before = math.sqrt(dot(row, row, len(row)))
            for j in range(count):
                coordinates[i, j] += _remove_component(basis[j], row)
            length = math.sqrt(dot(row, row, len(row)))
            if length > 0.5 * before:
                break
        if length > negligible and count < len(row):
            for k in range(len(row)):
                basis[count, k] = row[k] / length
            coordinates[i, count] = length
            count += 1
    return count


@inner
def _remove_component(unit: Array, row: Array) -> float:
    """Subtract from the row its component along a unit vector, and return that component's coefficient."""
    part = dot(unit, row, len(row))
    add_multiple(-part, unit, row)
    return part
