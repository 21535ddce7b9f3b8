"""Name a value that is far out."""

import numpy as np

from itercast.algorithms import Batch
from itercast.algorithms.small_batches import FAR
from itercast.data.arrays import require_finite
from itercast.fit.limits import first_beyond
from itercast.fit.units import Units
from itercast.support.checks import Array

_ABSURD = 10**4  # times a column's typical size


def far_values(data: Batch, units: Units, sides: tuple[int, ...] = (0, 1), before: int = 0) -> list[str]:
    """The first on each of these sides that normal rows would not hold, and the same in y. One not finite is refused.

    These rows come after `before` others. No value is over √N times its column's RMS.
    """
    times = np.clip(np.sqrt(before + len(data.y)) / 2, 8, FAR)
    limits = {side: times / (units.x, units.z)[side].scale[: data[side].shape[1]] for side in sides}
    return _beyond(data, limits | {2: np.array([abs(units.centre) + 50 * units.y])}, before)


def absurd_values(data: Batch) -> list[str]:
    """Those so far out that the fit bends to them entirely, and their residuals show nothing."""
    limits = {}
    for side in (0, 1):
        sizes = np.sort(np.abs(data[side][:: 1 + len(data.y) // 1000].astype(float)), axis=0)
        zeros = np.count_nonzero(sizes == 0, axis=0)
        typical = sizes[np.minimum((zeros + len(sizes)) // 2, len(sizes) - 1), np.arange(len(zeros))]
        limits[side] = np.where(len(sizes) - zeros > 10, _ABSURD * typical, np.finfo(float).max)
    return _beyond(data, limits, 0)


def outlier_at(data: Batch, units: Units, row: int, before: int = 0) -> str:
    """The entry of this row that is furthest out, or else its y."""
    sizes = [
        np.abs(data[side][row]) * frame.scale[: data[side].shape[1]] for side, frame in enumerate((units.x, units.z))
    ]
    side = int(sizes[1].max() > sizes[0].max())
    if sizes[side].max() > max(8, abs(data.y[row] - units.centre) / units.y):
        return _named(data, side, [row, int(sizes[side].argmax())], before)
    return _named(data, 2, [row], before)


def _beyond(data: Batch, limits: dict[int, Array], before: int) -> list[str]:
    places = {part: first_beyond(data[part], limit) for part, limit in limits.items()}
    for part in (part for part, place in places.items() if place):
        for first in range(0, len(data.y), 4096):
            require_finite("XZy"[part], data[part][first : first + 4096], before + first + np.arange(4096))
    return [_named(data, part, place, before) for part, place in places.items() if place]


def _named(data: Batch, part: int, place: list[int], before: int) -> str:
    value = data[part][*place]
    row = before + place[0]
    if part == 2:
        return f"y has an outlier of size {abs(value):.3g} at row {row} (counting from 0)"
    return f"{'XZ'[part]} has an outlier of {value:.3g} at row {row}, column {place[1]} (counting from 0)"
