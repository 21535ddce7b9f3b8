"""Bring curves that have more steps at larger sizes onto common points of the user's own axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from itercast.support.checks import Array


@dataclass(frozen=True)
class Axis:
    """The points at which curves of several sizes are compared."""

    name: str
    points: Array
    steps: Array  # These are the points' steps at the smallest size.

    @classmethod
    def of_steps(cls, count: int) -> "Axis":
        """Return the axis of the first `count` steps."""
        return cls("step", np.arange(count), np.arange(count))

    @classmethod
    def shared_by(cls, name: str, positions: Sequence[Array]) -> "Axis":
        """Return the positions of the coarsest curve, over the range that all the curves cover."""
        low, high = max(each[0] for each in positions), min(each[-1] for each in positions)
        tolerance = 1e-9 * (abs(low) + abs(high))
        inside = [each[(each >= low - tolerance) & (each <= high + tolerance)] for each in positions]
        points = min(inside, key=len)
        if not points.size:
            raise ValueError(f"the sizes share no stretch of {name}")
        return cls(name, points, np.searchsorted(positions[0], points - tolerance))

    @classmethod
    def of_shared_steps(cls, steps: Sequence[Array]) -> "Axis":
        """Return the steps that every curve has. Nothing is interpolated, since nothing lies between steps."""
        shared = reduce(np.intersect1d, steps)
        return cls("step", shared, shared.astype(int))

    def label(self, i: int) -> str:
        """Return point i in words."""
        return f"step {self.points[i]:,.0f}" if self.name == "step" else f"{self.name} = {self.points[i]:.4g}"


def checked_positions(what: str, values: ArrayLike, count: int) -> Array:
    """Return the values as floats, or raise ValueError unless they are `count` increasing numbers."""
    positions = np.asarray(values)
    if positions.shape != (count,) or positions.dtype.kind not in "iuf" or not (np.diff(positions) > 0).all():
        raise ValueError(f"{what} must be {count:,} increasing numbers, one for each step, got {str(values)[:80]}")
    return positions.astype(float)


def resampled(values: Array, positions: Array, points: Array) -> Array:
    """Interpolate values linearly from their positions to the points, along the last axis but one."""
    index = np.interp(points, positions, np.arange(len(positions)))
    index = np.where(np.abs(index - index.round()) < 1e-6, index.round(), index)
    below, above = np.floor(index).astype(int), np.ceil(index).astype(int)
    if (below == above).all():
        return values[..., below, :]
    share = (index - below)[:, None]
    with np.errstate(invalid="ignore"):
        mixed = (1 - share) * values[..., below, :] + share * values[..., above, :]
    return np.where(np.isnan(mixed), np.inf, mixed)  # Only an infinite value can give NaN here.
