"""The closed form for rank-one sensing with a spectrum. A trailing t stands for a tilde.

Each side carries α, and for each group of eigenvalues a = Σ wⱼtⱼ and b = Σ wⱼ², where t is the truth and w the iterate
less αt, both times Σ^½. So β² = Σ b, and a tiny error never cancels.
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
    s: Array  # each group's eigenvalue
    n: Array  # the directions in it that gather noise
    t2: Array
    a: Array
    b: Array
    r: Array  # s/(λ + sV), for this step


class Job(NamedTuple):
    sides: tuple[Side, Side]
    alphas: tuple[float, float]
    sigma: float
    lam: Array
    m: Array  # for each step
    is_proximal: bool
    rule: Quadrature


class Sums(NamedTuple):
    """Over one side's groups, weighted by r or by r²."""

    n: float
    t2: float
    a: float
    b: float


class Pose(NamedTuple):
    alpha: float
    L: float
    c: float
    s: float


class Push(NamedTuple):
    """One side's mean move is r(Bw + Ct)."""

    B: float
    C: float
    along: float  # δα
    left: float  # k₁² + η²L̃², but for the part that is proportional to Z


@kernel
def follow(job: Job, out: Array, stop: Array) -> int:
    """Fill `out` with α, β, α̃, β̃ and the squared error. Returns the step whose V was not found, or else −1."""
    side, sidet = job.sides
    alpha, alphat = job.alphas
    V = Vt = math.inf
    for t in range(len(job.lam) + 1):
        beta, betat = _length(side), _length(sidet)
        error = sq_error(alpha, beta, alphat, betat)
        for i, value in enumerate((alpha, beta, alphat, betat, error)):
            out[i, t] = value
        if t == len(job.lam) or stop[0] or not error < 1e100:
            break
        own, other = Pose(alpha, *polar(alpha, beta)), Pose(alphat, *polar(alphat, betat))
        V, Vt, M = _resolve(job, t, own.L**2, other.L**2, V, Vt)
        if math.isnan(V):
            return t
        move, movet = _step(job, job.m[t], own, other, V, Vt, M)
        alpha, alphat = alpha + move, alphat + movet
    return -1


@inner
def _resolve(job: Job, t: int, L2: float, Lt2: float, V: float, Vt: float) -> tuple[float, float, Moments]:
    """Newton's method for V = L̃²M011 and its twin, from their last values. It leaves r in the sides."""
    (side, sidet) = job.sides
    lam = job.lam[t]
    m = job.m[t]
    if not job.is_proximal:
        _respond(side, lam, 0.0)
        _respond(sidet, lam, 0.0)
        return Lt2, L2, _UNDAMPED
    V, Vt = min(V, Lt2), min(Vt, L2)
    for _ in range(500):
        tau, fall = _respond(side, lam, V)
        taut, fallt = _respond(sidet, lam, Vt)
        M = moments(taut * L2 / m, tau * Lt2 / m, job.rule)
        gap, gapt = Lt2 * M.M011 - V, L2 * M.M101 - Vt
        if abs(gap) <= 1e-10 * V and abs(gapt) <= 1e-10 * Vt:
            return V, Vt, M
        dq, dp = fall * Lt2 / m, fallt * L2 / m
        dV, dVt = _solved((Lt2 * M.M022 * dq, Lt2 * M.M112 * dp, L2 * M.M112 * dq, L2 * M.M202 * dp), gap, gapt)
        is_sound = V + dV > 0 and Vt + dVt > 0 and Lt2 * M.M022 * dq < 1
        V, Vt = (min(V + dV, Lt2), min(Vt + dVt, L2)) if is_sound else (V + gap, Vt + gapt)
    return math.nan, math.nan, M


