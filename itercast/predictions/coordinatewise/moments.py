"""The means and covariances of each coordinate's variables, and how one step changes them.

A step is linearised about the means, so that it is a sequence of assignments x ← a·y + b·z + noise. Eight coordinates
are handled at once, as lanes. `records` defines the symbols.
"""

import math
from typing import NamedTuple

import numpy as np

from itercast.compiled import inline, inner
from itercast.compiled.elementary import erf, exp
from itercast.compiled.lanes import WIDTH, Lanes, Rows, aligned, as_rows, broadcast, lane, load, total, where
from itercast.predictions.coordinatewise.entries import Entries
from itercast.predictions.coordinatewise.records import ADAM, SIGN, TINY, Optimiser, Record
from itercast.support.checks import Array

# These are the variables. The slot of the gradient also holds the direction that is made from it.
WEIGHT, GRADIENT, VELOCITY, SECOND_MOMENT, AVERAGE = range(5)
_VARIABLES = 5
_EIGENVALUE, _COUNT, _TRUTH = range(_VARIABLES, _VARIABLES + 3)  # These constants follow the variables' means.


class Moments(NamedTuple):
    """The state of all coordinates. The first two axes are the side and the block of eight coordinates."""

    means: Array
    covariances: Array
    scratch: Array

    @classmethod
    def at_start(cls, sides: list[Entries]) -> "Moments":
        """Lay out the coordinates of each side, with the truth scaled to a unit projection."""
        blocks = max(math.ceil(len(entries.counts) / WIDTH) for entries in sides)
        rows = np.zeros((len(sides), _TRUTH + 1, blocks * WIDTH))
        for own, entries in zip(rows, sides, strict=True):
            truth = entries.truth / entries.truth_norm
            values = entries.start, entries.start, entries.eigenvalues, entries.counts, truth
            own[[WEIGHT, AVERAGE, _EIGENVALUE, _COUNT, _TRUTH], : len(truth)] = values
        means = aligned(len(sides), blocks, _TRUTH + 1)
        means[:] = rows.reshape(len(sides), -1, blocks, WIDTH).swapaxes(1, 2)
        covariances = aligned(len(sides), blocks, _VARIABLES, _VARIABLES)
        covariances[:] = 0
        return cls(means, covariances, np.zeros((2, WIDTH)))


@inner
def overlaps(moments: Moments, index: int, variable: int) -> tuple[float, float, float]:
    """Return α and β of the iterate or of its average on one side, and the part of β² that is the variance of α."""
    means, covariances = as_rows(moments.means)[index], as_rows(moments.covariances)[index]
    products = broadcast(0.0)
    for x in means:
        products += x[_COUNT] * x[_EIGENVALUE] * x[_TRUTH] * x[variable]
    alpha = _sum(products)
    across = along = broadcast(0.0)
    for block, x in enumerate(means):
        weight = x[_COUNT] * x[_EIGENVALUE]
        variance = covariances[block, variable, variable]
        across += weight * ((x[variable] - alpha * x[_TRUTH]) ** 2 + variance)
        along += weight * x[_EIGENVALUE] * x[_TRUTH] ** 2 * variance
    return alpha, math.sqrt(abs(_sum(across))), _sum(along)


@inner
def add_gradient_norms(moments: Moments, index: int, side: Record, m: int, batches: Array) -> float:
    """Add one side's part to the squared norm of each bin's gradients, and return its variance within a bin."""
    means, covariances = as_rows(moments.means)[index], as_rows(moments.covariances)[index]
    truth_truth = truth_rest = rest_rest = variance = broadcast(0.0)
    for block, x in enumerate(means):
        weight = x[_COUNT] * x[_EIGENVALUE] ** 2
        rest = x[WEIGHT] - side.alpha * x[_TRUTH]
        truth_truth += weight * x[_TRUTH] ** 2
        truth_rest += weight * x[_TRUTH] * rest
        rest_rest += weight * (rest**2 + covariances[block, WEIGHT, WEIGHT])
        signal, noise = _unscaled_gradient(x, covariances[block], side, m)
        variance += x[_COUNT] * _variance_of_square(signal, noise)
    sums = _sum(truth_truth), _sum(truth_rest), _sum(rest_rest)
    for batch in batches:
        of_mean = batch.along**2 * sums[0] + 2 * batch.along * batch.slope * sums[1] + batch.slope**2 * sums[2]
        batch.norm_square += batch.square * side.square * side.trace / m + (1 - 1 / m) * of_mean
    return _sum(variance)


