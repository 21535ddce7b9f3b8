"""The evidence on whether runs at several sizes tend to a theory as d grows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from itercast.results import Panel, Series
from itercast.results.curves import spaced_steps
from itercast.support.checks import Array
from itercast.validate.axes import Axis
from itercast.validate.evidence import Evidence, Finding, percent
from itercast.validate.extrapolation import Limit, extrapolate
from itercast.validate.repeats import REPEATED
from itercast.validate.samples import Sample
from itercast.validate.statistics import Estimates, where
from itercast.validate.verdict import Departure

_ZERO_MARGIN = 0.15  # where the theory is 0, in standard deviations of one run at the largest size
_FAINT = 10  # a run's relative scatter over the margin, beyond which no usual number of trials can judge a point
_ROUNDING = 1e-14
_LEAD = 4  # in χ², before 1/d is trusted over a law that would give the other verdict
# Fitted: the finite-size bias that cannot be ruled out, over a run's squared relative scatter.
_BIAS = 1.0  # at the same step
_LASTING_BIAS = 10.0  # at any step so far at which the scatter does not shrink with d, as when runs set off at random


@dataclass(frozen=True)
class Question:
    sizes: Array
    curves: Array  # the theory, over (size, point, quantity)
    axis: Axis
    names: list[str]
    margin: float
    exponent: float | None


class Limits:
    """What some runs say, at each point and for each quantity."""

    def __init__(self, question: Question, samples: list[Sample], last: bool, any_copy: bool = False) -> None:
        self.question = question
        self.samples = samples
        self.last = last
        self.repeated = any(sample.has_repeats(any_copy) for sample in samples)
        self.counts = np.array([sample.count for sample in samples])
        tallies = [sample.tally() for sample in samples]
        self.means = Estimates.stack([tally.mean() for tally in tallies])
        self.scatter = self.means.error * np.sqrt(self.counts)[:, None, None]
        size = np.abs(question.curves)
        margin = question.margin
        rounding = _ROUNDING * np.maximum.accumulate(size.max(axis=0)) + 1e-150  # in the user's own arithmetic
        self.unvaried = self.scatter <= rounding
        usual = np.fmin(self.scatter[-1], tallies[-1].bulk / 2)  # heavy tails must not pass for a lack of power
        self.zero = margin * size.min(axis=0) < rounding
        self.faint = ~self.zero & (usual > _FAINT * margin * size[-1])
        self.scale = np.where(self.zero, np.maximum(_ZERO_MARGIN * usual, rounding) / margin, question.curves)
        self.gaps = (self.means - question.curves) / self.scale

    @cached_property
    def limit(self) -> Limit:
        sizes = self.question.sizes
        margin = self.question.margin
        exponent = self.question.exponent
        return extrapolate(self.gaps, sizes, self.counts, ~self.zero, ~self.faint, margin, exponent)

    @cached_property
    def bias(self) -> Array:
        """The finite-size gap that the runs' own scatter leaves possible, whatever law fits."""
        sizes = self.question.sizes
        gap = self.gaps
        scale = np.abs(self.scale[-1])
        level = np.where(self.zero, np.abs(self.means.value[-1]), scale) + 1e-300
        squared = (self.scatter[-1] / level) ** 2
        shrinks = self.scatter[-1] <= self.scatter[0] * (sizes[0] / sizes[-1]) ** 0.2
        change = gap[-1] - gap[0]
        settled = shrinks & (np.abs(change.value) + 2 * change.error < np.abs(gap.value[-1]) / 4)
        lasting = np.maximum.accumulate(np.where(shrinks | self.zero, 0, squared))
        return np.maximum(np.where(settled, 0, _BIAS * squared), _LASTING_BIAS * lasting) * level / scale  # type: ignore[no-any-return]

    @cached_property
    def beyond(self) -> Array:
        """Where the limit seems to lie outside the margin."""
        return np.abs(self.limit.gap.value) - self.question.margin > 3 * self.limit.gap.error

    @property
    def needs_law(self) -> bool:
        """Whether it is the gap's law that holds up the verdict, more than the width of its intervals."""
        return bool(self.limit.lead < _LEAD or self.beyond.any() or not self.limit.fits[~self.faint].all())

    def evidence(self) -> Evidence:
        question = self.question
        frozen = self.unvaried[-1].all()
        powerless = self._powerless()
        sizes = question.sizes.astype(int).tolist()
        return Evidence(
            findings=[] if frozen or self.repeated else self._findings(),
            summary=self._summary(),
            panels=self._panels,
            notes=self._notes(),
            doubt=self._doubt(frozen, powerless),
            refuted=self._divergence(),
            settings={"sizes": sizes, "trials": self.counts.tolist(), "margin": question.margin},
            trials=int(self.counts.max()),
            final=self.last
            or self.repeated
            or (bool(powerless) and self.counts.max() >= 512 and not self._may_differ()),
        )

    def _findings(self) -> list[Finding]:
        question = self.question
        limit = self.limit
        margin = self.question.margin
        # Where no law fits, the limit is unknown, which is neither inside the margin nor outside.
        gap = replace(limit.gap, error=np.where(limit.fits, limit.gap.error, np.inf))
        allowance = np.sign(gap.value) * np.maximum(self.bias - margin, 0)
        # Where the bias may be that large, no law can be trusted to carry a gap further than it has been seen to go.
        seen = where(self.bias > margin, self.gaps[-1], gap)
        unseen = np.max(self.unvaried / self.counts[:, None, None], axis=0)  # a rare outcome may not have come up yet
        rivals = [*limit.rivals, gap - allowance, seen - allowance, replace(gap, error=np.hypot(gap.error, unseen))]
        findings = []
        for i, name in enumerate(question.names):
            for zero in (False, True):
                at = np.flatnonzero(self.zero[:, i] == zero)
                unit = self.scale[-1, at, i] if zero else 1.0
                findings.append(
                    Finding(
                        measure=f"{name} less the theory's 0, as d → ∞," if zero else f"the gap in {name} as d → ∞",
                        places=question.axis.rows[at],
                        estimates=gap[at, i] / (1 / unit),
                        low=-margin * unit,
                        high=margin * unit,
                        quantity=name,
                        rivals=[rival[at, i] / (1 / unit) for rival in rivals],
                        binding=~self.faint[at, i],
                        relative=not zero,
                        labels=[question.axis.label(point) for point in at.tolist()],
                    )
                )
        return findings

    def _may_differ(self) -> bool:
        """Whether more trials might yet show a disagreement."""
        lasting = self.bias > _BIAS * (self.scatter[-1] / np.abs(self.scale[-1])) ** 2
        return bool((self.beyond & ~(lasting & (self.bias > np.abs(self.limit.gap.value)))).any())

    def _powerless(self) -> str:
        """Says so if some quantity is nowhere large enough to judge."""
        first = 1 if len(self.faint) > 1 else 0  # the start is no test of a recursion
        judged = (~self.faint & ~self.unvaried[-1])[first:]
        faint = self.faint[first:]
        for i, name in enumerate(self.question.names):
            if faint[:, i].any() and not judged[:, i].any():
                least = np.min((self.scatter[-1] / np.abs(self.scale[-1]))[first:, i][faint[:, i]])
                factor = least / (_FAINT * self.question.margin / 2)
                size = float(f"{self.question.sizes[-1] * factor**2:.1g}")
                return (
                    f"the theory for {name} is at most {1 / least:.2g} times one run's scatter, so the runs have no "
                    f"power to test it. If that scatter falls as 1/√d, a size of about {size:,.0f} would give some, as "
                    f"would a start from which {name} is {float(f'{factor:.2g}'):,g} times as large"
                )
        return ""

    def _doubt(self, frozen: bool, powerless: str) -> str:
        if frozen:
            return "every trial returned the same numbers, so draw all randomness from the rng that trial is given"
        if self.repeated or powerless:
            return REPEATED if self.repeated else powerless
        margin = self.question.margin
        names = self.question.names
        label = self.question.axis.label
        if (excused := self.beyond & ~self.faint & (self.bias > np.abs(self.limit.gap.value))).any():
            point, i = np.argwhere(excused)[0]
            return (
                f"the gap in {names[i]} at {label(point)} has not settled, and the runs scatter so widely that it "
                "may be a finite-size effect, so use larger sizes, or a start or a setting further from a threshold"
            )
        if (irregular := ~self.limit.fits & ~self.faint).any():
            point, i = np.argwhere(irregular)[0]
            law = f"otherwise than as d^−{self.question.exponent:g}" if self.question.exponent else "in no regular way"
            return f"the gap in {names[i]} at {label(point)} shrinks {law} over these sizes, so use larger ones"
        if self.limit.lead < (-1 if self.last else _LEAD):
            return (
                f"the gap may be shrinking otherwise than as 1/d, to a limit beyond {margin:.1%}, so add a larger size"
            )
        # A quantity that has never varied may yet do so rarely, and only the whole budget bounds how rarely.
        unvaried = self.unvaried[-1] & ~(self.zero & (self.question.curves[-1] != 0))
        return "some quantities have not varied" if unvaried[1:].any() and not self.last else ""

    def _summary(self) -> str:
        sizes = self.question.sizes
        judged = ~self.faint
        counts = ", ".join(f"{count:,}" for count in self.counts)
        opening = f"The runs tend to the theory in {self._judged_in_words()}, by {counts} trials at the sizes in turn."
        if not (relative := judged & ~self.zero).any():
            return opening
        first, last, limit = (
            percent(gaps[relative][np.argmax(np.abs(gaps[relative]))])
            for gaps in (self.gaps.value[0], self.gaps.value[-1], self.limit.gap.value)
        )
        return (
            f"{opening} The largest gap is {first} at d = {sizes[0]:,.0f} and {last} at d = {sizes[-1]:,.0f}. "
            f"Carried on to d = ∞ it is {limit}, within the margin of {self.question.margin:.1%}."
        )

    def _judged_in_words(self) -> str:
        axis = self.question.axis
        parts = []
        for name, faint in zip(self.question.names, self.faint.T, strict=True):
            at = np.flatnonzero(~faint)
            if len(at) == len(faint):
                parts.append(f"{name} at all {len(at):,} steps" if len(at) > 1 else name)
            elif len(at):
                parts.append(
                    f"{name} at {len(at):,} of {len(faint):,} steps, from {axis.label(at[0])} to {axis.label(at[-1])}"
                )
        return " and ".join(parts) if len(parts) < 3 else "; ".join(parts[:12]) + ("; …" if len(parts) > 12 else "")

    def _notes(self) -> list[str]:
        scatter = _FAINT * self.question.margin
        caveats = {
            f"one run's scatter is over {scatter:.0%} of the theory, so an agreement does not cover them": self.faint,
            f"the theory is 0 to rounding, so the margin is {_ZERO_MARGIN} of one run's standard deviation": self.zero,
        }
        notes = [f"At {at.sum():,} of {at.size:,} points {words}." for words, at in caveats.items() if at.any()]
        if self.question.exponent is None and (len(self.counts) == 2 or (self.last and self.limit.lead < _LEAD)):
            notes.append("The sizes cannot show how the gap shrinks, so this takes it to be as 1/d.")
        first, last = np.abs(self.gaps.value[[0, -1]])
        is_shrinking = first - last > 2 * (self.gaps[0] - self.gaps[-1]).error
        if self.question.exponent is None and self.beyond.any() and is_shrinking[self.beyond].all():
            notes.append(
                "The gap is still shrinking, and is taken to do so as a power of d. If your limit is approached as "
                "slowly as 1/ln d, put that correction into the theory."
            )
        return notes

    def _divergence(self) -> Departure | None:
        for d, sample in zip(self.question.sizes, self.samples, strict=True):
            if sample.infinite:
                trial, point, i = sample.infinite
                name = self.question.names[i]
                axis = self.question.axis
                message = f"Trial {trial} at size {d:.0f} diverged: {name} is infinite at {axis.label(point)}."
                return Departure(name, int(axis.rows[point]), np.inf, message)
        return None

    def _panels(self) -> list[Panel]:
        question = self.question
        shown = spaced_steps(len(self.zero) - 1, 400)
        x = question.axis.points[shown]
        margin = np.full(len(shown), 100 * question.margin)
        sizes = list(enumerate(f"d = {d:,.0f}" for d in question.sizes))
        panels = []
        hidden = Estimates(np.nan, np.nan, np.inf)  # type: ignore[arg-type]
        gaps, limit = (where(self.zero | self.faint, hidden, each) / 0.01 for each in (self.gaps, self.limit.gap))
        for i, name in enumerate(question.names[:12]):
            curve = question.curves[-1, shown, i]
            kind = "line" if len(x) > 1 else "points"
            runs = [Series(kind, f"mean at {label}", x, self.means.value[j, shown, i], group=j) for j, label in sizes]  # type: ignore[arg-type]
            theory = Series("guide" if len(x) > 1 else "points", "theory", x, curve, group=-1)
            wide = curve.min() > 0 and curve.max() > 20 * curve.min()
            shrinking = [
                Series("band", "margin", x, low=-margin, high=margin, group=-1),
                *(Series(kind, label, x, gaps.value[j, shown, i], group=j) for j, label in sizes),  # type: ignore[arg-type]
                Series("points", "d → ∞, with 95% interval", x, **limit[shown, i].bars(), group=-1),
            ]
            panels.append(Panel(name, question.axis.name, name, [*runs, theory], "y" if wide else ""))
            panels.append(Panel(f"gap in {name}", question.axis.name, "mean over theory, less 1, in %", shrinking))
        return panels
