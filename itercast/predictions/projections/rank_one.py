"""The general recursion in closed form, for rank-one sensing with a spectrum. docs/mathematics.md has its symbols.

Each side carries α and, for each group of eigenvalues, a = Σ wⱼtⱼ and b = Σ wⱼ². Here t is the truth and w is the
iterate less αt, both multiplied by Σ^½. So β² = Σ b, and a tiny error never cancels.
"""

import math
from typing import NamedTuple

from itercast.compiled import inline, inner, kernel, reducing
from itercast.predictions.rank_one.moments import Moments, Quadrature, moments
from itercast.problems.geometry import polar
from itercast.problems.starts import sq_error
from itercast.support.checks import Array

_UNDAMPED = Moments(
    p=0.0, q=0.0, M101=1.0, M011=1.0, M111=1.0, M102=1.0, M012=1.0, M112=1.0, M202=3.0, M022=3.0, M212=3.0, M122=3.0
)


class Side(NamedTuple):
    """The state of one side, with an entry for each group of eigenvalues."""

    s: Array  # This is each group's eigenvalue.
    n: Array  # So many of its directions gather noise.
    t2: Array  # This is its share Σ tⱼ² of the truth.
    a: Array
    b: Array
    r: Array  # This is s/(λ + sV) in the present step.


class Run(NamedTuple):
    """The start, the problem and the method, as the kernel takes them."""

    sides: tuple[Side, Side]
    alphas: tuple[float, float]
    sigma: float
    lam: Array
    m: Array  # This is the batch size of each step.
    is_proximal: bool
    rule: Quadrature


class Sums(NamedTuple):
    """Sums of one side's entries over its groups, weighted by r or by r²."""

    n: float
    t2: float
    a: float
    b: float


class Polar(NamedTuple):
    """One side's overlap α, its norm L, and the cosine and the sine of its angle to the truth."""

    alpha: float
    L: float
    c: float
    s: float


class MeanMove(NamedTuple):
    """One side's mean move, which in each group is r(Bw + Ct)."""

    B: float
    C: float
    along: float  # This is δα.
    residual: float  # This is k₁² + η²L̃², without the part that is proportional to Z.


@kernel
def follow(run: Run, out: Array, stop: Array) -> int:
    """Fill `out` with α, β, α̃, β̃, the squared error and each step's noise. Return any step that failed, or −1."""
    side, side_tilde = run.sides
    alpha, alpha_tilde = run.alphas
    V = V_tilde = math.inf
    for t in range(len(run.lam) + 1):
        beta, beta_tilde = _beta(side), _beta(side_tilde)
        error = sq_error(alpha, beta, alpha_tilde, beta_tilde)
        for i, value in enumerate((alpha, beta, alpha_tilde, beta_tilde, error)):
            out[i, t] = value
        if t == len(run.lam) or stop[0] or not error < 1e100:
            break
        own, other = Polar(alpha, *polar(alpha, beta)), Polar(alpha_tilde, *polar(alpha_tilde, beta_tilde))
        V, V_tilde, M = _solve_hessians(run, t, own.L**2, other.L**2, V, V_tilde)
        if math.isnan(V):
            return t
        change, change_tilde, out[5, t] = _step(run, run.m[t], own, other, V, V_tilde, M)
        alpha, alpha_tilde = alpha + change, alpha_tilde + change_tilde
    return -1


@inner
def _solve_hessians(
    run: Run, t: int, L2: float, L2_tilde: float, V: float, V_tilde: float
) -> tuple[float, float, Moments]:
    """Solve V = L̃²M(0,1,1) and its twin by Newton's method from their last values, and fill in each side's r."""
    (side, side_tilde) = run.sides
    lam = run.lam[t]
    m = run.m[t]
    if not run.is_proximal:
        _fill_resolvent(side, lam, 0.0)
        _fill_resolvent(side_tilde, lam, 0.0)
        return L2_tilde, L2, _UNDAMPED
    V, V_tilde = min(V, L2_tilde), min(V_tilde, L2)
    for _ in range(500):
        tau, decline = _fill_resolvent(side, lam, V)
        tau_tilde, decline_tilde = _fill_resolvent(side_tilde, lam, V_tilde)
        M = moments(tau_tilde * L2 / m, tau * L2_tilde / m, run.rule)
        gap, gap_tilde = L2_tilde * M.M011 - V, L2 * M.M101 - V_tilde
        if abs(gap) <= 1e-10 * V and abs(gap_tilde) <= 1e-10 * V_tilde:
            return V, V_tilde, M
        dq, dp = decline * L2_tilde / m, decline_tilde * L2 / m
        dV, dV_tilde = _solve_two_by_two(
            (L2_tilde * M.M022 * dq, L2_tilde * M.M112 * dp, L2 * M.M112 * dq, L2 * M.M202 * dp), gap, gap_tilde
        )
        is_newton_safe = V + dV > 0 and V_tilde + dV_tilde > 0 and L2_tilde * M.M022 * dq < 1
        V, V_tilde = (
            (min(V + dV, L2_tilde), min(V_tilde + dV_tilde, L2)) if is_newton_safe else (V + gap, V_tilde + gap_tilde)
        )
    return math.nan, math.nan, M


