"""At each point of a rule, the means over y of the pull v, of v², and of ℓ″/(1 + γℓ″).

The pull solves v = −ℓ′(f + φᵀω + γv, y). Given the point, φᵀω is normal, and its mean is already in `output`.
"""

import math
from typing import NamedTuple

from numpy.polynomial.hermite_e import hermegauss

from itercast.algorithms.dual import logistic_sizes
from itercast.compiled import inline, inner
from itercast.compiled.elementary import sigmoid
from itercast.model.losses import LossShape
from itercast.problems.outputs import CompiledModel
from itercast.support.checks import Array

_NODES = hermegauss(4)[0]
_WEIGHTS = hermegauss(4)[1] / math.sqrt(2 * math.pi)
_NOISE_NODES = hermegauss(24)[0]
_NOISE_WEIGHTS = hermegauss(24)[1] / math.sqrt(2 * math.pi)


class Points(NamedTuple):
    """Each is over the points of a rule."""

    signal: Array  # the truth's output, or for the logistic loss the chance of the label +1
    output: Array
    variance: Array  # of φᵀω
    gamma: Array
    pull: Array
    square: Array
    bend: Array
    scratch: Array  # two rows


@inner
def to_chances(model: CompiledModel, at: Points) -> None:
    signal = at.signal
    chance = at.scratch[0]
    for n in range(len(signal)):
        chance[n] = 0.0 if model.sigma else sigmoid(signal[n])
    for i in range(len(_NOISE_NODES) if model.sigma else 0):
        for n in range(len(signal)):
            chance[n] += _NOISE_WEIGHTS[i] * sigmoid(signal[n] + model.sigma * _NOISE_NODES[i])
    for n in range(len(signal)):
        signal[n] = (1 - model.outliers) * chance[n] + model.outliers / 2


@inner
def fill_pulls(model: CompiledModel, at: Points, is_proximal: bool) -> None:
    signal, output, variance, gamma, pull, square, bend, _ = at
    clean = 1 - model.outliers
    if model.loss.logistic and is_proximal:
        _fill_logistic_pulls(at)
    elif model.loss.logistic:
        _fill_logistic_gradients(at)
    elif model.loss.cap == math.inf:
        noise = clean * model.sigma**2 + model.outliers * model.outlier_scale**2
        for n in range(len(pull)):
            bend[n] = 1 / (1 + gamma[n])
            pull[n] = (signal[n] - output[n]) * bend[n]
            square[n] = pull[n] ** 2 + (noise + variance[n]) * bend[n] ** 2
    else:
        for n in range(len(pull)):
            residual = signal[n] - output[n]
            means = _capped(residual, variance[n] + model.sigma**2, gamma[n], model.loss)
            if model.outliers:
                gross = _capped(residual, variance[n] + model.outlier_scale**2, gamma[n], model.loss)
                means = _mixed(means, gross, model.outliers)
            pull[n], square[n], bend[n] = means


@inner
def _capped(mean: float, variance: float, gamma: float, loss: LossShape) -> tuple[float, float, float]:
    """v = clip(r/width, ±cap) for a normal residual r, in closed form."""
    deviation = math.sqrt(max(variance, 0.0)) + 1e-150
    width = max(loss.softness + gamma, 1e-7 * (deviation + abs(mean)))
    low, high = (-loss.cap * width - mean) / deviation, (loss.cap * width - mean) / deviation
    below, above = math.erfc(-low / math.sqrt(2)) / 2, math.erfc(high / math.sqrt(2)) / 2
    inside = max(1 - below - above, 0.0)
    at_low, at_high = _density(low), _density(high)
    first = mean * inside + deviation * (at_low - at_high)
    second = mean * first + deviation * (deviation * inside - loss.cap * width * (at_low + at_high))
    second = min(max(second / width**2, 0.0), loss.cap**2 * inside)
    return first / width + loss.cap * (above - below), second + loss.cap**2 * (above + below), inside / width


@inner
def _fill_logistic_gradients(at: Points) -> None:
    chance, output, _, _, pull, square, bend, _ = at
    for n in range(len(pull)):
        predicted = sigmoid(output[n])
        pull[n] = chance[n] - predicted
        square[n] = pull[n] ** 2 + chance[n] * (1 - chance[n])
        bend[n] = predicted * (1 - predicted)


@inner
def _fill_logistic_pulls(at: Points) -> None:
    chance, output, variance, gamma, pull, square, bend, scratch = at
    margins = scratch[0]
    sizes = scratch[1]
    for n in range(len(pull)):
        pull[n] = square[n] = bend[n] = 0.0
    for i in range(len(_NODES)):
        for y in (1.0, -1.0):
            for n in range(len(pull)):
                margins[n] = y * (output[n] + math.sqrt(max(variance[n], 0.0)) * _NODES[i])
            logistic_sizes(margins, gamma, sizes)
            for n in range(len(pull)):
                weight = _WEIGHTS[i] * (chance[n] if y > 0 else 1 - chance[n])
                curvature = sizes[n] * (1 - sizes[n])
                pull[n] += weight * y * sizes[n]
                square[n] += weight * sizes[n] ** 2
                bend[n] += weight * curvature / (1 + gamma[n] * curvature)


@inline
def _density(x: float) -> float:
    return math.exp(-x * x / 2) / math.sqrt(2 * math.pi) if abs(x) < 30 else 0.0


@inline
def _mixed(a: tuple[float, float, float], b: tuple[float, float, float], share: float) -> tuple[float, float, float]:
    return a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1]), a[2] + share * (b[2] - a[2])
