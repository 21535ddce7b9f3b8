"""Score fits on rows that they have not seen, and choose a rank or a ridge by that."""

import math
from dataclasses import replace

import numpy as np

from itercast.algorithms.bilinear import Block, Data, Model, Solution, solve, spectral_start
from itercast.algorithms.bilinear.solver import white_preconditioner
from itercast.algorithms.bilinear.start import add_component
from itercast.fit.options import MOST_RANK, FitOptions
from itercast.support.checks import Array

_RIDGES = 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4, 1e-5


def folds_of(sample: Block, count: int, most: int = 5) -> list[slice]:
    """Return folds of the shuffled sample to hold out in turn. Each is a fifth of the `count` rows, or 2,000."""
    size = min(count // 5, 2000)
    return [slice(first, first + size) for first in range(0, len(sample.y) - size + 1, size)][:most]


def held_out_residuals(model: Model, solution: Solution, data: Data, sample: Block, folds: list[slice]) -> Array:
    """Return each fold's residuals after solving again without it."""
    residuals = []
    for held in map(sample.part, folds):
        theta = solve(model, data.without(held), solution.theta, 3e-3, solution.preconditioner, most_passes=100).theta
        residuals.append(held.residual(*model.factors(theta)))
    return np.concatenate(residuals)


def quick_residuals(model: Model, theta: Array, held: Block, count: int) -> Array:
    """Return held-out residuals for many isotropic rows, where one Newton step removes their influence on θ."""
    gradient_of_rest = -Data.of(held).loss_and_gradient(model, theta)[1] / (count - len(held.y))
    return held.residual(*model.factors(theta + white_preconditioner(model, theta).newton_step(gradient_of_rest)))


def linear_residuals(sample: Block, folds: list[slice], ridge: float) -> Array:
    """Return the held-out residuals of a linear regression on both sides' columns and a constant."""
    ones = np.ones((len(sample.y), 1))
    rows = sample._replace(x=np.hstack([ones, sample.x.T]).T, z=np.hstack([ones, sample.z.T]).T)
    model = Model((len(rows.x), len(rows.z)), rank=0, offset=True, main_effects=(True, True), ridge=ridge)
    return held_out_residuals(model, Solution(np.zeros(model.size), math.inf, False, None), Data.of(rows), rows, folds)


def r_squared(residuals: Array, y: Array) -> float:
    """Return the share of y's variance that is explained, or NaN if y is constant."""
    variance = float(np.var(y))
    return 1 - float(np.mean(residuals**2)) / variance if variance else math.nan


def choose_rank_and_ridge(
    model: Model, options: FitOptions, data: Data, sample: Block, rng: np.random.Generator
) -> Model:
    """Settle a rank or a ridge that is "auto" by cross-validation. A further component must do clearly better."""
    folds = folds_of(sample, data.count)
    model, losses, thetas = _best_ridge(model, options, data, sample, folds, rng)
    while options.rank == "auto" and model.rank < min(model.most_rank, MOST_RANK):
        larger = model.with_rank(model.rank + 1)
        if not options.ridge and data.count < 4 * larger.size:
            break
        starts = [
            add_component(model, theta, _outside(sample, fold), rng) for theta, fold in zip(thetas, folds, strict=True)
        ]
        larger, their_losses, thetas = _best_ridge(larger, options, data, sample, folds, rng, starts)
        gains = losses - their_losses
        if not gains.mean() > 2.5 * gains.std() / math.sqrt(len(gains)) + 1e-20:
            break
        model = larger
        losses = their_losses
    return model


def _best_ridge(
    model: Model,
    options: FitOptions,
    data: Data,
    sample: Block,
    folds: list[slice],
    rng: np.random.Generator,
    starts: list[Array] | None = None,
) -> tuple[Model, Array, list[Array]]:
    """Return the model with the best ridge, its held-out squared residuals, and its solution without each fold."""
    tried = []
    for ridge in _RIDGES if options.ridge == "auto" else [model.ridge]:
        each = replace(model, ridge=ridge)
        losses = []
        thetas = []
        for i, fold in enumerate(folds):
            start = starts[i] if starts else spectral_start(each, _outside(sample, fold), rng).theta
            thetas.append(
                each.balanced(solve(each, data.without(sample.part(fold)), start, 0.01, most_passes=200).theta)
            )
            losses.append(sample.part(fold).residual(*each.factors(thetas[-1])) ** 2)
        tried.append((each, np.concatenate(losses), thetas))
    return min(tried, key=lambda each: each[1].mean())


def _outside(sample: Block, fold: slice) -> Block:
    """Return the rows of the sample that are not in this fold."""
    return Block(*(np.delete(part, fold, axis=-1) for part in sample))
