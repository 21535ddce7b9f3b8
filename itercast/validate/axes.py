"""Bring curves that have more steps at larger sizes onto common points of the user's own axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from itercast.support.checks import Array


@dataclass(frozen=True)
class Axis:
    name: str
    points: Array  # where the curves are compared
    rows: Array  # those points' steps at the smallest size

    @classmethod
    def of_steps(cls, count: int) -> "Axis":
        return cls("step", np.arange(count), np.arange(count))

    @classmethod
    def shared_by(cls, name: str, positions: Sequence[Array]) -> "Axis":
        """The positions of the one with the fewest, as far as all the others reach."""
        low, high = max(each[0] for each in positions), min(each[-1] for each in positions)
        slack = 1e-9 * (abs(low) + abs(high))
        inside = [np.flatnonzero((each >= low - slack) & (each <= high + slack)) for each in positions]
        coarsest = int(np.argmin([len(rows) for rows in inside]))
        if not inside[coarsest].size:
            raise ValueError(f"the sizes share no stretch of {name}")
        points = positions[coarsest][inside[coarsest]]
        return cls(name, points, np.searchsorted(positions[0], points - slack))

    @classmethod
    def of_shared_steps(cls, steps: Sequence[Array]) -> "Axis":
        """Nothing lies between steps, so only those that all have."""
        shared = reduce(np.intersect1d, steps)
        return cls("step", shared, shared.astype(int))

    def label(self, i: int) -> str:
        return f"step {self.points[i]:,.0f}" if self.name == "step" else f"{self.name} = {self.points[i]:.4g}"


def checked_positions(what: str, values: ArrayLike, count: int) -> Array:
    positions = np.asarray(values)
    if positions.shape != (count,) or positions.dtype.kind not in "iuf" or not (np.diff(positions) > 0).all():
        raise ValueError(f"{what} must be {count:,} increasing numbers, one for each step, got {str(values)[:80]}")
    return positions.astype(float)


def resampled(values: Array, positions: Array, points: Array) -> Array:
    """Along the last axis but one, by straight lines between the steps."""
    place = np.interp(points, positions, np.arange(len(positions)))
    place = np.where(np.abs(place - place.round()) < 1e-6, place.round(), place)
    below, above = np.floor(place).astype(int), np.ceil(place).astype(int)
    if (below == above).all():
        return values[..., below, :]
    share = (place - below)[:, None]
    with np.errstate(invalid="ignore"):
        mixed = (1 - share) * values[..., below, :] + share * values[..., above, :]
    return np.where(np.isnan(mixed), np.inf, mixed)  # only an infinite value can give NaN here
