"""A prox-linear step for a loss that is not quadratic, as a convex problem in one variable for each sample.

The move is Jᵀv/ridge, where the dual variables are the negative gradients vᵢ = −ℓ′(outputᵢ + (Kv)ᵢ, yᵢ),
and K = JJᵀ/ridge.
"""

import numpy as np

from itercast.algorithms.linear import times
from itercast.compiled import inline, inner, kernel
from itercast.compiled.elementary import sigmoid
from itercast.compiled.loops import add_multiple
from itercast.model.losses import CompiledLoss, LossShape
from itercast.support.checks import Array, UnconvergedError

_TOLERANCE = 1e-7  # This bounds the last sweep's change in the outputs, relative to the whole step's.
_MOST_SWEEPS = 200_000
_MOST_NEWTON_STEPS = 100
_LEAST_MOVE = 1e-5  # Newton's method stops at a smaller move, after which its error is about the square of that.


def dual_move(J: Array, output: Array, y: Array, ridge: float, loss: CompiledLoss) -> Array:
    """Return the prox-linear move for a built-in loss, for each trial."""
    m = y.shape[-1]
    if loss.shape.logistic:
        y = np.where(y > 0, 1.0, -1.0)
    K = (J @ J.mT / ridge).reshape(-1, m, m)
    duals = np.empty((len(K), m))
    if not _solve_all(K, output.reshape(-1, m).copy(), y.reshape(-1, m).copy(), loss.shape, duals):
        raise UnconvergedError(f"a prox-linear step with the {loss.name} loss did not converge: raise λ, or lower m")
    return times(J.mT, duals.reshape(y.shape)) / ridge


@kernel
def _solve_all(K: Array, output: Array, y: Array, loss: LossShape, duals: Array) -> bool:
    """Fill in each trial's dual variables, and return whether all of the solves converged."""
    converged = True
    for trial in range(len(K)):
        converged &= solve_duals(K[trial], output[trial], y[trial], loss, duals[trial])
    return converged


@inner
def solve_duals(K: Array, output: Array, y: Array, loss: LossShape, v: Array) -> bool:
    """Find the dual variables v by coordinate descent, and return whether that converged. This overwrites `output`."""
    for i in range(len(v)):
        v[i] = 0.0
    if not loss.logistic:  # Working with the residual keeps its digits, however small it gets.
        for i in range(len(v)):
            output[i] -= y[i]
    for _ in range(_MOST_SWEEPS):
        change = size = 0.0
        for i in range(len(v)):
            others = output[i] - K[i, i] * v[i]
            if loss.logistic:
                new = y[i] * _logistic_size(y[i] * others, K[i, i])
            else:
                new = capped_dual(-others, K[i, i], loss)
            if new != v[i]:
                add_multiple(new - v[i], K[i], output)
            change += K[i, i] * (new - v[i]) ** 2
            size += K[i, i] * new**2
            v[i] = new
        if not change > _TOLERANCE**2 * size:
            return True
    return False


@inline
def capped_dual(residual: float, gamma: float, loss: LossShape) -> float:
    """Return the v that solves v = −ℓ′(f + γv, y), for the squared, Huber's or the absolute loss."""
    v = residual / (loss.softness + gamma + 1e-300)
    return loss.cap if v > loss.cap else -loss.cap if v < -loss.cap else v


@inner
def _logistic_size(margin: float, gamma: float) -> float:
    """Return |v| for the logistic loss at the margin yf, by Newton's method in the new margin x = y(f + γv)."""
    x = _first_margin(margin, gamma)
    size = 0.0
    for _ in range(_MOST_NEWTON_STEPS):
        move, size = _newton_step(x, margin, gamma)
        x += move
        if not abs(move) > _LEAST_MOVE:
            break
    return size


@inner
def logistic_sizes(margins: Array, gamma: Array, sizes: Array) -> None:
    """Write |v| at many margins into `sizes`, taking Newton's steps side by side. Until the end, it holds x."""
    for n in range(len(sizes)):
        sizes[n] = _first_margin(margins[n], gamma[n])
    for _ in range(_MOST_NEWTON_STEPS):
        moving = 0
        for n in range(len(sizes)):
            move = _newton_step(sizes[n], margins[n], gamma[n])[0]
            sizes[n] += move
            moving += 1 if move * move > _LEAST_MOVE else 0
        if not moving:
            break
    for n in range(len(sizes)):
        sizes[n] = _newton_step(sizes[n], margins[n], gamma[n])[1]


@inline
def _first_margin(margin: float, gamma: float) -> float:
    """Return the possible new margin that is nearest to 0, from where Newton's method cannot overshoot."""
    return min(max(0.0, margin), margin + gamma)


@inline
def _newton_step(x: float, margin: float, gamma: float) -> tuple[float, float]:
    """Return Newton's move of the new margin x, and |v| after that move."""
    size = sigmoid(-x)
    slope = size * (1 - size)
    move = (margin + gamma * size - x) / (1 + gamma * slope)
    return move, size - slope * move