@inner
def advance(moments: Moments, index: int, side: Record, optimiser: Optimiser, rate: float, t: int) -> None:
    """Take step t, at this learning rate, for all the coordinates of one side."""
    means, covariances = as_rows(moments.means)[index], as_rows(moments.covariances)[index]
    corrections = _adam_corrections(optimiser, t)
    for block, x in enumerate(means):
        covariance = covariances[block]
        mean, slope, noise = _scaled_gradient(x, covariance, side, optimiser)
        kept = 1 - rate * optimiser.weight_decay
        if optimiser.kind == ADAM:
            direction = _adam_direction(x, covariance, mean, slope, noise, side, optimiser, corrections)
        elif optimiser.kind == SIGN:
            direction = _sign_direction(x, covariance, mean, slope, noise, side, optimiser.momentum, moments.scratch)
        else:
            decay = optimiser.weight_decay  # SGD adds it to the gradient, ahead of the momentum.
            _accumulate(x, covariance, mean + decay * x[WEIGHT], slope + decay, noise, optimiser.momentum)
            _assign(covariance, GRADIENT, broadcast(1.0), VELOCITY, broadcast(0.0), VELOCITY, broadcast(0.0))
            direction = x[VELOCITY]
            kept = 1.0
        x[WEIGHT] = kept * x[WEIGHT] - rate * direction
        _assign(covariance, WEIGHT, broadcast(kept), WEIGHT, broadcast(-rate), GRADIENT, broadcast(0.0))
        if optimiser.average:
            kept = optimiser.average
            x[AVERAGE] += (1 - kept) * (x[WEIGHT] - x[AVERAGE])
            _assign(covariance, AVERAGE, broadcast(kept), AVERAGE, broadcast(1 - kept), WEIGHT, broadcast(0.0))


@inline
def _assign(covariance: Rows, target: int, a: Lanes, y: int, b: Lanes, z: int, noise: Lanes) -> None:
    """Update the covariances for target ← a·y + b·z + an independent noise of this variance."""
    variance = a * a * covariance[y, y] + 2 * a * b * covariance[y, z] + b * b * covariance[z, z] + noise
    for other in range(_VARIABLES):
        if other != target:
            value = a * covariance[y, other] + b * covariance[z, other]
            covariance[target, other] = value
            covariance[other, target] = value
    covariance[target, target] = variance


@inline
def _unscaled_gradient(x: Rows, covariance: Rows, side: Record, m: int) -> tuple[Lanes, Lanes]:
    """Return the mean square of the gradient's signal and the variance of its noise, before any clipping."""
    mean = side.along * x[_TRUTH] + side.slope * (x[WEIGHT] - side.alpha * x[_TRUTH])
    signal = x[_EIGENVALUE] ** 2 * (mean**2 + side.slope**2 * covariance[WEIGHT, WEIGHT])
    return signal, _positive(x[_EIGENVALUE] * side.square - signal) * (1 / m)


@inline
def _scaled_gradient(x: Rows, covariance: Rows, side: Record, optimiser: Optimiser) -> tuple[Lanes, Lanes, Lanes]:
    """Return the scaled gradient's mean, its slope in the weight, and the variance of its noise."""
    eigenvalue, truth, variance = x[_EIGENVALUE], x[_TRUTH], covariance[WEIGHT, WEIGHT]
    rest = x[WEIGHT] - side.alpha * truth
    mean = eigenvalue * (side.scaled_along * truth + side.scaled_slope * rest)
    slope = eigenvalue * side.scaled_slope
    signal = side.along_along * truth**2 + 2 * side.along_slope * truth * rest + side.slope_slope * (rest**2 + variance)
    square = eigenvalue * (side.scaled_square / optimiser.m) + (1 - 1 / optimiser.m) * eigenvalue**2 * signal
    if optimiser.clip:  # A strong coordinate is a large part of the norm, and so is clipped more than the others.
        own_signal, own_noise = _unscaled_gradient(x, covariance, side, optimiser.m)
        damping = 1 / (1 + side.clipped_drift / side.norm_square * own_noise)
        mean *= damping
        slope *= damping
        own_variance = _variance_of_square(own_signal, own_noise) / (own_signal + own_noise + TINY) / side.norm_square
        square *= (1 + side.clipped_noise * side.norm_variance) / (1 + side.clipped_noise * own_variance)
    return mean, slope, _positive(square - mean**2 - slope**2 * variance)


@inline
def _accumulate(x: Rows, covariance: Rows, mean: Lanes, slope: Lanes, noise: Lanes, momentum: float) -> None:
    """Draw the gradient, and add it to the velocity."""
    _assign(covariance, GRADIENT, slope, WEIGHT, broadcast(0.0), WEIGHT, noise)
    x[VELOCITY] = momentum * x[VELOCITY] + mean
    _assign(covariance, VELOCITY, broadcast(momentum), VELOCITY, broadcast(1.0), GRADIENT, broadcast(0.0))


