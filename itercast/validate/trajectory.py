"""The evidence on whether a recursion tracks some runs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from itercast.model import Method
from itercast.model.checks import Array
from itercast.model.curves import QUANTITIES, divergence_level, summary_of
from itercast.model.panels import LABELS, curve_panel
from itercast.model.results import Panel, Series
from itercast.predictions import predict
from itercast.validate.evidence import Evidence, Finding
from itercast.validate.expectation import MOST_BAND_STEPS, Expectation, expectation_of, offsets_for
from itercast.validate.lab import Runs, Setting
from itercast.validate.statistics import Estimates, mean_of
from itercast.validate.verdict import Departure

_LEAST_D, _WIDEST_MARGIN = 20, 2.0  # beyond these, the default margin cannot support an agreement
_EPS = float(np.finfo(float).eps)


class Prediction(NamedTuple):
    """At the steps that are judged."""

    theory: xr.Dataset
    expectation: Expectation  # by the built-in theory


def predicted(setting: Setting, step: Array | None = None, theory: xr.Dataset | None = None) -> Prediction:
    """By default the recursion, with its band unless that would be slow."""
    step = setting.kept if step is None else step
    if theory is None:
        theory = predict(*setting, band=0.9 if setting.steps <= MOST_BAND_STEPS else None)
    return Prediction(theory.isel(step=step).assign_coords(step=step), expectation_of(setting, step))


def rounding_floor(method: Method, steps: int) -> float:
    """The squared error below which rounding, and no longer the method, shapes a curve."""
    return float(100 * (_EPS * max(method.schedule(steps).max(initial=0), 1)) ** 2)


def tracking(
    setting: Setting,
    prediction: Prediction,
    runs: Runs,
    margin: float | None = None,
    gaussian: bool = True,
    resolvable: bool = False,
) -> Evidence:
    """The offset of the mean is known for `gaussian` rows alone, so others get a margin that is wide enough for any.

    With `resolvable`, for runs that cannot be added to, an agreement gets the margin that so many can resolve.
    """
    theory, expectation = prediction
    floor, level = rounding_floor(setting.method, setting.steps), divergence_level(setting.problem, setting.start)
    curve, smaller = theory["sq_error"].values, setting.problem.d_min
    bounded = np.logical_and.accumulate(curve <= level)
    # A theory cannot widen its own margin by falling further than the runs do.
    descent = np.fmin(_descent(curve, floor), _descent(runs.sq_error.mean(axis=0), floor) + 1)
    wide = 0.02 + (4 + 3 * descent) / smaller
    margins = np.minimum(wide, expectation.margin() if gaussian else np.full(expectation.offset.shape, np.inf))
    slack = np.minimum(wide, expectation.margin(len(runs.diverged) if resolvable else None)) - margins
    if margin is not None:
        margins[:] = margin
    slack = slack.clip(0) if margin is None else np.zeros(margins.shape)
    offsets = offsets_for(theory, expectation)

    findings, resolved = [], np.ones(len(curve), dtype=bool)
    for name in (name for name in LABELS if name in theory and name in runs.names):
        index = QUANTITIES.index(name)
        measure, gap, visible = _gap(name, theory, offsets[index], runs, floor)
        resolved = visible if name == "sq_error" else resolved
        judged = visible & resolved & bounded & (runs.step > 0)
        gaps, allowed = gap[judged], margins[index, judged]
        findings.append(Finding(measure, runs.step[judged], gaps, -allowed, allowed, name, slack=slack[index, judged]))

    def panels() -> list[Panel]:
        data = summary_of(runs.dataset())
        drawn = [curve_panel(finding.quantity, data, theory) for finding in findings]
        return [drawn[0], _margin_panel(findings[0]), *drawn[1:]]

    notes = [f"Setting: {setting}.", *_notes(setting, resolved, floor)]
    if slack.any():
        notes.append("The margin for an agreement is widened to what so few runs can resolve.")
    doubt, refuted = _divergence(runs, bounded, level)
    if not doubt and margin is None and (smaller < _LEAST_D or np.max(findings[0].high, initial=0) > _WIDEST_MARGIN):
        doubt = f"at d = {smaller} the default margin is too wide to mean anything, so raise d or give a margin"
    return Evidence(findings, _summary(findings, len(runs.diverged)), panels, notes, doubt, refuted)


def _descent(errors: Array, floor: float) -> Array:
    """The e-foldings fallen so far."""
    return np.cumsum(np.fmax(-np.diff(np.log(np.maximum(errors, floor)), prepend=-np.inf), 0))


def _gap(name: str, theory: xr.Dataset, offset: Array, runs: Runs, floor: float) -> tuple[str, Estimates, Array]:
    """A quantity's gap from the prediction, on the margin's scale, and the steps where it stands above rounding."""
    index = QUANTITIES.index(name)
    values, curve, label = runs.values[index], theory[name].values, LABELS[name]
    side = 0 if name in ("alpha", "beta") else 2
    norm2 = 1.0 if name == "sq_error" else np.mean(runs.values[side] ** 2 + runs.values[side + 1] ** 2, axis=0)
    if name.startswith("alpha"):  # a length, where the others are squares: hence the 2
        gap = (mean_of(values) - curve) / (np.sqrt(norm2) / 2) - offset
        return f"2(mean {label} − prediction)/norm", gap, np.ones(len(curve), bool)
    if name.startswith("beta"):
        values, curve, label = values**2, curve**2, f"{label}²"
    curve = curve * np.exp(offset)
    mean, floors = mean_of(values), floor * norm2
    gap = (replace(mean, value=np.maximum(mean.value, floors)) / np.maximum(curve, floors)).log()
    return f"ln(mean {label} / prediction)", gap, ~(np.maximum(mean.value, curve) <= floors)


def _summary(findings: list[Finding], trials: int) -> str:
    error = findings[0]
    if not len(error.places):
        return ""
    i = int(np.argmax(np.abs(error.estimates.value)))
    used = max(np.max(np.abs(each.estimates.value) / each.widest(), initial=0) for each in findings)
    gap, margin = error.estimates.value[i], error.widest()[i]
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


def _notes(setting: Setting, resolved: Array, floor: float) -> list[str]:
    notes = []
    if not setting.method.in_proven_range(setting.problem, setting.steps):
        notes.append("This setting lies outside the proven range.")
    if len(resolved) <= setting.steps:
        notes.append(f"The runs are judged at {len(resolved):,} of their steps.")
    if not resolved[1:].all():
        notes.append(f"Steps with a squared error below {floor:.0e} are drawn but not judged: rounding governs them.")
    return notes


def _margin_panel(finding: Finding) -> Panel:
    bars, margin = finding.estimates.bars(), finding.widest()
    series = [
        Series("band", "margin", finding.places, low=-margin, high=margin, group=-1),
        Series("band", "95% interval", finding.places, low=bars["low"], high=bars["high"]),
        Series("line", "measured", finding.places, bars["y"]),
    ]
    return Panel("gap against the margin", "step", "ln(mean / predicted mean)", series)
