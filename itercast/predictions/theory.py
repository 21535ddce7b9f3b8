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

Curves: TypeAlias = dict[str, Array]  # These are quantities by name, each with a first axis of the steps from 0.
NEVER = np.zeros(1, dtype=bool)  # This is a `stop` flag that is never set.
_EPS = float(np.finfo(float).eps)


class Expectation(NamedTuple):
    """Where the mean of the runs lies at a finite size. Arrays are over (quantity, step), each on its own scale."""

    offset: Array  # This is the mean's distance from the curve. It is 0 where the expansion has broken down.
    scatter: Array  # This is one run's standard deviation, which is huge there.


class Scatter(NamedTuple):
    """How far runs stray from the curve, at some of its steps. Where the expansion breaks down, the numbers are NaN."""

    step: Array  # These steps may end before the run does.
    offset: Array  # This is ln(the runs' median squared error / the curve's).
    width: Array  # This is the standard deviation of ln(squared error),
    wander: Array  # and this is that of an overlap with the truth.


class Theory(Server[ProblemType, MethodType], ABC):
    """The predicted curves of one setting. Subclass this, or `Recursion`, and register it with `theory_for`.

    setting: what is predicted. Its parts are `self.problem`, `self.method` and `self.steps`.

    Only `curves` is needed. `compare` then allows the declared `margin`, and `tune` checks its plans by runs.

    A theory serves the method's default settings, with any batch size and learning rate. Name any other setting that
    it takes into account in `supports`, as in `supports = ("momentum",)`. All others are refused by name.
    docs/extending.md has an example.
    """

    margin: ClassVar[float] = 0.1  # This bounds |ln(mean of the runs / prediction)|.
    is_theorem: ClassVar[bool] = False  # This says whether a cited theorem covers the method's safe range.
    gives_mean: ClassVar[bool] = False  # This says whether the curve is the runs' mean, however widely they scatter.
    band_source: ClassVar[str | None] = None  # This says where the band comes from, if there is one.
    has_quick_band: ClassVar[bool] = False  # This says whether the band is cheap enough to add to every verdict.

    @abstractmethod
    def curves(self, stop: Array = NEVER) -> Curves:
        """Return the objective, infinite after an overflow, and any other quantities. Give up once stop[0] is set."""

    def band(self, curves: Curves, level: float, stop: Array = NEVER) -> Curves:
        """Return the edges NAME_low and NAME_high between which this share of the runs lie, and `sq_error_mean`."""
        raise ValueError(f"the theory of {self.method.title} on {self.problem.title} has no noise term, so no band")

    def margins(self, step: Array, descent: Array) -> Array:
        """Return the allowed |ln(mean / prediction)| at these steps, given the e-foldings of error fallen by each."""
        return np.full(len(descent), self.margin)

    def expectation(self, step: Array) -> Expectation | None:
        """Return the finite-size offset of the runs' mean, if it is known. `compare` then uses a far smaller margin."""
        return None

    def scatter(self, curves: Curves, resolution: float) -> Scatter | None:
        """Return how far runs stray, at this resolution in e-foldings, if that is known. `tune` may then skip runs."""
        return None

    def schedule_objective(self, quantity: str) -> ScheduleObjective:
        """Return the final value of this quantity as a function of the schedule. Override it with a quicker way."""
        return ScheduleObjective(self.setting, lambda setting: float(type(self)(setting).curves()[quantity][-1]))

    def quick_final_means(self) -> Mapping[str, float] | None:
        """Return the runs' mean of each quantity at the end, if `curves` is slow and a close shortcut is known."""
        return None

    def caveats(self) -> list[str]:
        """Return the sentences that a result should carry about this setting."""
        return []

    def plan_notes(self) -> list[str]:
        """Return the sentences that a plan should carry if it arrives at this setting."""
        return self.caveats()

    def too_long(self) -> str | None:
        """Return why the run is longer than this theory can follow, if it is. `curves` then raises ValueError."""
        return None

    def too_small(self) -> str | None:
        """Say in a few words why the default margin cannot support an agreement at this size, if it cannot."""
        return None

    @property
    def in_proven_range(self) -> bool:
        """Whether a cited theorem covers this setting."""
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
        with np.errstate(all="ignore"):  # An overflow is a result here.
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
