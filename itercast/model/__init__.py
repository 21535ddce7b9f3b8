"""The interfaces of a problem, a loss and a method, and the setting that joins them."""

from itercast.model.losses import Loss
from itercast.model.method import Method, Minibatch, SteppedMethod
from itercast.model.problem import SQ_ERROR, AbstractProblem, Quantity
from itercast.model.setting import Setting, checked_setting

__all__ = [
    "SQ_ERROR",
    "AbstractProblem",
    "Loss",
    "Method",
    "Minibatch",
    "Quantity",
    "Setting",
    "SteppedMethod",
    "checked_setting",
]
