"""The interface of a method. A method knows no particular problem."""

import copy
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from itercast.model.fields import Named, field_names
from itercast.model.landscape import landscape_of
from itercast.model.problem import AbstractProblem, Samples, Start
from itercast.model.rates import MAX_LAM, MIN_LAM, Rates
from itercast.schedules import Schedule
from itercast.support.checks import Array, checked_int

__all__ = ["KINDS", "MAX_LAM", "MIN_LAM", "Carried", "Method", "Minibatch", "SteppedMethod"]

Carried: TypeAlias = Any  # Each method chooses what it carries from one step to the next.
KINDS: dict[str, type["Method"]] = {}


class TorchOptimizer(NamedTuple):
    """A method as one of the classes in `torch.optim`."""

    name: str
    settings: dict[str, object]  # These are that class's keyword arguments, apart from `lr`.
    rate_factor: float = 1.0  # Each learning rate is multiplied by this.
    clip: float | None = None  # The gradients are clipped to this norm before each step.
    average: float | None = None  # This is the decay of a moving average of the iterates that the user has to keep.


class Minibatch:
    """The samples of one step, as a method sees them.

    It has `y`, and gives the model's `output`, its `jacobian` and the mean loss's `gradient` at any θ.
    """

    __slots__ = "_source", "problem", "samples"

    def __init__(self, problem: AbstractProblem, source: Iterator[Samples]) -> None:
        self.problem = problem
        self.samples = next(source)
        self._source = source

    @property
    def y(self) -> Array:
        """The targets."""
        return self.samples[-1]

    def output(self, theta: Array) -> Array:
        """Return the model's output on each sample."""
        return self.problem.output(theta, self.samples)

    def jacobian(self, theta: Array) -> Array:
        """Return the derivatives of the outputs in θ."""
        return self.problem.jacobian(theta, self.samples)

    def gradient(self, theta: Array) -> Array:
        """Return the gradient of the batch's mean loss."""
        return self.problem.gradient(theta, self.samples)

    def another(self) -> "Minibatch":
        """Return the next batch, for a method that uses several in one step."""
        return Minibatch(self.problem, self._source)


