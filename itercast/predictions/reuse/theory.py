"""The theory of SGD and prox-linear on a data set that is reused. It is derived and measured, and is not a theorem."""

import math
from functools import cached_property, lru_cache

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.model import Setting
from itercast.model.losses import CompiledLoss
from itercast.predictions.reuse.design import Design
from itercast.predictions.reuse.equations import Equations, geometric_interpolation
from itercast.predictions.reuse.estimate import FEWEST_SOLUTIONS, FLOOR, Estimate, averaged
from itercast.predictions.reuse.margins import declared_margin
from itercast.predictions.schedule_objective import ScheduleObjective
from itercast.predictions.theory import NEVER, Curves, Theory, theory_for
from itercast.problems import IndexModel, Problem, RandomStart, designs
from itercast.problems.data_sets import TRAIN_LOSS
from itercast.problems.gaussian import GaussianProblem
from itercast.support.checks import Array, UnconvergedError, fits_in_memory

_MOST_STEPS = 10**7
_MOST_SECONDS = 120.0


@theory_for(Problem, SGD, ProxLinear)
@theory_for(IndexModel, SGD, ProxLinear)
class ReuseTheory(Theory[GaussianProblem, SGD | ProxLinear]):
    """Dynamical mean-field theory, which describes the limit in which n and d grow together."""

    supports = "n", "shuffle", "drop_last", "momentum", "weight_decay"

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        problem = setting.problem
        assert isinstance(problem, GaussianProblem)
        is_one_unit = problem.widths == (1, 1) and isinstance(problem.loss_function, CompiledLoss)
        leaves_saddle = isinstance(setting.start, RandomStart) and problem.has_saddle
        return problem.n is not None and is_one_unit and problem.design == designs.Design() and not leaves_saddle

    def curves(self, stop: Array = NEVER) -> Curves:
        return {name: values.copy() for name, values in self._estimate(stop).curves.items()}

    def margins(self, step: Array, descent: Array) -> Array:
        """Return a row for each quantity. The training loss has its own, since it can fall further than the error."""
        curves = self._estimate(NEVER).curves
        rows = {name: self._margin(curves[name])[step] for name in (TRAIN_LOSS.name, self.problem.objective.name)}
        return np.array([rows.get(each.name, rows[self.problem.objective.name]) for each in self.problem.quantities])

    def too_long(self) -> str | None:
        if not self.steps:
            return None
        design = self._design
        is_quick = design is not None and FEWEST_SOLUTIONS * design.extrapolated_seconds <= _MOST_SECONDS
        if design and is_quick and fits_in_memory(design.numbers):
            return None
        epochs = self.setting.samples / (self.problem.n or 1)
        return (
            f"{self.steps:,} steps, which make {epochs:,.0f} passes over the data, are too many for the theory of "
            "reused samples. Its cost grows with the cube of a run's length: ask for fewer steps, or simulate the run"
        )

    def schedule_objective(self, quantity: str) -> ScheduleObjective:
        return _CommonRandomNumbersObjective(self.setting, self._equations, quantity)

    def caveats(self) -> list[str]:
        curves, standard_error = self._estimate(NEVER)
        notes = ["The theory of reused samples is measured, not proven. It becomes exact as n and d grow together."]
        if standard_error:
            notes.append(f"It is an average over fixed draws, with a standard error of at most {standard_error:.1%}.")
        if min(curves[TRAIN_LOSS.name].min(), curves[self.problem.objective.name].min()) < self.rounding_floor:
            notes.append(f"It does not resolve an error or a loss below {self.rounding_floor:.0e}.")
        if self.setting.schedule.min(initial=math.inf) < self.method.least_lam(self.problem):
            notes.append("The learning rate is above the safe range, where runs can stray from the curve or diverge.")
        return notes

    @property
    def rounding_floor(self) -> float:
        return FLOOR * float(self._equations.truth_variances.prod())

    def _margin(self, curve: Array) -> Array:
        return declared_margin(self.problem, self.method, self.steps, np.maximum(curve, self.rounding_floor))

    def _estimate(self, stop: Array) -> Estimate:
        """Return the predicted curves. They are kept for a while, since margins and caveats depend on them too."""
        kept = _kept_estimates(self.setting.key)
        if kept:
            return kept[0]
        estimate = self._solve_and_average(stop)
        if not stop[0]:
            kept.append(estimate)
        return estimate

    def _solve_and_average(self, stop: Array) -> Estimate:
        if not self.steps:
            first = self.problem.at_start(self.setting.start)
            return Estimate({each.name: np.array([first[each.name]]) for each in self.problem.quantities}, 0.0)
        if reason := self.too_long():
            raise ValueError(reason)
        design = self._design
        assert design is not None
        blocks = design.workload.blocks

        def solve(seed: int) -> Curves:
            return self._equations.extrapolated(design, 1 / self.setting.schedule, seed, stop)

        if design.workload.is_exact:
            estimate = Estimate(solve(0), standard_error=0.0)
        else:
            estimate = averaged(solve, design.extrapolated_seconds, self._margin, self.rounding_floor, stop)
        elapsed = np.append(0, np.cumsum(1 / self.setting.schedule))
        curves = {}
        for quantity in self.problem.quantities:
            interpolate = geometric_interpolation if quantity.scale == "log" else np.interp
            curves[quantity.name] = interpolate(elapsed, elapsed[blocks.edges], estimate.curves[quantity.name])
        return estimate._replace(curves=curves)

    @cached_property
    def _equations(self) -> Equations:
        return Equations(self.problem, self.method, self.setting.start, self.steps)

    @cached_property
    def _design(self) -> Design | None:
        return self._equations.design(1 / self.setting.schedule) if self.steps <= _MOST_STEPS else None


class _CommonRandomNumbersObjective(ScheduleObjective):
    """Scores every schedule by one solution on the same blocks and draws, so that the score is smooth."""

    def __init__(self, setting: Setting, equations: Equations, quantity: str) -> None:
        super().__init__(setting)
        self._equations = equations
        self._quantity = quantity
        self._design = equations.design(1 / setting.method.with_default_rate(setting.problem).schedule(setting.steps))

    def final_value(self, lam: Array) -> float:
        assert self._design is not None
        blocks = self._equations.blocks(self._design.workload.blocks.edges, 1 / lam)
        try:
            final = self._equations.solve(self._design, blocks, 0, NEVER)[self._quantity][-1]
        except UnconvergedError:
            return math.inf
        return float(np.fmin(final, np.inf))

    def seconds(self) -> float:
        return self._design.seconds if self._design and fits_in_memory(self._design.numbers) else math.inf


@lru_cache(maxsize=4)
def _kept_estimates(key: str) -> list[Estimate]:
    """Return the place where the estimate for the setting with this key is kept. It is empty at first."""
    return []
