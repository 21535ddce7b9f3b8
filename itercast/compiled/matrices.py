"""Products of matrices so small that BLAS would spend its time on overhead, for kernels.

A matrix may be stored in the corner of a wider array, with zeros beside it.
"""

from itercast.compiled.jit import inner
from itercast.compiled.loops import Floats


@inner
def add_product(factor: float, A: Floats, B: Floats, out: Floats) -> None:
    """Add factor·AB to `out`, using as many columns of A as B has rows."""
    for i in range(len(A)):
        for j in range(B.shape[1]):
            total = 0.0
            for k in range(len(B)):
                total += A[i, k] * B[k, j]
            out[i, j] += factor * total


@inner
def add_outer_product(factor: float, A: Floats, B: Floats, out: Floats) -> None:
    """Add factor·ABᵀ to `out`."""
    for i in range(len(A)):
        for j in range(len(B)):
            total = 0.0
            for k in range(B.shape[1]):
                total += A[i, k] * B[j, k]
            out[i, j] += factor * total


@inner
def set_diagonal(value: float, out: Floats) -> None:
    """Make `out` this multiple of the identity, which for a value of 0 clears it."""
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = value if i == j else 0.0


@inner
def set_multiple(factor: float, A: Floats, out: Floats) -> None:
    """Copy factor·A into the first rows of `out`."""
    for i in range(len(A)):
        for j in range(A.shape[1]):
            out[i, j] = factor * A[i, j]
