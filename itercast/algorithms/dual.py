"""A prox-linear step for a loss that is not quadratic, as a convex problem in one variable for each sample.

The move is Jᵀv/ridge, where each pull vᵢ = −ℓ′(outputᵢ + (Kv)ᵢ, yᵢ) and K = JJᵀ/ridge.
"""

import math

import numpy as np

from itercast.algorithms.linear import times
from itercast.compiled import inline, inner, kernel
from itercast.compiled.loops import add_multiple
from itercast.model.losses import Loss, LossShape
from itercast.support.checks import Array, UnconvergedError

_TOLERANCE = 1e-7  # on the last sweep's change in the outputs, over all that the step changes them
_MOST_SWEEPS = 200_000


def dual_move(J: Array, output: Array, y: Array, ridge: float, loss: Loss) -> Array:
    m = y.shape[-1]
    K = (J @ J.mT / ridge).reshape(-1, m, m)
    pulls = np.empty((len(K), m))
    if not _solve_all(K, output.reshape(-1, m).copy(), y.reshape(-1, m).copy(), loss.shape, pulls):
        raise UnconvergedError(f"a prox-linear step with the {loss.name} loss did not converge: raise λ, or lower m")
    return times(J.mT, pulls.reshape(y.shape)) / ridge


@kernel
def _solve_all(K: Array, output: Array, y: Array, loss: LossShape, pulls: Array) -> bool:
    converged = True
    for trial in range(len(K)):
        converged &= solve_pulls(K[trial], output[trial], y[trial], loss, pulls[trial])
    return converged


@inner
def solve_pulls(K: Array, output: Array, y: Array, loss: LossShape, v: Array) -> bool:
    """By coordinate descent. It overwrites `output`, and returns whether it converged. An overflow gives NaN."""
    for i in range(len(v)):
        v[i] = 0.0
    if not loss.logistic:  # the residual keeps its digits however small it gets
        for i in range(len(v)):
            output[i] -= y[i]
    for _ in range(_MOST_SWEEPS):
        change = size = 0.0
        for i in range(len(v)):
            others = output[i] - K[i, i] * v[i]
            new = logistic_pull(others, y[i], K[i, i]) if loss.logistic else capped_pull(-others, K[i, i], loss)
            if new != v[i]:
                add_multiple(new - v[i], K[i], output)
            change += K[i, i] * (new - v[i]) ** 2
            size += K[i, i] * new**2
            v[i] = new
        if not change > _TOLERANCE**2 * size:
            return True
    return False


@inline
def capped_pull(residual: float, gamma: float, loss: LossShape) -> float:
    """The v that solves v = −ℓ′(f + γv, y), for the squared, Huber's or the absolute loss."""
    v = residual / (loss.softness + gamma + 1e-300)
    return loss.cap if v > loss.cap else -loss.cap if v < -loss.cap else v


@inner
def logistic_pull(output: float, y: float, gamma: float) -> float:
    """The same for the logistic loss, by Newton's method in the margin x = y(f + γv).

    It starts at the point nearest to the inflection, from where it cannot overshoot.
    """
    margin = y * output
    x = min(max(0.0, margin), margin + gamma)
    chance = 0.0
    for _ in range(100):
        chance = 1 / (1 + math.exp(x))
        slope = chance * (1 - chance)
        move = (margin + gamma * chance - x) / (1 + gamma * slope)
        x += move
        chance -= slope * move
        if not abs(move) > 1e-5:
            break
    return y * chance
