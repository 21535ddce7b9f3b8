"""Split a table into its runs, and pick each run's series of losses and of learning rates."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from itercast.logs import columns
from itercast.logs.columns import ColumnChoice
from itercast.logs.formats import LogTable
from itercast.support.checks import MAX_STEPS, Array

_METRIC_OF_RUN = re.compile(r"(.+) - (.+)")  # Weights & Biases heads a chart's columns in this way.
_METRIC_NAMES = "tag", "key", "metric"  # A long table has one of these columns, and one named "value".

Rows: TypeAlias = Array | slice
Metrics: TypeAlias = dict[str, Callable[[], Array]]  # Each function gives a metric's value in each row of one run.


class Series(NamedTuple):
    """The values that were logged under one name, in the order in which they were written."""

    name: str
    steps: Array
    values: Array


@dataclass(frozen=True)
class RunSeries:
    """What one table holds of one run. Its name is empty if the table does not name its runs."""

    name: str
    step_name: str
    metrics: Sequence[str]  # The names of all that was logged.
    loss: Series | None
    rate: Series | None
    training_loss: Series | None  # It is kept beside a validation loss, because it shows a divergence sooner.
    notes: tuple[str, ...]


def runs_in(table: LogTable, choice: ColumnChoice) -> list[RunSeries]:
    """Return each run of a table. A column, the headers or a return to the first step may tell them apart."""
    numbers = cache(table.numbers)
    step_name = _step_column(table, choice)
    steps = numbers(step_name)

    def runs_of(name: str, rows: Rows) -> Iterator[RunSeries]:
        for header, metrics in _metrics(table, numbers, rows).items():
            picked = _picked_series(metrics, steps[rows], choice)
            yield RunSeries(" ".join(filter(None, [name, header])), step_name, [*metrics], *picked, table.notes)

    if run_column := _run_column(table, choice):
        return [run for name, rows in _rows_by_name(table, run_column) for run in runs_of(name, rows)]
    if len(stretches := _stretches_from_first_step(steps)) > 1:
        runs = [run for number, rows in enumerate(stretches, 1) for run in runs_of(f"run {number}", rows)]
        if all(run.loss and len(run.loss.steps) for run in runs):  # Otherwise each stretch holds one metric.
            return runs
    return [*runs_of("", slice(None))]


def is_unordered(falls: int, rows: int) -> bool:
    """Tell whether the step falls so often that the rows cannot be in the order in which they were written."""
    return falls > max(rows / 4, 1)


def _picked_series(
    metrics: Metrics, steps: Array, choice: ColumnChoice
) -> tuple[Series | None, Series | None, Series | None]:
    """Return the loss, the learning rate, and the training loss if that is not the first."""

    def series(name: str) -> Series:
        return _logged(name, steps, metrics[name]())

    names = [*metrics]
    losses = columns.named_column(choice.loss, names) if choice.loss else columns.loss_columns(names)
    rates = columns.named_column(choice.rate, names) if choice.rate else columns.rate_columns(names)
    loss = _first_filled(losses, series)
    training_names = [name for name in losses if not columns.is_validation(name)]
    has_other = training_names and loss and columns.is_validation(loss.name)
    return loss, _first_filled(rates, series), series(training_names[0]) if has_other else None


def _step_column(table: LogTable, choice: ColumnChoice) -> str:
    if choice.step:
        return columns.required_column(choice.step, table.names)
    if found := columns.step_columns(table.names):
        return found[0]
    raise ValueError(f"no column of {[*table.names]} is named like a step: give step_column or --step-column")


def _run_column(table: LogTable, choice: ColumnChoice) -> str | None:
    if choice.run:
        return columns.required_column(choice.run, table.names)
    return next((name for name in columns.run_columns(table.names) if name != _metric_column(table)), None)


def _rows_by_name(table: LogTable, run_column: str) -> Iterator[tuple[str, Rows]]:
    """Yield each run's name and rows. An empty cell repeats the name above it, as in a spreadsheet."""
    cells = table.cells(run_column)
    codes, names = pd.factorize(cells.ffill().fillna("") if cells.hasnans else cells)
    if len(names) > max(len(codes) / 2, 1):
        raise ValueError(f"nearly every row has its own {run_column!r}. A log needs a row for each step of each run")
    order = None if (codes[1:] >= codes[:-1]).all() else np.argsort(codes, kind="stable")
    ends = np.searchsorted(codes if order is None else codes[order], range(len(names)), side="right").tolist()
    for name, (start, end) in zip(names, pairwise([0, *ends]), strict=True):
        yield str(name), slice(start, end) if order is None else order[start:end]


def _stretches_from_first_step(steps: Array) -> list[slice]:
    """Cut the rows wherever the step goes back to its first value."""
    falls = np.flatnonzero(steps[1:] < steps[:-1]) + 1
    if not len(falls) or is_unordered(len(falls), len(steps)):
        return [slice(None)]
    restarts = falls[steps[falls] <= steps[~np.isnan(steps)][0]]
    return [slice(start, end) for start, end in pairwise([0, *restarts.tolist(), len(steps)])]


def _metric_column(table: LogTable) -> str | None:
    """Return the column that names what each row holds, if the table has one value in each row."""
    if not columns.named_column("value", table.names):
        return None
    found = (name for usual in (*_METRIC_NAMES, "name") for name in columns.named_column(usual, table.names))
    return next(found, None)


def _metrics(table: LogTable, numbers: Callable[[str], Array], rows: Rows) -> dict[str, Metrics]:
    """Return, for each run that the headers name, a function for each metric that gives its value in each row."""

    def column(name: str) -> Callable[[], Array]:
        return lambda: numbers(name)[rows]

    if metric_column := _metric_column(table):
        values = numbers(columns.required_column("value", table.names))[rows]
        codes, tags = pd.factorize(table.cells(metric_column).iloc[rows])

        def tagged(code: int) -> Callable[[], Array]:
            return lambda: np.where(codes == code, values, np.nan)

        return {"": {str(tag): tagged(code) for code, tag in enumerate(tags)}}
    charts: dict[str, Metrics] = {}
    for match in filter(None, map(_METRIC_OF_RUN.fullmatch, table.names)):
        charts.setdefault(match[1], {})[match[2]] = column(match[0])
    return charts or {"": {name: column(name) for name in table.names}}


def _logged(name: str, steps: Array, values: Array) -> Series:
    is_logged = ~np.isnan(values)
    if not is_logged.all():
        steps, values = steps[is_logged], values[is_logged]
    if len(steps) and not (steps.min() >= 0 and steps.max() <= MAX_STEPS):
        wrong = steps[~((steps >= 0) & (steps <= MAX_STEPS))][0]
        step = "no step" if np.isnan(wrong) else f"the step {wrong:g}"
        raise ValueError(f"a value of {name!r} has {step}, and steps must be numbers from 0 to {MAX_STEPS:,}")
    return Series(name, steps, values)


def _first_filled(names: Sequence[str], series: Callable[[str], Series]) -> Series | None:
    """Return the first series that is a curve, and not a single figure such as a final test loss."""
    seen = []
    for each in map(series, names):
        if len(each.steps) > 1:
            return each
        seen.append(each)
    return max(seen, key=lambda each: len(each.steps), default=None)
