"""Compare the prediction for one setting with as many runs as it takes to decide."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from itercast.model import AbstractProblem, Method, Setting, checked_setting
from itercast.model.entries import Entries
from itercast.model.problem import Start
from itercast.predictions.theory import has_theory, theory_of
from itercast.problems.designs import Design
from itercast.results.curves import names_in, summary_of
from itercast.simulate.runs import drawn_from, seconds_per_trial
from itercast.support.checks import checked_int, number, probability, require_memory
from itercast.support.seeds import Rng, as_seed
from itercast.validate.decision import ERROR_RATE, decide, stages
from itercast.validate.evidence import Evidence
from itercast.validate.lab import Lab, Runs, judged_steps
from itercast.validate.prediction import check_given_curves, predicted
from itercast.validate.repeats import REPEATED, has_repeats
from itercast.validate.sizes import SizeComparison, Sizes, settings_at
from itercast.validate.stored import settings_note, stored_runs
from itercast.validate.theory import MARGIN
from itercast.validate.trajectory import tracking, with_small_size_advice
from itercast.validate.verdict import Verdict

FIRST_TRIALS = 128
MOST_TRIALS = 16_384
_BUDGET_SECONDS = 30
_SHUFFLED = "The runs go through shuffled epochs, while the theory is for batches that are drawn with replacement."


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Verdict):
    """A verdict that also holds the prediction and the runs, at the steps where they were compared."""

    theory: xr.Dataset
    runs: xr.Dataset

    def curves(self) -> xr.Dataset:
        """Return the prediction beside the runs' mean and quantiles, all over `step`."""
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
    start: Start,
    steps: int,
    *,
    rng: Rng = None,
    theory: xr.Dataset | None = None,
    runs: xr.Dataset | ArrayLike | None = None,
    sizes: Sizes | None = None,
    exponent: float | None = None,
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
    theory: curves to test in place of the method's own, as `predict` returns them. They must hold the objective.
        Without its mean, such as `sq_error_mean`, they are for large d, and get the built-in theory's offset.
    runs: your own, in place of simulated ones: a Dataset as `simulate` returns it, which may hold only the objective,
        or an array of the objective's values with shape (trials, steps + 1).
    sizes: values of d, to test the theory in the limit d → ∞ as `check_theory` does. The batch size, d̃ and n keep
        their ratios to d. A batch of one sample stays so, while the steps grow as d and the learning rate falls as
        1/d. For any other scaling, map each d to its changes, as in {100: {"m": 10}, 400: {"m": 20, "steps": 200}}.
    exponent: with `sizes`, the gap falls as d^−exponent, if you know that.
    margin: the allowed |ln(mean / predicted mean)|. By default the theory's own, or with `sizes` 2.5% in the limit.
    trials: run exactly this many. By default they double from 128 until the verdict is decided.
    max_trials: stop there. By default 16,384, or about half a minute of one core's work if that is less.
    error_rate: bounds the chance of a false "agrees", and that of a false "disagrees".
    engine, design, shuffle, workers: as for `simulate`.

    Returns a `Verdict`, which also holds the `theory` and the `runs`. With `sizes`, those are of the largest size.

    >>> from itercast import Problem, ProxLinear, State
    >>> print(compare(Problem(200, 0.1), ProxLinear(32, 10), State.from_overlap(0.9), 20, rng=0).status)
    agrees
    """
    setting = checked_setting(problem, method, start, steps)
    drawn = drawn_from(setting, "gaussian", shuffle)
    checked_int("steps", setting.steps, 1)
    margin = None if margin is None else number("margin", margin, 1e-9, 100)
    error_rate = probability("error_rate", error_rate)
    max_trials = None if max_trials is None else checked_int("max_trials", max_trials, 32)
    lab = Lab(as_seed(rng), workers)
    if sizes is not None:
        if any(each is not None for each in (theory, runs, trials)):
            raise ValueError("sizes cannot be combined with theory, runs or trials: see check_theory and check_runs")
        across = SizeComparison(settings_at(sizes, drawn), lab, engine, design)
        return _in_the_limit(across, across.verdict(margin or MARGIN, exponent, max_trials, error_rate))
    if exponent is not None:
        raise ValueError("exponent says how the gap falls with d, so it needs sizes")

    predicted_setting = drawn if has_theory(drawn) else setting
    if theory is not None:
        check_given_curves(theory, setting)
    elif reason := theory_of(predicted_setting).too_long():  # This, or a missing theory, is refused before any run.
        raise ValueError(reason)
    stored = None if runs is None else stored_runs(runs, setting)
    counts = [stored.trials] if stored else _trial_counts(drawn, trials, max_trials, engine, design)

    def first_runs(n: int) -> Runs:
        return stored or lab.runs(drawn, n, engine=engine, design=design)

    step = first_runs(counts[0]).step  # This comes before the prediction, so that an engine's refusal comes at once.
    prediction = predicted(predicted_setting, step, theory)
    is_gaussian = design in ("gaussian", Design())

    def look(n: int) -> Evidence:
        evidence = tracking(prediction, first_runs(n), margin, is_gaussian, resolvable=n == counts[-1])
        return replace(evidence, findings=[], doubt=REPEATED) if stored and has_repeats(stored.objective) else evidence

    verdict = decide("The theory against the runs", look, counts, error_rate, lab.seed)
    verdict = with_small_size_advice(verdict, prediction)
    used = {"margin": margin or "default", "engine": ", ".join(sorted(lab.engines)) or None, "design": str(design)}
    notes = [*verdict.notes, *settings_note(runs, setting)]
    if theory is None and predicted_setting.problem.sampling != drawn.problem.sampling:
        notes.append(_SHUFFLED)
    verdict = replace(verdict, notes=notes, settings={**drawn.description(), **used, **verdict.settings})
    return Comparison(**vars(verdict), theory=prediction.curves, runs=first_runs(verdict.trials).dataset())


def _in_the_limit(across: SizeComparison, verdict: Verdict) -> Comparison:
    """Add to a verdict on several sizes the prediction and some runs of the largest."""
    d = across.largest
    setting = across.settings[d]
    count = min(FIRST_TRIALS, verdict.settings["trials"][-1])
    runs = across.lab.runs(setting, count, across.steps[d], across.engine, across.design)
    used = {"engine": ", ".join(sorted(across.lab.engines)), "design": str(across.design)}
    verdict = replace(verdict, settings={**setting.description(), **used, **verdict.settings})
    return Comparison(**vars(verdict), theory=across.predictions[d].curves, runs=runs.dataset())


def _trial_counts(
    setting: Setting, trials: int | None, max_trials: int | None, engine: str, design: Design | str
) -> list[int]:
    """Return the number of trials at each stage, or raise ValueError if the last would not fit in memory."""
    affordable = int(np.clip(_BUDGET_SECONDS / seconds_per_trial(setting, engine, design), 64, MOST_TRIALS))
    counts = stages(FIRST_TRIALS, max_trials or affordable) if trials is None else [checked_int("trials", trials, 32)]
    numbers_per_trial = 3.0 * Entries(setting.problem, setting.start).count * len(judged_steps(setting))
    require_memory(counts[-1] * numbers_per_trial, f"{counts[-1]:,} trials", "run fewer")
    return counts