@inline
def _sign_direction(
    x: Rows, covariance: Rows, mean: Lanes, slope: Lanes, noise: Lanes, side: Record, momentum: float, scratch: Array
) -> Lanes:
    """Update the velocity and return its mean sign. The gradient is replaced by the sign's linear approximation."""
    noise_gain = math.sqrt(side.noise_factor + TINY)
    _accumulate(x, covariance, mean, slope / noise_gain, noise, momentum)
    deviation = np.sqrt(_positive(covariance[VELOCITY, VELOCITY]) + TINY)
    score = x[VELOCITY] / deviation
    for i in range(WIDTH):
        scratch[0, i] = erf(lane(score, i) / math.sqrt(2))
        scratch[1, i] = math.sqrt(2 / math.pi) * exp(-(lane(score, i) ** 2) / 2)
    sign = side.nonzero * load(scratch[0], 0)
    linear = side.nonzero * load(scratch[1], 0)
    remainder = side.persistence * _positive(side.nonzero - sign**2 - linear**2)
    _assign(covariance, GRADIENT, noise_gain * linear / deviation, VELOCITY, broadcast(0.0), VELOCITY, remainder)
    return sign


@inline
def _adam_corrections(optimiser: Optimiser, t: int) -> tuple[float, float]:
    """Return the factors that turn Adam's two decaying sums into averages."""
    beta1, beta2 = optimiser.momentum, optimiser.beta2
    return (1 - beta1) / (1 - beta1 ** (t + 1)), (1 - beta2) / (1 - beta2 ** (t + 1))


@inline
def _adam_direction(
    x: Rows,
    covariance: Rows,
    mean: Lanes,
    slope: Lanes,
    noise: Lanes,
    side: Record,
    optimiser: Optimiser,
    corrections: tuple[float, float],
) -> Lanes:
    """Update the velocity P and the second moment v, and return the mean of Adam's direction P/(√v + ε).

    The gradient is replaced by that direction, linearised in P and v. The mean is right to second order in their
    fluctuations. For a gradient of pure noise the side's factors are right to all orders, and take that order's place.
    """
    x[SECOND_MOMENT] = optimiser.beta2 * x[SECOND_MOMENT] + mean**2 + slope**2 * covariance[WEIGHT, WEIGHT] + noise
    inverse = 1 / (x[SECOND_MOMENT] + TINY)
    noise_share = 1 - _positive(1 - x[_EIGENVALUE] * (side.history / optimiser.m) * inverse)
    root = np.sqrt(x[SECOND_MOMENT] * corrections[1])
    gain = corrections[0] / (root + optimiser.eps)
    sensitivity = root / (root + optimiser.eps)  # The fluctuations of v matter only where √v exceeds ε.
    purity = noise_share**2 * sensitivity
    mixture = noise_share * (1 - noise_share) * sensitivity  # This weighs the terms that need both signal and noise.
    cross_term = 2 * side.linear_response * side.latest_share * corrections[0] * mixture
    noise_factor = 1 + (side.noise_factor - 1) * purity + cross_term
    decorrelation = side.decorrelation * (purity + 2 * mixture)
    noise_gain = np.sqrt(noise_factor * (1 - decorrelation))
    drift_gain = 1 + (side.drift_factor - 1) * purity

    rest = x[WEIGHT] - side.alpha * x[_TRUTH]
    mean += purity * x[_EIGENVALUE] * (side.along_shift * x[_TRUTH] + side.slope_shift * rest)
    slope += purity * x[_EIGENVALUE] * side.slope_shift
    _accumulate(x, covariance, mean, slope * drift_gain / noise_gain, noise, optimiser.momentum)
    response = 2 * side.linear_response * mean
    quadratic = side.quadratic_variance * noise**2
    _assign(covariance, SECOND_MOMENT, broadcast(optimiser.beta2), SECOND_MOMENT, response, GRADIENT, quadratic)

    history = side.history + TINY
    for_pure_noise = (3 / 8 * side.quadratic_history / history - corrections[0] * side.linear_history) / history
    curvature = (1 + 2 * sensitivity) / 8 * covariance[SECOND_MOMENT, SECOND_MOMENT] * inverse * inverse
    correlation = covariance[VELOCITY, SECOND_MOMENT] * inverse / 2
    velocity = x[VELOCITY]
    second_order = sensitivity * (velocity * curvature - correlation) - velocity * purity * for_pure_noise
    slope_in_v = -gain * sensitivity * velocity * inverse / 2
    independent = noise_factor * decorrelation * covariance[VELOCITY, VELOCITY] * gain * gain
    _assign(covariance, GRADIENT, gain * noise_gain, VELOCITY, slope_in_v, SECOND_MOMENT, independent)
    return gain * (velocity * drift_gain + second_order)


@inline
def _variance_of_square(signal: Lanes, noise: Lanes) -> Lanes:
    """Return the variance of the square of a normal number, from its squared mean and its variance."""
    return 2 * noise**2 + 4 * signal * noise


@inline
def _positive(x: Lanes) -> Lanes:
    return where(x < 0, 0.0, x)


@inline
def _sum(x: Lanes) -> float:
    return float(lane(total(x), 0))
