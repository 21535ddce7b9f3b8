"""How many trials to run at each size, for what they cost."""

import numpy as np
from scipy.optimize import brentq

from itercast.support.checks import Array
from itercast.validate.extrapolation import solution

FEWEST = 8  # at any size, for a variance
_LEAST_SHARE = 0.04  # of the cost, at a size that the limit alone would do without


def allocation(sizes: Array, costs: Array, power: float, for_law: bool) -> Array:
    """Trials in proportion, such that an estimate has the least variance for their cost.

    An estimate Σwᵢgᵢ is best served by trials in proportion to |wᵢ|σᵢ/√cᵢ, and σ is taken to fall as 1/√d. The best
    weights depend on the trials in turn, so this iterates. The estimate is the limit, or else `for_law` the residuals.
    """
    counts: Array = 1 / costs
    for _ in range(30):
        limit, residuals = solution(sizes, counts, power)
        weights = np.linalg.norm(residuals * np.sqrt(counts * sizes)[:, None], axis=0) if for_law else np.abs(limit)
        shares = weights * np.sqrt(costs / sizes) + 1e-300
        counts = np.maximum(shares / shares.sum(), _LEAST_SHARE) / costs
    return counts


def counts_for(budget: float, proportions: Array, costs: Array, done: Array, most: int) -> Array:
    """Totals that cost `budget`, and lie between those that are `done` and `most`."""

    def counts(log_factor: float) -> Array:
        wanted: Array = np.exp(log_factor) * proportions / proportions.max()
        return wanted.clip(np.maximum(done, FEWEST), most)

    low, high = 0.0, float(np.log(most * proportions.max() / proportions.min()))
    if counts(low) @ costs >= budget or counts(high) @ costs <= budget * (1 + 1e-9):
        return counts(low if counts(low) @ costs >= budget else high).round().astype(int)
    return counts(brentq(lambda x: counts(x) @ costs - budget, low, high)).round().astype(int)
