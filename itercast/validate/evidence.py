"""What a check has found: estimates, each with the range that it should lie in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from itercast.results import Panel
from itercast.support.checks import Array
from itercast.validate.statistics import Estimates
from itercast.validate.verdict import Departure


@dataclass(frozen=True)
class Finding:
    """A list of estimates of one measure, and the range that each should lie in.

    measure: what was estimated, in words.
    places: where each estimate was taken, as steps or in words.
    estimates: as `mean_of` gives them, with one entry for each place.
    low, high: the allowed range, for all places or for each.
    quantity: a short name for programs to read. By default it is the measure.
    alternatives: other ways to estimate the same values. "Disagrees" needs all of them to lie outside the range too.
    slack: widens the range on each side for "agrees", but not for "disagrees".
    relative: whether to print the numbers as percentages.
    labels: the places in words, for steps that stand on a user's own axis.
    """

    measure: str
    places: Sequence[str] | Array
    estimates: Estimates
    low: ArrayLike
    high: ArrayLike
    quantity: str = ""
    alternatives: Sequence[Estimates] = ()
    slack: Array | float = 0.0
    relative: bool = False
    labels: Sequence[str] = ()

    @property
    def name(self) -> str:
        """The name under which a verdict lists this finding."""
        return self.quantity or self.measure

    def where(self, i: int) -> str:
        """Return place i in words."""
        if self.labels:
            return self.labels[i]
        return self.places[i] if isinstance(self.places[i], str) else f"step {self.places[i]:,}"

    def step(self, i: int) -> int | None:
        """Return place i as a step, if it is one."""
        return None if isinstance(self.places[i], str) else int(self.places[i])

    def limits(self) -> tuple[Array, Array]:
        """Return the lower and the upper end of the range at each place."""
        return np.broadcast_to(self.low, len(self.places)), np.broadcast_to(self.high, len(self.places))

    def high_with_slack(self) -> Array:
        """Return the upper end of the range that "agrees" allows."""
        return self.limits()[1] + self.slack

    def distance_inside(self, estimates: Estimates | None = None) -> Array:
        """Return how far each value lies inside its range. That is negative for a value outside."""
        value = (estimates or self.estimates).value
        return np.fmin(value - self.low, self.high - value)

    def is_inside(self, tail: float) -> Array:
        """Return whether each confidence interval lies wholly inside its range."""
        return self.distance_inside() + self.slack >= self.estimates.half_width(tail)

    def is_outside(self, tail: float) -> Array:
        """Return whether each confidence interval, and each alternative's, lies wholly beyond the same end."""
        is_above = self.estimates.value > self.high
        outside = np.ones(len(self.places), dtype=bool)
        for each in (self.estimates, *self.alternatives):
            outside &= (-self.distance_inside(each) > each.half_width(tail)) & ((each.value > self.high) == is_above)
        return outside

    def worst(self) -> int:
        """Return the index of the estimate nearest to the edge of its range, or furthest past it, for its width."""
        width = np.subtract(self.high, self.low)
        return int(np.argmin(self.distance_inside() / np.where(np.isfinite(width), width, 1)))

    def describe(self, i: int, tail: float) -> str:
        """Return a clause that gives estimate i, its confidence interval and its range."""
        low, high = (limit[i] for limit in self.limits())
        allowed = f"{low:.3g} to {high:.3g}"
        if low == -np.inf or high == np.inf:
            allowed = f"at least {low:.3g}" if low > -np.inf else f"at most {high:.3g}"
        value = self.estimates.value[i]
        half_width = self.estimates[i].half_width(tail)
        opening = f"at {self.where(i)}, {self.measure} is"
        if self.relative:
            return f"{opening} {percent(value)} ± {percent(float(half_width))[1:]} (allowed: ±{high:.1%})"
        return f"{opening} {value:.3g} ± {half_width:.2g} (allowed: {allowed})"

    def span(self, form: str = ".2f") -> str:
        """Return the least and the greatest value in words, such as "0.98 to 1.02"."""
        least, most = (format(f(self.estimates.value), form).replace("-", "−") for f in (np.min, np.max))
        return least if least == most else f"{least} to {most}"


def percent(gap: float) -> str:
    """Format a relative gap as a percentage with its sign."""
    return f"{gap:+,.0%}" if abs(gap) >= 0.1 else f"{gap:+.1%}"


@dataclass(frozen=True)
class Evidence:
    """All that a check knows after one stage of trials.

    findings: these must all lie in their ranges for the verdict to agree.
    summary: what the verdict says if it agrees.
    panels: a function that gives the figures. It is called for the last stage only.
    notes: sentences that the verdict adds to its summary.
    doubt: a reason why the verdict cannot agree, whatever the intervals say.
    refuted: a disagreement that needs no interval, such as a run that diverged.
    settings: what the verdict records of how the check was made.
    trials: their number, if it is not the number that was asked for.
    final: whether to stop here, because more trials cannot be had or would not help.
    """

    findings: Sequence[Finding]
    summary: str
    panels: Callable[[], Sequence[Panel]] = list
    notes: Sequence[str] = ()
    doubt: str = ""
    refuted: Departure | None = None
    settings: Mapping[str, object] = field(default_factory=dict)
    trials: int | None = None
    final: bool = False