@inner
def _step(
    run: Run, m: float, own: Polar, other: Polar, V: float, V_tilde: float, M: Moments
) -> tuple[float, float, float]:
    """Move a and b on both sides. Return δα, δα̃ and the variance that the step's noise adds to a projection."""
    side, side_tilde = run.sides
    first, second = _weighted_sums(side)
    first_tilde, second_tilde = _weighted_sums(side_tilde)
    implicit = 1.0 if run.is_proximal else 0.0  # A prox-linear step takes its gradient after its own move.
    base, slope = _move_along_iterate(own, other, first, V, M.M111, implicit)
    base_tilde, slope_tilde = _move_along_iterate(other, own, first_tilde, V_tilde, M.M111, implicit)
    e = own.c * other.c - own.L * other.L
    k0 = (e - implicit * (other.L * base + own.L * base_tilde)) / (
        1 + implicit * (other.L * slope + own.L * slope_tilde)
    )
    move = _mean_move(own, other, (first, second), V, M.M111 * k0, base + slope * k0, implicit)
    move_tilde = _mean_move(
        other, own, (first_tilde, second_tilde), V_tilde, M.M111 * k0, base_tilde + slope_tilde * k0, implicit
    )

    L2, L2_tilde = own.L**2, other.L**2
    rest = (own.s * other.s) ** 2 + run.sigma**2
    source = L2_tilde * (k0**2 * M.M122 + move.residual * M.M022 + move_tilde.residual * M.M112 + rest * M.M012)
    source_tilde = L2 * (k0**2 * M.M212 + move.residual * M.M112 + move_tilde.residual * M.M202 + rest * M.M102)
    gain, gain_tilde = implicit * L2_tilde * second.n / m, implicit * L2 * second_tilde.n / m
    feedback = L2_tilde * M.M022 * gain, L2_tilde * M.M112 * gain_tilde, L2 * M.M112 * gain, L2 * M.M202 * gain_tilde
    Z, Z_tilde = _solve_two_by_two(feedback, source, source_tilde)
    _advance_groups(side, move, Z / m)
    _advance_groups(side_tilde, move_tilde, Z_tilde / m)
    return move.along, move_tilde.along, (Z * second.n + Z_tilde * second_tilde.n) / (2 * m)


@inline
def _move_along_iterate(
    own: Polar, other: Polar, sums: Sums, V: float, Q: float, implicit: float
) -> tuple[float, float]:
    """Return the base and the slope of one side's move along the iterate, δu = base + slope·k₀."""
    on_B = (sums.b + own.alpha * sums.a) / own.L**2
    on_C = (sums.a + own.alpha * sums.t2) / own.L
    towards = V * other.c / other.L
    response = on_B + own.c * on_C
    damped = 1 - implicit * response * V
    return towards * (own.s**2 * on_C - own.c * on_B) / damped, response * other.L * Q / damped


@inline
def _mean_move(
    own: Polar, other: Polar, sums: tuple[Sums, Sums], V: float, Qk0: float, du: float, implicit: float
) -> MeanMove:
    """Return one side's mean move, given its part δu along the iterate."""
    first, second = sums
    negative_gradient = other.L * Qk0 + implicit * V * du
    towards = V * other.c / other.L
    B = (negative_gradient - towards * own.c) / own.L
    C = own.c * negative_gradient + towards * own.s**2
    along = B * first.a + C * first.t2
    s_dw = own.s**2 * along - own.c * (B * first.b + C * first.a) / own.L
    across = B**2 * second.b + 2 * B * C * second.a + C**2 * second.t2 - du**2
    return MeanMove(B, C, along, (own.s * other.c) ** 2 + implicit * other.L * (other.L * across - 2 * other.c * s_dw))


@inline
def _solve_two_by_two(A: tuple[float, float, float, float], x: float, y: float) -> tuple[float, float]:
    """Return (I − A)⁻¹(x, y), for a matrix A that is given by rows."""
    determinant = (1 - A[0]) * (1 - A[3]) - A[1] * A[2]
    return ((1 - A[3]) * x + A[1] * y) / determinant, (A[2] * x + (1 - A[0]) * y) / determinant


@reducing
def _fill_resolvent(side: Side, lam: float, V: float) -> tuple[float, float]:
    """Fill in one side's r for this λ and V. Return Σ nr and Σ nr²."""
    s, n, _, _, _, r = side
    first = second = 0.0
    for j in range(len(s)):
        r[j] = s[j] / (lam + s[j] * V)
        first += n[j] * r[j]
        second += n[j] * r[j] * r[j]
    return first, second


@reducing
def _weighted_sums(side: Side) -> tuple[Sums, Sums]:
    """Return one side's sums weighted by r, and then those weighted by r²."""
    _, n, t2, a, b, r = side
    n1 = t1 = a1 = b1 = n2 = tt = a2 = b2 = 0.0
    for j in range(len(r)):
        square = r[j] * r[j]
        n1 += r[j] * n[j]
        t1 += r[j] * t2[j]
        a1 += r[j] * a[j]
        b1 += r[j] * b[j]
        n2 += square * n[j]
        tt += square * t2[j]
        a2 += square * a[j]
        b2 += square * b[j]
    return Sums(n1, t1, a1, b1), Sums(n2, tt, a2, b2)


@reducing
def _beta(side: Side) -> float:
    """Return one side's β."""
    total = 0.0
    for j in range(len(side.b)):
        total += side.b[j]
    return math.sqrt(max(total, 0.0))


@inner
def _advance_groups(side: Side, move: MeanMove, noise: float) -> None:
    """Apply the mean move to each group of one side, and add gradient noise of this variance."""
    _, n, t2, a, b, r = side
    for j in range(len(r)):
        f = 1 + r[j] * move.B
        g = r[j] * move.C - move.along
        b[j] = f * f * b[j] + 2 * f * g * a[j] + g * g * t2[j] + n[j] * r[j] * r[j] * noise
        a[j] = f * a[j] + g * t2[j]
