"""Threads and processes."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import psutil
from threadpoolctl import ThreadpoolController

from itercast.progress import track
from itercast.support import machine
from itercast.support.checks import Array, whole

_limiting = threading.Lock()


def worker_count(workers: int | None) -> int:
    """`workers`, checked. None means every core that this process may use."""
    return machine.cores() if workers is None else whole("workers", workers, 1, 1024)


def in_threads(
    work: Callable[[range, Array], None], count: int, size: int, workers: int, label: str, brief: bool
) -> None:
    """Call `work(part, stop)` on `range(count)`, in parts of this size.

    Long work polls `stop[0]`, which is set on an error or an interrupt. A single `brief` part needs no thread for that.
    """
    stop = np.zeros(1, dtype=bool)
    parts = [range(i, min(i + size, count)) for i in range(0, count, size)]
    if brief and len(parts) == 1:
        work(parts[0], stop)
        return
    pool = ThreadPoolExecutor(workers)
    try:
        for _ in track(pool.map(lambda part: work(part, stop), parts), len(parts), label):
            pass
    finally:
        stop[0] = True
        pool.shutdown(cancel_futures=True)


def in_processes(count: int, calls: Iterable[Any], ordered: bool = True) -> Iterator[Any]:
    """The results of joblib's delayed calls, from worker processes that do not outlive this one."""
    from joblib import Parallel  # slow to import

    return Parallel(  # type: ignore[no-any-return]
        count,
        return_as="generator" if ordered else "generator_unordered",
        batch_size=1,
        max_nbytes=None,
        initializer=_exit_with,
        initargs=(os.getpid(),),
    )(calls)


def _exit_with(parent: int) -> None:
    """Start a thread that ends this process once its parent has gone, however that happens."""

    def watch() -> None:
        try:
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Inside this, BLAS neither competes with the workers nor changes its rounding with their number.

    The limit is one for the whole process, so only the first of callers that overlap sets it and lifts it.
    """
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _limiting.release()


@cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401 (it has a BLAS of its own, which must be loaded to be found)

    return ThreadpoolController()
