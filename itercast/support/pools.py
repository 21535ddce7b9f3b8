"""Run tasks in other processes, here or on a Dask cluster, and find out which task kills a worker."""

import logging
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Protocol, TypeVar

import cloudpickle

from itercast.support.parallel import in_processes

if TYPE_CHECKING:
    from distributed import Client, Future

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

_PATIENCE = 30  # Once all workers have died, a new one has this many seconds to join.
_RESUME = "Finished work is kept: run the same command to resume"


class Pool(Protocol):
    """Somewhere to run tasks."""

    def run(self, work: Callable[[Task], Outcome], tasks: Iterable[Task]) -> Iterator[tuple[Task, Outcome | None]]:
        """Yield each task with `work(task)` in any order, or with None if a worker died while it was under way."""


@contextmanager
def open_pool(processes: int, scheduler: str | None = None) -> Iterator[Pool]:
    """Open the Dask cluster at the scheduler's address, or without one a pool of so many local processes."""
    if not scheduler:
        yield LocalPool(processes) if processes > 1 else ThisProcess()
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("a scheduler needs Dask: install itercast with its dask extra") from None
    with _talking_to(scheduler):
        client = Client(scheduler, timeout=10, set_as_default=False)
    with client, client.as_current():
        yield DaskPool(client, scheduler)


def results_of(
    pool: Pool, work: Callable[[Task], Outcome], tasks: Iterable[Task]
) -> Iterator[tuple[Task, Outcome | None]]:
    """Yield each task with its outcome, in any order.

    A task that was under way when a worker died runs again alone. Its outcome is None if it then kills a worker.
    """
    suspects = []
    for task, outcome in pool.run(work, tasks):
        if outcome is None:
            suspects.append(task)
        else:
            yield task, outcome
    for task in suspects:
        yield from pool.run(work, [task])


class ThisProcess:
    """A pool with no workers. Nothing is copied, so the user's function may hold any state."""

    def run(self, work: Callable[[Task], Outcome], tasks: Iterable[Task]) -> Iterator[tuple[Task, Outcome | None]]:
        for task in tasks:
            yield task, work(task)


class LocalPool:
    """A pool of processes on this machine."""

    def __init__(self, processes: int) -> None:
        self.processes = processes

    def run(self, work: Callable[[Task], Outcome], tasks: Iterable[Task]) -> Iterator[tuple[Task, Outcome | None]]:
        waiting = enumerate(tasks)
        under_way: dict[int, Task] = {}

        def calls() -> Iterator[Callable[[], tuple[int, Outcome]]]:
            for number, task in waiting:
                under_way[number] = task
                yield partial(_run_pickled, cloudpickle.dumps(partial(_with_number, number, work, task)))

        while True:
            try:
                for number, outcome in in_processes(self.processes, calls(), ordered=False):
                    yield under_way.pop(number), outcome
                return
            except BrokenExecutor:
                while under_way:
                    yield under_way.popitem()[1], None


class DaskPool:
    """A Dask cluster. Tasks are queued even while it has no worker, since that is what makes an adaptive one start."""

    def __init__(self, client: "Client", address: str) -> None:
        self.client = client
        self.address = address
        self._last_busy: float | None = None  # This is when a worker was last seen while tasks were under way.
        self._has_said_it_waits = False

    def run(self, work: Callable[[Task], Outcome], tasks: Iterable[Task]) -> Iterator[tuple[Task, Outcome | None]]:
        from distributed import KilledWorker

        waiting = iter(tasks)
        under_way: dict[Future, Task] = {}
        has_lost_worker = False
        while True:
            with _talking_to(self.address, self.client):
                threads = sum(self.client.nthreads().values())
            for task in islice(waiting, max(2 * threads + 1 - len(under_way), 0)):
                pickled = cloudpickle.dumps(partial(work, task))
                with _talking_to(self.address, self.client):
                    under_way[self.client.submit(_run_pickled, pickled, pure=False)] = task
            if not under_way:
                break
            self._watch_workers(threads, under_way.values())
            for future in self._finished(list(under_way)):
                with _talking_to(self.address, self.client):
                    error = future.exception() if future.status == "error" else None
                    outcome = None if error else future.result()
                if error and not isinstance(error, KilledWorker):
                    error.add_note("This was raised on a Dask worker.")
                    raise error
                has_lost_worker |= bool(error)
                yield under_way.pop(future), outcome
        if not has_lost_worker:  # An adaptive cluster may now retire its workers, and take long to start new ones.
            self._last_busy = None

    def _finished(self, futures: "list[Future]") -> "Iterable[Future]":
        """Wait for up to two seconds, and return the futures that have finished."""
        from distributed import wait

        with _talking_to(self.address, self.client):
            try:
                return list(wait(futures, timeout=2, return_when="FIRST_COMPLETED").done)
            except TimeoutError:
                return []

    def _watch_workers(self, threads: int, tasks: Iterable[object]) -> None:
        """Raise ConnectionError if the workers have all died and stay away. The first may take any time to join."""
        if threads:
            self._last_busy = time.monotonic()
        elif self._last_busy is not None and time.monotonic() - self._last_busy > _PATIENCE:
            names = "; ".join(dict.fromkeys(map(str, tasks)))
            raise ConnectionError(f"every worker has died, and none came back. Under way were: {names}. {_RESUME}")
        elif not self._has_said_it_waits:
            logging.getLogger(__name__).info("Waiting for a worker to join %s.", self.address)
            self._has_said_it_waits = True


@contextmanager
def _talking_to(address: str, client: "Client | None" = None) -> Iterator[None]:
    """Turn the many ways in which Dask reports a lost scheduler into one ConnectionError."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError | CancelledError) or (client and client.status != "running"):
            raise ConnectionError(f"there is no answer from the scheduler at {address}. {_RESUME}") from error
        raise


def _run_pickled(pickled: bytes) -> Outcome:  # type: ignore[type-var]
    """Unpickle a call and make it. If the pool itself unpickled it, a missing module would take the worker down."""
    try:
        call: Callable[[], Outcome] = pickle.loads(pickled)
    except ModuleNotFoundError as error:
        raise ValueError(
            f"a worker cannot import {error.name}: install it on each, or define your code in the script that you run"
        ) from None
    return call()


def _with_number(number: int, work: Callable[[Task], Outcome], task: Task) -> tuple[int, Outcome]:
    return number, work(task)
