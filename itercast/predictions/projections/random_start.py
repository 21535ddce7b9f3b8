"""From a random start, runs leave the saddle at random times.

While the overlap is small the recursion is linear in it, and each step adds noise to it as to every other direction.
So a run follows the deterministic curve from an overlap ξ, where ξ is normal and holds that noise too. For an even
model only |ξ| matters.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.chains import Chain
from itercast.model import AbstractProblem, Method, Setting, checked_setting
from itercast.predictions.projections.theory import ProjectionTheory
from itercast.predictions.schedule_objective import ScheduleObjective
from itercast.predictions.theory import NEVER, AnyTheory, Curves, theory_for, theory_of
from itercast.problems import IndexModel, Problem, RandomStart, State
from itercast.support.checks import Array, number, probability, require_memory

_TINY = 1e-7  # an overlap at which the recursion is linear
_POINTS = 12  # of the quadrature over ξ
_SIGNED_POINTS = 40  # of equal chance, where its sign matters
_LINEAR_UP_TO = 0.3  # the overlap
_LATE = 0.9  # a schedule is chosen for the run that this share of others beat
_TIMING = 0.07  # the share by which times of escape may be off. It is fitted


class Linear(NamedTuple):
    """What the steps do to a small overlap."""

    growth: float  # the most, as a factor P
    inflation: float  # of its variance: κ = 1 + Σ η²/P², where a step adds the noise η²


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

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        what = f"{setting.steps:,} steps from a random start"
        require_memory(
            4.0 * (_POINTS if self.problem.is_even else _SIGNED_POINTS) * setting.steps, what, "ask for fewer"
        )

    def curves(self, stop: Array = NEVER) -> Curves:
        if not self._parts_ways:
            return {"sq_error": self._from(0.0).curves(stop)["sq_error"]}
        errors, weights = self._ensemble(stop)
        median = self.quantiles([0.5], stop)[0]
        return {"sq_error": median, "sq_error_mean": weights @ errors, "sq_error_geometric": self._geometric()}

    def quantiles(self, shares: Sequence[float], stop: Array = NEVER) -> Array:
        """For each share, the error of the run that so many others are ahead of."""
        if self.problem.is_even or not self._parts_ways:
            return self._errors_from(shares, stop)
        logs = np.log(self._ensemble(stop)[0].clip(1e-300, 1e300))  # a run that goes the wrong way may still lead
        return np.exp(np.quantile(logs, shares, axis=0, method="hazen"))  # type: ignore[no-any-return]

    def margins(self, step: Array, descent: Array) -> Array:
        """With room for the curve to come early or late."""
        usual = super().margins(step, descent)
        if not self._parts_ways:
            return usual
        logs = np.log(np.fmin(self._geometric(), 1e300))
        early, late = (np.interp(step * (1 + side * _TIMING), np.arange(len(logs)), logs) for side in (-1, 1))
        return usual + np.maximum(np.abs(early - logs[step]), np.abs(late - logs[step]))

    def schedule_objective(self, quantity: str) -> ScheduleObjective:
        return self._from(self._overlap(_LATE, inflation=1.0) if self.problem.is_even else 0.0).schedule_objective(
            quantity
        )

    def caveats(self) -> list[str]:
        if not self._parts_ways:
            return super().caveats()
        notes = ["From a random start this is the median run's curve. The theory is measured, not proven."]
        return [*notes, f"{self.doubt.capitalize()}."] if self.doubt else notes

    @property
    def doubt(self) -> str | None:
        """Why the times at which runs leave cannot be predicted, if so."""
        if not self.is_proximal and not self.method.in_safe_range(self.problem, self.steps):
            return "the steps are longer than the safe range allows, so runs can diverge under a calm curve"
        if self._is_drowned:
            return "the steps are so long that their noise outweighs the pull away from the saddle"
        return None

    _known: tuple[Array, Array] | None = None

    def _ensemble(self, stop: Array) -> tuple[Array, Array]:
        """The errors of some runs that stand for all, and their weights."""
        if self._known is None and self.problem.is_even:
            places, weights = np.polynomial.legendre.leggauss(_POINTS)
            roots = (1 + places) / 2  # of the share of runs that are later, so that points crowd among the late
            self._known = self._errors_from(1 - roots**2, stop), weights * roots
        elif self._known is None:
            weights = np.full(_SIGNED_POINTS, 1 / _SIGNED_POINTS)
            self._known = self._errors_from(np.cumsum(weights) - weights / 2, stop), weights
        return self._known

    def _geometric(self) -> Array:
        errors, weights = self._ensemble(NEVER)
        return np.exp(weights @ np.log(errors.clip(1e-300)))  # type: ignore[no-any-return]

    def _errors_from(self, shares: Any, stop: Array) -> Array:
        inflation = 1.0 if self._is_drowned else self._linear.inflation
        return np.array([self._from(self._overlap(share, inflation)).curves(stop)["sq_error"] for share in shares])

    def _overlap(self, share: float, inflation: float) -> float:
        """The one that this share of runs exceed. With two views, the mode that grows is the mean of their overlaps."""
        views = self.problem.spectra
        deviation = math.sqrt(inflation * sum(1 / view.d for view in views)) / len(views)
        return deviation * NormalDist().inv_cdf(1 - (share / 2 if self.problem.is_even else share))

    def _from(self, overlap: float) -> AnyTheory:
        return theory_of(self.setting._replace(start=State.from_overlap(float(np.clip(overlap, -0.95, 0.95)))))

    @property
    def _parts_ways(self) -> bool:
        return bool(self.problem.has_saddle or self._linear.growth > 1)

    @property
    def _is_drowned(self) -> bool:
        return not self._linear.inflation < max(self.problem.dimension / 5, 3)

    @cached_property
    def _linear(self) -> Linear:
        """Until a link's linear part has carried the overlap away, if it has one."""

        def from_overlap(overlap: float) -> Curves:
            theory = ProjectionTheory(self.setting._replace(start=State.from_overlap(overlap)))
            return theory.follow(
                self.setting.schedule.copy(), np.full(self.steps, float(self.method.m)), is_coarse=True
            )

        nudge = _TINY if self.problem.is_even else 0.01
        curves = from_overlap(nudge)
        carried = np.zeros(self.steps + 1) if self.problem.is_even else from_overlap(0.0)["alpha"]
        is_early = np.logical_and.accumulate(np.abs(carried[:-1]) < _LINEAR_UP_TO)
        growth = ((curves["alpha"] - carried)[1:] / nudge)[is_early]
        with np.errstate(all="ignore"):
            inflation = 1 + np.nansum(curves["noise"][:-1][is_early] / growth**2)
        return Linear(float(np.nanmax(growth, initial=0)), float(inflation))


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
    shares = [probability("each share", share) for share in shares]
    if theory.doubt:
        raise ValueError(f"the times of escape cannot be predicted: {theory.doubt}. Raise λ, or simulate")
    reached = theory.quantiles(shares) <= level
    return np.array([np.argmax(each) if each.any() else np.inf for each in reached], float)
