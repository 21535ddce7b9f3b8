"""The convex problem inside a prox-linear step, for any loss."""

import numpy as np

from itercast.algorithms.dual import dual_move
from itercast.algorithms.linear import ridge_move, times
from itercast.model.losses import CompiledLoss, Loss, Squared
from itercast.support.checks import Array, UnconvergedError

_TOLERANCE = 1e-6  # This is the accuracy of the new outputs, relative to how far the step moves them.
_MOST_ITERATIONS = 20_000
_RELAXATION = 1.6  # Over-relaxation by 1.5 to 1.8 is the usual choice for Douglas–Rachford splitting.


def proximal_move(J: Array, output: Array, y: Array, weights: Array | None, lam: float, loss: Loss) -> Array:
    """Return the Δ that minimises the weighted mean of ℓ(output + JΔ, y), plus (λ/2)‖Δ‖².

    J has one row for each output of each sample. Any leading axes are separate trials.
    """
    sample_axis = J.ndim - 2
    ridge = lam * output.shape[sample_axis]
    if type(loss) is Squared:
        residual = (y - output).reshape(J.shape[:-1])
        if weights is None:
            return ridge_move(J, residual, ridge)
        roots = np.broadcast_to(np.sqrt(weights), output.shape).reshape(residual.shape)
        return ridge_move(roots[..., None] * J, roots * residual, ridge)
    if isinstance(loss, CompiledLoss) and weights is None:
        return dual_move(J, output.reshape(J.shape[:-1]), y.reshape(J.shape[:-1]), ridge, loss)
    return _split_move(J, output, y, 1.0 if weights is None else weights, ridge, loss)


def _split_move(J: Array, output: Array, y: Array, weights: Array | float, ridge: float, loss: Loss) -> Array:
    """Find the move by Douglas–Rachford splitting, which needs only the loss's proximal map.

    The move is Jᵀv/ridge, and the new outputs are output + Kv, where K = JJᵀ/ridge. The splitting alternates between
    the loss and this quadratic constraint. Each sample's step length is its own diagonal entry of K.
    """
    flat = J.shape[:-1]
    K = J @ J.mT / ridge
    diagonal = np.einsum("...ii->...i", K).reshape(output.shape)
    output_axes = tuple(range(len(flat), output.ndim))
    step = diagonal.mean(axis=output_axes, keepdims=True) + 1e-12 * diagonal.max() + 1e-300
    resolvent = np.linalg.inv(K + np.broadcast_to(step, output.shape).reshape(flat)[..., None] * np.eye(flat[-1]))
    point = output
    for _ in range(_MOST_ITERATIONS):
        by_loss = loss.prox(point, y, weights * step)
        v = times(resolvent, (2 * by_loss - point - output).reshape(flat))
        change = times(K, v)
        gap = output + change.reshape(output.shape) - by_loss
        allowed = _TOLERANCE * np.linalg.norm(change, axis=-1) + 1e-14 * np.abs(output).reshape(flat).sum(axis=-1)
        if not np.any(np.linalg.norm(gap.reshape(flat), axis=-1) > allowed):
            return times(J.mT, v) / ridge
        point = point + _RELAXATION * gap
    raise UnconvergedError(f"a prox-linear step with the {loss.name} loss did not converge: raise λ, or lower m")
