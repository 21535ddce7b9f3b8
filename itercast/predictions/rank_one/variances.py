"""Carry the mean and covariance of the state along a trajectory, to second order.

The state is taken as Gaussian in the chart z = (ln LL̃, ln L/L̃, 1 − |c|, 1 − |c̃|). There the exact solutions form a
straight line, so the drift along them never leaks into a tiny error, and β = 0 is an ordinary point.
"""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from itercast.compiled import expanded, inline, inner, kernel
from itercast.compiled.loops import square_root
from itercast.predictions.rank_one import alt_min, moves, prox_linear, sgd
from itercast.predictions.rank_one.fluctuations import (
    ALL_UNKNOWNS,
    ONE_SIDE,
    Fluctuations,
    empty_fluctuations,
    fill_move_fluctuations,
    workspace,
)
from itercast.predictions.rank_one.moments import Quadrature
from itercast.predictions.rank_one.recursion import ALTERNATING, GRADIENT, Trajectory, advance, error_of, sizes_at
from itercast.problems.geometry import Point, Sizes
from itercast.problems.sensing import RANK_ONE_QUANTITIES
from itercast.support.checks import Array

Signs: TypeAlias = tuple[float, float]  # These are the signs of α and α̃ at the end of the path.
Context = TypeVar("Context")
Values = TypeVar("Values", bound=tuple[float, ...])

POWERS = np.array([[1], [2], [1], [2], [1]])  # β² takes the place of β, which is singular at 0.
_REACH = 0.25  # Sigma points lie so many standard deviations out, which beats rounding and keeps β² positive.


class MeanAndVariance(NamedTuple):
    """The runs' means and variances of α, β², α̃, β̃² and the squared error, over (quantity, step)."""

    mean: Array
    variance: Array


def variances_along(trajectory: Trajectory, path: Array) -> MeanAndVariance:
    """Return the runs' means and variances along a trajectory, whose `path` is what `follow` gave for it."""
    out = np.empty((2, *path.shape))
    signs = tuple(-1.0 if alpha < 0 else 1.0 for alpha in path[[0, 2], -1])
    _propagate(trajectory, (signs[0], signs[1]), workspace(), empty_fluctuations(), np.zeros((4, 6, 5)), out)
    out[0, :, :1] = path[:, :1] ** POWERS
    return MeanAndVariance(out[0], out[1])


def band_of(mean: Array, variance: Array, level: float) -> dict[str, Array]:
    """Return the central intervals that hold this share of the runs. Where the expansion fails they are unbounded.

    α and α̃ are taken as normal, and the other quantities as log-normal.
    """
    z = NormalDist().inv_cdf((1 + level) / 2)
    band = {}
    failed = np.logical_or.accumulate(~(mean[[1, 3, 4]] >= 0).all(axis=0), axis=-1)  # A square's mean is negative.
    mean = np.where(failed, np.nan, mean)
    with np.errstate(all="ignore"):
        for quantity, centre, scatter in zip(RANK_ONE_QUANTITIES, mean, np.sqrt(variance), strict=True):
            if quantity.scale == "linear":
                low, high = np.fmax(centre - z * scatter, -np.inf), centre + z * scatter
            else:
                width = scatter / (centre + 1e-300)  # Noise multiplies, so this is the logarithm's deviation.
                median = centre * np.exp(-(width**2) / 2)
                factor = np.exp(z * width)
                low, high = np.fmax(median / factor, 0), median * factor
            if quantity.scale == "square":
                low, high = np.sqrt(low), np.sqrt(high)
            band[f"{quantity.name}_low"] = low
            band[f"{quantity.name}_high"] = np.fmin(high, np.inf)
    return band | {"sq_error_mean": np.fmin(mean[-1], np.inf)}


@kernel
def _propagate(
    trajectory: Trajectory, signs: Signs, work: tuple[Array, Array], noise: Fluctuations, scratch: Array, out: Array
) -> None:
    """Fill in the mean and the variance of each quantity at each step, by the unscented transform."""
    start = trajectory.start
    root, noise_root = scratch[0], scratch[1]
    carried, fresh = scratch[2], scratch[3]  # Each is a covariance, with a shift of the mean in its last row.
    z = _to_chart((start[0], start[1] ** 2, start[2], start[3] ** 2), signs)
    for t in range(len(trajectory.lam) + 1):
        if trajectory.stop[0]:
            break
        for batch in range(trajectory.batches if t else 0):
            one_batch = _Batch(
                trajectory.method, trajectory.lam[t - 1], batch, sizes_at(trajectory, t - 1), trajectory.rule, signs
            )
            _fill_noise(_from_chart(z, signs), one_batch, work, noise)
            noiseless = _unscented(_advance_in_chart, z, root, one_batch, carried)
            _root_of(noise.covariance, noise_root)
            z = _unscented(
                _to_chart, (noise.mean[0], noise.mean[1], noise.mean[2], noise.mean[3]), noise_root, signs, fresh
            )
            z = _shifted(_shifted(z, 1.0, fresh[5]), 1.0, carried[5])
            # A squared angle's offset is proportional to it, so it stretches the scatter along with the mean.
            stretch = 1.0, 1.0, (z[2] + 1e-300) / (noiseless[2] + 1e-300), (z[3] + 1e-300) / (noiseless[3] + 1e-300)
            for i in range(4):
                for j in range(4):
                    carried[i, j] = min(stretch[i] * stretch[j], 2.0) * carried[i, j] + fresh[i, j]
            _root_of(carried, root)
        values = _unscented(_quantities, z, root, signs, carried)
        for i in range(5):
            out[0, i, t] = values[i] + carried[5, i]
            out[1, i, t] = carried[i, i]


