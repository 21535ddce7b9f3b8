"""The real iterations, on real arrays: the methods, a least-squares solver and the online eigenvector learners."""

from typing import TYPE_CHECKING, Any

from itercast.algorithms.adaptive import Adam, SignSGD
from itercast.algorithms.alt_min import AltMin
from itercast.algorithms.gradient_method import GradientMethod
from itercast.algorithms.kinds import method_named
from itercast.algorithms.prox_linear import ProxLinear
from itercast.algorithms.sensing import Batch
from itercast.algorithms.sgd import SGD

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
    "SGD",
    "Adam",
    "AltMin",
    "Batch",
    "Factor",
    "FollowTheLeader",
    "GradientMethod",
    "Learner",
    "Oja",
    "ProxLinear",
    "SignSGD",
    "Sketch",
    "method_named",
]


def __getattr__(name: str) -> Any:
    """Load the learners on first use, since they bring in much of SciPy."""
    if name in __all__:
        from itercast.algorithms.eigen import learners

        return getattr(learners, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
