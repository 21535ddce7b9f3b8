"""Means over the target y of the loss's derivatives, at each point of a quadrature rule.

A sample's negative gradient after a prox-linear step solves v = −ℓ′(output + noise + γv, y). Here `output` includes the
mean move, the noise is the normal rest of the move, and γv is the sample's effect on its own output. For SGD, both the
noise and γ are zero. The functions read and write the rows of one array, which the constants below name.
"""

import math

from numpy.polynomial.hermite_e import hermegauss

from itercast.algorithms.dual import logistic_sizes
from itercast.compiled import expanded, inner
from itercast.compiled.elementary import erf, exp, sigmoid
from itercast.model.losses import LossShape
from itercast.problems.outputs import CompiledModel
from itercast.support.checks import Array

SIGNAL = 0  # This is the truth's output or, for the logistic loss, the probability of the label +1.
OUTPUT = 1
VARIANCE = 2  # This is the variance of the move's noise in the output.
GAMMA = 3
MEAN_GRADIENT = 4  # This is the mean of v,
MEAN_SQUARE = 5  # this that of v²,
MEAN_HESSIAN = 6  # and this that of ℓ″/(1 + γℓ″).
SPARE = 7  # This row and the next hold intermediate results.
ROWS = SPARE + 2

_MOVE_NODES = hermegauss(4)[0]
_MOVE_WEIGHTS = hermegauss(4)[1] / math.sqrt(2 * math.pi)
_LABEL_NODES = hermegauss(24)[0]
_LABEL_WEIGHTS = hermegauss(24)[1] / math.sqrt(2 * math.pi)


@inner
def convert_to_probabilities(model: CompiledModel, values: Array) -> None:
    """Replace the truth's output by the probability of the label +1, given the noise and the outliers."""
    for n in range(values.shape[1]):
        values[SPARE, n] = values[SIGNAL, n]
        values[SIGNAL, n] = model.outliers / 2
    for i in range(len(_LABEL_NODES) if model.sigma else 1):
        weight = (1 - model.outliers) * (_LABEL_WEIGHTS[i] if model.sigma else 1.0)
        _add_sigmoids(weight, model.sigma * _LABEL_NODES[i], values[SPARE], values[SIGNAL])


@inner
def _add_sigmoids(weight: float, shift: float, x: Array, out: Array) -> None:
    """Add weight·sigmoid(x + shift) to `out`."""
    for n in range(len(out)):
        out[n] += weight * sigmoid(x[n] + shift)


@expanded
def fill_regression_means(model: CompiledModel, values: Array) -> None:
    """Fill in the three means for the squared loss, Huber's loss or the absolute loss."""
    if model.loss.cap == math.inf:
        _fill_squared_means(noise_variance(model), values)
    else:
        values[MEAN_GRADIENT:SPARE].fill(0.0)
        _add_clipped_means(1 - model.outliers, model.sigma**2, model.loss, values)
        if model.outliers:
            _add_clipped_means(model.outliers, model.outlier_scale**2, model.loss, values)


@inner
def noise_variance(model: CompiledModel) -> float:
    """Return the variance of the noise in y, with the outliers included."""
    return (1 - model.outliers) * model.sigma**2 + model.outliers * model.outlier_scale**2


@inner
def _fill_squared_means(noise: float, values: Array) -> None:
    """Fill in the means for the squared loss, where v is the residual divided by 1 + γ."""
    for n in range(values.shape[1]):
        damping = 1 / (1 + values[GAMMA, n])
        mean = (values[SIGNAL, n] - values[OUTPUT, n]) * damping
        values[MEAN_GRADIENT, n] = mean
        values[MEAN_SQUARE, n] = mean**2 + (noise + values[VARIANCE, n]) * damping**2
        values[MEAN_HESSIAN, n] = damping


@inner
def _add_clipped_means(share: float, noise: float, loss: LossShape, values: Array) -> None:
    """Add this share of the means of v = clip(residual/width, ±cap), for a normal residual, in closed form."""
    for n in range(values.shape[1]):
        mean = values[SIGNAL, n] - values[OUTPUT, n]
        deviation = math.sqrt(noise + abs(values[VARIANCE, n])) + 1e-150
        width = max(loss.softness + values[GAMMA, n], 1e-5 * (deviation + abs(mean)))
        low = (-loss.cap * width - mean) / (deviation * math.sqrt(2))
        high = (loss.cap * width - mean) / (deviation * math.sqrt(2))
        erf_low, erf_high = erf(low), erf(high)
        density_low, density_high = exp(-low * low) / math.sqrt(2 * math.pi), exp(-high * high) / math.sqrt(2 * math.pi)

        unclipped = (erf_high - erf_low) / 2  # This is a probability, and the next two are moments on that event.
        first = mean * unclipped + deviation * (density_low - density_high)
        second = mean * first + deviation * (deviation * unclipped - loss.cap * width * (density_low + density_high))
        square = min(max(second / width**2, 0.0), loss.cap**2 * unclipped)
        values[MEAN_GRADIENT, n] += share * (first / width - loss.cap * (erf_high + erf_low) / 2)
        values[MEAN_SQUARE, n] += share * (square + loss.cap**2 * (1 - unclipped))
        values[MEAN_HESSIAN, n] += share * unclipped / width


@expanded
def fill_logistic_means(values: Array) -> None:
    """Fill in the means of v and v² for a gradient step on the logistic loss."""
    for n in range(values.shape[1]):
        values[MEAN_GRADIENT, n] = values[SIGNAL, n]
    _add_sigmoids(-1.0, 0.0, values[OUTPUT], values[MEAN_GRADIENT])
    for n in range(values.shape[1]):
        values[MEAN_SQUARE, n] = values[MEAN_GRADIENT, n] ** 2 + values[SIGNAL, n] * (1 - values[SIGNAL, n])


@inner
def fill_proximal_logistic_means(values: Array) -> None:
    """Fill in the three means for a prox-linear step on the logistic loss, over the label and the move's noise."""
    margins, sizes = values[SPARE], values[SPARE + 1]
    values[MEAN_GRADIENT:SPARE].fill(0.0)
    for case in range(2 * len(_MOVE_NODES)):
        node = case // 2
        y = 1.0 if case % 2 else -1.0
        for n in range(len(margins)):
            margins[n] = y * (values[OUTPUT, n] + math.sqrt(abs(values[VARIANCE, n])) * _MOVE_NODES[node])
        logistic_sizes(margins, values[GAMMA], sizes)
        for n in range(len(margins)):
            weight = _MOVE_WEIGHTS[node] * (0.5 + y * (values[SIGNAL, n] - 0.5))
            hessian = sizes[n] * (1 - sizes[n])
            values[MEAN_GRADIENT, n] += weight * y * sizes[n]
            values[MEAN_SQUARE, n] += weight * sizes[n] ** 2
            values[MEAN_HESSIAN, n] += weight * hessian / (1 + values[GAMMA, n] * hessian)
