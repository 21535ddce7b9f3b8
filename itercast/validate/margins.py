"""How closely the mean of the runs should follow a theory."""

import math
from typing import NamedTuple

import numpy as np

from itercast.predictions.theory import Expectation
from itercast.support.checks import Array

# These three are fitted, and `python -m tools.calibrate` checks them.
_FLOOR = 0.001
_SHARE_OF_SCATTER = 0.125
_SECOND_ORDER = 0.5
_RESOLVED = 7.5  # A margin of this many standard errors holds an interval and the largest chance gap over the steps.


class Margins(NamedTuple):
    """The largest gaps that are allowed."""

    allowed: Array
    slack: Array  # "Agrees" allows this much more, where the runs are too few to resolve `allowed`.


def resolvable_share(trials: int | None) -> float:
    """Return the share of one run's scatter that the mean of so many runs can resolve, or 0 for any number."""
    return _RESOLVED / math.sqrt(trials) if trials else 0.0


def sharp_margins(expectation: Expectation, declared: Array, trials: int | None) -> Margins:
    """Return margins over (quantity, step) that follow the predicted scatter, and are no wider than those declared.

    With `trials`, an agreement gets the margin that so many runs can resolve.
    """
    allowed = np.minimum(declared, _share_of_scatter(expectation, _SHARE_OF_SCATTER))
    widened = np.minimum(declared, _share_of_scatter(expectation, resolvable_share(trials)))
    return Margins(allowed, (widened - allowed).clip(0))


def _share_of_scatter(expectation: Expectation, share: float) -> Array:
    """Return a share of one run's scatter, plus room for the terms of order 1/d², the squares of those of order 1/d."""
    offset, scatter = expectation
    second_order: Array = np.maximum.accumulate(offset[-1] ** 2) + offset**2 + scatter**4
    return _FLOOR + share * scatter + _SECOND_ORDER * second_order
