"""Call a user's theory and trials, and say exactly which call went wrong."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from itercast.support.checks import Array
from itercast.support.parallel import one_blas_thread
from itercast.support.seeds import subseed
from itercast.validate.axes import resampled

TheoryFunction: TypeAlias = Callable[[int], ArrayLike]
TrialFunction: TypeAlias = Callable[..., ArrayLike]


def predicted_curve(theory: TheoryFunction, d: int) -> Array:
    """Return the user's theory at size d, as an array of shape (step, quantity)."""
    return checked_curve(_call(partial(theory, d), f"theory({d})"), f"theory({d})")


def checked_curve(values: object, source: str) -> Array:
    """Return a theory's values as a finite array of shape (step, quantity), or raise ValueError."""
    curve = _checked_values(values, source, None)
    if np.isinf(curve).any():
        raise ValueError(f"{source} returned an infinite value: compare the steps before it diverges")
    return curve


class TrialRange(NamedTuple):
    """Some consecutive trials at one size, which one worker runs."""

    d: int
    numbers: range

    def __str__(self) -> str:
        last = self.numbers[-1]
        which = f"trial {last}" if len(self.numbers) == 1 else f"trials {self.numbers.start} to {last}"
        return f"{which} at size {self.d}"


class FinishedTrials(NamedTuple):
    """What a range of trials returned, over (trial, point, quantity), and the time that each took."""

    values: Array
    seconds_each: float


@dataclass(frozen=True)
class TrialRunner:
    """A user's trial function, with all that a worker needs to run a range of trials.

    A call's generator depends only on the seed, on d and on the number of the first trial that it serves.
    """

    trial: TrialFunction
    seed: int
    is_batched: bool
    positions: dict[int, Array]  # These are the places of the steps on the common axis, for each size.
    points: Array
    quantities: int

    def __call__(self, trials: TrialRange) -> FinishedTrials:
        d, numbers = trials
        shape = len(self.positions[d]), self.quantities
        began = time.perf_counter()
        with one_blas_thread(), np.errstate(all="warn", under="ignore"):
            if self.is_batched:
                values = self._run_batch(trials, shape)
            else:
                values = np.array([self._run_one(d, number, shape) for number in numbers])
        seconds = (time.perf_counter() - began) / len(numbers)
        return FinishedTrials(resampled(values, self.positions[d], self.points), seconds)

    def _run_one(self, d: int, number: int, shape: tuple[int, int]) -> Array:
        source = f"trial {number} at size {d}"
        return _checked_values(_call(partial(self.trial, d, self._generator(d, number)), source), source, shape)

    def _run_batch(self, trials: TrialRange, shape: tuple[int, int]) -> Array:
        d, numbers = trials
        returned = _call(partial(self.trial, d, self._generator(d, numbers.start), len(numbers)), str(trials))
        if np.shape(returned)[:1] != (len(numbers),):
            raise ValueError(f"{trials} returned shape {np.shape(returned)}, whose first axis must hold {len(numbers)}")
        values = np.asarray(returned)
        _checked_values(values[0], f"trial {numbers[0]} at size {d}", shape)  # All have the first one's shape and type.
        values = values.astype(float).reshape(len(numbers), *shape)
        for i in np.flatnonzero(np.isnan(values).any(axis=(1, 2))):
            _checked_values(values[i], f"trial {numbers[i]} at size {d}", shape)
        return values

    def _generator(self, d: int, number: int) -> np.random.Generator:
        return np.random.default_rng(subseed(self.seed, d, number))


def _call(function: Callable[[], ArrayLike], source: str) -> ArrayLike:
    """Call the user's function, and name the call in any error that it raises."""
    try:
        return function()
    except Exception as error:
        raise ValueError(f"{source} raised {type(error).__name__}: {error}") from error


def _checked_values(returned: object, source: str, shape: tuple[int, ...] | None) -> Array:
    """Return what a call gave as floats of shape (step, quantity), or raise ValueError with the fault."""
    try:
        values = np.asarray(returned).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise ValueError(f"{source} must return an array of real numbers, got {str(returned)[:80]}") from None
    given = values.shape
    values = values.reshape(-1, 1) if values.ndim < 2 else values
    if values.ndim != 2 or not values.size or values.shape != (shape or values.shape):
        expected = f"{shape}, that is (steps + 1, quantities)" if shape else "(steps + 1, quantities)"
        raise ValueError(f"{source} returned shape {given}, but it must be {expected}")
    if np.isnan(values).any():
        step, quantity = np.argwhere(np.isnan(values))[0]
        raise ValueError(f"{source} returned NaN at step {step}, in quantity {quantity}")
    return values
