"""The evidence on whether a recursion tracks some runs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from itercast.model import Quantity, Setting
from itercast.predictions import predict
from itercast.predictions.theory import NEVER, AnyTheory, Curves, Expectation, has_theory, theory_of
from itercast.results import Panel, Series
from itercast.results.curves import summary_of
from itercast.results.panels import curve_panel
from itercast.support.checks import Array
from itercast.validate.evidence import Evidence, Finding
from itercast.validate.lab import Runs, judged_steps
from itercast.validate.margins import Margins, sharp_margins
from itercast.validate.statistics import Estimates, lognormal_relative_error, mean_of
from itercast.validate.verdict import Departure

_WIDEST_MARGIN = 2.0  # beyond this, the default margin cannot support an agreement
_MOST_BAND_STEPS = 10**5


class Prediction(NamedTuple):
    """At the steps that are judged."""

    curves: xr.Dataset
    theory: AnyTheory  # whose margins apply
    expectation: Expectation | None


class _Unregistered(AnyTheory):
    """Stands behind a user's curve for a setting that has no theory."""

    def curves(self, stop: Array = NEVER) -> Curves:
        return {}


def predicted(setting: Setting, step: Array | None = None, curves: xr.Dataset | None = None) -> Prediction:
    """By default the theory's own curves, with their band unless that would be slow."""
    step = judged_steps(setting) if step is None else step
    theory = theory_of(setting) if curves is None or has_theory(setting) else _Unregistered(setting)
    if curves is None:
        curves = predict(*setting, band=0.9 if theory.has_quick_band and setting.steps <= _MOST_BAND_STEPS else None)
    return Prediction(curves.isel(step=step).assign_coords(step=step), theory, theory.expectation(step))


def tracking(
    prediction: Prediction, runs: Runs, margin: float | None = None, gaussian: bool = True, resolvable: bool = False
) -> Evidence:
    """The offset of the mean is known for `gaussian` rows alone, so others get the margin that the theory declares.

    With `resolvable`, for runs that cannot be added to, an agreement gets the margin that so many can resolve.
    """
    curves, theory, _ = prediction
    floor = theory.rounding_floor
    level = theory.setting.divergence_level
    bounded = np.logical_and.accumulate(curves["sq_error"].values <= level)
    margins = _margins(prediction, runs, margin, gaussian, resolvable)
    offsets = _offsets(prediction)

    findings = []
    resolved = np.ones(len(bounded), dtype=bool)
    *others, error = enumerate(theory.problem.quantities)
    for index, quantity in (error, *others):
        if quantity.name not in curves or quantity not in runs.quantities:
            continue
        measure, gap, visible = _gap(quantity, curves[quantity.name].values, offsets[index], runs, floor)
        if quantity.name == "sq_error" and "sq_error_geometric" in curves:
            logs = np.log(np.clip([curves["sq_error_geometric"].values, *runs.sq_error], floor, 1e300))
            measure = "ln(geometric mean of the squared error / prediction)"
            gap = mean_of(logs[1:]) - logs[0]
        if quantity.name == "sq_error":
            resolved = visible
        at = visible & resolved & bounded & (runs.step > 0)
        allowed = margins.allowed[index, at]
        slack = margins.slack[index, at]
        findings.append(Finding(measure, runs.step[at], gap[at], -allowed, allowed, quantity.name, slack=slack))

    def panels() -> list[Panel]:
        data = summary_of(runs.dataset())
        drawn = [curve_panel(finding.quantity, data, curves) for finding in findings]
        return [drawn[0], _margin_panel(findings[0]), *drawn[1:]]

    notes = [f"Setting: {theory.setting}.", *theory.caveats(), *_notes(theory.steps, resolved, floor)]
    if margins.slack.any():
        notes.append("The margin for an agreement is widened to what so few runs can resolve.")
    doubt, refuted = _divergence(runs, bounded, level)
    if not doubt and margin is None and (theory.too_small() or np.max(findings[0].high, initial=0) > _WIDEST_MARGIN):
        where = theory.too_small() or "for a descent this long"
        doubt = f"{where} the default margin is too wide to mean anything, so raise d or give a margin"
    return Evidence(findings, _summary(findings, len(runs.diverged)), panels, notes, doubt, refuted)


def all_tracking(parts: Mapping[str, Evidence], preposition: str, opening: str) -> Evidence:
    """The evidence of several settings as one. Each is named by its key, and the summary begins with `opening`."""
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


def _share_of_margin(findings: list[Finding]) -> float:
    return float(max(np.max(np.abs(each.estimates.value) / each.high_with_slack(), initial=0) for each in findings))


