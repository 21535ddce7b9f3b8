"""A standard normal m × d matrix G that is drawn lazily, only as far as products with it require. Each lane is a trial.

A *long* vector stands for one of length d. It lists some coordinates singly. The others lie in groups of equal
eigenvalues, and since a group is invariant under rotations, it needs only as many coordinates as there are vectors so
far. Those are stored in *levels*, each with one coordinate for each group. Every fresh random vector adds a level, in
which all older vectors are zero.
"""

from typing import NamedTuple

import numpy as np

from itercast.compiled import expanded, inline, inner
from itercast.compiled.draws import chi_square, fill_normal
from itercast.compiled.lanes import Lanes, Rows, any_lane, broadcast, fma, where
from itercast.compiled.solver import TINY
from itercast.support.checks import Array

RIGHT, LEFT, LEVELS = range(3)  # These name the entries of `LazyMatrix.counters`.
_CANCELLATION = 1e-6  # A projection that leaves less than this share of a squared length is done again.
_ROUNDING = 1e-20  # A part of a vector with less than this share of its squared length is rounding error.


class Basis(NamedTuple):
    """Orthonormal vectors that G or Gᵀ has been applied to, with the results."""

    vectors: Rows
    images: Rows
    lengths: Array  # Row k holds the numbers of coordinates that vector k and its image had when they were stored.


class LazyMatrix(NamedTuple):
    """What has been drawn of G so far."""

    right: Basis  # These are long vectors u, with Gu.
    left: Basis  # These are m-vectors l, with Gᵀl.
    counters: Array  # These are the sizes of the two bases, and the number of levels in use.
    singles: int  # A long vector lists so many coordinates singly.
    group_counts: Array  # Each of the other groups holds so many eigenvalues.
    weights: Rows  # These are the coefficients of the last vector that was multiplied, on its basis.
    stream: Rows


@expanded
def long_size(G: LazyMatrix) -> int:
    """Return the number of coordinates that a long vector has, with the levels in use."""
    return G.singles + G.counters[LEVELS] * len(G.group_counts)  # type: ignore[no-any-return]


@expanded
def multiply(G: LazyMatrix, x: Rows, out: Rows, always_new: bool) -> None:
    """Set out = Gx. With `always_new`, x gets a place in the basis however little it adds to it."""
    k = G.counters[RIGHT]
    if _orthogonalise(G.right, k, x, long_size(G), 0.0 if always_new else _ROUNDING, G.weights) or always_new:
        fill_normal(G.stream, G.right.images[k])
        _condition_image(G.right, k, len(out), G.left, G.counters[LEFT])
        G.counters[RIGHT] += 1
    _combine_images(G.right, G.counters[RIGHT], G.weights, out, len(out))


@expanded
def multiply_transposed(G: LazyMatrix, x: Rows, out: Rows) -> None:
    """Set out = Gᵀx."""
    k = G.counters[LEFT]
    if _orthogonalise(G.left, k, x, len(x), _ROUNDING, G.weights):
        draw_long_vector(G, G.left.images[k])
        _condition_image(G.left, k, long_size(G), G.right, G.counters[RIGHT])
        G.counters[LEFT] += 1
    _combine_images(G.left, G.counters[LEFT], G.weights, out, long_size(G))


@expanded
def draw_long_vector(G: LazyMatrix, out: Rows) -> None:
    """Draw a standard normal vector of length d. All of it that lies outside the levels in use becomes a new level."""
    size = long_size(G)
    fill_normal(G.stream, out[:size])
    _draw_level(G.stream, G.group_counts, G.counters[LEVELS], out[G.singles :])
    G.counters[LEVELS] += 1


@expanded
def compress(G: LazyMatrix, columns: Rows, scratch: Rows) -> None:
    """Rotate each group so that these long vectors need only as many levels as there are vectors."""
    for first in range(G.singles, G.singles + len(G.group_counts)):
        _triangularise(columns, first, len(G.group_counts), G.counters[LEVELS], scratch, G.weights)
    G.counters[LEVELS] = len(columns)


