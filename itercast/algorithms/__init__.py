"""The real iterations, on real arrays: the methods, a least-squares solver and the online eigenvector learners."""

from inspect import isabstract
from typing import TYPE_CHECKING, Any

from itercast.algorithms.adaptive import Adam, SignSGD
from itercast.algorithms.alt_min import AltMin
from itercast.algorithms.gradient_method import GradientMethod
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

_OTHER_NAMES = {"adamw": "adam", "signsgd": "sign_sgd"}


def method_named(name: str) -> type[Method]:
    """Return the class of the method with this name, which may be built in or a user's own."""
    public = {known: kind for known, kind in KINDS.items() if not known.startswith("_")}
    kinds = {known: kind for known, kind in public.items() if not isabstract(kind) and kind is not GradientMethod}
    spelt = name.lower().replace("-", "_")
    return choose("method", _OTHER_NAMES.get(spelt, spelt), kinds)


def __getattr__(name: str) -> Any:
    """Load the learners on first use, since they bring in much of SciPy."""
    if name in __all__:
        from itercast.algorithms.eigen import learners

        return getattr(learners, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