@dataclass(frozen=True, eq=False, repr=False)
class Method(Named, ABC):
    """An iterative method. Subclass this as a frozen dataclass, whose fields are its settings, and write `step`.

    m: the batch size.

    A method that carries more than θ from step to step writes `begin` and `iterate` too. One whose functions accept a
    θ with a first axis of trials sets `vectorised = True`, which is much quicker. docs/extending.md has examples.
    """

    m: int

    batches: ClassVar[int] = 1  # One step draws this many batches.
    has_schedule: ClassVar[bool] = False  # This says whether the method has a learning rate.
    is_known_by_lam: ClassVar[bool] = False  # This says whether its literature gives λ, and not the learning rate.
    vectorised: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.vectorised = vars(cls).get("vectorised", False)  # A subclass's own step may not be vectorised.
        KINDS[cls.name] = cls

    def __post_init__(self) -> None:
        self._set(m=checked_int("m", self.m, 1))

    def begin(self, theta: Array) -> Carried:
        """Return what is carried into the first step."""
        return theta

    @abstractmethod
    def step(self, carried: Carried, batch: Minibatch, t: int) -> Carried:
        """Take step t, which counts from 0, and return what is carried into the next."""

    def iterate(self, carried: Carried) -> Array:
        """Return the θ that is to be measured."""
        theta: Array = carried
        return theta

    def check(self, problem: AbstractProblem, steps: int) -> None:
        """Raise ValueError unless the method can run this many steps of this problem."""

    @classmethod
    def of(cls, m: int, **settings: Any) -> Self:
        """Build the method from named settings. Its learning rate may be left out, for the caller to choose later."""
        if unknown := settings.keys() - set(field_names(cls)):
            raise ValueError(f"{cls.title} takes no {min(unknown)}")
        try:
            return cls(m, **settings)
        except TypeError as error:
            raise ValueError(f"{cls.title} lacks a setting: {error}") from None

    def resized(self, m: int) -> Self:
        """Return the method with another batch size."""
        return self.with_settings(m=m)

    # A method with no learning rate answers these too, so that callers need not ask which kind they have.

    def for_steps(self, steps: int) -> Self:
        """Return the method with its schedule stretched to a run of this length."""
        return self

    def schedule(self, steps: int) -> Array:
        """Return λ, the inverse of the learning rate, for each step. It is at most 10¹⁸, and 0 if there is none."""
        return np.broadcast_to(0.0, steps)

    def scheduled(self, lam: ArrayLike) -> Self:
        """Return the method with another λ, or with one for each step."""
        return self

    def with_default_rate(self, problem: AbstractProblem) -> Self:
        """Return the method with the constant learning rate that is used when none is given."""
        return self

    # The safe range, in which the method is known to be stable and its theories are trusted.

    def batch_range(self, problem: AbstractProblem) -> tuple[int, int]:
        """Return the least and the greatest batch size of the safe range."""
        return 1, landscape_of(problem).largest_batch()

    def least_lam(self, problem: AbstractProblem) -> float:
        """Return the least λ of the safe range, or 0 if none is known."""
        return 0.0

    def largest_rate(self, problem: AbstractProblem) -> float:
        """Return the constant learning rate beyond which the method blows up, or infinity if none is known."""
        return math.inf

    def in_safe_range(self, problem: AbstractProblem, steps: int) -> bool:
        """Return whether the batch size and every step's learning rate lie in the safe range."""
        low, high = self.batch_range(problem)
        return bool(low <= self.m <= high and self.schedule(steps).min(initial=np.inf) >= self.least_lam(problem))

    def in_pytorch(self, loss_scale: float) -> TorchOptimizer | None:
        """Return the optimizer that takes the same steps on `loss_scale` times the loss, if PyTorch has one.

        A subclass does not inherit the answer, since it may take other steps.
        """
        return None

    def guarded(self, problem: AbstractProblem, start: Start) -> Self:
        """Return the method with any guard that it needs against samples unlike the problem's own."""
        return self

    def __str__(self) -> str:
        parts = (self._in_words(name, value) for name, value in self._shown_fields().items())
        return ", ".join([self.title, *parts])

    def _in_words(self, name: str, value: object) -> str:
        return f"m = {value:,}" if name == "m" else f"{name.replace('_', ' ')} = {value}"


