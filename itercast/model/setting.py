"""A setting is one thing to predict or to run, and a grid is many of them."""

import json
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from itercast.model.fields import described, field_names, outline_in_words
from itercast.model.method import Method
from itercast.model.problem import AbstractProblem, Start
from itercast.support.checks import MAX_STEPS, Array, checked_int

_BLOW_UP = 1e6


class Setting(NamedTuple):
    """The four arguments that `predict`, `simulate` and `compare` take first. Unpack it with a star.

    problem: what is learned.
    method: how it is learned.
    start: where a run begins, in a form that the problem knows. None is the problem's usual start.
    steps: the length of a run.

    >>> from itercast import Problem, ProxLinear, State
    >>> print(Setting(Problem(200), ProxLinear(32, 10), State(1, 0.5, 1, 0.5), 100))
    d = 200, σ = 0, prox-linear, m = 32, λ = 10, start (1, 0.5, 1, 0.5), 100 steps
    """

    problem: AbstractProblem
    method: Method
    start: Start
    steps: int

    @property
    def schedule(self) -> Array:
        """The inverse λ of the learning rate at each step, as compiled code takes it."""
        return self.method.schedule(self.steps)

    @property
    def samples(self) -> int:
        """The number of samples that a run uses."""
        return self.problem.sampling.samples_in(self.method.m, self.steps * self.method.batches)

    @property
    def divergence_level(self) -> float:
        """The value of the problem's objective beyond which a run has diverged."""
        first = float(self.problem.at_start(self.start)[self.problem.objective.name])
        return _BLOW_UP * (1 + abs(first) + self.problem.noise**2)

    @property
    def key(self) -> str:
        """A text that is the same for equal settings."""
        return json.dumps(self.description())

    def description(self, whole: bool = False) -> dict[str, Any]:
        """Return the setting in JSON's types. Long arrays are written out only if wanted `whole`."""
        parts = {"problem": self.problem.settings(whole), "method": self.method.settings(whole)}
        return parts | {"start": described(self.start, whole), "steps": self.steps}

    def varied(self, changes: Mapping[str, Any]) -> "Setting":
        """Return the checked setting that would have been built with these values of the method or the problem."""
        of_method = {name: value for name, value in changes.items() if name in field_names(self.method)}
        of_problem = {name: value for name, value in changes.items() if name not in of_method}
        if unknown := of_problem.keys() - set(field_names(self.problem)):
            raise ValueError(f"{self.method.title} has no {min(unknown)} to vary, and neither has the problem")
        problem = self.problem.with_settings(**of_problem)
        return checked_setting(problem, self.method.with_settings(**of_method), self.start, self.steps)

    def __str__(self) -> str:
        length = "1 step" if self.steps == 1 else f"{self.steps:,} steps"
        return f"{self.problem}, {self.method}, {start_in_words(self.start)}, {length}"


def checked_setting(problem: object, method: object, start: Start, steps: object) -> Setting:
    """Check that the four arguments of an entry point fit together, and return them as a `Setting`."""
    if not isinstance(problem, AbstractProblem):
        raise ValueError(f"problem must be a Problem, or another kind of problem, got {problem!r}")
    if not isinstance(method, Method):
        raise ValueError(f"method must be a Method, got {method!r}")
    start = problem.checked_start(start)
    length = checked_int("steps", steps, 0, MAX_STEPS)
    setting = Setting(problem.for_start(start), method.for_steps(length), start, length)
    setting.problem.sampling.epoch(method.m)
    setting.method.check(setting.problem, length)
    return setting


def start_in_words(start: Start) -> str:
    """Describe a start, for use within a sentence."""
    if start is None:
        return "the usual start"
    return str(start) if "start" in str(start) else f"start {start}"


class Grid:
    """Every combination of some lists of values, each for a setting of the method or the problem."""

    def __init__(self, lists: Mapping[str, object]) -> None:
        self._values = {name: _listed(name, lists[name]) for name in sorted(lists) if lists[name] is not None}
        self.axes = {name: _coordinates(values) for name, values in self._values.items()}
        self.shape = tuple(map(len, self.axes.values()))
        self.count = float(np.prod(self.shape, dtype=float))

    def settings(self, given: Setting) -> list[Setting]:
        """Return the checked setting of each cell, from the four arguments as the user gave them."""
        cells = product(*self._values.values())
        return [given.varied(dict(zip(self._values, cell, strict=True))) for cell in cells]

    def stacked(self, arrays: Sequence[ArrayLike]) -> Array:
        """Join one array for each cell into a single array, whose first axes are the grid's."""
        joined = np.asarray(arrays[0] if len(arrays) == 1 else arrays)
        return joined.reshape((*self.shape, *np.shape(arrays[0])))


def _listed(name: str, given: Any) -> list[Any]:
    values = list(given) if isinstance(given, list | tuple | range) else np.atleast_1d(given).tolist()
    if not values:
        raise ValueError(f"{name} must be a list of one or more values, got an empty one")
    is_nested_array = isinstance(given, np.ndarray) and name not in ("lam", "learning_rate") and given.ndim > 1
    if is_nested_array:
        raise ValueError(f"{name} must be a list of one or more values, got shape {given.shape}")
    return values


def _coordinates(values: list[Any]) -> Array:
    """Label an axis of the grid by its numbers, or else by text. Labels that would be equal are numbered."""
    if all(isinstance(value, int | float | np.number) for value in values):
        return np.array(values)
    texts = [
        outline_in_words(value) or (f"function {i}" if callable(value) else str(value))
        for i, value in enumerate(values, 1)
    ]
    return np.array([f"{text} (no. {i})" if texts.count(text) > 1 else text for i, text in enumerate(texts, 1)])
