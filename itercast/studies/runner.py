"""Run a study's missing cells, here or on a Dask cluster. Only this process touches the disk."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed, parallel_config

from itercast.model.parallel import worker_count
from itercast.model.results import Result
from itercast.progress import track
from itercast.studies.cells import Cell, Outcome, judge, numerics, work
from itercast.studies.checkpoints import Checkpoints
from itercast.studies.results import StudyResults, open_results
from itercast.studies.storage import FILE_NAME, require_replaceable, write_results
from itercast.studies.study import Study, read_study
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

    workers: local processes, by default one for each core.
    scheduler: the address of a Dask scheduler, to use its workers instead.
    """
    study, workers = study if isinstance(study, Study) else read_study(study), worker_count(workers)
    cells, store, file = study.cells(), Checkpoints(Path(folder)), Path(folder, FILE_NAME)
    require_replaceable(file)
    store.sweep()
    missing = [cell for cell in cells if store.load(cell) is None]
    if len(missing) < len(cells):
        logging.getLogger(__name__).info("%d of %d cells are already done.", len(cells) - len(missing), len(cells))
    failed: dict[str, Outcome] = {}  # never stored, so that the next run tries them again
    for cell, outcome in _outcomes(missing, workers, scheduler):
        if outcome.facts["status"] == "failed":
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
    """The cells, with rough estimates of time and memory. Nothing is run or written."""
    study, workers = study if isinstance(study, Study) else read_study(study), worker_count(workers)
    cells = study.cells()
    table: list[dict[str, Any]] = []
    for cell in cells:
        done, seconds = folder is not None and Checkpoints(Path(folder)).load(cell) is not None, cell.seconds()
        sizes = {name: getattr(cell, name) for name in ("method", "d", "m", "sigma", "steps")}
        state = "done" if done else "to run" if seconds else "cannot run"
        left = 0.0 if done else round(seconds, 2)
        table.append(sizes | {"lam": cell.lam_in_words, "alpha": cell.start[0], "seconds": left, "state": state})
    seconds = sum(row["seconds"] for row in table) / workers
    megabytes = 300 + 8e-6 * max(cell.numbers() for cell in cells)
    return Result(
        title=study.title,
        summary=f"{sum(row['state'] == 'to run' for row in table):,} of {len(cells):,} cells to run, "
        f"with {study.trials:,} trials each: roughly {seconds:,.0f} s on {workers} worker(s), and {megabytes:,.0f} MB "
        "for each worker.",
        table=table,
        settings={"seconds": seconds, "megabytes": megabytes},
    )


def _outcomes(cells: list[Cell], workers: int, scheduler: str | None) -> Iterator[tuple[Cell, Outcome]]:
    by_key, parts = {cell.key: cell for cell in cells}, {cell.key: cell.parts() for cell in cells}
    processes = workers if scheduler or sum(cell.seconds() for cell in cells) > _WORTH_PROCESSES else 1
    tasks = (delayed(work)(cell, part, numerics(), workers // processes) for cell in cells for part in parts[cell.key])
    waiting: dict[str, dict[int, Any]] = defaultdict(dict)
    with _parallel(processes, scheduler) as parallel:
        for key, first, result in track(parallel(tasks), sum(map(len, parts.values())), "Running cells"):
            waiting[key][first] = result
            if len(waiting[key]) == len(parts[key]):
                pieces = [piece for _, piece in sorted(waiting.pop(key).items())]
                finished = next((piece for piece in pieces if isinstance(piece, Outcome)), None)
                yield by_key[key], finished or judge(by_key[key], Runs.joined(pieces))


@contextmanager
def _parallel(processes: int, scheduler: str | None) -> Iterator[Any]:
    options = {"return_as": "generator_unordered", "batch_size": 1, "pre_dispatch": "4*n_jobs"}
    try:
        if scheduler is None:
            yield Parallel(processes, max_nbytes=None, **options)
        else:
            with _client(scheduler), parallel_config(backend="dask", wait_for_workers_timeout=None):
                yield Parallel(-1, **options)
    except (BrokenExecutor, ConnectionError) as error:
        raise ValueError(
            f"a worker was lost ({type(error).__name__}). Finished cells are kept: run the same command to resume"
        ) from error


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("a scheduler needs Dask: install itercast with its dask extra") from None
    client = Client(address, timeout=10)
    if not client.nthreads():
        logging.getLogger(__name__).info("Waiting for a worker to join %s.", address)
        client.wait_for_workers(1)
    return client
