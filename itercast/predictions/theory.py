"""The interface of a theory. It knows no simulator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from itercast.model import AbstractProblem, Method, Setting
from itercast.model.landscape import ProblemType
from itercast.model.method import MAX_LAM
from itercast.model.pairs import MethodType, Pairs, Registered, Server
from itercast.model.setting import start_in_words
from itercast.predictions.schedule_objective import ScheduleObjective
from itercast.support.checks import Array

Curves: TypeAlias = dict[str, Array]  # over the steps from 0, by name
NEVER = np.zeros(1, dtype=bool)  # a `stop` that nobody sets
_EPS = float(np.finfo(float).eps)


class Expectation(NamedTuple):
    """Where the mean of the runs lies at a finite size. Arrays are over (quantity, step), each on its own scale."""

    offset: Array  # of the mean from the curve. It is 0 where the expansion has broken down
    scatter: Array  # one run's standard deviation. It is huge there


class Scatter(NamedTuple):
    """How far runs stray from the curve, at some of its steps. Where the expansion breaks down, the numbers are NaN."""

    step: Array  # it may stop short of the last
    offset: Array  # ln(the runs' median squared error / the curve's)
    width: Array  # the standard deviation of ln(squared error)
    wander: Array  # that of an overlap with the truth


class Theory(Server[ProblemType, MethodType], ABC):
    """The predicted curves of one setting. Subclass this, or `Recursion`, and register it with `theory_for`.

    setting: what is predicted. Its parts are `self.problem`, `self.method` and `self.steps`.

    Only `curves` is needed. `compare` then allows the declared `margin`, and `tune` checks its plans by runs.

    A theory serves the method's default settings, with any batch size and learning rate. Name any other setting that
    it takes into account in `supports`, as in `supports = ("momentum",)`. All others are refused by name.
    docs/extending.md has an example.
    """

    margin: ClassVar[float] = 0.1  # on |ln(mean of the runs / prediction)|
    is_theorem: ClassVar[bool] = False  # whether the method's safe range is one that a cited theorem covers
    gives_mean: ClassVar[bool] = False  # whether the curve is the runs' mean, however widely they scatter
    has_scatter: ClassVar[bool] = False  # whether `scatter` is written
    band_source: ClassVar[str | None] = None  # in words, if there is a band
    has_quick_band: ClassVar[bool] = False

    @abstractmethod
    def curves(self, stop: Array = NEVER) -> Curves:
        """Return the objective, infinite after an overflow, and any other quantities. Give up once stop[0] is set."""

    def band(self, curves: Curves, level: float, stop: Array = NEVER) -> Curves:
        """NAME_low and NAME_high for the quantities, and `sq_error_mean`."""
        raise ValueError(f"the theory of {self.method.title} on {self.problem.title} has no noise term, so no band")

    def margins(self, step: Array, descent: Array) -> Array:
        """For each step, given the e-foldings that the error has fallen by then."""
        return np.full(len(descent), self.margin)

    def expectation(self, step: Array) -> Expectation | None:
        """With it, `compare` judges against the corrected mean, by a margin far below `margins`."""
        return None

    def scatter(self, curves: Curves, resolution: float) -> Scatter | None:
        """With it, `tune` needs no runs wherever the scatter is small. The resolution is in e-foldings."""
        return None

    def schedule_objective(self, quantity: str) -> ScheduleObjective:
        """Return the final value of this quantity as a function of the schedule. Override it with a quicker way."""
        return ScheduleObjective(self.setting, lambda setting: float(type(self)(setting).curves()[quantity][-1]))

    def quick_final_means(self) -> Mapping[str, float] | None:
        """Return the runs' mean of each quantity at the end, if `curves` is slow and a close shortcut is known."""
        return None

    def caveats(self) -> list[str]:
        """What results should say of this setting."""
        return []

    def plan_notes(self) -> list[str]:
        """What a plan that ends in this setting should say."""
        return self.caveats()

    def too_long(self) -> str | None:
        """Return why the run is longer than this theory can follow, if it is. `curves` then raises ValueError."""
        return None

    def too_small(self) -> str | None:
        """Why the default margin cannot support an agreement at this size, if it cannot."""
        return None

    @property
    def in_proven_range(self) -> bool:
        return self.is_theorem and self.method.in_safe_range(self.problem, self.steps)

    @property
    def rounding_floor(self) -> float:
        """The squared error below which rounding, and no longer the method, shapes a curve."""
        lam = self.setting.schedule
        largest = lam.max(initial=1, where=lam < MAX_LAM)  # A step with a learning rate of 0 rounds nothing.
        return float(100 * (_EPS * largest) ** 2)


class Recursion(Theory[ProblemType, MethodType]):
    """A `Theory` that is written a step at a time, on a state of any form.

    setting: as for `Theory`.
    """

    @abstractmethod
    def begin(self, start: Any) -> Any:
        """Return the state before the first step."""

    @abstractmethod
    def advance(self, state: Any, t: int) -> Any:
        """Return the state after step t, which counts from 0."""

    @abstractmethod
    def observe(self, state: Any) -> Mapping[str, Any]:
        """Return the problem's objective, and any of its other quantities, by name."""

    def curves(self, stop: Array = NEVER) -> Curves:
        state = self.begin(self.setting.start)
        first = self.observe(state)
        objective = self.problem.objective.name
        if objective not in first:
            raise ValueError(f"{type(self).__name__}.observe must give {objective}, but it gave {[*first]}")
        curves = {name: np.full((self.steps + 1, *np.shape(value)), np.nan) for name, value in first.items()}
        with np.errstate(all="ignore"):  # an overflow is a result here
            for t in range(self.steps + 1):
                try:
                    state = self.advance(state, t - 1) if t else state
                    values = self.observe(state)
                except OverflowError:
                    break
                for name, curve in curves.items():
                    curve[t] = values[name]
                if stop[0] or not values[objective] < np.inf:
                    break
        return curves | {objective: np.fmin(curves[objective], np.inf)}


AnyTheory: TypeAlias = Theory[AbstractProblem, Method]
THEORIES: Pairs[AnyTheory] = Pairs()


def theory_for(problem: type[AbstractProblem], *methods: type[Method]) -> Callable[[Registered], Registered]:
    """Register a theory, as a decorator on its class.

    problem: the kind of problem that it predicts.
    methods: the kinds of method. Their subclasses are not included.

    Returns the decorator.

    >>> from itercast import Method, Problem
    >>> class Idle(Method):
    ...     def step(self, theta, batch, t):
    ...         return theta
    >>> @theory_for(Problem, Idle)
    ... class Still(Theory):
    ...     def curves(self, stop=None):
    ...         return {"sq_error": np.full(self.steps + 1, self.setting.start.sq_error)}
    """
    return THEORIES.register(problem, *methods)


def has_theory(setting: Setting) -> bool:
    """Return whether some theory serves this setting, and can follow a run of its length."""
    kind = THEORIES.find(setting)
    return kind is not None and kind(setting).too_long() is None


def theory_of(setting: Setting) -> AnyTheory:
    """Return the theory of this setting. If there is none, raise ValueError with the settings that are in the way."""
    if kind := THEORIES.find(setting):
        return kind(setting)
    method = setting.method.title
    if in_the_way := THEORIES.in_the_way(setting):
        method += f" with {' and '.join(in_the_way)}"
    what = f"{method} on {setting.problem}, {start_in_words(setting.start)}"
    raise ValueError(f"there is no theory yet for {what}. It can still be simulated and tuned")
