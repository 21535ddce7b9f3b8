"""Convex losses ℓ(f, y) of an output f."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from itercast.support.checks import Array

HUBER_THRESHOLD = 1.0


class LossShape(NamedTuple):
    """As kernels take a loss. Unless it is logistic, −ℓ′ = clip((y − f)/softness, ±cap)."""

    softness: float
    cap: float
    logistic: bool


@dataclass(frozen=True)
class Loss:
    name: str
    shape: LossShape

    def pull(self, output: Array, y: Array) -> Array:
        """−ℓ′(f, y). Labels for the logistic loss are ±1."""
        if self.shape.logistic:
            return y * (1 - np.tanh(y * output / 2)) / 2  # type: ignore[no-any-return]
        if self.shape.cap == math.inf:
            return y - output
        pulls: Array = (
            (y - output).clip(-self.shape.cap, self.shape.cap) if self.shape.softness else np.sign(y - output)
        )
        return pulls


SQUARED = Loss("squared", LossShape(1.0, math.inf, False))
LOSSES = {
    "squared": SQUARED,
    "huber": Loss("huber", LossShape(1.0, HUBER_THRESHOLD, False)),
    "absolute": Loss("absolute", LossShape(0.0, 1.0, False)),
    "logistic": Loss("logistic", LossShape(1.0, 1.0, True)),
}
