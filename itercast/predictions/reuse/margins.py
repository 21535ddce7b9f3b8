"""How closely the mean of the runs follows the theory of reused samples at a finite size.

The constants are fitted, to random settings at d = 100. `python -m tools.calibrate_reuse` measures them on others.
"""

import math

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.problems.gaussian import GaussianProblem
from itercast.support.checks import Array

_LEAST_MARGIN = math.log(1.05)
_BULK_E_FOLDINGS = 4
_GENTLE_SHARE = 0.25  # Up to this share of the largest safe learning rate, the rate adds nothing to the margin,
_LARGE_BATCH = 8  # and neither does a batch of this size or more.


def declared_margin(problem: GaussianProblem, method: SGD | ProxLinear, steps: int, curve: Array) -> Array:
    """Return the allowed |ln(mean of the runs / prediction)| along a predicted error or loss.

    Each data set has slightly different rates of convergence, and the slow ones dominate the mean. So the gap grows
    with the square of the e-foldings that the curve has covered. It is larger if the model's slope is unbounded or
    jumps, since a few samples then carry much of the curvature.
    """
    assert problem.n is not None
    logs = np.log(np.fmin(curve, 1e300))
    e_foldings = np.maximum.accumulate(logs) - np.minimum.accumulate(logs)
    roughness = 2 if problem.has_kinks or (problem.degree or 0) * len(problem.spectra) > 1 else 1
    d = min(side.d for side in problem.spectra)
    of_size = 0.01 + 2 / min(d, problem.n) + 0.15 * roughness * e_foldings**2 / d
    # Where n is near d, a long descent ends up governed by the Hessian's least eigenvalue, which scatters widely.
    nearness = min(3 * problem.n / d, 3 * d / problem.n, 1) ** 2
    of_size += nearness * np.maximum(e_foldings - _BULK_E_FOLDINGS, 0) ** 2 / d
    of_spectrum = roughness * math.sqrt(max(1 / problem.effective_size - 1 / d, 0)) * (0.15 + 0.03 * e_foldings)

    share = method.learning_rates(steps).max(initial=0) * method.least_lam(problem)
    of_rate = 0.08 * np.clip((share - _GENTLE_SHARE) / (1 - _GENTLE_SHARE), 0, 1) ** 0.5
    of_batch = 0.06 if problem.sampling.epoch(method.m).min() < _LARGE_BATCH else 0.0
    return np.asarray(np.maximum(np.sqrt(of_size**2 + of_spectrum**2 + of_rate**2 + of_batch**2), _LEAST_MARGIN))
