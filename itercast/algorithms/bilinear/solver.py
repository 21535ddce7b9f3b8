"""Minimise the bilinear model's squared residuals by SciPy's L-BFGS, in preconditioned coordinates.

Most iterations cost one pass over the rows. The first preconditioner is the simple one that is right for independent
white rows. The Gauss–Newton matrix takes its place, and is formed again, whenever the passes since the last one have
cost about as much as it does.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf

from itercast.algorithms.bilinear.data import Data
from itercast.algorithms.bilinear.model import Model
from itercast.support.checks import Array

MOST_DENSE = 4000  # A Gauss–Newton matrix is formed for at most this many parameters.
_MOST_PASSES = 1000
_ROUNDING = 1e-29  # A change in the mean squared residual below this is rounding, for y of size 1.
_FIRST_DAMPING = 1e-4
_SMALL_DAMPING = 1e-8  # More damping than this could hide a direction in which the loss still falls slowly.


class Prior(NamedTuple):
    """What earlier rows said. It adds (θ − centre)ᵀ·information·(θ − centre) to the sum of squares."""

    centre: Array
    information: Array
    rows: float  # This is the total weight of those rows.


class Preconditioner(NamedTuple):
    """An estimate RRᵀ of the inverse Hessian of half the loss, given by the products with R and with Rᵀ."""

    root: Callable[[Array], Array]
    root_transposed: Callable[[Array], Array]

    def newton_step(self, gradient: Array) -> Array:
        """Return the step −RRᵀg."""
        return -self.root(self.root_transposed(gradient))


class Solution(NamedTuple):
    """Where a solve ended."""

    theta: Array
    loss: float  # This is the mean squared residual, with the penalty.
    converged: bool
    preconditioner: Preconditioner | None  # A Gauss–Newton one is kept, since it serves a nearby problem well.
    passes: int = 0


class _Point(NamedTuple):
    """An iterate at which the loss has been evaluated."""

    theta: Array
    loss: float
    gradient: Array  # This is the gradient of half the loss.


class _Descent(NamedTuple):
    """The outcome of some L-BFGS iterations with one preconditioner."""

    end: _Point
    met_tolerance: bool
    overshot: bool  # This says whether the first Newton step failed to lower the loss.


def solve(
    model: Model,
    data: Data,
    theta: Array,
    tolerance: float = 1e-3,
    preconditioner: Preconditioner | None = None,
    prior: Prior | None = None,
    most_passes: int = _MOST_PASSES,
) -> Solution:
    """Descend from θ until what is left to gain is the share `tolerance` of the statistical error."""
    objective = _Objective(model, data, prior, tolerance)
    point = objective.at(theta)
    is_dense = model.size <= MOST_DENSE
    passes_per_hessian = 8 + model.size // 15
    hessian = None
    damping = _FIRST_DAMPING
    while objective.passes < most_passes and math.isfinite(point.loss):
        budget = min(passes_per_hessian if is_dense else most_passes, most_passes - objective.passes)
        descent = _lbfgs(objective, point, preconditioner or white_preconditioner(model, point.theta), budget)
        is_stuck = descent.end is point and (hessian is not None or not is_dense)  # Only rounding is left.
        point = descent.end
        if descent.met_tolerance and hessian is not None and damping > _SMALL_DAMPING:
            damping = _SMALL_DAMPING
        elif descent.met_tolerance or is_stuck:
            return Solution(point.theta, point.loss, True, preconditioner, objective.passes)
        elif is_dense:
            if hessian is not None:  # This is Marquardt's rule.
                damping = min(max(10 * damping, 1e-6), 1) if descent.overshot else max(damping / 10, 1e-12)
            hessian = objective.gauss_newton_matrix(point.theta)
        if hessian is not None:
            preconditioner = damped_preconditioner(model, point.theta, hessian, damping)
    return Solution(point.theta, point.loss, False, preconditioner, objective.passes)


def white_preconditioner(model: Model, theta: Array) -> Preconditioner:
    """Return the preconditioner that is exact for independent white sides.

    Within the components' own span, a change to u does the same work as one to v, so each takes half of the step.
    """
    scale = 1 / np.sqrt(model.curvature(theta) + model.penalty)
    spans = model.spans(theta) if model.rank else None

    def root(vector: Array) -> Array:
        within = model.project_on_spans(spans, vector[None])[0] if spans else 0
        return np.asarray((vector - (1 - math.sqrt(0.5)) * within) * scale)

    return Preconditioner(root, root)


def damped_preconditioner(model: Model, theta: Array, hessian: Array, damping: float) -> Preconditioner | None:
    """Invert a Hessian with Levenberg's damping, or return None if it is not positive definite even so."""
    lift = np.diag(damping * model.curvature(theta) + 1e-12 * hessian.diagonal())
    factor, failed = dpotrf(hessian + lift, lower=True)
    if failed:
        return None
    return Preconditioner(lambda w: dtrsv(factor, w, lower=True, trans=1), lambda g: dtrsv(factor, g, lower=True))


