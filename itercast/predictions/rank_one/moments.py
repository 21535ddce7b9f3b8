"""The moments M(a, b, k) = E[g²ᵃ g̃²ᵇ / Dᵏ] with D = 1 + pg² + qg̃², and the equations that fix p and q.

    M(a, b, k) = (2a − 1)!! (2b − 1)!! / (k − 1)! · ∫ t^(k−1) e^(−t) (1 + 2pt)^(−a−½) (1 + 2qt)^(−b−½) dt

The integral is a trapezoid sum in u, where t = exp(u − e^(−u))/S and S ≥ 1 + 2max(p, q). Nodes that ignore S would be
silently wrong at large p or q.
"""

import math
from typing import NamedTuple

import numpy as np

from itercast.compiled import inline, inner
from itercast.compiled.lanes import WIDTH, Lanes, Rows, aligned, as_rows, broadcast, lane, total
from itercast.support.checks import Array

_SPACING = 0.2
_LOWEST = -3.6
_MOST_ROWS = 512  # of nodes: enough for any S below the largest double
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
    """What one solve leaves for the next."""

    nodes: Array  # t and its weight
    scale: Array  # the S that they were made for, and how many rows of lanes they fill
    last: Array  # the last Moments


def quadrature() -> Quadrature:
    return Quadrature(aligned(2, _MOST_ROWS), np.zeros(2), np.full(len(Moments._fields), np.nan))


@inner
def place_nodes(p: float, q: float, rule: Quadrature) -> int:
    """Make the nodes suit p and q, unless they already do. Returns the number of rows."""
    S = 1 + 2 * max(p, q)
    if S < 1e300 and not S <= rule.scale[0] < 3 * S:
        S *= 1.5
        rule.scale[0] = S
        rule.scale[1] = math.ceil((math.log(50 * S) + 0.4 - _LOWEST) / _SPACING / WIDTH)
        for i in range(int(rule.scale[1]) * WIDTH):
            u = _LOWEST + _SPACING * i
            t = math.exp(u - math.exp(-u)) / S
            rule.nodes[0, i // WIDTH, i % WIDTH] = t
            rule.nodes[1, i // WIDTH, i % WIDTH] = _SPACING * (1 + math.exp(-u)) * t * math.exp(-t)
    return int(rule.scale[1])


@inline
def integrand(t: Lanes, weight: Lanes, p: Lanes, q: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The weighted integrand of M(0, 0, 1), and the factors that raise a and b by one."""
    a, b = 1 + 2 * p * t, 1 + 2 * q * t
    both = 1 / (a * b)
    return weight * np.sqrt(both), both * b, both * a


@inner
def moments(p: float, q: float, rule: Quadrature) -> Moments:
    nodes = as_rows(rule.nodes)
    m101 = m011 = m111 = m102 = m012 = m112 = m202 = m022 = m212 = m122 = broadcast(0.0)
    for i in range(place_nodes(p, q, rule)):
        t = nodes[0, i]
        base, x, y = integrand(t, nodes[1, i], p, q)
        wx = base * x
        wy = base * y
        wxy = base * x * y
        m101 = m101 + wx
        m011 = m011 + wy
        m111 = m111 + wxy
        m102 = m102 + t * wx
        m012 = m012 + t * wy
        m112 = m112 + t * wxy
        tx = 3 * t * x
        ty = 3 * t * y
        m202 = m202 + tx * wx
        m022 = m022 + ty * wy
        m212 = m212 + tx * wxy
        m122 = m122 + ty * wxy
    return Moments(
        p, q, _sum(m101), _sum(m011), _sum(m111), _sum(m102), _sum(m012),
        _sum(m112), _sum(m202), _sum(m022), _sum(m212), _sum(m122),
    )  # fmt: skip


@inner
def resolvents(a: float, b: float, load_p: float, load_q: float, rule: Quadrature) -> Moments:
    """The moments at the root of p(a + M101) = load_p and q(b + M011) = load_q. NaN if it was not found.

    Newton's method starts from the last root, whose moments are at hand, so its first step is free.
    """
    x = rule.last
    M = Moments(x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8], x[9], x[10], x[11])
    least_p, least_q = load_p / (a + 1), load_q / (b + 1)  # since M101 and M011 are below 1
    if not M.M111 > 0:
        M = moments(least_p, least_q, rule)
    for _ in range(1000):
        gap_p, gap_q = load_p - M.p * (a + M.M101), load_q - M.q * (b + M.M011)
        dp, dq = linearised(a, b, M, gap_p, gap_q)
        at_rounding = abs(gap_p) <= 1e-14 * load_p and abs(gap_q) <= 1e-14 * load_q
        if at_rounding or (abs(dp) <= _TOLERANCE * M.p and abs(dq) <= _TOLERANCE * M.q):
            for i in range(len(M)):
                x[i] = M[i]
            return M
        if math.isnan(dp + dq):
            break
        M = moments(max(_stepped(M.p, dp), least_p), max(_stepped(M.q, dq), least_q), rule)
    return moments(np.nan, np.nan, rule)


@inline
def linearised(a: float, b: float, M: Moments, x: float, y: float) -> tuple[float, float]:
    """Solve with the Jacobian in `resolvents`. M101 − pM202 is taken as M102 + qM112, which cannot cancel."""
    own_p = a + M.M102
    own_q = b + M.M012
    pc = M.p * M.M112
    qc = M.q * M.M112
    inverse = 1 / (own_p * own_q + own_p * pc + own_q * qc)
    return ((own_q + pc) * x + pc * y) * inverse, (qc * x + (own_p + qc) * y) * inverse


@inline
def _stepped(x: float, dx: float) -> float:
    """A step up is Newton's in x, and a step down is Newton's in 1/x. Neither overshoots a concave function's root."""
    return x + dx if dx >= 0 else x * x / (x - dx)


@inline
def _sum(x: Rows) -> float:
    return lane(total(x), 0)  # type: ignore[no-any-return]
