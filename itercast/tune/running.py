"""A plan's setting, which can be carried out on rows."""

import logging
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from itercast.model import Setting
from itercast.simulate.carrying_out import UserRows, train
from itercast.support.seeds import Rng, as_seed
from itercast.tune.handover import TorchExport

_NOTICEABLE = 0.02  # A run gets a warning if more than this share of its loss could have been removed,
_SURPRISE = 10.0  # and that is also more than this many times what the plan promised.


class PlannedSetting(Setting, TorchExport):
    """What is needed to carry out a plan. It unpacks into the problem, the method, the start and the steps."""

    promise = math.inf  # This is the squared error that the plan expects at its end.

    def promising(self, sq_error: float) -> Self:
        """Record the plan's promise, which `run` compares its outcome with."""
        self.promise = sq_error
        return self

    def run(
        self, X: Any, y: Any, Z: Any = None, *, weights: ArrayLike | None = None, rng: Rng = None, shuffle: bool = False
    ) -> Any:
        """Carry out the plan on these rows, as `Plan.run` does."""
        trained = train(self.problem, self, UserRows(X, y, Z, weights), np.random.default_rng(as_seed(rng)), shuffle)
        log = logging.getLogger(__name__)
        for note in trained.notes:
            log.warning("%s", note)
        if trained.excess > max(_NOTICEABLE * trained.loss, 1e-20 * trained.target_rms**2, _SURPRISE * self.promise):
            log.warning(
                "The run ended with a squared error of about %.3g, where the plan promised %.3g. If these rows are "
                "unlike those that it was made on, plan on them.",
                trained.excess,
                self.promise,
            )
        return trained.coefficients
