"""Random trials. Nothing here knows the predictions."""

from itercast.simulate.designs import Correlated, Design, Rademacher, StudentT
from itercast.simulate.runs import seconds_per_trial, simulate
from itercast.simulate.trials import UnconvergedError

__all__ = ["Correlated", "Design", "Rademacher", "StudentT", "UnconvergedError", "seconds_per_trial", "simulate"]
