import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import erf, expit

from itercast.algorithms.dual import logistic_sizes
from itercast.compiled import elementary, kernel


@kernel
def tabulate(x, out):
    for n in range(len(x)):
        out[0, n] = elementary.exp(x[n])
        out[1, n] = elementary.erf(x[n])
        out[2, n] = elementary.sigmoid(x[n])


def test_the_vectorised_functions_match_the_libraries(seed):
    rng = np.random.default_rng(seed)
    ordinary = np.clip(rng.normal(size=100_000) * 10 ** rng.uniform(-4, 3, 100_000), -707, 707)
    x = np.append(ordinary, [0, 1e-300, 800, -800, 1e200, -1e200, np.inf, -np.inf, np.nan])
    out = np.empty((3, len(x)))
    tabulate(x, out)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(out[0], np.exp(x), rtol=2e-15)
    np.testing.assert_allclose(out[1], erf(x), rtol=0, atol=1e-14)
    np.testing.assert_allclose(out[1], erf(x), rtol=1e-7)
    np.testing.assert_allclose(out[2], expit(x), rtol=2e-15)


def test_logistic_pulls_side_by_side_solve_their_equations(seed):
    rng = np.random.default_rng(seed)
    margins, gamma = 20 * rng.normal(size=200), 10 ** rng.uniform(-4, 6, 200)
    sizes = np.empty(200)
    kernel(logistic_sizes)(margins, gamma, sizes)
    roots = [
        brentq(lambda v, x, slope: v - expit(-x - slope * v), 0, 1, pair, xtol=1e-300, maxiter=2000)
        for pair in zip(margins, gamma, strict=True)
    ]
    assert sizes == pytest.approx(roots, rel=1e-8, abs=0)
