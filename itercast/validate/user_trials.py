"""Call a user's theory and trials, and say exactly which call went wrong."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from itercast.support.checks import Array
from itercast.support.parallel import one_blas_thread
from itercast.support.seeds import subseed
from itercast.validate.axes import resampled

Theory: TypeAlias = Callable[[int], ArrayLike]
Trial: TypeAlias = Callable[..., ArrayLike]


def predicted_curve(theory: Theory, d: int) -> Array:
    """Of shape (step, quantity)."""
    return checked_curve(_called(partial(theory, d), f"theory({d})"), f"theory({d})")


def checked_curve(values: Any, who: str) -> Array:
    curve = _checked(values, who, None)
    if np.isinf(curve).any():
        raise ValueError(f"{who} returned an infinite value: compare the steps before it diverges")
    return curve


class Task(NamedTuple):
    d: int
    numbers: range

    def __str__(self) -> str:
        last = self.numbers[-1]
        which = f"trial {last}" if len(self.numbers) == 1 else f"trials {self.numbers.start} to {last}"
        return f"{which} at size {self.d}"


class Done(NamedTuple):
    values: Array  # (trial, point, quantity)
    seconds: float  # for each trial


@dataclass(frozen=True)
class Trials:
    """A generator depends only on the seed, d and the number of the first trial that it serves."""

    trial: Trial
    seed: int
    batched: bool
    positions: dict[int, Array]  # of the steps, for each size
    points: Array
    quantities: int

    def __call__(self, task: Task) -> Done:
        d, numbers = task
        shape = len(self.positions[d]), self.quantities
        began = time.perf_counter()
        with one_blas_thread(), np.errstate(all="warn", under="ignore"):
            if self.batched:
                results = self._batch(task, shape)
            else:
                results = [self._single(d, number, shape) for number in numbers]
        seconds = (time.perf_counter() - began) / len(numbers)
        return Done(resampled(np.array(results), self.positions[d], self.points), seconds)

    def _single(self, d: int, number: int, shape: tuple[int, int]) -> Array:
        who = f"trial {number} at size {d}"
        return _checked(_called(partial(self.trial, d, self._generator(d, number)), who), who, shape)

    def _batch(self, task: Task, shape: tuple[int, int]) -> list[Array]:
        d, numbers = task
        returned = _called(partial(self.trial, d, self._generator(d, numbers.start), len(numbers)), str(task))
        if np.shape(returned)[:1] != (len(numbers),):
            raise ValueError(f"{task} returned shape {np.shape(returned)}, whose first axis must hold {len(numbers)}")
        pairs = zip(numbers, np.asarray(returned), strict=True)
        return [_checked(row, f"trial {number} at size {d}", shape) for number, row in pairs]

    def _generator(self, d: int, number: int) -> np.random.Generator:
        return np.random.default_rng(subseed(self.seed, d, number))


def _called(call: Callable[[], ArrayLike], who: str) -> ArrayLike:
    try:
        return call()
    except Exception as error:
        raise ValueError(f"{who} raised {type(error).__name__}: {error}") from error


def _checked(returned: Any, who: str, shape: tuple[int, ...] | None) -> Array:
    try:
        values = np.asarray(returned).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise ValueError(f"{who} must return an array of real numbers, got {str(returned)[:80]}") from None
    given = values.shape
    values = values.reshape(-1, 1) if values.ndim < 2 else values
    if values.ndim != 2 or not values.size or values.shape != (shape or values.shape):
        expected = f"{shape}, that is (steps + 1, quantities)" if shape else "(steps + 1, quantities)"
        raise ValueError(f"{who} returned shape {given}, but it must be {expected}")
    if np.isnan(values).any():
        step, quantity = np.argwhere(np.isnan(values))[0]
        raise ValueError(f"{who} returned NaN at step {step}, in quantity {quantity}")
    return values
