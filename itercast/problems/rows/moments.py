"""A least-squares problem in the eigenbasis of H = E[aaᵀ], where E is the mean over its rows a."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from itercast.compiled.lanes import padded
from itercast.support.checks import Array

_BLOCK = 2**17  # numbers that stay in cache
_NULL = 1e-13  # of the largest singular value of columns of equal size. Below it, a direction is rounding
_FEW = 24  # directions, up to which all the fourth moments are kept
_PRECISE = 1e7  # rows × directions², up to which double precision costs little


class Decomposition(NamedTuple):
    h: Array  # the eigenvalues that are not zero, largest first
    basis: Array  # their eigenvectors, as columns
    solution: Array  # the shortest least-squares solution, in that basis


def decompose(X: Array, y: Array) -> Decomposition:
    """By QR and not from XᵀX, since raw columns can have real directions below 10⁻¹⁰ of the largest."""
    triangle = np.empty((0, X.shape[1] + 1))
    for part in _parts(len(X), max(_BLOCK // X.shape[1], 8 * X.shape[1])):
        triangle = np.linalg.qr(np.vstack([triangle, np.column_stack([X[part], y[part]])]), mode="r")  # type: ignore[assignment]
    R = triangle[:, :-1]
    target = triangle[:, -1]
    U, sizes, _ = np.linalg.svd(R / (np.linalg.norm(R, axis=0) + 1e-300), full_matrices=False)
    real = U[:, sizes > _NULL * sizes[0]]
    if not real.size:
        raise ValueError("every column is zero, so there is nothing to learn")
    U, sizes, Vt = np.linalg.svd(real.T @ R, full_matrices=False)
    sizes = np.maximum(sizes, 1e-17 * sizes[0])
    return Decomposition(sizes**2 / len(X), Vt.T, U.T @ (real.T @ target) / sizes)


class RowMoments:
    """Means over all the rows, since a few long ones can decide whether SGD is stable."""

    def __init__(self, X: Array, y: Array) -> None:
        self.h, self.basis, self.solution = decompose(X, y)
        self.rows: Array = X @ self.basis
        self.residual: Array = y - self.rows @ self.solution
        self.roots = np.sqrt(self.h)
        self._critical: dict[tuple[int, float], float] = {}

    def lengths(self, M: Array) -> Array:
        """aᵀMa for each row."""
        white = M * np.outer(self.roots, self.roots)
        size = np.abs(white).max() + 1e-300
        matrix = (white / size).astype(self._white.dtype)
        return size * np.concatenate([np.vecdot(U @ matrix, U) for U, _ in self._blocks()], dtype=float)  # type: ignore[no-any-return]

    def weighted(self, weights: Array) -> Array:
        """E[w·aaᵀ]. Weights that are not negative allow a symmetric product, at half the work, and E[aaᵀ] is known."""
        shift = min(weights.min(), 0)
        size = weights.max() - shift + 1e-300
        factors = np.sqrt((weights - shift) / size).astype(self._white.dtype)
        scaled = (U * factors[part, None] for U, part in self._blocks())
        total = sum((U.T @ U).astype(float) for U in scaled)
        return total * (size / len(weights)) * np.outer(self.roots, self.roots) + shift * np.diag(self.h)  # type: ignore[no-any-return]

    def noise(self, mean: Array, covariance: Array, with_residual: bool = True) -> Array:
        """E[aaᵀ(r − aᵀe)²] for an error e with this mean and covariance."""
        if len(self.h) > _FEW:
            misfit = self.residual - self.rows @ mean if with_residual else self.rows @ mean
            return self.weighted(misfit**2 + self.lengths(covariance))
        extended = np.append(mean, -1.0 if with_residual else 0.0)
        second = np.outer(extended, extended)
        second[:-1, :-1] += covariance
        return (self._fourth @ second.ravel()).reshape(covariance.shape)  # type: ignore[no-any-return]

    @cached_property
    def padded_rows(self) -> Array:
        """The rows as compiled loops take them."""
        return padded(self.rows)

    @cached_property
    def sandwich(self) -> Array:
        """The variance of each coordinate of the solution, if the rows are a sample."""
        return (self.residual**2 @ self.rows**2) / self.h**2 / len(self.residual) ** 2  # type: ignore[no-any-return]

    def critical_lam(self, m: int, momentum: float) -> float:
        """SGD's second moment stays bounded exactly when λ exceeds this."""
        if (m, momentum) not in self._critical:
            self._critical[m, momentum] = self._top_of_map(m, momentum) / (1 - momentum)
        return self._critical[m, momentum]

    def _top_of_map(self, m: int, beta: float) -> float:
        """Of C ↦ (E[aaᵀ aᵀCa]/m + W∘C)/(hⱼ + hₖ), which is symmetric in √(hⱼ + hₖ)·C."""
        from scipy.sparse.linalg import LinearOperator, eigsh  # slow to import

        h = self.h
        d = len(self.h)
        roots = np.sqrt(np.add.outer(h, h))
        W = ((1 - beta) / (1 + beta) - 1 / m) * np.outer(h, h) - beta * np.subtract.outer(h, h) ** 2 / (1 - beta**2)

        def image(vector: Array) -> Array:
            C = vector.reshape(d, d) / roots
            C = (C + C.T) / 2
            return ((self.noise(np.zeros(d), C, with_residual=False) / m + W * C) / roots / h[0]).ravel()  # type: ignore[no-any-return]

        if d <= 3:
            return float(h[0] * np.linalg.eigvalsh([image(unit) for unit in np.eye(d * d)])[-1])
        lengths = np.vecdot(self.rows, self.rows)
        longest = self.rows[np.argmax(lengths)]
        guess = np.diag(np.sqrt(h / h[0])) + np.outer(longest, longest) / lengths.max()
        operator = LinearOperator((d * d, d * d), image, dtype=float)
        return float(h[0] * eigsh(operator, 1, which="LA", v0=guess.ravel(), ncv=min(12, d * d - 1), tol=1e-4)[0][0])

    @cached_property
    def _white(self) -> Array:
        is_small = self.rows.size * len(self.h) <= _PRECISE
        return (self.rows / self.roots).astype(float if is_small else np.float32)

    @cached_property
    def _fourth(self) -> Array:
        """E[(a ⊗ a)(z ⊗ z)ᵀ], with z = (a, r)."""
        d = len(self.h)
        left, right = np.triu_indices(d + 1)
        total = np.zeros((len(left), len(left)))
        for part in _parts(len(self.rows), max(_BLOCK // len(left), 512)):
            z = np.vstack([self.rows[part].T, self.residual[part]])
            products = z[left] * z[right]
            total += products @ products.T
        place = np.empty((d + 1, d + 1), int)
        place[left, right] = place[right, left] = np.arange(len(left))
        return total[np.ix_(place[:-1, :-1].ravel(), place.ravel())] / len(self.rows)  # type: ignore[no-any-return]

    def _blocks(self) -> Iterator[tuple[Array, slice]]:
        return ((self._white[part], part) for part in _parts(len(self.rows), max(_BLOCK // len(self.h), 1024)))


def _parts(count: int, size: int) -> Iterator[slice]:
    return (slice(first, first + size) for first in range(0, count, size))
