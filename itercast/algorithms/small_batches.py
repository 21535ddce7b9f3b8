"""Prox-linear steps on batches so small that BLAS and Python would spend their time on overhead."""

import math

from itercast.compiled import inner, kernel, reducing
from itercast.compiled.loops import add_multiple, dot
from itercast.model.checks import Array


@kernel
def run(mu: Array, nu: Array, X: Array, Z: Array, y: Array, lams: Array, m: int, work: Array) -> None:
    """For each trial on the first axis, step in place through the rows, m at a time. `work` is (m + 3)×m."""
    for trial in range(len(mu)):
        for t in range(len(lams)):
            first, last = t * m, (t + 1) * m
            _step(
                mu[trial],
                nu[trial],
                X[trial][first:last],
                Z[trial][first:last],
                y[trial][first:last],
                lams[t] * m,
                work,
            )


@inner
def _step(mu: Array, nu: Array, X: Array, Z: Array, y: Array, ridge: float, work: Array) -> None:
    G, Gt, v, K = work[0], work[1], work[2], work[3:]
    for i in range(len(y)):
        G[i], Gt[i] = dot(X[i], mu, len(mu)), dot(Z[i], nu, len(nu))
        v[i] = y[i] - G[i] * Gt[i]
        for j in range(i + 1):
            K[i, j] = 0.0
    _add_gram(X, Gt, K)
    _add_gram(Z, G, K)
    _solve(K, ridge, v, len(y))
    for i in range(len(y)):
        add_multiple(Gt[i] * v[i], X[i], mu)
        add_multiple(G[i] * v[i], Z[i], nu)


@reducing
def _add_gram(X: Array, weights: Array, K: Array) -> None:
    """Add diag(w)XXᵀdiag(w) to K's lower triangle, in tiles of 2×4 so that each load serves several products."""
    last = len(X) - 1
    for i in range(0, len(X), 2):
        for j in range(0, min(i + 2, len(X)), 4):
            a, b = X[i], X[min(i + 1, last)]
            p, q, r, s = X[j], X[min(j + 1, last)], X[min(j + 2, last)], X[min(j + 3, last)]
            ap = aq = ar = as_ = bp = bq = br = bs = 0.0
            for k in range(len(a)):
                ap, aq, ar, as_ = ap + a[k] * p[k], aq + a[k] * q[k], ar + a[k] * r[k], as_ + a[k] * s[k]
                bp, bq, br, bs = bp + b[k] * p[k], bq + b[k] * q[k], br + b[k] * r[k], bs + b[k] * s[k]
            tile = ap, aq, ar, as_, bp, bq, br, bs
            for n in range(8):
                row, column = i + n // 4, j + n % 4
                if column <= row <= last:
                    K[row, column] += weights[row] * weights[column] * tile[n]


@inner
def _solve(K: Array, ridge: float, v: Array, m: int) -> None:
    """v ← (K + ridge·I)⁻¹v, by Cholesky's method. No pivot is below the ridge, whatever rounding says."""
    for i in range(m):
        for j in range(i):
            K[i, j] = (K[i, j] - dot(K[i], K[j], j)) * K[j, j]
        K[i, i] = 1 / math.sqrt(max(K[i, i] - dot(K[i], K[i], i), 0.0) + ridge)
        v[i] = (v[i] - dot(K[i], v, i)) * K[i, i]
    for i in range(m - 1, -1, -1):
        v[i] *= K[i, i]
        for j in range(i):
            v[j] -= K[i, j] * v[i]
