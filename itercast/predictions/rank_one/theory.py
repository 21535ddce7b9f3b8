"""The fast theories of prox-linear, SGD and alternating minimisation on rank-one sensing with standard features."""

import numpy as np

from itercast.algorithms import SGD, AltMin, ProxLinear
from itercast.model import AbstractProblem, Method, Setting, checked_setting
from itercast.model.problem import Start
from itercast.predictions.rank_one.greedy import RankOneObjective
from itercast.predictions.rank_one.recursion import follow, trajectory_of
from itercast.predictions.rank_one.scatter import SampledPath, path_of_merged_steps
from itercast.predictions.rank_one.variances import MeanAndVariance, band_of, variances_along
from itercast.predictions.schedule_objective import ScheduleObjective
from itercast.predictions.theory import NEVER, Curves, Expectation, Scatter, Theory, theory_for, theory_of
from itercast.problems.geometry import has_four_dimensional_state
from itercast.problems.sensing import RANK_ONE_QUANTITIES, Problem
from itercast.support.checks import Array

_NAMES = [quantity.name for quantity in RANK_ONE_QUANTITIES]
_MOST_UNMERGED_STEPS = 10**5  # In a longer run, short steps are merged to find the runs' mean.
_LEAST_D = 20  # Below this dimension, the margin is too wide for an agreement to mean anything.


@theory_for(Problem, SGD, AltMin)
class RankOneTheory(Theory[Problem, Method]):
    """A fast path, in which the state is four numbers and the runs' scatter follows by formula."""

    band_source = "the one-step covariance"
    has_quick_band = True

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        return has_four_dimensional_state(setting)

    def path(self, stop: Array = NEVER) -> Array:
        """Return α, β, α̃, β̃ and the squared error, over (quantity, step)."""
        return follow(trajectory_of(self.setting, self.setting.schedule, stop))

    def mean_and_variance(self, path: Array, stop: Array = NEVER) -> MeanAndVariance:
        """Return the runs' means and variances along this theory's path."""
        return variances_along(trajectory_of(self.setting, self.setting.schedule, stop), path)

    def curves(self, stop: Array = NEVER) -> Curves:
        return dict(zip(_NAMES, self.path(stop), strict=True))

    def band(self, curves: Curves, level: float, stop: Array = NEVER) -> Curves:
        return band_of(*self.mean_and_variance(np.array([curves[name] for name in _NAMES]), stop), level)

    def margins(self, step: Array, descent: Array) -> Array:
        """Allow for the offset of order 1/d that builds up over a descent. The constants are fitted."""
        return 0.02 + (4 + 3 * descent) / self.problem.d_min  # type: ignore[no-any-return]

    def expectation(self, step: Array) -> Expectation:
        path = self.path()
        if self.steps > _MOST_UNMERGED_STEPS:
            return path_of_merged_steps(self.setting, path, resolution=0.01).expectation(step)
        mean, variance = self.mean_and_variance(path)
        return SampledPath(step, path[:, step], MeanAndVariance(mean[:, step], variance[:, step])).expectation(step)

    def scatter(self, curves: Curves, resolution: float) -> Scatter:
        return path_of_merged_steps(self.setting, [curves[name] for name in _NAMES], resolution).scatter()

    def schedule_objective(self, quantity: str) -> ScheduleObjective:
        if quantity != "sq_error":
            return super().schedule_objective(quantity)
        return RankOneObjective(self.setting)

    def caveats(self) -> list[str]:
        if self.method.in_safe_range(self.problem, self.steps):
            return (
                [] if self.is_theorem else ["This setting lies in the safe range. The theory is measured, not proven."]
            )
        return [f"This setting lies outside the {'proven' if self.is_theorem else 'safe'} range."]

    def too_small(self) -> str | None:
        return f"at d = {self.problem.d_min}" if self.problem.d_min < _LEAST_D else None


@theory_for(Problem, ProxLinear)
class ProxLinearTheory(RankOneTheory):
    """The fast path for prox-linear, whose recursion is the one that Lou, Verchand and Pananjady prove to hold."""

    is_theorem = True


def one_step_spread(problem: AbstractProblem, method: Method, start: Start) -> tuple[Array, Array]:
    """Predict how runs scatter after one step of rank-one sensing on standard normal features.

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
            f"one step's scatter is known only for rank-one sensing on standard normal features, got {theory.setting}"
        )
    mean, variance = theory.mean_and_variance(theory.path())
    return mean[:, 1], np.sqrt(variance[:, 1])
