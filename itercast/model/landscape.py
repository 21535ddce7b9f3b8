"""What is known in advance about a problem's loss: which learning rates suit it, and what makes a start hard.

Methods and the tuner ask for this, so that a problem itself need not know of them. Each built-in family registers its
own subclass with `landscape_of`.
"""

import math
from collections.abc import Mapping
from functools import singledispatch
from typing import Generic, NamedTuple, TypeVar

from itercast.model.problem import AbstractProblem, Start

ProblemType = TypeVar("ProblemType", bound=AbstractProblem, covariant=True)
USUAL_PRECISION = 0.05  # This suits an error that falls over orders of magnitude.


class StartAssessment(NamedTuple):
    """What makes a start hard to learn from."""

    size: float = 1.0  # The model's output at the start is this many times the truth's.
    flaw: str | None = None  # This says why runs from the start scatter widely, if they do.
    saddle_error: float = math.inf  # A run whose objective ends above this has not left a saddle point.


class Landscape(Generic[ProblemType]):
    """The landscape of a user's problem, which has a safe range only if the problem declares one.

    It declares one by having a method `least_gradient_lam` or `least_proximal_lam`, with the arguments shown here.
    """

    remedy = "raise m"  # This is the advice when the safe learning rates lie beyond what itercast can represent.
    usual_method = "prox_linear"  # This names the method that is tuned when none is asked for.
    is_judged_by_training_loss = False  # If it is, weight decay can only hurt.
    is_limited_by_data = False  # If it is, more steps stop helping, and a plan may end before its budget does.

    def __init__(self, problem: ProblemType) -> None:
        self.problem = problem

    def rule_of_thumb_lam(self, m: int) -> float:
        """Return the rule of thumb for a constant λ, the inverse of the learning rate."""
        return self.problem.dimension * (1 + self.problem.noise**2) / m

    def default_lam(self, m: int, least_safe: float) -> float:
        """Return the λ to use when none is given, which is the rule of thumb kept well inside the safe range."""
        return max(self.rule_of_thumb_lam(m), 2 * (least_safe or 1 + self.problem.dimension / m))

    def least_gradient_lam(self, m: int, momentum: float) -> float:
        """Return the least λ at which gradient steps are safe, or 0 if none is known."""
        declared = getattr(self.problem, "least_gradient_lam", None)
        return float(declared(m, momentum)) if declared else 0.0

    def least_proximal_lam(self, m: int) -> float:
        """Return the least λ at which a theory of proximal steps is trusted, or 0 if none is known."""
        declared = getattr(self.problem, "least_proximal_lam", None)
        return float(declared(m)) if declared else 0.0

    def stability_limit(self, m: int, momentum: float) -> float:
        """Return the constant learning rate beyond which gradient steps blow up, or infinity if it is not known."""
        least = self.least_gradient_lam(m, momentum)
        return 1 / least if least else math.inf

    def largest_batch(self) -> int:
        """Return the largest batch size that a search tries, unless it is told otherwise."""
        return self.problem.dimension

    def assess(self, start: Start) -> StartAssessment:
        """Return what makes this start hard."""
        return StartAssessment()

    def with_overlap(self, start: Start, overlap: float) -> Start:
        """Return a start of the same size, at this cosine to the truth."""
        raise ValueError(f"the starts of {self.problem.title} have no overlap to vary")

    def in_users_terms(self, quantity: str, value: float) -> str | None:
        """Return a sentence that gives this final value of a quantity as the loss that users know, if they differ."""
        return None

    def notes_on_outcome(self, quantity: str, values: Mapping[str, float]) -> list[str]:
        """Return what a plan for this quantity should say, given the final values of all the quantities."""
        return []

    def precision(self, quantity: str) -> float:
        """Return the relative standard error to which a plan should know this quantity's final value."""
        return USUAL_PRECISION

    def negligible_value(self, quantity: str) -> float:
        """Return the size below which a smaller value of this quantity is of little more use."""
        return 0.0

    def coefficient_size(self) -> float:
        """Return roughly how large the solution's coordinates are, which sets the scale of Adam's learning rate."""
        return 1.0

    def guarding_clip(self, m: int, start: Start) -> float | None:
        """Return the gradient norm at which a plan should clip, if it will meet samples unlike the problem's own."""
        return None


@singledispatch
def landscape_of(problem: AbstractProblem) -> Landscape[AbstractProblem]:
    """Return what is known in advance about this problem's loss."""
    return Landscape(problem)
