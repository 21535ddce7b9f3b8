"""What a check has found: estimates, each with the range that it should lie in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from itercast.results import Panel
from itercast.support.checks import Array
from itercast.validate.statistics import Estimates
from itercast.validate.verdict import Departure


@dataclass(frozen=True)
class Finding:
    """A list of estimates of one measure, and the range that each should lie in.

    measure: in words.
    places: where each was taken, as steps or in words.
    estimates: as `mean_of` gives them, with one entry for each place.
    low, high: the range, for all or for each.
    """

    measure: str
    places: Sequence[str] | Array  # where each was taken: a step, or words
    estimates: Estimates
    low: ArrayLike
    high: ArrayLike
    quantity: str = ""  # a short name for programs; by default the measure
    rivals: Sequence[Estimates] = ()  # other readings of the same data, which must fall outside too for "disagrees"
    binding: ArrayLike = True  # which estimates must lie inside for "agrees". The others can only disagree
    slack: Array | float = 0.0  # widens the range on each side, for "agrees" alone
    relative: bool = False  # whether to print the numbers as percentages
    labels: Sequence[str] = ()  # in words, for steps that stand on a user's own axis

    def where(self, i: int) -> str:
        if self.labels:
            return self.labels[i]
        return self.places[i] if isinstance(self.places[i], str) else f"step {self.places[i]:,}"

    def limits(self) -> tuple[Array, Array]:
        return np.broadcast_to(self.low, len(self.places)), np.broadcast_to(self.high, len(self.places))

    def widest(self) -> Array:
        """The upper limit for an agreement."""
        return self.limits()[1] + self.slack

    def room(self, estimates: Estimates | None = None) -> Array:
        """How far each value lies inside its range: negative outside."""
        value = (estimates or self.estimates).value
        return np.fmin(value - self.low, self.high - value)

    def inside(self, tail: float) -> Array:
        return np.where(self.binding, self.room() + self.slack >= self.estimates.reach(tail), True)

    def outside(self, tail: float) -> Array:
        above = self.estimates.value > self.high
        readings = (self.estimates, *self.rivals)
        clear = [(-self.room(x) > x.reach(tail)) & ((x.value > self.high) == above) for x in readings]
        return np.all(clear, axis=0)  # type: ignore[no-any-return]

    def worst(self) -> int:
        """The estimate nearest to, or furthest past, the edge of its range, for the range's width."""
        width = np.subtract(self.high, self.low)
        return int(np.argmin(np.where(self.binding, self.room() / np.where(np.isfinite(width), width, 1), np.inf)))

    def describe(self, i: int, tail: float) -> str:
        low, high = (limit[i] for limit in self.limits())
        allowed = f"{low:.3g} to {high:.3g}"
        if low == -np.inf or high == np.inf:
            allowed = f"at least {low:.3g}" if low > -np.inf else f"at most {high:.3g}"
        value = self.estimates.value[i]
        reach = self.estimates[i].reach(tail)
        if self.relative:
            return f"at {self.where(i)}, {self.measure} is {percent(value)} ± {100 * reach:.2g}% (allowed: ±{high:.1%})"
        return f"at {self.where(i)}, {self.measure} is {value:.3g} ± {reach:.2g} (allowed: {allowed})"

    def span(self, form: str = ".2f") -> str:
        """The least and the greatest value, in words."""
        least, most = (format(f(self.estimates.value), form).replace("-", "−") for f in (np.min, np.max))
        return least if least == most else f"{least} to {most}"


def percent(gap: float) -> str:
    return f"{gap:+,.0%}" if abs(gap) >= 0.1 else f"{gap:+.1%}"


@dataclass(frozen=True)
class Evidence:
    """All that is known after one stage.

    findings: which must all lie in their ranges, for the verdict to agree.
    summary: what to say if it does.
    panels: a function that gives the figures.
    """

    findings: Sequence[Finding]
    summary: str  # what to say if it agrees
    panels: Callable[[], Sequence[Panel]] = list  # called for the last stage only
    notes: Sequence[str] = ()
    doubt: str = ""  # a reason why it cannot agree, whatever the intervals say
    refuted: Departure | None = None  # a disagreement that needs no interval
    settings: Mapping[str, Any] = field(default_factory=dict)
    trials: int | None = None  # if they are not as many as were asked for
    final: bool = False  # whether more trials are not to be had, or would not help
