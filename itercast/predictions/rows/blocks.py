"""Many equal steps at once, in time that grows as the logarithm of their number.

In each eigendirection a step is P⁺ = βP + curvature·e + input and e⁺ = e − rate·P⁺, where the input is a constant drive
plus noise. As a matrix, (e, P)⁺ = T(e, P) + b·input.
"""

from typing import NamedTuple, TypeAlias

from itercast.compiled import inline, inner, kernel
from itercast.support.checks import Array

Square: TypeAlias = tuple[float, float, float, float]  # This is a 2 × 2 matrix, by rows.


class Direction(NamedTuple):
    """The learning rate and the curvature in one eigendirection."""

    rate: float
    curvature: float


class Block(NamedTuple):
    """What k equal steps do to a pair of directions."""

    left: Square  # This is Tᵏ in the first direction,
    right: Square  # and this is Tᵏ in the second.
    gain: Square  # This is Σ (Tᵗb)(Tᵗb)ᵀ, the covariance between the two that noise of unit variance adds.
    ramp: Square  # This is the same for noise whose variance is 0 at the first step and grows by 1 at each.
    drift: tuple[float, float]  # This is Σ Tᵗb in the first direction, the move that a unit drive causes.


@inner
def repeated(first: Direction, second: Direction, momentum: float, count: int) -> Block:
    """Return what so many steps do, by repeated squaring, which cannot cancel however weak a direction is."""
    if momentum == 0:
        return _repeated_plain(first, second, count)
    T = _step(first, momentum)
    U = _step(second, momentum)
    bb = first.rate * second.rate, -first.rate, -second.rate, 1.0
    left = T
    right = U
    gain = bb
    ramp = 0.0, 0.0, 0.0, 0.0
    e, p = -first.rate, 1.0
    for bit in range(_bits(count) - 2, -1, -1):
        done = count >> (bit + 1)
        ramp = plus(plus(ramp, 1.0, between(left, ramp, right)), float(done), gain)
        gain = plus(gain, 1.0, between(left, gain, right))
        e, p = e + left[0] * e + left[1] * p, p + left[2] * e + left[3] * p
        left, right = _times(left, left), _times(right, right)
        if count >> bit & 1:
            ramp = plus(between(T, ramp, U), 2.0 * done, bb)
            gain = plus(bb, 1.0, between(T, gain, U))
            e, p = T[0] * e + T[1] * p - first.rate, T[2] * e + T[3] * p + 1
            left, right = _times(T, left), _times(U, right)
    return Block(left, right, gain, ramp, (e, p))


@inline
def _repeated_plain(first: Direction, second: Direction, count: int) -> Block:
    """Return what so many steps without momentum do. Only the error's entry of each matrix is used."""
    a, b = 1 - first.rate * first.curvature, 1 - second.rate * second.curvature
    left, right = a, b
    gain = drift = 1.0
    ramp = 0.0
    for bit in range(_bits(count) - 2, -1, -1):
        done = count >> (bit + 1)
        ramp = ramp * (1 + left * right) + done * gain
        gain *= 1 + left * right
        drift *= 1 + left
        left, right = left * left, right * right
        if count >> bit & 1:
            ramp = 2 * done + a * b * ramp
            gain = 1 + a * b * gain
            drift = 1 + a * drift
            left, right = a * left, b * right
    rates = first.rate * second.rate
    return Block(
        _corner(left), _corner(right), _corner(rates * gain), _corner(rates * ramp), (-first.rate * drift, 0.0)
    )


@inline
def _corner(x: float) -> Square:
    """Return the 2 × 2 matrix that has only this first entry."""
    return x, 0.0, 0.0, 0.0


@inline
def moved_mean(block: Block, e: float, p: float, drive: float) -> tuple[float, float]:
    """Return the means of the error and of the velocity after a block of steps with this constant drive."""
    T = block.left
    return T[0] * e + T[1] * p + block.drift[0] * drive, T[2] * e + T[3] * p + block.drift[1] * drive


@kernel
def advance(
    steps: tuple[Array, Array, Array], momentum: float, count: int, mean: Array, C: Array, gains: Array
) -> None:
    """Move the mean (2, d) and the covariance (4, d, d), without the noise, and fill in its gain and its ramp.

    `steps` holds the rate, the curvature and the drive. Without momentum, all three have only their first entry.
    """
    gain, ramp = gains[0], gains[1]
    rate, curvature, drive = steps
    for j in range(len(rate)):
        first = Direction(rate[j], curvature[j])
        for k in range(j + 1):
            block = repeated(first, Direction(rate[k], curvature[k]), momentum, count)
            if len(C) == 1:
                C[0, j, k] = C[0, k, j] = block.left[0] * C[0, j, k] * block.right[0]
                gain[0, j, k] = gain[0, k, j] = block.gain[0]
                ramp[0, j, k] = ramp[0, k, j] = block.ramp[0]
                continue
            moved = between(block.left, (C[0, j, k], C[1, j, k], C[2, j, k], C[3, j, k]), block.right)
            for entry, mirror in enumerate((0, 2, 1, 3)):
                C[entry, j, k] = C[mirror, k, j] = moved[entry]
                gain[entry, j, k] = gain[mirror, k, j] = block.gain[entry]
                ramp[entry, j, k] = ramp[mirror, k, j] = block.ramp[entry]
        mean[0, j], mean[1, j] = moved_mean(repeated(first, first, momentum, count), mean[0, j], mean[1, j], drive[j])


@inline
def between(A: Square, X: Square, B: Square) -> Square:
    """Return AXBᵀ."""
    return _times(_times(A, X), (B[0], B[2], B[1], B[3]))


@inline
def plus(A: Square, factor: float, B: Square) -> Square:
    """Return A + factor·B."""
    return A[0] + factor * B[0], A[1] + factor * B[1], A[2] + factor * B[2], A[3] + factor * B[3]


@inline
def _times(A: Square, B: Square) -> Square:
    """Return AB."""
    return A[0] * B[0] + A[1] * B[2], A[0] * B[1] + A[1] * B[3], A[2] * B[0] + A[3] * B[2], A[2] * B[1] + A[3] * B[3]


@inline
def _step(direction: Direction, momentum: float) -> Square:
    """Return the matrix T of one step."""
    return 1 - direction.rate * direction.curvature, -direction.rate * momentum, direction.curvature, momentum


@inline
def _bits(count: int) -> int:
    """Return the number of binary digits in a count."""
    bits = 1
    while count >> bits:
        bits += 1
    return bits
