"""From estimates to a verdict, with trials added in stages.

Every check is an equivalence test: some estimates, each with a range that it should lie in. The verdict is "agrees"
when every interval lies inside its range, and "disagrees" when some interval lies wholly outside. The error rate is
split evenly over the stages, and for "disagrees" over the estimates too. "Agrees" needs no such split, because it
needs all of them at once (the intersection–union principle).
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from itercast.validate.evidence import Evidence, Finding
from itercast.validate.verdict import Departure, Status, Verdict

ERROR_RATE = 1e-3


def stages(first: int, most: int) -> list[int]:
    """Trial counts that double from `first` and end at `most`."""
    return [first << k for k in range(64) if first << k < most] + [most]


def decide(
    title: str, look: Callable[[int], Evidence], counts: list[int], error_rate: float, seed: int | None
) -> Verdict:
    """Call `look(n)` for the evidence from n trials, for each n in turn, until it is decisive."""
    tail = error_rate / len(counts)
    with np.errstate(all="ignore"):  # a value that is not finite lies in no range, so it cannot pass unseen
        for n in counts:
            evidence = look(n)
            findings = [finding for finding in evidence.findings if len(finding.places)]
            strict = tail / (2 * max(sum(len(finding.places) for finding in findings), 1))
            departure = _departure(findings, strict, evidence.refuted)
            agrees = findings and not evidence.doubt and all(finding.inside(tail).all() for finding in findings)
            if departure or agrees or evidence.final:
                break
        n = evidence.trials or n
        verdict = Verdict(
            title=title,
            status=Status.AGREES,
            summary=evidence.summary,
            notes=evidence.notes,
            figures=evidence.panels(),
            table=[_row(finding, tail) for finding in findings],
            trials=n,
            settings={**evidence.settings, "seed": seed, "error_rate": error_rate},
        )
        if departure:
            return replace(verdict, status=Status.DISAGREES, summary=departure.message, departure=departure)
        if agrees:
            return verdict
        summary, needed = _what_would_decide(findings, evidence.doubt, n, tail, strict)
        return replace(verdict, status=Status.INCONCLUSIVE, summary=summary, trials_needed=needed)


def _departure(findings: list[Finding], tail: float, refuted: Departure | None) -> Departure | None:
    failures = [(finding, np.flatnonzero(finding.outside(tail))) for finding in findings]
    failures = [(finding, cells) for finding, cells in failures if cells.size]
    if not failures:
        return refuted
    finding, cells = min(failures, key=lambda pair: _step(pair[0], pair[1][0]) or 0)
    first = cells[0]
    largest = cells[np.argmax(np.abs(finding.estimates.value[cells]))]
    message = f"The disagreement first shows {finding.describe(first, tail)}."
    if largest != first:
        message += f" It is largest {finding.describe(largest, tail)}."
    others = [other.quantity or other.measure for other, _ in failures if other is not finding]
    message += f" Also out of range: {', '.join(dict.fromkeys(others))}." if others else ""
    message += f" {refuted.message}" if refuted else ""
    size = float(finding.estimates.value[largest])
    return Departure(finding.quantity or finding.measure, _step(finding, first), size, message)


def _what_would_decide(
    findings: list[Finding], doubt: str, n: int, tail: float, strict: float
) -> tuple[str, int | None]:
    open_cells = [(finding, int(i)) for finding in findings for i in np.flatnonzero(~finding.inside(tail))]
    if doubt or not open_cells:
        return f"Undecided after {n:,} trials: {doubt or 'nothing was left to compare'}.", None

    def growth(finding: Finding, i: int) -> float:
        """Intervals shrink as 1/√n, so this many times the trials would clear the edge of the range."""
        room = finding.room()[i]
        estimate = finding.estimates[i]
        return float(np.nan_to_num((estimate.reach(tail if room > 0 else strict) / room) ** 2, nan=1e30, posinf=1e30))

    beyond = [cell for cell in open_cells if cell[0].room()[cell[1]] < 0]
    # One estimate outside its range is enough to disagree, but to agree all must be inside.
    finding, i = (min if beyond else max)(beyond or open_cells, key=lambda cell: growth(*cell))
    opening = f"Undecided after {n:,} trials: {finding.describe(i, tail)}."
    if finding.estimates.dof[i] < 10 < n / 4 or not np.isfinite(finding.estimates.error[i]):
        return f"{opening} A few extreme trials dominate the mean: compare a bounded quantity, or fewer steps.", None
    if growth(finding, i) < 1:
        return f"{opening} A finite-size gap that has not settled yet would explain it: add a larger size.", None
    low, high = (limit[i] for limit in finding.limits())
    to_resolve = float(4 * finding.estimates[i].reach(tail) / (high - low)) ** 2
    if growth(finding, i) > 1000 and to_resolve > 4:
        needed = int(float(f"{n * to_resolve:.1e}"))
        return f"{opening} The interval is wider than the range: about {needed:,} trials would resolve it.", needed
    if growth(finding, i) > 1000:
        return f"{opening} That is too near the edge for more trials to help: change the margin or the size.", None
    needed = int(float(f"{2 * n * growth(finding, i):.1e}"))
    return f"{opening} About {needed:,} trials should decide it.", needed


def _step(finding: Finding, i: int) -> int | None:
    return None if isinstance(finding.places[i], str) else int(finding.places[i])


def _row(finding: Finding, tail: float) -> dict[str, Any]:
    i = finding.worst()
    low, high = finding.limits()
    return {
        "measure": finding.measure,
        "tests": len(finding.places),
        "closest to failing": finding.where(i),
        "estimate": finding.estimates.value[i],
        "±": finding.estimates[i].reach(tail),
        "from": (low - finding.slack)[i],
        "to": (high + finding.slack)[i],
    }
