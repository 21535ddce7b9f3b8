"""The real iterations, on real arrays: the methods, a least-squares solver and the online eigenvector learners."""

from inspect import isabstract
from typing import TYPE_CHECKING, Any

from itercast.algorithms.alt_min import AltMin
from itercast.algorithms.prox_linear import ProxLinear
from itercast.algorithms.sensing import Batch
from itercast.algorithms.sgd import SGD
from itercast.model.method import KINDS, Method
from itercast.support.checks import choose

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
    "AltMin",
    "Batch",
    "Factor",
    "FollowTheLeader",
    "Learner",
    "Oja",
    "ProxLinear",
    "Sketch",
    "method_named",
]


def method_named(name: str) -> type[Method]:
    """A built-in method, or one whose class has been defined since."""
    kinds = {known: kind for known, kind in KINDS.items() if not isabstract(kind)}
    return choose("method", name.lower().replace("-", "_"), kinds)


def __getattr__(name: str) -> Any:
    """The learners load on first use, since they bring in much of SciPy."""
    if name in __all__:
        from itercast.algorithms.eigen import learners

        return getattr(learners, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