@inner
def _step(job: Job, m: float, own: Pose, other: Pose, V: float, Vt: float, M: Moments) -> tuple[float, float]:
    """Move a and b. Returns δα and δα̃."""
    side, sidet = job.sides
    first, second = _sums(side)
    firstt, secondt = _sums(sidet)
    seen = 1.0 if job.is_proximal else 0.0  # how much of its own move a step sees
    base, slope = _along(own, other, first, V, M.M111, seen)
    baset, slopet = _along(other, own, firstt, Vt, M.M111, seen)
    e = own.c * other.c - own.L * other.L
    k0 = (e - seen * (other.L * base + own.L * baset)) / (1 + seen * (other.L * slope + own.L * slopet))
    push = _push(own, other, (first, second), V, M.M111 * k0, base + slope * k0, seen)
    pusht = _push(other, own, (firstt, secondt), Vt, M.M111 * k0, baset + slopet * k0, seen)

    L2, Lt2 = own.L**2, other.L**2
    rest = (own.s * other.s) ** 2 + job.sigma**2
    source = Lt2 * (k0**2 * M.M122 + push.left * M.M022 + pusht.left * M.M112 + rest * M.M012)
    sourcet = L2 * (k0**2 * M.M212 + push.left * M.M112 + pusht.left * M.M202 + rest * M.M102)
    gain, gaint = seen * Lt2 * second.n / m, seen * L2 * secondt.n / m
    feedback = Lt2 * M.M022 * gain, Lt2 * M.M112 * gaint, L2 * M.M112 * gain, L2 * M.M202 * gaint
    Z, Zt = _solved(feedback, source, sourcet)
    _move(side, push, Z / m)
    _move(sidet, pusht, Zt / m)
    return push.along, pusht.along


@inline
def _along(own: Pose, other: Pose, sums: Sums, V: float, Q: float, seen: float) -> tuple[float, float]:
    """δu = base + slope·k₀."""
    on_B = (sums.b + own.alpha * sums.a) / own.L**2
    on_C = (sums.a + own.alpha * sums.t2) / own.L
    towards = V * other.c / other.L
    response = on_B + own.c * on_C
    damped = 1 - seen * response * V
    return towards * (own.s**2 * on_C - own.c * on_B) / damped, response * other.L * Q / damped


@inline
def _push(own: Pose, other: Pose, sums: tuple[Sums, Sums], V: float, Qk0: float, du: float, seen: float) -> Push:
    first, second = sums
    pull = other.L * Qk0 + seen * V * du
    towards = V * other.c / other.L
    B = (pull - towards * own.c) / own.L
    C = own.c * pull + towards * own.s**2
    along = B * first.a + C * first.t2
    s_dw = own.s**2 * along - own.c * (B * first.b + C * first.a) / own.L
    across = B**2 * second.b + 2 * B * C * second.a + C**2 * second.t2 - du**2
    return Push(B, C, along, (own.s * other.c) ** 2 + seen * other.L * (other.L * across - 2 * other.c * s_dw))


@inline
def _solved(A: tuple[float, float, float, float], x: float, y: float) -> tuple[float, float]:
    """(I − A)⁻¹(x, y), for A by rows."""
    determinant = (1 - A[0]) * (1 - A[3]) - A[1] * A[2]
    return ((1 - A[3]) * x + A[1] * y) / determinant, (A[2] * x + (1 - A[0]) * y) / determinant


@reducing
def _respond(side: Side, lam: float, V: float) -> tuple[float, float]:
    """Fill in r. Returns Σ nr and Σ nr²."""
    s, n, _, _, _, r = side
    first = second = 0.0
    for j in range(len(s)):
        r[j] = s[j] / (lam + s[j] * V)
        first += n[j] * r[j]
        second += n[j] * r[j] * r[j]
    return first, second


@reducing
def _sums(side: Side) -> tuple[Sums, Sums]:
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
def _length(side: Side) -> float:
    total = 0.0
    for j in range(len(side.b)):
        total += side.b[j]
    return math.sqrt(max(total, 0.0))


@inner
def _move(side: Side, push: Push, noise: float) -> None:
    _, n, t2, a, b, r = side
    for j in range(len(r)):
        f = 1 + r[j] * push.B
        g = r[j] * push.C - push.along
        b[j] = f * f * b[j] + 2 * f * g * a[j] + g * g * t2[j] + n[j] * r[j] * r[j] * noise
        a[j] = f * a[j] + g * t2[j]
