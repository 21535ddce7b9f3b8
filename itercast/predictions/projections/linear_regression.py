"""The exact mean of SGD on linear regression with normal features, at any dimension.

In the covariance's eigenbasis, the noise in one coordinate of the gradient has the variance sⱼ(sq_error + σ²)/m, plus
sⱼ²eⱼ²/m from that coordinate's own error eⱼ. So the first two moments of each coordinate obey a closed recursion.
"""

import math
from typing import NamedTuple

import numpy as np

from itercast.algorithms.transforms import with_momentum, with_weight_decay
from itercast.compiled import kernel, reducing
from itercast.predictions.projections.recursion import OVERFLOW, Steps
from itercast.problems.gaussian import StartMoments
from itercast.support.checks import Array

# These name the rows of the moments of the error e and the velocity p, which are both scaled by Σ^½.
_E, _P, _EE, _EP, _PP = range(5)


class Directions(NamedTuple):
    """Sets of directions that share an eigenvalue: the one along the truth's part in a group, or all the others."""

    curvatures: Array
    counts: Array
    truth: Array


def exact_means(start: StartMoments, slope: float, noise: float, steps: Steps, stop: Array) -> dict[str, Array]:
    """Return the means of the squared error and of α, and the root mean square of β, for the link slope·u.

    β neglects the correlation between different groups of eigenvalues, so it is exact only for a flat spectrum.
    """
    directions, moments = _split_along_truth(start, slope)
    out = np.full((3, len(steps.lam) + 1), np.nan)
    _follow(directions, moments, noise / slope**2, steps, out, stop)
    return {"alpha": out[1], "beta": out[2], "sq_error": slope**2 * out[0]}


def _split_along_truth(start: StartMoments, slope: float) -> tuple[Directions, Array]:
    """Return the sets of directions, and the moments of the start in each."""
    truth = np.sqrt(start.covariances[:, 0, 0])
    has_truth = truth > 0
    along = np.divide(start.covariances[:, 0, 1], truth, out=np.zeros(len(truth)), where=has_truth)
    error = (start.coefficients[0, 0] - 1) * truth + along
    moments = np.zeros((5, 2 * len(truth)))
    moments[_E, : len(truth)] = error
    moments[_EE] = np.concatenate([error**2, np.maximum(start.covariances[:, 1, 1] - along**2, 0)])
    counts = np.concatenate([has_truth, start.groups.counts - has_truth])
    directions = np.array([np.tile(slope**2 * start.groups.values, 2), counts, np.pad(truth, (0, len(truth)))])
    return Directions(*np.ascontiguousarray(directions[:, counts > 0])), np.ascontiguousarray(moments[:, counts > 0])


@kernel
def _follow(directions: Directions, moments: Array, noise: float, steps: Steps, out: Array, stop: Array) -> None:
    """Fill the rows of `out` with the mean squared distance to the truth, α and β, until the first overflows."""
    for t in range(len(steps.lam) + 1):
        distance, out[1, t], out[2, t] = _measure(directions.truth, moments)
        out[0, t] = distance
        if t == len(steps.lam) or stop[0] or not distance < OVERFLOW:
            break
        _advance(directions, moments, distance + noise, 1 / steps.lam[t], steps.m[t], steps)


@reducing
def _measure(truth: Array, moments: Array) -> tuple[float, float, float]:
    """Return the mean squared distance to the truth, the mean of α, and the root mean square of β."""
    distance = along = variance = 0.0
    squared_norm = 1e-300
    for j in range(len(truth)):
        distance += moments[_EE, j]
        squared_norm += truth[j] ** 2
        along += truth[j] * moments[_E, j]
        variance += truth[j] ** 2 * (moments[_EE, j] - moments[_E, j] ** 2)
    across = distance - (along**2 + variance) / squared_norm
    return distance, (squared_norm + along) / math.sqrt(squared_norm), math.sqrt(max(across, 0.0))


@reducing
def _advance(directions: Directions, moments: Array, residual: float, rate: float, m: float, steps: Steps) -> None:
    """Take one step, given the mean squared residual. The velocity's products with e and p give its next moments."""
    momentum, decay = steps.momentum, steps.weight_decay
    e, p, ee, ep, pp = moments[_E], moments[_P], moments[_EE], moments[_EP], moments[_PP]
    for j in range(len(e)):
        h, truth = directions.curvatures[j], directions.truth[j]
        mean = with_momentum(with_weight_decay(h * e[j], e[j] + truth, decay), p[j], momentum)
        times_e = with_momentum(with_weight_decay(h * ee[j], ee[j] + truth * e[j], decay), ep[j], momentum)
        times_p = with_momentum(with_weight_decay(h * ep[j], ep[j] + truth * p[j], decay), pp[j], momentum)
        square = with_momentum(with_weight_decay(h * times_e, times_e + truth * mean, decay), times_p, momentum)
        square += h * h * (directions.counts[j] * residual + ee[j]) / m
        e[j] -= rate * mean
        p[j] = mean
        ee[j] += rate * (rate * square - 2 * times_e)
        ep[j] = times_e - rate * square
        pp[j] = square