@dataclass(frozen=True, eq=False, repr=False)
class SteppedMethod(Method):
    """A `Method` with a learning rate, which `tune` can choose. Give either `learning_rate` or `lam`.

    m: the batch size.
    lam: the inverse λ of the learning rate, as a number or as one for each step.
    learning_rate: a number, one for each step, a schedule from `itercast.schedules`, or a function of the step.

    Within `step`, `learning_rate_at(t)` and `lam_at(t)` give the values for step t.
    """

    lam: Any = None
    learning_rate: Any = field(default=None, kw_only=True, compare=False)
    _rates: Rates = field(default=None, kw_only=True, compare=False, repr=False)  # type: ignore[assignment]

    has_schedule = True

    def __init_subclass__(cls) -> None:
        """Allow required settings in a subclass, which dataclasses would forbid after `lam`, since it has a default."""
        super().__init_subclass__()
        for name, annotation in inspect.get_annotations(cls).items():
            if not hasattr(cls, name) and "ClassVar" not in str(annotation):
                setattr(cls, name, field(default_factory=partial(_refuse_missing, name)))

    def __post_init__(self) -> None:
        """Fill in the form of the rate that was not given. `replace` passes both on, so `_rates` shows which is new."""
        super().__post_init__()
        inherited = self._rates or Rates(None, None)
        has_new_lam = _is_new(self.lam, inherited.lam)
        has_new_rate = _is_new(self.learning_rate, inherited.learning_rate)
        if has_new_lam and has_new_rate:
            raise ValueError("give either learning_rate or its inverse lam, and not both")
        if has_new_lam:
            self._use(Rates.from_lam(self.lam))
        elif has_new_rate:
            self._use(Rates.from_learning_rate(self.learning_rate))
        elif self._rates:
            self._use(self._rates)
        else:
            raise ValueError(f"{self.title} needs a learning_rate or its inverse lam, got None for both")

    def lam_at(self, t: int) -> float:
        """Return λ for step t. It is infinite where the learning rate is 0."""
        if self.lam is None:
            raise ValueError(f"{self.learning_rate} depends on the length of the run: call for_steps(steps) first")
        return self.lam if isinstance(self.lam, float) else float(self.lam[t])

    def learning_rate_at(self, t: int) -> float:
        """Return the learning rate of step t."""
        return 1 / self.lam_at(t)

    def learning_rates(self, steps: int) -> Array:
        """Return the learning rate of each step of a run of this length."""
        return self._rates.at_each_step(steps)

    def check(self, problem: AbstractProblem, steps: int) -> None:
        self.schedule(steps)

    @classmethod
    def of(cls, m: int, **settings: Any) -> Self:
        has_rate = "lam" in settings or "learning_rate" in settings
        return super().of(m, **settings) if has_rate else super().of(m, lam=1.0, **settings)

    def for_steps(self, steps: int) -> Self:
        rates = self._rates.for_steps(steps)
        if rates is self._rates:
            return self
        stretched = copy.copy(self)
        stretched._use(rates)
        return stretched

    def schedule(self, steps: int) -> Array:
        lam = self.for_steps(steps).lam
        if np.ndim(lam) and np.size(lam) != steps:
            self.learning_rates(steps)  # This raises the error that names both lengths.
        return np.broadcast_to(lam if np.max(lam, initial=0) <= MAX_LAM else np.minimum(lam, MAX_LAM), steps)

    def scheduled(self, lam: ArrayLike) -> Self:
        return self.with_settings(lam=lam)

    def with_default_rate(self, problem: AbstractProblem) -> Self:
        lam = landscape_of(problem).default_lam(self.m, self.least_lam(problem))
        return self.scheduled(min(max(lam, MIN_LAM), MAX_LAM))

    def _use(self, rates: Rates) -> None:
        self._set(_rates=rates, lam=rates.lam, learning_rate=rates.learning_rate)

    def _shown_fields(self) -> dict[str, Any]:
        """Show λ wherever it can stand for the rate, so that both ways of giving a rate compare as equal."""
        shown = super()._shown_fields()
        if callable(self.learning_rate) and self.lam is not None:
            shown["learning_rate"] = self.learning_rates(len(self.lam))
        has_finite_lam = not self._rates.is_schedule and np.max(self.lam) <= MAX_LAM
        del shown["learning_rate" if has_finite_lam else "lam"]
        return shown

    def _in_words(self, name: str, value: object) -> str:
        if name not in ("lam", "learning_rate"):
            return super()._in_words(name, value)
        if self.is_known_by_lam and name == "lam":
            return f"λ {values_in_words(self.lam)}"
        return f"learning rate {values_in_words(self.learning_rate)}"


def values_in_words(values: float | Array | Schedule) -> str:
    """Describe a learning rate or a λ briefly, to follow its name in a sentence."""
    if not isinstance(values, np.ndarray):
        return f"= {values:.4g}" if isinstance(values, float) else f"= {values}"
    through = f" through {values.max():.4g}" if values.max() > max(values[0], values[-1]) else ""
    return f"from {values[0]:.4g}{through} to {values[-1]:.4g}"


def _is_new(value: object, inherited: object) -> bool:
    """Return whether a value was given, other than the one that was handed on. Pickling copies numbers."""
    is_same_number = isinstance(value, float) and isinstance(inherited, float) and value == inherited
    return value is not None and value is not inherited and not is_same_number


def _refuse_missing(name: str) -> NoReturn:
    raise TypeError(f"the setting {name} is required")
