"""Call a user's theory and trials, and say exactly which call went wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from itercast.model.checks import Array
from itercast.model.parallel import one_blas_thread
from itercast.model.seeds import subseed

Theory: TypeAlias = Callable[[int], ArrayLike]
Trial: TypeAlias = Callable[[int, np.random.Generator], ArrayLike]


def predicted_curves(theory: Theory, sizes: list[int]) -> Array:
    """Of shape (size, step, quantity)."""
    curves: list[Array] = []
    for d in sizes:
        curves.append(_checked(partial(theory, d), f"theory({d})", curves[0].shape if curves else None))
        if np.isinf(curves[-1]).any():
            raise ValueError(f"theory({d}) returned an infinite value: compare the steps before it diverges")
    return np.array(curves)


@dataclass(frozen=True)
class Trials:
    trial: Trial
    shape: tuple[int, ...]
    seed: int

    def __call__(self, d: int, numbers: range) -> Array:
        """Of shape (trial, step, quantity). Each trial's generator depends only on the seed, d and its number."""
        results = []
        with one_blas_thread(), np.errstate(all="warn", under="ignore"):
            for number in numbers:
                rng = np.random.default_rng(subseed(self.seed, d, number))
                results.append(_checked(partial(self.trial, d, rng), f"trial {number} at size {d}", self.shape))
        return np.array(results)


def _checked(call: Callable[[], ArrayLike], who: str, shape: tuple[int, ...] | None) -> Array:
    try:
        returned = call()
    except Exception as error:
        raise ValueError(f"{who} raised {type(error).__name__}: {error}") from error
    try:
        values = np.asarray(returned).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise ValueError(f"{who} must return an array of real numbers, got {str(returned)[:80]}") from None
    given = values.shape
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or not values.size or values.shape != (shape or values.shape):
        raise ValueError(
            f"{who} returned shape {given}, but it must be {shape or ''}{', that is ' * bool(shape)}(steps + 1, "
            "quantities)"
        )
    if np.isnan(values).any():
        step, quantity = np.argwhere(np.isnan(values))[0]
        raise ValueError(f"{who} returned NaN at step {step}, in quantity {quantity}")
    return values
