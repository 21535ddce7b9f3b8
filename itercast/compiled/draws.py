"""Random numbers, eight at a time: each lane runs its own copy of NumPy's SFC64 generator.

A stream is four rows of lanes that hold the generators' bits.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from itercast.compiled.jit import inline, inner
from itercast.compiled.lanes import Lanes, Rows, Words, any_lane, fma, lane_numbers, recast, spread, where

Array: TypeAlias = NDArray[Any]

_ONE, _ROOT_HALF, _TWO_TO_52 = (int(np.float64(x).view(np.int64)) for x in (1, math.sqrt(0.5), 2**52))
_MANTISSA = 2**52 - 1
# Taylor coefficients in x², highest first, each good to 1e-12 or better on the range it is used on.
_ATANH = tuple(1 / (2 * k + 1) for k in reversed(range(8)))
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(7)))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(7)))


def key_of(seed: int) -> Array:
    return np.random.SeedSequence(seed).generate_state(2, np.uint64)


@inner
def open_stream(stream: Rows, key: Array, index: int) -> None:
    """Start the eight generators numbered 8·index to 8·index + 7, by SFC64's own seeding from three words."""
    zero = recast(spread(0.0))
    state = zero + key[0], zero + key[1], recast(lane_numbers() + 8 * index), zero + 1
    for _ in range(18):
        _, state = _next_word(state)
    _store(stream, state)


@inner
def fill_normal(stream: Rows, out: Rows) -> None:
    state = _load(stream)
    for i in range(0, len(out), 2):
        out[min(i + 1, len(out) - 1)], out[i], state = _normal_pair(state)
    _store(stream, state)


@inner
def chi_square(stream: Rows, dof: float) -> Lanes:
    """χ² with dof = 1 or dof ≥ 2, by Marsaglia and Tsang's rejection method for the gamma law."""
    x, _, state = _normal_pair(_load(stream))
    result = x**2
    if dof >= 2:
        shape = dof / 2 - 1 / 3
        result = spread(-1.0)
        while True:
            word, state = _next_word(state)
            v = (1 + x * (1 / math.sqrt(9 * shape))) ** 3
            accepted = (v > 0) & (_log(_uniform(word)) < 0.5 * x**2 + shape * (1 - v + _log(v)))
            result = where(accepted & (result < 0), 2 * shape * v, result)
            if not any_lane(result < 0):
                break
            x, _, state = _normal_pair(state)
    _store(stream, state)
    return result


@inline
def _load(stream: Rows) -> Any:
    return recast(stream[0]), recast(stream[1]), recast(stream[2]), recast(stream[3])


@inline
def _store(stream: Rows, state: Any) -> None:
    for i in range(4):
        stream[i] = recast(state[i])


@inline
def _next_word(state: Any) -> tuple[Words, Any]:
    a, b, c, counter = state
    word = a + b + counter
    return word, (b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + word, counter + 1)


@inline
def _uniform(word: Words) -> Lanes:
    """On (0, 1], from the top 52 bits."""
    return 2 - recast((word >> 12) | _ONE)


@inline
def _normal_pair(state: Any) -> tuple[Lanes, Lanes, Any]:
    """Box and Muller's transform. The angle is doubled from (−π/4, π/4], and a spare bit picks the half plane."""
    first, state = _next_word(state)
    second, state = _next_word(state)
    radius = np.sqrt(-2 * _log(_uniform(first)))
    half = (_uniform(second) - 0.5) * (math.pi / 2)
    sine, cosine = half * _polynomial(_SINE, half**2), _polynomial(_COSINE, half**2)
    x = radius * (cosine - sine) * (cosine + sine)
    return recast(recast(x) ^ (second << 63)), 2 * radius * sine * cosine, state


@inline
def _log(x: Lanes) -> Lanes:
    """With x = 2ᵏf and f in [√½, √2), ln x = k ln 2 + 2 atanh((f − 1)/(f + 1))."""
    bits = recast(x) + (_ONE - _ROOT_HALF)
    k = recast((bits >> 52) | _TWO_TO_52) - (2.0**52 + 1023)
    f = recast((bits & _MANTISSA) + _ROOT_HALF)
    ratio = (f - 1) / (f + 1)
    return k * math.log(2) + 2 * ratio * _polynomial(_ATANH, ratio**2)


@inline
def _polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    value = spread(coefficients[0])
    for k in range(1, len(coefficients)):
        value = fma(value, x, coefficients[k])
    return value
