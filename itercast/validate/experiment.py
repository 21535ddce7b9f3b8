"""Run a user's trials at several sizes, as many as each stage asks for and the time allows."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from itercast.progress import track
from itercast.support.checks import Array
from itercast.support.pools import Pool, results_of
from itercast.validate.journal import Journal
from itercast.validate.samples import Sample
from itercast.validate.user_trials import Done, Task, Trials

_TASK_SECONDS = 0.1
_MOST_IN_A_TASK = 256
_TIMED = 3  # trials at each size, of which the quickest gives its cost


@dataclass
class Experiment:
    trials: Trials
    sizes: list[int]
    batch: int | None  # the most trials to a call, for a function that returns several
    pool: Pool
    journal: Journal
    deadline: float
    samples: list[Sample] = field(init=False)
    seconds: list[float] = field(init=False)  # for one trial at each size, as measured in this call

    def __post_init__(self) -> None:
        self.samples = [Sample() for _ in self.sizes]
        self.seconds = [math.inf for _ in self.sizes]
        self._waiting: list[dict[int, Array]] = [{} for _ in self.sizes]  # finished, by number, and not yet counted
        for d, waiting in zip(self.sizes, self._waiting, strict=True):
            for first, values in self.journal.trials(d):
                waiting.update(enumerate(values, first))

    @property
    def counts(self) -> Array:
        return np.array([sample.count for sample in self.samples])

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self.deadline

    def require_same_trial(self) -> None:
        """Run the first stored trial again, lest the folder be another function's."""
        if (stored := self._waiting[0].get(0)) is not None:
            again = self._run(self.trials, self._first_task()).values[0]
            if again.shape != stored.shape or not np.allclose(again, stored, rtol=1e-4, atol=0):
                raise ValueError(
                    f"{self.journal.folder} holds the trials of another function, or this one does not take all its "
                    "randomness from rng: choose another folder, or delete it"
                )

    def ignores_rng(self) -> bool:
        """Whether a trial differs when it is run twice, as it does with a generator of its own."""
        first, second = self._run(partial(_twice, self.trials), self._first_task())
        return not np.array_equal(first.values, second.values)

    def measure_costs(self, fewest: int) -> None:
        for count in [fewest] if self.batch else range(1, _TIMED + 1):
            self.run_up_to(np.full(len(self.sizes), count))

    def run_up_to(self, counts: Array) -> None:
        """The sizes advance together, so whenever the time runs out, they are in proportion."""
        tasks = [task for i, count in enumerate(counts) for task in self._tasks(i, int(count))]
        tasks.sort(key=lambda task: task.numbers.start / counts[self.sizes.index(task.d)])
        timely = (task for task in tasks if not self.out_of_time)
        for task, done in track(results_of(self.pool, self.trials, timely), len(tasks), "Running trials"):
            i = self.sizes.index(task.d)
            self.seconds[i] = min(self.seconds[i], _alive(task, done).seconds)
            self.journal.save(task.d, task.numbers.start, done.values)
            self._waiting[i].update(zip(task.numbers, done.values, strict=True))
            self._count(i, counts[i])
        for i, count in enumerate(counts):
            self._count(i, count)

    def _count(self, i: int, most: int) -> None:
        """Trials count in the order of their numbers, whatever order they finish in."""
        sample = self.samples[i]
        waiting = self._waiting[i]
        ready: list[Array] = []
        while (number := sample.count + len(ready)) < most and number in waiting:
            ready.append(waiting.pop(number))
        if ready:
            sample.add(np.array(ready))

    def _tasks(self, i: int, count: int) -> Iterator[Task]:
        size = self.batch or int(np.clip(_TASK_SECONDS / self.seconds[i], 1, _MOST_IN_A_TASK))
        first = self.samples[i].count
        while first < count:
            stop = first + 1
            while stop < min(first + size, count) and stop not in self._waiting[i]:
                stop += 1
            if first not in self._waiting[i]:
                yield Task(self.sizes[i], range(first, stop))
            first = first + 1 if first in self._waiting[i] else stop

    def _first_task(self) -> Task:
        return Task(self.sizes[0], range(min(self.batch or 1, 8)))

    def _run(self, work: Callable[[Task], Any], task: Task) -> Any:
        ((_, result),) = results_of(self.pool, work, [task])
        return _alive(task, result)


def _twice(trials: Trials, task: Task) -> tuple[Done, Done]:
    return trials(task), trials(task)


def _alive(task: Task, result: Any) -> Any:
    if result is None:
        raise ValueError(f"{task} keeps killing its worker, which may be short of memory")
    return result
