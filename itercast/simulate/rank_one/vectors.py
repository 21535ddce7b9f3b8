"""The rank-one sampler's m-vectors, and the Wishart matrices that it never forms.

A vector is an array of lanes, laid out in one of two ways. At small m each lane is a trial, and there are m rows.
Otherwise one trial's samples fill all the lanes, the last row is padded with zeros, and sums also run across lanes.
"""

from typing import NamedTuple

import numpy as np

from itercast.chains import lazy
from itercast.compiled import expanded, inner
from itercast.compiled.draws import chi_square, fill_normal
from itercast.compiled.lanes import Lanes, Rows, any_lane, broadcast, fma, lane, total
from itercast.compiled.solver import TINY


class Workspace(NamedTuple):
    """One thread's memory."""

    stream: Rows
    vectors: Rows  # These are the m-vectors that a method's step works in.
    factors: Rows  # For each side, these are the directions b and the columns t that have been revealed.
    weights: Rows  # Each row holds coefficients on those columns. Row 0 is kept for this module.
    one_trial: bool  # This says that all the lanes belong to a single trial.
    last_row: Lanes  # This is 1 where a vector's last row holds a sample, and 0 where it is padding.


@expanded
def sum_over_samples(x: Lanes, work: Workspace) -> Lanes:
    """Finish a sum over the samples, given the sum over a vector's rows."""
    return total(x) if work.one_trial else x


@expanded
def dot(x: Rows, y: Rows, work: Workspace) -> Lanes:
    """Return the inner product of two m-vectors."""
    return sum_over_samples(lazy.dot(x, y, len(x)), work)


@inner
def squared_length(weights: Rows, count: int) -> Lanes:
    """Return the sum of the squares of the first `count` coefficients."""
    result = broadcast(0.0)
    for j in range(count):
        result += weights[j] ** 2
    return result


@expanded
def draw_normal(x: Rows, work: Workspace) -> None:
    """Fill an m-vector with standard normals."""
    fill_normal(work.stream, x)
    x[len(x) - 1] *= work.last_row


@expanded
def draw_chi_square(dof: float, work: Workspace) -> Lanes:
    """Draw one χ² variable for each trial."""
    draw = chi_square(work.stream, dof)
    return broadcast(lane(draw, 0)) if work.one_trial else draw


@inner
def coefficients(columns: Rows, count: int, x: Rows, out: Rows, one_trial: bool) -> None:
    """Set out = Cᵀx, where C is the first `count` columns."""
    for j in range(count):
        sums = lazy.dot(columns[j], x, len(x))
        out[j] = total(sums) if one_trial else sums


@inner
def add_columns(columns: Rows, count: int, weights: Rows, sign: float, x: Rows) -> None:
    """Add sign·Cw to x, where C is the first `count` columns. Each pass over x takes two columns."""
    for j in range(0, count, 2):
        other = min(j + 1, count - 1)
        a, b = sign * weights[j], (sign if other > j else 0.0) * weights[other]
        for i in range(len(x)):
            x[i] = fma(b, columns[other, i], fma(a, columns[j, i], x[i]))


@expanded
def _project_out(basis: Rows, count: int, x: Rows, work: Workspace) -> None:
    """Remove from x its parts along the first `count` of these orthonormal vectors."""
    coefficients(basis, count, x, work.weights[0], work.one_trial)
    add_columns(basis, count, work.weights[0], -1.0, x)


@inner
def reveal_column(side: int, k: int, n: float, m: float, x: Rows, work: Workspace) -> int:
    """Draw just enough of a Wishart W = TTᵀ, m×m with n degrees of freedom, to apply it to x exactly.

    k is the number of earlier calls in this step. The part of x outside their directions b₁…b_k becomes b_{k+1}, and
    gets the next column of the Bartlett factor T. Columns not yet drawn are orthogonal to x.
    Returns how many columns there are.
    """
    if k >= min(n, m):
        return int(min(n, m))
    basis, columns = work.factors[side, 0], work.factors[side, 1]
    b = basis[k]
    t = columns[k]
    for i in range(len(x)):
        b[i] = x[i]
    length = dot(b, b, work)
    for _ in range(3 if k else 0):  # Project again whenever cancellation has cost accuracy.
        _project_out(basis, k, b, work)
        before = length
        length = dot(b, b, work)
        if not any_lane(length < 0.1 * before):
            break
    scale = 1 / np.sqrt(length + TINY)
    for i in range(len(x)):
        b[i] *= scale
    draw_normal(t, work)
    coefficients(basis, k + 1, t, work.weights[0], work.one_trial)
    work.weights[0, k] -= np.sqrt(draw_chi_square(n - k, work))
    add_columns(basis, k + 1, work.weights[0], -1.0, t)
    return k + 1


@expanded
def out_of_room(k: int, n: float, m: float, work: Workspace) -> bool:
    """Return whether call k of `reveal_column` would need a column that the workspace has no room for."""
    return bool(work.factors.shape[2] <= k < min(n, m))
