"""Linear algebra on arrays whose leading axes are separate trials."""

import numpy as np

from itercast.support.checks import Array


def times(matrix: Array, vector: Array) -> Array:
    """Mv."""
    return (matrix @ vector[..., None])[..., 0]


def ridge_move(A: Array, r: Array, ridge: float, idle: Array | None = None) -> Array:
    """The Δ that minimises ‖r − AΔ‖² + ridge·‖Δ‖², by the smaller of the two systems.

    idle: a direction that A sends to zero. Δ has no part that way, and lifting it keeps rounding from growing there.
    """
    m, width = A.shape[-2:]
    if m < width:
        return times(A.mT, ridge_solve(A @ A.mT, r, ridge))
    gram = A.mT @ A
    if idle is not None:
        gram += m * idle[..., None] * idle[..., None, :]
    return ridge_solve(gram, times(A.mT, r), ridge)


def ridge_solve(gram: Array, target: Array, ridge: float) -> Array:
    """(gram + ridge·I)⁻¹ target. It overwrites `gram`. A singular system gives NaN."""
    from scipy.linalg.lapack import dposv  # slow to import, and small batches do without it

    np.einsum("...ii->...i", gram)[...] += ridge
    out = np.empty_like(target)
    for trial in np.ndindex(target.shape[:-1]):
        _, solution, failed = dposv(gram[trial].T, target[trial], lower=True, overwrite_a=True)
        out[trial] = np.nan if failed else solution
    return out