@inline
def dot(x: Rows, y: Rows, size: int) -> Lanes:
    """Return the inner product of the first `size` entries."""
    even = odd = broadcast(0.0)  # With two sums, one addition need not wait for the other.
    for i in range(size // 2):
        even = fma(x[2 * i], y[2 * i], even)
        odd = fma(x[2 * i + 1], y[2 * i + 1], odd)
    if size % 2:
        even += x[size - 1] * y[size - 1]
    return even + odd


@inline
def add(factor: Lanes, x: Rows, size: int, out: Rows) -> None:
    """Add factor·x to the first `size` entries of `out`."""
    for i in range(size):
        out[i] = fma(factor, x[i], out[i])


@inner
def _draw_level(stream: Rows, group_counts: Array, level: int, out: Rows) -> None:
    """Fill in a new level with the length of each group's remaining coordinates. `out` begins at the first level."""
    groups = len(group_counts)
    for group in range(groups):
        remaining = group_counts[group] - level
        out[level * groups + group] = np.sqrt(chi_square(stream, remaining)) if remaining > 0 else broadcast(0.0)
        for beyond in range(int(min(group_counts[group], level)), level):  # The group has no such coordinates.
            out[beyond * groups + group] = broadcast(0.0)


@inner
def _triangularise(columns: Rows, first: int, stride: int, levels: int, basis: Rows, factor: Rows) -> None:
    """Replace one group's coordinates of the columns by the R of their QR decomposition, by Gram–Schmidt."""
    for a in range(len(columns)):
        rest = basis[a]
        for i in range(levels):
            rest[i] = columns[a, first + i * stride]
        for b in range(a):
            factor[b] = dot(rest, basis[b], levels)
            add(-factor[b], basis[b], levels, rest)
        factor[a] = np.sqrt(dot(rest, rest, levels))
        inverse = 1 / (factor[a] + TINY)
        for i in range(levels):
            rest[i] *= inverse
        for b in range(len(columns)):
            columns[a, first + b * stride] = factor[b] if b <= a else broadcast(0.0)


@inner
def _orthogonalise(basis: Basis, k: int, x: Rows, size: int, negligible: float, weights: Rows) -> bool:
    """Make vector k the normalised part of x outside the earlier ones, and put x's coefficients in `weights`.

    In a lane where that part is a negligible share of x, the vector is zero. Returns whether any lane has a new one.
    """
    unit = basis.vectors[k]
    for i in range(size):
        unit[i] = x[i]
    for j in range(k):
        weights[j] = broadcast(0.0)
    whole = before = length = dot(unit, unit, size)
    for _ in range(3 if k else 0):
        for j in range(k):
            along = dot(basis.vectors[j], unit, basis.lengths[j, 0])
            add(-along, basis.vectors[j], basis.lengths[j, 0], unit)
            weights[j] += along
        before = length
        length = dot(unit, unit, size)
        if not any_lane(length < _CANCELLATION * before):
            break
    weights[k] = where((length < _CANCELLATION * before) | (length < negligible * whole), 0.0, np.sqrt(length))
    inverse = where(weights[k] > 0, 1 / weights[k], 0.0)
    for i in range(size):
        unit[i] *= inverse
    basis.lengths[k, 0] = size
    return bool(any_lane(weights[k] > 0))


@inner
def _condition_image(basis: Basis, k: int, size: int, other: Basis, other_count: int) -> None:
    """Correct image k, which holds a fresh normal vector, along the other basis, where G has already been drawn."""
    image = basis.images[k]
    basis.lengths[k, 1] = size
    for j in range(other_count):
        known = dot(other.images[j], basis.vectors[k], min(other.lengths[j, 1], basis.lengths[k, 0]))
        drawn = dot(other.vectors[j], image, other.lengths[j, 0])
        add(known - drawn, other.vectors[j], other.lengths[j, 0], image)


@inner
def _combine_images(basis: Basis, count: int, weights: Rows, out: Rows, size: int) -> None:
    """Set `out` to the weighted sum of the first `count` images."""
    for i in range(size):
        out[i] = broadcast(0.0)
    for j in range(count):
        add(weights[j], basis.images[j], basis.lengths[j, 1], out)
