"""Make a `Log` from one run's series: undo resumes, notice a divergence, and fill in the rates that were not logged."""

from typing import NamedTuple

import numpy as np

from itercast.logs import columns
from itercast.logs.columns import ColumnChoice
from itercast.logs.log import Log
from itercast.logs.rates import LearningRates, RateCurve, rate_curve
from itercast.logs.series import RunSeries, Series, is_unordered
from itercast.schedules import LARGEST_RATE
from itercast.support.checks import Array

_LARGEST_LOSS = 1e30  # A loss beyond this has overflowed, or is about to.


class Missing(NamedTuple):
    """What the user says of learning rates that a log does not hold."""

    schedule: LearningRates | None
    steps: int | None
    warmup: int | None


def assemble(name: str, run: RunSeries, choice: ColumnChoice, missing: Missing) -> Log:
    if run.loss is None:
        raise _no_column("loss", choice.loss, run, "Name it with loss_column or --loss-column")
    loss = _last_written(run.loss)
    rate = _last_written(_without_gaps(run.rate)) if run.rate else None
    notes = [*run.notes]
    if repeated := len(run.loss.steps) - len(loss.steps):
        notes.append(f"{name} repeats steps, as after a resume. Later losses took the place of {repeated:,} earlier.")
    if columns.counts_epochs(run.step_name):
        notes.append("The logs count epochs, so every length here is in epochs, and a weight decay is per epoch.")
    last_step = max([1, *loss.steps[-1:], *(rate.steps[-1:] if rate else [])])
    if rate and len(rate.steps):
        _require_one_run(run.rate or rate, rate)
        rates = _logged_rates(rate, last_step, missing.warmup, notes)
        source = repr(rate.name)
    elif missing.schedule is None or choice.rate:
        remedy = "Name it with rate_column or --rate-column, or give the rates with schedule or --logged-schedule"
        raise _no_column("learning rate", choice.rate, run, remedy)
    else:
        rates = _given_rates(missing, last_step)
        source = "the schedule given"
    notes.insert(0, f"The step is {run.step_name!r}, the learning rate is {source} and the loss is {loss.name!r}.")

    is_finite = np.abs(loss.values) < _LARGEST_LOSS
    diverged_at = _divergence(loss, run.training_loss, rate)
    if diverged_at is None and not is_finite.any():
        raise ValueError(f"its column {loss.name!r} holds no numbers")
    if not is_finite.all():
        if diverged_at is None:
            notes.append(f"{name} has {np.sum(~is_finite):,} losses that are not numbers, which were taken as gaps.")
        loss = Series(loss.name, loss.steps[is_finite], loss.values[is_finite])
    is_validation = columns.is_validation(loss.name)
    return Log(name, loss.steps, loss.values, rates, loss.name, is_validation, diverged_at, tuple(notes))


def _no_column(role: str, wanted: str | None, run: RunSeries, remedy: str) -> ValueError:
    cause = f"it has no column {wanted!r}" if wanted else f"it has no column that is named like a {role}"
    return ValueError(f"{cause}, only {', '.join(run.metrics[:30])}. {remedy}.")


def _without_gaps(series: Series) -> Series:
    is_number = np.isfinite(series.values)
    return series if is_number.all() else Series(series.name, series.steps[is_number], series.values[is_number])


def _last_written(series: Series) -> Series:
    """Put a series in rising order of steps. Where a run went back to a checkpoint, keep what it wrote afterwards."""
    name, steps, values = series
    if (steps[1:] > steps[:-1]).all():
        return series
    if is_unordered(int(np.count_nonzero(steps[1:] < steps[:-1])), len(steps)):
        order = np.argsort(steps, kind="stable")
        steps, values = steps[order], values[order]
    least_later_step = np.append(np.minimum.accumulate(steps[::-1])[-2::-1], np.inf)
    kept = steps < least_later_step
    return Series(name, steps[kept], values[kept])


