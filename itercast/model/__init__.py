"""What is studied: the problem, the state of an iterate, and the methods' settings. All frozen, validated once."""

from itercast.model.methods import METHODS, SGD, AltMin, Method, ProxLinear, method_named
from itercast.model.problem import Problem, State, sq_error

__all__ = ["METHODS", "SGD", "AltMin", "Method", "Problem", "ProxLinear", "State", "method_named", "sq_error"]
