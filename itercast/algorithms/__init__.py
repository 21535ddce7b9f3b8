"""The real iterations, on real arrays."""

from collections.abc import Iterator
from importlib import import_module
from typing import Protocol, cast

from itercast.algorithms.sensing import Batch
from itercast.model import Method
from itercast.model.checks import Array

__all__ = ["Batch", "Step", "step_of"]


class Step(Protocol):
    """One step from (μ, ν), on as many fresh batches as it needs. Leading axes of the arrays are separate trials."""

    def __call__(self, mu: Array, nu: Array, batches: Iterator[Batch], lam: float) -> tuple[Array, Array]: ...


def step_of(method: Method) -> Step:
    return cast(Step, import_module(f"{__name__}.{method.name}").step)
