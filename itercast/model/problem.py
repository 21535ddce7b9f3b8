"""The interface of a problem. A problem knows no method, and nothing of the tuner."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from itercast.model.fields import Named, field_names, given_fields
from itercast.model.losses import SQUARED, Loss, loss_from
from itercast.model.sampling import FRESH_SAMPLES, Sampling
from itercast.support.checks import Array, one_of

Samples: TypeAlias = tuple[Array, ...]  # The features come first and y last, each with an axis of samples.
Start: TypeAlias = Any  # Each problem chooses the form of its starts,
Truth: TypeAlias = Any  # and that of what its samples are drawn from.
Rng: TypeAlias = Any  # This is a NumPy generator or, for a vectorised problem, one stream for each trial.
KINDS: dict[str, type["AbstractProblem"]] = {}


@dataclass(frozen=True)
class Quantity:
    """Something that a problem measures on an iterate.

    name: its name in results and files.
    label: its name on axes.
    scale: how a gap is judged: "log" by ln(mean / prediction), "square" by the same for its square, and "linear" by
        2(mean − prediction)/norm. A quantity that can be zero or negative needs "linear".
    norm: the quantities whose squares sum to that norm's. Without them it is 1.
    maximise: whether higher is better, as for an accuracy, when it is the objective of `tune`.
    dims: the names of its axes, if it is an array. By default they are NAME_0, NAME_1 and so on.

    >>> Quantity("overlap", "⟨θ, θ★⟩", "linear").scale
    'linear'
    """

    name: str
    label: str
    scale: Literal["log", "square", "linear"] = "log"
    norm: tuple[str, ...] = ()
    maximise: bool = False
    dims: tuple[str, ...] = ()


SQ_ERROR = Quantity("sq_error", "squared error")


class AbstractProblem(Named, ABC):
    """A model with its data. Subclass this as a frozen dataclass, whose fields are the problem's settings.

    Write `begin`, `draw`, `output`, `jacobian` and `measure`. Everything else has a default. An iterate θ is one
    vector. `draw` gives samples as a tuple of arrays, the features and then y, and the other functions get that tuple
    back. docs/extending.md has an example.

    These attributes may be set too:

    loss: a `Loss` or its name, which every method then uses. By default it is the squared loss.
    tracked: the quantities that `measure` gives besides the objective.
    objective: the quantity, or its name, that `tune` minimises and that shows when a run has diverged. By default it
        is `sq_error` if `measure` gives that, and otherwise the first quantity that is tracked or measured.
    vectorised: whether the five functions accept arrays with a first axis of trials, which is much quicker.
    """

    tracked: ClassVar[tuple[Quantity, ...]] = ()
    vectorised: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        KINDS[cls.name] = cls
        if isinstance(name := vars(cls).get("objective"), str):
            cls.objective = _quantity_named(name, cls.tracked)  # type: ignore[assignment, method-assign]

    @abstractmethod
    def begin(self, start: Start, rng: Rng) -> tuple[Array, Truth]:
        """Return the first θ of a trial, and the truth in any form."""

    @abstractmethod
    def draw(self, truth: Truth, count: int, rng: Rng) -> Samples:
        """Draw `count` independent samples, as (*features, y)."""

    @abstractmethod
    def output(self, theta: Array, samples: Samples) -> Array:
        """Return the model's output on each sample. Several outputs lie along a last axis."""

    @abstractmethod
    def jacobian(self, theta: Array, samples: Samples) -> Array:
        """Return the derivatives of `output` in θ, along a further last axis."""

    @abstractmethod
    def measure(self, theta: Array, truth: Truth) -> Mapping[str, ArrayLike]:
        """Return the objective and the tracked quantities, by name."""

    @property
    def objective(self) -> Quantity:
        """The quantity that is minimised, unless another is asked for."""
        found: Quantity = vars(self).get("_objective", SQ_ERROR)
        return found

    @property
    def quantities(self) -> tuple[Quantity, ...]:
        """Everything that results record, with the objective last."""
        return *(each for each in self.tracked if each.name != self.objective.name), self.objective

    @property
    def loss_function(self) -> Loss:
        """The loss that the attribute `loss` names."""
        return loss_from(getattr(self, "loss", SQUARED))

    def gradient(self, theta: Array, samples: Samples) -> Array:
        """Return the gradient of the batch's mean loss. Override this only with a quicker way to the same numbers."""
        slopes = self.loss_slopes(self.output(theta, samples), samples, trial_axes=theta.ndim - 1)
        rows = self.jacobian(theta, samples).reshape(*theta.shape[:-1], -1, theta.shape[-1])
        return (slopes.reshape(*theta.shape[:-1], 1, -1) @ rows)[..., 0, :]

    def loss_slopes(self, output: Array, samples: Samples, trial_axes: int) -> Array:
        """Return the derivative of the batch's mean loss in each output."""
        slopes: Array = self.loss_function.gradient(output, samples[-1]) / output.shape[trial_axes]
        weights = self.sample_weights(samples)
        return slopes if weights is None else slopes * weights

    def sample_weights(self, samples: Samples) -> Array | None:
        """Return the weight of each sample's loss, in a shape that broadcasts with the output, if they differ."""
        return None

    @property
    def sampling(self) -> Sampling:
        """Where batches come from. A problem with a finite data set writes `rows` too."""
        return FRESH_SAMPLES

    def rows(self, truth: Truth, numbers: Array) -> Samples:
        """Return the rows of a finite data set that have these numbers, as (*features, y)."""
        raise NotImplementedError(f"{type(self).__name__} has a finite data set, so it must write rows")

    @property
    def notes(self) -> list[str]:
        """Whatever a user should be told about how the problem was set up."""
        return []

    # Sizes.

    @property
    def dimension(self) -> int:
        """The d that sets the scale of a run's length and of its learning rate."""
        return int(getattr(self, "d", 1))

    @property
    def noise(self) -> float:
        """The standard deviation of the noise in y."""
        return float(getattr(self, "sigma", 0.0))

    def numbers_per_sample(self, start: Start) -> float:
        """Return roughly how many numbers a sample's part of the Jacobian holds, for estimates of time and memory."""
        return self.dimension

    def numbers_per_trial(self) -> float:
        """Return how many numbers a trial draws once and then keeps, such as a data set of its own."""
        return 0.0

    @property
    def measures_slowly(self) -> bool:
        """Whether `measure` costs far more than a step, so that only recorded steps should be measured."""
        return False

    def least_error(self, samples: Any) -> Any:
        """Return the Cramér–Rao limit on the objective for so many samples, or 0 if it is not known."""
        return 0.0 * samples

    # Starts.

    def checked_start(self, start: Start) -> Start:
        """Return the start, or raise ValueError if it does not fit. None stands for the usual one."""
        return start

    def for_start(self, start: Start) -> "AbstractProblem":
        """Return the problem with whatever a checked start settles. By default that is which quantities it has."""
        measured = self.at_start(start) if self.objective == SQ_ERROR else {}
        if not measured or SQ_ERROR.name in measured:
            return self
        settled = copy.copy(self)
        settled._set(_objective=self.tracked[0] if self.tracked else _quantity_named(next(iter(measured)), ()))
        return settled

    def recording(self, name: str | None, start: Start) -> "AbstractProblem":
        """Return the problem such that its results hold this quantity, which `measure` must give."""
        recorded = [each.name for each in self.quantities]
        if name is None or name in recorded:
            return self
        one_of("objective", name, list(dict.fromkeys([*recorded, *self.at_start(start)])))
        extended = copy.copy(self)
        extended._set(tracked=(*self.tracked, _quantity_named(name, ())))
        return extended

    def at_start(self, start: Start) -> Mapping[str, Any]:
        """Return the quantities before the first step, for a typical trial if they are random."""
        measured = self.measure(*self.begin(start, np.random.default_rng(0)))
        if not isinstance(measured, Mapping):
            raise ValueError(f"{type(self).__name__}.measure must give a dictionary, got {str(measured)[:80]}")
        return measured

    def is_random(self, start: Start) -> bool:
        """Return whether the quantities before the first step may differ between trials."""
        return True

    # Files.

    @classmethod
    def keys(cls) -> list[str]:
        """Return the names of the settings that `from_settings` takes."""
        return field_names(cls)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "AbstractProblem":
        """Build the problem from plain numbers and words, as a file or a command gives them."""
        if unknown := settings.keys() - set(cls.keys()):
            raise ValueError(f"{cls.title} takes no {min(unknown)}")
        try:
            return cls(**settings)
        except TypeError as error:
            raise ValueError(f"{cls.title} lacks a setting: {error}") from None

    def start_from(self, stored: Any) -> Start:
        """Return the start that a file or a command gives in plain numbers and words."""
        return stored

    def start_columns(self, start: Start) -> dict[str, Any]:
        """Return a start as columns of a study's table."""
        return {"start": start if isinstance(start, int | float) else str(start)}

    def __str__(self) -> str:
        return ", ".join([self.title, *(f"{name} = {value}" for name, value in given_fields(self).items())])


def _quantity_named(name: str, known: tuple[Quantity, ...]) -> Quantity:
    return next((each for each in known if each.name == name), Quantity(name, name.replace("_", " ")))
