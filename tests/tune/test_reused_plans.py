"""Plans for a data set that is reused, whose test error has a known least value."""

import math

import pytest

from itercast import SGD, IndexModel
from itercast.simulate import simulate
from itercast.tune import tune

D, N, SIGMA = 60, 80, 0.7
BEST_DECAY = SIGMA**2 * D / N


def ridge_error():
    """Return the test error of the best ridge regression, which no method beats, by the Marchenko–Pastur law."""
    ratio = D / N
    b = 1 - ratio + BEST_DECAY
    return (math.sqrt(b**2 + 4 * ratio * BEST_DECAY) - b) / (2 * ratio)


def test_a_plan_chooses_a_weight_decay_and_stops_long_before_a_needless_budget_ends():
    problem = IndexModel(D, sigma=SIGMA, n=N, shuffle=True)
    plan = tune(problem, m=N, epochs=64, method=SGD, search={"weight_decay": [5.0, BEST_DECAY]})
    assert plan.method.weight_decay == BEST_DECAY
    assert plan.steps <= 16
    ends = simulate(*plan, trials=400, rng=0, keep=[plan.steps]).sq_error
    assert ends.mean() == pytest.approx(ridge_error(), rel=0.06)
    assert plan.expected == pytest.approx(ridge_error(), rel=0.1)
