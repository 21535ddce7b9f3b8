"""The interface of a sampler, which draws a setting's law. It knows no theory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from itercast.model import AbstractProblem, Method, Setting
from itercast.model.pairs import Pairs
from itercast.support.checks import Array

Work: TypeAlias = Callable[[range, Array], None]  # runs a range of the trials, unless stop[0] gets set


@dataclass(frozen=True)
class Trials:
    """Which trials to run, and where to put them."""

    kept: Array  # the steps to record
    key: Array  # with a trial's number, this fixes its random numbers
    first: int  # the number of the first trial
    out: Array  # (quantity, trial, kept step)
    peak: Array  # each trial's largest squared error

    def generator(self, trial: int) -> np.random.Generator:
        return np.random.default_rng([*self.key.tolist(), self.first + trial])


class Sampler:
    """A quicker way to the law of a setting's real iteration. Subclass this, write `run`, and use `sampler_for`.

    setting: what is drawn. Its parts are `self.problem`, `self.method` and `self.steps`.
    """

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.problem: Any = setting.problem
        self.method: Any = setting.method
        self.steps = setting.steps

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        """For a sampler of only some settings of its problem and method."""
        return True

    def run(self, rng: np.random.Generator) -> Mapping[str, Any]:
        """One trial: each of the problem's quantities, over the steps from 0."""
        raise NotImplementedError(f"{type(self).__name__} must have run or prepare")

    def seconds(self) -> float:
        """A rough cost of one step of one trial, by formula, for choosing an engine and sizing budgets."""
        return 1e-6

    def numbers(self) -> float:
        """The doubles that one worker holds."""
        return 0.0

    def prepare(self, trials: Trials, workers: int) -> tuple[Work, int]:
        """In place of `run`, for many trials at once. Also gives the number that a range's start is a multiple of."""

        def work(part: range, stop: Array) -> None:
            for trial in part:
                if stop[0]:
                    return
                with np.errstate(all="ignore"):  # an overflow is a result here
                    values = self.run(trials.generator(trial))
                curves = stacked_quantities(self.problem, values, f"{type(self).__name__}.run")
                trials.out[:, trial] = curves[:, trials.kept]
                trials.peak[trial] = curves[-1].max()

        return work, 1


def stacked_quantities(problem: AbstractProblem, values: Mapping[str, Any], who: str) -> Array:
    """In the problem's order, with an infinite squared error where it has overflowed."""
    names = [quantity.name for quantity in problem.quantities]
    if not isinstance(values, Mapping) or set(names) - set(values):
        raise ValueError(f"{who} must give a dictionary with {names}, got {str(values)[:80]}")
    stacked = np.array([values[name] for name in names], float)
    stacked[-1] = np.fmin(stacked[-1], np.inf)
    return stacked


SAMPLERS: Pairs[Sampler] = Pairs()


def sampler_for(problem: type[AbstractProblem], *methods: type[Method]) -> Callable[[type[Sampler]], Any]:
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
