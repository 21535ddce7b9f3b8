"""Turn estimates into a verdict, and add trials in stages until it is decided.

Every check is an equivalence test: it has some estimates, each with a range that it should lie in. The verdict is
"agrees" when every confidence interval lies inside its range, and "disagrees" when some interval lies wholly outside.
The error rate is split evenly over the stages, and for "disagrees" over the estimates too. "Agrees" needs no such
split, because it needs all of the estimates at once. That is the intersection–union principle.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from itercast.validate.evidence import Evidence, Finding
from itercast.validate.verdict import Departure, Status, Verdict

ERROR_RATE = 1e-3
_MOST_GROWTH = 1000  # An estimate that would need more than this many times the trials counts as on the edge.


class _Tails(NamedTuple):
    """The probability with which one confidence interval may miss on a given side, for each verdict."""

    agree: float
    disagree: float


def stages(first: int, most: int) -> list[int]:
    """Return trial counts that double from `first` and end at `most`."""
    return [first << k for k in range(64) if first << k < most] + [most]


def decide(
    title: str, look: Callable[[int], Evidence], counts: list[int], error_rate: float, seed: int | None
) -> Verdict:
    """Call `look(n)` for the evidence from n trials, for each of the `counts` in turn, until there is a verdict."""
    stage_rate = error_rate / len(counts)
    with np.errstate(all="ignore"):  # A value that is not finite lies in no range, so it cannot pass unseen.
        for n in counts:
            evidence = look(n)
            findings = [finding for finding in evidence.findings if len(finding.places)]
            tests = max(sum(len(finding.places) for finding in findings), 1)
            tails = _Tails(stage_rate, stage_rate / (2 * tests))
            departure = _departure(findings, tails.disagree, evidence.refuted)
            agrees = findings and not evidence.doubt and all(each.is_inside(tails.agree).all() for each in findings)
            if departure or agrees or evidence.final:
                break
        n = evidence.trials or n
        verdict = Verdict(
            title=title,
            status=Status.AGREES,
            summary=evidence.summary,
            notes=evidence.notes,
            figures=evidence.panels(),
            table=[_table_row(finding, tails.agree) for finding in findings],
            trials=n,
            judged=tuple(dict.fromkeys(finding.name for finding in findings)),
            settings={**evidence.settings, "seed": seed, "error_rate": error_rate},
        )
        if departure:
            return replace(verdict, status=Status.DISAGREES, summary=departure.message, departure=departure)
        if agrees:
            return verdict
        summary, needed = _what_would_decide(findings, evidence.doubt, n, tails)
        return replace(verdict, status=Status.INCONCLUSIVE, summary=summary, trials_needed=needed)


def _departure(findings: list[Finding], tail: float, refuted: Departure | None) -> Departure | None:
    """Describe the earliest estimate that lies clearly outside its range, if there is one."""
    failures = [(finding, np.flatnonzero(finding.is_outside(tail))) for finding in findings]
    failures = [(finding, failed) for finding, failed in failures if failed.size]
    if not failures:
        return refuted
    finding, failed = min(failures, key=lambda pair: pair[0].step(pair[1][0]) or 0)
    first = failed[0]
    largest = failed[np.argmax(np.abs(finding.estimates.value[failed]))]
    sentences = [f"The disagreement first shows {finding.describe(first, tail)}."]
    if largest != first:
        sentences.append(f"It is largest {finding.describe(largest, tail)}.")
    if others := dict.fromkeys(other.name for other, _ in failures if other.name != finding.name):
        sentences.append(f"Also out of range: {', '.join(others)}.")
    if refuted:
        sentences.append(refuted.message)
    return Departure(finding.name, finding.step(first), float(finding.estimates.value[largest]), " ".join(sentences))


def _what_would_decide(findings: list[Finding], doubt: str, n: int, tails: _Tails) -> tuple[str, int | None]:
    """Return the summary of an inconclusive verdict, and about how many trials would decide it if more would."""
    undecided = [(finding, int(i)) for finding in findings for i in np.flatnonzero(~finding.is_inside(tails.agree))]
    if doubt or not undecided:
        return f"Undecided after {n:,} trials: {doubt or 'nothing was left to compare'}.", None

    def growth_needed(finding: Finding, i: int) -> float:
        """Return the factor on the trials that would shrink this interval until it clears the edge of its range."""
        distance = finding.distance_inside()[i]
        half_width = finding.estimates[i].half_width(tails.agree if distance > 0 else tails.disagree)
        return float(np.nan_to_num((half_width / distance) ** 2, nan=1e30, posinf=1e30))

    # One estimate outside its range is enough to disagree, but to agree all must be inside.
    if outside := [(finding, i) for finding, i in undecided if finding.distance_inside()[i] < 0]:
        finding, i = min(outside, key=lambda pair: growth_needed(*pair))
    else:
        finding, i = max(undecided, key=lambda pair: growth_needed(*pair))
    growth = growth_needed(finding, i)
    opening = f"Undecided after {n:,} trials: {finding.describe(i, tails.agree)}."
    if finding.estimates.dof[i] < 10 < n / 4 or not np.isfinite(finding.estimates.error[i]):
        return f"{opening} A few extreme trials dominate the mean: compare a bounded quantity, or fewer steps.", None
    if growth < 1:
        return f"{opening} A finite-size gap that has not settled yet would explain it: add a larger size.", None
    low, high = (limit[i] for limit in finding.limits())
    growth_to_fit_range = float(4 * finding.estimates[i].half_width(tails.agree) / (high - low)) ** 2
    if growth_to_fit_range > 4 and (growth > _MOST_GROWTH or growth_to_fit_range > 2 * growth):
        needed = _two_digits(n * growth_to_fit_range)
        return f"{opening} The interval is wider than the range: about {needed:,} trials would resolve it.", needed
    if growth > _MOST_GROWTH:
        return f"{opening} That is too near the edge for more trials to help: change the margin or the size.", None
    needed = _two_digits(2 * n * growth)
    return f"{opening} About {needed:,} trials should decide it.", needed


def _two_digits(count: float) -> int:
    """Round a count to two significant digits."""
    return int(float(f"{count:.1e}"))


def _table_row(finding: Finding, tail: float) -> dict[str, object]:
    """Return a finding's row in the verdict's table, which shows its worst estimate."""
    i = finding.worst()
    low, high = finding.limits()
    return {
        "measure": finding.measure,
        "tests": len(finding.places),
        "closest to failing": finding.where(i),
        "estimate": finding.estimates.value[i],
        "±": finding.estimates[i].half_width(tail),
        "from": (low - finding.slack)[i],
        "to": (high + finding.slack)[i],
    }
