"""A plan's setting, which can be carried out on rows."""

import logging
from typing import Any

import numpy as np

from itercast.model import Setting
from itercast.predictions import predict
from itercast.simulate import train
from itercast.support.checks import Array
from itercast.support.seeds import Rng, as_seed

_NOTICEABLE = 0.02  # of the mean squared residual
_SURPRISE = 10.0  # times the promise


class PlannedSetting(Setting):
    """It unpacks into the problem, the method, the start and the steps."""

    __slots__ = ()

    @property
    def learning_rates(self) -> Array:
        """1/λ for each step. For least squares they are for the loss ½·MSE."""
        if not self.method.has_schedule:
            raise ValueError(f"{self.method.title} has no learning rate")
        return 1 / self.schedule

    def run(self, X: Any, y: Any, Z: Any = None, *, rng: Rng = None, shuffle: bool = False) -> Any:
        """As `Plan.run`."""
        coefficients, residual, excess = train(self, X, y, Z, np.random.default_rng(as_seed(rng)), shuffle)
        if excess > max(_NOTICEABLE * residual, 1e-20 * self.problem.noise**2):
            promise = float(predict(*self)["sq_error"][-1])
            if excess > _SURPRISE * promise:
                logging.getLogger(__name__).warning(
                    "The run ended with a squared error of about %.3g, where the plan promised %.3g. If these rows are "
                    "unlike those that it was made on, plan on them.",
                    excess,
                    promise,
                )
        return coefficients
