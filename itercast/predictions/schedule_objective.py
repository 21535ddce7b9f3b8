"""What the search for a schedule asks of a theory."""

from collections.abc import Callable

import numpy as np

from itercast.model import Setting
from itercast.support.checks import Array


class ScheduleObjective:
    """The final value of a quantity as a function of the schedule, for a setting whose own learning rate is not used.

    A schedule is an array of the inverse learning rate λ at each of the steps `times`. A theory subclasses this to give
    the value more quickly, and perhaps roughly. A plan's own figure always comes from the whole theory.
    """

    has_greedy = False  # This says whether `greedy` is written.
    is_quick = False  # This says whether hundreds of whole curves take no noticeable time, as figures may ask for.

    def __init__(self, setting: Setting, final_value: Callable[[Setting], float] | None = None) -> None:
        self.setting = setting
        self._final_value = final_value

    @property
    def times(self) -> Array:
        """The steps at which a schedule is given."""
        return np.arange(self.setting.steps)

    def final_value(self, lam: Array) -> float:
        """Return the quantity after the last step. It is infinite after an overflow."""
        assert self._final_value is not None
        method = self.setting.method.scheduled(lam if np.ptp(lam) else lam[0])
        return self._final_value(self.setting._replace(method=method))

    def greedy(self, least_lam: float) -> Array:
        """Return, for every step, the λ of at least `least_lam` that makes the quantity least after that step."""
        raise NotImplementedError

    def seconds(self) -> float:
        """Return a rough cost of `final_value`, by formula. The tuner searches by runs if those cost less."""
        return 0.0
