"""The recursion that turns learning rates into a loss curve. docs/methods/logs.md derives it.

Training is taken to be SGD on a quadratic loss whose curvatures follow a power law. The loss is a floor, plus a bias
that falls as a power of the progress made, plus noise. The noise along each curvature relaxes towards a level that the
learning rate sets. Everything here is without units: `fitting.Units` converts.
"""

from math import exp, expm1, log
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from itercast.compiled.jit import kernel
from itercast.support.checks import Array

CURVATURES = np.geomspace(0.1, 2000, 11)
Value = TypeVar("Value")


class Parameters(NamedTuple, Generic[Value]):
    """One value for each parameter of the recursion, in the order in which arrays of parameters hold them."""

    floor: Value  # The loss that endless training would reach.
    log_bias: Value
    log_bias_power: Value  # The bias falls as the progress to this power.
    log_initial_progress: Value
    progress_power: Value  # Progress is made at the effective rate to this power.
    log_saturation: Value  # Above the inverse of this effective rate, a larger rate makes little more progress.
    log_noise: Value
    noise_power: Value  # The noise level is the effective rate to this power.
    noise_decline: Value  # The noise level falls as the progress to this power.
    spectrum_power: Value  # A curvature's share of the noise is that curvature to this power.
    log_lasting_noise: Value  # Some noise never relaxes, and adds up with the square of the learning rate.
    log_norm_growth: Value  # How fast the updates lengthen the weights.
    norm_power: Value  # The effective rate is the learning rate over the weights' norm to this power.
    log_weight_decay: Value


def loss_curves(parameters: Array, rates: Array, widths: Array) -> Array:
    """Return the loss at the start and after each block, for each row of parameters.

    The blocks have these mean learning rates and these lengths.
    """
    losses = np.empty((len(parameters), len(rates) + 1))
    work = np.empty((2, len(CURVATURES)))
    _fill_loss_curves(np.ascontiguousarray(parameters), rates, widths, CURVATURES, work[0], work[1], losses)
    return losses


@kernel
def _fill_loss_curves(
    parameters: Array, rates: Array, widths: Array, curvatures: Array, shares: Array, noises: Array, losses: Array
) -> None:
    for row in range(len(parameters)):
        floor, log_bias, log_bias_power, log_initial_progress, progress_power, log_saturation = parameters[row, :6]
        log_noise, noise_power, noise_decline, spectrum_power, log_lasting_noise = parameters[row, 6:11]
        log_norm_growth, norm_power, log_weight_decay = parameters[row, 11:]
        bias_power = exp(log_bias_power)
        saturation = exp(log_saturation)
        lasting_share = exp(log_lasting_noise)
        norm_growth = exp(log_norm_growth)
        weight_decay = exp(log_weight_decay)
        typical_sq_norm = 1 + norm_growth / (1 + 2 * weight_decay)

        sum_of_shares = 0.0
        for j in range(len(curvatures)):
            shares[j] = curvatures[j] ** spectrum_power
            sum_of_shares += shares[j]
            noises[j] = 0.0
        sq_norm = 1.0
        lasting_noise = 0.0
        progress = exp(log_initial_progress)
        losses[row, 0] = floor + exp(log_bias - bias_power * log_initial_progress)

        for block in range(len(rates)):
            rate = rates[block]
            width = widths[block]
            if rate == 0:
                losses[row, block + 1] = losses[row, block]
                continue
            shrinkage = 2 * weight_decay * rate * width
            mean_survival = -expm1(-shrinkage) / shrinkage if shrinkage > 0 else 1.0
            change = (norm_growth * rate**2 * width - shrinkage * sq_norm) * mean_survival
            log_effective_rate = log(rate) + norm_power / 2 * log(typical_sq_norm / (sq_norm + change / 2))
            effective_rate = exp(log_effective_rate)
            sq_norm += change

            progress += width * exp(progress_power * log_effective_rate) / (1 + saturation * effective_rate)
            log_progress = log(progress)
            level = exp(log_noise + noise_power * log_effective_rate - noise_decline * log_progress)
            noise = 0.0
            for j in range(len(curvatures)):
                noises[j] = level + (noises[j] - level) * exp(-curvatures[j] * width * effective_rate)
                noise += shares[j] * noises[j]
            lasting_noise += lasting_share * rate**2 * width
            bias = exp(log_bias - bias_power * log_progress)
            losses[row, block + 1] = floor + bias + noise / sum_of_shares + lasting_noise
