"""Eigendecompositions by LAPACK. Each reads the lower triangle, and gives eigenvalues in ascending order."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dgemm
from scipy.linalg.lapack import dormqr, dstevd, dsyevd, dsyevr, dsytrd

from itercast.model.checks import Array

_FACTORED_ABOVE = 40


class Spectrum(NamedTuple):
    """Eigenvalues, and the maps that take rows into the basis of eigenvectors and back."""

    values: Array
    into: Callable[[Array], Array]
    back: Callable[[Array], Array]


def spectrum(matrix: Array) -> Spectrum:
    """The eigenvectors stay as reflections times those of a tridiagonal matrix: a few rows need not pay to multiply."""
    if len(matrix) <= _FACTORED_ABOVE:
        values, V = eigh(matrix)
        return Spectrum(values, lambda X: X.dot(V), lambda Y: Y.dot(V.T))
    packed, diagonal, beside, tau, _ = dsytrd(matrix, lower=True, lwork=32 * len(matrix))
    values, V, info = dstevd(diagonal, beside)
    _require_converged(info)
    reflections = np.asfortranarray(packed[1:, :-1])

    def reflect(X: Array, transpose: str) -> Array:
        work = len(X) if len(X) < 8 else 64 * (len(X) + 65)  # LAPACK works in blocks if it has the room
        return np.hstack([X[:, :1], dormqr("L", transpose, reflections, tau, X[:, 1:].T, work)[0].T])

    # SciPy's products too, so that NumPy's threads do not wake and compete with those of the calls above.
    return Spectrum(
        values, lambda X: dgemm(1, reflect(X, "T"), V), lambda Y: reflect(dgemm(1, Y, V, trans_b=True), "N")
    )


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues, and eigenvectors as columns."""
    if len(matrix) > 48:  # SciPy's call is lighter, but once it starts threads they compete with NumPy's
        return np.linalg.eigh(matrix)
    values, vectors, info = dsyevd(matrix.T)
    _require_converged(info)
    return values, vectors


def top_eigenpair(matrix: Array) -> tuple[float, Array]:
    values, vectors, found, _, info = dsyevr(matrix.T, range="I", il=len(matrix), iu=len(matrix))
    if info or not found:  # bisection can miss a top eigenvalue that is repeated
        values, vectors = (part[..., -1:] for part in eigh(matrix))
    return float(values[0]), vectors[:, 0]


def _require_converged(info: int) -> None:
    if info:
        raise ValueError("the eigendecomposition did not converge")
