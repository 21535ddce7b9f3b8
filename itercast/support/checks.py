"""Checks on input, and the limits of size. Each failure is a ValueError that names the value."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from numbers import Real
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from itercast.support import machine

Array: TypeAlias = NDArray[Any]
Choice = TypeVar("Choice")

MAX_SIZE = 10**15  # This limits d and m to whole numbers that a double holds exactly.
MAX_STEPS = 10**8
MAX_TRIALS = 10**9
MAX_BYTES = 8 * 10**9


class UnconvergedError(ValueError):
    """A solve missed its tolerance. Its result is never returned."""


def number(name: str, value: object, low: float, high: float) -> float:
    """Return the value as a float, or raise ValueError unless it is a number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= value <= high:  # type: ignore[operator]
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, got {_show(value)}")
    return float(value)


def checked_int(name: str, value: object, low: int, high: int = MAX_SIZE) -> int:
    """Return the value as an int, or raise ValueError unless it is a whole number from `low` to `high`, as 1e6 is."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= value <= high or value % 1:  # type: ignore[operator]
        raise ValueError(f"{name} must be a whole number from {low} to {high:,}, got {_show(value)}")
    return int(value)  # type: ignore[call-overload,no-any-return]


def probability(name: str, value: object) -> float:
    """Return the value as a float, or raise ValueError unless it lies strictly between 0 and 1."""
    return number(name, value, 1e-9, 0.999999)


def choose(name: str, value: object, options: Mapping[str, Choice]) -> Choice:
    """Return the option that the value names, or raise ValueError with the nearest name."""
    return options[one_of(name, value, options)]


def one_of(name: str, value: object, options: Collection[str]) -> str:
    """Return the value if it is one of the options, or raise ValueError with the nearest one."""
    if isinstance(value, str) and value in options:
        return value
    nearest = get_close_matches(str(value).lower(), options, n=1)
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    raise ValueError(f"unknown {name} {value!r}: {hint}The choices are {', '.join(options)}")


def fits_in_memory(numbers: float) -> bool:
    """Return whether this many doubles stay within the limit on memory."""
    return 8 * numbers <= _memory_limit()


def require_memory(numbers: float, what: str, remedy: str) -> None:
    """Raise ValueError if a job of this many doubles is too large, so that it is refused before it starts."""
    if not fits_in_memory(numbers):
        need = 8 * numbers / 1e9
        limit = _memory_limit() / 1e9
        raise ValueError(f"{what} would take {need:,.1f} GB of memory, over the limit of {limit:.1f} GB: {remedy}")


def _memory_limit() -> int:
    """Return the bytes that one job may take, which leave half of the machine's memory free."""
    return min(MAX_BYTES, machine.memory() // 2)


def _show(value: object) -> str:
    """Return the value as a user would have typed it, without NumPy's wrapper."""
    return repr(value.item() if isinstance(value, np.generic) else value)
