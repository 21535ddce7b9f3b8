"""The interface of a problem. It knows no method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from itercast.model.fields import Named, field_names, given_fields
from itercast.model.losses import SQUARED, Loss
from itercast.support.checks import Array

Samples: TypeAlias = tuple[Array, ...]  # the features and then y, each with an axis of samples
KINDS: dict[str, type["AbstractProblem"]] = {}


@dataclass(frozen=True)
class Quantity:
    """Something that a problem measures on an iterate.

    name: in results and files.
    label: on axes.
    scale: how a gap is judged: "log" by ln(mean / prediction), "square" by the same for its square, and "linear" by
        2(mean − prediction)/norm.
    norm: the quantities whose squares sum to that norm's. Without them it is 1.

    >>> Quantity("overlap", "⟨θ, θ★⟩", "linear").scale
    'linear'
    """

    name: str
    label: str
    scale: Literal["log", "square", "linear"] = "log"
    norm: tuple[str, ...] = ()


SQ_ERROR = Quantity("sq_error", "squared error")


class Difficulty(NamedTuple):
    """What the tuner should know of a start."""

    size: float = 1.0  # of the model's output there over the truth's, where that is large
    curvature: float = 1.0  # of the loss there over that at the truth, where that is large
    flaw: str | None = None  # why runs from it scatter widely, if they do
    saddle: float = math.inf  # a squared error above this has not got away from a saddle


class AbstractProblem(Named, ABC):
    """Subclass this as a frozen dataclass, whose fields are the problem's settings.

    An iterate θ is one vector. `draw` gives samples as a tuple of arrays, the features and then y, and the other
    functions get that tuple back. Everything below `measure` has a default. docs/extending.md has an example.
    """

    tracked: ClassVar[tuple[Quantity, ...]] = ()  # what `measure` gives besides sq_error
    vectorised: ClassVar[bool] = False  # whether every array may have a first axis of trials
    remedy: ClassVar[str] = "raise m"  # for a safe λ that lies beyond the limits

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        KINDS[cls.name] = cls

    @abstractmethod
    def begin(self, start: Any, rng: Any) -> tuple[Array, Any]:
        """The first θ of a trial, and the truth in any form."""

    @abstractmethod
    def draw(self, truth: Any, count: int, rng: Any) -> Samples:
        """So many fresh samples."""

    @abstractmethod
    def output(self, theta: Array, samples: Samples) -> Array:
        """The model's output on each sample."""

    @abstractmethod
    def jacobian(self, theta: Array, samples: Samples) -> Array:
        """The output's derivatives in θ, with a row for each sample."""

    @abstractmethod
    def measure(self, theta: Array, truth: Any) -> Mapping[str, Any]:
        """`sq_error` and the tracked quantities."""

    @property
    def quantities(self) -> tuple[Quantity, ...]:
        return *self.tracked, SQ_ERROR

    @property
    def loss_function(self) -> Loss:
        return SQUARED

    @property
    def dimension(self) -> int:
        """The d that sets the scale of a run's length and of its step size."""
        return int(getattr(self, "d", 1))

    @property
    def noise(self) -> float:
        """Its standard deviation."""
        return float(getattr(self, "sigma", 0.0))

    def checked_start(self, start: Any) -> Any:
        """Raise ValueError for a start that does not fit. None stands for the usual one."""
        return start

    def for_start(self, start: Any) -> "AbstractProblem":
        """The problem with any sizes that a checked start fixes."""
        return self

    def at_start(self, start: Any) -> Mapping[str, Any]:
        """The quantities before the first step, for a typical trial if they are random."""
        return self.measure(*self.begin(start, np.random.default_rng(0)))

    def is_random(self, start: Any) -> bool:
        """Whether the quantities before the first step may differ between trials."""
        return True

    @property
    def measures_slowly(self) -> bool:
        """Whether `measure` costs far more than a step, so that only recorded steps should be measured."""
        return False

    # Quicker or more careful ways to the same numbers.

    def gradient(self, theta: Array, samples: Samples) -> Array:
        """Of the mean loss."""
        y = samples[-1]
        pulls = self.loss_function.pull(self.output(theta, samples), y)
        return (pulls[..., None, :] @ self.jacobian(theta, samples))[..., 0, :] / -y.shape[-1]  # type: ignore[no-any-return]

    def ridge_step(self, theta: Array, samples: Samples, lam: float) -> Array | None:
        """θ + Δ for the Δ that minimises ‖y − output − JΔ‖² + λm‖Δ‖², if the problem has its own way to it."""
        return None

    def blocks(self) -> list[slice]:
        """The parts of θ in each of which the output is linear."""
        return []

    def block_jacobian(self, theta: Array, samples: Samples, index: int) -> Array:
        return self.jacobian(theta, samples)[..., self.blocks()[index]]

    def numbers_per_sample(self, start: Any) -> float:
        """Roughly, in a row of the Jacobian."""
        return self.dimension

    # What tuning needs.

    def usual_lam(self, m: int) -> float:
        """The rule of thumb for a constant λ."""
        return self.dimension * (1 + self.noise**2) / m

    @property
    def usual_caution(self) -> float:
        """A default λ is at least this many times the least safe one."""
        return 2.0

    def least_gradient_lam(self, m: int, momentum: float) -> float:
        """Below this, gradient steps are not safe."""
        return (1 + self.dimension / m) / (1 - momentum)

    def least_proximal_lam(self, m: int) -> float:
        """Below this, a theory of proximal steps is not trusted."""
        return (1 + self.noise) * self.dimension / (2 * m)

    def largest_rate(self, m: int, momentum: float) -> float:
        """The learning rate 1/λ beyond which gradient steps blow up."""
        return 1 / self.least_gradient_lam(m, momentum)

    def largest_batch(self) -> int:
        """That a search tries, unless it is told otherwise."""
        return self.dimension

    def least_error(self, samples: Any) -> Any:
        """The Cramér–Rao limit for so many samples, or 0 if it is not known."""
        return 0.0 * samples

    def difficulty(self, start: Any) -> Difficulty:
        return Difficulty()

    def with_overlap(self, start: Any, overlap: float) -> Any:
        """A start of the same size, at this cosine to the truth."""
        raise ValueError(f"the starts of {self.title} have no overlap to vary")

    # Files.

    @classmethod
    def keys(cls) -> list[str]:
        """Those that `from_settings` takes."""
        return field_names(cls)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "AbstractProblem":
        """From plain numbers and words, as a file or a command gives them."""
        if unknown := settings.keys() - set(cls.keys()):
            raise ValueError(f"{cls.title} takes no {min(unknown)}")
        try:
            return cls(**settings)
        except TypeError as error:
            raise ValueError(f"{cls.title} lacks a setting: {error}") from None

    def start_from(self, stored: Any) -> Any:
        """The start that a file or a command gives in plain numbers and words."""
        return stored

    def start_columns(self, start: Any) -> dict[str, Any]:
        """A start as columns of a study's table."""
        return {"start": start if isinstance(start, int | float) else str(start)}

    def __str__(self) -> str:
        return ", ".join([self.title, *(f"{name} = {value}" for name, value in given_fields(self).items())])
