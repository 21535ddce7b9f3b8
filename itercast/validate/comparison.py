"""One setting: the prediction against as many runs as it takes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from itercast.model import AbstractProblem, Method, Setting, checked_setting
from itercast.predictions.theory import has_theory, theory_of
from itercast.results.curves import names_in, summary_of
from itercast.simulate import Design
from itercast.simulate.runs import drawn_from, seconds_per_trial
from itercast.support.checks import number, probability, require_memory, whole
from itercast.support.seeds import Rng, as_seed
from itercast.validate.decision import ERROR_RATE, decide, stages
from itercast.validate.evidence import Evidence
from itercast.validate.lab import Lab, Runs, judged_steps
from itercast.validate.repeats import REPEATED, has_repeats
from itercast.validate.stored import settings_note, stored_runs
from itercast.validate.trajectory import predicted, tracking
from itercast.validate.verdict import Verdict

FIRST_TRIALS = 128
MOST_TRIALS = 16_384
_BUDGET_SECONDS = 30


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Verdict):
    """A verdict, with the two things compared, at the steps where they were compared."""

    theory: xr.Dataset
    runs: xr.Dataset

    def curves(self) -> xr.Dataset:
        """The prediction beside the runs' mean, median and 5% and 95% points, all over `step`."""
        summary = summary_of(self.runs)
        columns = {
            f"{name}_runs_{each}": summary[name].sel(statistic=each, drop=True)
            for name in names_in(summary)
            for each in summary["statistic"].values
        }
        return self.theory.assign(columns)


def compare(
    problem: AbstractProblem,
    method: Method,
    start: Any,
    steps: int,
    *,
    rng: Rng = None,
    theory: xr.Dataset | None = None,
    runs: xr.Dataset | ArrayLike | None = None,
    margin: float | None = None,
    trials: int | None = None,
    max_trials: int | None = None,
    error_rate: float = ERROR_RATE,
    engine: str = "auto",
    design: Design | str = "gaussian",
    shuffle: bool = False,
    workers: int | None = None,
) -> Comparison:
    """Test that the mean of the runs stays within a margin of its prediction, at every step and in every quantity.

    problem, method, start, steps: the setting. A start of None is the problem's usual one.
    rng: a seed or a NumPy generator. By default a fresh seed, which the result records.
    theory: a curve to test in place of the method's own, as `predict` returns it. It may hold only some quantities.
        Unless it has `sq_error_mean`, it is a curve for large d, and gets the built-in theory's offset of the mean.
    runs: your own, in place of simulated ones: a Dataset as `simulate` returns it, which may hold only `sq_error`, or
        an array of squared errors of shape (trials, steps + 1).
    margin: the allowed |ln(mean / predicted mean)|. By default the theory's own, which for rank-one sensing on white
        features is about an eighth of one run's scatter.
    trials: run exactly this many. By default they double from 128 until the verdict is decided.
    max_trials: stop there. By default 16,384, or about half a minute of one core's work if that is less.
    error_rate: bounds the chance of a false "agrees", and that of a false "disagrees".
    engine, design, shuffle, workers: as for `simulate`.

    Returns a `Verdict`, which also holds the `theory` and the `runs`.

    >>> from itercast import Problem, ProxLinear, State
    >>> print(compare(Problem(200, 0.1), ProxLinear(32, 10), State.from_overlap(0.9), 20, rng=0).status)
    agrees
    """
    setting = checked_setting(problem, method, start, steps)
    drawn = drawn_from(setting, "gaussian", shuffle)
    whole("steps", setting.steps, 1)
    margin = None if margin is None else number("margin", margin, 1e-9, 100)
    error_rate = probability("error_rate", error_rate)
    if theory is None:
        if reason := theory_of(setting).too_long():  # This or a missing theory is refused before any run.
            raise ValueError(reason)
    else:
        _check_theory(theory, setting)
    lab = Lab(as_seed(rng), workers)
    stored = None if runs is None else stored_runs(runs, setting)
    if stored:
        counts = [len(stored.diverged)]
    else:
        affordable = _BUDGET_SECONDS / seconds_per_trial(drawn, engine, design)
        counts = _trial_counts(trials, max_trials, affordable)
        require_memory(15.0 * counts[-1] * len(judged_steps(setting)), f"{counts[-1]:,} trials", "run fewer")

    def first(n: int) -> Runs:
        return stored or lab.runs(drawn, n, engine=engine, design=design)

    step = first(counts[0]).step  # before the prediction, so that what the engine refuses is refused at once
    prediction = predicted(drawn if has_theory(drawn) else setting, step, theory)
    gaussian = design in ("gaussian", Design())

    def look(n: int) -> Evidence:
        evidence = tracking(prediction, first(n), margin, gaussian, resolvable=n == counts[-1])
        return replace(evidence, findings=[], doubt=REPEATED) if stored and has_repeats(stored.sq_error) else evidence

    verdict = decide("The recursion against the runs", look, counts, error_rate, lab.seed)
    used = {"margin": margin or "default", "engine": ", ".join(sorted(lab.engines)) or None, "design": str(design)}
    notes = [*verdict.notes, *settings_note(runs, setting)]
    verdict = replace(verdict, notes=notes, settings={**drawn.description(), **used, **verdict.settings})
    return Comparison(**vars(verdict), theory=prediction.curves, runs=first(verdict.trials).dataset())


def _trial_counts(trials: int | None, max_trials: int | None, affordable: float) -> list[int]:
    if trials is not None:
        return [whole("trials", trials, 32)]
    most = int(np.clip(affordable, 64, MOST_TRIALS)) if max_trials is None else whole("max_trials", max_trials, 32)
    return stages(FIRST_TRIALS, most)


def _check_theory(theory: Any, setting: Setting) -> None:
    if not isinstance(theory, xr.Dataset) or "sq_error" not in theory or theory["sq_error"].dims != ("step",):
        raise ValueError("theory must be an xarray Dataset with sq_error over step, as predict returns")
    if theory.sizes["step"] != setting.steps + 1:
        raise ValueError(
            f"theory has {theory.sizes['step']:,} steps, but 0 to {setting.steps:,} makes {setting.steps + 1:,}"
        )
    at_start = setting.problem.at_start(setting.start)
    for quantity in (each for each in setting.problem.quantities if each.name in theory):
        name = quantity.name
        values = theory[name].values
        first = at_start[name]
        begins_there = setting.problem.is_random(setting.start) or np.isclose(values.flat[0], first, rtol=1e-3)
        if theory[name].dims != ("step",) or not begins_there:
            raise ValueError(
                f"theory's {name} must be over step and begin at the start's {first:.6g}, got {values.flat[0]:.6g}"
            )
        undefined = np.isnan(values) & ~np.isinf(theory["sq_error"].values)
        if quantity.scale != "linear":
            undefined |= values < 0
        if undefined.any():
            raise ValueError(f"theory's {name} is {values[undefined][0]:.3g} at step {np.argmax(undefined):,}")