def _require_one_run(written: Series, kept: Series) -> None:
    """Refuse a log that gives most steps several different learning rates, because it mixes runs."""
    if len(written.steps) < 1.5 * len(kept.steps):
        return
    is_same_step = written.steps[1:] == written.steps[:-1]
    if np.count_nonzero(is_same_step & (written.values[1:] != written.values[:-1])) > len(kept.steps) / 2:
        raise ValueError(
            "it has several learning rates for each step, so it seems to mix runs. Name the column that tells them "
            "apart with run_column or --run-column."
        )


def _logged_rates(rate: Series, last_step: float, warmup: int | None, notes: list[str]) -> RateCurve:
    """Extend the logged learning rates back to step 0 and on to the last step."""
    name, steps, rates = rate
    if rates.min() < 0 or rates.max() > LARGEST_RATE:
        raise ValueError(f"its learning rate {name!r} must lie between 0 and {LARGEST_RATE:g}")
    first_step = steps[0]
    if first_step > 1:
        spacing = steps[1] - first_step if len(steps) > 1 else first_step
        if warmup is None and first_step > max(0.3 * last_step, 3 * spacing):
            raise ValueError(
                f"its learning rates start at step {first_step:,.0f}, and the loss depends on those before. Join it to "
                "the log that it continues, or give warmup or --warmup if the rate was constant after a warm-up."
            )
        rise = first_step if warmup is None else min(warmup, first_step)
        if warmup is None and rates[0] == rates.max():
            notes.append(f"No warm-up was logged, so the rate was taken to rise from 0 until step {first_step:,.0f}.")
        if 0 < rise < first_step:
            steps, rates = np.append(rise, steps), np.append(rates[0], rates)
        steps, rates = np.append(0, steps), np.append(0 if rise else rates[0], rates)
    elif first_step > 0:
        steps, rates = np.append(0, steps), np.append(rates[0], rates)
    return _held_until(steps, rates, last_step)


def _given_rates(missing: Missing, last_step: float) -> RateCurve:
    assert missing.schedule is not None
    stretches = np.ndim(missing.schedule) == 0  # type: ignore[arg-type]
    curve = rate_curve(missing.schedule, missing.steps or (int(np.ceil(last_step)) if stretches else None))
    if curve.length < last_step - 1:
        raise ValueError(f"it has {last_step:,.0f} steps, but the schedule given has only {curve.length:,}")
    steps = np.append(curve.steps[curve.steps < last_step], last_step)
    return RateCurve(steps, np.interp(steps, curve.steps, curve.rates))


def _held_until(steps: Array, rates: Array, last_step: float) -> RateCurve:
    if steps[-1] < last_step:
        steps, rates = np.append(steps, last_step), np.append(rates, rates[-1])
    return RateCurve(steps, rates)


def _divergence(loss: Series, training_loss: Series | None, rate: Series | None) -> int | None:
    """Return the step from which the loss is never again a finite number, if there is one."""
    for series in filter(None, [training_loss, loss]):
        if len(series.values) and not abs(series.values[-1]) < _LARGEST_LOSS:
            finite = np.flatnonzero(np.abs(series.values) < _LARGEST_LOSS)
            tail = finite[-1] + 1 if len(finite) else 0
            marks_gaps = len(finite) < 0.8 * tail  # Some exports write NaN in every row that has no loss.
            if not marks_gaps:
                return int(series.steps[tail])
    # pandas writes NaN as an empty cell, so a divergence may show only as rates that go on after the losses stop.
    finite_steps = loss.steps[np.abs(loss.values) < _LARGEST_LOSS] if len(loss.steps) < 10**4 else loss.steps
    last_loss = finite_steps[-1] if len(finite_steps) else 0
    if rate is None or (training_loss and len(training_loss.steps) and training_loss.steps[-1] >= rate.steps[-1]):
        return None
    later = rate.steps[np.searchsorted(rate.steps, last_loss, side="right") :]
    if len(later) >= 3 and later[-1] - last_loss >= 3 * np.diff(finite_steps, prepend=0).max(initial=0):
        return int(later[0])
    return None
