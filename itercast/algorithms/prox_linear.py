"""The stochastic prox-linear step."""

from collections.abc import Iterator

import numpy as np

from itercast.algorithms import small_batches
from itercast.algorithms.sensing import Batch, ridge_solve, times
from itercast.model.checks import Array

_SMALL = 64  # the largest batch on which the compiled step beats BLAS


def step(mu: Array, nu: Array, batches: Iterator[Batch], lam: float) -> tuple[Array, Array]:
    """Add to θ = (μ, ν) the Δ that minimises ‖r − AΔ‖² + λm‖Δ‖².

    Here G = Xμ, G̃ = Zν, r = y − G∘G̃ and A = [diag(G̃)X | diag(G)Z]. The smaller of the two systems is solved.
    """
    batch = next(batches)
    return steps(mu, nu, batch, np.array([lam]), batch.y.shape[-1])


def steps(mu: Array, nu: Array, rows: Batch, lams: Array, m: int) -> tuple[Array, Array]:
    """One step for each λ, on m rows each. A short last batch keeps the penalty λm, so all rows count alike."""
    if m <= _SMALL and m < mu.shape[-1] + nu.shape[-1]:
        mu, nu = np.array(mu, float, order="C"), np.array(nu, float, order="C")
        flat = [np.ascontiguousarray(x, float).reshape(-1, *x.shape[mu.ndim - 1 :]) for x in (mu, nu, *rows)]
        small_batches.run(flat[0], flat[1], flat[2], flat[3], flat[4], lams, m, np.empty((m + 3, m)))
        return mu, nu
    for t, lam in enumerate(lams):
        part = slice(t * m, (t + 1) * m)
        mu, nu = _large_step(mu, nu, rows.X[..., part, :], rows.Z[..., part, :], rows.y[..., part], lam * m)
    return mu, nu


def _large_step(mu: Array, nu: Array, X: Array, Z: Array, y: Array, ridge: float) -> tuple[Array, Array]:
    m, d = X.shape[-2:]
    G, Gt = times(X, mu), times(Z, nu)
    r, A = y - G * Gt, np.empty((*y.shape, d + Z.shape[-1]))
    np.multiply(Gt[..., None], X, out=A[..., :d])
    np.multiply(G[..., None], Z, out=A[..., d:])
    if m < A.shape[-1]:
        delta = times(A.mT, ridge_solve(A @ A.mT, r, ridge))
    else:
        # A(μ, −ν) = 0, and Δ has no part that way. Lifting the direction keeps a tiny λ from amplifying rounding.
        idle, gram = np.concatenate([mu, -nu], axis=-1), A.mT @ A
        gram += m * idle[..., None] * idle[..., None, :]
        delta = ridge_solve(gram, times(A.mT, r), ridge)
    return mu + delta[..., :d], nu + delta[..., d:]
