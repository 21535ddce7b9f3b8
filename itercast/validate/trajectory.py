"""The evidence on whether the runs of one setting follow their predicted curves."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from itercast.model import Quantity
from itercast.model.fields import field_names
from itercast.results import Panel, Series
from itercast.results.curves import array_name, names_in, summary_of
from itercast.results.panels import curve_panel
from itercast.support.checks import Array
from itercast.validate.evidence import Evidence, Finding
from itercast.validate.lab import Runs
from itercast.validate.limits import ZERO_MARGIN
from itercast.validate.margins import Margins, resolvable_share, sharp_margins
from itercast.validate.prediction import Prediction, predicted
from itercast.validate.statistics import Estimates, lognormal_relative_error, mean_of
from itercast.validate.verdict import Departure, Verdict

__all__ = ["all_tracking", "predicted", "tracking", "with_small_size_advice"]

_WIDEST_MARGIN = 2.0  # A default margin beyond this cannot support an agreement.
_SHARE_OF_OWN_SIZE = 0.5  # A signed quantity that is small beside its norm may be off by this share of itself.
_SMALL_D = 200  # Below this, terms of order 1/d can exceed the usual margins.
_MOST_PANELS = 12


class _Gap(NamedTuple):
    """The gap between the runs' mean and the prediction in one quantity, at each step."""

    measure: str
    estimates: Estimates
    margins: Margins
    is_above_rounding: Array


def tracking(
    prediction: Prediction, runs: Runs, margin: float | None = None, gaussian: bool = True, resolvable: bool = False
) -> Evidence:
    """Return the evidence on whether the runs' mean stays within a margin of the prediction, in every quantity.

    The mean's offset at finite d is known only for `gaussian` features, so others get the margin that the theory
    declares. With `resolvable`, for runs that cannot be added to, an agreement gets the margin that they can resolve.
    """
    curves, theory, _ = prediction
    *others, objective = runs.quantities
    level = theory.setting.divergence_level
    is_bounded = np.logical_and.accumulate(curves[objective.name].values <= level)
    trials = runs.trials if resolvable else None
    margins = _margins(prediction, runs, margin, gaussian, trials)
    offsets = _offsets(prediction)
    rows = {quantity.name: row for row, quantity in enumerate(theory.problem.quantities)}

    gaps = {}
    for quantity in (each for each in (objective, *others) if each.name in curves):
        row = rows[array_name(quantity.name)]
        own_margins = Margins(margins.allowed[row], margins.slack[row])
        gaps[quantity.name] = _gap(quantity, prediction, runs, offsets[row], own_margins, trials)
    is_above_rounding = gaps[objective.name].is_above_rounding
    findings = []
    for name, gap in gaps.items():
        at = gap.is_above_rounding & is_above_rounding & is_bounded & (runs.step > 0)
        allowed, slack = (each[at] for each in gap.margins)
        findings.append(Finding(gap.measure, runs.step[at], gap.estimates[at], -allowed, allowed, name, slack=slack))

    def panels() -> list[Panel]:
        summary = summary_of(runs.dataset())
        drawn = [curve_panel(finding.quantity, summary, curves) for finding in findings[:_MOST_PANELS]]
        return [drawn[0], _margin_panel(findings[0], objective), *drawn[1:]]

    doubt, refuted = _divergence(runs, is_bounded, level)
    if not doubt and margin is None and (theory.too_small() or np.max(findings[0].high, initial=0) > _WIDEST_MARGIN):
        reason = theory.too_small() or "for a descent this long"
        doubt = f"{reason} the default margin is too wide to mean anything, so raise d or give a margin"
    notes = _notes(prediction, runs, findings, is_above_rounding)
    refuted = refuted or _opposite_sign(prediction, runs, is_bounded)
    return Evidence(findings, _summary(findings, runs), panels, notes, doubt, refuted)


def all_tracking(parts: Mapping[str, Evidence], preposition: str, opening: str) -> Evidence:
    """Join the evidence of several settings. Each is named by its key, and the summary begins with `opening`."""
    findings = [
        replace(finding, measure=f"{finding.measure} {preposition} {name}")
        for name, part in parts.items()
        for finding in part.findings
    ]
    return Evidence(
        findings,
        f"{opening}, using at most {_share_of_margin(findings):.0%} of the margin.",
        lambda: [replace(part.panels()[0], title=name) for name, part in parts.items()],
        doubt=next((part.doubt for part in parts.values() if part.doubt), ""),
        refuted=next((part.refuted for part in parts.values() if part.refuted), None),
    )


def with_small_size_advice(verdict: Verdict, prediction: Prediction) -> Verdict:
    """Add to a disagreement at a small d that the theory may still hold as d grows, and how to test that."""
    problem = prediction.theory.problem
    d = problem.dimension
    if not verdict.departure or "d" not in field_names(problem) or d >= _SMALL_D:
        return verdict
    advice = (
        f"At a d as small as {d}, that may be a finite-size effect in a theory that holds as d → ∞: "
        f"compare(..., sizes=[{d}, {2 * d}, {4 * d}]) tests that."
    )
    return replace(verdict, summary=f"{verdict.summary} {advice}")


