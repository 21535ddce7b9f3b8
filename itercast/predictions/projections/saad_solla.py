"""The means of SGD on a committee of erf units, in the closed forms of Saad and Solla (1995).

They need no quadrature, and so stay exact for any numbers of units. Their link is erf(x/√2), so the functions here work
on the covariance C of the scaled projections x = √2·steepness·(u★, u).
"""

import math

from itercast.compiled import inner
from itercast.compiled.matrices import add_outer_product, add_product, set_diagonal
from itercast.predictions.projections.order_parameters import DRIFT, NOISE
from itercast.problems.links import ScaledErf
from itercast.support.checks import Array


@inner
def fill_erf_means(link: ScaledErf, noise: float, M: Array, total: Array, squares: Array, means: Array) -> float:
    """Fill in the drift on z and the gradient's covariance for the squared loss. Return the squared error."""
    truths, width = M.shape
    size = truths + width
    to_projections, product, C = squares[0], squares[1], squares[2]
    set_diagonal(1.0, to_projections)
    for a in range(width):
        for b in range(truths):
            to_projections[truths + a, b] = M[b, a]
    set_diagonal(0.0, product)
    add_product(2 * link.steepness**2, to_projections, total, product)
    set_diagonal(0.0, C)
    add_outer_product(1.0, product, to_projections, C)

    squared_slope = 4 / math.pi * (link.height * link.steepness) ** 2  # This is the link's, at 0.
    drift = product[:width]
    set_diagonal(0.0, drift)
    for i in range(truths, size):
        for c in range(size):  # By Stein's lemma, unit c adds E[g′ᵢg′c] on its own projection and E[g″ᵢgc] on unit i's.
            sign = 1.0 if c < truths else -1.0
            term = sign * squared_slope / math.sqrt((1 + C[i, i]) * (1 + C[c, c]) - C[i, c] ** 2)
            drift[i - truths, c] += term
            drift[i - truths, i] -= term * C[i, c] / (1 + C[i, i])
    set_diagonal(0.0, means[DRIFT])
    add_product(1.0, drift, to_projections, means[DRIFT])

    for i in range(truths, size):
        for j in range(truths, i + 1):
            determinant = _tilt(C, size, i, j, product)
            residual = noise + link.height**2 * _squared_error(product, truths, size)
            entry = squared_slope * residual / math.sqrt(determinant)
            means[NOISE, i - truths, j - truths] = means[NOISE, j - truths, i - truths] = entry
    return link.height**2 * _squared_error(C, truths, size)


@inner
def _tilt(C: Array, size: int, i: int, j: int, out: Array) -> float:
    """Fill in the covariance of x under the weight exp(−(xᵢ² + xⱼ²)/2). Return the inverse square of its mean."""
    ii, ij, jj = 1 + C[i, i], C[i, j], 1 + C[j, j]
    determinant = ii * jj - ij**2
    for a in range(size):
        on_i = (jj * C[a, i] - ij * C[a, j]) / determinant
        on_j = (ii * C[a, j] - ij * C[a, i]) / determinant
        for b in range(a + 1):
            out[a, b] = C[a, b] - on_i * C[i, b] - on_j * C[j, b]
    return float(determinant)


@inner
def _squared_error(C: Array, truths: int, size: int) -> float:
    """Return the mean squared difference between the true units' sum and the others', from C's lower triangle."""
    error = 0.0
    for a in range(size):
        for b in range(a + 1):
            weight = 1.0 if a == b else -2.0 if b < truths <= a else 2.0
            error += weight * math.asin(C[a, b] / math.sqrt((1 + C[a, a]) * (1 + C[b, b])))
    return 0.0 if error < 0 else 2 / math.pi * error
