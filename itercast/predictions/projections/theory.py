"""The theories of SGD and prox-linear on a `GaussianProblem`, from a fixed start. None is a theorem."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.chains import Chain
from itercast.compiled.draws import key_of
from itercast.compiled.lanes import WIDTH
from itercast.model import Setting
from itercast.predictions.merging import MergedSteps
from itercast.predictions.projections import recursion, spectrum
from itercast.predictions.projections.rules import rule_for
from itercast.predictions.rank_one.moments import quadrature
from itercast.predictions.schedule_objective import ScheduleObjective
from itercast.predictions.theory import NEVER, Curves, Theory, theory_for
from itercast.problems import IndexModel, Problem, RandomStart
from itercast.problems.gaussian import StartMoments
from itercast.problems.geometry import has_four_coordinates
from itercast.problems.starts import COORDINATES
from itercast.results.curves import spaced_steps
from itercast.support.checks import Array, UnconvergedError
from itercast.support.parallel import in_threads, worker_count

GROUPING = 1.1  # eigenvalues within this ratio share an entry
_MOST_UNGROUPED = 500  # in the closed form, for which they cost little
_BAND_GROUPING = 1.3
_BAND_RUNS = 1024
_FEWEST_BAND_RUNS = 256
_BAND_SECONDS = 2.0
_MOST_BAND_SECONDS = 120.0  # by formula, on one core


@theory_for(Problem, SGD, ProxLinear)
@theory_for(IndexModel, SGD, ProxLinear)
class ProjectionTheory(Theory[Any, Any]):
    @classmethod
    def covers(cls, setting: Setting) -> bool:
        return Chain.covers(setting) and not has_four_coordinates(setting) and setting.start != RandomStart()

    @property
    def is_proximal(self) -> bool:
        return isinstance(self.method, ProxLinear)

    @property
    def band_source(self) -> str | None:  # type: ignore[override]
        if _FEWEST_BAND_RUNS * self._band_seconds > _MOST_BAND_SECONDS:
            return None
        return f"a simulation of the {'low-dimensional' if self.problem.is_flat else 'grouped'} state"

    @cached_property
    def frames(self) -> list[StartMoments]:
        return self.problem.start_moments(self.setting.start, GROUPING)  # type: ignore[no-any-return]

    def curves(self, stop: Array = NEVER) -> Curves:
        curves = self.follow(self.setting.schedule.copy(), np.full(self.steps, float(self.method.m)), stop)
        curves["sq_error"] = np.fmin(curves["sq_error"], np.inf)
        return {quantity.name: curves[quantity.name] for quantity in self.problem.quantities}

    def follow(self, lam: Array, m: Array, stop: Array = NEVER, is_coarse: bool = False) -> Curves:
        """For any λ and m at each step. It also gives the `noise` that each step adds."""
        momentum = getattr(self.method, "momentum", 0.0)
        truths, width = self.problem.widths
        groups = np.array([len(frame.covariances) for frame in self.frames])
        size = truths + width * (2 if momentum else 1)
        values, counts = np.zeros((2, len(groups), groups.max()))
        grams = np.zeros((len(groups), groups.max(), size, size))
        for view, (frame, used) in enumerate(zip(self.frames, groups, strict=True)):
            values[view, :used] = frame.groups.values
            counts[view, :used] = _noisy_counts(frame)
            grams[view, :used, : truths + width, : truths + width] = frame.covariances
        job = recursion.Job(
            model=self.problem.compiled,
            rule=rule_for(self.problem, self.is_proximal, self._truth_size, is_coarse),
            groups=groups,
            values=values,
            counts=counts,
            M=np.array([frame.coefficients for frame in self.frames]),
            grams=grams,
            lam=lam,
            m=m,
            is_proximal=self.is_proximal,
            momentum=momentum,
            decay=self.method.weight_decay,
            tolerance=1e-5 if is_coarse else 1e-7,
        )
        out = np.full((6, len(lam) + 1), np.nan)
        _require_settled(recursion.follow(job, out, stop), self.setting)
        return dict(zip(("sq_error", "noise", *COORDINATES), out, strict=True))

    def band(self, curves: Curves, level: float, stop: Array = NEVER) -> Curves:
        if self.band_source is None:
            raise ValueError("this band comes from a simulation, which would take minutes: ask for fewer steps")
        groups = int(np.clip(_BAND_SECONDS / self._band_seconds, _FEWEST_BAND_RUNS, _BAND_RUNS)) // WIDTH
        kept = spaced_steps(self.steps, 400)
        runs = np.empty((len(self.problem.quantities), groups, WIDTH, len(kept)))

        def work(part: range, halt: Array) -> None:
            for group in part:
                runs[:, group] = self._chain.run(key_of(0), group, kept, stop) if not halt[0] else 0

        in_threads(work, groups, 4, worker_count(None), "Finding the band", brief=False)
        shares = (1 - level) / 2, (1 + level) / 2
        edges = np.quantile(runs, shares, axis=(1, 2), method="closest_observation")
        band = {"sq_error_mean": curves.get("sq_error_mean", curves["sq_error"])}
        for quantity, low, high in zip(self.problem.quantities, *edges, strict=True):
            if quantity.name in curves:
                band[f"{quantity.name}_low"] = self._at_each_step(kept, low, quantity.scale != "linear")
                band[f"{quantity.name}_high"] = self._at_each_step(kept, high, quantity.scale != "linear")
        return band

    def margins(self, step: Array, descent: Array) -> Array:
        """Fitted by `python -m tools.calibrate_models`, to the gap of order 1/d and what strong directions add."""
        problem = self.problem
        smallest = min(view.d for view in problem.spectra)
        kinked = 1.5 if self.is_proximal and problem.loss_function.name == "absolute" else 1.0
        flat = 0.015 + (kinked * (4 + 3 * descent) + 10 * self._feedback**2) / smallest
        few = 1 / problem.effective_size - 1 / smallest
        return flat + np.sqrt(max(few, 0)) * (0.15 + 0.1 * descent)  # type: ignore[no-any-return]

    def schedule_objective(self, quantity: str) -> ScheduleObjective:
        def error_after(lam: Array, lengths: Array) -> float:
            try:
                return float(np.fmin(self.follow(lam, self.method.m * lengths, is_coarse=True)[quantity][-1], np.inf))
            except UnconvergedError:
                return math.inf

        curvature = self.problem.curvature
        can_merge = not getattr(self.method, "momentum", 0) and self.problem.loss_function.name != "absolute"
        least = max(20 * curvature.mean, 2 * curvature.top) + 20 * self.method.weight_decay if can_merge else math.inf
        return MergedSteps(self.setting, error_after, least)

    def caveats(self) -> list[str]:
        first, later = self.margins(np.array([0, self.steps]), np.array([0.0, 3.0]))
        size = f"{self.problem.effective_size:,.3g}" if self.problem.effective_size < 1000 else "large"
        notes = [
            f"This theory is measured, not proven. With an effective dimension that is {size}, expect the runs' mean "
            f"within {math.expm1(first):.0%} of it at first, and {math.expm1(later):.0%} after three e-foldings."
        ]
        if not self.method.in_safe_range(self.problem, self.steps) and not self.is_proximal:
            notes.append("λ is below the safe range, where runs can diverge under a calm curve.")
        return notes

    @property
    def rounding_floor(self) -> float:
        has_units = len(self.problem.spectra) == 1 and self.problem.widths != (1, 1)
        return max(100 * super().rounding_floor, 1e-12 if has_units else 0)

    @cached_property
    def _truth_size(self) -> float:
        variances = self.frames[0].covariances.sum(axis=0).diagonal()
        return math.sqrt(variances[: self.problem.widths[0]].max())

    @cached_property
    def _feedback(self) -> float:
        """Where the curvature grows with the iterate, SGD near its safe limit magnifies the gap by about this."""
        if self.is_proximal or (self.problem.degree or 0) * len(self.problem.spectra) < 2:
            return 0.0
        share = min(self.method.least_lam(self.problem) / self.setting.schedule.min(initial=np.inf), 0.9)
        return float(share / (1 - share))

    @cached_property
    def _chain(self) -> Chain:
        return Chain(self.setting, _BAND_GROUPING)

    @property
    def _band_seconds(self) -> float:
        return max(self.steps, 1) * self._chain.seconds()

    def _at_each_step(self, kept: Array, values: Array, is_positive: bool) -> Array:
        if len(kept) > self.steps:
            return values
        if not is_positive:
            return np.interp(np.arange(self.steps + 1), kept, values)
        curve = np.exp(np.interp(np.arange(self.steps + 1), kept, np.log(np.fmin(values, 1e300).clip(1e-300))))
        return np.where(curve < 1e299, curve, np.inf)


@theory_for(Problem, SGD, ProxLinear)
class SpectrumTheory(ProjectionTheory):
    """A fast path: rank one, a truth of unit size, and neither momentum nor weight decay."""

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        theory = cls(setting)
        is_plain = not getattr(theory.method, "momentum", 0) and not theory.method.weight_decay
        if not (super().covers(setting) and is_plain and theory.problem.is_rank_one):
            return False
        totals = [(frame.coefficients[0, 0], frame.covariances.sum(axis=0)) for frame in theory.frames]
        return all(abs(total[0, 0] - 1) < 1e-12 and alpha**2 + total[1, 1] > 0 for alpha, total in totals)

    @cached_property
    def frames(self) -> list[StartMoments]:
        ratio = 1 if self.problem.dimension <= _MOST_UNGROUPED else GROUPING
        return self.problem.start_moments(self.setting.start, ratio)  # type: ignore[no-any-return]

    def follow(self, lam: Array, m: Array, stop: Array = NEVER, is_coarse: bool = False) -> Curves:
        def side(frame: StartMoments) -> spectrum.Side:
            t2, a, b = (frame.covariances[:, i, j].copy() for i, j in ((0, 0), (0, 1), (1, 1)))
            return spectrum.Side(frame.groups.values, _noisy_counts(frame), t2, a, b, r=np.empty(len(a)))

        own, other = self.frames
        alphas = float(own.coefficients[0, 0]), float(other.coefficients[0, 0])
        job = spectrum.Job((side(own), side(other)), alphas, self.problem.sigma, lam, m, self.is_proximal, quadrature())
        out = np.full((5, len(lam) + 1), np.nan)
        _require_settled(spectrum.follow(job, out, stop), self.setting)
        return dict(zip((*COORDINATES, "sq_error"), out, strict=True))

    def margins(self, step: Array, descent: Array) -> Array:
        """5% over three e-foldings at an effective dimension of 20, and fitted to grow from there."""
        lack = max(20 / self.problem.effective_size, 1) ** 0.75
        return np.maximum(0.05 * lack * np.maximum(descent / 3, 1), 0.02 + (4 + 3 * descent) / self.problem.d_min)  # type: ignore[no-any-return]


def _noisy_counts(frame: StartMoments) -> Array:
    """The directions that the truth and the iterate span are left out, evenly."""
    counts = frame.groups.counts
    return counts * max(1 - sum(frame.coefficients.shape) / counts.sum(), 0)


def _require_settled(step: int, setting: Setting) -> None:
    if step >= 0:
        raise UnconvergedError(f"the theory's equations did not settle at step {step:,} of {setting}: raise λ")
