"""Predict what a stochastic algorithm will do, check the prediction against real runs, and tune from it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from itercast.algorithms import SGD, Adam, AltMin, GradientMethod, ProxLinear, SignSGD
    from itercast.model import AbstractProblem, Loss, Method, Minibatch, Quantity, Setting, SteppedMethod
    from itercast.problems import DataProblem, IndexModel, PowerLaw, Problem, RandomStart, State, Vectors

__all__ = [
    "SGD", "AbstractProblem", "Adam", "AltMin", "DataProblem", "GradientMethod", "IndexModel", "Loss", "Method",
    "Minibatch", "PowerLaw", "Problem", "ProxLinear", "Quantity", "RandomStart", "Setting", "SignSGD", "State",
    "SteppedMethod", "Vectors",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Load the public names on first use, so that `itercast --help` imports no numerical library."""
    if name not in __all__:
        raise AttributeError(f"module 'itercast' has no attribute {name!r}")
    from itercast import algorithms, model, problems

    return next(getattr(home, name) for home in (model, algorithms, problems) if name in home.__all__)
