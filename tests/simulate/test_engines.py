import json

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from scipy import stats

from itercast import SGD, AltMin, Problem, ProxLinear, State
from itercast.problems.designs import DESIGNS
from itercast.simulate import UnconvergedError, simulate
from tests.strategies import lams, problems, sizes, states

QUANTITIES = "alpha", "beta", "alpha_tilde", "beta_tilde", "sq_error"
START = State(0.9, 0.5, 1.2, 0.3)
CASES = {
    "d = 3": (Problem(3, 0.1), ProxLinear(4, 1)),
    "m = 1": (Problem(8, 0.1), ProxLinear(1, 4)),
    "m = d": (Problem(10, 0.1), ProxLinear(10, 0.5)),
    "m > 2d": (Problem(5, 0.3), ProxLinear(17, 0.2)),
    "σ = 0": (Problem(8), ProxLinear(4, 2)),
    "λ = 1e-3": (Problem(8, 0.1), ProxLinear(6, 1e-3)),
    "λ = 1e-3, m > 2d": (Problem(6, 0.1), ProxLinear(20, 1e-3)),
    "d ≠ d̃": (Problem(4, 0.1, 12), ProxLinear(7, 1)),
    "one trial to the lanes": (Problem(6, 0.3), ProxLinear(131, 0.3)),
    "SGD": (Problem(6, 0.1, 9), SGD(5, 8)),
    "alternating": (Problem(4, 0.2, 7), AltMin(15)),
}
LEVEL = 1e-3 / (len(CASES) * len(QUANTITIES) * 2)  # family-wise 1e-3, over two steps


def least_p_value(dense_problem, reduced_problem, method, seed):
    dense = simulate(dense_problem, method, START, 3, trials=20_000, rng=seed, engine="dense")
    reduced = simulate(reduced_problem, method, START, 3, trials=20_000, rng=seed + 1, engine="reduced")
    return min(stats.ks_2samp(dense[name][:, t], reduced[name][:, t]).pvalue for name in QUANTITIES for t in (1, 3))


@pytest.mark.parametrize("case", CASES)
def test_the_engines_cannot_be_told_apart(case, seed):
    problem, method = CASES[case]
    assert least_p_value(problem, problem, method, seed) > LEVEL


@pytest.mark.parametrize("case", [case for case in CASES if case != "one trial to the lanes"])
def test_two_more_degrees_of_freedom_are_seen(case, seed):
    """The reduced engine uses d only as the Wishart's degrees of freedom."""
    problem, method = CASES[case]
    assert least_p_value(problem, Problem(problem.d + 2, problem.sigma, problem.d_tilde + 2), method, seed) < LEVEL


@pytest.mark.parametrize(("engine", "m"), [("dense", 5), ("reduced", 5), ("reduced", 150)])
def test_neither_workers_nor_splitting_nor_thinning_changes_a_number(engine, m):
    def run(**options):
        return simulate(Problem(20, 0.1), ProxLinear(m, 5), START, 40, rng=7, engine=engine, **options)

    whole = run(trials=1203, workers=1)
    xr.testing.assert_identical(whole, run(trials=1203, workers=3))
    xr.testing.assert_equal(whole.isel(trial=slice(16, 21)), run(trials=5, first_trial=16))
    xr.testing.assert_equal(whole.isel(trial=slice(9), step=[3, 17]), run(trials=9, keep=[3, 17]))
    assert len(np.unique(whole.sq_error[:, -1])) == 1203


def test_the_recorded_seed_repeats_a_run():
    setting = Problem(20, 0.1), ProxLinear(4, 5), START, 3
    runs = simulate(*setting, trials=1)
    xr.testing.assert_identical(runs, simulate(*setting, trials=1, rng=json.loads(runs.settings)["seed"]))


@pytest.mark.parametrize("engine", ["dense", "reduced"])
def test_diverged_trials_stay_and_are_marked(engine, seed):
    runs = simulate(Problem(20, 0.1), SGD(4, 9), START, 200, trials=200, rng=seed, engine=engine, keep=[200])
    assert 0 < runs.diverged.sum() < runs.sizes["trial"] == 200
    np.testing.assert_array_equal(runs.diverged, np.isinf(runs.sq_error[:, 0]) | (runs.sq_error[:, 0] > 1e6))


@pytest.mark.parametrize("engine", ["dense", "reduced"])
def test_noiseless_runs_reach_rounding_and_the_truth_stays_put(engine, seed):
    for start in (START, State(1, 0, 1, 0)):
        assert (
            simulate(Problem(10), ProxLinear(8, 1), start, 600, trials=9, rng=seed, engine=engine).sq_error[:, -1].max()
            < 1e-28
        )


@pytest.mark.parametrize("sigma", [0, 1e-155])
@pytest.mark.parametrize("method", [ProxLinear(8, 1), ProxLinear(140, 1), SGD(8, 8), AltMin(40)], ids=str)
def test_a_run_that_would_underflow_goes_to_zero_and_never_through_the_subnormal_numbers(method, sigma, seed):
    runs = simulate(Problem(10, sigma), method, START, 5000, trials=9, rng=seed, engine="reduced")
    betas = runs[["beta", "beta_tilde"]].to_array().values
    assert betas[betas > 0].min() > 1e-100
    assert (betas == 0).any()
    assert runs.sq_error[:, -1].max() < 1e-28


def test_auto_takes_the_dense_engine_only_where_the_solver_would_crawl():
    def chosen(d, m, lam):
        return simulate(Problem(d, 0.1), ProxLinear(m, lam), START, 1, trials=1).engine

    assert [chosen(200, 32, 100), chosen(200, 200, 1), chosen(3, 1, 5), chosen(100, 300, 1e-4)] == ["reduced"] * 3 + [
        "dense"
    ]


def test_an_unconverged_solve_is_never_returned():
    with pytest.raises(UnconvergedError, match="use the dense engine"):
        simulate(Problem(5, 0.1), ProxLinear(30, 1e-15), START, 1, engine="reduced", rng=0)


@given(problems(digits=2), sizes(1, digits=2), lams, states())
def test_any_accepted_input_gives_numbers_or_is_marked(problem, m, lam, start):
    for method in (ProxLinear(m, lam), SGD(m, lam), AltMin(m + problem.d_max)):
        runs = simulate(problem, method, start, 3, trials=3, rng=0)
        assert (np.isfinite(runs[list(QUANTITIES)].to_array()).all(["variable", "step"]) | runs.diverged).all()


@pytest.mark.parametrize(
    ("name", "kurtosis"), [("gaussian", 0), ("rademacher", -2), ("student", None), ("correlated", 0)]
)
def test_designs_have_unit_variance(name, kurtosis, seed):
    rng = np.random.default_rng(seed)
    X = DESIGNS[name].transform(rng.normal(size=(100_000, 4)), lambda: rng.normal(size=(100_000, 4)))
    assert X.var() == pytest.approx(1, abs=0.03)
    assert (
        stats.kurtosis(X[:, 0]) > 2 if kurtosis is None else stats.kurtosis(X[:, 0]) == pytest.approx(kurtosis, abs=0.1)
    )
