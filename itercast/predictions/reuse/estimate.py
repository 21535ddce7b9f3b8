"""Average independent solutions of the theory until the error of sampling is small, and estimate that error."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from itercast.model import SQ_ERROR
from itercast.predictions.theory import Curves
from itercast.problems.data_sets import TRAIN_LOSS
from itercast.support.checks import Array

FLOOR = 1e-7  # For a truth of unit size, the jitter in the covariance of h hides errors and losses below this.
FEWEST_SOLUTIONS = 3
_MOST_SOLUTIONS = 64
# Solutions are added while the standard error exceeds a share of the margin, for up to so many seconds by formula.
_SHARES_AND_SECONDS = (1 / 12, 2.5), (1 / 4, 20.0)


class Estimate(NamedTuple):
    """The mean of some solutions."""

    curves: Curves
    standard_error: float  # This is relative, and the largest over all steps of the error and of the training loss.


def averaged(
    solve: Callable[[int], Curves], seconds: float, margin: Callable[[Array], Array], floor: float, stop: Array
) -> Estimate:
    """Average `solve(seed)` over the seeds from 0. One call takes about `seconds`, and `margin` gives a curve's."""
    solutions = [solve(seed) for seed in range(FEWEST_SOLUTIONS)]
    names = SQ_ERROR.name, TRAIN_LOSS.name
    margins = np.array([margin(solutions[0][name]) for name in names])

    def standard_errors() -> Array:
        """Return the relative standard errors of the mean. They are 0 where some solution has diverged."""
        values = np.maximum([[each[name] for name in names] for each in solutions], floor)
        with np.errstate(all="ignore"):
            errors = values.std(axis=0, ddof=1) / values.mean(axis=0) / np.sqrt(len(solutions))
        return np.where(np.isfinite(errors), errors, 0.0)

    for share, budget in _SHARES_AND_SECONDS:
        affordable = int(min(budget / seconds, _MOST_SOLUTIONS))
        while len(solutions) < affordable and (standard_errors() > share * margins).any() and not stop[0]:
            solutions.append(solve(len(solutions)))
    means = {name: np.mean([each[name] for each in solutions], axis=0) for name in solutions[0]}
    return Estimate(means, float(standard_errors().max()))
