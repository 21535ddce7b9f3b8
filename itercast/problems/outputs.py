"""The output of a model of a few projections and its gradient, for kernels."""

import math
from typing import NamedTuple

from itercast.compiled import inner
from itercast.compiled.elementary import erf, exp
from itercast.compiled.pointers import call_address
from itercast.model.losses import LossShape
from itercast.support.checks import Array

IDENTITY, SQUARE, ERF, TANH, RELU = range(5)  # Any larger code is the address of a compiled formula.


class CompiledModel(NamedTuple):
    """A problem with normal features, as kernels take it.

    With one side the output is Σ link(uₐ), and with two sides it is Σ uₐũₐ.
    """

    link: int
    loss: LossShape
    sigma: float
    outliers: float  # This is the share of samples that are outliers.
    outlier_scale: float


@inner
def evaluate(link: int, u: Array, first: int, count: int, f: Array, slopes: Array) -> None:
    """Compute the model's output f[n] and its gradient slopes[side, :count, n] for each sample n.

    The model's projections are u[side, first : first + count, n].
    """
    for n in range(len(f)):
        f[n] = 0.0
    for a in range(count):
        if len(u) == 1:
            add_link(link, u[0, first + a], f, slopes[0, a])
            continue
        left, right = u[0, first + a], u[1, first + a]
        slope, slope_tilde = slopes[0, a], slopes[1, a]
        for n in range(len(f)):
            f[n] += left[n] * right[n]
            slope[n], slope_tilde[n] = right[n], left[n]


@inner
def add_link(link: int, u: Array, f: Array, slope: Array) -> None:
    """Add link(u) to f, and put its derivative in `slope`."""
    if link == IDENTITY:
        for n in range(len(u)):
            f[n] += u[n]
            slope[n] = 1.0
    elif link == SQUARE:
        for n in range(len(u)):
            f[n] += u[n] * u[n]
            slope[n] = 2 * u[n]
    elif link == ERF:
        for n in range(len(u)):
            x = u[n]
            f[n] += erf(x)
            slope[n] = 2 / math.sqrt(math.pi) * exp(-x * x)
    elif link == TANH:
        for n in range(len(u)):
            value = 1 - 2 / (exp(2 * u[n]) + 1)
            f[n] += value
            slope[n] = 1 - value * value
    elif link == RELU:
        for n in range(len(u)):
            f[n] += 0.0 if u[n] < 0 else u[n]
            slope[n] = 1.0 if u[n] > 0 else 0.0
    else:
        call_address(link, (u.ctypes.data, f.ctypes.data, slope.ctypes.data, len(u)))
