"""A standard normal m × d matrix G, of which only as much is drawn as products ask for. Each lane is a trial.

A d-vector lists some coordinates outright. Any other *group* of equal eigenvalues is alike under rotations, so it needs
only as many coordinates as there are vectors so far. Those come in *levels*, with one coordinate for each group, and
each fresh random vector adds a level. A vector that is older than a level is zero there.
"""

from typing import NamedTuple

import numpy as np

from itercast.compiled import inline, inner
from itercast.compiled.draws import chi_square, fill_normal
from itercast.compiled.lanes import Lanes, Rows, any_lane, broadcast, fma, where
from itercast.compiled.solver import TINY
from itercast.support.checks import Array


class Known(NamedTuple):
    """Orthonormal vectors on one side of G, and their images on the other."""

    basis: Rows
    images: Rows
    sizes: Array  # of each vector, and of its image


class Matrix(NamedTuple):
    right: Known  # d-vectors u, with Gu
    left: Known  # m-vectors l, with Gᵀl
    tally: Array  # how many are known on the right and on the left, and the levels in use
    outright: int  # coordinates
    counts: Array  # of the eigenvalues in each group
    weights: Rows  # the last vector's coefficients on the basis
    stream: Rows


@inline
def size_of(G: Matrix) -> int:
    """Of a d-vector, with the levels in use."""
    return G.outright + G.tally[2] * len(G.counts)  # type: ignore[no-any-return]


@inner
def times(G: Matrix, x: Rows, size: int, out: Rows, always_new: bool) -> None:
    """out = Gx. With `always_new`, x gets a place in the basis even if it adds nothing."""
    k = G.tally[0]
    if _extend(G.right, k, x, size, G.weights) or always_new:
        fill_normal(G.stream, G.right.images[k])
        _complete(G.right, k, len(out), G.left, G.tally[1])
        G.tally[0] += 1
    _combine(G.right, G.tally[0], G.weights, out, len(out))


@inner
def transposed_times(G: Matrix, x: Rows, out: Rows) -> None:
    """out = Gᵀx."""
    k = G.tally[1]
    if _extend(G.left, k, x, len(x), G.weights):
        draw_fresh(G, G.left.images[k])
        _complete(G.left, k, size_of(G), G.right, G.tally[0])
        G.tally[1] += 1
    _combine(G.left, G.tally[1], G.weights, out, size_of(G))


@inner
def draw_fresh(G: Matrix, out: Rows) -> None:
    """A standard normal d-vector. All of it that is outside the levels in use becomes the next level."""
    level = G.tally[2]
    groups = len(G.counts)
    size = size_of(G)
    fill_normal(G.stream, out[:size])
    for group in range(groups):
        rest = G.counts[group] - level
        out[size + group] = np.sqrt(chi_square(G.stream, rest)) if rest > 0 else broadcast(0.0)
        for beyond in range(int(min(G.counts[group], level)), level):  # the group has no such coordinates
            out[G.outright + beyond * groups + group] = broadcast(0.0)
    G.tally[2] += 1


@inner
def compress(G: Matrix, columns: Rows, scratch: Rows) -> None:
    """Rotate each group so that these vectors need only as many levels as there are of them."""
    count = len(columns)
    groups = len(G.counts)
    levels = G.tally[2]
    for first in range(G.outright, G.outright + groups):
        for a in range(count):
            column = columns[a, first::groups]
            for b in range(a + 1):
                unit = scratch[b]
                along = broadcast(0.0)
                for i in range(levels):
                    along += column[i] * (unit[i] if b < a else column[i])
                if b == a:
                    along = np.sqrt(along)
                    inverse = 1 / (along + TINY)
                    for i in range(levels):
                        unit[i] = column[i] * inverse
                else:
                    for i in range(levels):
                        column[i] -= along * unit[i]
                G.weights[b] = along
            for b in range(count):
                column[b] = G.weights[b] if b <= a else broadcast(0.0)
    G.tally[2] = count


@inline
def dot(x: Rows, y: Rows, size: int) -> Lanes:
    even = odd = broadcast(0.0)  # two chains of additions, so that neither waits
    for i in range(size // 2):
        even = fma(x[2 * i], y[2 * i], even)
        odd = fma(x[2 * i + 1], y[2 * i + 1], odd)
    if size % 2:
        even += x[size - 1] * y[size - 1]
    return even + odd


@inline
def add(factor: Lanes, x: Rows, size: int, out: Rows) -> None:
    for i in range(size):
        out[i] = fma(factor, x[i], out[i])


@inner
def _extend(known: Known, k: int, x: Rows, size: int, weights: Rows) -> bool:
    """Make x's part outside the first k vectors the next one, or zero if that is only rounding. False if it is."""
    unit = known.basis[k]
    for i in range(size):
        unit[i] = x[i]
    for j in range(k):
        weights[j] = broadcast(0.0)
    before = length = dot(unit, unit, size)
    for _ in range(3 if k else 0):  # project again whenever cancellation has cost accuracy
        for j in range(k):
            along = dot(known.basis[j], unit, known.sizes[j, 0])
            add(-along, known.basis[j], known.sizes[j, 0], unit)
            weights[j] += along
        before = length
        length = dot(unit, unit, size)
        if not any_lane(length < 1e-6 * before):
            break
    weights[k] = where(length < 1e-6 * before, 0.0, np.sqrt(length))
    inverse = where(weights[k] > 0, 1 / weights[k], 0.0)
    for i in range(size):
        unit[i] *= inverse
    known.sizes[k, 0] = size
    return bool(any_lane(weights[k] > 0))


@inner
def _complete(known: Known, k: int, size: int, other: Known, others: int) -> None:
    """Image k holds a fresh vector. Along the other side's basis, G is already known, so put that in its place."""
    image = known.images[k]
    known.sizes[k, 1] = size
    for j in range(others):
        fixed = dot(other.images[j], known.basis[k], min(other.sizes[j, 1], known.sizes[k, 0]))
        add(fixed - dot(other.basis[j], image, other.sizes[j, 0]), other.basis[j], other.sizes[j, 0], image)


@inner
def _combine(known: Known, count: int, weights: Rows, out: Rows, size: int) -> None:
    for i in range(size):
        out[i] = broadcast(0.0)
    for j in range(count):
        add(weights[j], known.images[j], known.sizes[j, 1], out)