class _Objective:
    """The mean squared residual with its penalties. It counts the passes that have been made over the rows."""

    def __init__(self, model: Model, data: Data, prior: Prior | None, tolerance: float) -> None:
        self.model = model
        self.data = data
        self.prior = prior
        self.count = data.count + (prior.rows if prior else 0)
        self.penalty = model.penalty * data.count
        self.relative_tolerance = tolerance * min(model.size / self.count, 1)
        self.passes = 0

    def at(self, theta: Array) -> _Point:
        """Evaluate the loss and its gradient, in one pass."""
        self.passes += 1
        loss, gradient = self.data.loss_and_gradient(self.model, theta)
        if self.model.ridge:
            loss += theta @ (self.penalty * theta)
            gradient += self.penalty * theta
        if self.prior:
            prior_gradient = self.prior.information @ (theta - self.prior.centre)
            loss += (theta - self.prior.centre) @ prior_gradient
            gradient += prior_gradient
        return _Point(theta, loss / self.count, gradient / self.count)

    def is_negligible(self, gain: float, point: _Point) -> bool:
        """Return whether such a fall in the loss from this point is within the tolerance."""
        return gain <= self.relative_tolerance * point.loss + _ROUNDING

    def gauss_newton_matrix(self, theta: Array) -> Array:
        """Return the mean of JJᵀ, with the penalties' Hessians."""
        hessian = self.data.gram(self.model, theta) + np.diag(self.penalty)
        if self.prior:
            hessian += self.prior.information
        return np.asarray(hessian / self.count)


def _lbfgs(objective: _Objective, start: _Point, preconditioner: Preconditioner, passes: int) -> _Descent:
    """Run L-BFGS for about so many passes, in the coordinates where the preconditioner is the identity."""
    root, root_transposed = preconditioner

    def newton_gain(point: _Point) -> float:
        """Return the amount by which a Newton step is expected to lower the loss."""
        return float(np.sum(root_transposed(point.gradient) ** 2))

    first_gain = newton_gain(start)
    if objective.is_negligible(first_gain, start):
        return _Descent(start, met_tolerance=True, overshot=False)
    from scipy.optimize import minimize  # It is slow to import.

    unit = math.sqrt(first_gain)  # SciPy's first step has a length of 1, which in this unit is the Newton step.
    tried: list[_Point] = []
    end = start
    met_tolerance = False

    def loss_and_gradient(w: Array) -> tuple[float, Array]:
        tried.append(objective.at(start.theta + unit * root(w)) if tried else start)
        return (tried[-1].loss - start.loss) / (2 * first_gain), root_transposed(tried[-1].gradient) / unit

    def accept(_: Array) -> None:
        nonlocal end, met_tolerance
        end = tried[-1] if tried[-1].loss < end.loss else end
        if met_tolerance := objective.is_negligible(newton_gain(end), end):
            raise StopIteration

    options = {"maxfun": passes, "maxls": 12, "ftol": 0, "gtol": 0}
    minimize(loss_and_gradient, np.zeros_like(start.theta), (), "L-BFGS-B", jac=True, callback=accept, options=options)
    return _Descent(end, met_tolerance, overshot=not (len(tried) > 1 and tried[1].loss < start.loss))
