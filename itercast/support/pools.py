"""Run tasks in other processes, here or on a Dask cluster, and say which were under way when a worker died."""

import logging
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeAlias, TypeVar

import cloudpickle
from joblib import delayed

from itercast.support.parallel import in_processes

Task = TypeVar("Task")
# Takes a function and tasks, and yields each task with its result, or with None if a worker died while it was out.
Pool: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[tuple[Any, Any]]]

_PATIENCE = 30  # seconds for a new worker to join, once all have died


def results_of(pool: Pool, work: Callable[[Task], Any], tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
    """In any order. A task that was out when a worker died runs again alone, and gets None if it then kills one."""
    suspects = []
    for task, result in pool(work, tasks):
        if result is None:
            suspects.append(task)
        else:
            yield task, result
    for task in suspects:
        yield from pool(work, [task])


def local_pool(processes: int) -> Pool:
    def pool(work: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
        waiting = enumerate(tasks)
        out: dict[int, Any] = {}

        def calls() -> Iterator[Any]:
            for number, task in waiting:
                out[number] = task
                yield delayed(_numbered)(number, cloudpickle.dumps((work, task)))

        while True:
            try:
                for number, result in in_processes(processes, calls(), ordered=False):
                    yield out.pop(number), result
                return
            except BrokenExecutor:
                while out:
                    yield out.popitem()[1], None

    return pool if processes > 1 else _here


def _here(work: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """With no worker, nothing is copied: the user's function may hold any state."""
    for task in tasks:
        yield task, work(task)


@contextmanager
def dask_pool(address: str, describe: Callable[[Any], str]) -> Iterator[Pool]:
    try:
        from distributed import Client, KilledWorker, wait
    except ImportError:
        raise ValueError("a scheduler needs Dask: install itercast with its dask extra") from None

    def pool(work: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
        waiting = iter(tasks)
        out: dict[Any, Any] = {}
        last_seen = time.monotonic()
        while True:
            if threads := sum(client.nthreads().values()):
                last_seen = time.monotonic()
            elif out and time.monotonic() - last_seen > _PATIENCE:
                names = "; ".join(dict.fromkeys(map(describe, out.values())))
                raise _NoWorkers(f"every worker has died, and none came back. Under way were: {names}")
            for task in islice(waiting, max(2 * threads + 1 - len(out), 0)):
                out[client.submit(_unpacked, cloudpickle.dumps((work, task)), pure=False)] = task
            if not out:
                return
            try:
                finished = wait(list(out), timeout=2, return_when="FIRST_COMPLETED").done
            except TimeoutError:
                continue
            for future in finished:
                try:
                    result = future.result()
                except KilledWorker:
                    result = None
                yield out.pop(future), result

    with _connection(address):
        client = Client(address, timeout=10, set_as_default=False)
    with client, client.as_current():
        with _connection(address):
            if not client.nthreads():
                logging.getLogger(__name__).info("Waiting for a worker to join %s.", address)
                client.wait_for_workers(1)

        def guarded(work: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
            with _connection(address, client):
                yield from pool(work, tasks)

        yield guarded


class _NoWorkers(Exception):
    pass


@contextmanager
def _connection(address: str, client: Any = None) -> Iterator[None]:
    """Dask reports a lost scheduler in many ways, depending on what it was doing."""
    resume = "Finished work is kept: run the same command to resume"
    try:
        yield
    except _NoWorkers as error:
        raise ConnectionError(f"{error}. {resume}") from None
    except Exception as error:
        if isinstance(error, OSError | CancelledError) or (client and client.status != "running"):
            raise ConnectionError(f"there is no answer from the scheduler at {address}. {resume}") from error
        raise


def _unpacked(parcel: bytes) -> Any:
    """A pool's own unpacking would take the worker down if it lacked a module."""
    try:
        work, task = pickle.loads(parcel)
    except ModuleNotFoundError as error:
        raise ValueError(
            f"a worker cannot import {error.name}: install it on each, or define your code in the script that you run"
        ) from None
    return work(task)


def _numbered(number: int, parcel: bytes) -> tuple[int, Any]:
    return number, _unpacked(parcel)
