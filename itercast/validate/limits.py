"""The evidence on whether runs at several sizes tend to a theory as d grows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from itercast.results import Panel, Series
from itercast.results.curves import spaced_steps
from itercast.results.figures import SeriesKind
from itercast.support.checks import Array
from itercast.validate.axes import Axis
from itercast.validate.evidence import Evidence, Finding, percent
from itercast.validate.extrapolation import Gaps, Limit, exponent_that_agrees, extrapolate
from itercast.validate.finite_size import FiniteSizeBias
from itercast.validate.repeats import REPEATED
from itercast.validate.samples import Sample
from itercast.validate.statistics import Estimates, where
from itercast.validate.verdict import Departure

ZERO_MARGIN = 0.15  # Where the theory is 0, the margin is this many standard deviations of one run.
_FAINT = 100  # Where one run scatters by this many margins, even a million trials can hardly judge the theory.
_RESOLVED = 6  # A margin of this many standard errors holds an interval and the largest chance gap over the steps.
_ROUNDING = 1e-14  # A value below this share of a quantity's earlier size is rounding in the user's arithmetic.
_CLEAR_ADVANTAGE = 4  # 1/d is trusted over a law that would disagree once its χ² is lower by this much.
_FEWEST_TO_GIVE_UP = 512
_MOST_PANELS = 12


@dataclass(frozen=True)
class Hypothesis:
    """The statement under test: that the runs' means tend to these curves, to within the margin."""

    sizes: Array
    curves: Array  # They are over (size, point, quantity).
    axis: Axis
    names: list[str]
    margin: float
    exponent: float | None


class Budget(NamedTuple):
    """What is left of a check's budget. The default is that of runs that cannot be added to."""

    growth: float = 1.0  # The trials so far can still be multiplied by this.
    is_usual_spent: bool = True  # Trials beyond the usual budget are run only where they are likely to decide.


