"""From a random start, runs leave the saddle at random times.

While the overlap is small the recursion is linear in it, and each step adds noise to it as to every other direction.
So a run follows the deterministic curve from an overlap |ξ|, where ξ is normal and holds that noise too.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.chains import Chain
from itercast.model import AbstractProblem, Method, Setting, checked_setting
from itercast.predictions.projections.theory import ProjectionTheory
from itercast.predictions.steering import Steering
from itercast.predictions.theory import NEVER, Curves, Theory, theory_for, theory_of
from itercast.problems import IndexModel, Problem, RandomStart, State
from itercast.support.checks import Array, number, probability

_TINY = 1e-7  # an overlap at which the recursion is linear
_POINTS = 12  # of the quadrature over ξ
_LATE = 0.9  # a schedule is chosen for the run that this share of others beat
_TIMING = 0.07  # the share by which times of escape may be off. It is fitted


@theory_for(Problem, SGD, ProxLinear)
@theory_for(IndexModel, SGD, ProxLinear)
class RandomStartTheory(ProjectionTheory):
    """`sq_error` is the median run's. One late run can carry the mean, so verdicts judge the geometric mean."""

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        problem: Any = setting.problem
        has_one_mode = problem.widths == (1, 1) and problem.is_flat and not getattr(setting.method, "momentum", 0)
        is_known = problem.is_even or not problem.has_saddle
        return bool(setting.start == RandomStart() and Chain.covers(setting) and has_one_mode and is_known)

    def curves(self, stop: Array = NEVER) -> Curves:
        curves = {"sq_error": self.quantile(0.5, stop)}
        if self.problem.has_saddle:
            places, weights = np.polynomial.legendre.leggauss(_POINTS)
            roots = (1 + places) / 2  # of the share of runs that are later, so that points crowd among the late
            errors = np.array([self.quantile(1 - root**2, stop) for root in roots])
            curves["sq_error_mean"] = (weights * roots) @ errors
            curves["sq_error_geometric"] = np.exp((weights * roots) @ np.log(errors.clip(1e-300)))
            self._geometric = curves["sq_error_geometric"]
        return curves

    def quantile(self, share: float, stop: Array = NEVER) -> Array:
        """The error of the run that this share of others are ahead of."""
        return self._from(share, self._inflation).curves(stop)["sq_error"]

    def margins(self, step: Array, descent: Array) -> Array:
        """With room for the curve to come early or late."""
        usual = super().margins(step, descent)
        if not self.problem.has_saddle:
            return usual
        logs = np.log(
            np.fmin(self.curves()["sq_error_geometric"] if self._geometric is None else self._geometric, 1e300)
        )
        early, late = (np.interp(step * (1 + side * _TIMING), np.arange(len(logs)), logs) for side in (-1, 1))
        return usual + np.maximum(np.abs(early - logs[step]), np.abs(late - logs[step]))

    def steering(self) -> Steering:
        return self._from(_LATE, inflation=1.0).steering()

    def caveats(self) -> list[str]:
        if not self.problem.has_saddle:
            return super().caveats()
        return ["From a random start this is the median run's curve. The theory is measured, not proven."]

    _geometric: Array | None = None

    def _from(self, share: float, inflation: float) -> Theory:
        """With two views, the mode that grows is the mean of their overlaps."""
        views = self.problem.views
        deviation = math.sqrt(inflation * sum(1 / view.d for view in views)) / len(views)
        overlap = deviation * NormalDist().inv_cdf(1 - share / 2) if self.problem.has_saddle else 0.0
        return theory_of(self.setting._replace(start=State.from_overlap(min(overlap, 0.95))))

    @cached_property
    def _inflation(self) -> float:
        """κ = 1 + Σ η²/P², where P is the overlap's growth by the end of the step that added the noise η²."""
        if not self.problem.has_saddle:
            return 1.0
        linear = ProjectionTheory(self.setting._replace(start=State.from_overlap(_TINY)))
        curves = linear.follow(self.setting.schedule.copy(), np.full(self.steps, float(self.method.m)), is_coarse=True)
        growth = curves["alpha"][1:] / _TINY
        with np.errstate(all="ignore"):
            return 1 + float(np.nansum(curves["noise"][:-1] / growth**2))


def escape_steps(
    problem: AbstractProblem,
    method: Method,
    steps: int,
    *,
    level: float = 0.5,
    shares: Sequence[float] = (0.05, 0.5, 0.95),
) -> Array:
    """Predict when runs from a `RandomStart` leave the saddle.

    problem, method: as for `predict`.
    steps: the most to follow.
    level: the squared error that counts as having left.
    shares: of the runs.

    Returns the steps by which those shares have fallen to the level, or infinity where they have not.

    >>> escape_steps(Problem(100, 0.1), ProxLinear(16, 12), 300)
    array([ 72.,  99., 154.])
    """
    theory = theory_of(checked_setting(problem, method, RandomStart(), steps))
    if not isinstance(theory, RandomStartTheory):
        raise ValueError(f"the times of escape are not known for {theory.setting}")
    level = number("level", level, 0, 1e300)
    reached = [theory.quantile(probability("each share", share)) <= level for share in shares]
    return np.array([np.argmax(each) if each.any() else np.inf for each in reached], float)
