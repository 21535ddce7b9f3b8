"""Whether fewer epochs, or fewer steps of a larger batch, would do as well as a plan. Runs answer both."""

import math
from typing import NamedTuple

import numpy as np

from itercast.model import Method
from itercast.simulate.runs import seconds_per_trial
from itercast.support.checks import Array
from itercast.tune.forecasters import SEARCH_SEED, RunsForecaster, final_values_or_nan
from itercast.tune.goal import Goal
from itercast.tune.options import Option

_AS_WELL = 1.5  # A run does as well if it ends within this many times the goal's precision, which for a loss is 1%.
_PEAK_FACTORS = 0.8, 1.3, 2.1  # The plan's schedule is squeezed into the shorter run, and tried at these heights.
_STEPS_KEPT = 2 / 3  # Doubling the batch size saves steps if this share of them then does as well.
_MOST_WORK = 4.0  # A larger batch is tried only while its run uses at most this many times the plan's samples.
_MOST_SECONDS = 30.0  # Nothing is tried if one run takes longer, by formula, on one core.
_FEWEST_RUNS, _MOST_RUNS = 2, 6  # So many fresh runs check each claim, as their scatter requires.
_CHECK_SEED = SEARCH_SEED + 3


class _Run(NamedTuple):
    """A way to run the plan's method, and where its runs end on average."""

    method: Method
    steps: int
    rates: Array  # These are the learning rates, before those of short batches are lowered.
    value: float
    trials: int  # This many runs give that mean closely enough.


def savings_notes(goal: Goal, option: Option) -> list[str]:
    """Return the remarks on fewer epochs and on larger batches, for a plan whose budget is spent in shuffled epochs."""
    sampling = goal.problem.sampling
    method = option.method
    is_plain = goal.target is None and len(goal.scenarios) == 1 and method.has_schedule and method.batches == 1
    if not (sampling.shuffle and is_plain and math.isfinite(option.expected)):
        return []
    if seconds_per_trial(goal.scenarios[0].setting(method, option.steps)) > _MOST_SECONDS:
        return []
    rates = 1 / method.schedule(option.steps)
    if goal.schedule == "free":
        sizes = sampling.batch_sizes(method.m, np.arange(option.steps))
        rates = rates * sizes.max() / sizes
    runs = option.forecasts[0].runs
    needed = _MOST_RUNS if runs is None else (goal.score(runs).std() / goal.precision) ** 2
    planned = _Run(method, option.steps, rates, option.expected, int(np.clip(needed + 1, _FEWEST_RUNS, _MOST_RUNS)))
    shortest = _fewest_epochs(goal, planned)
    notes = [_batch_size_note(goal, planned, shortest)]
    if shortest is planned:
        return notes
    epochs = shortest.steps // len(sampling.epoch(method.m))
    fewer = (
        f"Fewer epochs would do about as well: {epochs:,} can end at {shortest.value:.3g}. Tune again with "
        f"epochs={epochs} for that plan."
    )
    return [fewer, *notes]


def _fewest_epochs(goal: Goal, planned: _Run) -> _Run:
    """Halve the epochs for as long as runs do as well as the plan's."""
    per_epoch = len(goal.problem.sampling.epoch(planned.method.m))
    run = planned
    while run.steps >= 2 * per_epoch:
        shorter = _squeezed(goal, run, run.method.m, math.ceil(run.steps // per_epoch / 2) * per_epoch, planned)
        if shorter is None:
            break
        run = shorter
    return run


def _batch_size_note(goal: Goal, planned: _Run, shortest: _Run) -> str:
    """Double the batch size for as long as that saves a third of the steps, and say where that ended."""
    rows = goal.problem.sampling.rows or 0
    run = shortest
    while True:
        m = 2 * run.method.m
        steps = _in_whole_epochs(goal, m, int(_STEPS_KEPT * run.steps)) if m <= rows else 0
        can_go_on = 0 < m * steps <= _MOST_WORK * planned.method.m * planned.steps
        larger = _squeezed(goal, run, m, steps, planned) if can_go_on else None
        if larger is None:
            break
        run = larger
    if run is shortest:
        reason = "doubling it does not save a third of them" if can_go_on else "it cannot be doubled here"
        return f"The largest batch size that still saves steps is {run.method.m:,} or less: {reason}."
    sampling = goal.problem.sampling
    samples = sampling.samples_in(run.method.m, run.steps)
    planned_samples = sampling.samples_in(planned.method.m, planned.steps)
    return (
        f"The largest batch size that still saves steps is {'about' if can_go_on else 'at least'} {run.method.m:,}. "
        f"It can end at {run.value:.3g} in {run.steps:,} steps, which take {samples:,} samples where this plan takes "
        f"{planned_samples:,}."
    )


def _in_whole_epochs(goal: Goal, m: int, steps: int) -> int:
    """Round a number of steps down to whole epochs, if it makes one. A part of an epoch counts some rows twice."""
    per_epoch = len(goal.problem.sampling.epoch(m))
    return steps // per_epoch * per_epoch or steps


def _squeezed(goal: Goal, run: _Run, m: int, steps: int, planned: _Run) -> _Run | None:
    """Return the best run of this batch size and length with the same shape of schedule, if it does as well."""
    forecaster = RunsForecaster(
        goal, run.method.scheduled(1.0).resized(m), steps, fewest_trials=math.ceil(planned.trials / 3)
    )
    shape = np.interp(np.arange(steps) * run.steps / steps, np.arange(run.steps), run.rates)
    candidates = [np.minimum(factor * shape, forecaster.largest_rate) for factor in _PEAK_FACTORS]
    scores = forecaster.scenario_scores(candidates)[0]
    allowed = goal.score(planned.value) + _AS_WELL * goal.precision
    if not scores.min() < allowed + 4 * goal.precision:  # Fresh runs seldom do better than those that chose.
        return None
    rates = candidates[int(scores.argmin())]
    method = forecaster.method_with(rates)
    final = final_values_or_nan(forecaster.settings[0], [method], planned.trials, _CHECK_SEED)
    value = float(final[0, goal.problem.quantities.index(goal.quantity)].mean())
    return _Run(method, steps, rates, value, planned.trials) if goal.score(value) <= allowed else None
