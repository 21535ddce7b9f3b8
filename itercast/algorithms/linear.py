"""Linear algebra on arrays whose leading axes are separate trials."""

import numpy as np

from itercast.support.checks import Array


def times(matrix: Array, vector: Array) -> Array:
    """Return the product of the matrix and the vector."""
    return (matrix @ vector[..., None])[..., 0]


def ridge_move(A: Array, r: Array, ridge: float, null_direction: Array | None = None) -> Array:
    """Return the Δ that minimises ‖r − AΔ‖² + ridge·‖Δ‖², by solving the smaller of the primal and dual systems.

    null_direction: a vector that A sends to zero. Δ has no part along it, so it can be given a large eigenvalue, which
        keeps rounding errors from growing there.
    """
    m, width = A.shape[-2:]
    if m < width:
        return times(A.mT, ridge_solve(A @ A.mT, r, ridge))
    gram = A.mT @ A
    if null_direction is not None:
        gram += m * null_direction[..., None] * null_direction[..., None, :]
    return ridge_solve(gram, times(A.mT, r), ridge)


def ridge_solve(gram: Array, target: Array, ridge: float) -> Array:
    """Return (gram + ridge·I)⁻¹·target. This overwrites `gram`. A singular system gives NaN."""
    from scipy.linalg.lapack import dposv  # This is slow to import, and small batches do without it.

    np.einsum("...ii->...i", gram)[...] += ridge
    out = np.empty_like(target)
    for trial in np.ndindex(target.shape[:-1]):
        _, solution, failed = dposv(gram[trial].T, target[trial], lower=True, overwrite_a=True)
        out[trial] = np.nan if failed else solution
    return out
