"""The constants of the fit. They are themselves fitted to real logs, as docs/methods/logs.md describes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from itercast.logs.recursion import Parameters
from itercast.support.checks import Array


class Prior(NamedTuple):
    """A normal distribution of one parameter."""

    mean: float
    deviation: float


PRIORS = Parameters(
    floor=Prior(-0.6, 2),
    log_bias=Prior(-0.7, 2),
    log_bias_power=Prior(-0.58, 0.3),
    log_initial_progress=Prior(-6, 3),
    progress_power=Prior(1.02, 0.11),
    log_saturation=Prior(-4.5, 1.5),
    log_noise=Prior(-1.2, 2),
    noise_power=Prior(0.76, 0.07),
    noise_decline=Prior(0.03, 0.18),
    spectrum_power=Prior(0.11, 0.055),
    log_lasting_noise=Prior(-5, 1.25),  # This is for a misfit of 1.
    log_norm_growth=Prior(1.6, 1),
    norm_power=Prior(1.15, 0.3),
    log_weight_decay=Prior(-1, 1.5),  # This prior is used only where the user does not give the weight decay.
)


@dataclass(frozen=True)
class Constants:
    """The priors, and a description of the recursion's own error along one run, in units of the losses' span."""

    priors: Parameters[Prior] = PRIORS
    least_error: float = 0.006  # The error's standard deviation at the lowest loss.
    early_error: float = 0.034  # What is added to that at the highest loss, early in a run.
    correlation_length: float = 0.25  # The errors at two steps are alike if their logarithms differ by less.
    run_offset: float = 0.009  # The standard deviation of an error that a whole run shares.
    independent_share: float = 0.1  # Each point also has an error of its own, with this share of the variance.
    tempering: float = 2.3  # The logs' evidence is divided by this many times their misfit.

    def error_sizes(self, levels: Array) -> Array:
        """Return the standard deviation of the error at these losses, where 0 is the lowest and 1 the highest."""
        return np.asarray(self.least_error + self.early_error * levels.clip(min=0) ** 2)

    def error_variances(self, levels: Array) -> Array:
        """Return the diagonal of `error_covariance`."""
        return np.asarray((1 + self.independent_share) * self.error_sizes(levels) ** 2 + self.run_offset**2)

    def error_covariance(self, steps: Array, levels: Array) -> Array:
        """Return the covariance of the errors at these steps of one run, which has these losses."""
        sizes = self.error_sizes(levels)
        distances = np.abs(np.subtract.outer(np.log(steps), np.log(steps)))
        correlation = np.exp(-distances / self.correlation_length) + self.independent_share * np.eye(len(steps))
        return np.asarray(np.outer(sizes, sizes) * correlation + self.run_offset**2)


CONSTANTS = Constants()
