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
