"""How far runs will stray from the recursion, at a cost that hardly grows with the number of steps.

Short steps are merged. Steps λ₁, λ₂, … on m samples each have the drift and the variance of one step with
1/λ = Σ 1/λᵢ on m(Σ 1/λᵢ)²/Σ 1/λᵢ² samples.
"""

from typing import NamedTuple

import numpy as np

from itercast.model import Method, Problem, State
from itercast.model.checks import Array
from itercast.predictions.bands import propagate
from itercast.predictions.recursion import course_of, follow

_MOST_BLOCKS = 5000


class Scatter(NamedTuple):
    """At the end of each block of merged steps. Where the expansion breaks down, the numbers are NaN."""

    step: Array  # it stops short of the last if there are too many blocks
    offset: Array  # ln(the runs' median squared error / the recursion's)
    width: Array  # the standard deviation of ln(squared error)
    wander: Array  # that of α over the norm of μ, or of α̃ over that of ν if it is larger


def scatter_along(problem: Problem, method: Method, start: State, path: Array, resolution: float) -> Scatter:
    """For the recursion's trajectory `path`. A block moves about the share `resolution` of the way to the truth."""
    step, coarse, mean, variance = merged_spread(problem, method, start, path, resolution)
    with np.errstate(all="ignore"):
        width = np.sqrt(variance[4]) / mean[4]
        offset = np.log(mean[4] / coarse[4]) - width**2 / 2
        wander = np.sqrt(variance[[0, 2]] / _squared_norms(coarse)).max(axis=0)
    return Scatter(step, offset, width, wander)


def merged_spread(
    problem: Problem, method: Method, start: State, path: Array, resolution: float
) -> tuple[Array, Array, Array, Array]:
    """The steps at which blocks end, the recursion over those blocks, and the means and variances of `spread_of`."""
    with np.errstate(all="ignore"):
        step, lam, merged = _blocks(method.schedule(path.shape[1] - 1), path, resolution)
    coarse = np.empty((5, len(step)))
    spread = np.empty((2, 5, len(step)))
    course = course_of(problem, method, start, lam, coarse)._replace(merged=merged)
    follow(method, course)
    propagate(method, course._replace(out=spread), coarse)
    return step, coarse, spread[0], spread[1]


def _blocks(lam: Array, path: Array, resolution: float) -> tuple[Array, Array, Array]:
    """The steps at which blocks begin and end, each block's λ, and its samples over m."""
    rate = 1 / np.maximum(lam, 1e-100)  # a method with no λ goes the whole way in each step
    progress = np.fmin(rate * np.maximum(_squared_norms(path[:, :-1]).max(axis=0), 1) / resolution, 1)
    ends = np.flatnonzero(np.diff(np.cumsum(progress) // 1, prepend=0)) + 1
    step = np.unique(np.concatenate([[0], ends, np.flatnonzero(progress == 1), [len(lam)]]))[: _MOST_BLOCKS + 1]
    total = np.add.reduceat(rate[: step[-1]], step[:-1])
    squares = np.add.reduceat(rate[: step[-1]] ** 2, step[:-1])
    return step, 1 / total, total**2 / squares


def _squared_norms(path: Array) -> Array:
    return path[[0, 2]] ** 2 + path[[1, 3]] ** 2  # type: ignore[no-any-return]
