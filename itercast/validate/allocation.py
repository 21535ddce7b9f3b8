"""Share a budget of trials among the sizes, according to what a trial costs at each."""

import numpy as np
from scipy.optimize import brentq

from itercast.support.checks import Array
from itercast.validate.extrapolation import least_squares_weights

FEWEST = 8  # Every size gets this many trials, so that it has a variance.
_LEAST_SHARE = 0.04  # Every size gets this share of the cost, even if the estimate could do without it.


def allocation(sizes: Array, costs: Array, exponent: float, for_residuals: bool) -> Array:
    """Return the proportions of trials at the sizes that give an estimate the least variance for its cost.

    The estimate is the gap's limit, or with `for_residuals` the residuals that test its power law. An estimate Σwᵢgᵢ is
    best served by trials in proportion to |wᵢ|σᵢ/√cᵢ, where σ is taken to fall as 1/√d. The best weights depend on the
    trials in turn, so this iterates.
    """
    counts: Array = 1 / costs
    for _ in range(30):
        for_limit, residuals = least_squares_weights(sizes, counts, exponent)
        standardised = residuals * np.sqrt(counts * sizes)[:, None]
        weights = np.linalg.norm(standardised, axis=0) if for_residuals else np.abs(for_limit)
        shares = weights * np.sqrt(costs / sizes) + 1e-300
        counts = np.maximum(shares / shares.sum(), _LEAST_SHARE) / costs
    return counts


def counts_for(budget: float, proportions: Array, costs: Array, done: Array, most: int) -> Array:
    """Return trial counts in these proportions that cost `budget` in all, each between what is `done` and `most`."""

    def counts(log_factor: float) -> Array:
        wanted: Array = np.exp(log_factor) * proportions / proportions.max()
        return wanted.clip(np.maximum(done, FEWEST), most)

    low, high = 0.0, float(np.log(most * proportions.max() / proportions.min()))
    if counts(low) @ costs >= budget:
        log_factor = low
    elif counts(high) @ costs <= budget * (1 + 1e-9):
        log_factor = high
    else:
        log_factor = brentq(lambda x: counts(x) @ costs - budget, low, high)
    return counts(log_factor).round().astype(int)
