"""Share work among threads or among local processes."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import TypeVar

import numpy as np
import psutil

from itercast.progress import track
from itercast.support import machine
from itercast.support.blas import is_blas_limited, one_blas_thread
from itercast.support.checks import Array, checked_int

__all__ = ["in_processes", "in_threads", "one_blas_thread", "worker_count"]

Outcome = TypeVar("Outcome")


def worker_count(workers: int | None) -> int:
    """Check a number of workers. None stands for every core that this process may use."""
    return machine.cores() if workers is None else checked_int("workers", workers, 1, 1024)


def in_threads(
    work: Callable[[range, Array], None], count: int, size: int, workers: int, label: str, brief: bool
) -> None:
    """Split `range(count)` into parts of this size, and call `work(part, stop)` on each from a pool of threads.

    Long work should poll `stop[0]`, which is set on an error or an interrupt. A single `brief` part runs in the calling
    thread. If the caller has limited BLAS to one thread, so has each worker. `label` names the progress bar.
    """
    stop = np.zeros(1, dtype=bool)
    parts = [range(i, min(i + size, count)) for i in range(0, count, size)]
    if brief and len(parts) == 1:
        work(parts[0], stop)
        return
    inherits_limit = is_blas_limited()

    def run(part: range) -> None:
        with one_blas_thread() if inherits_limit else nullcontext():
            work(part, stop)

    pool = ThreadPoolExecutor(workers)
    try:
        for _ in track(pool.map(run, parts), len(parts), label):
            pass
    finally:
        stop[0] = True
        pool.shutdown(cancel_futures=True)


def in_processes(count: int, calls: Iterable[Callable[[], Outcome]], ordered: bool = True) -> Iterator[Outcome]:
    """Yield the results of the calls, from so many worker processes. The workers do not outlive this process.

    A daemon process, such as a worker of `multiprocessing`, may start no others, so it makes the calls itself.
    """
    from joblib import Parallel, delayed  # It is slow to import.

    if multiprocessing.current_process().daemon:
        return (call() for call in calls)
    parallel = Parallel(
        count,
        backend="loky",  # Whichever backend the user has chosen for their own work, this one survives a worker's death.
        return_as="generator" if ordered else "generator_unordered",
        batch_size=1,
        max_nbytes=None,
        initializer=_exit_with_parent,
        initargs=(os.getpid(),),
    )
    outcomes: Iterator[Outcome] = parallel(delayed(call)() for call in calls)
    return outcomes


def _exit_with_parent(parent: int) -> None:
    """Start a thread that ends this process once its parent has gone, however that happens."""

    def watch() -> None:
        try:
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
