"""Gauss–Newton, accelerated by L-BFGS.

Most iterations cost one pass over the rows. The metric starts as the simple one that is right for independent white
rows. The Gauss–Newton matrix takes its place whenever the passes since the last one have cost about as much as it does.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from itercast.algorithms.bilinear.data import Data
from itercast.algorithms.bilinear.model import Model
from itercast.support.checks import Array

Metric: TypeAlias = Callable[[Array], Array]  # the inverse of the mean Hessian, or something like it

MOST_DENSE = 4000  # parameters, for a Gauss–Newton matrix to be formed
_MOST_ITERATIONS = 1000
_MEMORY = 8
_ROUNDING = 1e-29  # of the mean squared residual, for y of size 1


class Prior(NamedTuple):
    """What earlier rows said: it adds (θ − centre)ᵀ·information·(θ − centre) to the sum of squares."""

    centre: Array
    information: Array
    rows: float  # their total weight


class Solution(NamedTuple):
    theta: Array
    loss: float  # for each row, with the penalty
    converged: bool
    metric: Metric | None  # if it is a Gauss–Newton one. It gives a nearby problem a good start
    passes: int = 0


class _Point(NamedTuple):
    theta: Array
    loss: float
    slope: Array  # minus half the gradient


def solve(
    model: Model,
    data: Data,
    theta: Array,
    tolerance: float = 1e-3,
    metric: Metric | None = None,
    prior: Prior | None = None,
    most: int = _MOST_ITERATIONS,
) -> Solution:
    """Descend from θ until what is left to gain is the share `tolerance` of the statistical error."""
    problem = _Problem(model, data, prior)
    point = problem.at(theta)
    pairs: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)
    period = 4 + model.size // 30
    share = tolerance * min(model.size / problem.count, 1)
    damping = 1e-4
    age = 0
    passes = 1
    while passes < most:
        if age >= period and model.size <= MOST_DENSE:
            metric = problem.gauss_newton(point.theta, damping)
            damping = max(damping / 10, 1e-12)
            pairs.clear()
            age = 0
        direction = _direction(point.slope, metric or white_metric(model, point.theta), pairs)
        gain = float(direction @ point.slope)
        if gain <= share * point.loss + _ROUNDING and (metric is None or damping < 1e-7 or passes < period):
            return Solution(point.theta, point.loss, True, metric, passes)
        after, tries = _line_search(problem, point, direction, gain)
        passes += tries
        age += tries
        if after is None:  # only rounding is left
            return Solution(point.theta, point.loss, math.isfinite(point.loss), metric, passes)
        if tries > 2:
            damping = min(max(100 * damping, 1e-6), 1.0)
        step = after.theta - point.theta
        change = point.slope - after.slope
        if step @ change > 0:
            pairs.append((step, change))
        point = after
    return Solution(point.theta, point.loss, False, metric, passes)


class _Problem:
    def __init__(self, model: Model, data: Data, prior: Prior | None) -> None:
        self.model = model
        self.data = data
        self.prior = prior
        self.count = data.count + (prior.rows if prior else 0)
        self.penalty = model.penalty * data.count

    def at(self, theta: Array) -> _Point:
        loss, slope = self.data.loss_and_slope(self.model, theta)
        if self.model.ridge:
            loss += theta @ (self.penalty * theta)
            slope -= self.penalty * theta
        if self.prior:
            pull = self.prior.information @ (theta - self.prior.centre)
            loss += (theta - self.prior.centre) @ pull
            slope -= pull
        return _Point(theta, loss / self.count, slope / self.count)

    def gauss_newton(self, theta: Array, damping: float) -> Metric | None:
        hessian = self.data.gram(self.model, theta) + np.diag(self.penalty)
        if self.prior:
            hessian += self.prior.information
        return metric_of(self.model, theta, hessian / self.count, damping)


def white_metric(model: Model, theta: Array) -> Metric:
    """For independent white sides. Within the components' own span u and v do the same work, so each takes half."""
    diagonal = model.curvature(theta) + model.penalty
    if not model.rank:
        return lambda vector: vector / diagonal
    spans = model.spans(theta)
    return lambda vector: (vector - model.within(spans, vector[None])[0] / 2) / diagonal


def metric_of(model: Model, theta: Array, hessian: Array, damping: float) -> Metric | None:
    """Levenberg's damping also lifts the directions in which the output does not change. None if that is not enough."""
    lift = np.diag(damping * model.curvature(theta) + 1e-12 * hessian.diagonal())
    factor, failed = dpotrf(hessian + lift, lower=True)
    return None if failed else lambda vector: dpotrs(factor, vector, lower=True)[0]


def _direction(slope: Array, metric: Metric, pairs: deque[tuple[Array, Array]]) -> Array:
    """L-BFGS's two loops."""
    weights = []
    for step, change in reversed(pairs):
        weights.append(step @ slope / (step @ change))
        slope = slope - weights[-1] * change
    direction = metric(slope)
    for (step, change), weight in zip(pairs, reversed(weights), strict=True):
        direction += (weight - change @ direction / (step @ change)) * step
    return direction


def _line_search(problem: _Problem, point: _Point, direction: Array, gain: float) -> tuple[_Point | None, int]:
    """A point that is enough lower, if there is one, and the number of passes that it took."""
    length = 1.0
    for tries in range(1, 13):
        after = problem.at(point.theta + length * direction)
        if after.loss < point.loss - 1e-4 * length * gain:
            return after, tries
        bend = after.loss - point.loss + 2 * length * gain  # of the parabola through the two points
        length *= min(max(length * gain / bend, 0.05), 0.5) if bend > 0 else 0.05
    return None, tries
