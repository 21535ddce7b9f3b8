"""Test anyone's recursion: is the gap to the runs a finite-size effect, or does it stay as d grows?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed

from itercast.model.checks import Array, number, probability, require_memory, whole
from itercast.model.curves import spaced_steps
from itercast.model.parallel import worker_count
from itercast.model.results import Panel, Series
from itercast.model.seeds import Rng, as_seed
from itercast.progress import track
from itercast.validate.evidence import ERROR_RATE, Evidence, Finding, decide, stages
from itercast.validate.statistics import Estimates, Tally
from itercast.validate.user_trials import Theory, Trial, Trials, predicted_curves
from itercast.validate.verdict import Departure, Verdict

_FAINT, _FAINT_MARGIN = 2, 0.15  # a prediction under 2 standard deviations of a run is judged to 0.15 of one
_MISFIT = 1e-3  # the level, over all cells together, at which a law of the gap is set aside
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
    labels = (
        [f"quantity {i}" for i in range(curves.shape[2])] if names is None else [str(name) for name in np.ravel(names)]
    )
    if len(labels) != curves.shape[2]:
        raise ValueError(f"names has {len(labels)} entries, but the theory has {curves.shape[2]} quantities")
    experiment = _Experiment(Trials(trial, curves[0].shape, seed), dims, workers, {})
    return decide(
        title,
        lambda n: _evidence(experiment.upto(n), curves, labels, margin, n == counts[-1]),
        counts,
        error_rate,
        seed,
    )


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
        results = Parallel(self.workers, return_as="generator")(delayed(self.trials)(*batch) for batch in batches)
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
    scatter = means.error[-1] * np.sqrt(n)
    faint = np.abs(curves[-1]) < _FAINT * scatter
    # Below this, rounding in the user's own arithmetic decides.
    rounding = 1e-13 * np.abs(curves).max(axis=(0, 1)) + 1e-150
    scale = np.maximum(np.where(faint, scatter * _FAINT_MARGIN / margin, np.abs(curves)), rounding / margin)
    gaps = (means - curves) / np.where(faint, scale[-1], scale)
    limit, rivals, fits = _extrapolate(gaps, sizes, ~faint & (curves != 0).all(axis=0), np.sign(curves), margin)

    steps = np.arange(curves.shape[1])
    findings = [
        Finding(
            f"the relative gap in {name} as d → ∞", steps, limit[:, i], -margin, margin, name, [x[:, i] for x in rivals]
        )
        for i, name in enumerate(names)
    ]
    seen = np.abs(gaps.value[:, ~faint]).max(axis=1, initial=0)
    summary = (
        f"The runs tend to the theory at all {len(steps):,} steps, judged by {n:,} trials at each size. The largest "
        "gap "
        f"is {seen[0]:.1%} at d = {sizes[0]:,.0f} and {seen[-1]:.1%} at d = {sizes[-1]:,.0f}. Carried on to d = ∞ it "
        "is at "
        f"most {np.abs(limit.value).max():.1%}, within the margin of {margin:.1%}."
    )
    notes = [
        f"At {faint.sum():,} of {faint.size:,} points the prediction is under {_FAINT} standard deviations of one run. "
        f"There the margin is {_FAINT_MARGIN} standard deviations."
    ] * bool(faint.any())
    refuted = None
    if experiment.infinite:
        d, trial, step, i = experiment.infinite
        refuted = Departure(
            names[i], step, np.inf, f"Trial {trial} at size {d} diverged: {names[i]} is infinite at step {step}."
        )
    constant = (scatter <= rounding) & (np.abs(curves[-1]) > 0) | (scatter == 0)
    if constant.all():
        findings = []  # one run, repeated, says nothing about the mean either way

    def panels() -> list[Panel]:
        return [
            panel
            for i, name in enumerate(names[:12])
            for panel in _panels(name, sizes, curves[-1, :, i], means[:, :, i], gaps[:, :, i], limit[:, i], margin)
        ]

    settings = {"sizes": experiment.sizes, "margin": margin}
    return Evidence(
        findings, summary, panels, notes, _doubt(constant, scatter == 0, fits, names, last), refuted, settings
    )


def _extrapolate(
    gaps: Estimates, sizes: Array, relative: Array, sign: Array, margin: float
) -> tuple[Estimates, list[Estimates], Array]:
    """The gap at d = ∞ under the first law that fits the sizes, the same under its rivals, and whether any law fits.

    The laws are a + b/d for the logarithm of the ratio, then a + b/d, a + b/√d and a + b/d² for the gap itself.
    """
    logs = ((gaps / sign) - (-1.0)).log()
    usable = relative & np.isfinite(logs.value).all(axis=0)
    logs = _where(usable, logs / np.where(usable, sign, 1), gaps)
    limits, fits = [], []
    for data, power in ((logs, 1), (gaps, 1), (gaps, 0.5), (gaps, 2)):
        root = np.sqrt(sizes / sizes[0])  # a run's variance usually falls as 1/d, so this weights the sizes
        design = np.column_stack([np.ones_like(sizes), (sizes[0] / sizes) ** power])
        solve = np.linalg.pinv(design * root[:, None]) * root
        residuals = Estimates.stack([data.combine(row) for row in np.eye(len(sizes)) - design @ solve])
        slack = residuals.reach(_MISFIT / (2 * residuals.value.size)) + margin / 20
        limits.append(data.combine(solve[0]))
        fits.append((np.abs(residuals.value) <= slack).all(axis=0))
    chosen, any_fits = limits[0], np.array(np.any(fits, axis=0))
    for limit, fit in reversed(list(zip(limits, fits, strict=True))):
        chosen = _where(np.asarray(fit), limit, chosen)
    return (
        chosen,
        [_where(np.asarray(fit | ~any_fits), limit, chosen) for limit, fit in zip(limits, fits, strict=True)],
        any_fits,
    )


def _where(mask: Array, a: Estimates, b: Estimates) -> Estimates:
    return Estimates(np.where(mask, a.value, b.value), np.where(mask, a.error, b.error), np.where(mask, a.dof, b.dof))


def _doubt(constant: Array, frozen: Array, fits: Array, names: list[str], last: bool) -> str:
    if constant.all():
        return "every trial returned the same numbers, so draw all randomness from the rng that trial is given"
    if not fits.all():
        step, i = np.argwhere(~fits)[0]
        return (
            f"the gap in {names[i]} at step {step} does not shrink in any regular way over these sizes, so use larger "
            "ones"
        )
    # A quantity that has never varied may yet do so rarely, and only the whole budget bounds how rarely.
    return "some quantities have not varied" if frozen[1:].any() and not last else ""


def _panels(
    name: str, sizes: Array, curve: Array, means: Estimates, gaps: Estimates, limit: Estimates, margin: float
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
