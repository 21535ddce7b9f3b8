"""The theories of the three built-in methods."""

from typing import Any, ClassVar

import numpy as np

from itercast.algorithms import SGD, AltMin, ProxLinear
from itercast.model import AbstractProblem, Method, Setting, checked_setting
from itercast.predictions.rank_one import alt_min, prox_linear, sgd
from itercast.predictions.rank_one.bands import Spread, band_of, spread_along
from itercast.predictions.rank_one.greedy import RankOneObjective
from itercast.predictions.rank_one.recursion import Equations, course_of, follow
from itercast.predictions.rank_one.scatter import Marks, merged_marks
from itercast.predictions.schedule_objective import ScheduleObjective
from itercast.predictions.theory import NEVER, Curves, Expectation, Scatter, Theory, theory_for, theory_of
from itercast.problems.geometry import has_four_coordinates
from itercast.problems.sensing import RANK_ONE_QUANTITIES, Problem
from itercast.support.checks import Array

_NAMES = [quantity.name for quantity in RANK_ONE_QUANTITIES]
_MOST_BAND_STEPS = 10**5  # beyond these, short steps are merged for the mean
_LEAST_D = 20


class RankOneTheory(Theory[Problem, Method]):
    equations: ClassVar[Equations]
    is_theorem = True
    band_source = "the one-step covariance"
    has_quick_band = True
    has_scatter = True

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        return has_four_coordinates(setting)

    def path(self, stop: Array = NEVER) -> Array:
        """The quantities, over (quantity, step)."""
        course = course_of(self.setting, self.setting.schedule, np.empty((5, self.steps + 1)), stop)
        follow(self.equations, course)
        return course.out

    def spread(self, path: Array, stop: Array = NEVER) -> Spread:
        return spread_along(self.equations, course_of(self.setting, self.setting.schedule, path, stop), path)

    def curves(self, stop: Array = NEVER) -> Curves:
        return dict(zip(_NAMES, self.path(stop), strict=True))

    def band(self, curves: Curves, level: float, stop: Array = NEVER) -> Curves:
        return band_of(*self.spread(np.array([curves[name] for name in _NAMES]), stop), level)

    def margins(self, step: Array, descent: Array) -> Array:
        """Fitted to the offset of order 1/d that builds up over a descent."""
        return 0.02 + (4 + 3 * descent) / self.problem.d_min  # type: ignore[no-any-return]

    def expectation(self, step: Array) -> Expectation:
        path = self.path()
        if self.steps > _MOST_BAND_STEPS:
            return merged_marks(self.equations, self.setting, path, resolution=0.01).expectation(step)
        mean, variance = self.spread(path)
        return Marks(step, path[:, step], Spread(mean[:, step], variance[:, step])).expectation(step)

    def scatter(self, curves: Curves, resolution: float) -> Scatter:
        return merged_marks(self.equations, self.setting, [curves[name] for name in _NAMES], resolution).scatter()

    def schedule_objective(self, quantity: str) -> ScheduleObjective:
        if quantity != "sq_error":
            return super().schedule_objective(quantity)
        return RankOneObjective(self.setting, self.equations)

    def caveats(self) -> list[str]:
        return [] if self.in_proven_range else ["This setting lies outside the proven range."]

    def too_small(self) -> str | None:
        return f"at d = {self.problem.d_min}" if self.problem.d_min < _LEAST_D else None


@theory_for(Problem, ProxLinear)
class ProxLinearTheory(RankOneTheory):
    equations = Equations(prox_linear.advance, prox_linear.noise)


@theory_for(Problem, SGD)
class SGDTheory(RankOneTheory):
    equations = Equations(sgd.advance, sgd.noise)


@theory_for(Problem, AltMin)
class AltMinTheory(RankOneTheory):
    equations = Equations(alt_min.advance, alt_min.noise)


def one_step_spread(problem: AbstractProblem, method: Method, start: Any) -> tuple[Array, Array]:
    """How far one step of rank-one sensing on white features strays.

    problem, method, start: as for `predict`.

    Returns the predicted means and standard deviations of α, β², α̃, β̃² and the squared error.

    >>> from itercast import State
    >>> means, deviations = one_step_spread(Problem(200, 0.1), ProxLinear(32, 10), State.from_overlap(0.9))
    >>> print(f"{deviations[0]:.3f}")
    0.004
    """
    theory = theory_of(checked_setting(problem, method, start, 1))
    if not isinstance(theory, RankOneTheory):
        raise ValueError(
            f"one step's spread is known for rank-one sensing on white features alone, got {theory.setting}"
        )
    mean, variance = theory.spread(theory.path())
    return mean[:, 1], np.sqrt(variance[:, 1])
