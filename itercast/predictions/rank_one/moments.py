"""The moments M(a, b, k) = E[g²ᵃ g̃²ᵇ / Dᵏ] with D = 1 + pg² + qg̃², and the equations that fix p and q.

    M(a, b, k) = (2a − 1)!! (2b − 1)!! / (k − 1)! · ∫ t^(k−1) e^(−t) (1 + 2pt)^(−a−½) (1 + 2qt)^(−b−½) dt

The integral is a trapezoid sum in u, where t = exp(u − e^(−u))/S and S ≥ 1 + 2max(p, q). Nodes that ignore S would be
silently wrong at large p or q.
"""

import math
from typing import NamedTuple

import numpy as np

from itercast.algorithms.transforms import Numbers
from itercast.compiled import inline, inner, reducing
from itercast.support.checks import Array

_SPACING = 0.2
_LOWEST = -3.6
_MOST_NODES = 4096  # This is enough for any S below the largest double.
_VECTOR_LENGTH = 8  # The number of nodes is a multiple of this, so that a vectorised loop leaves none over.
_TOLERANCE = 1e-11


class Moments(NamedTuple):
    """The ten moments that the recursion needs, named Mabk, and the point they were taken at."""

    p: float
    q: float
    M101: float
    M011: float
    M111: float
    M102: float
    M012: float
    M112: float
    M202: float
    M022: float
    M212: float
    M122: float


class Quadrature(NamedTuple):
    """The quadrature rule of the last solve, and its result, which the next solve starts from."""

    nodes: Array  # Its two rows are t and its weight.
    scale: Array  # These are the S that the nodes were placed for, and their number.
    last: Array  # These are the last `Moments`.


def quadrature() -> Quadrature:
    """Allocate a rule that has not been used yet."""
    return Quadrature(np.empty((2, _MOST_NODES)), np.zeros(2), np.full(len(Moments._fields), np.nan))


@inner
def place_nodes(p: float, q: float, rule: Quadrature) -> int:
    """Make the nodes suit p and q, unless they already do. Return their number."""
    S = 1 + 2 * max(p, q)
    if S < 1e300 and not S <= rule.scale[0] < 3 * S:
        S *= 1.5
        rule.scale[0] = S
        rule.scale[1] = _VECTOR_LENGTH * math.ceil((math.log(50 * S) + 0.4 - _LOWEST) / _SPACING / _VECTOR_LENGTH)
        for i in range(int(rule.scale[1])):
            u = _LOWEST + _SPACING * i
            t = math.exp(u - math.exp(-u)) / S
            rule.nodes[0, i] = t
            rule.nodes[1, i] = _SPACING * (1 + math.exp(-u)) * t * math.exp(-t)
    return int(rule.scale[1])


@inline
def integrand(t: float, weight: float, p: Numbers, q: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """Return the weighted integrand of M(0, 0, 1), and the factors that raise a and b by one."""
    a, b = 1 + 2 * p * t, 1 + 2 * q * t
    both = 1 / (a * b)
    return weight * np.sqrt(both), both * b, both * a


@reducing
def moments(p: float, q: float, rule: Quadrature) -> Moments:
    """Return the ten moments at p and q, from one pass over the nodes."""
    m101 = m011 = m111 = m102 = m012 = m112 = m202 = m022 = m212 = m122 = 0.0
    for i in range(place_nodes(p, q, rule)):
        t = rule.nodes[0, i]
        base, x, y = integrand(t, rule.nodes[1, i], p, q)
        wx = base * x
        wy = base * y
        wxy = wx * y
        m101 += wx
        m011 += wy
        m111 += wxy
        m102 += t * wx
        m012 += t * wy
        m112 += t * wxy
        m202 += 3 * t * x * wx
        m022 += 3 * t * y * wy
        m212 += 3 * t * x * wxy
        m122 += 3 * t * y * wxy
    return Moments(p, q, m101, m011, m111, m102, m012, m112, m202, m022, m212, m122)


@inner
def resolvents(a: float, b: float, ratio_p: float, ratio_q: float, rule: Quadrature) -> Moments:
    """Solve p(a + M101) = ratio_p and q(b + M011) = ratio_q, and return the moments there, or NaN on a failure.

    Newton's method starts from the last root, whose moments are at hand, so its first step is free.
    """
    x = rule.last
    M = Moments(x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8], x[9], x[10], x[11])
    least_p, least_q = ratio_p / (a + 1), ratio_q / (b + 1)  # These bounds hold because M101 and M011 are below 1.
    if not M.M111 > 0:
        M = moments(least_p, least_q, rule)
    for _ in range(1000):
        gap_p, gap_q = ratio_p - M.p * (a + M.M101), ratio_q - M.q * (b + M.M011)
        dp, dq = linearised(a, b, M, gap_p, gap_q)
        at_rounding = abs(gap_p) <= 1e-14 * ratio_p and abs(gap_q) <= 1e-14 * ratio_q
        if at_rounding or (abs(dp) <= _TOLERANCE * M.p and abs(dq) <= _TOLERANCE * M.q):
            for i in range(len(M)):
                x[i] = M[i]
            return M
        if math.isnan(dp + dq):
            break
        M = moments(max(_newton_step(M.p, dp), least_p), max(_newton_step(M.q, dq), least_q), rule)
    return moments(np.nan, np.nan, rule)


@inline
def linearised(a: float, b: float, M: Moments, x: float, y: float) -> tuple[float, float]:
    """Solve a linear system with the Jacobian of the equations in `resolvents`, for the right-hand side (x, y).

    M101 − pM202 is written as M102 + qM112, which cannot cancel.
    """
    own_p = a + M.M102
    own_q = b + M.M012
    pc = M.p * M.M112
    qc = M.q * M.M112
    inverse = 1 / (own_p * own_q + own_p * pc + own_q * qc)
    return ((own_q + pc) * x + pc * y) * inverse, (qc * x + (own_p + qc) * y) * inverse


@inline
def _newton_step(x: float, dx: float) -> float:
    """Return x after Newton's step dx. A step down is taken in 1/x, so that it cannot pass zero or the root."""
    return x + dx if dx >= 0 else x * x / (x - dx)
