"""Fit the recursion's parameters to some runs, by robust generalised least squares with normal priors."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import least_squares

from itercast.logs.constants import Constants, Prior
from itercast.logs.rates import Blocks
from itercast.logs.recursion import Parameters, loss_curves
from itercast.logs.runs import Run
from itercast.support.checks import Array

_MOST_GROUPS = 40
_DIFFERENCE = 1e-6  # The step of the finite differences.
_LEAST_MISFIT = 0.1  # No real log has come this close, and an exact curve must not give a band of no width.
_NO_WEIGHT_DECAY = 1e-12  # This stands in for 0, which has no logarithm.


class Units(NamedTuple):
    """What the recursion takes as 1 for a learning rate and for a length, and as 0 and 1 for a loss."""

    rate: float
    steps: float
    lowest_loss: float
    span: float

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Units":
        losses = np.concatenate([run.losses for run in runs])
        rate = np.exp(np.mean(np.log([run.peak for run in runs])))
        return cls(float(rate), float(max(run.length for run in runs)), float(losses.min()), span_of(losses))

    def levels(self, losses: Array) -> Array:
        """Return these losses without their units."""
        return (losses - self.lowest_loss) / self.span

    def curves(self, parameters: Array, blocks: Blocks) -> Array:
        """Return the recursion's loss, without units, at the blocks' edges for each row of parameters."""
        return loss_curves(parameters, blocks.rates / self.rate, np.diff(blocks.edges) / self.steps)


@dataclass(frozen=True, eq=False)
class Fit:
    """The fitted parameters, and how well they are known."""

    units: Units
    parameters: Array
    directions: Array  # The rows are independent changes of the parameters, each of one standard deviation.
    misfit: float  # The root mean square of the residuals, over the size that `constants` expects of them.
    jitter: float  # The typical standard deviation of a logged loss about its smooth curve.
    constants: Constants

    def losses(self, blocks: Blocks) -> Array:
        """Return the predicted loss at each edge of the blocks."""
        levels: Array = self.units.curves(self.parameters[None], blocks)[0]
        return self.units.lowest_loss + self.units.span * levels

    def residuals(self, run: Run) -> Array:
        """Return the run's losses less their predictions."""
        return run.losses - self.losses(run.blocks)[run.places]

    def mean_error(self, runs: Sequence[Run]) -> float:
        """Return the mean size of these runs' residuals."""
        return float(np.mean(np.abs(np.concatenate([self.residuals(run) for run in runs]))))

    def sensitivities(self, blocks: Blocks) -> Array:
        """Return how much the loss at each edge changes along each of the uncertain directions."""
        rows = np.vstack([self.parameters, self.parameters + _DIFFERENCE * self.directions])
        curves = self.units.curves(rows, blocks)
        return np.asarray(self.units.span * (curves[1:] - curves[0]) / _DIFFERENCE)


def span_of(losses: Array) -> float:
    """Return the distance from the lowest loss to the 95th percentile."""
    return float(np.quantile(losses, 0.95) - losses.min())


def fit_runs(runs: Sequence[Run], weight_decay: float | None, constants: Constants) -> Fit:
    """Fit the recursion to these runs. A weight decay of None is fitted too.

    The first pass measures the misfit. The second weighs the logs against the priors according to it, and expects
    lasting noise in proportion to it: networks that the recursion follows less well suffer more from large rates.
    """
    units = Units.of(runs)
    priors = constants.priors
    if weight_decay is not None:
        known = max(weight_decay * units.rate * units.steps, _NO_WEIGHT_DECAY)
        priors = priors._replace(log_weight_decay=Prior(log(known), 0))
    means, deviations = np.transpose(priors)
    scales = np.diag(deviations)[deviations > 0]
    whiteners = [_whitener(run, units, constants) for run in runs]

    def errors(scores: Array) -> Array:
        """Return the whitened errors of the parameters that lie so many prior deviations from the prior means."""
        curves = (units.curves(means + scores @ scales, run.blocks)[:, run.places] for run in runs)
        residuals = (curve - units.levels(run.losses) for curve, run in zip(curves, runs, strict=True))
        return np.hstack([each @ whitener.T for each, whitener in zip(residuals, whiteners, strict=True)])

    def weighted_residuals(scores: Array, weight: float) -> Array:
        return np.concatenate([weight * errors(scores[None])[0], scores])

    def jacobian(scores: Array, weight: float) -> Array:
        identity = np.eye(len(scores))
        nearby = errors(np.vstack([scores, scores + _DIFFERENCE * identity]))
        return np.vstack([weight * (nearby[1:] - nearby[0]).T / _DIFFERENCE, identity])

    def solve(start: Array, weight: float) -> tuple[Array, float]:
        """Return the best scores and their misfit."""
        with np.errstate(all="ignore"):  # A trial step may overflow, and the solver then takes a shorter one.
            best = least_squares(
                weighted_residuals, start, jacobian, loss="soft_l1", f_scale=2, ftol=1e-3, args=(weight,)
            )
        return best.x, max(float(np.sqrt(np.mean(errors(best.x[None]) ** 2))), _LEAST_MISFIT)

    scores, misfit = solve(np.zeros(len(scales)), 1.0)
    means[Parameters._fields.index("log_lasting_noise")] += log(misfit)
    scores, misfit = solve(scores, 1 / (constants.tempering * misfit))
    _, singular_values, axes = np.linalg.svd(jacobian(scores, 1 / misfit), full_matrices=False)
    directions = (axes / singular_values[:, None]) @ scales
    jitter = float(np.median([run.jitter for run in runs]))
    return Fit(units, means + scores @ scales, directions, misfit, jitter, constants)


def group_means(count: int) -> Array:
    """Return the matrix that averages this many values in at most 40 groups of neighbours."""
    groups = min(count, _MOST_GROUPS)
    members = np.arange(count) * groups // count == np.arange(groups)[:, None]
    return np.asarray(members / members.sum(axis=1, keepdims=True))


def _whitener(run: Run, units: Units, constants: Constants) -> Array:
    """Return the matrix that turns a run's residuals into independent errors of unit variance.

    Errors are strongly correlated along a run, and a fit that ignored this would trust its data far too much.
    """
    means = group_means(len(run.steps))
    covariance = constants.error_covariance(means @ run.steps, means @ units.levels(run.losses))
    covariance += (run.jitter / units.span) ** 2 * means @ means.T
    return np.asarray(solve_triangular(np.linalg.cholesky(covariance), means, lower=True))
