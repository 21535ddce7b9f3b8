"""How far a real run may lie from its predicted curve.

The parameters are uncertain, and a logged loss has jitter. The recursion also has an error of its own, which grows as
a run's length and its peak learning rate move away from those of the logs.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from itercast.logs.fitting import Fit
from itercast.logs.rates import Blocks
from itercast.support.checks import Array

# These two are fitted, so that 90% bands hold the last losses of the calibration's runs.
_ERROR_PER_LENGTH = 0.016  # for each factor of e beyond the longest log, in units of the span
_ERROR_PER_PEAK = 0.02  # for each factor of e between a peak and the logs' typical one, in units of the span


class Curve(NamedTuple):
    """A predicted loss, with its standard deviation, at some steps."""

    steps: Array
    losses: Array
    deviations: Array

    def since(self, step: float) -> "Curve":
        """Return the part of the curve from this step on."""
        return Curve(*(values[self.steps >= step] for values in self))

    def band(self, probability: float) -> tuple[Array, Array]:
        """Return the lower and the upper edge of the band that holds this share of runs."""
        half_width = ndtri((1 + probability) / 2) * self.deviations
        return self.losses - half_width, self.losses + half_width


def predicted_curve(fit: Fit, blocks: Blocks) -> Curve:
    """Return the loss and its standard deviation at the edges of the blocks."""
    losses = fit.losses(blocks)
    own_variance = (fit.misfit * fit.units.span) ** 2 * fit.constants.error_variances(fit.units.levels(losses))
    variance = np.sum(_shared_errors(fit, blocks) ** 2, axis=0) + own_variance + fit.jitter**2
    return Curve(blocks.edges, losses, np.sqrt(variance))


def error_covariance(fit: Fit, blocks: Blocks, places: Array) -> Array:
    """Return the covariance of a run's errors, without jitter, at those edges of the blocks that `places` picks."""
    shared = _shared_errors(fit, blocks)[:, places]
    levels = fit.units.levels(fit.losses(blocks)[places])
    own = (fit.misfit * fit.units.span) ** 2 * fit.constants.error_covariance(blocks.edges[places], levels)
    return np.asarray(shared.T @ shared + own)


def _shared_errors(fit: Fit, blocks: Blocks) -> Array:
    """Return a row for each independent error that moves the whole curve, at one standard deviation."""
    units = fit.units
    log_length_ratios = np.log(np.maximum(blocks.edges / units.steps, 1))
    length_error = _ERROR_PER_LENGTH * units.span * log_length_ratios
    peak_error = _ERROR_PER_PEAK * units.span * np.log(blocks.rates.max() / units.rate or 1)
    return np.vstack([fit.sensitivities(blocks), length_error, np.full(len(blocks.edges), peak_error)])
