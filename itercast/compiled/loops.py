"""Linear algebra on short vectors and small matrices, for kernels. It works in place, and creates no arrays."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from itercast.compiled.jit import inner, reducing

Floats: TypeAlias = NDArray[np.floating]


@reducing
def dot(x: Floats, y: Floats, n: int) -> float:
    """Return the inner product of the first n entries of x and y."""
    total = 0.0
    for k in range(n):
        total += x[k] * y[k]
    return total


@inner
def norm(x: Floats) -> float:
    """Return the Euclidean norm of x, which is right even where the squares overflow or underflow."""
    squares = dot(x, x, len(x))
    if 1e-280 < squares < math.inf:
        return math.sqrt(squares)
    length = 0.0
    for k in range(len(x)):
        length = math.hypot(length, x[k])
    return length


@inner
def add_multiple(factor: float, x: Floats, out: Floats) -> None:
    """Add factor·x to `out`."""
    for k in range(len(out)):
        out[k] += factor * x[k]


@inner
def scale(factor: float, x: Floats) -> None:
    """Multiply x by a factor, in place."""
    for k in range(len(x)):
        x[k] *= factor


@inner
def cholesky(A: Floats, n: int, ridge: float, negligible: float) -> bool:
    """Overwrite the lower triangle of A[:n, :n] with the L of A + ridge·I = LLᵀ, with 1/Lᵢᵢ on its diagonal.

    No pivot is below the ridge, whatever rounding says. One that is `negligible` beside its entry of A gives a column
    of zeros, so a singular matrix has a factor too. Returns whether no pivot was negligible.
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
def square_root(A: Floats, n: int, negligible: float) -> None:
    """Overwrite A[:n, :n], which may be singular, with the lower triangular L of A = LLᵀ."""
    cholesky(A, n, 0.0, negligible)
    for i in range(n):
        A[i, i] = 1 / A[i, i] if A[i, i] else 0.0
        for j in range(i + 1, n):
            A[i, j] = 0.0


@inner
def solve_positive(A: Floats, ridge: float, v: Floats, n: int) -> None:
    """Replace v by (A + ridge·I)⁻¹v. Only the lower triangle of A is read, and it is overwritten."""
    cholesky(A, n, ridge, 0.0)
    solve_factored(A, v, n)


@inner
def solve_factored(L: Floats, v: Floats, n: int) -> None:
    """Replace v by (LLᵀ)⁻¹v, for a factor L as `cholesky` leaves it."""
    for i in range(n):
        v[i] = (v[i] - dot(L[i], v, i)) * L[i, i]
    for i in range(n - 1, -1, -1):
        v[i] *= L[i, i]
        for j in range(i):
            v[j] -= L[i, j] * v[i]
