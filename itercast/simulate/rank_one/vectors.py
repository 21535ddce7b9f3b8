"""The reduced engine's m-vectors, and the Gaussian matrix that it never forms.

A vector is an array of lanes, laid out in one of two ways. At small m each lane is a trial, and there are m rows.
Otherwise one trial's samples fill all the lanes, the last row is padded with zeros, and sums also run across lanes.
"""

from typing import Any, NamedTuple

import numpy as np

from itercast.chains import lazy
from itercast.compiled import inline, inner
from itercast.compiled.draws import chi_square, fill_normal
from itercast.compiled.lanes import Lanes, Rows, any_lane, broadcast, fma, lane, total
from itercast.compiled.solver import TINY


class Space(NamedTuple):
    """A thread's working memory."""

    stream: Rows
    vectors: Rows  # (slot, row): for the method to use
    factors: Rows  # (side, b or t, k, row): the revealed part of each side's Gaussian matrix
    weights: Rows  # (slot, k): coefficients. Slot 0 belongs to this module
    one_trial: bool
    last_row: Lanes  # 1 where the last row holds a sample, 0 where it is padding


@inline
def summed(x: Lanes, space: Space) -> Lanes:
    """Finish a sum over the samples, given the sum over the rows."""
    return total(x) if space.one_trial else x


@inline
def dot(x: Rows, y: Rows, space: Space) -> Lanes:
    return summed(lazy.dot(x, y, len(x)), space)


@inner
def squared_length(weights: Rows, count: int) -> Lanes:
    result = broadcast(0.0)
    for j in range(count):
        result += weights[j] ** 2
    return result


@inline
def draw_normal(x: Rows, space: Space) -> None:
    fill_normal(space.stream, x)
    x[len(x) - 1] *= space.last_row


@inline
def draw_chi_square(dof: float, space: Space) -> Lanes:
    draw = chi_square(space.stream, dof)
    return broadcast(lane(draw, 0)) if space.one_trial else draw


@inner
def coefficients(columns: Rows, count: int, x: Rows, out: Rows, space: Space) -> None:
    """out = Cᵀx, where C is the first `count` columns."""
    for j in range(count):
        out[j] = dot(columns[j], x, space)


@inner
def add_columns(columns: Rows, count: int, weights: Rows, sign: float, x: Rows) -> None:
    """x += ±Cw, two columns to a pass."""
    for j in range(0, count, 2):
        other = min(j + 1, count - 1)
        a, b = sign * weights[j], (sign if other > j else 0.0) * weights[other]
        for i in range(len(x)):
            x[i] = fma(b, columns[other, i], fma(a, columns[j, i], x[i]))


@inline
def _project_out(basis: Rows, count: int, x: Rows, space: Space) -> None:
    coefficients(basis, count, x, space.weights[0], space)
    add_columns(basis, count, space.weights[0], -1.0, x)


@inner
def reveal(side: int, k: int, n: float, m: float, x: Rows, space: Space) -> Any:
    """Draw just enough of a Wishart W = TTᵀ, m×m with n degrees of freedom, to apply it to x exactly.

    k is the number of earlier calls in this step. The part of x outside their directions b₁…b_k becomes b_{k+1}, and
    gets the next column of the Bartlett factor T. Columns not yet drawn are orthogonal to x.
    Returns how many columns there are.
    """
    if k >= min(n, m):
        return int(min(n, m))
    basis, columns = space.factors[side, 0], space.factors[side, 1]
    b = basis[k]
    t = columns[k]
    for i in range(len(x)):
        b[i] = x[i]
    length = dot(b, b, space)
    for _ in range(3 if k else 0):  # project again whenever cancellation has cost accuracy
        _project_out(basis, k, b, space)
        before = length
        length = dot(b, b, space)
        if not any_lane(length < 0.1 * before):
            break
    scale = 1 / np.sqrt(length + TINY)
    for i in range(len(x)):
        b[i] *= scale
    draw_normal(t, space)
    coefficients(basis, k + 1, t, space.weights[0], space)
    space.weights[0, k] -= np.sqrt(draw_chi_square(n - k, space))
    add_columns(basis, k + 1, space.weights[0], -1.0, t)
    return k + 1


@inline
def out_of_room(k: int, n: float, m: float, space: Space) -> bool:
    """Whether call k of `reveal` would need a column that the space does not have."""
    return bool(space.factors.shape[2] <= k < min(n, m))
