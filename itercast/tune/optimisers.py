"""Two minimisers that need no derivatives, and that ask for several points at a time.

SciPy's ask for one point at a time, but runs of several schedules cost far less side by side than one after another.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from itercast.support.checks import Array

Scores: TypeAlias = Callable[[Sequence[Array]], Array]  # It scores each point. A score may be infinite.

_LONGEST_MOVE = 1.5  # A parabola through three near points says little about anything further away than this.
_STEP_LENGTHS = 0.1, 0.3, 0.6, 1.0, 2.0  # These multiples of the quasi-Newton step are tried side by side.
_LARGEST_RISE = 3.0  # An infinite score counts as this much worse, so that the parabola still points away from it.


class Point(NamedTuple):
    """A point with its score."""

    x: Array
    score: float


class Box(NamedTuple):
    """The bounds of a search. A coordinate whose two bounds are equal stays fixed."""

    low: Array
    high: Array


def scan(scores: Scores, x: Array, axis: int, stride: float, box: Box) -> Point:
    """Walk along one axis in equal strides, until the best point has a worse one or a bound on each side.

    While every score is infinite it walks downwards, since smaller learning rates are the stable ones.
    """
    seen: dict[float, float] = {}
    low, high = box.low[axis], box.high[axis]
    best = float(np.clip(x[axis], low, high))

    def moved_to(value: float) -> Array:
        return np.where(np.arange(len(x)) == axis, value, x)

    while True:
        around = dict.fromkeys([best, max(best - stride, low), min(best + stride, high)])
        new = [value for value in around if all(abs(value - old) > 1e-9 for old in seen)]
        if not new:
            return Point(moved_to(best), seen[best])
        seen |= zip(new, scores([moved_to(value) for value in new]).tolist(), strict=True)
        best = min(seen, key=seen.__getitem__) if min(seen.values()) < np.inf else min(seen)


def refine(scores: Scores, start: Point, box: Box, width: float, tolerance: float, most_rounds: int) -> Point:
    """Improve a point by implicit filtering, which is a quasi-Newton method on wide finite differences.

    Differences over a whole `width` step across the roughness of a score that comes from runs. It stops after a round
    that gains less than `tolerance`. See C. T. Kelley, Implicit Filtering, SIAM, 2011.
    """
    axes = np.flatnonzero(box.high > box.low + 3 * width)
    units = np.eye(len(start.x))[axes]
    best = start
    history: list[tuple[Array, Array]] = []
    for _ in range(most_rounds if start.score < np.inf else 0):
        x, score = best
        offsets = _offsets_inside(x[axes], Box(box.low[axes], box.high[axes]), width)
        stencil = [x + offset * unit for row in offsets for offset, unit in zip(row, units, strict=True)]
        stencil_scores = scores(stencil)
        gradient, curvature = _parabolas(offsets, np.minimum(stencil_scores - score, _LARGEST_RISE).reshape(2, -1))
        history.append((x[axes], gradient))
        is_free = np.where(gradient > 0, x[axes] > box.low[axes], x[axes] < box.high[axes])
        step = _quasi_newton_step(history, curvature, is_free) @ units
        line = [np.clip(x + length * step, box.low, box.high) for length in _STEP_LENGTHS]
        tried = map(Point, [*stencil, *line], [*stencil_scores, *scores(line)])
        best = min(best, *tried, key=lambda point: point.score)
        if score - best.score < tolerance:
            break
    return best


def _offsets_inside(x: Array, box: Box, width: float) -> Array:
    """Return two offsets for each coordinate. They lie on either side, or both on one side near a bound."""
    below = np.where(x - width >= box.low, -width, 2 * width)
    above = np.where(x + width <= box.high, width, -2 * width)
    return np.array([below, above])


def _parabolas(offsets: Array, rises: Array) -> tuple[Array, Array]:
    """Return the slope and the curvature along each axis. The curvature is raised where that shortens a wild move."""
    chords = rises / offsets
    curvature = 2 * (chords[0] - chords[1]) / (offsets[0] - offsets[1])
    slope = chords[0] - curvature * offsets[0] / 2
    return slope, np.maximum(curvature, np.abs(slope) / _LONGEST_MOVE + 1e-12)


def _quasi_newton_step(history: list[tuple[Array, Array]], curvature: Array, is_free: Array) -> Array:
    """Return the BFGS step in the free coordinates, from the points and gradients so far and a diagonal Hessian."""
    inverse_hessian = np.diag(is_free / curvature)
    for move, change in np.diff(history, axis=0) * is_free:
        if move @ change > 0:
            projection = np.eye(len(move)) - np.outer(move, change) / (move @ change)
            inverse_hessian = projection @ inverse_hessian @ projection.T + np.outer(move, move) / (move @ change)
    step: Array = -inverse_hessian @ history[-1][1]
    return step / max(np.abs(step).max() / (2 * _LONGEST_MOVE), 1)
