"""Carry the mean and covariance of the state along a trajectory, to second order.

The state is taken as Gaussian in the chart z = (ln LL̃, ln L/L̃, 1 − |c|, 1 − |c̃|). There the exact solutions form a
straight line, so the drift along them never leaks into a tiny error, and β = 0 is an ordinary point.
"""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from itercast.compiled import bind, inline, inner
from itercast.compiled.loops import square_root
from itercast.predictions.rank_one.recursion import Course, Equations, error_of, sizes_at
from itercast.problems.geometry import Point
from itercast.problems.sensing import RANK_ONE_QUANTITIES
from itercast.support.checks import Array

POWERS = np.array([[1], [2], [1], [2], [1]])  # β² stands in for β, which is singular at 0
_REACH = 0.25  # in standard deviations: far enough to rise above rounding, near enough to keep β² positive


class Spread(NamedTuple):
    """Of α, β², α̃, β̃² and the squared error, over (quantity, step)."""

    mean: Array
    variance: Array


def spread_along(equations: Equations, course: Course, path: Array) -> Spread:
    """`path` is what `follow` gave for the course."""
    out = np.empty((2, *path.shape))
    signs = tuple(-1.0 if alpha < 0 else 1.0 for alpha in path[[0, 2], -1])  # |c| is ±c, by where the path ends
    bind(_propagate, equations.advance, equations.noise)((course._replace(out=out), signs, np.zeros((4, 6, 5))))
    out[0, :, :1] = path[:, :1] ** POWERS
    return Spread(out[0], out[1])


def band_of(mean: Array, variance: Array, level: float) -> dict[str, Array]:
    """Central intervals: normal for α and α̃, log-normal for the rest. Where the expansion fails they are unbounded."""
    z = NormalDist().inv_cdf((1 + level) / 2)
    band = {}
    failed = np.logical_or.accumulate(~(mean[[1, 3, 4]] >= 0).all(axis=0), axis=-1)  # a square with a negative mean
    mean = np.where(failed, np.nan, mean)
    with np.errstate(all="ignore"):
        for quantity, centre, scatter in zip(RANK_ONE_QUANTITIES, mean, np.sqrt(variance), strict=True):
            if quantity.scale == "linear":
                low, high = np.fmax(centre - z * scatter, -np.inf), centre + z * scatter
            else:
                width = scatter / (centre + 1e-300)  # noise multiplies, so relative variances add up to the log's
                median = centre * np.exp(-(width**2) / 2)
                factor = np.exp(z * width)
                low, high = np.fmax(median / factor, 0), median * factor
            if quantity.scale == "square":
                low, high = np.sqrt(low), np.sqrt(high)
            band[f"{quantity.name}_low"] = low
            band[f"{quantity.name}_high"] = np.fmin(high, np.inf)
    return band | {"sq_error_mean": np.fmin(mean[-1], np.inf)}


def _propagate(advance: Any, noise: Any) -> Any:
    def loop(job: Any) -> None:
        course, signs, scratch = job
        work = course.work
        start = course.start
        root, noise_root = scratch[0], scratch[1]
        sums, fresh = scratch[2], scratch[3]  # each is a covariance, with a shift of the mean in its last row
        z = _to_chart((start[0], start[1] ** 2, start[2], start[3] ** 2), signs)
        for t in range(len(course.lam) + 1):
            if course.stop[0]:
                break
            for batch in range(course.batches if t else 0):
                lam = course.lam[t - 1]
                sizes = sizes_at(course, t - 1)
                noise(_from_chart(z, signs), lam, batch, sizes, work)
                plain = _unscented(_advance_in_chart, z, root, (advance, lam, batch, sizes, work, signs), sums)
                _root_of(work.covariance, noise_root)
                mean = work.mean[0], work.mean[1], work.mean[2], work.mean[3]
                z = _unscented(_to_chart, mean, noise_root, signs, fresh)
                z = _shifted(_shifted(z, 1.0, fresh[5]), 1.0, sums[5])
                # A squared angle's offset is proportional to it, so it stretches the scatter along with the mean.
                stretch = 1.0, 1.0, (z[2] + 1e-300) / (plain[2] + 1e-300), (z[3] + 1e-300) / (plain[3] + 1e-300)
                for i in range(4):
                    for j in range(4):
                        sums[i, j] = min(stretch[i] * stretch[j], 2.0) * sums[i, j] + fresh[i, j]
                _root_of(sums, root)
            values = _unscented(_quantities, z, root, signs, sums)
            for i in range(5):
                course.out[0, i, t] = values[i] + sums[5, i]
                course.out[1, i, t] = sums[i, i]

    return loop


@inner
def _unscented(f: Any, x: Point, root: Array, context: Any, sums: Array) -> Any:
    """Return f(x), and put in `sums` the covariance and the shift of the mean that scatter in x gives it."""
    centre = f(x, context)
    for i in range(6):
        for j in range(5):
            sums[i, j] = 0.0
    for k in range(4):
        up, down = f(_shifted(x, _REACH, root[:, k]), context), f(_shifted(x, -_REACH, root[:, k]), context)
        for i in range(len(centre)):
            second = up[i] + down[i] - 2 * centre[i]
            bend = 0.0 if i == 0 and abs(second) < 4e-15 else second / (2 * _REACH**2)  # ln LL̃ rounds at 1e-16
            sums[5, i] += bend
            sums[i, i] += 2 * bend**2
            for j in range(len(centre)):
                sums[i, j] += (up[i] - down[i]) * (up[j] - down[j]) / (2 * _REACH) ** 2
    return centre


@inner
def _root_of(covariance: Array, root: Array) -> None:
    """The columns of `root` get outer products that sum to the 4×4 covariance."""
    for i in range(4):
        for j in range(i + 1):
            root[i, j] = covariance[j, i]
    square_root(root, 4, 1e-12)


@inner
def _advance_in_chart(z: Point, context: Any) -> Point:
    advance, lam, batch, sizes, work, signs = context
    alpha, beta, alphat, betat = advance(_from_chart(z, signs), lam, batch, sizes, work)
    return _to_chart((alpha, beta**2, alphat, betat**2), signs)


@inner
def _quantities(z: Point, signs: tuple[float, float]) -> tuple[float, ...]:
    state = _from_chart(z, signs)
    return state[0], state[1] ** 2, state[2], state[3] ** 2, error_of(state)


@inner
def _to_chart(x: Point, signs: tuple[float, float]) -> Point:
    """From α, β², α̃ and β̃²."""
    L, Lt = math.sqrt(x[0] ** 2 + x[1]), math.sqrt(x[2] ** 2 + x[3])
    return math.log(L * Lt), math.log(L / Lt), _versine(signs[0] * x[0], x[1], L), _versine(signs[1] * x[2], x[3], Lt)


@inner
def _from_chart(z: Point, signs: tuple[float, float]) -> Point:
    L, Lt = math.exp((z[0] + z[1]) / 2), math.exp((z[0] - z[1]) / 2)
    s, st = math.sqrt(max(z[2] * (2 - z[2]), 0.0)), math.sqrt(max(z[3] * (2 - z[3]), 0.0))
    return signs[0] * L * (1 - z[2]), L * s, signs[1] * Lt * (1 - z[3]), Lt * st


@inline
def _versine(alpha: float, beta2: float, L: float) -> float:
    """1 − α/L, without cancellation."""
    return beta2 / (L * (L + alpha)) if alpha > 0 else 1 - alpha / L


@inline
def _shifted(x: Point, factor: float, step: Array) -> Point:
    return x[0] + factor * step[0], x[1] + factor * step[1], x[2] + factor * step[2], x[3] + factor * step[3]
