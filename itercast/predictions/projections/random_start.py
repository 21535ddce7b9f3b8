"""The theory of a random start, from which runs leave the saddle point at random times.

While the overlap with the truth is small, the recursion is linear in it, and each step adds noise to it as to every
other direction. So a run follows the deterministic curve from a normal overlap ξ, whose variance includes that noise.
For an even model only |ξ| matters.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.chains import Chain
from itercast.model import AbstractProblem, Method, Setting, checked_setting
from itercast.predictions.projections import margins
from itercast.predictions.projections.theory import ProjectionTheory
from itercast.predictions.schedule_objective import ScheduleObjective
from itercast.predictions.theory import NEVER, AnyTheory, Curves, theory_for, theory_of
from itercast.problems import IndexModel, Problem, RandomStart, State
from itercast.support.checks import Array, number, probability, require_memory

_TINY_OVERLAP = 1e-7  # The recursion is linear in an overlap this small.
_LINEAR_UP_TO = 0.3  # Past this overlap, a run has left the saddle point.
_EVEN_POINTS = 12  # The quadrature over |ξ| has so many points,
_SIGNED_POINTS = 40  # and that over ξ, where its sign matters, has so many of equal probability.
_SLOW_RUN = 0.9  # A schedule is chosen for the run that this share of the others are ahead of.
_TIMING_ERROR = 0.07  # The times of escape may be off by this share. It is fitted.


class Linearisation(NamedTuple):
    """What the steps do to a small overlap."""

    growth: float  # This is the largest factor Pₜ by which it has grown after a step t.
    inflation: float  # The noise ηₜ² of the steps multiplies its variance by κ = 1 + Σ ηₜ²/Pₜ².


class Ensemble(NamedTuple):
    """A few deterministic curves that stand for all the runs."""

    errors: Array
    weights: Array


@theory_for(Problem, SGD, ProxLinear)
@theory_for(IndexModel, SGD, ProxLinear)
class RandomStartTheory(ProjectionTheory):
    """Predicts the median run. One late run can carry the mean, so verdicts judge the geometric mean."""

    _known_ensemble: Ensemble | None = None

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        theory = cls(setting)
        problem = theory.problem
        if setting.start != RandomStart() or not Chain.covers(setting):
            return False
        has_one_growing_mode = problem.widths == (1, 1) and problem.is_flat and not theory.momentum
        return has_one_growing_mode and (problem.is_even or not problem.has_saddle)

    def curves(self, stop: Array = NEVER) -> Curves:
        if not self._runs_spread_out:
            return {"sq_error": self._theory_from(0.0).curves(stop)["sq_error"]}
        errors, weights = self._ensemble(stop)
        median = self.quantiles([0.5], stop)[0]
        return {"sq_error": median, "sq_error_mean": weights @ errors, "sq_error_geometric": self._geometric_mean()}

    def quantiles(self, shares: Sequence[float], stop: Array = NEVER) -> Array:
        """Return, for each share, the error of the run that this share of the others are ahead of."""
        if self.problem.is_even or not self._runs_spread_out:
            return self._errors_of(shares, stop)
        logs = np.log(
            self._ensemble(stop).errors.clip(1e-300, 1e300)
        )  # A run that starts the wrong way may still lead.
        quantiles: Array = np.exp(np.quantile(logs, shares, axis=0, method="hazen"))
        return quantiles

    def margins(self, step: Array, descent: Array) -> Array:
        """Add to a fixed start's margin some room for the curve to come early or late."""
        curves = self._coarse_curves_from(0.0 if not self.problem.has_saddle else self._overlap(0.5, 1.0))
        for_noise = margins.noise_margin(self.setting, curves["sq_error"], curves["noise"])
        usual: Array = self.usual_margins(descent) + for_noise[step]
        if not self._runs_spread_out:
            return usual
        logs = np.log(np.fmin(self._geometric_mean(), 1e300))
        early, late = (np.interp(step * (1 + sign * _TIMING_ERROR), np.arange(len(logs)), logs) for sign in (-1, 1))
        for_timing: Array = np.maximum(np.abs(early - logs[step]), np.abs(late - logs[step]))
        return usual + for_timing

    def schedule_objective(self, quantity: str) -> ScheduleObjective:
        overlap = self._overlap(_SLOW_RUN, inflation=1.0) if self.problem.is_even else 0.0
        return self._theory_from(overlap).schedule_objective(quantity)

    def caveats(self) -> list[str]:
        if not self._runs_spread_out:
            return self._theory_from(0.0).caveats()
        notes = ["From a random start this is the median run's curve. The theory is measured, not proven."]
        return [*notes, f"{self.doubt.capitalize()}."] if self.doubt else notes

    @property
    def doubt(self) -> str | None:
        """The reason why the times at which runs leave the saddle point cannot be predicted, if there is one."""
        if not self.is_proximal and not self.method.in_safe_range(self.problem, self.steps):
            return "the learning rate is above the safe range, so runs can diverge although the curve is calm"
        if self._noise_exceeds_drift:
            return "the steps are so long that their noise outweighs the drift away from the saddle point"
        return None

    def _ensemble(self, stop: Array) -> Ensemble:
        """Return the curves from the points of a quadrature rule over the first overlap."""
        if self._known_ensemble is None:
            require_memory(
                4.0 * _SIGNED_POINTS * self.steps, f"{self.steps:,} steps from a random start", "ask for fewer"
            )
            if self.problem.is_even:
                nodes, weights = np.polynomial.legendre.leggauss(_EVEN_POINTS)
                roots = (1 + nodes) / 2  # Their squares are shares of later runs, so the points crowd among the late.
                self._known_ensemble = Ensemble(self._errors_of(1 - roots**2, stop), weights * roots)
            else:
                weights = np.full(_SIGNED_POINTS, 1 / _SIGNED_POINTS)
                self._known_ensemble = Ensemble(self._errors_of(np.cumsum(weights) - weights / 2, stop), weights)
        return self._known_ensemble

    def _geometric_mean(self) -> Array:
        """Return the geometric mean of the runs' errors."""
        errors, weights = self._ensemble(NEVER)
        mean: Array = np.exp(weights @ np.log(errors.clip(1e-300)))
        return mean

    def _errors_of(self, shares: Iterable[float], stop: Array) -> Array:
        """Return the curve from each overlap that one of these shares of the runs exceed."""
        inflation = 1.0 if self._noise_exceeds_drift else self._linearisation.inflation
        theories = (self._theory_from(self._overlap(share, inflation)) for share in shares)
        return np.array([theory.curves(stop)["sq_error"] for theory in theories])

    def _overlap(self, share: float, inflation: float) -> float:
        """Return the overlap that this share of the runs exceed. With two sides, the mean of their overlaps grows."""
        spectra = self.problem.spectra
        deviation = math.sqrt(inflation * sum(1 / spectrum.d for spectrum in spectra)) / len(spectra)
        return deviation * NormalDist().inv_cdf(1 - (share / 2 if self.problem.is_even else share))

    def _theory_from(self, overlap: float) -> AnyTheory:
        """Return the theory of the fixed start that has this overlap."""
        return theory_of(self.setting._replace(start=State.from_overlap(float(np.clip(overlap, -0.95, 0.95)))))

    def _coarse_curves_from(self, overlap: float) -> Curves:
        """Run the general recursion from this overlap, with its coarsest quadrature rule."""
        return self.follow(self.problem.start_moments(State.from_overlap(overlap), 1), self.own_steps(), 0)

    @property
    def _runs_spread_out(self) -> bool:
        """Whether the steps magnify the differences between the runs' first overlaps."""
        return bool(self.problem.has_saddle or self._linearisation.growth > 1)

    @property
    def _noise_exceeds_drift(self) -> bool:
        """Whether noise alone would give a run an overlap that is no longer small."""
        return not self._linearisation.inflation < max(self.problem.dimension / 5, 3)

    @cached_property
    def _linearisation(self) -> Linearisation:
        """What the steps do to a small change in the overlap, until any linear part of the link has carried it away."""
        nudge = _TINY_OVERLAP if self.problem.is_even else 0.01
        nudged = self._coarse_curves_from(nudge)
        unnudged = np.zeros(self.steps + 1) if self.problem.is_even else self._coarse_curves_from(0.0)["alpha"]
        is_early = np.logical_and.accumulate(np.abs(unnudged[:-1]) < _LINEAR_UP_TO)
        growth = ((nudged["alpha"] - unnudged)[1:] / nudge)[is_early]
        with np.errstate(all="ignore"):
            inflation = 1 + np.nansum(nudged["noise"][:-1][is_early] / growth**2)
        return Linearisation(float(np.nanmax(growth, initial=0)), float(inflation))


def escape_steps(
    problem: AbstractProblem,
    method: Method,
    steps: int,
    *,
    level: float = 0.5,
    shares: Sequence[float] = (0.05, 0.5, 0.95),
) -> Array:
    """Predict when runs from a `RandomStart` leave the saddle point.

    problem, method: as for `predict`.
    steps: the largest number of steps to follow.
    level: the squared error below which a run counts as having left.
    shares: the shares of the runs to give a time for.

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
        raise ValueError(
            f"the times of escape cannot be predicted: {theory.doubt}. Lower the learning rate, or simulate"
        )
    reached = theory.quantiles(shares) <= level
    return np.array([np.argmax(each) if each.any() else np.inf for each in reached], float)
