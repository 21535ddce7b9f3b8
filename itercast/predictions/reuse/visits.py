"""Decide in which blocks the theory's draws are used.

The draws are split into cohorts, whose members are all used in the same blocks. A use is called a visit. The cohorts'
visits follow the law of a real sample's, but are spread evenly by a Sobol sequence, which makes averages less noisy.
"""

import math
from typing import NamedTuple

import numpy as np

from itercast.support.checks import Array

SOBOL_COLUMNS = 16  # Later columns are pseudo-random, since Sobol points gain little in high dimensions.


class Visits(NamedTuple):
    """How often each cohort is used in each block."""

    counts: Array  # Its axes are (block, cohort).
    share_used: float  # The cohorts stand for this share of the data set. The run never touches the rest.


def uniform_points(count: int, columns: int, rng: np.random.Generator) -> Array:
    """Return `count` points in the open unit cube, of which the first few coordinates are scrambled Sobol points."""
    from scipy.stats import qmc  # It is slow to import.

    sobol = qmc.Sobol(min(columns, SOBOL_COLUMNS), rng=rng).random(count) + 2.0**-31
    return np.hstack([sobol, rng.random((count, columns - sobol.shape[1]))])


def full_batch_visits(samples: Array, rows: int, cohorts: int) -> Visits:
    """Return the visits when every step uses the whole data set."""
    return Visits(np.broadcast_to((samples // rows)[:, None], (len(samples), cohorts)), 1.0)


def shuffled_visits(samples: Array, rows: int, per_epoch: int, cohorts: int, rng: np.random.Generator) -> Visits:
    """Return the visits in shuffled epochs, each of which uses `per_epoch` of the rows."""
    total = int(samples.sum())
    if total <= per_epoch:
        return Visits(_counts(np.arange(cohorts), np.cumsum(samples) * cohorts / total, cohorts), total / rows)
    positions = uniform_points(cohorts, math.ceil(total / per_epoch), rng)
    visits_per_epoch = round(cohorts * per_epoch / rows)
    order = np.argsort(positions.T, axis=1)[:, :visits_per_epoch].ravel()
    return Visits(_counts(order, np.cumsum(samples) * visits_per_epoch / per_epoch, cohorts), 1.0)


def visits_with_replacement(samples: Array, rows: int, cohorts: int, rng: np.random.Generator) -> Visits:
    """Return the visits when rows are drawn with replacement: a Poisson process that has at least one event."""
    epochs = samples.sum() / rows
    share_used = -math.expm1(-epochs)
    uniform = uniform_points(cohorts, math.ceil(epochs + 6 * math.sqrt(epochs) + 4), rng)
    uniform[:, 0] *= share_used
    times = np.cumsum(-np.log1p(-uniform), axis=1)
    visitors, _ = np.nonzero(times < epochs)
    order = visitors[np.argsort(times[times < epochs])]
    return Visits(_counts(order, np.cumsum(samples) * len(order) / samples.sum(), cohorts), share_used)


def _counts(order: Array, ends: Array, cohorts: int) -> Array:
    """Cut a sequence of visits into blocks that end near these places, and count each cohort's in each block.

    Every block gets at least one visit. Cohorts are numbered in the order of their first visits, so that those of one
    block hold neighbouring Sobol points.
    """
    last = np.maximum(np.rint(ends).astype(int), 1)
    first = np.minimum(np.r_[0, last[:-1]], last - 1)
    counts = np.array([np.bincount(order[a:b], minlength=cohorts) for a, b in zip(first, last, strict=True)])
    first_visits = np.full(cohorts, len(order))
    np.minimum.at(first_visits, order, np.arange(len(order)))
    return counts[:, np.argsort(first_visits, kind="stable")]
