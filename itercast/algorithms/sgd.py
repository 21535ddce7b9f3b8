"""The step of minibatch gradient descent."""

from collections.abc import Iterator

from itercast.algorithms.sensing import Batch, times
from itercast.model.checks import Array


def step(mu: Array, nu: Array, batches: Iterator[Batch], lam: float) -> tuple[Array, Array]:
    """θ⁺ = θ + Aᵀr/(λm), in the notation of the prox-linear step."""
    X, Z, y = next(batches)
    G, Gt = times(X, mu), times(Z, nu)
    v = (y - G * Gt) / (lam * y.shape[-1])
    return mu + times(X.mT, Gt * v), nu + times(Z.mT, G * v)
