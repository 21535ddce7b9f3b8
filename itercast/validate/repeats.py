"""Notice trials that are copies of each other, which would pass for independent ones and make intervals too narrow."""

import numpy as np

from itercast.support.checks import Array

REPEATED = (
    "some trials are exact copies of others, so they are not independent. Draw all randomness from the rng that a "
    "trial is given, not from a generator of its own or a stored set, and give each stored run once"
)


def has_repeats(trials: Array, any_copy: bool = False) -> bool:
    """Over the first axis. Counts and shares repeat by chance, and so does an outcome such as exact recovery."""
    rows = np.ascontiguousarray(trials.reshape(len(trials), -1))
    _, first, copies = np.unique(rows.view(f"V{rows[0].nbytes}"), return_index=True, return_counts=True)
    if any_copy:
        return len(first) < len(rows)
    if np.count_nonzero(copies > 1) < 3:
        return False
    columns = rows[first][:, :: 1 + rows.shape[1] // 100].T
    return not all(map(_on_a_lattice, columns))


def _on_a_lattice(values: Array) -> bool:
    gaps = np.diff(np.unique(values[np.isfinite(values)]))
    gaps = gaps[gaps > 1e-9 * gaps.max(initial=0)]
    multiples = gaps / gaps.min(initial=np.inf)
    return bool(np.allclose(multiples, multiples.round(), rtol=0, atol=1e-3))
