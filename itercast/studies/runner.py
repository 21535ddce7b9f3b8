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
from itercast.results.labels import distinguishing_names
from itercast.simulate.sampler import SAMPLERS
from itercast.studies.cells import Cell, numerics
from itercast.studies.checkpoints import Checkpoints
from itercast.studies.results import StudyResults, open_results
from itercast.studies.storage import FILE_NAME, require_replaceable, write_results
from itercast.studies.study import Study, read_study
from itercast.studies.work import CellPart, CellResult, failure, judge, work
from itercast.support import machine
from itercast.support.checks import fits_in_memory
from itercast.support.parallel import worker_count
from itercast.support.pools import Pool, open_pool, results_of
from itercast.validate.lab import Runs

_WORTH_PROCESSES = 6.0  # For fewer seconds of work than this, starting processes costs more than they save.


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
    store.delete_old_drafts()
    missing = [cell for cell in cells if store.load(cell) is None]
    if len(missing) < len(cells):
        logging.getLogger(__name__).info("%d of %d cells are already done.", len(cells) - len(missing), len(cells))
    failed: dict[str, CellResult] = {}  # These are never stored, so that the next run tries them again.
    for cell, result in _finished_cells(missing, store, workers, scheduler):
        if result.verdict.status == "failed":
            failed[cell.key] = result
        else:
            store.save(cell, result)

    def result_of(cell: Cell) -> CellResult:
        if (result := failed.get(cell.key) or store.load(cell)) is None:
            raise ValueError(f"a finished cell vanished from {store.folder}: run the same command again")
        return result

    write_results(file, study, cells, result_of)
    return open_results(file)


def dry_run(
    study: Study | str | PathLike[str], folder: str | PathLike[str] | None = None, *, workers: int | None = None
) -> Result:
    """List a study's cells, with rough estimates of time and memory. Nothing is run or written.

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
    columns = [cell.columns() for cell in cells]
    shown = {"method", "d", "m", "schedule", "steps", *distinguishing_names(columns, ["schedule"])}
    names = [name for name in dict.fromkeys(name for row in columns for name in row) if name in shown]
    for cell, row in zip(cells, columns, strict=True):
        is_done = folder is not None and Checkpoints(Path(folder)).load(cell) is not None
        seconds = cell.seconds()
        state = "done" if is_done else "to run" if seconds else "cannot run"
        seconds_left = 0.0 if is_done else round(seconds, 2)
        table.append({name: row.get(name) for name in names} | {"seconds": seconds_left, "state": state})
    seconds = sum(row["seconds"] for row in table) / workers
    megabytes = _megabytes_per_process(cells)
    return Result(
        title=study.title,
        summary=f"{sum(row['state'] == 'to run' for row in table):,} of {len(cells):,} cells to run, "
        f"with {study.trials:,} trials each: roughly {seconds:,.0f} s on {workers} worker(s), and {megabytes:,.0f} MB "
        "for each worker.",
        table=table,
        settings={"seconds": seconds, "megabytes": megabytes},
    )


def _finished_cells(
    cells: list[Cell], store: Checkpoints, workers: int, scheduler: str | None
) -> Iterator[tuple[Cell, CellResult]]:
    """Run the cells, and yield each with its result as soon as all of its parts have finished."""
    if not cells:
        return
    processes = workers if scheduler else _process_count(cells, workers)
    parts = {cell.key: cell.parts() for cell in cells}
    problems = {type(cell.base.problem) for cell in cells}  # A worker need not be able to import unrelated code.
    theories, samplers = (
        [each for each in pairs.outside() if each.problem in problems] for pairs in (THEORIES, SAMPLERS)
    )
    shared = workers // processes, numerics(), theories, samplers
    tasks = [CellPart(cell, part, *shared) for cell in cells for part in parts[cell.key]]
    waiting: dict[str, dict[int, Any]] = defaultdict(dict)
    with open_pool(processes, scheduler) as pool:
        for task, result in track(_finished_parts(tasks, store, pool), len(tasks), "Running cells"):
            cell = task.cell
            waiting[cell.key][task.trials.start] = result
            if len(waiting[cell.key]) == len(parts[cell.key]):
                pieces = [piece for _, piece in sorted(waiting.pop(cell.key).items())]
                finished = next((piece for piece in pieces if isinstance(piece, CellResult)), None)
                yield cell, finished or judge(cell, Runs.joined(pieces))


def _finished_parts(
    tasks: list[CellPart], store: Checkpoints, pool: Pool
) -> Iterator[tuple[CellPart, CellResult | Runs]]:
    """Yield the parts that are stored, and then run the others and yield them as they finish."""
    new = []
    for task in tasks:
        if runs := store.load_part(task.cell, task.trials):
            yield task, runs
        else:
            new.append(task)
    for task, result in results_of(pool, work, new):
        if isinstance(result, Runs):
            store.save_part(task.cell, task.trials, result)
        yield task, result or failure(ValueError("it keeps killing its worker, which may be short of memory"))


def _process_count(cells: list[Cell], workers: int) -> int:
    """Return how many processes to use: as many as are worth starting, and fit in memory together."""
    if sum(cell.seconds() for cell in cells) <= _WORTH_PROCESSES:
        return 1
    return max(min(workers, int(machine.memory() / 1e6 // _megabytes_per_process(cells)) - 1), 1)


def _megabytes_per_process(cells: list[Cell]) -> float:
    """Return roughly the memory that a process needs for the largest cell that can run."""
    return 300 + 8e-6 * max((cell.numbers() for cell in cells if fits_in_memory(cell.numbers())), default=0)
