"""Test anyone's recursion: is the gap to the runs a finite-size effect, or does it stay as d grows?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from joblib import delayed

from itercast.model.checks import Array, number, probability, require_memory, whole
from itercast.model.curves import spaced_steps
from itercast.model.parallel import in_processes, worker_count
from itercast.model.results import Panel, Series
from itercast.model.seeds import Rng, as_seed
from itercast.progress import track
from itercast.validate.decision import ERROR_RATE, decide, stages
from itercast.validate.evidence import Evidence, Finding
from itercast.validate.extrapolation import Limit, extrapolate
from itercast.validate.statistics import Estimates, Tally
from itercast.validate.user_trials import Theory, Trial, Trials, predicted_curves
from itercast.validate.verdict import Departure, Verdict

_FAINT, _FAINT_MARGIN = 2, 0.15  # a prediction under 2 standard deviations of a run is judged to 0.15 of one
_ROUNDING = 1e-14
_LEAD = 4  # in χ², before 1/d is trusted over a law that would give the other verdict
_BATCH = 128


def check_theory(
    theory: Theory,
    trial: Trial,
    sizes: Sequence[int] = (50, 100, 200),
    *,
    rng: Rng = None,
    names: Sequence[str] | None = None,
    margin: float = 0.025,
    max_trials: int = 16_384,
    error_rate: float = ERROR_RATE,
    workers: int | None = 1,
    title: str = "The theory against the runs",
) -> Verdict:
    """Test that the mean of the runs tends to the theory as d grows.

    `theory(d)` and `trial(d, rng)` each return an array of shape (steps + 1, quantities). At each step and for each
    quantity, the gap is extrapolated from `sizes` to d = ∞ and must lie within `margin` of the prediction's size.

    names: of the quantities.
    max_trials: at each size. They double from 128 until the verdict is decided.
    workers: processes to run trials in. Their number never changes the result.
    """
    dims = sorted({whole("each size", d, 1) for d in np.ravel(sizes)})
    if len(dims) < 2 or dims[-1] < 2 * dims[0]:
        raise ValueError(f"sizes must span a factor of 2 or more, to show whether the gap shrinks, got {sizes}")
    margin, error_rate = number("margin", margin, 1e-9, 1), probability("error_rate", error_rate)
    counts, seed, workers = stages(_BATCH, whole("max_trials", max_trials, 32)), as_seed(rng), worker_count(workers)
    curves = predicted_curves(theory, dims)
    require_memory(6.0 * _BATCH * workers * curves[0].size, f"trials of shape {curves[0].shape}", "return fewer steps")
    labels = [f"quantity {i}" for i in range(curves.shape[2])] if names is None else [*map(str, np.ravel(names))]
    if len(labels) != curves.shape[2]:
        raise ValueError(f"names has {len(labels)} entries, but the theory has {curves.shape[2]} quantities")
    experiment = _Experiment(Trials(trial, curves[0].shape, seed), dims, workers, {})

    def look(n: int) -> Evidence:
        return _evidence(experiment.upto(n), curves, labels, margin, last=n == counts[-1])

    return decide(title, look, counts, error_rate, seed)


@dataclass
class _Experiment:
    trials: Trials
    sizes: list[int]
    workers: int
    tallies: dict[int, Tally]
    count: int = 0
    infinite: tuple[int, int, int, int] | None = None  # the first size, trial, step and quantity that was

    def upto(self, n: int) -> "_Experiment":
        batches = [(d, range(i, min(i + _BATCH, n))) for d in self.sizes for i in range(self.count, n, _BATCH)]
        results = in_processes(self.workers, (delayed(self.trials)(*batch) for batch in batches))
        for (d, numbers), samples in zip(batches, track(results, len(batches), "Running trials"), strict=True):
            if self.infinite is None and np.isinf(samples).any():
                row, step, quantity = map(int, np.argwhere(np.isinf(samples))[0])
                self.infinite = d, numbers[row], step, quantity
            if d in self.tallies:
                self.tallies[d].add(samples)
            else:
                self.tallies[d] = Tally(samples)
        self.count = n
        return self


def _evidence(experiment: _Experiment, curves: Array, names: list[str], margin: float, last: bool) -> Evidence:
    sizes, n = np.array(experiment.sizes, dtype=float), experiment.count
    means = Estimates.stack([tally.mean() for tally in experiment.tallies.values()])
    scatter, size = means.error[-1] * np.sqrt(n), np.abs(curves)
    rounding = _ROUNDING * np.maximum.accumulate(size.max(axis=0)) + 1e-150  # in the user's own arithmetic
    usual = np.fmin(scatter, experiment.tallies[experiment.sizes[-1]].bulk / 2)  # heavy tails must not widen a margin
    faint, rounded = size[-1] < _FAINT * usual, margin * size[-1] < rounding
    scale = np.maximum(np.where(faint, usual * _FAINT_MARGIN / margin, size), rounding / margin)
    gaps = (means - curves) / scale
    limit = extrapolate(gaps, sizes, np.sign(curves) * ~(faint | rounded), margin)

    steps, findings = np.arange(curves.shape[1]), []
    for i, name in enumerate(names):
        # Where no law fits, the limit is unknown, which is neither inside the margin nor outside.
        gap = replace(limit.gap[:, i], error=np.where(limit.fits[:, i], limit.gap.error[:, i], np.inf))
        rivals = [rival[:, i] for rival in limit.rivals]
        findings.append(Finding(f"the relative gap in {name} as d → ∞", steps, gap, -margin, margin, name, rivals))
    seen = np.abs(gaps.value[:, ~faint]).max(axis=1, initial=0)
    summary = (
        f"The runs tend to the theory at all {len(steps):,} steps, judged by {n:,} trials at each size. The largest "
        f"gap is {seen[0]:.1%} at d = {sizes[0]:,.0f} and {seen[-1]:.1%} at d = {sizes[-1]:,.0f}. Carried on to d = ∞ "
        f"it is at most {np.abs(limit.gap.value).max():.1%}, within the margin of {margin:.1%}."
    )
    tiny = rounded & (size[-1] > 0)
    caveats = {
        f"under {_FAINT} standard deviations of one run, so the margin is {_FAINT_MARGIN} of one": faint,
        f"so small that only a gap above {_ROUNDING:g} of its earlier size would show": tiny & ~faint,
    }
    notes = [
        f"At {at.sum():,} of {at.size:,} points the prediction is {words}." for words, at in caveats.items() if at.any()
    ]
    if last and limit.lead < _LEAD:
        notes.append("The sizes cannot show how the gap shrinks, so this takes it to be as 1/d.")
    refuted = None
    if experiment.infinite:
        d, trial, step, i = experiment.infinite
        message = f"Trial {trial} at size {d} diverged: {names[i]} is infinite at step {step}."
        refuted = Departure(names[i], step, np.inf, message)

    def panels() -> list[Panel]:
        parts = (
            (name, curves[-1, :, i], means[:, :, i], gaps[:, :, i], limit.gap[:, i])
            for i, name in enumerate(names[:12])
        )
        return [panel for part in parts for panel in _panels(*part, sizes, margin)]

    frozen = scatter <= rounding
    findings = [] if frozen.all() else findings  # one run, repeated, says nothing about the mean either way
    doubt = _doubt(frozen, frozen & ~tiny, limit, names, last)
    return Evidence(findings, summary, panels, notes, doubt, refuted, {"sizes": experiment.sizes, "margin": margin})


def _doubt(frozen: Array, unvaried: Array, limit: Limit, names: list[str], last: bool) -> str:
    if frozen.all():
        return "every trial returned the same numbers, so draw all randomness from the rng that trial is given"
    if not limit.fits.all():
        step, i = np.argwhere(~limit.fits)[0]
        return f"the gap in {names[i]} at step {step} shrinks in no regular way over these sizes, so use larger ones"
    if limit.lead < (-1 if last else _LEAD):
        return (
            "the gap may be shrinking otherwise than as 1/d, towards a limit outside the margin, so add a larger size"
        )
    # A quantity that has never varied may yet do so rarely, and only the whole budget bounds how rarely.
    return "some quantities have not varied" if unvaried[1:].any() and not last else ""


def _panels(
    name: str, curve: Array, means: Estimates, gaps: Estimates, limit: Estimates, sizes: Array, margin: float
) -> list[Panel]:
    step = spaced_steps(len(curve) - 1, 400)
    bars, each = limit[step].bars(), list(enumerate(f"d = {d:,.0f}" for d in sizes))
    runs = [Series("line", f"mean at {label}", step, means.value[i, step], group=i) for i, label in each]
    wide = curve.min() > 0 and curve.max() > 20 * curve.min()
    shrinking = [
        Series("band", "margin", step, low=np.full(len(step), -margin), high=np.full(len(step), margin), group=-1),
        *(Series("line", label, step, gaps.value[i, step], group=i) for i, label in each),
        Series("points", "d → ∞, with 95% interval", step, **bars, group=-1),
    ]
    return [
        Panel(name, "step", name, [*runs, Series("guide", "theory", step, curve[step], group=-1)], "y" if wide else ""),
        Panel(f"gap in {name}", "step", "relative gap", shrinking),
    ]