def _margins(prediction: Prediction, runs: Runs, margin: float | None, gaussian: bool, trials: int | None) -> Margins:
    """Return the margins over (the problem's quantity, step): the user's, or else the theory's."""
    curves, theory, expectation = prediction
    zeros = np.zeros((len(theory.problem.quantities), len(runs.step)))
    if margin is not None:
        return Margins(zeros + margin, zeros)
    predicted_fall = _e_foldings(curves[theory.problem.objective.name].values, theory.rounding_floor)
    measured_fall = _e_foldings(runs.objective.mean(axis=0), theory.rounding_floor)
    # A curve must not be able to widen its own margin by falling too far.
    declared = zeros + theory.margins(runs.step, np.fmin(predicted_fall, measured_fall + 1))
    if expectation is None or not gaussian:
        return Margins(declared, zeros)
    return sharp_margins(expectation, declared, trials)


def _offsets(prediction: Prediction) -> Array:
    """Return how far the runs' mean should lie from each curve at this d, over (the problem's quantity, step).

    Curves may give the objective's mean themselves, as NAME_mean. Otherwise they are taken to be for large d.
    """
    curves, theory, expectation = prediction
    objective = theory.problem.objective
    shape = len(theory.problem.quantities), curves.sizes["step"]
    offsets = expectation.offset.copy() if expectation else np.zeros(shape)
    if f"{objective.name}_mean" in curves and objective.scale == "log":
        with np.errstate(all="ignore"):
            own = np.log(curves[f"{objective.name}_mean"].values / curves[objective.name].values)
        expansion_holds = expectation.scatter[-1] < 2 if expectation else True
        offsets[-1] = np.where(np.isfinite(own) & expansion_holds, own, 0)
    return offsets


def _e_foldings(values: Array, floor: float) -> Array:
    """Return how many factors of e the values have fallen by at each step, without counting any rise."""
    return np.cumsum(np.fmax(-np.diff(np.log(np.maximum(values, floor)), prepend=-np.inf), 0))


@np.errstate(all="ignore")  # A norm is 0 at a start from zero, and runs may have overflowed.
def _gap(
    quantity: Quantity, prediction: Prediction, runs: Runs, offset: Array, margins: Margins, trials: int | None
) -> _Gap:
    """Return a quantity's gap from the prediction, on the quantity's own scale."""
    curves, theory, _ = prediction
    curve, values, label = curves[quantity.name].values, runs[quantity.name], quantity.label
    norm_parts = [runs[name] ** 2 for name in runs.names if array_name(name) in quantity.norm]
    squared_norm = np.mean(sum(norm_parts), axis=0) if norm_parts else 1.0
    floor = theory.rounding_floor * squared_norm
    if quantity.scale == "linear":
        # The 2 gives a length the same relative margin as its square. A warm-up keeps a start at zero there.
        unit = np.sqrt(np.maximum(squared_norm, 1e-300)) / 2
        estimates = (mean_of(values) - curve) / unit - offset
        margins = _within_own_size(margins, quantity, prediction, values, unit, trials)
        return _Gap(f"2(mean {label} − prediction)/norm", estimates, margins, np.ones(len(curve), bool))
    if quantity.scale == "square":
        values, curve, label = values**2, curve**2, f"{label}²"
    curve = curve * np.exp(offset)
    mean = mean_of(values)
    is_above_rounding = ~(np.maximum(np.abs(mean.value), curve) <= floor)
    if f"{quantity.name}_geometric" in curves:
        logs = np.log(np.clip([curves[f"{quantity.name}_geometric"].values, *values], floor, 1e300))
        return _Gap(f"ln(geometric mean {label} / prediction)", mean_of(logs[1:]) - logs[0], margins, is_above_rounding)
    value = np.maximum(mean.value, floor)
    error = np.where(value < curve, np.fmax(mean.error, value * lognormal_relative_error(values)), mean.error)
    estimates = (replace(mean, value=value, error=error) / np.maximum(curve, floor)).log()
    return _Gap(f"ln(mean {label} / prediction)", estimates, margins, is_above_rounding)


def _within_own_size(
    margins: Margins, quantity: Quantity, prediction: Prediction, values: Array, unit: Array | float, trials: int | None
) -> Margins:
    """Narrow the margins of a signed quantity wherever they would let it be off by as much as its own size.

    Its size is the largest that it, or any entry of its array, has been so far. A quantity that is predicted to be 0
    keeps a margin of a share of one run's scatter.
    """
    curves, theory, _ = prediction
    entries = [curves[name].values for name in names_in(curves) if array_name(name) == array_name(quantity.name)]
    size = np.maximum.accumulate(np.abs(entries).max(axis=0))
    share = np.maximum(margins.allowed, _SHARE_OF_OWN_SIZE if quantity.norm else 0)
    scatter = values.std(axis=0)
    narrowest = np.fmax(share * size, ZERO_MARGIN * scatter) / unit + np.sqrt(theory.rounding_floor)
    allowed = np.fmin(margins.allowed, narrowest)
    widened = np.fmin(margins.allowed + margins.slack, np.fmax(narrowest, resolvable_share(trials) * scatter / unit))
    return Margins(allowed, widened - allowed)


