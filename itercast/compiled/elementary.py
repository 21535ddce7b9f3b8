"""exp, erf and the sigmoid by arithmetic alone. A call to the C library would stop LLVM from vectorising a loop."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from itercast.compiled.jit import fused

_ROUNDER = 1.5 * 2**52 + 1023  # Adding this leaves the nearest whole number in the low bits, with an exponent's bias.
_LOG_2_HIGH = float(np.float32(math.log(2)))  # This is short enough that its multiples are exact.
_LOG_2_LOW = -1.904654299957768e-09  # This is the rest of ln 2.
_LARGEST = 708.0
_FLAT = 6.0  # From here on, erf is 1 to the last digit.


class Series(NamedTuple):
    """A polynomial's coefficients, highest first. LLVM unrolls two short halves, and would not unroll the whole."""

    even: tuple[float, ...]
    odd: tuple[float, ...]


def _series(coefficients: Iterable[float]) -> Series:
    """Split a polynomial's coefficients, given lowest first, into those of its even and its odd powers."""
    listed = tuple(coefficients)
    return Series(listed[0::2][::-1], listed[1::2][::-1])


def _erf_factor(z: float) -> float:
    """Return the q in erf(x) = 1 − exp(−x²)(1 − tq), where t = x/(x + 3) and z = 1 − 3t runs from −1 to 1."""
    t = (1 - z) / 3
    x = 3 * t / (1 - t)
    return (1 - math.exp(x * x) * math.erfc(x)) / t


_EXP = _series([1 / math.factorial(k) for k in range(14)])
_ERF_FACTOR = _series(Chebyshev.interpolate(np.vectorize(_erf_factor), 17).convert(kind=Polynomial).coef)


@fused
def exp(x: float) -> float:
    """Return eˣ. The result is 0 below −708, and infinite above 708."""
    rounded = np.float64(x * (1 / math.log(2)) + _ROUNDER)
    k = rounded - _ROUNDER
    power_of_two = np.int64(rounded.view(np.int64) << 52).view(np.float64)
    value = _polynomial(_EXP, x - k * _LOG_2_HIGH - k * _LOG_2_LOW) * float(power_of_two)
    return 0.0 if x < -_LARGEST else math.inf if x > _LARGEST else value


@fused
def sigmoid(x: float) -> float:
    """Return the logistic function of x."""
    return 1 / (1 + exp(-x))


@fused
def erf(x: float) -> float:
    """Return the error function of x to within 10⁻¹⁴. It is exactly 0 at 0."""
    size = _FLAT if abs(x) > _FLAT else abs(x)
    t = size / (size + 3)
    bell = exp(-x * x)
    return math.copysign(1 - bell + bell * t * _polynomial(_ERF_FACTOR, 1 - 3 * t), x)


@fused
def _polynomial(series: Series, x: float) -> float:
    """Evaluate a polynomial by Horner's rule in x²."""
    even = series.even[0]
    odd = series.odd[0]
    for k in range(1, len(series.even)):
        even = even * (x * x) + series.even[k]
        odd = odd * (x * x) + series.odd[k]
    return even + x * odd