def _margins(prediction: Prediction, runs: Runs, margin: float | None, gaussian: bool, resolvable: bool) -> Margins:
    curves, theory, expectation = prediction
    zeros = np.zeros((len(theory.problem.quantities), len(runs.step)))
    if margin is not None:
        return Margins(zeros + margin, zeros)
    own, seen = (
        _descent(errors, theory.rounding_floor) for errors in (curves["sq_error"].values, runs.sq_error.mean(0))
    )
    declared = zeros + theory.margins(runs.step, np.fmin(own, seen + 1))  # a curve cannot widen it by falling too far
    if expectation is None or not gaussian:
        return Margins(declared, zeros)
    return sharp_margins(expectation, declared, len(runs.diverged) if resolvable else None)


def _offsets(prediction: Prediction) -> Array:
    """Curves may say where the mean of the squared error lies. Otherwise they are for large d."""
    curves, theory, expectation = prediction
    shape = len(theory.problem.quantities), curves.sizes["step"]
    offsets = expectation.offset.copy() if expectation else np.zeros(shape)
    if "sq_error_mean" in curves:
        with np.errstate(all="ignore"):
            own = np.log(curves["sq_error_mean"].values / curves["sq_error"].values)
        holds = expectation.scatter[-1] < 2 if expectation else True
        offsets[-1] = np.where(np.isfinite(own) & holds, own, 0)
    return offsets


def _descent(errors: Array, floor: float) -> Array:
    """The e-foldings fallen so far."""
    return np.cumsum(np.fmax(-np.diff(np.log(np.maximum(errors, floor)), prepend=-np.inf), 0))


@np.errstate(all="ignore")  # a norm is 0 at a start from zero, and runs may have overflowed
def _gap(quantity: Quantity, curve: Array, offset: Array, runs: Runs, floor: float) -> tuple[str, Estimates, Array]:
    """A quantity's gap from the prediction, on its scale, and the steps where it stands above rounding."""
    values = runs[quantity.name]
    label = quantity.label
    norm2 = np.mean(sum(runs[name] ** 2 for name in quantity.norm), axis=0) if quantity.norm else 1.0
    if quantity.scale == "linear":  # a length, where the others are squares: hence the 2
        gap = (mean_of(values) - curve) / (np.sqrt(norm2) / 2) - offset
        return f"2(mean {label} − prediction)/norm", gap, np.ones(len(curve), bool)
    if quantity.scale == "square":
        values = values**2
        curve = curve**2
        label += "²"
    curve = curve * np.exp(offset)
    mean = mean_of(values)
    floors = floor * norm2
    value = np.maximum(mean.value, floors)
    error = np.where(value < curve, np.fmax(mean.error, value * lognormal_relative_error(values)), mean.error)
    gap = (replace(mean, value=value, error=error) / np.maximum(curve, floors)).log()
    return f"ln(mean {label} / prediction)", gap, ~(np.maximum(mean.value, curve) <= floors)


def _summary(findings: list[Finding], trials: int) -> str:
    error = findings[0]
    if not len(error.places):
        return ""
    i = int(np.argmax(np.abs(error.estimates.value)))
    used = _share_of_margin(findings)
    gap = error.estimates.value[i]
    margin = error.high_with_slack()[i]
    return (
        f"The mean of {trials:,} runs follows the predicted mean at all {len(error.places):,} steps judged. The "
        f"squared error's largest gap is {np.expm1(gap):+.2%}, at {error.where(i)}, where {np.expm1(-margin):+.1%} to "
        f"{np.expm1(margin):+.1%} is allowed. No quantity uses more than {used:.0%} of its margin."
    )


def _divergence(runs: Runs, bounded: Array, level: float) -> tuple[str, Departure | None]:
    """A doubt if the prediction blows up, and a disagreement if only the runs do."""
    count = f"{runs.diverged.sum():,} of {len(runs.diverged):,} runs"
    if not bounded.all():
        step = runs.step[np.argmin(bounded)]
        return f"the prediction diverges by step {step:,}, as do {count}, so compare fewer steps or raise λ", None
    if not runs.diverged.any():
        return "", None
    seen = (runs.sq_error > level).any(axis=0)
    step = int(runs.step[np.argmax(seen)]) if seen.any() else None
    when = f", the first by step {step:,}," if step else ""
    return "", Departure("sq_error", step, np.inf, f"{count} diverged{when} and the prediction does not.")


def _notes(steps: int, resolved: Array, floor: float) -> list[str]:
    notes = []
    if len(resolved) <= steps:
        notes.append(f"The runs are judged at {len(resolved):,} of their steps.")
    if not resolved[1:].all():
        notes.append(f"Steps with a squared error below {floor:.0e} are drawn but not judged: rounding governs them.")
    return notes


def _margin_panel(finding: Finding) -> Panel:
    bars = finding.estimates.error_bars()
    margin = finding.high_with_slack()
    series = [
        Series("band", "margin", finding.places, low=-margin, high=margin, group=-1),
        Series("band", "95% interval", finding.places, low=bars["low"], high=bars["high"]),
        Series("line", "measured", finding.places, bars["y"]),
    ]
    return Panel("gap against the margin", "step", "ln(mean / predicted mean)", series)
