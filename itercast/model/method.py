"""The interface of a method. It knows no one problem."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from itercast.model.fields import Named, field_names, given_fields
from itercast.model.problem import AbstractProblem, Samples
from itercast.support.checks import Array, number, whole

MIN_LAM = 1e-15
MAX_LAM = 1e18
KINDS: dict[str, type["Method"]] = {}


class Minibatch:
    """m fresh samples, as a method's step sees them.

    It has `y`, and gives the model's `output`, its `jacobian` and the mean loss's `gradient` at any θ.
    """

    __slots__ = "_source", "problem", "samples"

    def __init__(self, problem: AbstractProblem, source: Iterator[Samples]) -> None:
        self.problem = problem
        self.samples = next(source)
        self._source = source

    @property
    def y(self) -> Array:
        return self.samples[-1]

    def output(self, theta: Array) -> Array:
        return self.problem.output(theta, self.samples)

    def jacobian(self, theta: Array) -> Array:
        return self.problem.jacobian(theta, self.samples)

    def gradient(self, theta: Array) -> Array:
        return self.problem.gradient(theta, self.samples)

    def another(self) -> "Minibatch":
        """For a method whose `batches` is more than 1."""
        return Minibatch(self.problem, self._source)


@dataclass(frozen=True, eq=False, repr=False)
class Method(Named, ABC):
    """Subclass this as a frozen dataclass, whose fields are the method's settings, and write `step`.

    m: the batch size.

    A method that carries more than θ from step to step writes `begin` and `iterate` too, as docs/extending.md shows.
    """

    m: int

    batches: ClassVar[int] = 1  # that one step draws
    has_schedule: ClassVar[bool] = False
    vectorised: ClassVar[bool] = False  # whether θ and the samples may have a first axis of trials

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.vectorised = vars(cls).get("vectorised", False)  # a subclass's own step may not be
        KINDS[cls.name] = cls

    def __post_init__(self) -> None:
        self._set(m=whole("m", self.m, 1))

    def begin(self, theta: Array) -> Any:
        """What is carried into the first step."""
        return theta

    @abstractmethod
    def step(self, carried: Any, batch: Minibatch, t: int) -> Any:
        """What is carried out of step t, which counts from 0."""

    def iterate(self, carried: Any) -> Array:
        """The θ to be measured."""
        return carried  # type: ignore[no-any-return]

    def check(self, problem: AbstractProblem, steps: int) -> None:
        """Raise ValueError unless the method can run this many steps of this problem."""

    @classmethod
    def of(cls, m: int, **settings: Any) -> Self:
        """With any schedule, for a caller that goes on to choose one."""
        if unknown := settings.keys() - set(field_names(cls)):
            raise ValueError(f"{cls.title} takes no {min(unknown)}")
        try:
            return cls(m, **settings)
        except TypeError as error:
            raise ValueError(f"{cls.title} lacks a setting: {error}") from None

    def resized(self, m: int) -> Self:
        return replace(self, m=m)

    def schedule(self, steps: int) -> Array:
        """The inverse step size λ of each step, or zeros if the method has none."""
        return np.broadcast_to(0.0, steps)

    def scheduled(self, schedule: ArrayLike) -> Self:
        """With another λ, or one for each step. A method that has none takes no notice."""
        return self

    def usual(self, problem: AbstractProblem) -> Self:
        """With the problem's rule of thumb for λ, raised if need be to the safe range."""
        least = problem.usual_caution * self.least_lam(problem)
        return self.scheduled(min(max(problem.usual_lam(self.m), least), MAX_LAM))

    def batch_range(self, problem: AbstractProblem) -> tuple[int, int]:
        """The least and the greatest m of the safe range."""
        return 1, problem.largest_batch()

    def least_lam(self, problem: AbstractProblem) -> float:
        """Of the safe range."""
        return 0.0

    def largest_rate(self, problem: AbstractProblem) -> float:
        """The learning rate 1/λ beyond which it blows up, if there is one."""
        return math.inf

    def in_safe_range(self, problem: AbstractProblem, steps: int) -> bool:
        low, high = self.batch_range(problem)
        return bool(low <= self.m <= high and self.schedule(steps).min(initial=np.inf) >= self.least_lam(problem))

    def __str__(self) -> str:
        parts = (self._in_words(name, value) for name, value in given_fields(self).items())
        return ", ".join([self.title, *parts])

    def _in_words(self, name: str, value: Any) -> str:
        return f"m = {value:,}" if name == "m" else f"{name.replace('_', ' ')} = {value}"


@dataclass(frozen=True, eq=False, repr=False)
class SteppedMethod(Method):
    """A `Method` with a step size, which `tune` can choose.

    m: the batch size.
    lam: the inverse step size λ, as a number or as one for each step. `lam_at(t)` gives that of step t.
    """

    lam: Any

    has_schedule = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(lam=checked_schedule(self.lam))

    def lam_at(self, t: int) -> float:
        return self.lam if isinstance(self.lam, float) else self.lam[t]

    def check(self, problem: AbstractProblem, steps: int) -> None:
        self.schedule(steps)

    @classmethod
    def of(cls, m: int, **settings: Any) -> Self:
        return super().of(m, **{"lam": 1.0} | settings)

    def schedule(self, steps: int) -> Array:
        if np.ndim(self.lam) and np.size(self.lam) != steps:
            raise ValueError(f"lam holds {np.size(self.lam):,} values but steps is {steps:,}: give one for each step")
        return np.broadcast_to(self.lam, steps)

    def scheduled(self, schedule: ArrayLike) -> Self:
        return replace(self, lam=schedule)

    def least_lam(self, problem: AbstractProblem) -> float:
        return problem.least_gradient_lam(self.m, momentum=0.0)

    def _in_words(self, name: str, value: Any) -> str:
        if name != "lam":
            return super()._in_words(name, value)
        return f"λ from {value[0]:.4g} to {value[-1]:.4g}" if isinstance(value, np.ndarray) else f"λ = {value:.4g}"


def checked_schedule(lam: Any) -> float | Array:
    values = np.array(lam)
    if values.ndim == 0:
        return number("lam", values.item(), MIN_LAM, MAX_LAM)
    if values.ndim > 1 or values.size == 0 or values.dtype.kind not in "iuf":
        raise ValueError(f"lam must be a number or a list of numbers, got shape {values.shape} of {values.dtype}")
    worst = np.argmin((values >= MIN_LAM) & (values <= MAX_LAM))
    number(f"lam[{worst}]", values[worst], MIN_LAM, MAX_LAM)
    values = values.astype(float, copy=False)
    values.flags.writeable = False
    return values
