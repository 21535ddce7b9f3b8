"""What a plan is for: the quantity to improve, the cases that it must hold up in, and any target."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from itercast.model import AbstractProblem, Method, Quantity, Setting
from itercast.model.landscape import StartAssessment, landscape_of
from itercast.model.method import MAX_LAM, MIN_LAM
from itercast.model.problem import Start
from itercast.predictions.theory import AnyTheory, has_theory, theory_of
from itercast.support.checks import Array

_ROUNDING = 1e-26  # A squared error of this share of the first is rounding error, so all smaller ones are alike.
_UNPROVEN = 1e3  # With proven=False, rates may be this many times the safe range's, which still keeps solvers sound.


class Scenario(NamedTuple):
    """A problem and a start that the plan has to do well on."""

    problem: AbstractProblem
    start: Start

    def setting(self, method: Method, steps: int) -> Setting:
        """Return the setting of a run of this method."""
        return Setting(self.problem, method, self.start, steps)


@dataclass(frozen=True)
class Goal:
    """What the user asked for, apart from the budget and the methods to choose from.

    scenarios: the user's best guess comes first, and then the corners of any ranges.
    quantity: what is minimised, or maximised if it says so.
    schedule: one of `SCHEDULES`.
    proven: whether learning rates stay in the safe range.
    target, probability: as for `tune`.
    chooses_decay: whether the weight decay is searched for together with the schedule.
    """

    scenarios: tuple[Scenario, ...]
    quantity: Quantity
    schedule: str
    proven: bool
    target: float | None = None
    probability: float | None = None
    chooses_decay: bool = False

    @property
    def problem(self) -> AbstractProblem:
        """The problem of the user's best guess."""
        return self.scenarios[0].problem

    @cached_property
    def start_assessment(self) -> StartAssessment:
        """What makes the user's start hard."""
        return landscape_of(self.problem).assess(self.scenarios[0].start)

    @property
    def statistic(self) -> Literal["mean", "median"]:
        """What a plan reports of its runs. On fresh samples a rare late run can carry the mean, so it is the median."""
        return "median" if self.problem.sampling.rows is None else "mean"

    @cached_property
    def resolution(self) -> float:
        """The size below which all values of the quantity score about the same."""
        if self.quantity.scale == "linear":
            return 1.0
        first = abs(float(self.problem.at_start(self.scenarios[0].start)[self.quantity.name]))
        return _ROUNDING * (first if _ROUNDING < first < 1 else 1.0)

    @cached_property
    def negligible(self) -> float:
        """The size below which a smaller value is of little more use, so that scores level off. It is usually 0."""
        return landscape_of(self.problem).negligible_value(self.quantity.name)

    @cached_property
    def precision(self) -> float:
        """The standard error to which the score of a plan should be known."""
        return landscape_of(self.problem).precision(self.quantity.name)

    def score(self, values: ArrayLike) -> Array:
        """Return values of the quantity as scores, where lower is better and a difference is a relative change.

        The inverse hyperbolic sine is a logarithm for large values, and is defined for every value. NaN scores worst.
        """
        with np.errstate(over="ignore"):
            sizes = np.hypot(values, self.negligible) if self.negligible else np.asarray(values, float)
            scores = np.arcsinh(sizes / self.resolution)
        return np.where(np.isfinite(scores), -scores if self.quantity.maximise else scores, np.inf)

    def shortfall(self, value: float) -> float:
        """Return by how much this value misses the target, as a difference of scores. It is negative if it beats it."""
        assert self.target is not None
        return float(self.score(value) - self.score(self.target))

    def is_at_saddle(self, value: float) -> bool:
        """Return whether a run that ends at this value is still at a saddle point."""
        return self.quantity == self.problem.objective and self.start_assessment.saddle_error <= value < math.inf

    def theory(self, method: Method) -> AnyTheory | None:
        """Return the theory of one step of this method, if there is one that predicts the quantity in each scenario."""
        settings = [scenario.setting(method, 1) for scenario in self.scenarios]
        if not all(map(has_theory, settings)):
            return None
        theory = theory_of(settings[0])
        return theory if self.quantity == self.problem.objective or self.quantity.name in theory.curves() else None

    def least_lam(self, method: Method) -> float:
        """Return the inverse of the largest learning rate that a plan for this method may use."""
        bound = max(method.least_lam(scenario.problem) for scenario in self.scenarios)
        if bound > MAX_LAM / 100 or 0 < bound < MIN_LAM:
            where = f"at m = {method.m:,}, where the largest safe learning rate is {1 / bound:.3g}"
            raise ValueError(f"no plan is possible {where}: {landscape_of(self.problem).remedy}")
        return max(bound if self.proven else bound / _UNPROVEN, MIN_LAM)
