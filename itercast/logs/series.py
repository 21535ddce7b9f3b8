"""Split a table into its runs, and pick each run's series of losses and of learning rates."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from itercast.logs import columns
from itercast.logs.columns import ColumnChoice
from itercast.logs.formats import LogTable
from itercast.support.checks import MAX_STEPS, Array

_METRIC_OF_RUN = re.compile(r"(.+) - (.+)")  # Weights & Biases heads a chart's columns in this way.
_METRIC_NAMES = "tag", "key", "metric"  # A long table has one of these columns, and one named "value".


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


def runs_in(table: LogTable, choice: ColumnChoice) -> Iterator[RunSeries]:
    """Yield each run of a table, whether runs are told apart by a column, by the headers, or by a return to step 0."""
    numbers = cache(table.numbers)
    step_name = _step_column(table, choice)
    steps = numbers(step_name)
    for name, rows in _rows_of_runs(table, steps, choice):
        for suffix, metrics in _metrics(table, numbers, rows).items():

            def series(metric: str, rows: Array | slice = rows, metrics: Metrics = metrics) -> Series:
                return _logged(metric, steps[rows], metrics[metric]())

            names = [*metrics]
            losses = columns.named_column(choice.loss, names) if choice.loss else columns.loss_columns(names)
            rates = columns.named_column(choice.rate, names) if choice.rate else columns.rate_columns(names)
            loss = _first_filled(losses, series)
            others = [each for each in columns.loss_columns(names) if not columns.is_validation(each)]
            training_loss = series(others[0]) if others and loss and loss.name != others[0] else None
            label = " ".join(filter(None, [name, suffix]))
            yield RunSeries(label, step_name, names, loss, _first_filled(rates, series), training_loss, table.notes)


Metrics = dict[str, Callable[[], Array]]


def _step_column(table: LogTable, choice: ColumnChoice) -> str:
    if choice.step:
        return columns.required_column(choice.step, table.names)
    if found := columns.step_columns(table.names):
        return found[0]
    raise ValueError(f"no column of {[*table.names]} is named like a step: give step_column or --step-column")


def _rows_of_runs(table: LogTable, steps: Array, choice: ColumnChoice) -> Iterator[tuple[str, Array | slice]]:
    """Yield the name and the rows of each run."""
    named = [columns.required_column(choice.run, table.names)] if choice.run else columns.run_columns(table.names)
    if not named or (not choice.run and _metric_column(table) == named[0]):
        starts = _restarts(steps)
        ends = [*starts[1:], len(steps)]
        for number, (start, end) in enumerate(zip(starts, ends, strict=True), 1):
            yield f"run {number}" if len(starts) > 1 else "", slice(start, end)
        return
    cells = table.cells(named[0])
    codes, labels = pd.factorize(cells.ffill() if cells.hasnans else cells, use_na_sentinel=False)
    if len(labels) > max(len(codes) / 2, 1):
        raise ValueError(f"nearly every row has its own {named[0]!r}. A log needs a row for each step of each run")
    order = None if (codes[1:] >= codes[:-1]).all() else np.argsort(codes, kind="stable")
    ends = np.cumsum(np.bincount(codes)).tolist()
    for label, start, end in zip(labels, [0, *ends], ends, strict=False):
        yield str(label), slice(start, end) if order is None else order[start:end]


def _restarts(steps: Array) -> list[int]:
    """Return the first row of each run, in a table whose runs follow one another without names."""
    falls = np.flatnonzero(steps[1:] < steps[:-1]) + 1
    if not len(falls) or is_unordered(len(falls), len(steps)):
        return [0]
    first_step = steps[np.isfinite(steps)][0]
    return [0, *falls[steps[falls] <= first_step].tolist()]


def is_unordered(falls: int, rows: int) -> bool:
    """Tell whether the step falls so often that the rows cannot be in the order in which they were written."""
    return falls > max(rows / 4, 1)


def _metric_column(table: LogTable) -> str | None:
    """Return the column that names what each row holds, if the table has one value in each row."""
    if not columns.named_column("value", table.names):
        return None
    found = (name for usual in (*_METRIC_NAMES, "name") for name in columns.named_column(usual, table.names))
    return next(found, None)


def _metrics(table: LogTable, numbers: Callable[[str], Array], rows: Array | slice) -> dict[str, Metrics]:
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
