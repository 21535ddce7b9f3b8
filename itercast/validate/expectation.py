"""Where the mean of the runs should lie at a finite d, and how closely."""

import math
from typing import NamedTuple

import numpy as np
import xarray as xr

from itercast.model.checks import Array
from itercast.model.curves import QUANTITIES
from itercast.predictions.bands import spread_of
from itercast.predictions.recursion import trajectory
from itercast.predictions.scatter import merged_spread
from itercast.validate.lab import Setting

MOST_BAND_STEPS = 10**5  # beyond these, short steps are merged
POWERS = np.array([[1], [2], [1], [2], [1]])  # β² stands in for β, which is singular at 0

# Fitted, and checked by `python -m tools.calibrate`.
_FLOOR = 0.001
_SHARE_OF_SCATTER = 0.125
_RESOLVED = 7.5  # standard errors: an interval, and the largest chance gap over all the steps
_SECOND_ORDER = 0.5


class Expectation(NamedTuple):
    """Over (quantity, step), on the scale of the gaps: 2Δα/norm for α and α̃, and the logarithm for the squares."""

    offset: Array  # of the mean from the recursion, to order 1/d. It is 0 where the expansion has broken down
    scatter: Array  # one run's standard deviation. It is huge there

    def margin(self, trials: int | None = None) -> Array:
        """What a few thousand runs, or so many `trials`, can resolve. And room for the terms of order 1/d², which are
        about the squares of those of order 1/d.
        """
        share = max(_SHARE_OF_SCATTER, _RESOLVED / math.sqrt(trials) if trials else 0)
        second_order = np.maximum.accumulate(self.offset[-1] ** 2) + self.offset**2 + self.scatter**4
        return _FLOOR + share * self.scatter + _SECOND_ORDER * second_order  # type: ignore[no-any-return]


def expectation_of(setting: Setting, step: Array) -> Expectation:
    problem, method, start, steps = setting
    path = trajectory(problem, method, start, steps)
    if steps <= MOST_BAND_STEPS:
        mean, variance = spread_of(problem, method, start, path)
        at, path, mean, variance = step, path[:, step], mean[:, step], variance[:, step]
    else:
        at, path, mean, variance = merged_spread(problem, method, start, path, resolution=0.01)
    with np.errstate(all="ignore"):
        plain = path**POWERS
        offset, scatter = np.log(mean / plain), np.sqrt(variance) / mean
        for i in (0, 2):
            half_norm = np.hypot(path[i], path[i + 1]) / 2
            offset[i], scatter[i] = (mean[i] - plain[i]) / half_norm, np.sqrt(variance[i]) / half_norm
    exact = (mean == plain) & (variance == 0)
    offset[exact] = scatter[exact] = 0
    broken = np.logical_or.accumulate(~(np.isfinite(offset) & (scatter < 2)).all(axis=0))
    offset[:, broken] = 0
    scatter[:, broken] = 1e9
    return Expectation(*(np.array([np.interp(step, at, row) for row in rows]) for rows in (offset, scatter)))


def offsets_for(theory: xr.Dataset, expectation: Expectation) -> Array:
    """A theory may say where the mean of the squared error lies. Otherwise it is a curve for large d."""
    offsets = expectation.offset.copy()
    if "sq_error_mean" in theory:
        with np.errstate(all="ignore"):
            own = np.log(theory["sq_error_mean"].values / theory["sq_error"].values)
        offsets[QUANTITIES.index("sq_error")] = np.where(np.isfinite(own) & (expectation.scatter[-1] < 2), own, 0)
    return offsets
