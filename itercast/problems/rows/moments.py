"""A least-squares problem in the eigenbasis of its Hessian H = E[aaᵀ], where E is the mean over its rows a."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from itercast.compiled.lanes import padded
from itercast.support.checks import Array

_BLOCK = 2**17  # This many numbers stay in the processor's cache.
_NULL = 1e-13  # With columns of equal size, a singular value below this share of the largest is rounding error.
_LEAST_FROM_GRAM = 1e-8  # XᵀX gives an eigenvalue down to this share of the largest with eight good digits.
_FEW_DIRECTIONS = 24  # Up to this many, all the fourth moments are stored.
_SMALL_WORK = 1e7  # Up to this value of rows × directions², the most precise method costs little.
_LARGE_WORK = 1e9  # Beyond this value, each pass over the rows takes a tenth of a second or more.
_SAMPLE_ROWS = 2**14  # Fourth moments from an importance sample of this many rows are within about 1%.


class Decomposition(NamedTuple):
    """The Hessian's eigenvalues that are not zero, largest first, with their eigenvectors and the solution."""

    h: Array
    basis: Array  # The eigenvectors are its columns.
    solution: Array  # This is the shortest least-squares solution, in that basis.


def decompose(X: Array, y: Array) -> Decomposition:
    """Diagonalise least squares: by XᵀX if the table is large and that is precise enough, and otherwise by QR."""
    is_large = len(X) >= X.shape[1] and X.size * X.shape[1] > _SMALL_WORK
    return (is_large and _decomposed_by_gram(X, y)) or _decomposed_by_qr(X, y)


def _decomposed_by_gram(X: Array, y: Array) -> Decomposition | None:
    """Return the decomposition, or None if a direction that is too weak for XᵀX to resolve is not in fact null."""
    gram = X.T @ X
    if not gram.any():
        return None
    values, vectors = np.linalg.eigh(gram)
    least = _LEAST_FROM_GRAM * values[-1]
    is_resolved = values > least
    has_tiny_column = ((gram.diagonal() > 0) & (gram.diagonal() <= least)).any()
    unresolved_sizes = np.linalg.norm(X @ vectors[:, ~is_resolved], axis=0)
    if has_tiny_column or (unresolved_sizes > 10 * _NULL * np.sqrt(values[-1])).any():
        return None
    values = values[is_resolved][::-1]
    basis = np.ascontiguousarray(vectors[:, is_resolved][:, ::-1])
    rough = y @ X @ basis / values
    correction = (y - X @ (basis @ rough)) @ X @ basis / values  # This restores the digits that XᵀX lost.
    return Decomposition(values / len(X), basis, rough + correction)


