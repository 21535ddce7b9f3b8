"""Run a user's trials at several sizes, as many as each stage asks for and the time allows."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from itercast.progress import track
from itercast.support.checks import Array
from itercast.support.pools import Pool, results_of
from itercast.validate.journal import Journal
from itercast.validate.samples import Sample
from itercast.validate.user_trials import FinishedTrials, TrialRange, TrialRunner

Outcome = TypeVar("Outcome")
_TASK_SECONDS = 0.1
_MOST_IN_A_TASK = 256
_TIMED_TRIALS = 3  # The quickest of this many trials gives the cost at a size.


@dataclass
class Experiment:
    """The trials of one check. They count in the order of their numbers, whatever order they finish in."""

    runner: TrialRunner
    sizes: list[int]
    batch: int | None  # This is the most trials in one call, for a function that returns several.
    pool: Pool
    journal: Journal
    deadline: float

    def __post_init__(self) -> None:
        self.samples = {d: Sample() for d in self.sizes}
        timed = self.journal.notes.get("seconds", {})
        self.seconds = {d: timed.get(str(d), math.inf) for d in self.sizes}  # This is the least time of one trial.
        # These trials have finished but do not count yet. Each array is filed under its first trial's number.
        self._uncounted = {d: dict(self.journal.trials(d)) for d in self.sizes}

    @property
    def counts(self) -> Array:
        """The number of trials that count so far, at each size."""
        return np.array([sample.count for sample in self.samples.values()])

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() > self.deadline

    def require_same_trial(self) -> None:
        """Run the first stored trial again, and raise ValueError if the folder holds another function's trials."""
        if (stored := self._uncounted[self.sizes[0]].get(0)) is not None:
            again = self._run_first_trials(self.runner).values[0]
            if again.shape != stored[0].shape or not np.allclose(again, stored[0], rtol=1e-4, atol=0):
                raise ValueError(
                    f"{self.journal.folder} holds the trials of another function, or this one does not take all its "
                    "randomness from rng: choose another folder, or delete it"
                )

    def ignores_rng(self) -> bool:
        """Return whether a trial differs when it is run twice, as it does if it has a generator of its own."""
        first, second = self._run_first_trials(partial(_run_twice, self.runner))
        return not np.array_equal(first.values, second.values)

    def measure_costs(self, first_batch: int) -> None:
        """Run the first few trials at each size, so that `seconds` is known."""
        for count in [first_batch] if self.batch else range(1, _TIMED_TRIALS + 1):
            self.run_up_to(np.full(len(self.sizes), count))

    def run_up_to(self, counts: Array) -> None:
        """Run trials until each size has its count. The sizes advance in proportion, in case the time runs out."""
        wanted = dict(zip(self.sizes, counts.tolist(), strict=True))
        for d, count in wanted.items():
            self._count_finished(d, count)
        tasks = [task for d, count in wanted.items() for task in self._missing_trials(d, count)]
        tasks.sort(key=lambda task: task.numbers.start / wanted[task.d])
        timely = (task for task in tasks if not self.is_out_of_time)
        for task, outcome in track(results_of(self.pool, self.runner, timely), len(tasks), "Running trials"):
            finished = _unless_worker_died(task, outcome)
            self.seconds[task.d] = min(self.seconds[task.d], finished.seconds_each)
            self.journal.save(task.d, task.numbers.start, finished.values)
            self._uncounted[task.d][task.numbers.start] = finished.values
            self._count_finished(task.d, wanted[task.d])
        self.journal.note(seconds={str(d): seconds for d, seconds in self.seconds.items()})

    def _count_finished(self, d: int, most: int) -> None:
        """Add to the sample the finished trials that come next in order, until it has `most`."""
        sample = self.samples[d]
        uncounted = self._uncounted[d]
        for first in sorted(uncounted):
            if first > sample.count or sample.count >= most:
                break
            new = uncounted.pop(first)[sample.count - first :]
            now, later = np.split(new, [most - sample.count])
            if len(now):
                sample.add(now)
            if len(later) > len(uncounted.get(most, ())):
                uncounted[most] = later

    def _missing_trials(self, d: int, count: int) -> Iterator[TrialRange]:
        """Yield the trials below `count` that have not been run, in ranges that suit one task."""
        length = self.batch or int(np.clip(_TASK_SECONDS / self.seconds[d], 1, _MOST_IN_A_TASK))
        finished = sorted((first, first + len(values)) for first, values in self._uncounted[d].items())
        position = self.samples[d].count
        for first, stop in [*finished, (count, count)]:
            end = min(first, count)
            for start in range(position, end, length):
                yield TrialRange(d, range(start, min(start + length, end)))
            position = max(position, stop)

    def _run_first_trials(self, work: Callable[[TrialRange], Outcome]) -> Outcome:
        """Run the first call at the smallest size, without counting it."""
        task = TrialRange(self.sizes[0], range(min(self.batch or 1, 8)))
        ((_, outcome),) = results_of(self.pool, work, [task])
        return _unless_worker_died(task, outcome)


def _run_twice(runner: TrialRunner, task: TrialRange) -> tuple[FinishedTrials, FinishedTrials]:
    return runner(task), runner(task)


def _unless_worker_died(task: TrialRange, outcome: Outcome | None) -> Outcome:
    """Return the outcome, or raise ValueError if there is none because the task killed its worker."""
    if outcome is None:
        raise ValueError(f"{task} keeps killing its worker, which may be short of memory")
    return outcome
