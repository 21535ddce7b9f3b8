"""How closely the mean of the runs should follow a theory."""

import math
from typing import NamedTuple

import numpy as np

from itercast.predictions.theory import Expectation
from itercast.support.checks import Array

# Fitted, and checked by `python -m tools.calibrate`.
_FLOOR = 0.001
_SHARE_OF_SCATTER = 0.125
_RESOLVED = 7.5  # standard errors: an interval, and the largest chance gap over all the steps
_SECOND_ORDER = 0.5


class Margins(NamedTuple):
    """Over (quantity, step)."""

    allowed: Array
    slack: Array  # more, for an agreement alone


def sharp_margins(expectation: Expectation, declared: Array, trials: int | None) -> Margins:
    """No wider than the theory declares. With `trials`, an agreement gets the margin that so many can resolve."""
    allowed = np.minimum(declared, _resolvable(expectation, _SHARE_OF_SCATTER))
    widened = np.minimum(declared, _resolvable(expectation, _RESOLVED / math.sqrt(trials) if trials else 0))
    return Margins(allowed, (widened - allowed).clip(0))


def _resolvable(expectation: Expectation, share: float) -> Array:
    """A share of one run's scatter, and room for the terms of order 1/d², about the squares of those of order 1/d."""
    offset, scatter = expectation
    second_order = np.maximum.accumulate(offset[-1] ** 2) + offset**2 + scatter**4
    return _FLOOR + share * scatter + _SECOND_ORDER * second_order  # type: ignore[no-any-return]