class LimitTest:
    """The test of a hypothesis by the runs so far. Its arrays are over (point, quantity), unless they say otherwise."""

    def __init__(self, hypothesis: Hypothesis, samples: list[Sample], budget: Budget, any_copy: bool = False) -> None:
        self.hypothesis = hypothesis
        self.samples = samples
        self.budget = budget
        self.margin = hypothesis.margin
        self.has_repeats = any(sample.has_repeats(any_copy) for sample in samples)
        self.counts = np.array([sample.count for sample in samples])
        moments = [sample.moments() for sample in samples]
        # These three have a first axis of sizes.
        self.means = Estimates.stack([each.mean() for each in moments])
        self.scatter = self.means.error * np.sqrt(self.counts)[:, None, None]
        magnitude = np.abs(hypothesis.curves)
        rounding = _ROUNDING * np.maximum.accumulate(magnitude.max(axis=0)) + 1e-150
        self.is_constant = self.scatter <= rounding

        self.robust_scatter = np.fmin(self.scatter[-1], moments[-1].central_range / 2)
        self.is_zero = self.margin * magnitude.min(axis=0) < rounding
        self.is_faint = ~self.is_zero & (self.robust_scatter > _FAINT * self.margin * magnitude[-1])
        scale_at_zero = np.maximum(ZERO_MARGIN * self.robust_scatter, rounding) / self.margin
        scale = np.where(self.is_zero, scale_at_zero, hypothesis.curves)
        self.scale = scale[-1]
        self.gaps = Gaps((self.means - hypothesis.curves) / scale, hypothesis.sizes, self.counts, self.margin)
        self.bias = FiniteSizeBias(self.gaps, self.scatter, self.scale, self.is_zero)

    @cached_property
    def limit(self) -> Limit:
        """The gap, extrapolated to d = ∞."""
        return extrapolate(self.gaps, ~self.is_zero, self.hypothesis.exponent)

    @cached_property
    def seems_outside(self) -> Array:
        """Whether the limit lies outside the margin by three standard errors."""
        return np.asarray(np.abs(self.limit.gap.value) - self.margin > 3 * self.limit.gap.error)

    @cached_property
    def growth_to_resolve(self) -> Array:
        """The factor on the trials at which an exact theory would be seen to agree."""
        return np.asarray((_RESOLVED * self.limit.gap.error / self.margin) ** 2)

    @property
    def depends_on_law(self) -> bool:
        """Whether the choice of the gap's law holds up the verdict, more than the width of the intervals does."""
        is_contested = self.limit.advantage < _CLEAR_ADVANTAGE and self.growth_to_resolve.max() < 8
        return bool(is_contested or self.seems_outside.any() or not self.limit.fits.all())

    def evidence(self) -> Evidence:
        """Return the findings, with the words and figures that a verdict needs."""
        is_deterministic = self.is_constant[-1].all()
        sizes = self.hypothesis.sizes.astype(int).tolist()
        return Evidence(
            findings=[] if is_deterministic or self.has_repeats else self._findings(),
            summary=self._summary(),
            panels=self._panels,
            notes=self._notes(),
            doubt=self._doubt(is_deterministic),
            refuted=self._divergence(),
            settings={"sizes": sizes, "trials": self.counts.tolist(), "margin": self.margin},
            trials=int(self.counts.max()),
            final=self.has_repeats or not self._is_worth_more_trials(),
        )

    def _findings(self) -> list[Finding]:
        limit = self.limit
        axis = self.hypothesis.axis
        # Where no law fits, the limit is unknown, which is neither inside the margin nor outside.
        gap = replace(limit.gap, error=np.where(limit.fits, limit.gap.error, np.inf))
        bias = self.bias.bound(2)
        allowance = np.sign(gap.value) * np.maximum(bias - self.margin, 0)
        # Where the bias may exceed the margin, no law is trusted to carry a gap further than it has been seen to go.
        seen = where(bias > self.margin, self.gaps.estimates[-1], gap)
        # Where all trials so far were equal, a rare outcome may not have come up yet.
        rare_outcome = np.max(self.is_constant / self.counts[:, None, None], axis=0)
        with_rare_outcome = replace(gap, error=np.hypot(gap.error, rare_outcome))
        alternatives = [*limit.alternatives, gap - allowance, seen - allowance, with_rare_outcome]
        findings = []
        for i, name in enumerate(self.hypothesis.names):
            for is_zero in (False, True):
                at = np.flatnonzero(self.is_zero[:, i] == is_zero)
                unit = self.scale[at, i] if is_zero else 1.0
                finding = Finding(
                    measure=f"{name} less the theory's 0, as d → ∞," if is_zero else f"the gap in {name} as d → ∞",
                    places=axis.steps[at],
                    estimates=gap[at, i] * unit,
                    low=-self.margin * unit,
                    high=self.margin * unit,
                    quantity=name,
                    alternatives=[each[at, i] * unit for each in alternatives],
                    relative=not is_zero,
                    labels=[axis.label(point) for point in at.tolist()],
                )
                findings.append(finding)
        return findings

    def _is_excused(self, standard_errors: float) -> Array:
        """Return where the limit seems to be outside the margin, by no more than a finite-size bias could explain."""
        return self.seems_outside & (self.bias.bound(standard_errors) > np.abs(self.limit.gap.value))

    def _is_worth_more_trials(self) -> bool:
        """Return whether the budget allows another stage, and that stage could lead to a verdict."""
        if self.budget.growth <= 1:
            return False
        growth = self.growth_to_resolve
        is_out_of_reach = ~(growth <= self.budget.growth)
        may_disagree = self.seems_outside & ~self._is_excused(-2)
        if self.budget.is_usual_spent:
            may_agree = self.limit.fits.all() and not (is_out_of_reach | self.seems_outside).any()
            may_lose_excuse = (may_disagree & self._is_excused(2)).any()
            return bool(may_lose_excuse or (may_agree and growth.max() > 1 / 8))
        cannot_agree = (self.is_faint & is_out_of_reach).any() and self.counts.max() >= _FEWEST_TO_GIVE_UP
        has_open_points = ((growth > 1) & ~self.is_faint).any()
        return bool(not cannot_agree or has_open_points or may_disagree.any())

    def _doubt(self, is_deterministic: bool) -> str:
        """Return the reason why the verdict cannot agree even if every interval is inside the margin, if any."""
        if is_deterministic:
            return "every trial returned the same numbers, so draw all randomness from the rng that trial is given"
        if self.has_repeats:
            return REPEATED
        if (unresolved := self.is_faint & (self.growth_to_resolve > 1)).any():
            return self._lack_of_power(unresolved)
        if (excused := self._is_excused(2)).any():
            return (
                f"{self._first_gap_in(excused)} has not settled, and the runs scatter so widely that it may be a "
                "finite-size effect, so use larger sizes, or a start or a setting further from a threshold"
            )
        if not self.limit.fits.all():
            exponent = self.hypothesis.exponent
            law = f"otherwise than as d^−{exponent:g}" if exponent else "in no regular way"
            return f"{self._first_gap_in(~self.limit.fits)} shrinks {law} over these sizes, so use larger ones"
        is_contested = self.limit.advantage < (-1 if self.budget.is_usual_spent else _CLEAR_ADVANTAGE)
        if is_contested and self.growth_to_resolve.max() < 8:  # Wider intervals than that are the first reason.
            return (
                f"the gap may be shrinking otherwise than as 1/d, to a limit beyond {self.margin:.1%}, so add a "
                "larger size"
            )
        # A quantity that has never varied may yet do so rarely, and only many trials can bound how rarely.
        is_rounded_to_zero = self.is_zero & (self.hypothesis.curves[-1] != 0)
        has_not_varied = (self.is_constant[-1] & ~is_rounded_to_zero)[1:].any()
        return "some quantities have not varied" if has_not_varied and not self.budget.is_usual_spent else ""

    def _first_gap_in(self, points: Array) -> str:
        """Name the gap at the first of these points."""
        point, i = np.argwhere(points)[0]
        return f"the gap in {self.hypothesis.names[i]} at {self.hypothesis.axis.label(point)}"

    def _lack_of_power(self, points: Array) -> str:
        """Say that the theory is too small at these points to be told from the runs' scatter, and what would help."""
        relative_scatter = np.where(points, self.robust_scatter / np.abs(self.scale), 0)
        point, i = np.unravel_index(np.argmax(relative_scatter), points.shape)
        name = self.hypothesis.names[i]
        factor = relative_scatter[point, i] / (10 * self.margin)
        size = float(f"{self.hypothesis.sizes[-1] * factor**2:.1g}")
        return (
            f"the runs have no power to test {points.sum():,} of the {points.size:,} points. The theory for {name} at "
            f"{self.hypothesis.axis.label(int(point))} is {1 / relative_scatter[point, i]:.2g} times one run's "
            f"scatter. Leave such points out, or choose a start from which {name} is {float(f'{factor:.2g}'):,g} times "
            f"as large. If the scatter falls as 1/√d, a size of about {size:,.0f} would also do"
        )

    def _summary(self) -> str:
        sizes = self.hypothesis.sizes
        names = self.hypothesis.names
        listed = ", ".join(names[:12]) + (f" and {len(names) - 12:,} more" if len(names) > 12 else "")
        steps = f" at all {len(self.is_zero):,} steps" if len(self.is_zero) > 1 else ""
        counts = ", ".join(f"{count:,}" for count in self.counts)
        opening = f"The runs tend to the theory in {listed}{steps}, by {counts} trials at the sizes in turn."
        if self.is_zero.all():
            return opening

        def largest(gaps: Array) -> str:
            return percent(max(gaps[~self.is_zero], key=abs))

        measured = self.gaps.estimates.value
        return (
            f"{opening} The largest gap is {largest(measured[0])} at d = {sizes[0]:,.0f} and {largest(measured[-1])} "
            f"at d = {sizes[-1]:,.0f}. Extrapolated to d = ∞ it is {largest(self.limit.gap.value)}, within the margin "
            f"of {self.margin:.1%}."
        )

    def _notes(self) -> list[str]:
        notes = []
        if self.is_zero.any():
            notes.append(
                f"At {self.is_zero.sum():,} of {self.is_zero.size:,} points the theory is 0 to rounding, so the margin "
                f"is {ZERO_MARGIN} of one run's standard deviation."
            )
        is_contested = self.budget.is_usual_spent and self.limit.advantage < _CLEAR_ADVANTAGE
        if self.hypothesis.exponent is None and (len(self.counts) == 2 or is_contested):
            notes.append("The sizes cannot show how the gap shrinks, so this takes it to be as 1/d.")
        if exponent := exponent_that_agrees(self.gaps, self.seems_outside):
            notes.append(
                f"The gap is still shrinking, and would vanish if it went on falling as d^−{exponent:g}. If you know "
                f"that it does, give exponent={exponent:g}. If it falls as 1/ln d, put that term into the theory."
            )
        return notes

    def _divergence(self) -> Departure | None:
        """Return the departure of the first trial that has an infinite value, if there is one."""
        axis = self.hypothesis.axis
        for d, sample in zip(self.hypothesis.sizes, self.samples, strict=True):
            if sample.first_infinite:
                trial, point, i = sample.first_infinite
                name = self.hypothesis.names[i]
                message = f"Trial {trial} at size {d:.0f} diverged: {name} is infinite at {axis.label(point)}."
                return Departure(name, int(axis.steps[point]), np.inf, message)
        return None

    def _panels(self) -> list[Panel]:
        """Return two panels for each quantity: the means beside the theory, and the gaps beside the margin."""
        axis = self.hypothesis.axis
        shown = spaced_steps(len(self.is_zero) - 1, 400)
        x = axis.points[shown]
        kind: SeriesKind = "line" if len(x) > 1 else "points"
        margin = np.full(len(shown), 100 * self.margin)
        sizes = list(enumerate(f"d = {d:,.0f}" for d in self.hypothesis.sizes))
        percentages = np.where(self.is_zero | self.is_faint, np.nan, 100)
        gaps = self.gaps.estimates.value * percentages
        limit = self.limit.gap * percentages
        panels = []
        for i, name in enumerate(self.hypothesis.names[:_MOST_PANELS]):
            curve = self.hypothesis.curves[-1, shown, i]
            means = [Series(kind, f"mean at {label}", x, self.means.value[j, shown, i], group=j) for j, label in sizes]
            theory = Series("guide" if len(x) > 1 else "points", "theory", x, curve, group=-1)
            spans_decades = curve.min() > 0 and curve.max() > 20 * curve.min()
            shrinking = [
                Series("band", "margin", x, low=-margin, high=margin, group=-1),
                *(Series(kind, label, x, gaps[j, shown, i], group=j) for j, label in sizes),
                Series("points", "d → ∞, with 95% interval", x, **limit[shown, i].error_bars(), group=-1),
            ]
            panels.append(Panel(name, axis.name, name, [*means, theory], "y" if spans_decades else ""))
            panels.append(Panel(f"gap in {name}", axis.name, "mean / theory − 1, in %", shrinking))
        return panels
