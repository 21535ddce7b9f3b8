"""Notice trials that are copies of each other, which would pass for independent ones and make intervals too narrow."""

import numpy as np

from itercast.support.checks import Array

REPEATED = (
    "some trials are exact copies of others, so they are not independent. Draw all randomness from the rng that a "
    "trial is given, not from a generator of its own or a stored set, and give each stored run once"
)


def has_repeats(trials: Array, any_copy: bool = False) -> bool:
    """Return whether trials, along the first axis, repeat more than chance explains, or at all with `any_copy`.

    Counts and shares repeat by chance, and so do one or two outcomes such as exact recovery.
    """
    rows = np.ascontiguousarray(trials.reshape(len(trials), -1))
    _, distinct, copies = np.unique(rows.view(f"V{rows[0].nbytes}"), return_index=True, return_counts=True)
    if any_copy:
        return len(distinct) < len(rows)
    if np.count_nonzero(copies > 1) < 3:
        return False
    some_columns = rows[distinct][:, :: 1 + rows.shape[1] // 100].T
    return not all(map(_is_on_a_lattice, some_columns))


def _is_on_a_lattice(values: Array) -> bool:
    """Return whether the values differ by whole multiples of one spacing, as counts and shares do."""
    spacings = np.diff(np.unique(values[np.isfinite(values)]))
    spacings = spacings[spacings > 1e-9 * spacings.max(initial=0)]
    multiples = spacings / spacings.min(initial=np.inf)
    return bool(np.allclose(multiples, multiples.round(), rtol=0, atol=1e-3))