class _Batch(NamedTuple):
    """All that the move of one batch depends on, besides the state."""

    method: int
    lam: float
    number: int  # This counts the batches within a step.
    sizes: Sizes
    rule: Quadrature
    signs: Signs


@expanded
def _fill_noise(state: Point, batch: _Batch, work: tuple[Array, Array], out: Fluctuations) -> None:
    """Fill in the mean and the covariance of the state after one batch. Every method is a limit of prox-linear."""
    is_refit = batch.method == ALTERNATING
    proximal_lam = sgd.limiting_lam(state, batch.sizes) if batch.method == GRADIENT else batch.lam
    move = moves.Move(0.0, 0.0, 0.0, 0.0, 0.0)
    if is_refit:
        saddle = alt_min.saddle_point(state, batch.number, batch.sizes, batch.rule)
    else:
        move, saddle = prox_linear.solve(state, proximal_lam, batch.sizes, batch.rule)
    fill_move_fluctuations(saddle, ONE_SIDE if is_refit else ALL_UNKNOWNS, batch.rule, work, out)
    if batch.method == GRADIENT:
        sgd.stretch_fluctuations(proximal_lam / batch.lam, out)
        move = sgd.mean_move(state, batch.lam, batch.sizes)
    if is_refit:
        alt_min.push_forward(state, batch.number, saddle.u[1], out)
    else:
        moves.push_forward(state, move, out)


@inner
def _unscented(f: Callable[[Point, Context], Values], x: Point, root: Array, context: Context, sums: Array) -> Values:
    """Return f(x). Put in `sums` the covariance of f and the shift of its mean, if x has the covariance root·rootᵀ."""
    centre = f(x, context)
    for i in range(6):
        for j in range(5):
            sums[i, j] = 0.0
    for k in range(4):
        up, down = f(_shifted(x, _REACH, root[:, k]), context), f(_shifted(x, -_REACH, root[:, k]), context)
        for i in range(len(centre)):
            second = up[i] + down[i] - 2 * centre[i]
            is_rounding = i == 0 and abs(second) < 4e-15  # The first coordinate, ln LL̃, has an absolute error.
            shift = 0.0 if is_rounding else second / (2 * _REACH**2)
            sums[5, i] += shift
            sums[i, i] += 2 * shift**2
            for j in range(len(centre)):
                sums[i, j] += (up[i] - down[i]) * (up[j] - down[j]) / (2 * _REACH) ** 2
    return centre


@inner
def _root_of(covariance: Array, root: Array) -> None:
    """Fill `root` with a Cholesky factor of a 4 × 4 covariance."""
    for i in range(4):
        for j in range(i + 1):
            root[i, j] = covariance[j, i]
    square_root(root, 4, 1e-12)


@inner
def _advance_in_chart(z: Point, batch: _Batch) -> Point:
    """Return the chart's coordinates after one batch's mean move."""
    signs = batch.signs
    alpha, beta, alpha_tilde, beta_tilde = advance(
        batch.method, _from_chart(z, signs), batch.lam, batch.number, batch.sizes, batch.rule
    )
    return _to_chart((alpha, beta**2, alpha_tilde, beta_tilde**2), signs)


@inner
def _quantities(z: Point, signs: Signs) -> tuple[float, ...]:
    """Return α, β², α̃, β̃² and the squared error at a point of the chart."""
    state = _from_chart(z, signs)
    return state[0], state[1] ** 2, state[2], state[3] ** 2, error_of(state)


@inner
def _to_chart(x: Point, signs: Signs) -> Point:
    """Return the chart's coordinates of α, β², α̃ and β̃²."""
    L, L_tilde = math.sqrt(x[0] ** 2 + x[1]), math.sqrt(x[2] ** 2 + x[3])
    return (
        math.log(L * L_tilde),
        math.log(L / L_tilde),
        _versine(signs[0] * x[0], x[1], L),
        _versine(signs[1] * x[2], x[3], L_tilde),
    )


@inner
def _from_chart(z: Point, signs: Signs) -> Point:
    """Return α, β, α̃ and β̃ at a point of the chart."""
    L, L_tilde = math.exp((z[0] + z[1]) / 2), math.exp((z[0] - z[1]) / 2)
    s, s_tilde = math.sqrt(max(z[2] * (2 - z[2]), 0.0)), math.sqrt(max(z[3] * (2 - z[3]), 0.0))
    return signs[0] * L * (1 - z[2]), L * s, signs[1] * L_tilde * (1 - z[3]), L_tilde * s_tilde


@inline
def _versine(alpha: float, beta2: float, L: float) -> float:
    """Return 1 − α/L, without cancellation."""
    return beta2 / (L * (L + alpha)) if alpha > 0 else 1 - alpha / L


@inline
def _shifted(x: Point, factor: float, step: Array) -> Point:
    """Return x + factor·step."""
    return x[0] + factor * step[0], x[1] + factor * step[1], x[2] + factor * step[2], x[3] + factor * step[3]
