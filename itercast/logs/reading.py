"""Read training logs as people have them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pandas as pd

from itercast.data.frames import as_pandas
from itercast.data.reading import reading
from itercast.logs.assembly import Missing, assemble
from itercast.logs.columns import ColumnChoice
from itercast.logs.formats import LogTable, frame_table, log_files, read_table, records_table
from itercast.logs.log import Log
from itercast.logs.rates import LearningRates
from itercast.logs.series import RunSeries, runs_in
from itercast.support.checks import MAX_STEPS, checked_int

Source: TypeAlias = "str | PathLike[str] | pd.DataFrame | Log | Sequence[Source] | Mapping[str, Source]"


class _Found(NamedTuple):
    """A run, with the name of the file or data frame that it came from."""

    origin: str
    run: RunSeries | Log


def read_logs(
    *sources: Source,
    step_column: str | None = None,
    rate_column: str | None = None,
    loss_column: str | None = None,
    run_column: str | None = None,
    schedule: LearningRates | Mapping[str, LearningRates] | None = None,
    steps: int | None = None,
    warmup: int | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> dict[str, Log]:
    """Read the losses and the learning rates of some training runs.

    sources: CSV files, JSON lines, Hugging Face's trainer_state.json, TensorBoard folders, folders of any of these,
        data frames or lists of records. A dict of them gives the runs their names. Each may hold several runs.
    step_column, rate_column, loss_column, run_column: name the columns, where the usual names do not find them. By
        default a validation loss is preferred to a training loss.
    schedule: the learning rates of logs that have none: a number, a rate for each step or a schedule, or a dict of
        these by the run's name.
    steps: the length that `schedule` was set for, if the logs stop before its end.
    warmup: the length of a warm-up that came before the first logged learning rate.
    decimal, encoding: a table's decimal mark, where it cannot be told, and its text encoding.

    Returns a dict of `Log` objects by the run's name. Each one's `notes` say which columns were used.

    >>> _ = Path("run.csv").write_text("step,lr,val_loss\\n0,0.1,2.5\\n10,0.05,1.5\\n20,0,1.25")
    >>> read_logs("run.csv")
    {'run': <Log 'run': 3 values of 'val_loss' over 20 steps, peak learning rate 0.1>}
    """
    choice = ColumnChoice(step_column, rate_column, loss_column, run_column)
    warmup = None if warmup is None else checked_int("warmup", warmup, 0, MAX_STEPS)
    found = _joined([*_Reader(choice, decimal, encoding).runs(sources, "")])
    if not found:
        raise ValueError("no logs were given")
    logs = {}
    for name, (_, run) in zip(_distinct_names(found), found, strict=True):
        if isinstance(run, Log):
            logs[name] = replace(run, name=name)
            continue
        rates = schedule.get(name) if isinstance(schedule, Mapping) else schedule
        try:
            logs[name] = assemble(name, run, choice, Missing(rates, steps, warmup))
        except ValueError as error:
            raise ValueError(f"cannot use the log {name}: {error}") from None
    return logs


class _Reader(NamedTuple):
    choice: ColumnChoice
    decimal: str | None
    encoding: str

    def runs(self, source: Source, name: str) -> Iterator[_Found]:
        """Yield every run in a source. `name` is the key that the user gave it, if any."""
        if isinstance(source, Log):
            yield _Found(name or source.name, source)
        elif isinstance(source, str | PathLike):
            yield from self._runs_in_files(Path(source), name)
        elif isinstance(frame := as_pandas(source), pd.DataFrame):
            yield from self._runs_in_table(frame_table(frame), name)
        elif isinstance(source, Mapping):
            for key, each in source.items():
                yield from self.runs(each, str(key))
        elif isinstance(source, Sequence) and source and _is_record(source[0]):
            yield from self._runs_in_table(records_table(source), name)
        elif isinstance(source, Sequence) and not isinstance(source, bytes):
            for each in source:
                yield from self.runs(each, name)
        else:
            raise ValueError(f"a log is a file, a folder, a data frame or a list of records, got {source!r:.60}")

    def _runs_in_files(self, path: Path, name: str) -> Iterator[_Found]:
        with reading(path):
            files = log_files(path)
            if not files:
                raise ValueError("the folder holds no CSV files, JSON lines, trainer_state.json or TensorBoard events")
        for file in files:
            with reading(file):
                found = [*self._runs_in_table(read_table(file, self.decimal, self.encoding), name)]
            yield from (_Found(name or str(file.resolve()), run) for _, run in found)

    def _runs_in_table(self, table: LogTable, name: str) -> Iterator[_Found]:
        return (_Found(name, run) for run in runs_in(table, self.choice))


def _is_record(item: object) -> bool:
    return isinstance(item, dict) and any(isinstance(value, int | float) for value in item.values())


def _joined(found: Sequence[_Found]) -> list[_Found]:
    """Join a run's losses to its learning rates, where they came in two files. Weights & Biases exports them so."""

    def has_only_rates(run: RunSeries | Log) -> bool:
        return isinstance(run, RunSeries) and run.loss is None and run.rate is not None

    rates = {run.name: run for _, run in found if isinstance(run, RunSeries) and has_only_rates(run) and run.name}
    lacking = {run.name for _, run in found if isinstance(run, RunSeries) and run.loss and not run.rate}
    joined = []
    for origin, run in found:
        if isinstance(run, RunSeries) and run.name in rates.keys() & lacking:
            if has_only_rates(run):
                continue
            run = replace(run, rate=run.rate or rates[run.name].rate)
        joined.append(_Found(origin, run))
    return joined


def _distinct_names(found: Sequence[_Found]) -> list[str]:
    """Name each run as its table does, or else after the part of its path that tells it from the others."""
    origins = _short_origins([origin for origin, _ in found])
    own_names = ["" if isinstance(run, Log) else run.name for _, run in found]
    counts = Counter(own_names)
    names = [
        own if own and counts[own] == 1 else " ".join(filter(None, [origin, own])) or "run"
        for origin, own in zip(origins, own_names, strict=True)
    ]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} {place}" for place, name in enumerate(names, 1)]


def _short_origins(origins: Sequence[str]) -> list[str]:
    """Shorten absolute paths by their suffixes, and by the folders and file names that all of them share."""
    paths = {
        origin: (*Path(origin).parent.parts, Path(origin.removesuffix(".gz")).stem)
        for origin in origins
        if Path(origin).is_absolute()
    }
    distinct = [*{*paths.values()}]
    shared_start = _shared_length(distinct)
    shared_end = _shared_length([parts[shared_start:][::-1] for parts in distinct])
    short = {origin: parts[shared_start : len(parts) - shared_end] or parts[-1:] for origin, parts in paths.items()}
    return ["/".join(short.get(origin, [origin])) for origin in origins]


def _shared_length(paths: Sequence[Sequence[str]]) -> int:
    """Return the number of leading parts that all of these paths share."""
    return len([*takewhile(lambda parts: len({*parts}) == 1, zip(*paths, strict=False))])
