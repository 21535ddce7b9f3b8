"""Prox-linear steps for y = ⟨x, μ⟩⟨z, ν⟩, by whichever route is quickest for their size."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from itercast.algorithms import small_batches
from itercast.algorithms.linear import ridge_move, times
from itercast.algorithms.small_batches import ScaledRows
from itercast.support.checks import Array


class Batch(NamedTuple):
    """A batch of m samples, in which X is (…, m, d), Z is (…, m, d̃) and y is (…, m)."""

    X: Array
    Z: Array
    y: Array

    def part(self, rows: slice) -> "Batch":
        """Return the batch of these rows alone."""
        return Batch(self.X[rows], self.Z[rows], self.y[rows])


class Stepped(NamedTuple):
    """The iterate after some steps."""

    theta: Array
    rows_may_hold_outlier: bool  # It is false only if no scaled entry of the rows exceeded `small_batches.FAR`.


def step(theta: Array, X: Array, Z: Array, y: Array, lam: float) -> Array:
    """Add to θ = (μ, ν) the Δ that minimises ‖r − AΔ‖² + λm‖Δ‖². Leading axes are separate trials.

    Here G = Xμ, G̃ = Zν, r = y − G∘G̃ and A = [diag(G̃)X | diag(G)Z].
    """
    m = y.shape[-1]
    width = X.shape[-1] + Z.shape[-1]
    if not (X.shape[:-1] == Z.shape[:-1] == y.shape and theta.shape == (*y.shape[:-1], width)):
        raise ValueError(f"the shapes {theta.shape, X.shape, Z.shape} of θ, X and Z do not fit y's {y.shape}")
    if small_batches.suits(m, width):  # The shapes were checked above, since the kernel checks no bounds.
        return _small_steps(theta, as_scaled_rows(X), as_scaled_rows(Z), y, np.array([lam]), m).theta
    return _large_step(theta, X, Z, y, lam * m)


def steps(theta: Array, x: ScaledRows, z: ScaledRows, y: Array, lams: Array, m: int) -> Stepped:
    """Take one step for each λ, on m rows each. A short last batch keeps the penalty λm, so rows weigh the same."""
    if small_batches.suits(m, len(theta)):
        return _small_steps(theta, x, z, y, lams, m)
    for t, lam in enumerate(lams):
        part = slice(t * m, (t + 1) * m)
        X, Z = (array[rows[part]] * scale for array, rows, scale in (x, z))
        theta = _large_step(theta, X, Z, y[part], lam * m)
    return Stepped(theta, rows_may_hold_outlier=True)


def as_scaled_rows(X: Array) -> ScaledRows:
    """Return all the rows of X, unscaled, in the form that the compiled steps take."""
    X = np.ascontiguousarray(X, float).reshape(-1, X.shape[-1])
    return X, *_every_row_unscaled(*X.shape)


@lru_cache(4)
def _every_row_unscaled(count: int, d: int) -> tuple[Array, Array]:
    """Return the row numbers and the column scales that leave a matrix as it is."""
    return np.arange(count), np.ones(d)


def _small_steps(theta: Array, x: ScaledRows, z: ScaledRows, y: Array, lams: Array, m: int) -> Stepped:
    """Take the steps in compiled code, which is quicker than BLAS on small batches."""
    theta = np.array(theta, float, order="C")
    width = theta.shape[-1]
    work = np.empty(small_batches.work_shape(m, width))
    all_near = small_batches.run(theta.reshape(-1, width), x, z, np.ascontiguousarray(y, float).ravel(), lams, m, work)
    return Stepped(theta, not all_near)


def _large_step(theta: Array, X: Array, Z: Array, y: Array, ridge: float) -> Array:
    """Take one step by forming the Jacobian and calling BLAS."""
    d = X.shape[-1]
    mu, nu = theta[..., :d], theta[..., d:]
    G, Gt = times(X, mu), times(Z, nu)
    A = np.empty((*y.shape, theta.shape[-1]))
    np.multiply(Gt[..., None], X, out=A[..., :d])
    np.multiply(G[..., None], Z, out=A[..., d:])
    return theta + ridge_move(A, y - G * Gt, ridge, null_direction=np.concatenate([mu, -nu], axis=-1))
