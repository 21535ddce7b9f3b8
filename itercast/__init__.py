"""Predict what a stochastic algorithm will do, check the prediction against real runs, and tune from it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from itercast.model import SGD, AltMin, Problem, ProxLinear, State

__all__ = ["SGD", "AltMin", "Problem", "ProxLinear", "State"]


def __getattr__(name: str) -> Any:
    """Load the model on first use, so that `itercast --help` imports no numerical library."""
    if name in __all__:
        return getattr(import_module("itercast.model"), name)
    raise AttributeError(f"module 'itercast' has no attribute {name!r}")
