"""The stochastic prox-linear step."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from itercast.algorithms import small_batches
from itercast.algorithms.sensing import Batch, ridge_solve, times
from itercast.algorithms.small_batches import Side
from itercast.model.checks import Array


def step(mu: Array, nu: Array, batches: Iterator[Batch], lam: float) -> tuple[Array, Array]:
    """Add to θ = (μ, ν) the Δ that minimises ‖r − AΔ‖² + λm‖Δ‖².

    Here G = Xμ, G̃ = Zν, r = y − G∘G̃ and A = [diag(G̃)X | diag(G)Z]. The smaller of the two systems is solved.
    """
    X, Z, y = next(batches)
    trials, m, d, dt = y.shape[:-1], y.shape[-1], mu.shape[-1], nu.shape[-1]
    shapes = mu.shape, nu.shape, X.shape, Z.shape
    if shapes != ((*trials, d), (*trials, dt), (*y.shape, d), (*y.shape, dt)):  # the kernel checks no bounds
        raise ValueError(f"the shapes {shapes} of μ, ν, X and Z do not fit each other and y's {y.shape}")
    if small_batches.suits(m, d + dt):
        return _small_steps(mu, nu, as_side(X), as_side(Z), y, np.array([lam]), m)[:2]
    return _large_step(mu, nu, X, Z, y, lam * m)


def steps(mu: Array, nu: Array, x: Side, z: Side, y: Array, lams: Array, m: int) -> tuple[Array, Array, bool]:
    """One step for each λ, on m rows each. A short last batch keeps the penalty λm, so all rows count alike.

    Returns μ, ν and whether the rows are known to be tame, as `small_batches.run` says.
    """
    if small_batches.suits(m, len(mu) + len(nu)):
        return _small_steps(mu, nu, x, z, y, lams, m)
    for t, lam in enumerate(lams):
        part = slice(t * m, (t + 1) * m)
        X, Z = (array[rows[part]] * scale for array, rows, scale in (x, z))
        mu, nu = _large_step(mu, nu, X, Z, y[part], lam * m)
    return mu, nu, False


def as_side(X: Array) -> Side:
    """All the rows, as they are."""
    X = np.ascontiguousarray(X, float).reshape(-1, X.shape[-1])
    return X, *_unchanged(*X.shape)


@lru_cache(4)
def _unchanged(count: int, d: int) -> tuple[Array, Array]:
    return np.arange(count), np.ones(d)


def _small_steps(mu: Array, nu: Array, x: Side, z: Side, y: Array, lams: Array, m: int) -> tuple[Array, Array, bool]:
    mu, nu, d, dt = np.array(mu, float, order="C"), np.array(nu, float, order="C"), mu.shape[-1], nu.shape[-1]
    y, work = np.ascontiguousarray(y, float).ravel(), np.empty(small_batches.work_shape(m, d + dt))
    return mu, nu, small_batches.run(mu.reshape(-1, d), nu.reshape(-1, dt), x, z, y, lams, m, work)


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
