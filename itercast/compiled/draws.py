"""Random numbers for kernels, eight at a time. Each lane runs its own copy of NumPy's SFC64 generator.

A stream is four rows of lanes that hold the generators' bits.
"""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from itercast.compiled.jit import inline, inner
from itercast.compiled.lanes import Lanes, Rows, Words, any_lane, broadcast, fma, lane_numbers, recast, where

Key: TypeAlias = NDArray[np.uint64]
GeneratorState: TypeAlias = tuple[Words, Words, Words, Words]

_ONE, _ROOT_HALF, _TWO_TO_52 = (int(np.float64(x).view(np.int64)) for x in (1, math.sqrt(0.5), 2**52))
_MANTISSA = 2**52 - 1
# These are Taylor coefficients in x², highest first. Each series is good to 1e-12 on the range that it is used on.
_ATANH = tuple(1 / (2 * k + 1) for k in reversed(range(8)))
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(7)))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(7)))


def key_of(seed: int) -> Key:
    """Return the two words that, with a trial's number, seed that trial's generator."""
    return np.random.SeedSequence(seed).generate_state(2, np.uint64).astype(np.uint64)


@inner
def open_stream(stream: Rows, key: Key, index: int) -> None:
    """Start the eight generators numbered 8·index to 8·index + 7, by SFC64's own seeding from three words."""
    zero = recast(broadcast(0.0))
    state = zero + key[0], zero + key[1], recast(lane_numbers() + 8 * index), zero + 1
    for _ in range(18):
        _, state = _next_word(state)
    _store(stream, state)


@inner
def fill_normal(stream: Rows, out: Rows) -> None:
    """Fill `out` with independent standard normals.

    Each stage of Box and Muller's transform has a loop of its own. Its iterations are then short enough for the
    processor to overlap, which they are not in a single loop.
    """
    state = _load(stream)
    pairs = len(out) // 2
    for i in range(pairs):
        for_radius, state = _next_word(state)
        for_angle, state = _next_word(state)
        out[2 * i] = recast(for_angle)
        out[2 * i + 1] = _log(_uniform(for_radius))
    for i in range(pairs):
        out[2 * i + 1], out[2 * i] = _box_muller(out[2 * i + 1], recast(out[2 * i]))
    if len(out) % 2:
        _, out[len(out) - 1], state = _normal_pair(state)
    _store(stream, state)


@inner
def chi_square(stream: Rows, dof: float) -> Lanes:
    """Draw a χ² variable with dof = 1 or dof ≥ 2 degrees of freedom, by Marsaglia and Tsang's rejection method."""
    x, _, state = _normal_pair(_load(stream))
    result = x**2
    if dof >= 2:
        shape = dof / 2 - 1 / 3
        result = broadcast(-1.0)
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
def _load(stream: Rows) -> GeneratorState:
    """Read the generators' state from memory."""
    return recast(stream[0]), recast(stream[1]), recast(stream[2]), recast(stream[3])


@inline
def _store(stream: Rows, state: GeneratorState) -> None:
    """Write the generators' state back to memory."""
    for i in range(4):
        stream[i] = recast(state[i])


@inline
def _next_word(state: GeneratorState) -> tuple[Words, GeneratorState]:
    """Take one step of SFC64, and return 64 random bits and the next state."""
    a, b, c, counter = state
    word = a + b + counter
    return word, (b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + word, counter + 1)


@inline
def _uniform(word: Words) -> Lanes:
    """Turn the top 52 bits into a uniform number on (0, 1]."""
    return 2 - recast((word >> 12) | _ONE)


@inline
def _normal_pair(state: GeneratorState) -> tuple[Lanes, Lanes, GeneratorState]:
    """Return two independent standard normals, and the next state."""
    for_radius, state = _next_word(state)
    for_angle, state = _next_word(state)
    x, y = _box_muller(_log(_uniform(for_radius)), for_angle)
    return x, y, state


@inline
def _box_muller(log_uniform: Lanes, word: Words) -> tuple[Lanes, Lanes]:
    """Return two standard normals. The word gives half their angle, and its last bit picks the half plane."""
    radius = np.sqrt(-2 * log_uniform)
    half = (_uniform(word) - 0.5) * (math.pi / 2)
    sine, cosine = half * _polynomial(_SINE, half**2), _polynomial(_COSINE, half**2)
    x = radius * (cosine - sine) * (cosine + sine)
    return recast(recast(x) ^ (word << 63)), 2 * radius * sine * cosine


@inline
def _log(x: Lanes) -> Lanes:
    """Return ln x, as k ln 2 + 2 atanh((f − 1)/(f + 1)), where x = 2ᵏf and f is in [√½, √2)."""
    bits = recast(x) + (_ONE - _ROOT_HALF)
    k = recast((bits >> 52) | _TWO_TO_52) - (2.0**52 + 1023)
    f = recast((bits & _MANTISSA) + _ROOT_HALF)
    ratio = (f - 1) / (f + 1)
    return k * math.log(2) + 2 * ratio * _polynomial(_ATANH, ratio**2)


@inline
def _polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    """Evaluate a polynomial by Horner's rule."""
    value = broadcast(coefficients[0])
    for k in range(1, len(coefficients)):
        value = fma(value, x, coefficients[k])
    return value
