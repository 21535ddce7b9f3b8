"""f(S) applied to a few vectors, by Lanczos or by a full eigendecomposition, whichever is cheaper."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeAlias

import numpy as np

from itercast.algorithms.eigen.history import History
from itercast.algorithms.eigen.krylov import BASIS_NUMBERS, Krylov
from itercast.algorithms.eigen.spectra import Spectrum
from itercast.support.checks import Array
from itercast.support.parallel import one_blas_thread

# From each eigenvalue's distance below the top, and the vectors' squared length along it, to f there.
Filter: TypeAlias = Callable[[Array, Array], Array]

SOLVERS = "auto", "krylov", "dense"
_TOLERANCE = 1e-8
_THREADED = 128  # the d above which BLAS starts threads


class Solver:
    """It remembers how deep the last basis went, and stays with the dense way for a while after Lanczos has lost."""

    def __init__(self, history: History, kind: str) -> None:
        self.history = history
        self.kind = kind
        self.depth = 0  # block products with S in the last round
        self._rest = 0
        self._penalty = 16

    def apply(self, f: Filter, X: Array) -> Array | None:
        """X f(S) by Lanczos, or None where the dense way is cheaper."""
        d = self.history.d
        forced = self.kind == "krylov" or not self.history.may_be_dense
        if self.kind != "dense" and (forced or (d > 48 and not self._rest)):
            with one_blas_thread() if d > _THREADED else nullcontext():  # NumPy's threads and SciPy's would compete
                result = self._lanczos(f, X, np.inf if forced else _eigh_seconds(d))
            if result is not None:
                self._penalty = 16
                return result
            if forced:
                raise ValueError(
                    f"Lanczos did not converge in the {self.depth} steps that memory allows at d = {d:,}: lower eta"
                )
            self._rest = self._penalty
            self._penalty = min(2 * self._penalty, 1024)
        self._rest = max(self._rest - 1, 0)
        return None

    def _lanczos(self, f: Filter, X: Array, budget: float) -> Array | None:
        b, d = X.shape
        krylov = Krylov(self.history.times, X, min(d, 3000, max(BASIS_NUMBERS // d, 10 * b)))
        check = max(self.depth - 1, 2)
        product = 8e-6 + b * (2e-6 + 2e-10 * self.history.entries)
        for depth in range(1, d + 1):
            krylov.grow()
            self.depth = depth
            n = krylov.size
            if depth >= check or krylov.exhausted or krylov.full:
                values, vectors = krylov.ritz()
                coordinates = _filtered(f, values, krylov.start[:, :n] @ vectors[:b]) @ vectors.T
                if krylov.exhausted or _converged(coordinates, krylov.ends):
                    return coordinates @ krylov.basis[:n]  # type: ignore[no-any-return]
                check = depth + 1 + depth // 8
            if krylov.full or depth * product + 1e-10 * n * n * d + 2 * _eigh_seconds(n) > budget:
                break
        return None


def apply_densely(f: Filter, X: Array, S: Array) -> Array:
    spectrum = Spectrum(S)
    return spectrum.back(_filtered(f, spectrum.values, spectrum.into(X)))


def _filtered(f: Filter, values: Array, Y: Array) -> Array:
    return Y * f(values[-1] - values, np.vecdot(Y.T, Y.T))


def _converged(coordinates: Array, ends: list[int]) -> bool:
    """Weights on successive blocks fall geometrically, so the last two foretell the next. Each row must pass."""
    squares = coordinates**2
    before, last = (squares[:, first:stop].sum(axis=1) for first, stop in (ends[-4:-2], ends[-3:-1]))
    limit = _TOLERANCE**2 * squares.sum(axis=1)
    return bool(((last <= limit) | ((last**2 <= limit * before) & (last <= 1e6 * limit))).all())


def _eigh_seconds(n: int) -> float:
    """A formula and not a clock, so that a seed fixes the plays to the last bit."""
    return 1e-5 + 5e-8 * n**2 + 8e-11 * n**3
