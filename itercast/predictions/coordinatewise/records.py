"""The named numbers that the parts of the recursion hand to each other. Compiled code reads them as NumPy records.

On one side, a sample has the projections u★ = ‖w★‖g₀ on the truth and u = αg₀ + βg₁ on the iterate, where g₀ and g₁ are
independent standard normals. The derivative of its loss in u is p. The mean gradient is Σ(along·t + slope·(w − αt)),
where t is the truth scaled to a unit projection, along = E[pg₀] and slope = E[pg₁]/β.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

Record: TypeAlias = Any  # This is one item of an array with one of the types below.
TINY = 1e-300  # It keeps a ratio of two zeros at zero.

GRADIENT, SIGN, ADAM = range(3)


class Optimiser(NamedTuple):
    """The settings of SGD, signSGD or Adam."""

    kind: int
    m: int
    weight_decay: float
    clip: float  # This is 0 if there is no clipping.
    average: float
    momentum: float = 0.0  # For Adam this is β₁.
    beta2: float = 0.0
    eps: float = 0.0


def _record(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, float) for name in names], align=True)


SIDE = _record(
    "truth_norm",
    "trace",  # This is the sum of the eigenvalues.
    "alpha",
    "beta",
    # These are means over one sample.
    "along",
    "slope",
    "square",  # This is E[p²].
    "nonzero",  # This is the chance that a batch's gradient is not zero.
    "persistence",  # The noise that a sign adds acts like so many times its variance in independent noise.
    # These describe the gradient of a batch, after clipping or signSGD has scaled it by a factor k.
    "scaled_along",
    "scaled_slope",
    "scaled_square",
    "along_along",  # These three are the second moments of k·along and k·slope over the batches.
    "along_slope",
    "slope_slope",
    # These say how the clipping factor depends on a single coordinate.
    "norm_square",  # This is the mean of the gradient's squared norm, over all sides.
    "norm_variance",  # This is its variance within batches of one size, relative to the square of its mean.
    "clipped_drift",  # This is the share of the mean gradient that comes from clipped batches,
    "clipped_noise",  # and this is their share of its variance.
    # These are Adam's sums over past steps. Each step counts with its `scaled_square`, which is written Z here.
    "history",  # Σ β₂ᵏZ
    "history_of_squares",  # Σ β₂²ᵏZ²
    "shared_history",  # Σ (β₁β₂)ᵏZ
    "linear_history",  # Σ (β₁β₂)ᵏZ·linear_response
    "quadratic_history",  # Σ β₂²ᵏZ²·quadratic_variance
    "latest_share",  # This is the last step's share of `history`.
    # These say what the fluctuations of Adam's second moment v do to a coordinate whose gradient is all noise.
    "drift_factor",
    "noise_factor",  # This serves signSGD with momentum too.
    "along_shift",  # These are the changes in `along` and `slope` that are not in proportion to them.
    "slope_shift",
    "decorrelation",  # This share of the direction's variance is independent from step to step.
    "linear_response",  # This is the response of v to the term of the squared gradient that is linear in the noise,
    "quadratic_variance",  # and this is the variance of the quadratic term. For a long memory they are 1 and about 2.
)

# The batches whose size lies in one bin. Each field is relative to the state at which the law was last found.
BATCH = _record(
    "probability",
    "square",  # This is their mean of p², over E[p²].
    "extra_along",  # These are the parts of their `along` and `slope` that are not proportional to `square`.
    "extra_slope",
    "along",
    "slope",
    "norm_square",  # This is the mean squared norm of their gradients.
    "clipping",  # This is the mean of their clipping factor,
    "clipping_square",  # and this is that of its square.
    "normaliser",  # Dividing by a fluctuating size, as signSGD and Adam do, multiplies their drift by this.
)

# One bin of a histogram over sizes. The last four fields are sums, in which each term is weighted by its probability.
BIN = _record("probability", "size", "square", "along", "slope")
