import json
from itertools import product
from pathlib import Path

import mpmath
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from itercast import SGD, AltMin, Problem, ProxLinear, State
from itercast.compiled import kernel
from itercast.predictions import predict
from itercast.predictions.rank_one.moments import Moments, moments, quadrature
from itercast.problems.starts import COORDINATES
from tests.strategies import lams, problems, sizes, states

START = State(0.9, 0.5, 1.2, 0.3)


@pytest.mark.parametrize("case", json.loads(Path(__file__).with_name("prox_linear_states.json").read_text()))
def test_reference_states(case):
    problem = Problem(case["d"], case["sigma"], case.get("d_tilde"))
    theory = predict(problem, ProxLinear(case["m"], case["lam"]), State(*case["start"]), steps=50)
    for step, state in case["after"].items():
        np.testing.assert_allclose([theory[name][int(step)] for name in COORDINATES], state, rtol=1e-9)


def in_polar_coordinates(a, b, k, p, q):
    """M(a, b, k) by another road: the radius integrates to Tricomi's U, and mpmath does the angle in ln tan θ."""

    def integrand(x):
        cos2 = 1 / (1 + mpmath.exp(2 * x))
        sin2, n = cos2 * mpmath.exp(2 * x), a + b + 1
        z = 1 / (2 * (p * cos2 + q * sin2))
        return (
            cos2 ** (a + 0.5)
            * sin2 ** (b + 0.5)
            * (2 * z) ** n
            * mpmath.gamma(n)
            * mpmath.hyperu(n, n + 1 - k, z)
            / mpmath.pi
        )

    return float(0.25 * mpmath.fsum(integrand(mpmath.mpf(i) / 4) for i in range(-200, 201)))


@pytest.mark.parametrize(("p", "q"), [(1e-6, 1e-6), (1e-6, 1e10), (0.5, 0.3), (30, 1e-3), (1e4, 1e8), (1e10, 1e10)])
def test_moments_match_an_independent_quadrature(p, q):
    result = kernel(moments)(float(p), float(q), quadrature())
    for name in Moments._fields[2:]:
        assert getattr(result, name) == pytest.approx(in_polar_coordinates(*map(int, name[1:]), p, q), rel=1e-11, abs=0)


@given(problems(), sizes(1), st.lists(lams, min_size=4, max_size=4), states())
def test_any_accepted_input_gives_numbers_or_is_marked(problem, m, lam, start):
    for method in (ProxLinear(m, lam), SGD(m, lam), AltMin(min(m + problem.d_max, 10**15))):
        if method.m > problem.d_max or method.has_schedule:
            theory = predict(problem, method, start, 4, band=0.9)
            assert theory.diverged or np.isfinite(theory[list(COORDINATES)].to_array()).all()
            assert not np.isnan(theory[["sq_error", "sq_error_low", "sq_error_high"]].to_array()).any()
    assert np.isfinite(predict(problem, ProxLinear(m, lam), start, 4).sq_error).all()  # its solves converge


def test_a_schedule_is_its_steps_one_by_one():
    problem, schedule, state = Problem(100, 0.1), [3.0, 1e-3, 500.0], START
    for lam in schedule:
        state = State(*(float(predict(problem, ProxLinear(8, lam), state, 1)[name][1]) for name in COORDINATES))
    assert predict(problem, ProxLinear(8, schedule), START, 3).sq_error[3] == pytest.approx(state.sq_error, rel=1e-9)


def test_a_noiseless_curve_goes_down_to_rounding():
    assert predict(Problem(200), ProxLinear(32, 10), START, 3000).sq_error[-1] < 1e-28


def test_sgd_blows_up_where_prox_linear_converges():
    sgd, prox = (predict(Problem(200, 0.1), method(32, 5), START, 300) for method in (SGD, ProxLinear))
    assert (sgd.diverged, sgd.sq_error[-1], prox.diverged) == (True, np.inf, False)


def test_a_grid_holds_the_single_curves():
    axes = {"lam": [5, 50], "m": [4, 16, 64], "sigma": [0, 0.3]}
    grid = predict(Problem(100), ProxLinear(1, 1), START, 2000, band=0.8, workers=2, **axes)
    for lam, m, sigma in product(*axes.values()):
        single = predict(Problem(100, sigma), ProxLinear(m, lam), START, 2000, band=0.8)
        xr.testing.assert_equal(grid.sel(lam=lam, m=m, sigma=sigma, drop=True), single)
