"""Find a value that lies beyond its column's limit, at the speed of memory."""

import numpy as np

from itercast.compiled import kernel
from itercast.support.checks import Array

LARGEST = 1e150  # of a value, so that its square does not overflow


def first_beyond(values: Array, limits: Array) -> list[int]:
    """The index of the first whose size is above its column's limit, or is NaN. Empty if there is none."""
    size = 1 + 2**16 // len(limits)
    for first in range(0, len(values), size):
        piece = np.ascontiguousarray(values[first : first + size], float)
        if _any_beyond(piece.reshape(len(piece), -1), limits):
            row, *column = np.argwhere(~(np.abs(piece) <= limits))[0].tolist()
            return [first + row, *column]
    return []


@kernel
def _any_beyond(X: Array, limits: Array) -> bool:
    """Memory serves four distant rows at once faster than one."""
    within = True
    gap = (len(X) + 3) // 4
    last = len(X) - 1
    for i in range(gap):
        p = X[i]
        q = X[min(i + gap, last)]
        r = X[min(i + 2 * gap, last)]
        s = X[min(i + 3 * gap, last)]
        for k in range(len(limits)):
            limit = limits[k]
            within &= (abs(p[k]) <= limit) & (abs(q[k]) <= limit) & (abs(r[k]) <= limit) & (abs(s[k]) <= limit)
    return not within
