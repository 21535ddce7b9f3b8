"""Algebra on matrices so small that BLAS would spend its time on overhead. For `allocating` code."""

import numpy as np
from numpy.typing import NDArray

from itercast.compiled.jit import allocating, inner
from itercast.compiled.loops import cholesky, solve_factored

Matrix = NDArray[np.float64]


@allocating
def zeros(rows: int, columns: int) -> Matrix:
    return np.zeros((rows, columns))


@allocating
def times(A: Matrix, B: Matrix) -> Matrix:
    """AB, with as many columns of A as B has rows."""
    out = zeros(len(A), B.shape[1])
    for i in range(len(A)):
        for k in range(len(B)):
            for j in range(B.shape[1]):
                out[i, j] += A[i, k] * B[k, j]
    return out


@inner
def add_outer(factor: float, A: Matrix, B: Matrix, out: Matrix) -> None:
    """out += factor·ABᵀ."""
    for i in range(len(A)):
        for j in range(len(B)):
            total = 0.0
            for k in range(B.shape[1]):
                total += A[i, k] * B[j, k]
            out[i, j] += factor * total


@inner
def add(factor: float, A: Matrix, out: Matrix) -> None:
    """out += factor·A, on as much as both have."""
    for i in range(min(len(A), len(out))):
        for j in range(min(A.shape[1], out.shape[1])):
            out[i, j] += factor * A[i, j]


@allocating
def identity(size: int) -> Matrix:
    out = zeros(size, size)
    for i in range(size):
        out[i, i] = 1.0
    return out


@allocating
def inverse(factor: float, A: Matrix, ridge: float, size: int) -> Matrix:
    """Of factor·A[:size, :size] + ridge·I, which is symmetric. A direction in which it is singular gets zeros."""
    L = zeros(size, size)
    add(factor, A, L)
    cholesky(L, size, ridge, 1e-13)
    out = identity(size)
    for i in range(size):
        solve_factored(L, out[i], size)
    return out
