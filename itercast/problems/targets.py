"""How a model of a few projections draws its targets y, and the slope of its loss in the output, for kernels."""

import math

from itercast.compiled import inline, inner
from itercast.compiled.elementary import erf, sigmoid
from itercast.model.losses import LossShape
from itercast.problems.outputs import CompiledModel
from itercast.support.checks import Array

MOST_NORMALS = 3  # A target uses one normal for its noise, one to be an outlier or not, and one for its label.


@inline
def normals_per_target(model: CompiledModel) -> int:
    """Return how many rows of standard normals `fill_targets` reads for this model."""
    return MOST_NORMALS if model.loss.logistic else 2 if model.outliers else 1


@inner
def fill_targets(model: CompiledModel, signal: Array, normals: Array, y: Array) -> None:
    """Fill in each sample's target, from the truth's output `signal` and from rows of standard normals."""
    for n in range(len(y)):
        y[n] = signal[n] + model.sigma * normals[0, n]
    if model.loss.logistic:
        for n in range(len(y)):
            chance = 0.5 if _uniform(normals[1, n]) < model.outliers else sigmoid(y[n])
            y[n] = 1.0 if _uniform(normals[2, n]) < chance else -1.0
    elif model.outliers:
        for n in range(len(y)):
            if _uniform(normals[1, n]) < model.outliers:
                y[n] = signal[n] + model.outlier_scale * normals[0, n]


@inner
def fill_loss_slopes(loss: LossShape, output: Array, y: Array, slopes: Array) -> None:
    """Fill in the derivative of each sample's loss in the model's output."""
    if loss.logistic:
        for n in range(len(slopes)):
            slopes[n] = -y[n] * sigmoid(-y[n] * output[n])
        return
    steepness = 1 / max(loss.softness, 1e-300)
    for n in range(len(slopes)):
        slope = (output[n] - y[n]) * steepness
        slopes[n] = loss.cap if slope > loss.cap else -loss.cap if slope < -loss.cap else slope


@inline
def _uniform(normal: float) -> float:
    """Turn a standard normal into a number that is uniform from 0 to 1."""
    return (1 + erf(normal / math.sqrt(2))) / 2
