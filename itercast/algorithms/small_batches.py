"""Prox-linear steps so small that BLAS and Python would spend their time on overhead.

`ScaledRows` is (X, rows, scale), and stands for X[rows]·scale. The rows are read where they lie, since a copy of
scattered rows would take longer than the step.
"""

import math
from typing import TypeAlias

from itercast.compiled import inline, inner, kernel, reducing
from itercast.compiled.loops import dot, solve_positive
from itercast.support.checks import Array

ScaledRows: TypeAlias = tuple[Array, Array, Array]
FAR = 30  # A scaled entry beyond this may be an outlier, which the caller then looks for.


def suits(m: int, width: int) -> bool:
    """Return whether these kernels beat BLAS on batches of m rows, with d + d̃ = `width`."""
    return m <= 64 if m < width else m * width**2 <= 2**20


def work_shape(m: int, width: int) -> tuple[int, int]:
    """Return the shape of the scratch array that `run` needs."""
    return (m + 3 if m < width else 2 * width + 4), m + 4


@kernel
def run(theta: Array, x: ScaledRows, z: ScaledRows, y: Array, lams: Array, m: int, work: Array) -> bool:
    """Step θ = (μ, ν) in place, m rows at a time. Its first axis is the trial, and each has an equal share of rows.

    Returns True only if every scaled entry was within ±FAR, a test that is free while rows come in from memory.
    """
    share = len(y) // len(theta)
    d = len(x[2])
    all_near = True
    for trial in range(len(theta)):
        mu, nu = theta[trial][:d], theta[trial][d:]
        for t in range(len(lams)):
            first = trial * share + t * m
            last = trial * share + min((t + 1) * m, share)
            xs, zs = (x[0], x[1][first:last], x[2]), (z[0], z[1][first:last], z[2])
            G, Gt, r = work[0], work[1], work[2]
            all_near &= _times(xs, mu, G)
            all_near &= _times(zs, nu, Gt)
            for i in range(last - first):
                r[i] = y[first + i] - G[i] * Gt[i]
            if m < theta.shape[1]:
                _by_rows(mu, nu, xs, zs, lams[t] * m, work)
            else:
                _by_columns(mu, nu, xs, zs, lams[t] * m, work)
    return all_near


@inner
def _by_rows(mu: Array, nu: Array, x: ScaledRows, z: ScaledRows, ridge: float, work: Array) -> None:
    """Add Δ = Aᵀ(AAᵀ + λmI)⁻¹r to μ and ν, for a batch with fewer rows than columns. A is the Jacobian."""
    G = work[0]
    Gt = work[1]
    v = work[2]
    K = work[3:]
    m = len(x[1])
    for i in range(m):
        for j in range(i + 1):
            K[i, j] = 0.0
    _add_gram(x, Gt, K)
    _add_gram(z, G, K)
    solve_positive(K, ridge, v, m)
    for i in range(m + 3):
        G[i], Gt[i] = (G[i] * v[i], Gt[i] * v[i]) if i < m else (0.0, 0.0)
    _add_rows(x, Gt, mu)
    _add_rows(z, G, nu)


@inner
def _by_columns(mu: Array, nu: Array, x: ScaledRows, z: ScaledRows, ridge: float, work: Array) -> None:
    """Add Δ = (AᵀA + λmI)⁻¹Aᵀr to μ and ν. The Jacobian A gets the extra row √m(μ, −ν), as `ridge_move` explains."""
    d = len(mu)
    n = len(mu) + len(nu)
    m = len(x[1])
    r = work[2]
    delta = work[3]
    columns = work[4 : n + 4]
    K = work[n + 4 :]
    _fill_columns(x, work[1], mu, math.sqrt(m), columns)
    _fill_columns(z, work[0], nu, -math.sqrt(m), columns[d:])
    for i in range(n):
        delta[i] = dot(columns[i], r, m)
        for j in range(i + 1):
            K[i, j] = dot(columns[i], columns[j], m + 1)
    solve_positive(K, ridge, delta, n)
    for k in range(d):
        mu[k] += delta[k]
    for k in range(d, n):
        nu[k - d] += delta[k]


@inner
def _fill_columns(side: ScaledRows, weights: Array, last: Array, factor: float, out: Array) -> None:
    """Write one side's columns of the Jacobian into the rows of `out`, each with one more entry of factor·last."""
    X, rows, scale = side
    for k in range(len(scale)):
        for i in range(len(rows)):
            out[k, i] = weights[i] * X[rows[i], k] * scale[k]
        out[k, len(rows)] = factor * last[k]


@inline
def _four_rows(side: ScaledRows, i: int) -> tuple[Array, Array, Array, Array]:
    """Return rows i to i + 3, repeating the last past the end. Memory serves four at once faster than one by one."""
    X = side[0]
    rows = side[1]
    last = len(side[1]) - 1
    return X[rows[i]], X[rows[min(i + 1, last)]], X[rows[min(i + 2, last)]], X[rows[min(i + 3, last)]]


@reducing
def _times(side: ScaledRows, vector: Array, out: Array) -> bool:
    """Write the side's product with the vector into `out`. Return whether no scaled entry was far out."""
    scale = side[2]
    all_near = True
    for i in range(0, len(side[1]), 4):
        p, q, r, s = _four_rows(side, i)
        vp = vq = vr = vs = 0.0
        for k in range(len(vector)):
            v = vector[k] * scale[k]
            vp = vp + v * p[k]
            vq = vq + v * q[k]
            vr = vr + v * r[k]
            vs = vs + v * s[k]
            all_near &= (abs(p[k]) + abs(q[k]) + abs(r[k]) + abs(s[k])) * scale[k] <= FAR
        out[i] = vp
        out[i + 1] = vq
        out[i + 2] = vr
        out[i + 3] = vs
    return all_near


@reducing
def _add_rows(side: ScaledRows, weights: Array, out: Array) -> None:
    """Add the weighted sum of the side's rows to `out`. The weights must be followed by three zeros."""
    for i in range(0, len(side[1]), 4):
        p, q, r, s = _four_rows(side, i)
        wp = weights[i]
        wq = weights[i + 1]
        wr = weights[i + 2]
        ws = weights[i + 3]
        for k in range(len(out)):
            out[k] += side[2][k] * (wp * p[k] + wq * q[k] + wr * r[k] + ws * s[k])


@reducing
def _add_gram(side: ScaledRows, weights: Array, K: Array) -> None:
    """Add diag(w)XXᵀdiag(w) to K's lower triangle, in tiles of 2×4 so that each load serves several products."""
    scale = side[2]
    m = len(side[1])
    for i in range(0, m, 2):
        upper, lower, _, _ = _four_rows(side, i)
        for j in range(0, min(i + 2, m), 4):
            p, q, r, s = _four_rows(side, j)
            ap = aq = ar = as_ = bp = bq = br = bs = 0.0
            for k in range(len(scale)):
                a, b = upper[k] * scale[k] ** 2, lower[k] * scale[k] ** 2
                ap = ap + a * p[k]
                aq = aq + a * q[k]
                ar = ar + a * r[k]
                as_ = as_ + a * s[k]
                bp = bp + b * p[k]
                bq = bq + b * q[k]
                br = br + b * r[k]
                bs = bs + b * s[k]
            tile = ap, aq, ar, as_, bp, bq, br, bs
            for n in range(8):
                row = i + n // 4
                column = j + n % 4
                if column <= row < m:
                    K[row, column] += weights[row] * weights[column] * tile[n]
