"""Solve the scalar equation that normalises the plays of FTPL and FTCL."""

import numpy as np

from itercast.compiled import inner, kernel
from itercast.support.checks import Array


def resolvent_power(distance: Array, weight: Array, q: int, power: float) -> Array:
    """Return (gap/(gap + distance))^power, for the gap > 0 at which Σ weight·(gap + distance)^(−q) = 1.

    The sum is along the last axis.
    """
    out = np.empty(distance.shape)
    n = distance.shape[-1]
    _fill_powers(distance.reshape(-1, n), weight.reshape(-1, n), q, float(power), out.reshape(-1, n))
    return out


@kernel
def _fill_powers(distances: Array, weights: Array, q: int, power: float, out: Array) -> None:
    """Write `resolvent_power` of each row into `out`."""
    for row in range(len(out)):
        gap = _solve_for_gap(distances[row], weights[row], q)
        for i in range(out.shape[1]):
            out[row, i] = (gap / (gap + distances[row, i])) ** power


@inner
def _solve_for_gap(distance: Array, weight: Array, q: int) -> float:
    """Return the gap at which f = Σ weight·(gap + distance)^(−q) is 1.

    This is Newton's method on f^(−1/q), which is concave and nearly straight, so it climbs to the root from below.
    """
    gap = 1e-150
    for i in range(len(weight)):
        gap = max(gap, weight[i] ** (1 / q) - distance[i])  # No single term may exceed 1.
    for _ in range(200):
        f = slope = 0.0
        for i in range(len(weight)):
            term = weight[i] / (gap + distance[i]) ** q if weight[i] else 0.0
            f = f + term
            slope = slope + term / (gap + distance[i])
        if f - 1 <= 1e-13 * q:
            return gap
        gap += (f ** (1 / q) - 1) * f / slope
    raise ValueError("the search for the gap did not converge")