def _divergence(runs: Runs, is_bounded: Array, level: float) -> tuple[str, Departure | None]:
    """Return a doubt if the prediction blows up, and a disagreement if only the runs do."""
    count = f"{runs.diverged.sum():,} of {runs.trials:,} runs"
    if not is_bounded.all():
        step = runs.step[np.argmin(is_bounded)]
        advice = "compare fewer steps or lower the learning rate"
        return f"the prediction diverges by step {step:,}, as do {count}, so {advice}", None
    if not runs.diverged.any():
        return "", None
    has_diverged = (runs.objective > level).any(axis=0)
    step = int(runs.step[np.argmax(has_diverged)]) if has_diverged.any() else None
    when = f", the first by step {step:,}," if step else ""
    return "", Departure(runs.names[-1], step, np.inf, f"{count} diverged{when} and the prediction does not.")


def _opposite_sign(prediction: Prediction, runs: Runs, is_bounded: Array) -> Departure | None:
    """Return a disagreement if a quantity that is judged by its square has the wrong sign in nine runs of ten."""
    curves = prediction.curves
    for quantity in (each for each in runs.quantities if each.scale == "square" and each.name in curves):
        wrong = np.sign(runs[quantity.name]) * np.sign(curves[quantity.name].values) < 0
        if (flipped := (wrong.mean(axis=0) > 0.9) & is_bounded).any():
            step = int(runs.step[np.argmax(flipped)])
            message = f"At step {step:,}, the runs' {quantity.label} has the opposite sign to the prediction."
            return Departure(quantity.name, step, np.inf, message)
    return None


def _share_of_margin(findings: list[Finding]) -> float:
    """Return the largest share of its margin that any gap takes up."""
    return float(max(np.max(np.abs(each.estimates.value) / each.high_with_slack(), initial=0) for each in findings))


def _summary(findings: list[Finding], runs: Runs) -> str:
    """Return what an agreement says: which quantities were judged, and the objective's largest gap."""
    first = findings[0]
    objective = runs.quantities[-1]
    if not len(first.places):
        return ""
    judged = ", ".join(dict.fromkeys(array_name(each.quantity) for each in findings if len(each.places)))
    i = int(np.argmax(np.abs(first.estimates.value)))
    gap, margin = first.estimates.value[i], first.high_with_slack()[i]
    if objective.scale == "linear":
        largest, allowed = f"{gap / 2:+.2g}", f"±{margin / 2:.2g}"
    else:
        largest, allowed = f"{np.expm1(gap):+.2%}", f"{np.expm1(-margin):+.1%} to {np.expm1(margin):+.1%}"
    return (
        f"The mean of {runs.trials:,} runs follows the prediction in {judged}, at all {len(first.places):,} steps "
        f"judged. The largest gap in the {objective.label} is {largest}, at {first.where(i)}, where {allowed} is "
        f"allowed. No quantity uses more than {_share_of_margin(findings):.0%} of its margin."
    )


def _notes(prediction: Prediction, runs: Runs, findings: list[Finding], is_above_rounding: Array) -> list[str]:
    """Return the setting and the theory's caveats, and say what has not been judged."""
    curves, theory, _ = prediction
    notes = [f"Setting: {theory.setting}.", *theory.caveats()]
    judged = {array_name(finding.quantity) for finding in findings}
    named = dict.fromkeys([*(each.name for each in theory.problem.quantities), *map(array_name, names_in(curves))])
    if left_out := [name for name in named if name not in judged]:
        notes.append(f"Not judged, since the theory and the runs do not both hold them: {', '.join(left_out)}.")
    if len(runs.step) <= theory.steps:
        notes.append(f"The runs are judged at {len(runs.step):,} of their steps.")
    if not is_above_rounding[1:].all():
        notes.append(
            f"Steps where the {runs.quantities[-1].label} is below {theory.rounding_floor:.0e} are drawn but not "
            "judged, because rounding governs them."
        )
    if any(np.any(finding.slack) for finding in findings):
        notes.append("The margin for an agreement is widened to what so few runs can resolve.")
    return notes


def _margin_panel(finding: Finding, quantity: Quantity) -> Panel:
    """Return the figure of a gap, with its 95% interval, inside its margin."""
    bars = finding.estimates.error_bars()
    margin = finding.high_with_slack()
    series = [
        Series("band", "margin", finding.places, low=-margin, high=margin, group=-1),
        Series("band", "95% interval", finding.places, low=bars["low"], high=bars["high"]),
        Series("line", "measured", finding.places, bars["y"]),
    ]
    ylabel = "2(mean − prediction)/norm" if quantity.scale == "linear" else "ln(mean / predicted mean)"
    return Panel("gap against the margin", "step", ylabel, series)
