"""How far the mean of runs at a finite size may lie from the recursion, as |ln(mean / prediction)|.

The recursion leaves out the fluctuations of its state, and each function here bounds one way in which they matter. The
forms follow from the size of those fluctuations. The constants are fitted, and `python -m tools.calibrate_theories`
tests them on fresh settings.
"""

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.model import Setting
from itercast.model.losses import SQUARED
from itercast.problems.gaussian import GaussianProblem, StartMoments
from itercast.support.checks import Array


def descent_of(errors: Array, floor: float) -> Array:
    """Return how many e-foldings the error has fallen by each step, not counting any below the floor."""
    logs = np.log(np.clip(errors, floor, 1e300))
    return np.cumsum(np.fmax(-np.diff(logs, prepend=logs[0]), 0))


def finite_size_margin(setting: Setting, descent: Array) -> Array:
    """Return the margin for the gap of order 1/d that builds up over a descent, and for a few strong directions."""
    problem = setting.problem
    assert isinstance(problem, GaussianProblem)
    d = min(spectrum.d for spectrum in problem.spectra)
    is_nonsmooth_step = isinstance(setting.method, ProxLinear) and problem.loss_function.name == "absolute"
    order_one_over_d = (1.5 if is_nonsmooth_step else 1.0) * (2 * sum(problem.widths) + 3 * descent)
    strong_directions = np.sqrt(max(1 / problem.effective_size - 1 / d, 0)) * (0.15 + 0.1 * descent)
    margin: Array = 0.015 + (order_one_over_d + 10 * _feedback(setting, problem) ** 2) / d + strong_directions
    return margin


def _feedback(setting: Setting, problem: GaussianProblem) -> float:
    """Return how much SGD near its safe limit magnifies a fluctuation, where the curvature grows with the iterate."""
    if not isinstance(setting.method, SGD) or (problem.degree or 0) * len(problem.spectra) < 2:
        return 0.0
    share_of_limit = min(setting.method.least_lam(problem) / setting.schedule.min(initial=np.inf), 0.9)
    return float(share_of_limit / (1 - share_of_limit))


def noise_margin(setting: Setting, errors: Array, noise: Array) -> Array:
    """Return the margin at each step for gradient noise that has carried the iterate far enough to bend the model.

    `noise` is the variance that each step adds to a projection. What has built up differs between runs: by a share
    2/d′ in d′ effective directions, and by more if a few samples of heavy-tailed noise made most of it.
    """
    problem = setting.problem
    assert isinstance(problem, GaussianProblem)
    model = problem.compiled
    momentum = setting.method.momentum if isinstance(setting.method, SGD) else 0.0
    added = np.nan_to_num(noise / (1 - momentum) ** 2, posinf=0)
    error = np.fmin(errors, 1e100)
    built_up = np.minimum(np.cumsum(added), np.maximum(error / problem.curvature.mean, added))
    kurtosis = 3.0
    if problem.loss_function == SQUARED and model.outliers:
        shares = np.array([1 - model.outliers, model.outliers])
        variances = np.add.outer([model.sigma**2, model.outlier_scale**2], error) + 1e-100
        kurtosis *= shares @ (variances / (shares @ variances)) ** 2
    variance = kurtosis / setting.method.m * added + 2 / problem.effective_size * built_up
    return 1.5 * np.maximum.accumulate(variance / (1 + built_up))


def beta_margin(start: StartMoments, beta: Array, noise: Array) -> Array:
    """Return the further margin on one side's β² at each step, where each step adds the variance `noise`.

    The recursion counts all of that noise in β², but in a run the part along the truth changes α. With a few strong
    directions, that part is large.
    """
    values, counts, _ = start.groups
    truth = start.covariances[:, 0, 0]
    along_truth = min(truth @ values**2 / (truth.sum() * (counts @ values**2) + 1e-300), 0.9)
    with np.errstate(all="ignore"):
        share_of_noise = np.fmin(np.nancumsum(noise) / beta**2, 1)
    margin: Array = -np.log1p(-along_truth * share_of_noise)
    return margin


def saddle_margin(errors: Array, nudged: list[Array], floor: float) -> Array:
    """Return the margin at each step near a saddle point, from the curves of starts that are nudged as noise would.

    The gap in the mean is about the square of the nudges' effect while that is small. Runs that were held up stay
    behind, so the margin does not shrink again.
    """
    logs = np.log(np.fmin([errors, *nudged], 1e300).clip(floor))
    effect = np.abs(logs[1:] - logs[0]).max(axis=0)
    growth = np.maximum(effect - effect[0], 0)
    return np.maximum.accumulate(2 * growth**2 / (1 + growth))
