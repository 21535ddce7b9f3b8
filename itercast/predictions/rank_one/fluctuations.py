"""How one batch's move differs from the recursion's: its covariance, and the offset of its mean to order 1/d.

The recursion's move is the saddle point x = (δ₀, δ₁, δ₂, u, ũ, p, q) of

    Σ penaltyⱼ δⱼ² + E[ρ²/D] + u(a − ratio_p/p) + ũ(b − ratio_q/q),

and a batch solves the same problem with an average of m samples. docs/mathematics.md derives the corrections below.
Lane 0 holds the saddle point and lane j + 1 a small change in xⱼ, so one pass gives a correction's gradient too.
"""

import math
from typing import NamedTuple

import numpy as np

from itercast.compiled import expanded, inline, inner
from itercast.compiled.lanes import Lanes, Rows, aligned, as_rows, broadcast, lane, lane_numbers, where
from itercast.predictions.rank_one.expansions import ORDERS, expand
from itercast.predictions.rank_one.moments import Quadrature, integrand, place_nodes
from itercast.support.checks import Array

# These are the places of u and of p in x.
_U = 3
_P = 5
_NUDGE = 1e-6  # This is the relative step of the finite differences.
ALL_UNKNOWNS = np.arange(7)
ONE_SIDE = np.array([0, 4, 6])  # These are δ₀, ũ and q, which alone vary when one side is refitted.
_ORDERS = np.array(ORDERS)
_FACTORS = np.array(
    [math.prod([*range(1, 2 * a, 2), *range(1, 2 * b, 2)]) / math.factorial(k - 1) for a, b, k in ORDERS]
)


class Saddle(NamedTuple):
    """The saddle point of one step, with the parameters of the saddle function."""

    k: tuple[float, float, float, float]  # These are the remaining residual's coefficients on gg̃, hg̃, gh̃ and hh̃.
    sigma2: float
    penalty: tuple[float, float, float]
    u: tuple[float, float]
    p: tuple[float, float]
    aspect_ratios: tuple[float, float]  # These are (d̃ − 2)/m and (d − 2)/m.
    m: float


class Fluctuations(NamedTuple):
    """The fluctuations of one batch's move, and of the state after it."""

    move_offset: Array  # This is the mean of δ₀, δ₁, δ₂, u and ũ, less their values at the saddle point.
    move_covariance: Array
    mean: Array  # This is the mean of α, β², α̃ and β̃² after the batch.
    covariance: Array


def empty_fluctuations() -> Fluctuations:
    """Allocate the results of `fill_move_fluctuations`."""
    return Fluctuations(np.zeros(5), np.zeros((5, 5)), np.zeros(4), np.zeros((4, 4)))


def workspace() -> tuple[Array, Array]:
    """Allocate the moments and the matrices that `fill_move_fluctuations` works in."""
    return aligned(len(ORDERS) + 15), aligned(4, 7, 7)


@expanded
def fill_move_fluctuations(
    at: Saddle, free: Array, rule: Quadrature, work: tuple[Array, Array], out: Fluctuations
) -> None:
    """Fill in the offset and the covariance of a batch's move. Only the unknowns that are listed in `free` vary."""
    M = as_rows(work[0])
    matrices = as_rows(work[1])
    H, C, inverse, product = matrices[0], matrices[1], matrices[2], matrices[3]
    size = math.sqrt(at.k[0] ** 2 + at.k[1] ** 2 + at.k[2] ** 2 + at.k[3] ** 2 + at.sigma2 + at.u[0] + at.u[1]) + 1e-70
    scales = size, size, size, size**2, size**2, at.p[0], at.p[1]
    u = at.u[0] + _nudge(_U, scales), at.u[1] + _nudge(_U + 1, scales)
    p = at.p[0] + _nudge(_P, scales), at.p[1] + _nudge(_P + 1, scales)
    _all_moments(p[0], p[1], rule, M)
    _derivatives(at, scales, u, p, M, H, C)
    _invert(H, free, inverse)

    # The shift is m times the second-order change in the saddle's value. The samples give −½tr(H⁻¹C), and the Wishart
    # matrices give the rest. The offset of the mean is −H⁻¹ times the shift's gradient, divided by m.
    shift = broadcast(0.0)
    for i in free:
        for j in free:
            shift -= 0.5 * inverse[i, j] * (C[i, j] + (H[i, j + 2] if _is_u(i) and _is_u(j) else broadcast(0.0)))
        if _is_u(i):
            shift += u[i - _U] / p[i - _U]
    _add_wishart_terms(at, free, H, inverse, C)

    for i in free:
        for j in free:
            product[i, j] = broadcast(0.0)
            for k in free:
                product[i, j] += inverse[i, k] * C[k, j]
    for i in free:
        if i < _P:
            out.move_offset[i] = 0.0
            for j in free:
                slope = (lane(shift, j + 1) - lane(shift, 0)) / (_NUDGE * scales[j])
                out.move_offset[i] -= lane(inverse[i, j], 0) * slope / at.m
                entry = broadcast(0.0)
                for k in free:
                    entry += product[i, k] * inverse[j, k]
                if j < _P:
                    out.move_covariance[i, j] = lane(entry, 0) / at.m


