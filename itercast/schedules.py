"""The usual learning rate schedules. Give one to a method as `learning_rate=`, and it stretches to the run's length.

They follow the conventions of Optax and of Hugging Face: the warm-up rises in a straight line from a rate of 0 at
step 0, and a decay would reach its final rate one step after the last.
"""

import ast
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from itercast.support.checks import MAX_STEPS, Array, checked_int, choose, number

__all__ = ["Schedule", "constant", "cosine", "linear", "parse_schedule", "warmup_stable_decay"]

LARGEST_RATE = 1e15
Length: TypeAlias = int | float  # A whole number counts steps, and a float from 0 to 1 is a share of the run.


@dataclass(frozen=True, repr=False)
class Schedule:
    """A learning rate that warms up, holds its peak and then decays. The functions of this module make one.

    It prints as the call that makes it, and `parse_schedule` reads that text back.
    """

    name: Literal["constant", "cosine", "linear", "warmup_stable_decay"]
    peak: float
    warmup: Length = 0
    decay: Length = 1.0
    final: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "peak", number("the peak learning rate", self.peak, 0, LARGEST_RATE))
        object.__setattr__(self, "final", number("the final learning rate", self.final, 0, self.peak))
        object.__setattr__(self, "warmup", _checked_length("warmup", self.warmup))
        object.__setattr__(self, "decay", _checked_length("decay", self.decay))

    def rates(self, steps: int, at: Array | None = None) -> Array:
        """Return the learning rate of each step of a run of this length, or only those of the steps `at`."""
        warmup = _in_steps(self.warmup, steps)
        if warmup > steps:
            raise ValueError(f"the warm-up of {self} is longer than the run, which has {steps:,} steps")
        step = np.arange(steps) if at is None else at
        decay_start = max(steps - _in_steps(self.decay, steps), warmup)
        progress = np.maximum(step - decay_start, 0) / max(steps - decay_start, 1)
        remaining = (1 + np.cos(np.pi * progress)) / 2 if self.name == "cosine" else 1 - progress
        after_warmup = self.final + (self.peak - self.final) * remaining
        return np.where(step < warmup, self.peak * step / max(warmup, 1), after_warmup)

    def description(self, whole: bool = False) -> str:
        """Return the text under which files store this schedule."""
        return repr(self)

    def __repr__(self) -> str:
        arguments = [repr(self.peak)]
        if self.warmup:
            arguments.append(f"warmup={self.warmup!r}")
        if self.name == "warmup_stable_decay":
            arguments.append(f"decay={self.decay!r}")
        if self.final:
            arguments.append(f"final={self.final!r}")
        return f"{self.name}({', '.join(arguments)})"


def constant(peak: float, warmup: Length = 0) -> Schedule:
    """Make a schedule that holds one learning rate after its warm-up.

    peak: the learning rate.
    warmup: a whole number of steps, or a share of the run such as 0.05.

    Returns a `Schedule`.

    >>> constant(0.1, warmup=2).rates(4).tolist()
    [0.0, 0.05, 0.1, 0.1]
    """
    return Schedule("constant", peak, warmup, decay=0)


def cosine(peak: float, warmup: Length = 0, final: float = 0.0) -> Schedule:
    """Make a schedule that falls along half a period of a cosine after its warm-up.

    peak: the largest learning rate.
    warmup: a whole number of steps, or a share of the run such as 0.05.
    final: the learning rate that the decay ends at.

    Returns a `Schedule`.

    >>> cosine(0.1).rates(3).round(3).tolist()
    [0.1, 0.075, 0.025]
    """
    return Schedule("cosine", peak, warmup, final=final)


def linear(peak: float, warmup: Length = 0, final: float = 0.0) -> Schedule:
    """Make a schedule that falls in a straight line after its warm-up.

    peak, warmup, final: as for `cosine`.

    Returns a `Schedule`.

    >>> linear(0.1).rates(4).round(3).tolist()
    [0.1, 0.075, 0.05, 0.025]
    """
    return Schedule("linear", peak, warmup, final=final)


def warmup_stable_decay(peak: float, warmup: Length = 0, decay: Length = 0.2, final: float = 0.0) -> Schedule:
    """Make a schedule that holds its peak after the warm-up, and falls in a straight line at the end of the run.

    peak, warmup, final: as for `cosine`.
    decay: the length of the fall, as a whole number of steps or as a share of the run.

    Returns a `Schedule`.

    >>> warmup_stable_decay(0.1, warmup=1, decay=2).rates(5).tolist()
    [0.0, 0.1, 0.1, 0.1, 0.05]
    """
    return Schedule("warmup_stable_decay", peak, warmup, decay, final)


_BY_NAME = {make.__name__: make for make in (constant, cosine, linear, warmup_stable_decay)}
_BY_NAME["wsd"] = warmup_stable_decay


def parse_schedule(text: str) -> Schedule:
    """Read a schedule that is written as a call to one of this module's functions. The text is never run as code.

    text: the call, with numbers for its arguments. `wsd` is short for `warmup_stable_decay`.

    Returns a `Schedule`.

    >>> parse_schedule("cosine(1e-3, warmup=100)")
    cosine(0.001, warmup=100)
    """
    name, _, _ = text.partition("(")
    make = choose("schedule", name.strip().lower().replace("-", "_"), _BY_NAME)
    try:
        call = ast.parse("schedule" + text.removeprefix(name).strip(), mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise SyntaxError
        arguments = [ast.literal_eval(argument) for argument in call.args]
        keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise ValueError(f"a schedule is written like cosine(1e-3, warmup=100), got {text!r}") from None
    try:
        return make(*arguments, **keywords)
    except TypeError as error:
        raise ValueError(f"the schedule {text!r} cannot be made: {error}") from None


def _checked_length(name: str, length: Length) -> Length:
    if isinstance(length, float) and length <= 1:
        return number(f"{name}, as a share of the run,", length, 0, 1)
    return checked_int(name, length, 0, MAX_STEPS)


def _in_steps(length: Length, steps: int) -> int:
    return round(length * steps) if isinstance(length, float) else length