def _decomposed_by_qr(X: Array, y: Array) -> Decomposition:
    """Return the decomposition, even where raw columns have real directions below 10⁻¹⁰ of the largest."""
    triangle: Array = np.empty((0, X.shape[1] + 1))
    for part in _parts(len(X), max(_BLOCK // X.shape[1], 8 * X.shape[1])):
        triangle = np.linalg.qr(np.vstack([triangle, np.column_stack([X[part], y[part]])]), mode="r")  # type: ignore[assignment]
    R = triangle[:, :-1]
    target = triangle[:, -1]
    U, sizes, _ = _svd(R / (np.linalg.norm(R, axis=0) + 1e-300))
    real = U[:, sizes > _NULL * sizes[0]]
    if not real.size:
        raise ValueError("every column is zero, so there is nothing to learn")
    U, sizes, Vt = _svd(real.T @ R)
    sizes = np.maximum(sizes, 1e-17 * sizes[0])
    return Decomposition(sizes**2 / len(X), Vt.T, U.T @ (real.T @ target) / sizes)


def _svd(A: Array) -> tuple[Array, Array, Array]:
    """Return the thin singular value decomposition.

    LAPACK's divide-and-conquer method can fail on a matrix with many singular values at rounding level, as a resample
    of nearly square rows has. The slower QR iteration then takes over.
    """
    try:
        U, sizes, Vt = np.linalg.svd(A, full_matrices=False)
    except np.linalg.LinAlgError:
        from scipy.linalg import svd  # It is slow to import.

        U, sizes, Vt = svd(A, full_matrices=False, lapack_driver="gesvd")
    return U, sizes, Vt


class FourthMoments:
    """Means of products of rows a and their residuals r. `roots` holds the size of each coordinate, for whitening."""

    def __init__(self, rows: Array, residual: Array, roots: Array) -> None:
        self.rows = rows
        self.residual = residual
        self.roots = roots

    def lengths(self, M: Array) -> Array:
        """Return aᵀMa for each row."""
        white = M * np.outer(self.roots, self.roots)
        size: float = np.abs(white).max() + 1e-300
        matrix = (white / size).astype(self._white.dtype)
        return size * np.concatenate([np.vecdot(U @ matrix, U) for U, _ in self._blocks()], dtype=float)

    def weighted(self, weights: Array) -> Array:
        """Return E[w·aaᵀ]. Shifting the weights to be positive allows a symmetric product, at half the work."""
        shift = min(weights.min(), 0)
        size = weights.max() - shift + 1e-300
        factors = np.sqrt((weights - shift) / size).astype(self._white.dtype)
        scaled = (U * factors[part, None] for U, part in self._blocks())
        total = sum((U.T @ U).astype(float) for U in scaled)
        shifted: Array = total * (size / len(weights)) * np.outer(self.roots, self.roots)
        return shifted + shift * self._second_moment if shift else shifted

    def noise(self, mean: Array, covariance: Array, with_residual: bool = True) -> Array:
        """Return E[aaᵀ(r − aᵀe)²] for an error e with this mean and covariance."""
        if len(self.roots) > _FEW_DIRECTIONS:
            misfit = self.residual - self.rows @ mean if with_residual else self.rows @ mean
            return self.weighted(misfit**2 + self.lengths(covariance))
        extended = np.append(mean, -1.0 if with_residual else 0.0)
        second = np.outer(extended, extended)
        second[:-1, :-1] += covariance
        noise: Array = self._all_fourth_moments @ second.ravel()
        return noise.reshape(covariance.shape)

    @cached_property
    def _second_moment(self) -> Array:
        return np.asarray(self.rows.T @ self.rows / len(self.rows))

    @cached_property
    def _white(self) -> Array:
        """The whitened rows, in single precision unless the table is small."""
        is_small = self.rows.size * len(self.roots) <= _SMALL_WORK
        return np.divide(self.rows, self.roots, out=np.empty(self.rows.shape, float if is_small else np.float32))

    @cached_property
    def _all_fourth_moments(self) -> Array:
        """E[(a ⊗ a)(z ⊗ z)ᵀ], with z = (a, r)."""
        d = len(self.roots)
        left, right = np.triu_indices(d + 1)
        total = np.zeros((len(left), len(left)))
        for part in _parts(len(self.rows), max(_BLOCK // len(left), 512)):
            z = np.vstack([self.rows[part].T, self.residual[part]])
            products = z[left] * z[right]
            total += products @ products.T
        place = np.empty((d + 1, d + 1), int)
        place[left, right] = place[right, left] = np.arange(len(left))
        moments: Array = total[np.ix_(place[:-1, :-1].ravel(), place.ravel())]
        return moments / len(self.rows)

    def _blocks(self) -> Iterator[tuple[Array, slice]]:
        return ((self._white[part], part) for part in _parts(len(self.rows), max(_BLOCK // len(self.roots), 1024)))


class RowMoments(FourthMoments):
    """The moments of a least-squares problem. Every row counts, since a few long ones can decide if SGD is stable."""

    def __init__(self, X: Array, y: Array) -> None:
        self.h, self.basis, self.solution = decompose(X, y)
        rows = X @ self.basis
        super().__init__(rows, y - rows @ self.solution, np.sqrt(self.h))
        self._critical: dict[tuple[int, float], float] = {}

    def noise(self, mean: Array, covariance: Array, with_residual: bool = True) -> Array:
        return FourthMoments.noise(self.sample, mean, covariance, with_residual)

    @cached_property
    def importance_sample(self) -> tuple[Array, Array]:
        """The numbers of some rows, and the share of all rows that each stands for. A short table keeps every row.

        A row's chance grows with its part in the fourth moments, so each long row and large residual is surely kept.
        """
        count = len(self.rows)
        wanted = max(_SAMPLE_ROWS, 10 * len(self.h))
        if count <= 2 * wanted:
            return np.arange(count), np.full(count, 1 / count)
        metrics = np.column_stack([np.full(len(self.h), 1 / self.h[0]), 1 / self.h])
        blocks = _parts(count, max(_BLOCK // len(self.h), 1))
        length, leverage = np.concatenate([self.rows[part] ** 2 @ metrics for part in blocks]).T
        parts = [np.ones(count), length**2, leverage**2, leverage * self.residual**2]
        chances = np.minimum(wanted * np.mean([part / part.sum() for part in parts if part.any()], axis=0), 1)
        kept = np.flatnonzero(np.random.default_rng(0).random(count) < chances)
        return kept, 1 / (count * chances[kept])

    @cached_property
    def sample(self) -> FourthMoments:
        """The importance sample's rows, scaled so that plain means of their fourth powers are unbiased."""
        kept, shares = self.importance_sample
        if len(kept) == len(self.rows):
            return self
        scales = (len(kept) * shares) ** 0.25
        return FourthMoments(self.rows[kept] * scales[:, None], self.residual[kept] * scales, self.roots)

    @cached_property
    def padded_rows(self) -> Array:
        """The rows as compiled loops take them."""
        return padded(self.rows)

    @cached_property
    def sandwich(self) -> Array:
        """The variance of each coordinate of the solution, if the rows are a sample."""
        variances: Array = (self.residual**2 @ self.rows**2) / self.h**2
        return variances / len(self.residual) ** 2

    def critical_lam(self, m: int, momentum: float) -> float:
        """Return the λ above which SGD's second moment stays bounded, and below which it does not."""
        if (m, momentum) not in self._critical:
            self._critical[m, momentum] = self._largest_growth(m, momentum) / (1 - momentum)
        return self._critical[m, momentum]

    @cached_property
    def _second_moment(self) -> Array:
        return np.diag(self.h)

    def _largest_growth(self, m: int, beta: float) -> float:
        """Return the largest μ for which E[aaᵀ aᵀCa]/m + W∘C = μ(hⱼ + hₖ)∘C has a solution C.

        Near a momentum of 1, W has huge negative entries, on which Lanczos's method stalls. So they are moved to the
        right-hand side, at the present estimate of μ. The Rayleigh quotient of the top eigenvector is the next
        estimate, which rises to the answer quadratically.
        """
        h = self.h
        sums = np.add.outer(h, h)
        W = ((1 - beta) / (1 + beta) - 1 / m) * np.outer(h, h) - beta * np.subtract.outer(h, h) ** 2 / (1 - beta**2)
        damping = np.maximum(-W, 0)
        rows = self.sample.rows
        lengths = np.vecdot(rows, rows)
        longest = rows[np.argmax(lengths)]
        C = (np.diag(np.sqrt(h / h[0])) + np.outer(longest, longest) / lengths.max()) / np.sqrt(sums)
        growth = h[0] * (1 - beta) / (1 + beta) / 2  # This is a lower bound, which a full batch would reach.
        while True:
            metric = growth * sums + damping
            eigenvalue, C = self._top_eigenpair(m, W + damping, metric, C)
            last_growth, growth = growth, np.vdot(C, (eigenvalue * metric - damping) * C) / np.vdot(C, sums * C)
            if not damping.any() or not growth > 1.001 * last_growth:
                return float(max(growth, last_growth))

    def _top_eigenpair(self, m: int, weights: Array, metric: Array, guess: Array) -> tuple[float, Array]:
        """Return the top eigenvalue and eigenvector of C ↦ (E[aaᵀ aᵀCa]/m + weights∘C)/metric, entry by entry."""
        from scipy.sparse.linalg import LinearOperator, eigsh  # It is slow to import.

        d = len(self.h)
        roots = np.sqrt(metric)  # The map is symmetric in roots∘C.

        def image(vector: Array) -> Array:
            C = vector.reshape(d, d) / roots
            C = (C + C.T) / 2
            mapped: Array = self.noise(np.zeros(d), C, with_residual=False) / m + weights * C
            return np.ravel(mapped / roots)

        if d <= 3:
            values, vectors = np.linalg.eigh([image(unit) for unit in np.eye(d * d)])
        else:
            # An eigenvalue's error is about the square of the tolerance, so the looser one still gives three digits.
            basis, tolerance = (4, 1e-2) if self.sample.rows.size * d > _LARGE_WORK else (12, 1e-4)
            operator = LinearOperator((d * d, d * d), image, dtype=float)
            values, vectors = eigsh(operator, 1, which="LA", v0=(roots * guess).ravel(), ncv=basis, tol=tolerance)
        return float(values[-1]), vectors[:, -1].reshape(d, d) / roots


def _parts(count: int, size: int) -> Iterator[slice]:
    return (slice(first, first + size) for first in range(0, count, size))
