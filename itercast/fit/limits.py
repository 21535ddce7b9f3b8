"""Find a value that lies beyond its column's limit, at the speed of memory."""

import numpy as np

from itercast.compiled import kernel
from itercast.support.checks import Array

LARGEST = 1e150  # The square of a larger value could overflow.


def first_beyond(values: Array, limits: Array) -> list[int]:
    """Return the index of the first value that is NaN or larger in size than its column's limit, or [] if none is."""
    size = 1 + 2**16 // len(limits)
    for first in range(0, len(values), size):
        piece = np.ascontiguousarray(values[first : first + size], float)
        if _any_beyond(piece.reshape(len(piece), -1), limits):
            row, *column = np.argwhere(~(np.abs(piece) <= limits))[0].tolist()
            return [first + row, *column]
    return []


@kernel
def _any_beyond(X: Array, limits: Array) -> bool:
    """Return whether any value is beyond its limit. It reads four distant rows at once, which memory serves faster."""
    within = True
    suboptimality = (len(X) + 3) // 4
    last = len(X) - 1
    for i in range(suboptimality):
        p = X[i]
        q = X[min(i + suboptimality, last)]
        r = X[min(i + 2 * suboptimality, last)]
        s = X[min(i + 3 * suboptimality, last)]
        for k in range(len(limits)):
            limit = limits[k]
            within &= (abs(p[k]) <= limit) & (abs(q[k]) <= limit) & (abs(r[k]) <= limit) & (abs(s[k]) <= limit)
    return not within
