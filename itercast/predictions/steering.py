"""What a search for a schedule asks of a theory."""

from collections.abc import Callable

import numpy as np

from itercast.model import Setting
from itercast.support.checks import Array


class Steering:
    """The final error of any schedule, for one setting whose own λ is not used.

    A schedule is an array with λ at each of the steps `times`, or with one value for a constant. A theory subclasses
    this to score schedules more quickly, at fewer times, or to improve them by sweeps of its own.
    """

    has_sweeps = False
    slope = 1.0  # the growth of λ in a step that averages the batches evenly in the strongest direction

    def __init__(self, setting: Setting, final_error: Callable[[Setting], float] | None = None) -> None:
        self.setting = setting
        self._final_error = final_error

    @property
    def times(self) -> Array:
        return np.arange(self.setting.steps)

    def final_error(self, lam: Array) -> float:
        assert self._final_error is not None
        method = self.setting.method.scheduled(lam if len(lam) > 1 else lam[0])
        return self._final_error(self.setting._replace(method=method))

    def greedy(self, least_lam: float) -> tuple[Array, float]:
        """The schedule in which each λ minimises the next error, and its final error."""
        raise ValueError("the greedy schedule needs a theory with sweeps: choose free, simple or constant")

    def improved(self, lam: Array, error: float, least_lam: float) -> tuple[Array, float]:
        """A schedule that is no worse than this one, whose final error is given, and its own."""
        return lam, error
