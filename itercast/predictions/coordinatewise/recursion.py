"""The loop over the steps."""

from typing import NamedTuple

import numpy as np

from itercast.compiled import inner, kernel
from itercast.predictions.coordinatewise import scaling
from itercast.predictions.coordinatewise.batches import BINS, HISTOGRAMS, find_batch_laws
from itercast.predictions.coordinatewise.entries import Entries
from itercast.predictions.coordinatewise.moments import AVERAGE, WEIGHT, Moments, add_gradient_norms, advance, overlaps
from itercast.predictions.coordinatewise.records import ADAM, BATCH, BIN, SIDE, SIGN, TINY, Optimiser, Record
from itercast.predictions.coordinatewise.samples import Sample, fill_sample_means, quasi_random_samples
from itercast.predictions.projections.quadrature import Rule
from itercast.problems.outputs import CompiledModel
from itercast.support.checks import Array


class Resolution(NamedTuple):
    """How finely the law of a batch is found. It changes slowly, and costs far more than a step."""

    points: int
    interval: float  # It is found again whenever the number of steps taken has grown by this share.


FINE = Resolution(4096, 0.08)
COARSE = Resolution(1024, 0.25)


class _Laws(NamedTuple):
    """The law of a batch on each side, and the memory in which it is found."""

    batches: Array
    interval: float
    sample: Sample
    target_normals: Array
    histograms: Array
    transforms: Array


def follow(
    model: CompiledModel,
    optimiser: Optimiser,
    entries: list[Entries],
    rates: Array,
    rule: Rule,
    resolution: Resolution,
    stop: Array,
) -> Array:
    """Return α, β and the variance of α for the measured iterate, over (side, 3, step). After an overflow they are NaN.

    β includes the variance of α. The rule is for the means over one sample, which are taken at every step.
    """
    sides = np.zeros(len(entries), SIDE)
    sides["truth_norm"] = [each.truth_norm for each in entries]
    sides["trace"] = [each.counts @ each.eigenvalues for each in entries]
    batches = np.zeros((len(entries), BINS), BATCH)
    for name in ("clipping", "clipping_square", "normaliser"):
        batches[name] = 1
    points, target_normals = quasi_random_samples(len(entries), resolution.points)
    histograms = np.zeros((HISTOGRAMS, BINS), BIN)
    transforms = np.zeros((scaling.TRANSFORMS, scaling.NODES))
    laws = _Laws(batches, resolution.interval, Sample.on(points), target_normals, histograms, transforms)
    out = np.full((len(entries), 3, len(rates) + 1), np.nan)
    _follow(
        model, optimiser, np.array(rates, float), sides, Moments.at_start(entries), Sample.on(rule), laws, out, stop
    )
    return out


@kernel
def _follow(
    model: CompiledModel,
    optimiser: Optimiser,
    rates: Array,
    sides: Array,
    moments: Moments,
    sample: Sample,
    laws: _Laws,
    out: Array,
    stop: Array,
) -> None:
    batches = laws.batches
    next_law = 0
    for t in range(len(rates) + 1):
        for index, side in enumerate(sides):
            side.alpha, side.beta, variance = overlaps(moments, index, WEIGHT)
            measured = overlaps(moments, index, AVERAGE) if optimiser.average else (side.alpha, side.beta, variance)
            out[index, 0, t], out[index, 1, t], out[index, 2, t] = measured
            if not abs(side.alpha) + side.beta < 1e50:
                return
        if t == len(rates) or stop[0]:
            return
        fill_sample_means(model, sides, sample)
        has_new_law = t == next_law
        if has_new_law:
            next_law = t + 1 + int(t * laws.interval)
            find_batch_laws(model, optimiser, sides, laws.sample, laws.target_normals, laws.histograms, batches)
        for index, side in enumerate(sides):
            scaling.fill_batch_means(side, batches[index])
        if optimiser.clip:
            _clip(optimiser, sides, moments, batches)
        for index, side in enumerate(sides):
            side.scaled_square = side.square * scaling.clipped_square(batches[index])
            if optimiser.kind == ADAM:
                _extend_history(optimiser, side)
                if has_new_law:
                    scaling.find_adam_factors(optimiser, t, side, batches[index], laws.transforms[0])
                _extend_history_of_responses(optimiser, side)
            elif optimiser.kind == SIGN and has_new_law:
                scaling.find_sign_factors(optimiser.momentum, t, side, batches[index], laws.transforms)
            scaling.fill_scaled_moments(optimiser, side, batches[index])
            advance(moments, index, side, optimiser, rates[t], t)


@inner
def _clip(optimiser: Optimiser, sides: Array, moments: Moments, batches: Array) -> None:
    """Set the clipping factors from the norm of the whole gradient. With clipping, all sides have the same bins."""
    for batch in batches.flat:
        batch.norm_square = 0.0
    variance = 0.0
    for index, side in enumerate(sides):
        variance += add_gradient_norms(moments, index, side, optimiser.m, batches[index])
    mean = TINY
    for number in range(BINS):
        norm_square = 0.0
        for index in range(len(sides)):
            norm_square += batches[index, number].norm_square
        for index in range(len(sides)):
            batches[index, number].norm_square = norm_square
        mean += batches[0, number].probability * norm_square
    for index, side in enumerate(sides):
        side.norm_square = mean
        side.norm_variance = variance / mean / mean
        scaling.fill_clipping(optimiser.clip, side, batches[index])


@inner
def _extend_history(optimiser: Optimiser, side: Record) -> None:
    """Add this step's noise to the sums that say how Adam's second moment is shared among the steps."""
    beta1, beta2, square = optimiser.momentum, optimiser.beta2, side.scaled_square
    side.history = beta2 * side.history + square
    side.latest_share = square / (side.history + TINY)
    side.history_of_squares = beta2**2 * side.history_of_squares + square**2
    side.shared_history = beta1 * beta2 * side.shared_history + square


@inner
def _extend_history_of_responses(optimiser: Optimiser, side: Record) -> None:
    """Add this step to the sums that give the second-order terms of a coordinate whose gradient is all noise."""
    beta1, beta2, square = optimiser.momentum, optimiser.beta2, side.scaled_square
    side.linear_history = beta1 * beta2 * side.linear_history + side.linear_response * square
    side.quadratic_history = beta2**2 * side.quadratic_history + side.quadratic_variance * square**2
