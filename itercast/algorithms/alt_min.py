"""The step of alternating minimisation."""

from collections.abc import Iterator

from itercast.algorithms.sensing import Batch, ridge_solve, times
from itercast.model.checks import Array


def step(mu: Array, nu: Array, batches: Iterator[Batch], lam: float) -> tuple[Array, Array]:
    """Least squares for μ with ν held, then for ν with the new μ held, each on its own batch. There is no λ."""
    X, Z, y = next(batches)
    mu = _least_squares(times(Z, nu)[..., None] * X, y, mu)
    X, Z, y = next(batches)
    return mu, _least_squares(times(X, mu)[..., None] * Z, y, nu)


def _least_squares(A: Array, y: Array, guess: Array) -> Array:
    """Solved for the change from `guess`, so that a noiseless run converges to rounding."""
    return guess + ridge_solve(A.mT @ A, times(A.mT, y - times(A, guess)), 0.0)
