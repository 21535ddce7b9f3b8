"""The real iterations, on real arrays: the matrix-sensing steps, and the online eigenvector learners."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from itercast.algorithms.sensing import Batch, step_of

if TYPE_CHECKING:
    from itercast.algorithms.eigen.learners import (
        FTCL,
        FTPL,
        LEARNERS,
        MMWU,
        Factor,
        FollowTheLeader,
        Learner,
        Oja,
        Sketch,
    )

__all__ = [
    "FTCL",
    "FTPL",
    "LEARNERS",
    "MMWU",
    "Batch",
    "Factor",
    "FollowTheLeader",
    "Learner",
    "Oja",
    "Sketch",
    "step_of",
]


def __getattr__(name: str) -> Any:
    """The learners load on first use, since they bring in much of SciPy."""
    if name in __all__:
        return getattr(import_module("itercast.algorithms.eigen.learners"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
