"""A method's learning rate η and its inverse λ, checked. A user gives either, and the other follows."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from itercast.schedules import LARGEST_RATE, Schedule, parse_schedule
from itercast.support.checks import Array, number

MIN_LAM = 1 / LARGEST_RATE
MAX_LAM = 1e18
LearningRate: TypeAlias = ArrayLike | Schedule | Callable[[int], float]


class Rates(NamedTuple):
    """Both forms of a learning rate. For a schedule, `lam` is None until the length of the run is known."""

    learning_rate: float | Array | Schedule | Callable[[int], float]
    lam: float | Array | None

    @classmethod
    def from_lam(cls, lam: ArrayLike) -> "Rates":
        """Check λ, which is a number or one number for each step."""
        checked = _checked_values("lam", lam, MIN_LAM, MAX_LAM)
        return cls(_inverse(checked), checked)

    @classmethod
    def from_learning_rate(cls, rate: LearningRate) -> "Rates":
        """Check a learning rate: a number, one for each step, a schedule or its text, or a function of the step."""
        if isinstance(rate, str):
            return cls(parse_schedule(rate), None)
        if isinstance(rate, Schedule) or callable(rate):
            return cls(rate, None)
        checked = _checked_values("learning_rate", rate, 0, LARGEST_RATE)
        return cls(checked, _inverse(checked))

    @property
    def is_schedule(self) -> bool:
        """Whether the values depend on the length of the run."""
        return not isinstance(self.learning_rate, float | np.ndarray)

    def for_steps(self, steps: int) -> "Rates":
        """Return the rates with λ worked out for a run of this length."""
        if not self.is_schedule or (self.lam is not None and np.size(self.lam) == steps):
            return self
        return self._replace(lam=_inverse(self.at_each_step(steps)))

    def at_each_step(self, steps: int) -> Array:
        """Return the learning rate of each step of a run of this length."""
        rate = self.learning_rate
        if isinstance(rate, Schedule):
            return rate.rates(steps)
        if callable(rate):
            values = [rate(step) for step in range(steps)] or 0.0
            return np.broadcast_to(_checked_values("learning_rate", values, 0, LARGEST_RATE), steps)
        if np.ndim(rate) and np.size(rate) != steps:
            raise ValueError(
                f"learning_rate or lam holds {np.size(rate):,} values but steps is {steps:,}: give one for each step"
            )
        return np.broadcast_to(rate, steps)


def _checked_values(name: str, given: ArrayLike, low: float, high: float) -> float | Array:
    values = np.array(given)
    if values.ndim == 0:
        return number(name, values.item(), low, high)
    if values.ndim > 1 or values.size == 0 or values.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be a number or a list of numbers, got shape {values.shape} of {values.dtype}")
    first_outside = np.argmin((values >= low) & (values <= high))
    number(f"{name}[{first_outside}]", values[first_outside], low, high)
    values = values.astype(float, copy=False)
    values.flags.writeable = False
    return values


def _inverse(values: float | Array) -> float | Array:
    with np.errstate(divide="ignore", over="ignore"):
        inverse = np.divide(1.0, values)
    if not np.ndim(inverse):
        return float(inverse)
    inverse.flags.writeable = False
    return np.asarray(inverse)
