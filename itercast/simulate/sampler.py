"""The interface of a sampler, which draws runs of a setting. It knows no theory."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from itercast.model import AbstractProblem, Method
from itercast.model.entries import Entries
from itercast.model.entries import stacked_quantities as stacked_quantities
from itercast.model.landscape import ProblemType
from itercast.model.pairs import MethodType, Pairs, Registered, Server
from itercast.support.checks import Array
from itercast.support.parallel import in_threads, one_blas_thread

Work: TypeAlias = Callable[[range, Array], None]  # It runs a range of the trials, and gives up once stop[0] is set.
_TASK_SECONDS = 0.005  # A thread is given at least this much work at a time.


@dataclass(frozen=True)
class Trials:
    """Which trials to run, and where to put their results."""

    kept: Array  # These are the steps to record.
    key: Array  # Together with a trial's number, this fixes its random numbers.
    first: int  # This is the number of the first trial.
    out: Array  # Its axes are the row of `stacked_quantities`, the trial and the kept step.
    peak: Array  # This holds each trial's largest value of the objective.

    def generator(self, trial: int) -> np.random.Generator:
        """Return the random numbers of this trial."""
        return np.random.default_rng([*self.key.tolist(), self.first + trial])


class Sampler(Server[ProblemType, MethodType]):
    """A quicker way to draw runs with the law of the real iteration. Subclass this, write `run`, and use `sampler_for`.

    setting: what is drawn. Its parts are `self.problem`, `self.method` and `self.steps`.

    Like a `Theory`, a sampler serves the method's default settings and those that it names in `supports`.
    """

    @cached_property
    def entries(self) -> Entries:
        """The rows that the problem's quantities take up in `Trials.out`."""
        return Entries(self.problem, self.setting.start)

    def run(self, rng: np.random.Generator) -> Mapping[str, ArrayLike]:
        """Draw one trial, and return each of the problem's quantities over the steps from 0."""
        raise NotImplementedError(f"{type(self).__name__} must have run or prepare")

    def seconds(self) -> float:
        """Return a rough cost of one step of one trial, by formula, for choosing an engine and sizing budgets."""
        return 1e-6

    def numbers(self) -> float:
        """Return how many floating-point numbers one worker holds in memory."""
        return 0.0

    def prepare(self, trials: Trials, workers: int) -> tuple[Work, int]:
        """Return a function that runs a range of the trials, and the number that a range must start at a multiple of.

        Override this in place of `run` to draw many trials at once.
        """

        def work(part: range, stop: Array) -> None:
            for trial in part:
                if stop[0]:
                    return
                with np.errstate(all="ignore"):  # An overflow is a result here.
                    values = self.run(trials.generator(trial))
                curves = stacked_quantities(self.problem, values, f"{type(self).__name__}.run")
                trials.out[:, trial] = curves[:, trials.kept]
                trials.peak[trial] = curves[-1].max()

        return work, 1

    def fill(self, trials: Trials, workers: int) -> None:
        """Run all the trials on so many threads, and write their results into `trials`."""
        count = len(trials.peak)
        work, multiple = self.prepare(trials, min(workers, count))
        seconds = max(self.steps, 1) * self.seconds()
        size = max(_TASK_SECONDS / seconds, count / (64 * workers))
        size = multiple * math.ceil(size / multiple)
        with one_blas_thread():
            in_threads(work, count, size, workers, "Simulating", brief=count * seconds < _TASK_SECONDS)

    def final_values(self, methods: Sequence[Method], trials: int, key: Array, workers: int) -> Array:
        """Run each of these methods in place of the setting's own, on the same random numbers.

        They are of the setting's kind and batch size, and this sampler serves each. Override this, and
        `seconds_together`, if they can be run more quickly side by side.

        Returns the quantities after the last step, over (method, quantity, trial). They are NaN where a run diverged.
        """
        values = np.empty((len(methods), self.entries.count, trials, 1))
        level = self.setting.divergence_level
        for method, out in zip(methods, values, strict=True):
            runs = Trials(np.array([self.steps]), key, 0, out, np.empty(trials))
            type(self)(self.setting._replace(method=method)).fill(runs, workers)
            out[:, runs.peak > level] = np.nan
        return values[..., 0]

    def seconds_together(self, methods: int) -> float:
        """Return a rough cost of one step of one trial in `final_values`, for so many methods."""
        return methods * self.seconds()


AnySampler: TypeAlias = Sampler[AbstractProblem, Method]


SAMPLERS: Pairs[AnySampler] = Pairs()


def sampler_for(problem: type[AbstractProblem], *methods: type[Method]) -> Callable[[Registered], Registered]:
    """Register a sampler, as a decorator on its class. It becomes the pair's "reduced" engine.

    problem: the kind of problem that it draws.
    methods: the kinds of method. Their subclasses are not included.

    Returns the decorator.

    >>> from itercast import Method, Problem
    >>> class Idle(Method):
    ...     def step(self, theta, batch, t):
    ...         return theta
    >>> @sampler_for(Problem, Idle)
    ... class Still(Sampler):
    ...     def run(self, rng):
    ...         first = self.problem.at_start(self.setting.start)
    ...         return {name: np.full(self.steps + 1, value) for name, value in first.items()}
    """
    return SAMPLERS.register(problem, *methods)
