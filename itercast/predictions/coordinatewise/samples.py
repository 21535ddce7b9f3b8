"""Means over one fresh sample, at the present overlaps. `records` defines the symbols."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from itercast.compiled import inline, inner, reducing
from itercast.predictions.coordinatewise.records import Record
from itercast.predictions.projections import loss_means
from itercast.predictions.projections.quadrature import Rule
from itercast.problems.outputs import CompiledModel, evaluate
from itercast.problems.targets import MOST_NORMALS
from itercast.support.checks import Array

_WIDENING = 1.4  # Quasi-random points are spread so much wider than the normal law, and weighted, to reach its tails.


class Sample(NamedTuple):
    """The weighted points that stand for a fresh sample, with the memory in which the model is evaluated on them."""

    normals: Array  # These lie over (side, 2, point). The first gives u, and the second the rest of u★.
    weights: Array
    projections: Array  # These are u★ and u, over (side, 2, point).
    slopes: Array  # These are the derivatives of the output in u, over (side, 1, point).
    values: Array  # Its first row holds the truth's output, its second the model's, and the others are scratch.

    @classmethod
    def on(cls, rule: Rule) -> "Sample":
        """Allocate the memory for this rule's points."""
        sides, _, count = rule.normals.shape
        return cls(*rule, np.zeros((sides, 2, count)), np.zeros((sides, 1, count)), np.zeros((loss_means.ROWS, count)))


@cache
def quasi_random_samples(sides: int, count: int) -> tuple[Rule, Array]:
    """Return fixed points for whole samples, and the normals from which `fill_targets` makes their targets.

    Each point comes twice, with opposite noise, so that the noise adds nothing to a mean gradient.
    """
    from scipy.special import ndtri  # These are slow to import.
    from scipy.stats.qmc import Sobol

    normals = ndtri(Sobol(2 * sides + MOST_NORMALS, rng=0).random(count // 2)).T
    widened = normals[: 2 * sides + 1]
    weights = np.exp((1 - _WIDENING**2) / 2 * np.sum(widened**2, axis=0))
    widened *= _WIDENING
    points, noise = normals[: 2 * sides].reshape(sides, 2, -1), normals[2 * sides :]
    opposite_noise = noise * np.array([[-1], [1], [-1]])  # An outlier stays one.
    rule = Rule(np.tile(points, 2), np.tile(weights, 2) / (2 * weights.sum()))
    return rule, np.ascontiguousarray(np.hstack([noise, opposite_noise]))


@inline
def angle(side: Record) -> tuple[float, float]:
    """Return the cosine and the sine of the angle between the iterate and the truth. At zero the angle is 0."""
    norm = math.sqrt(side.alpha**2 + side.beta**2)
    return (side.alpha / norm, side.beta / norm) if norm else (1.0, 0.0)


@inline
def along_and_slope(side: Record, first: float, second: float) -> tuple[float, float]:
    """Return E[pg₀] and E[pg₁]/β, given the means of p times each of a point's two normals."""
    cosine, sine = angle(side)
    across = sine * first - cosine * second
    return cosine * first + sine * second, across / side.beta if side.beta else 0.0


@inner
def evaluate_model(model: CompiledModel, sides: Array, sample: Sample) -> None:
    """Compute the truth's output, the model's output and its derivatives at each point."""
    for index, side in enumerate(sides):
        cosine, sine = angle(side)
        norm = math.sqrt(side.alpha**2 + side.beta**2)
        truth_norm = side.truth_norm
        first, second = sample.normals[index, 0], sample.normals[index, 1]
        on_truth, on_iterate = sample.projections[index, 0], sample.projections[index, 1]
        for n in range(len(first)):
            on_truth[n] = truth_norm * (cosine * first[n] + sine * second[n])
            on_iterate[n] = norm * first[n]
    for column in range(2):
        evaluate(model.link, sample.projections, column, 1, sample.values[column], sample.slopes)


@inner
def fill_sample_means(model: CompiledModel, sides: Array, sample: Sample) -> None:
    """Set `along`, `slope` and `square` of each side. The mean over the target is taken in closed form."""
    evaluate_model(model, sides, sample)
    rows = sample.values
    if model.loss.logistic:
        loss_means.convert_to_probabilities(model, rows)
        loss_means.fill_logistic_means(rows)
    else:
        loss_means.fill_regression_means(model, rows)
    residuals, squares = rows[loss_means.MEAN_GRADIENT], rows[loss_means.MEAN_SQUARE]
    for index, side in enumerate(sides):
        first, second, square = _weighted_sums(sample, index, residuals, squares)
        side.along, side.slope = along_and_slope(side, -first, -second)
        side.square = square


@reducing
def _weighted_sums(sample: Sample, side: int, residuals: Array, squares: Array) -> tuple[float, float, float]:
    """Return the means of φ·residual times each normal, and that of φ²·square, where φ is the output's derivative."""
    first = second = square = 0.0
    for n in range(len(residuals)):
        slope = sample.slopes[side, 0, n]
        weighted = sample.weights[n] * slope
        first += weighted * residuals[n] * sample.normals[side, 0, n]
        second += weighted * residuals[n] * sample.normals[side, 1, n]
        square += weighted * slope * squares[n]
    return first, second, square
