"""Decide what in some logs can be fitted. Divergence, overfitting and spikes are set aside, each with a note."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from itercast.logs.fitting import span_of
from itercast.logs.log import Log
from itercast.logs.runs import SKIPPED_SHARE, Run

FEWEST_LOSSES = 5  # in one log
FEWEST_LOSSES_IN_ALL = 15
_DECAYED = 0.65  # A run has a decay if its learning rate falls to this share of its peak.


class Upturn(NamedTuple):
    """A lasting rise of the loss."""

    step: int  # The step of the lowest loss.
    is_sudden: bool


class Screened(NamedTuple):
    """The runs to fit, and what was learned from the parts that were set aside."""

    runs: list[Run]
    diverged_peak: float | None  # The smallest peak learning rate at which a run diverged.
    overfits_after: int | None  # The earliest step at which a validation loss turned upwards.
    notes: list[str]


def screen(logs: Sequence[Log]) -> Screened:
    """Return the parts of the logs that the recursion describes, or refuse them with the cause and the remedy."""
    _require_one_kind_of_loss(logs)
    runs, diverged_peaks, turning_steps, notes = [], [], [], []
    whole_runs = [Run.from_log(log) for log in logs]
    for log, run in zip(logs, whole_runs, strict=True):
        upturn = find_upturn(run)
        if failure := _failure(log, run, upturn, whole_runs):
            diverged_peaks.append(run.peak)
            notes.append(f"{run.name} {failure}, so its peak of {run.peak:.3g} is too high. It was not fitted.")
        elif upturn:
            turning_steps.append(upturn.step)
            notes.append(f"{run.name} overfits: its validation loss turns upwards after step {upturn.step:,}.")
            runs.append(run.keeping(run.steps <= upturn.step))
        else:
            runs.append(run)
    runs = _fitted_parts(runs, notes)
    _require_enough(runs, notes)
    return Screened(runs, min(diverged_peaks, default=None), min(turning_steps, default=None), notes)


def find_upturn(run: Run) -> Upturn | None:
    """Find where the loss starts to rise for good, unless a larger learning rate explains the rise."""
    if len(run.steps) < FEWEST_LOSSES:
        return None
    smooth = median_filter(run.losses, 3, mode="mirror")
    lowest = int(np.argmin(smooth))
    last_part = smooth[-max(len(smooth) // 20, 1) :]
    rise = np.median(last_part) - smooth[lowest]
    if rise <= max(6 * run.jitter, 0.02 * (smooth[0] - smooth[lowest])) or run.rates[-1] > 1.1 * run.rates[lowest]:
        return None
    largest_jump = np.diff(smooth[lowest:]).max()
    return Upturn(round(run.steps[lowest]), is_sudden=bool(largest_jump > rise / 2 > 6 * run.jitter))


def has_decay(run: Run) -> bool:
    """Tell whether two losses or more follow a decay. One would not do: many logs end with a rate of 0."""
    return bool(np.count_nonzero(run.rates <= _DECAYED * run.peak) >= 2)


def _failure(log: Log, run: Run, upturn: Upturn | None, all_runs: Sequence[Run]) -> str | None:
    """Say how a run shows that its learning rate was too high, if it does."""
    if log.diverged_at is not None:
        return f"diverged at step {log.diverged_at:,}"
    if upturn:
        return f"diverged after step {upturn.step:,}" if upturn.is_sudden or not log.is_validation else None
    gentler = [other for other in all_runs if other.peak < run.peak and len(other.steps) >= FEWEST_LOSSES]
    if gentler and len(run.steps) >= FEWEST_LOSSES:
        middle = len(run.steps) // 2
        fall = np.median(run.losses[:middle]) - np.median(run.losses[middle:])
        gap = run.losses[-1] - max(np.median(other.losses) for other in gentler)
        if gap > 10 * max(fall, run.jitter):
            return "stalled far above the runs with smaller learning rates"
    return None


def _fitted_parts(runs: Sequence[Run], notes: list[str]) -> list[Run]:
    """Leave out the start of training, spikes, and runs with too few losses. Add a note for the last two."""
    lengths = [run.length for run in runs if len(run.steps) >= FEWEST_LOSSES]
    first_step = SKIPPED_SHARE * np.median(lengths) if lengths else 0
    parts = []
    for run in runs:
        part = run.keeping(run.steps >= first_step)
        if len(part.steps) < FEWEST_LOSSES or part.peak == 0:
            reason = f"only {len(part.steps)} losses after the start of training" if part.peak else "a rate of 0"
            notes.append(f"{run.name} was not fitted, because it has {reason}.")
            continue
        if (spikes := part.spikes()).any():
            steps = ", ".join(f"{step:,.0f}" for step in part.steps[spikes][:5])
            notes.append(f"Spikes in {run.name} were not fitted: {spikes.sum()}, starting with step {steps}.")
        parts.append(part.keeping(~spikes))
    return parts


def _require_one_kind_of_loss(logs: Sequence[Log]) -> None:
    kinds = {log.is_validation: log for log in logs if len(log.steps)}
    if len(kinds) > 1:
        raise ValueError(
            f"{kinds[True].name} gives a validation loss ({kinds[True].loss_name!r}), but {kinds[False].name} gives "
            f"{kinds[False].loss_name!r}. Name a column that every log has, with loss_column or --loss-column."
        )


def _require_enough(runs: Sequence[Run], notes: Sequence[str]) -> None:
    def refusal(message: str) -> ValueError:
        return ValueError("\n".join([message, *notes]))

    count = sum(len(run.steps) for run in runs)
    if count < FEWEST_LOSSES_IN_ALL:
        raise refusal(
            f"the logs have too few points: {count} losses can be fitted, and {FEWEST_LOSSES_IN_ALL} are needed. Make "
            "a run that trains stably and logs its loss at 40 steps or more, or name a column that has more values."
        )
    jitter = np.median([run.jitter for run in runs])
    if max(span_of(run.losses) for run in runs) <= 0 or all(_fall(run) <= jitter for run in runs):
        raise refusal(
            "the loss does not fall by more than its noise in any log. Check that the right column was read, and log "
            "a validation loss on a fixed set of examples."
        )
    if not any(map(has_decay, runs)):
        longest = max(runs, key=lambda run: run.length)
        raise refusal(
            "no log has a decay of the learning rate in the part that can be fitted, so the logs cannot show what a "
            f"decay gains. Add a run with linear({longest.peak:.3g}, warmup={longest.warmup}) over "
            f"{longest.length:,} steps, or cool one of these runs down from a checkpoint."
        )


def _fall(run: Run) -> float:
    """Return how far the loss falls from the first third of a run to its last third."""
    third = max(len(run.losses) // 3, 1)
    return float(np.median(run.losses[:third]) - np.median(run.losses[-third:]))
