"""The stochastic prox-linear step."""

from collections.abc import Iterator

import numpy as np

from itercast.algorithms.sensing import Batch, times
from itercast.model.checks import Array


def step(mu: Array, nu: Array, batches: Iterator[Batch], lam: float) -> tuple[Array, Array]:
    """Add to θ = (μ, ν) the Δ that minimises ‖r − AΔ‖² + λm‖Δ‖².

    Here G = Xμ, G̃ = Zν, r = y − G∘G̃ and A = [diag(G̃)X | diag(G)Z]. The smaller of the two systems is solved.
    """
    X, Z, y = next(batches)
    m, d = X.shape[-2:]
    G, Gt = times(X, mu), times(Z, nu)
    r = y - G * Gt
    if m < d + Z.shape[-1]:
        AAt = _outer(Gt) * (X @ X.mT) + _outer(G) * (Z @ Z.mT)
        v = _ridge(AAt, r, lam * m)
        return mu + times(X.mT, Gt * v), nu + times(Z.mT, G * v)
    A = np.concatenate([Gt[..., None] * X, G[..., None] * Z], axis=-1)
    # A(μ, −ν) = 0, and Δ has no part that way. Lifting the direction keeps a tiny λ from amplifying rounding.
    AtA = A.mT @ A + m * _outer(np.concatenate([mu, -nu], axis=-1))
    delta = _ridge(AtA, times(A.mT, r), lam * m)
    return mu + delta[..., :d], nu + delta[..., d:]


def _outer(x: Array) -> Array:
    return x[..., :, None] * x[..., None, :]


def _ridge(gram: Array, target: Array, penalty: float) -> Array:
    np.einsum("...ii->...i", gram)[...] += penalty
    return np.linalg.solve(gram, target[..., None])[..., 0]