@expanded
def _derivatives(at: Saddle, scales: tuple[float, ...], u: Lanes, p: Lanes, M: Rows, H: Rows, C: Rows) -> None:
    """Fill in the Hessian H of the saddle function, and the covariance C of one sample's gradient."""
    for i in range(7):
        for j in range(7):
            H[i, j] = C[i, j] = broadcast(0.0)
    k0 = at.k[0] - _nudge(0, scales)
    k1 = at.k[1] - _nudge(1, scales)
    k2 = at.k[2] - _nudge(2, scales)
    expand(k0, k1, k2, broadcast(at.k[3]), broadcast(at.sigma2), u[0], u[1], M, H, C)
    for i in range(3):
        H[i, i] += 2 * at.penalty[i]
    for side in range(2):
        H[_U + side, _P + side] += at.aspect_ratios[side] / p[side] ** 2
        H[_P + side, _P + side] -= 2 * at.aspect_ratios[side] * u[side] / p[side] ** 3
    for i in range(7):
        for j in range(i):
            H[i, j] = H[j, i]
            C[i, j] = C[j, i]


@inner
def _all_moments(p: Lanes, q: Lanes, rule: Quadrature, M: Rows) -> None:
    """Fill in the moments M(a, b, k) that ORDERS lists."""
    count = len(_ORDERS)
    xs = M[count:]  # The rows after the moments hold powers of x, y and t.
    ys = M[count + 5 :]
    ts = M[count + 10 :]
    for j in range(count):
        M[j] = broadcast(0.0)
    for i in range(place_nodes(lane(p, 0), lane(q, 0), rule)):
        t, weight = rule.nodes[0, i], rule.nodes[1, i]
        base, x, y = integrand(t, weight, p, q)
        xs[0] = base
        ys[0] = broadcast(1.0)
        ts[0] = broadcast(1.0)
        for n in range(1, 5):
            xs[n] = xs[n - 1] * x
            ys[n] = ys[n - 1] * y
            ts[n] = ts[n - 1] * t
        for j in range(count):
            M[j] += xs[_ORDERS[j, 0]] * ys[_ORDERS[j, 1]] * ts[_ORDERS[j, 2] - 1]
    for j in range(count):
        M[j] *= _FACTORS[j]


@inner
def _invert(H: Rows, free: Array, out: Rows) -> None:
    """Invert H on the free unknowns by Gauss–Jordan elimination.

    With the rows of u and p exchanged, H is block triangular and needs no other pivoting.
    """
    for i in free:
        for j in free:
            out[i, j] = H[i + 2 if _is_u(i) else i - 2 if i >= _P else i, j]
    for k in free:
        pivot = 1 / out[k, k]
        out[k, k] = broadcast(1.0)
        for j in free:
            out[k, j] *= pivot
        for i in free:
            if i != k:
                factor = out[i, k]
                out[i, k] = broadcast(0.0)
                for j in free:
                    out[i, j] -= factor * out[k, j]
    for i in free:
        for j in free:
            if _is_u(j):
                out[i, j], out[i, j + 2] = out[i, j + 2], out[i, j]


@inner
def _add_wishart_terms(at: Saddle, free: Array, H: Rows, inverse: Rows, C: Rows) -> None:
    """Add to C the correlation between samples that share the Wishart matrices. It matters as m nears d."""
    for s in free:
        if s >= _P:
            C[s, s] -= 2 * at.aspect_ratios[s - _P] * (at.u[s - _P] / at.p[s - _P] ** 2) ** 2
            for t in free:
                for i in free:
                    if t >= _P and not _is_u(i):
                        left = H[i, s] * inverse[s - 2, t]
                        for j in free:
                            if not _is_u(j):
                                C[i, j] += left * H[t, j]


@inline
def _nudge(index: int, scales: tuple[float, ...]) -> Lanes:
    """Return the finite-difference step of this unknown in its own lane, and 0 in the others."""
    return where((lane_numbers() - (index + 1)) ** 2 < 0.5, _NUDGE * scales[index], 0.0)


@inline
def _is_u(index: int) -> bool:
    """Return whether this place in x holds u or ũ."""
    return _U <= index < _P
