"""Each built-in theory holds within its stated margin, or refuses the setting."""

from itertools import product

import numpy as np
import pytest

from itercast import SGD, AltMin, DataProblem, IndexModel, Problem, ProxLinear, State, Vectors
from itercast.model import checked_setting
from itercast.predictions import predict
from itercast.predictions.projections.theory import ProjectionTheory
from itercast.predictions.theory import theory_of
from itercast.simulate import simulate
from itercast.validate import compare

START = State.from_overlap(0.7)


def plateau_start(d, units):
    """Return students that barely overlap with two teachers, from which they take long to specialise."""
    rng = np.random.default_rng(0)
    for students in (3, units):
        truth = np.linalg.qr(rng.standard_normal((d, 2)))[0]
        across = 0.5 * rng.standard_normal((d, students)) / d**0.5
        iterate = across + truth @ (0.022 * rng.standard_normal((2, students)))
    return Vectors(iterate, truth)


def test_four_erf_units_on_two_leave_their_plateau_when_the_closed_forms_say():
    d = 200_000
    problem = IndexModel(d, "erf(u/sqrt(2))", units=2, iterate_units=4)
    theory = predict(problem, SGD(d // 10, 10.0), plateau_start(d, 4), 3000)
    assert 0.0012 < theory.sq_error[-1] < 0.0013
    assert "within a factor of" in theory.notes


def test_the_closed_forms_give_the_general_recursions_curves(monkeypatch):
    problem = IndexModel(100, "2*erf(u/2)", sigma=0.3, spectrum=0.5, units=2, iterate_units=1, outliers=0.01)
    setting = problem, SGD(16, 40, momentum=0.5, weight_decay=0.02), START, 40
    closed = predict(*setting)
    monkeypatch.setattr(ProjectionTheory, "_closed_form", None)
    general = theory_of(checked_setting(*setting))
    curves = general.follow(general.starts, general.own_steps(), level=3)
    for name in ("sq_error", "truth_overlap", "self_overlap"):
        np.testing.assert_allclose(closed[name], curves[name], rtol=1e-4)


def test_a_plateau_that_quadrature_cannot_resolve_is_refused(monkeypatch):
    monkeypatch.setattr(ProjectionTheory, "levels", 2)
    d = 20_000
    with pytest.raises(ValueError, match=r"does not cover .* cannot be computed accurately enough"):
        predict(IndexModel(d, "tanh", units=2, iterate_units=4), SGD(d // 2, 2.0), plateau_start(d, 4), 600)


def test_linear_regression_has_its_exact_mean():
    d, m, rate, sigma = 12, 2, 0.05, 0.3
    problem = IndexModel(d, sigma=sigma, spectrum=2)
    s = problem.spectra[0].values
    squares, expected = np.full(d, 1 / s.sum()), []
    for _ in range(41):
        expected.append(s @ squares)
        squares = ((1 - rate * s) ** 2 + rate**2 * s**2 / m) * squares + rate**2 * s * (expected[-1] + sigma**2) / m
    np.testing.assert_allclose(predict(problem, SGD(m, learning_rate=rate), None, 40).sq_error, expected, rtol=1e-10)


def test_the_exact_mean_takes_momentum_weight_decay_and_any_start(seed):
    problem = IndexModel(4, "2*u", sigma=0.5, outliers=0.2, outlier_scale=2)
    setting = problem, SGD(3, 40, momentum=0.6, weight_decay=2), Vectors([1, -1, 0, 2], [1, 1, 0, 0]), 8
    theory = predict(*setting).isel(step=-1)
    runs = simulate(*setting, trials=100_000, keep=[8], rng=seed)
    for name, power in (("sq_error", 1), ("alpha", 1), ("beta", 2)):
        values = runs[name].values ** power
        assert theory[name] ** power == pytest.approx(values.mean(), abs=4.5 * values.std() / len(values) ** 0.5)


@pytest.mark.parametrize(
    ("problem", "method", "start", "steps"),
    [
        (IndexModel(200, "erf", spectrum=1, outliers=0.1), ProxLinear(32, 12), None, 30),
        (IndexModel(200, "tanh", "logistic", spectrum=2), ProxLinear(32, 6), None, 30),
        (IndexModel(200, "tanh", "logistic", spectrum=2), SGD(1, 2000), None, 10),
        (IndexModel(200, sigma=1, spectrum=2), SGD(1, 5000), None, 10),
        (IndexModel(109, "tanh", sigma=0.5, outliers=0.1), SGD(1, 1189, momentum=0.9), START, 40),
        (IndexModel(100, "square"), SGD(16, 150), State.from_overlap(0.02), 150),
    ],
    ids=str,
)
def test_heavy_noise_and_saddle_points_stay_within_the_margin(problem, method, start, steps, seed):
    assert compare(problem, method, start, steps, trials=1024, rng=seed).status != "disagrees"


@pytest.mark.parametrize("problem", [IndexModel(100, "tanh", units=2, iterate_units=3), Problem(100, 0.1, rank=2)])
def test_several_units_carry_their_overlap_matrices(problem, seed):
    setting = problem, SGD(16, 30), START, 60
    theory = predict(*setting, band=0.9)
    truths, width = problem.widths
    np.testing.assert_allclose(theory.truth_overlap[0], 0.7 * np.eye(width, truths), atol=1e-12)
    assert theory.self_overlap_high.shape == (61, width, width)
    for engine, name in product(("dense", "reduced"), ("truth_overlap", "self_overlap")):
        runs = simulate(*setting, trials=64, engine=engine, rng=seed)
        assert runs[name].dims == ("trial", *theory[name].dims)
        np.testing.assert_allclose(runs[name].mean("trial"), theory[name], atol=0.025)
        assert abs(theory[name][-1] - theory[name][0]).max() > 0.05


@pytest.mark.parametrize(
    "problem", [Problem(200, 0.1, spectrum=1, rank=4), IndexModel(60, "relu", "huber", spectrum=1, units=3)], ids=str
)
def test_a_band_is_found_when_the_solver_reveals_many_directions(problem):
    theory = theory_of(checked_setting(problem, ProxLinear(8, 50.5), None, 3))
    curves = theory.curves()
    band = theory.band(curves, 0.9)
    assert band["sq_error_low"][-1] < curves["sq_error"][-1] < band["sq_error_high"][-1]


@pytest.mark.parametrize("is_bilinear", [False, True])
def test_a_band_on_rows_with_little_noise_holds_its_share_of_runs(is_bilinear, seed):
    rng = np.random.default_rng(seed)
    X, Z = rng.standard_t(5, (2, 300, 4))
    y = X.sum(axis=1) * (Z[:, 0] if is_bilinear else 1) + 1e-3 * rng.standard_normal(300)
    problem = DataProblem(X, y, Z if is_bilinear else None)
    setting = problem, SGD(2, 1.5 * SGD.of(2).least_lam(problem)), None, 40
    band = predict(*setting, band=0.9).isel(step=-1)
    errors = simulate(*setting, trials=2000, keep=[40], rng=seed).sq_error
    assert 0.85 < ((band.sq_error_low <= errors) & (errors <= band.sq_error_high)).mean() < 0.95


def test_the_band_of_a_long_run_on_rows_goes_on_by_formula(monkeypatch, seed):
    monkeypatch.setattr("itercast.predictions.rows.theory._SHORT_RUN_SECONDS", 0)
    X = np.random.default_rng(seed).standard_normal((500, 11))
    setting = DataProblem(X[:, 1:], X.sum(axis=1)), SGD(8, 30), None, 300
    band = predict(*setting, band=0.9)
    errors = simulate(*setting, trials=2000, keep=[20, 300], rng=seed).sq_error
    held = ((band.sq_error_low <= errors) & (errors <= band.sq_error_high)).mean("trial")
    np.testing.assert_allclose(held, 0.9, atol=0.045)


def test_only_prox_linear_claims_a_proven_range():
    methods = ProxLinear(32, 50), SGD(32, 50), AltMin(1000)
    assert [bool(predict(Problem(200), each, None, 1).in_proven_range) for each in methods] == [True, False, False]
    assert SGD(32, 50).in_safe_range(Problem(200), 1)


def test_the_stability_limit_at_a_momentum_near_one_is_that_of_the_whole_map():
    rng = np.random.default_rng(0)
    X = rng.standard_t(4, (200, 9)) * np.geomspace(1, 0.01, 9)
    moments = DataProblem(X, X[:, 0]).table.moments()
    h, m, beta = moments.h, 256, 0.999
    pairs = np.einsum("ij,ik->ijk", moments.rows, moments.rows).reshape(200, -1)
    W = ((1 - beta) / (1 + beta) - 1 / m) * np.outer(h, h) - beta * np.subtract.outer(h, h) ** 2 / (1 - beta**2)
    whole_map = (pairs.T @ pairs / 200 / m + np.diag(W.ravel())) / np.add.outer(h, h).reshape(-1, 1)
    expected = np.linalg.eigvals(whole_map).real.max() / (1 - beta)
    assert moments.critical_lam(m, beta) == pytest.approx(expected, rel=1e-3)


def test_a_pilot_of_nearly_square_rows_outlasts_a_failure_of_lapacks_quick_svd(monkeypatch):
    X = np.random.default_rng(0).standard_normal((31, 31))[np.random.default_rng(1).integers(31, size=31)]

    def predicted():
        return predict(DataProblem(X[:, 1:], X[:, 0], pilot=True), SGD(4, 100), None, 5).sq_error

    def fail(*_, **__):
        raise np.linalg.LinAlgError("SVD did not converge")

    expected = predicted()
    monkeypatch.setattr(np.linalg, "svd", fail)
    np.testing.assert_allclose(predicted(), expected, rtol=1e-8)
