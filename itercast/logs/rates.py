"""A run's learning rates as a curve over its steps, and that curve cut into a few hundred blocks."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from itercast.schedules import LARGEST_RATE, Schedule, constant, parse_schedule
from itercast.support.checks import MAX_STEPS, Array, checked_int

LearningRates: TypeAlias = ArrayLike | Schedule | str

_EQUAL_BLOCKS = 64
_CHANGE_PER_BLOCK = 0.025  # The rate changes by at most this share of its peak within a block.
_MOST_BLOCKS_FOR_CHANGES = 2000
_SCHEDULE_SAMPLES = 4001


class Blocks(NamedTuple):
    """Stretches of a run with one learning rate each: `rates[i]` is the mean from `edges[i]` to `edges[i + 1]`."""

    edges: Array
    rates: Array

    def rate_at(self, steps: ArrayLike) -> Array:
        """Return the learning rate of the block that leads up to each of these steps."""
        return self.rates[np.clip(np.searchsorted(self.edges, steps) - 1, 0, len(self.rates) - 1)]


@dataclass(frozen=True, eq=False)
class RateCurve:
    """The learning rate at some steps from 0 to the run's length. It is linear between them."""

    steps: Array
    rates: Array

    @property
    def length(self) -> int:
        return int(self.steps[-1])

    @cached_property
    def peak(self) -> float:
        return float(self.rates.max())

    @property
    def warmup(self) -> int:
        """The step at which the rate first reaches its peak, allowing for a log's rounding."""
        return int(self.steps[np.argmax(self.rates >= 0.999 * self.peak)])

    def blocks(self, through: ArrayLike = ()) -> Blocks:
        """Cut the curve into blocks, which are short where the rate changes fast and have edges at `through`."""
        equal = np.linspace(0, self.length, _EQUAL_BLOCKS + 1)
        early = np.geomspace(self.length / 1000, self.length / 8, 16)
        own = np.concatenate([equal, early]).round(3)  # Two edges must not differ by rounding error alone.
        edges = np.unique(np.concatenate([own, self._steps_of_equal_change(), through]))
        return Blocks(edges, np.maximum(np.diff(self._integral(edges)), 0) / np.diff(edges))

    def _steps_of_equal_change(self) -> Array:
        change = np.concatenate([[0], np.cumsum(np.abs(np.diff(self.rates)))])
        if change[-1] == 0:
            return np.empty(0)
        count = min(int(change[-1] / (self.peak * _CHANGE_PER_BLOCK)), _MOST_BLOCKS_FOR_CHANGES)
        levels = change[-1] * (np.arange(count) + 0.5) / max(count, 1)
        return np.asarray(np.interp(levels, change, self.steps)).round()

    def _integral(self, steps: Array) -> Array:
        """Return the sum of the learning rate from step 0 to each of these steps."""
        areas = np.diff(self.steps) * (self.rates[1:] + self.rates[:-1]) / 2
        before = np.searchsorted(self.steps, steps, side="right") - 1
        rest = (steps - self.steps[before]) * (self.rates[before] + np.interp(steps, self.steps, self.rates)) / 2
        return np.asarray(np.concatenate([[0], np.cumsum(areas)])[before] + rest)


def rate_curve(learning_rates: LearningRates, steps: int | None) -> RateCurve:
    """Return the curve of a number, a rate for each step, or a schedule. A number or a schedule needs `steps`."""
    if isinstance(learning_rates, str):
        learning_rates = _schedule_from_text(learning_rates)
    if not isinstance(learning_rates, Schedule):
        rates = _checked_rates(learning_rates)
        if rates.ndim:
            if steps is not None and steps != len(rates):
                raise ValueError(f"there are {len(rates):,} learning rates for {steps:,} steps")
            return _held_for_last_step(np.arange(len(rates), dtype=float), rates)
        learning_rates = constant(float(rates))
    if steps is None:
        raise ValueError(f"{learning_rates} stretches to any length, so give the number of steps too")
    steps = checked_int("steps", steps, 1, MAX_STEPS)
    early = np.geomspace(1, steps, _SCHEDULE_SAMPLES // 4) - 1
    sampled = np.unique(np.concatenate([early, np.linspace(0, steps - 1, _SCHEDULE_SAMPLES)]).round())
    return _held_for_last_step(sampled, learning_rates.rates(steps, sampled))


def _held_for_last_step(steps: Array, rates: Array) -> RateCurve:
    return RateCurve(np.append(steps, steps[-1] + 1), np.append(rates, rates[-1]))


def _schedule_from_text(text: str) -> Schedule:
    try:
        rate = float(text)
    except ValueError:
        return parse_schedule(text)
    return constant(rate)


def _checked_rates(learning_rates: ArrayLike) -> Array:
    try:
        rates = np.asarray(learning_rates, dtype=float)
    except (TypeError, ValueError):
        raise ValueError("the learning rates must be a number, a number for each step, or a schedule") from None
    if rates.ndim > 1 or not 0 < rates.size <= MAX_STEPS:
        raise ValueError(f"give one learning rate for each of 1 to {MAX_STEPS:,} steps, got the shape {rates.shape}")
    if not (rates.min() >= 0 and rates.max() <= LARGEST_RATE):
        raise ValueError(f"every learning rate must be a number from 0 to {LARGEST_RATE:g}")
    return rates
