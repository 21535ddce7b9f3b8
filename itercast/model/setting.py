"""One thing to predict or to run."""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from itercast.model.fields import described, field_names
from itercast.model.method import Method
from itercast.model.problem import AbstractProblem
from itercast.support.checks import MAX_STEPS, Array, whole

_BLOW_UP = 1e6


class Setting(NamedTuple):
    """What `predict`, `simulate` and `compare` take first. Unpack it with a star.

    problem: what is learned.
    method: how.
    start: where from, in a form that the problem knows. None is its usual start.
    steps: for how long.

    >>> from itercast import Problem, ProxLinear, State
    >>> print(Setting(Problem(200), ProxLinear(32, 10), State(1, 0.5, 1, 0.5), 100))
    d = 200, σ = 0, prox-linear, m = 32, λ = 10, start (1, 0.5, 1, 0.5), 100 steps
    """

    problem: AbstractProblem
    method: Method
    start: Any
    steps: int

    @property
    def schedule(self) -> Array:
        return self.method.schedule(self.steps)

    @property
    def divergence_level(self) -> float:
        """A curve has diverged once its squared error passes this."""
        return _BLOW_UP * (1 + float(self.problem.at_start(self.start)["sq_error"]) + self.problem.noise**2)

    @property
    def key(self) -> str:
        """The same for equal settings."""
        return json.dumps(self.description())

    def description(self, whole: bool = False) -> dict[str, Any]:
        parts = {"problem": self.problem.settings(whole), "method": self.method.settings(whole)}
        return parts | {"start": described(self.start, whole), "steps": self.steps}

    def varied(self, changes: Mapping[str, Any]) -> "Setting":
        """With other values for some fields of the method or the problem."""
        problem = self.problem
        method = self.method
        for name, value in changes.items():
            if name in field_names(method):
                method = replace(method, **{name: value})
            elif name in field_names(problem):
                problem = replace(problem, **{name: value})  # type: ignore[type-var]
            else:
                raise ValueError(f"{method.title} has no {name} to vary, and neither has the problem")
        return checked_setting(problem, method, self.start, self.steps) if changes else self

    def __str__(self) -> str:
        length = "1 step" if self.steps == 1 else f"{self.steps:,} steps"
        return f"{self.problem}, {self.method}, {start_in_words(self.start)}, {length}"


def checked_setting(problem: Any, method: Any, start: Any, steps: Any) -> Setting:
    """The four arguments that every entry point takes, once they are known to fit together."""
    if not isinstance(problem, AbstractProblem):
        raise ValueError(f"problem must be a Problem, or another kind of problem, got {problem!r}")
    if not isinstance(method, Method):
        raise ValueError(f"method must be a Method, got {method!r}")
    start = problem.checked_start(start)
    setting = Setting(problem.for_start(start), method, start, whole("steps", steps, 0, MAX_STEPS))
    method.check(setting.problem, setting.steps)
    return setting


def start_in_words(start: Any) -> str:
    if start is None:
        return "the usual start"
    return str(start) if "start" in str(start) else f"start {start}"


class Grid:
    """Every combination of some lists of values, each for a field of a setting."""

    def __init__(self, lists: Mapping[str, ArrayLike | None]) -> None:
        self.axes = {name: _axis(name, lists[name]) for name in sorted(lists) if lists[name] is not None}
        self.shape = tuple(map(len, self.axes.values()))
        self.count = float(np.prod(self.shape, dtype=float))

    def settings(self, setting: Setting, start: Any) -> list[Setting]:
        """With the start as it was given, since each problem has its own usual one."""
        if not self.axes:
            return [setting]
        setting = setting._replace(start=start)
        cells = product(*(values.tolist() for values in self.axes.values()))
        return [setting.varied(dict(zip(self.axes, cell, strict=True))) for cell in cells]

    def stacked(self, arrays: list[Any]) -> Array:
        """One array for each setting, as one with the grid's axes first."""
        joined = np.asarray(arrays[0] if len(arrays) == 1 else arrays)
        return joined.reshape((*self.shape, *np.shape(arrays[0])))


def _axis(name: str, values: Any) -> Array:
    if isinstance(values, list | tuple) and any(np.ndim(each) for each in values):
        raise ValueError(f"{name} must be a list of numbers or words: give each array in a call of its own")
    axis = np.atleast_1d(values)
    if axis.ndim > 1 or not axis.size:
        raise ValueError(f"{name} must be a list of one or more numbers, got shape {axis.shape}")
    return axis
