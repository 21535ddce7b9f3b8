"""A block Krylov basis that shrinks its block, instead of breaking down, where S has low rank."""

import math
from collections.abc import Callable

import numpy as np

from itercast.algorithms.eigen.spectra import eigh, top_of_tridiagonal
from itercast.compiled import inner, kernel
from itercast.compiled.loops import add_multiple, dot
from itercast.support.checks import Array

BASIS_NUMBERS = 6 * 10**7  # the most that a basis may hold
_DEEPEST = 400  # of a search for the top eigenvector, before it starts again from its best guess


class Krylov:
    """Orthonormal rows that span X, XS, XS², …. The projection of S is known on the first `size` of them."""

    def __init__(self, times: Callable[[Array], Array], start: Array, capacity: int) -> None:
        self.times = times
        self.capacity = capacity
        self.basis = np.empty((capacity + len(start), start.shape[1]))
        self._projection = np.empty((0, 0))
        self.start = np.zeros((len(start), len(start)))  # the starting rows' coordinates
        self.ends = [0, _append(self.basis, 0, start.copy(), self.start, 0.0)]  # of the blocks
        self._scale = 0.0

    @property
    def size(self) -> int:
        return self.ends[-2]

    @property
    def exhausted(self) -> bool:
        """Whether the span is invariant, so that functions of S are exact on it."""
        return self.ends[-1] == self.ends[-2]

    @property
    def full(self) -> bool:
        return self.ends[-1] > self.capacity

    def grow(self) -> None:
        first, last = self.ends[-2:]
        if len(self._projection) < last + len(self.start):
            old = self._projection
            self._projection = np.zeros((2 * last + 32,) * 2)
            self._projection[: len(old), : len(old)] = old
        images = self.times(self.basis[first:last])
        self._scale = max(self._scale, math.sqrt(np.vdot(images, images)))
        self.ends.append(_append(self.basis, last, images, self._projection[first:last], 1e-13 * self._scale))

    def ritz(self) -> tuple[Array, Array]:
        return eigh(self._projection[: self.size, : self.size])

    def top_ritz(self) -> tuple[float, Array, float]:
        """For a single starting row: the top Ritz value, its vector's coordinates, and the norm of its residual."""
        n = self.size
        beside = self._projection.diagonal(1)[:n]
        value, vector = top_of_tridiagonal(self._projection.diagonal()[:n], beside[:-1])
        return value, vector, abs(beside[-1] * vector[-1])


def top_by_lanczos(times: Callable[[Array], Array], guess: Array) -> tuple[float, Array]:
    """The top eigenpair. Among tied eigenvectors it is the nearest to `guess`, so nothing else is left to chance."""
    d = len(guess)
    for _ in range(200):
        krylov = Krylov(times, guess[None], min(d, _DEEPEST, max(BASIS_NUMBERS // d, 10)))
        check = 4
        while not krylov.full:
            krylov.grow()
            if krylov.size >= check or krylov.exhausted or krylov.full:
                value, coordinates, residual = krylov.top_ritz()
                guess = coordinates @ krylov.basis[: krylov.size]
                if krylov.exhausted or residual <= 1e-10 * value:
                    return value, guess
                check = krylov.size + 2 + krylov.size // 8
    raise ValueError("the search for the top eigenvector did not converge")


@kernel
def _append(basis: Array, count: int, rows: Array, coordinates: Array, negligible: float) -> int:
    """Add to the basis what is new in each row, and note the rows' coordinates. Returns the new count."""
    for i in range(len(rows)):
        row = rows[i]
        recent = max(count - 2 * len(coordinates), 0)
        for j in range(recent, count):  # Lanczos's own terms, which are the large ones
            coordinates[i, j] += _remove(basis[j], row)
        for _ in range(3):
            before = math.sqrt(dot(row, row, len(row)))
            for j in range(count):
                coordinates[i, j] += _remove(basis[j], row)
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
def _remove(unit: Array, row: Array) -> float:
    part = dot(unit, row, len(row))
    add_multiple(-part, unit, row)
    return part
