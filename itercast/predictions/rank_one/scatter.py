"""How far runs will stray from the recursion, at a cost that hardly grows with the number of steps.

Short steps are merged. Steps λ₁, λ₂, … on m samples each have the drift and the variance of one step with
1/λ = Σ 1/λᵢ on m(Σ 1/λᵢ)²/Σ 1/λᵢ² samples.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from itercast.model import Setting
from itercast.predictions.rank_one.recursion import follow, trajectory_of
from itercast.predictions.rank_one.variances import POWERS, MeanAndVariance, variances_along
from itercast.predictions.theory import Expectation, Scatter
from itercast.support.checks import Array

_MOST_BLOCKS = 5000


class SampledPath(NamedTuple):
    """The recursion, with the runs' means and variances, at some of its steps."""

    step: Array
    path: Array
    moments: MeanAndVariance

    def scatter(self) -> Scatter:
        """Return how far single runs stray from the recursion."""
        mean, variance = self.moments
        with np.errstate(all="ignore"):
            width = np.sqrt(variance[-1]) / mean[-1]
            offset = np.log(mean[-1] / self.path[-1]) - width**2 / 2
            wander = np.sqrt(variance[[0, 2]] / _squared_norms(self.path)).max(axis=0)
        return Scatter(self.step, offset, width, wander)

    def expectation(self, step: Array) -> Expectation:
        """Return the offset of the runs' mean at these steps, on the scale on which each quantity is judged."""
        mean, variance = self.moments
        alphas = [0, 2]
        with np.errstate(all="ignore"):
            plain = self.path**POWERS
            offset = np.log(mean / plain)
            scatter = np.sqrt(variance) / mean
            half_norms = np.sqrt(_squared_norms(self.path)) / 2
            offset[alphas] = (mean - plain)[alphas] / half_norms
            scatter[alphas] = np.sqrt(variance[alphas]) / half_norms
        exact = (mean == plain) & (variance == 0)
        offset[exact] = scatter[exact] = 0
        broken = np.logical_or.accumulate(~(np.isfinite(offset) & (scatter < 2)).all(axis=0))
        offset[:, broken] = 0
        scatter[:, broken] = 1e9
        return Expectation(*(np.array([np.interp(step, self.step, row) for row in rows]) for rows in (offset, scatter)))


def path_of_merged_steps(setting: Setting, path: Iterable[Array], resolution: float) -> SampledPath:
    """Follow the recursion in blocks of steps, each of which goes about this share of the way to the truth."""
    rate = 1 / np.maximum(setting.schedule, 1e-100)  # A method with no λ goes the whole way in each step.
    with np.errstate(all="ignore"):
        progress = np.fmin(rate * np.maximum(_squared_norms(path).max(axis=0)[:-1], 1) / resolution, 1)
        ends = np.flatnonzero(np.diff(np.cumsum(progress) // 1, prepend=0)) + 1
        step = np.unique(np.concatenate([[0], ends, np.flatnonzero(progress == 1), [len(rate)]]))[: _MOST_BLOCKS + 1]
        total = np.add.reduceat(rate[: step[-1]], step[:-1])
        squares = np.add.reduceat(rate[: step[-1]] ** 2, step[:-1])
        trajectory = trajectory_of(setting, 1 / total)._replace(merged=total**2 / squares)
    merged_path = follow(trajectory)
    return SampledPath(step, merged_path, variances_along(trajectory, merged_path))


def _squared_norms(path: Iterable[Array]) -> Array:
    """Return L² and L̃² along a path."""
    alpha, beta, alpha_tilde, beta_tilde, _ = path
    return np.array([alpha**2 + beta**2, alpha_tilde**2 + beta_tilde**2])
