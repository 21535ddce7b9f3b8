"""How reusing a finite data set lowers the largest stable learning rate of gradient steps."""

import math
from collections.abc import Callable

import numpy as np

from itercast.problems.gaussian import GaussianProblem

# The longest row is taken as the longest in so many data sets. This is fitted: on sensing and phase retrieval, runs
# began to diverge at 1.2 to 2 times the limit that it gives.
_DATA_SETS = 5


def lam_with_reuse(problem: GaussianProblem, m: int, momentum: float, fresh_lam: Callable[[float], float]) -> float:
    """Return the least stable λ, the inverse of the learning rate, given its value on fresh batches of any size.

    A data set's Hessian has a larger top eigenvalue than the population's, by the Marchenko–Pastur law. A shuffled
    batch is less noisy than a fresh one, and a full batch has no noise. A single long row can also be unstable by
    itself, if the iterate has not forgotten one visit to it by the next.
    """
    if problem.n is None:
        return fresh_lam(m)
    mean, top, bulk = problem.curvature
    size = 1 / float(np.mean(1 / problem.sampling.epoch(m)))  # An epoch's short last batch adds most of all to noise.
    share = min(size / problem.n, 1 - 1e-9) if problem.shuffle else 0.0
    wider_top = (math.sqrt(top) + math.sqrt(bulk / problem.n)) ** 2
    of_all_rows = fresh_lam(size / (1 - share)) + (wider_top - top) / (2 + 2 * momentum)

    longest = _longest_row(problem, problem.n)
    remembered = math.exp(-problem.n * mean / longest * (1 - share))
    per_visit = longest / size * (share + (1 - share) / (1 - momentum))
    return max(of_all_rows, (top / (1 + momentum) + remembered * per_visit) / 2)


def _longest_row(problem: GaussianProblem, n: int) -> float:
    """Return the largest curvature that one sample's loss is likely to have near the truth."""
    views = len(problem.spectra)
    reach = math.sqrt(2 * math.log(_DATA_SETS * n) / views)
    u = np.tile(np.linspace(-reach, reach, 201), (problem.widths[1], 1))
    _, slopes = problem.outputs_of([u] * views)
    lengths = sum(view.trace * np.sum(slope**2, axis=0) for view, slope in zip(problem.spectra, slopes, strict=True))
    return float(np.max(lengths)) * (0.25 if problem.loss_function.name == "logistic" else 1.0)
