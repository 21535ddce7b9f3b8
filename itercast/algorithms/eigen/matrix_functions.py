"""Apply a function f of the matrix S to a few vectors, by Lanczos or by an eigendecomposition, whichever is cheaper."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeAlias

import numpy as np

from itercast.algorithms.eigen.history import History
from itercast.algorithms.eigen.krylov import BASIS_NUMBERS, Krylov
from itercast.algorithms.eigen.spectra import Spectrum
from itercast.support.checks import Array
from itercast.support.parallel import one_blas_thread

# A filter gives f at each eigenvalue, from its distance below the top and the vectors' squared length along it.
Filter: TypeAlias = Callable[[Array, Array], Array]

SOLVERS = "auto", "krylov", "dense"
_TOLERANCE = 1e-8
_THREADED = 128  # BLAS starts threads above this d.


class Solver:
    """Applies functions of S by the Lanczos method, for as long as that is quicker than a dense eigendecomposition.

    After Lanczos has lost, it is not tried for some rounds, and that pause doubles with each further loss.
    """

    def __init__(self, history: History, kind: str) -> None:
        self.history = history
        self.kind = kind
        self.depth = 0  # This counts the block products with S in the last round.
        self._rounds_to_skip = 0
        self._next_pause = 16

    def apply(self, f: Filter, X: Array) -> Array | None:
        """Return X f(S) by the Lanczos method, or None if a dense eigendecomposition would be cheaper."""
        d = self.history.d
        is_forced = self.kind == "krylov" or not self.history.may_be_dense
        if self.kind != "dense" and (is_forced or (d > 48 and not self._rounds_to_skip)):
            with one_blas_thread() if d > _THREADED else nullcontext():  # NumPy's and SciPy's threads would compete.
                result = self._lanczos(f, X, np.inf if is_forced else _eigh_seconds(d))
            if result is not None:
                self._next_pause = 16
                return result
            if is_forced:
                raise ValueError(
                    f"Lanczos did not converge in the {self.depth} steps that memory allows at d = {d:,}: lower eta"
                )
            self._rounds_to_skip = self._next_pause
            self._next_pause = min(2 * self._next_pause, 1024)
        self._rounds_to_skip = max(self._rounds_to_skip - 1, 0)
        return None

    def _lanczos(self, f: Filter, X: Array, most_seconds: float) -> Array | None:
        """Return X f(S), or None if it has not converged within the memory limit or so many estimated seconds."""
        b, d = X.shape
        krylov = Krylov(self.history.times, X, min(d, 3000, max(BASIS_NUMBERS // d, 10 * b)))
        next_check = max(self.depth - 1, 2)
        product_seconds = 8e-6 + b * (2e-6 + 2e-10 * self.history.entries)
        for depth in range(1, d + 1):
            krylov.grow()
            self.depth = depth
            n = krylov.size
            if depth >= next_check or krylov.exhausted or krylov.full:
                values, vectors = krylov.ritz()
                coordinates = _filtered(f, values, krylov.start[:, :n] @ vectors[:b]) @ vectors.T
                if krylov.exhausted or _converged(coordinates, krylov.ends):
                    return coordinates @ krylov.basis[:n]  # type: ignore[no-any-return]
                next_check = depth + 1 + depth // 8
            if krylov.full or depth * product_seconds + 1e-10 * n * n * d + 2 * _eigh_seconds(n) > most_seconds:
                break
        return None


def apply_densely(f: Filter, X: Array, S: Array) -> Array:
    """Return X f(S) by a full eigendecomposition of S."""
    spectrum = Spectrum(S)
    return spectrum.from_eigenbasis(_filtered(f, spectrum.values, spectrum.to_eigenbasis(X)))


def _filtered(f: Filter, values: Array, Y: Array) -> Array:
    """Multiply rows that are in the basis of eigenvectors by f at the eigenvalues, which are in ascending order."""
    return Y * f(values[-1] - values, np.vecdot(Y.T, Y.T))


def _converged(coordinates: Array, ends: list[int]) -> bool:
    """Return whether the next block would add a negligible weight to every row.

    The weights on successive blocks fall geometrically, so the last two predict the next.
    """
    squares = coordinates**2
    before, last = (squares[:, first:stop].sum(axis=1) for first, stop in (ends[-4:-2], ends[-3:-1]))
    limit = _TOLERANCE**2 * squares.sum(axis=1)
    return bool(((last <= limit) | ((last**2 <= limit * before) & (last <= 1e6 * limit))).all())


def _eigh_seconds(n: int) -> float:
    """Estimate the time of an n×n eigendecomposition. A formula, unlike a clock, lets a seed fix every play."""
    return 1e-5 + 5e-8 * n**2 + 8e-11 * n**3
