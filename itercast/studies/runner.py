"""Run a study's missing cells, here or on a Dask cluster. Only this process touches the disk."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from itercast.predictions.theory import THEORIES
from itercast.progress import track
from itercast.results import Result
from itercast.simulate.sampler import SAMPLERS
from itercast.studies.cells import Cell, numerics
from itercast.studies.checkpoints import Checkpoints
from itercast.studies.results import StudyResults, open_results
from itercast.studies.storage import FILE_NAME, require_replaceable, write_results
from itercast.studies.study import Study, read_study
from itercast.studies.work import Outcome, Task, failure, judge, work
from itercast.support import machine
from itercast.support.checks import fits_in_memory
from itercast.support.parallel import worker_count
from itercast.support.pools import Pool, open_pool, results_of
from itercast.validate.lab import Runs

_WORTH_PROCESSES = 6.0  # seconds of work, below which starting them costs more than they save


def run_study(
    study: Study | str | PathLike[str],
    folder: str | PathLike[str],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
) -> StudyResults:
    """Compute the cells that `folder` does not hold yet, and write all of them to results.nc there.

    study: a `Study`, or its TOML file.
    folder: for the results and the finished cells.
    workers: local processes, by default one for each core.
    scheduler: the address of a Dask scheduler, to use its workers instead.

    Returns the results, whose `cells` is a data frame and whose `data` is the file's Dataset.

    >>> run_study(Study(d=[50, 100], m=8, steps=5, trials=32), "results").cells["d"].tolist()
    [50, 100]
    """
    study = study if isinstance(study, Study) else read_study(study)
    workers = worker_count(workers)
    cells = study.cells()
    store = Checkpoints(Path(folder))
    file = Path(folder, FILE_NAME)
    require_replaceable(file)
    store.sweep()
    missing = [cell for cell in cells if store.load(cell) is None]
    if len(missing) < len(cells):
        logging.getLogger(__name__).info("%d of %d cells are already done.", len(cells) - len(missing), len(cells))
    failed: dict[str, Outcome] = {}  # never stored, so that the next run tries them again
    for cell, outcome in _outcomes(missing, store, workers, scheduler):
        if outcome.facts.status == "failed":
            failed[cell.key] = outcome
        else:
            store.save(cell, outcome)

    def outcome_of(cell: Cell) -> Outcome:
        if (outcome := failed.get(cell.key) or store.load(cell)) is None:
            raise ValueError(f"a finished cell vanished from {store.folder}: run the same command again")
        return outcome

    write_results(file, study, cells, outcome_of)
    return open_results(file)


def dry_run(
    study: Study | str | PathLike[str], folder: str | PathLike[str] | None = None, *, workers: int | None = None
) -> Result:
    """The cells, with rough estimates of time and memory. Nothing is run or written.

    study, workers: as for `run_study`.
    folder: whose finished cells count as done.

    Returns a result with a row for each cell.

    >>> len(dry_run(Study(d=[50, 100], m=8, steps=5)).table)
    2
    """
    study = study if isinstance(study, Study) else read_study(study)
    workers = worker_count(workers)
    cells = study.cells()
    table: list[dict[str, Any]] = []
    for cell in cells:
        done = folder is not None and Checkpoints(Path(folder)).load(cell) is not None
        seconds = cell.seconds()
        columns = cell.columns()
        sizes = {name: columns.get(name) for name in ("method", "d", "m", "sigma", "steps")}
        start = next(value for name, value in columns.items() if name.startswith("start"))
        state = "done" if done else "to run" if seconds else "cannot run"
        left = 0.0 if done else round(seconds, 2)
        table.append(sizes | {"lam": cell.schedule_in_words, "start": start, "seconds": left, "state": state})
    seconds = sum(row["seconds"] for row in table) / workers
    megabytes = _megabytes(cells)
    return Result(
        title=study.title,
        summary=f"{sum(row['state'] == 'to run' for row in table):,} of {len(cells):,} cells to run, "
        f"with {study.trials:,} trials each: roughly {seconds:,.0f} s on {workers} worker(s), and {megabytes:,.0f} MB "
        "for each worker.",
        table=table,
        settings={"seconds": seconds, "megabytes": megabytes},
    )


def _outcomes(
    cells: list[Cell], store: Checkpoints, workers: int, scheduler: str | None
) -> Iterator[tuple[Cell, Outcome]]:
    if not cells:
        return
    processes = workers if scheduler else _processes(cells, workers)
    parts = {cell.key: cell.parts() for cell in cells}
    shared = workers // processes, numerics(), THEORIES.outside(), SAMPLERS.outside()
    tasks = [Task(cell, part, *shared) for cell in cells for part in parts[cell.key]]
    waiting: dict[str, dict[int, Any]] = defaultdict(dict)
    with open_pool(processes, scheduler) as pool:
        for task, result in track(_results(tasks, store, pool), len(tasks), "Running cells"):
            cell = task.cell
            waiting[cell.key][task.part.start] = result
            if len(waiting[cell.key]) == len(parts[cell.key]):
                pieces = [piece for _, piece in sorted(waiting.pop(cell.key).items())]
                finished = next((piece for piece in pieces if isinstance(piece, Outcome)), None)
                yield cell, finished or judge(cell, Runs.joined(pieces))


def _results(tasks: list[Task], store: Checkpoints, pool: Pool) -> Iterator[tuple[Task, Outcome | Runs]]:
    """The stored parts, and then the others as they finish."""
    new = []
    for task in tasks:
        if runs := store.load_part(task.cell, task.part):
            yield task, runs
        else:
            new.append(task)
    for task, result in results_of(pool, work, new):
        if isinstance(result, Runs):
            store.save_part(task.cell, task.part, result)
        yield task, result or failure(ValueError("it keeps killing its worker, which may be short of memory"))


def _processes(cells: list[Cell], workers: int) -> int:
    """As many as pay for their start, and fit in memory together."""
    if sum(cell.seconds() for cell in cells) <= _WORTH_PROCESSES:
        return 1
    return max(min(workers, int(machine.memory() / 1e6 // _megabytes(cells)) - 1), 1)


def _megabytes(cells: list[Cell]) -> float:
    """For one process."""
    return 300 + 8e-6 * max((cell.numbers() for cell in cells if fits_in_memory(cell.numbers())), default=0)
