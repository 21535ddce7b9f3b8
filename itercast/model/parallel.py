"""Threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import psutil
from threadpoolctl import ThreadpoolController

from itercast.model.checks import Array, whole
from itercast.progress import track


def worker_count(workers: int | None) -> int:
    """`workers`, checked. None means every core that this process may use."""
    return _cores() if workers is None else whole("workers", workers, 1, 1024)


def in_threads(
    work: Callable[[range, Array], None], count: int, size: int, workers: int, label: str, brief: bool
) -> None:
    """Call `work(part, stop)` on `range(count)`, in parts of this size.

    Long work polls `stop[0]`, which is set on an error or an interrupt. A single `brief` part needs no thread for that.
    """
    stop, parts = np.zeros(1, dtype=bool), [range(i, min(i + size, count)) for i in range(0, count, size)]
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


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Inside this, BLAS neither competes with the workers nor changes its rounding with their number."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


@cache
def _thread_pools() -> Any:
    import_module("scipy.linalg")  # it has a BLAS of its own, which must be loaded to be found
    return ThreadpoolController()


@cache
def _cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
