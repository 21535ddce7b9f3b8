"""The family of learning rate schedules that the search moves in, and the formulas that a person can type."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from itercast.model import Method
from itercast.model.method import MAX_LAM
from itercast.support.checks import Array

SCHEDULES = "free", "simple", "constant", "greedy"
RateAtSteps: TypeAlias = Callable[[Array], Array]  # It takes the numbers of some steps, and gives their learning rates.


class Shape(NamedTuple):
    """A learning rate that warms up, holds its peak and then decays, in the coordinates that the search moves.

    The decay is the product of two factors. One falls as 1/t, which averages the batches evenly. The other falls to
    zero as a power of the time that is left, so a power of 1 is the usual linear decay.
    """

    log_peak: float
    hold_odds: float = 0.0  # This is ln(the steps at the peak / the steps of the decay).
    inverse_time: float = 0.0  # This is ln of the factor by which 1/t has cut the rate, once the time has doubled.
    power: float = 0.0
    warmup_odds: float = -math.inf  # This is ln(the steps of the warm-up / the steps after it).

    def rates(self, steps: int, start_size: float, at: Array) -> Array:
        """Return the learning rates at these steps of a run. `start_size` is as in `StartAssessment`."""
        peak = math.exp(self.log_peak)
        warmup = steps * _share(self.warmup_odds)
        hold = (steps - warmup) * _share(self.hold_odds)
        decayed = np.maximum(at - warmup - hold, 0)
        to_zero = (1 - decayed / (steps - warmup - hold)) ** self.power
        rates: Array = peak * to_zero / (1 + math.expm1(self.inverse_time) / hold * decayed)
        return np.minimum(rates, _warmup_rates(peak, warmup, start_size, at)) if warmup else rates

    def ramp(self, steps: int) -> "Ramp":
        """Return the same schedule as a `Ramp`, for a shape with no warm-up and a power of 0."""
        first = math.exp(-self.log_peak)
        hold = steps * _share(self.hold_odds)
        return Ramp(first, first * math.expm1(self.inverse_time) / hold, hold)


class Ramp(NamedTuple):
    """The inverse learning rate λ = first + slope·max(0, t − after), which holds a rate and then decays it as 1/t."""

    first: float
    slope: float
    after: float

    def at(self, times: Array) -> Array:
        """Return λ at these steps."""
        return np.minimum(self.first + self.slope * np.maximum(times - self.after, 0), MAX_LAM)

    def __str__(self) -> str:
        return f"{self.first:g} + {self.slope:g}·max(0, t − {self.after:.12g})"


def typed(method: Method, ramp: Ramp, steps: int, least_lam: float) -> tuple[Method, str]:
    """Round a ramp's numbers to three digits. Return the method with that schedule, and its formula."""
    first = max(_three_digits(ramp.first), _three_digits(1.01 * least_lam))
    if ramp.slope:
        ramp = Ramp(first, _three_digits(ramp.slope), round(ramp.after))
        formula = f"λ = {ramp}" if method.is_known_by_lam else f"learning rate = 1/({ramp})"
        return method.scheduled(ramp.at(np.arange(steps))), f"{formula} at step t = 0, 1, …"
    if method.is_known_by_lam:
        return method.scheduled(first), f"λ = {first:g}"
    rate = _three_digits(1 / max(ramp.first, 1.01 * least_lam))
    return method.with_settings(learning_rate=rate), f"learning rate = {rate:g}"


def _warmup_rates(peak: float, length: float, start_size: float, at: Array) -> Array:
    """Return the rates that shrink a model's output from `start_size` times the truth's to its size, in `length` steps.

    In a product of two factors the Hessian grows with the output's size P, so the rate must be 1/(cP). Then ln P falls
    by 2/c in a step, while noise makes the two factors unequal, with a variance of about P²/c⁴ that no later step
    undoes. Taking c in proportion to √P leaves the least of it. A constant is added to c, which keeps the rate stable.
    From a start that is not too large, the warm-up is the usual straight line.
    """
    if start_size <= 1:
        return np.asarray(peak * (at + 1) / (length + 1))
    size = np.geomspace(start_size, 1, 200)
    constant = min(2 / peak, 2 * length / math.log(start_size))
    time_by_constant = constant / 2 * np.log(start_size / size)
    factor = (length - time_by_constant[-1]) / (math.sqrt(start_size) - 1)
    time = time_by_constant + factor * (math.sqrt(start_size) - np.sqrt(size))
    log_rates = -np.log(size * (constant + factor * np.sqrt(size)))
    return np.asarray(np.exp(np.interp(at, time, log_rates, right=np.inf)))


def _share(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))


def _three_digits(value: float) -> float:
    return float(f"{value:.3g}")
