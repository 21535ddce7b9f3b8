"""The coordinates that the theory follows. Each stands for a number of real ones, so its cost need not grow with d."""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from itercast.model.problem import Start
from itercast.problems import RandomStart, State, Vectors
from itercast.problems.spectrum import Spectrum
from itercast.support.checks import Array

_GROUPING = 1.05  # Eigenvalues within this ratio count as equal.
_NODES = 8  # A normal entry is represented by so many Gauss–Hermite nodes.


class Entries(NamedTuple):
    """The coordinates of one side. Each array has one item for each."""

    eigenvalues: Array
    counts: Array  # Each coordinate stands for so many real ones.
    truth: Array
    start: Array

    @property
    def truth_norm(self) -> float:
        """The standard deviation of a sample's projection on the truth."""
        return math.sqrt(np.sum(self.counts * self.eigenvalues * self.truth**2))


def entries_of(spectrum: Spectrum, start: Start, side: int) -> Entries:
    """Return coordinates that have the joint law of the eigenvalues, the truth and the start on this side."""
    if isinstance(start, Vectors):
        truth, iterate = (spectrum.rotated(each[side])[:, 0] for each in (start.truth, start.iterate))
        return _merged(spectrum, truth, iterate)
    if isinstance(start, State):
        alpha, beta = start.coordinates[2 * side : 2 * side + 2]
    else:
        alpha, beta = 0.0, float(isinstance(start, RandomStart))
    if spectrum.is_flat:
        return _in_random_directions(spectrum.d, alpha, beta)
    truth, across = spectrum.patterns(1, 1).T
    if isinstance(start, RandomStart):
        return _with_normal_start(_merged(spectrum, truth, np.zeros_like(truth)), 1 / math.sqrt(spectrum.trace))
    return _merged(spectrum, truth, alpha * truth + beta * across)


def _in_random_directions(d: int, alpha: float, beta: float) -> Entries:
    """Represent two random unit vectors by normal entries. Only the truth's positive ones are needed, by symmetry."""
    nodes, weights = _normal_rule()
    is_positive = nodes > 0
    truth = nodes[is_positive] / math.sqrt(d)
    along_truth = Entries(np.ones_like(truth), 2 * d * weights[is_positive], truth, alpha * truth)
    return _with_normal_start(along_truth, beta / math.sqrt(d))


def _with_normal_start(entries: Entries, deviation: float) -> Entries:
    """Add an independent normal number with this standard deviation to each entry of the start."""
    nodes, weights = _normal_rule()
    return Entries(
        eigenvalues=np.repeat(entries.eigenvalues, _NODES),
        counts=np.outer(entries.counts, weights).ravel(),
        truth=np.repeat(entries.truth, _NODES),
        start=np.add.outer(entries.start, deviation * nodes).ravel(),
    )


def _merged(spectrum: Spectrum, truth: Array, start: Array) -> Entries:
    """Merge the coordinates that have nearly the same eigenvalue, and the same entries in the truth and the start."""
    groups = spectrum.groups(_GROUPING).members
    columns = np.zeros(spectrum.d) if groups is None else groups, truth, start
    order = np.lexsort(columns)
    differs = np.any([np.diff(column[order]) != 0 for column in columns], axis=0)
    firsts = np.flatnonzero(np.r_[True, differs])
    counts = np.diff(np.r_[firsts, spectrum.d]).astype(float)
    eigenvalues = np.add.reduceat(spectrum.values[order], firsts) / counts
    return Entries(eigenvalues, counts, truth[order[firsts]], start[order[firsts]])


def _normal_rule() -> tuple[Array, Array]:
    nodes, weights = hermegauss(_NODES)
    return nodes, weights / weights.sum()
