"""Eigendecompositions by LAPACK. Each reads the lower triangle, and gives eigenvalues in ascending order."""

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.linalg.blas import dgemm
from scipy.linalg.lapack import dormqr, dstevd, dsyevd, dsyevr, dsytrd

from itercast.support.checks import Array

_FACTORED_ABOVE = 40


class Spectrum:
    """A symmetric matrix's eigenvalues, with the maps that take rows into its basis of eigenvectors and back.

    A large matrix's eigenvectors stay as reflections times those of a tridiagonal one, since forming them costs more
    than mapping a few rows. All its products are SciPy's, so that NumPy's threads do not wake and compete.
    """

    def __init__(self, matrix: Array) -> None:
        self._factored = len(matrix) > _FACTORED_ABOVE
        if not self._factored:
            self.values, self._V = eigh(matrix)
            return
        packed, diagonal, off_diagonal, self._tau, _ = dsytrd(matrix, lower=True, lwork=32 * len(matrix))
        self._reflections = np.asfortranarray(packed[1:, :-1])
        self.values, self._V, info = dstevd(diagonal, off_diagonal)
        _require_converged(info)

    def to_eigenbasis(self, X: Array) -> Array:
        """Return the coordinates of the rows in the basis of eigenvectors."""
        return dgemm(1, self._reflect(X, "T"), self._V) if self._factored else X.dot(self._V)  # type: ignore[no-any-return]

    def from_eigenbasis(self, Y: Array) -> Array:
        """Return the rows that have these coordinates in the basis of eigenvectors."""
        return self._reflect(dgemm(1, Y, self._V, trans_b=True), "N") if self._factored else Y.dot(self._V.T)

    def _reflect(self, X: Array, transpose: str) -> Array:
        """Apply to the rows the Householder reflections that made the matrix tridiagonal, or their transpose."""
        work = len(X) if len(X) < 8 else 64 * (len(X) + 65)  # LAPACK works in blocks if it has the room.
        return np.hstack([X[:, :1], dormqr("L", transpose, self._reflections, self._tau, X[:, 1:].T, work)[0].T])


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Return the eigenvalues, and the eigenvectors as columns."""
    if len(matrix) > 48:  # SciPy's call is lighter, but once it starts threads they compete with NumPy's.
        return np.linalg.eigh(matrix)
    values, vectors, info = dsyevd(matrix.T)
    _require_converged(info)
    return values, vectors


def top_eigenpair(matrix: Array) -> tuple[float, Array]:
    """Return the largest eigenvalue and its eigenvector."""
    values, vectors, found, _, info = dsyevr(matrix.T, range="I", il=len(matrix), iu=len(matrix))
    if info or not found:  # Bisection can miss a top eigenvalue that is repeated.
        values, vectors = (part[..., -1:] for part in eigh(matrix))
    return float(values[0]), vectors[:, 0]


def top_of_tridiagonal(diagonal: Array, off_diagonal: Array) -> tuple[float, Array]:
    """Return the largest eigenvalue of a symmetric tridiagonal matrix, and its eigenvector."""
    last = len(diagonal) - 1
    values, vectors = eigh_tridiagonal(
        diagonal, off_diagonal, select="i", select_range=(last, last), check_finite=False
    )
    return float(values[0]), vectors[:, 0]


def _require_converged(info: int) -> None:
    if info:
        raise ValueError("the eigendecomposition did not converge")
