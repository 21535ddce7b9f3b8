"""Find values that are far from the rest of their column, and describe them for the user."""

import numpy as np

from itercast.algorithms import Batch
from itercast.algorithms.small_batches import FAR
from itercast.data.arrays import require_finite
from itercast.fit.limits import first_beyond
from itercast.fit.units import Units
from itercast.support.checks import Array

_DOMINATING = 10**4  # A value dominates the fit at this many times its column's median size.


def far_values(data: Batch, units: Units, sides: tuple[int, ...] = (0, 1), before: int = 0) -> list[str]:
    """Describe the first value on each of these sides, and in y, that is too large for normal rows.

    A value that is not finite is refused. These rows come after `before` others. The limit is lower for few rows, since
    no value among N can exceed √N times its column's root mean square.
    """
    times = np.clip(np.sqrt(before + len(data.y)) / 2, 8, FAR)
    limits = {side: times / (units.x, units.z)[side].scale[: data[side].shape[1]] for side in sides}
    return _outliers_beyond(data, limits | {2: np.array([abs(units.centre) + 50 * units.y])}, before)


def dominating_values(data: Batch) -> list[str]:
    """Describe values so large that the fit passes through them, so that their residuals show nothing."""
    limits = {}
    for side in (0, 1):
        sizes = np.sort(np.abs(data[side][:: 1 + len(data.y) // 1000].astype(float)), axis=0)
        zeros = np.count_nonzero(sizes == 0, axis=0)
        typical = sizes[np.minimum((zeros + len(sizes)) // 2, len(sizes) - 1), np.arange(len(zeros))]
        limits[side] = np.where(len(sizes) - zeros > 10, _DOMINATING * typical, np.finfo(float).max)
    return _outliers_beyond(data, limits, 0)


def outlier_at(data: Batch, units: Units, row: int, before: int = 0) -> str:
    """Describe the entry of an influential row that is furthest out, or else its y."""
    sizes = [
        np.abs(data[side][row]) * whitening.scale[: data[side].shape[1]]
        for side, whitening in enumerate((units.x, units.z))
    ]
    side = int(sizes[1].max() > sizes[0].max())
    if sizes[side].max() > max(8, abs(data.y[row] - units.centre) / units.y):
        return _describe_outlier(data, side, [row, int(sizes[side].argmax())], before)
    return _describe_outlier(data, 2, [row], before)


def _outliers_beyond(data: Batch, limits: dict[int, Array], before: int) -> list[str]:
    """Describe the first value beyond the limits in each of X, Z and y, which are numbered 0, 1 and 2."""
    places = {part: first_beyond(data[part], limit) for part, limit in limits.items()}
    for part in (part for part, place in places.items() if place):
        for first in range(0, len(data.y), 4096):
            require_finite("XZy"[part], data[part][first : first + 4096], before + first + np.arange(4096))
    return [_describe_outlier(data, part, place, before) for part, place in places.items() if place]


def _describe_outlier(data: Batch, part: int, place: list[int], before: int) -> str:
    """Return the concern that names one value of X, Z or y by its place."""
    value = data[part][*place]
    row = before + place[0]
    if part == 2:
        return f"y has an outlier of size {abs(value):.3g} at row {row} (counting from 0)"
    return f"{'XZ'[part]} has an outlier of {value:.3g} at row {row}, column {place[1]} (counting from 0)"
