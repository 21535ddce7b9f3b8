"""Theory only: recursions, fluctuations and bounds. Nothing here draws a random number."""

from itercast.predictions.curves import one_step_spread, predict

__all__ = ["one_step_spread", "predict"]
