"""The law of a batch's size, which is the mean of p² over its samples. `records` defines the symbols.

The gradient noise of every coordinate is proportional to the root of that size, which can have a heavy tail. Its law is
kept as a histogram. The histogram of one sample is convolved with itself, by repeated doubling, up to m samples.
"""

import math

from itercast.compiled import inline, inner
from itercast.predictions.coordinatewise.records import TINY, Optimiser
from itercast.predictions.coordinatewise.samples import Sample, along_and_slope, evaluate_model
from itercast.problems.outputs import CompiledModel
from itercast.problems.targets import fill_loss_slopes, fill_targets
from itercast.support.checks import Array

BINS = 64
HISTOGRAMS = 3  # The convolution works in so many.
_NEGLIGIBLE = 1e-10  # A bin with less probability than this is left out.
_SIGNAL, _OUTPUT, _TARGET, _LOSS_SLOPE, _SIZE = range(5)  # These are the rows of `Sample.values`.


@inner
def find_batch_laws(
    model: CompiledModel,
    optimiser: Optimiser,
    sides: Array,
    sample: Sample,
    target_normals: Array,
    histograms: Array,
    batches: Array,
) -> None:
    """Fill in the probability and the relative moments of each bin of `batches`, which lies over (side, bin)."""
    rows = sample.values
    evaluate_model(model, sides, sample)
    fill_targets(model, rows[_SIGNAL], target_normals, rows[_TARGET])
    fill_loss_slopes(model.loss, rows[_OUTPUT], rows[_TARGET], rows[_LOSS_SLOPE])
    for index in range(len(sides)):
        silent = _fill_histogram_of_one(sides, index, optimiser.clip > 0, sample, histograms[0])
        sides[index].nonzero = 1.0 if optimiser.momentum else max(1 - silent**optimiser.m, _NEGLIGIBLE)
        _fill_batches(histograms[_convolve_batch(histograms, optimiser.m)], batches[index])


@inner
def _fill_histogram_of_one(sides: Array, index: int, is_clipped: bool, sample: Sample, histogram: Array) -> float:
    """Fill in the histogram of one sample on one side, and return the chance that its p is zero.

    Clipping scales all sides by one factor, so with it a sample's size is the squared norm of its whole gradient.
    """
    loss_slopes, sizes = sample.values[_LOSS_SLOPE], sample.values[_SIZE]
    mean_size = silent = 0.0
    for n in range(len(sizes)):
        size = 0.0
        for other in range(len(sides)):
            if is_clipped or other == index:
                size += sides[other].trace * (sample.slopes[other, 0, n] * loss_slopes[n]) ** 2
        sizes[n] = size + TINY
        mean_size += sample.weights[n] * sizes[n]
    _clear(histogram)
    for n in range(len(sizes)):
        weight = sample.weights[n]
        p = sample.slopes[index, 0, n] * loss_slopes[n]
        size = sizes[n] * (1 / mean_size)
        item = histogram[_bin_of(size)]
        item.probability += weight
        item.size += weight * size
        item.square += weight * (p * p + TINY)
        item.along += weight * p * sample.normals[index, 0, n]
        item.slope += weight * p * sample.normals[index, 1, n]
        silent += weight * (p == 0)
    for item in histogram:
        item.along, item.slope = along_and_slope(sides[index], item.along, item.slope)
    return silent


@inner
def _convolve_batch(histograms: Array, m: int) -> int:
    """Find the histogram of the mean size of m samples from that of one, which is in row 0, and return its row.

    The samples are exchangeable, so the moments of a batch of a given size are those of its first sample.
    """
    row = 0
    count = 1
    while count < m:
        leading_digits = m  # Each binary digit of m doubles the count, and a digit 1 then adds one more sample.
        while leading_digits > 2 * count + 1:
            leading_digits //= 2
        for added in (count, leading_digits - 2 * count):
            if added:
                count += added
                following = 1 + row % 2
                _convolve(histograms[0 if added == 1 else row], histograms[row], added / count, histograms[following])
                row = following
    return row


@inner
def _convolve(first: Array, second: Array, share: float, out: Array) -> None:
    """Fill in the histogram of share·x + (1 − share)·y for independent sizes x and y, with the moments of the first."""
    _clear(out)
    for other in second:
        if other.probability < _NEGLIGIBLE:
            continue
        rest = (1 - share) * other.size / other.probability
        for own in first:
            probability = own.probability * other.probability
            if probability < _NEGLIGIBLE:
                continue
            size = share * own.size / own.probability + rest
            item = out[_bin_of(size)]
            item.probability += probability
            item.size += probability * size
            item.square += other.probability * own.square
            item.along += other.probability * own.along
            item.slope += other.probability * own.slope


@inner
def _fill_batches(histogram: Array, batches: Array) -> None:
    """Express each bin's moments relative to the histogram's totals, so that they stay right as the error changes."""
    probability = square = along = slope = 0.0
    for item in histogram:
        probability += item.probability
        square += item.square
        along += item.along
        slope += item.slope
    for number in range(BINS):
        item, batch = histogram[number], batches[number]
        inverse = 1 / item.probability if item.probability else 0.0
        batch.probability = item.probability / probability
        batch.square = item.square * inverse * probability / square
        batch.extra_along = (item.along * inverse - batch.square * along / probability) / math.sqrt(square)
        batch.extra_slope = item.slope * inverse - batch.square * slope / probability


@inline
def _bin_of(size: float) -> int:
    """Return the bin of a size whose mean is 1. The bins are narrowest, in proportion, around that mean."""
    root = math.sqrt(size)
    place = BINS * root / (1 + root)
    return int(place) if 0 <= place < BINS else BINS - 1


@inline
def _clear(histogram: Array) -> None:
    for item in histogram:
        item.probability = item.size = item.square = item.along = item.slope = 0.0
