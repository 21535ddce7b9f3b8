"""The general theory of SGD and prox-linear on fresh normal features, from a fixed start. It is not a theorem."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.chains import Chain
from itercast.compiled.draws import key_of
from itercast.compiled.lanes import WIDTH
from itercast.model import Setting
from itercast.model.losses import SQUARED
from itercast.predictions import bands
from itercast.predictions.merging import MergedSteps
from itercast.predictions.projections import margins
from itercast.predictions.projections.arguments import run_recursion
from itercast.predictions.projections.quadrature import Quadrature
from itercast.predictions.projections.recursion import Steps
from itercast.predictions.schedule_objective import ScheduleObjective
from itercast.predictions.theory import NEVER, Curves, Theory, theory_for
from itercast.problems import IndexModel, Problem, RandomStart
from itercast.problems.gaussian import GaussianProblem, StartMoments
from itercast.problems.geometry import has_four_dimensional_state
from itercast.problems.links import ScaledErf
from itercast.support.checks import Array, UnconvergedError
from itercast.support.parallel import in_threads, worker_count

GROUPING = 1.1  # Eigenvalues within this ratio are treated as equal, which changes a curve by under 1%.
_BAND_GROUPING = 1.3
_SEARCH_GROUPING = 1.6  # A search only has to rank schedules, and the winner is then predicted in full.
_MOST_QUADRATURE_SECONDS = 30.0  # No finer rule is tried if, by formula, it would take longer than this.
_DRIFT_PER_E_FOLDING = 0.002  # The margin allows for a quadrature rule's error in a rate of convergence.
_VISIBLE_GAP = 0.04  # A third of this is about the width of a line in a figure.
_NOTABLE_EXCESS = 1.2  # A result says so if β can be too large by more than this factor.
_NEAR_SADDLE = 4.0  # An overlap below so many times 1/√d can be outweighed by noise.


class CheckedCurves(NamedTuple):
    """The curves by the finest quadrature rule that was needed, and how far those by the rule before lay from them."""

    curves: Curves
    gap: Array  # This is |ln| of the ratio of the two squared errors at each step.
    margin: Array  # This is the usual margin at each step.


@theory_for(Problem, SGD, ProxLinear)
@theory_for(IndexModel, SGD, ProxLinear)
class ProjectionTheory(Theory[GaussianProblem, SGD | ProxLinear]):
    """The recursion for the second moments of the projections, for any spectrum, rank, link and built-in loss."""

    _checked: CheckedCurves | None = None

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        return Chain.covers(setting) and not has_four_dimensional_state(setting) and setting.start != RandomStart()

    @property
    def is_proximal(self) -> bool:
        """Whether the method is prox-linear."""
        return isinstance(self.method, ProxLinear)

    @property
    def momentum(self) -> float:
        """The method's momentum, which for prox-linear is 0."""
        return self.method.momentum if isinstance(self.method, SGD) else 0.0

    @cached_property
    def starts(self) -> list[StartMoments]:
        """The second moments of the start on each side."""
        return self.problem.start_moments(self.setting.start, GROUPING)

    def curves(self, stop: Array = NEVER) -> Curves:
        curves, gap, margin = self._checked_curves(stop)
        if (gap > margin).any() and curves["sq_error"].max() < self.setting.divergence_level:
            raise UnconvergedError(
                f"the theory does not cover {self.setting}: from step {np.argmax(gap > margin):,} on, its integrals "
                f"cannot be computed accurately enough, and its two finest rules differ by {_in_words(gap.max())}. "
                "Ask for fewer steps, or simulate"
            )
        return {quantity.name: curves[quantity.name] for quantity in self.problem.quantities}

    def follow(self, starts: list[StartMoments], steps: Steps, level: int, stop: Array = NEVER) -> Curves:
        """Run the recursion with the quadrature rule of this level. Fast paths override this.

        Returns the problem's quantities, and the variance `noise` that each step adds to a projection.
        """
        rule = self._closed_form or self._quadrature.rule(level)
        return run_recursion(self.setting, starts, steps, rule, stop)

    @property
    def levels(self) -> int:
        """The number of ever finer quadrature rules that can be afforded. A single one is exact."""
        if self._closed_form or self._quadrature.is_exact:
            return 1
        finer = range(2, self._quadrature.levels)
        return 2 + sum(self.steps * self._step_seconds(level) <= _MOST_QUADRATURE_SECONDS for level in finer)

    def own_steps(self) -> Steps:
        """Return the setting's own steps, as kernels take them."""
        return self._steps_of(self.setting.schedule.copy(), np.ones(self.steps))

    def margins(self, step: Array, descent: Array) -> Array:
        """Return the margins over (quantity, step)."""
        usual = self.usual_margins(descent) + self.further_margins[step]
        for_betas = {name: margin[step] for name, margin in self._beta_margins().items()}
        return np.array([usual + for_betas.get(quantity.name, 0.0) for quantity in self.problem.quantities])

    def usual_margins(self, descent: Array) -> Array:
        """Return the part of the margin that depends on the curve only through the e-foldings that it has fallen."""
        for_quadrature = _DRIFT_PER_E_FOLDING * descent if self.levels > 1 else 0.0
        return margins.finite_size_margin(self.setting, descent) + for_quadrature

    def caveats(self) -> list[str]:
        descent = margins.descent_of(self._checked_curves().curves["sq_error"], self.rounding_floor)
        allowed = self.usual_margins(descent) + self.further_margins
        notes = [
            f"This theory is measured, not proven. Expect the runs' mean within {_in_words(allowed[0])} of it at "
            f"first, and within {_in_words(allowed.max())} throughout."
        ]
        for name, margin in self._beta_margins().items():
            if (excess := margin.max() / 2) > math.log(_NOTABLE_EXCESS):
                notes.append(f"With so few strong directions, {name} can be too large by {_in_words(excess)}.")
        if not self.is_proximal and not self.method.in_safe_range(self.problem, self.steps):
            notes.append(
                "The learning rate is above the safe range, where runs can diverge although the curve is calm."
            )
        return notes

    @property
    def rounding_floor(self) -> float:
        sums_units = len(self.problem.spectra) == 1 and self.problem.widths != (1, 1)
        return max(100 * super().rounding_floor, 1e-12 if sums_units else 0)

    @property
    def band_source(self) -> str | None:  # type: ignore[override]
        if not bands.is_affordable(self._seconds_per_run):
            return None
        return f"a simulation of the {'low-dimensional' if self.problem.is_flat else 'grouped'} state"

    def band(self, curves: Curves, level: float, stop: Array = NEVER) -> Curves:
        groups = bands.runs_for_band(self._seconds_per_run) // WIDTH
        recorded = bands.marked_steps(self.steps)
        runs: dict[int, Array] = {}

        def simulate(part: range, interrupted: Array) -> None:
            for group in part:
                runs[group] = self._chain.run(key_of(0), group, recorded, interrupted if interrupted[0] else stop)

        in_threads(simulate, groups, 4, worker_count(None), "Finding the band", brief=False)
        edges = bands.edges_of(np.concatenate(list(runs.values()), axis=1), level)
        mean = curves.get("sq_error_mean", curves["sq_error"])
        return bands.band_from_edges(self.setting, edges, recorded, curves) | {"sq_error_mean": mean}

    def schedule_objective(self, quantity: str) -> ScheduleObjective:
        starts = self.problem.start_moments(self.setting.start, _SEARCH_GROUPING)

        def value_after(lam: Array, lengths: Array) -> float:
            try:
                return float(np.fmin(self.follow(starts, self._steps_of(lam, lengths), 0)[quantity][-1], np.inf))
            except UnconvergedError:
                return math.inf

        curvature = self.problem.curvature
        can_merge = not self.momentum and self.problem.loss_function.name != "absolute"
        least = max(20 * curvature.mean, 2 * curvature.top) + 20 * self.method.weight_decay if can_merge else math.inf
        return MergedSteps(self.setting, value_after, least, block_seconds=self.search_seconds(starts))

    def search_seconds(self, starts: list[StartMoments]) -> float:
        """Return a rough cost of one step from these starts, with the coarsest rule."""
        size = sum(self.problem.widths)
        for_groups = 1e-9 * sum(len(start.covariances) for start in starts) * (100 + 4 * size**3)
        for_means = 1e-9 * size**4 if self._closed_form else self._step_seconds(0)
        return for_means + for_groups * (3 if self.is_proximal else 1)

    def _steps_of(self, lam: Array, lengths: Array) -> Steps:
        """Return steps with these λ, each of which takes so many batches."""
        return Steps(lam, float(self.method.m) * lengths, self.momentum, self.method.weight_decay)

    def _checked_curves(self, stop: Array = NEVER) -> CheckedCurves:
        """Run the recursion with ever finer rules, until two agree or the finest is reached.

        The finer of two rules is typically off by under a third of their gap. They agree if that gap is within a third
        of the margin, and small enough not to be seen in a figure.
        """
        if self._checked is not None:
            return self._checked
        curves = self.follow(self.starts, self.own_steps(), 0, stop)
        checked = CheckedCurves(curves, np.zeros(1), np.zeros(1))
        for level in range(1, self.levels):
            coarser, curves = curves, self.follow(self.starts, self.own_steps(), level, stop)
            errors = np.clip(
                [coarser["sq_error"], curves["sq_error"]], self.rounding_floor, self.setting.divergence_level
            )
            descent = margins.descent_of(errors[1], self.rounding_floor)
            checked = CheckedCurves(curves, np.abs(np.log(errors[0] / errors[1])), self.usual_margins(descent))
            allowed = np.minimum(0.005 + checked.margin / 3, _VISIBLE_GAP + 2 * _DRIFT_PER_E_FOLDING * descent)
            if stop[0] or (checked.gap <= allowed).all():
                break
        self._checked = None if stop[0] else checked
        return checked

    @cached_property
    def further_margins(self) -> Array:
        """The margin at each step for large gradient noise, and for a path that passes near a saddle point."""
        curves = self._checked_curves().curves
        further = margins.noise_margin(self.setting, curves["sq_error"], curves["noise"])
        if not self._passes_a_saddle(curves):
            return further
        size = math.sqrt(min(np.nansum(curves["noise"]) / (1 - self.momentum) ** 2, 1) / self.problem.effective_size)
        unnudged = curves if self.levels == 1 else self.follow(self.starts, self.own_steps(), 0)
        nudged = [self.follow(self._nudged_starts(each), self.own_steps(), 0)["sq_error"] for each in (size, -size)]
        return further + margins.saddle_margin(unnudged["sq_error"], nudged, self.rounding_floor)

    def _beta_margins(self) -> dict[str, Array]:
        """Return the further margin at each step on the square of each side's β, by the name of that β."""
        curves = self._checked_curves().curves
        noise = curves["noise"] / (1 - self.momentum) ** 2
        sides = zip(("beta", "beta_tilde"), self.starts, strict=False)
        return {name: margins.beta_margin(start, curves[name], noise) for name, start in sides if name in curves}

    def _passes_a_saddle(self, curves: Curves) -> bool:
        """Return whether some direction of the iterate has so little overlap with the truth that noise can decide."""
        truths, width = self.problem.widths
        if truths + width == 2:
            overlaps = np.abs([curves[name] for name in ("alpha", "alpha_tilde") if name in curves])
            least = np.nanmin(overlaps) if self.problem.has_saddle else math.inf
        else:
            sampled = curves["truth_overlap"][:: 1 + self.steps // 30]
            finite = sampled[np.isfinite(sampled).all(axis=(1, 2))]
            least = 0.0 if width > truths else np.linalg.svd(finite, compute_uv=False).min(initial=math.inf)
        return bool(least < _NEAR_SADDLE / math.sqrt(min(spectrum.d for spectrum in self.problem.spectra)))

    def _nudged_starts(self, size: float) -> list[StartMoments]:
        """Return the start with each overlap changed by about this much, in a fixed pattern that has no symmetry."""
        truths, width = self.problem.widths
        pattern = math.sqrt(2) * np.cos(np.arange(truths * width) ** 2 * 2.4 + math.pi / 4).reshape(truths, width)
        return [start._replace(coefficients=start.coefficients + size * pattern) for start in self.starts]

    @cached_property
    def _closed_form(self) -> ScaledErf | None:
        """The link, if it is one for which Saad and Solla's closed forms give the means.

        One unit is left to quadrature, which is as quick and keeps its digits as the error falls.
        """
        problem = self.problem
        applies = not self.is_proximal and problem.loss_function == SQUARED and problem.widths != (1, 1)
        return problem.link.as_erf if applies and isinstance(problem, IndexModel) else None

    @cached_property
    def _quadrature(self) -> Quadrature:
        variances = self.starts[0].covariances.sum(axis=0).diagonal()
        return Quadrature(self.problem, self.is_proximal, math.sqrt(variances[: self.problem.widths[0]].max()))

    def _step_seconds(self, level: int) -> float:
        """Return a rough cost of one step with the rule of this level."""
        projections = len(self.problem.spectra) * sum(self.problem.widths)
        per_point = (4 + projections) * projections / 2 + (0 if self.problem.loss_function == SQUARED else 20)
        return 1e-9 * self._quadrature.size(level) * per_point * (2 if self.is_proximal else 1)

    @cached_property
    def _chain(self) -> Chain:
        return Chain(self.setting, _BAND_GROUPING)

    @property
    def _seconds_per_run(self) -> float:
        return max(self.steps, 1) * self._chain.seconds()


def _in_words(margin: float) -> str:
    """Describe a margin on a logarithm as a percentage or, if it is wide, as a factor."""
    return f"{math.expm1(margin):.0%}" if margin < math.log(2) else f"a factor of {math.exp(min(margin, 100)):.2g}"
