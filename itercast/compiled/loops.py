"""Short loops over plain arrays, for kernels."""

import math
from typing import Any

from itercast.compiled.jit import inner, reducing


@reducing
def dot(x: Any, y: Any, n: int) -> float:
    """Of the first n entries."""
    total = 0.0
    for k in range(n):
        total += x[k] * y[k]
    return total


@inner
def norm(x: Any) -> float:
    """It is right even where the squares overflow or underflow."""
    squares = dot(x, x, len(x))
    if 1e-280 < squares < math.inf:
        return math.sqrt(squares)
    length = 0.0
    for k in range(len(x)):
        length = math.hypot(length, x[k])
    return length


@inner
def add_multiple(factor: float, x: Any, out: Any) -> None:
    for k in range(len(out)):
        out[k] += factor * x[k]


@inner
def scale(factor: float, x: Any) -> None:
    for k in range(len(x)):
        x[k] *= factor


@inner
def cholesky(A: Any, n: int, ridge: float, negligible: float) -> bool:
    """Overwrite the lower triangle of A[:n, :n] with the L of A + ridge·I = LLᵀ, with 1/Lᵢᵢ on its diagonal.

    No pivot is below the ridge, whatever rounding says. One that is `negligible` beside its entry of A gives a column
    of zeros, so a singular matrix has a factor too. Returns whether there was none.
    """
    definite = True
    for i in range(n):
        for j in range(i):
            A[i, j] = (A[i, j] - dot(A[i], A[j], j)) * A[j, j]
        pivot = max(A[i, i] - dot(A[i], A[i], i), 0.0) + ridge
        if pivot <= negligible * abs(A[i, i]):
            A[i, i] = 0.0
            definite = False
        else:
            A[i, i] = 1 / math.sqrt(pivot)
    return definite


@inner
def square_root(A: Any, n: int, negligible: float) -> None:
    """Overwrite A[:n, :n], which may be singular, with the lower triangular L of A = LLᵀ."""
    cholesky(A, n, 0.0, negligible)
    for i in range(n):
        A[i, i] = 1 / A[i, i] if A[i, i] else 0.0
        for j in range(i + 1, n):
            A[i, j] = 0.0


@inner
def solve_positive(A: Any, ridge: float, v: Any, n: int) -> None:
    """v ← (A + ridge·I)⁻¹v, from the lower triangle of A, which is overwritten."""
    cholesky(A, n, ridge, 0.0)
    solve_factored(A, v, n)


@inner
def solve_factored(L: Any, v: Any, n: int) -> None:
    """v ← (LLᵀ)⁻¹v, for L as `cholesky` leaves it."""
    for i in range(n):
        v[i] = (v[i] - dot(L[i], v, i)) * L[i, i]
    for i in range(n - 1, -1, -1):
        v[i] *= L[i, i]
        for j in range(i):
            v[j] -= L[i, j] * v[i]
