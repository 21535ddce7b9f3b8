"""Tables that are unlike independent normal rows."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.least_squares import planted
from itercast.fit import fit
from tools import calibrate_fits, tables


def actual_error(result, X, Z, clean):
    return np.mean((result.predict(X, Z) - clean) ** 2)


@pytest.mark.parametrize(("name", "split"), [("diabetes", "both"), ("breast cancer", "halves"), ("digits", "halves")])
def test_raw_tables_get_the_least_loss_of_restarted_alternating_least_squares(name, split, seed):
    features, y = tables.table(name)
    ratios = calibrate_fits.losses_over_als(*tables.sides_of(features)[split], y, [seed, seed + 1], starts=10)
    assert max(ratios) < 1.01


@pytest.mark.parametrize(("d", "shared"), [(10, 10), (10, 4), (140, 140)])
def test_sides_that_share_columns_leave_the_saddle(d, shared, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(7000, d))
    Z = np.c_[X[:, :shared], rng.normal(size=(7000, d - shared))]
    clean = (X @ rng.normal(size=d)) * (Z @ rng.normal(size=d))
    result = fit(X, Z, clean + 0.1 * rng.normal(size=7000), rng=seed)
    assert actual_error(result, X, Z, clean) < 3 * 0.01 * 2 * d / 7000
    assert result.concerns == []


@pytest.mark.parametrize("constant", ["option", "column", "indicators"])
@pytest.mark.parametrize("ridge", [0, 0.01])
def test_shifting_and_rescaling_a_column_beside_a_constant_changes_no_prediction(constant, ridge, seed):
    rng = np.random.default_rng(seed)
    share, other, Z, group = rng.random(5000), rng.normal(size=5000), rng.normal(size=(5000, 3)), rng.random(5000) < 0.3
    y = (3 * share - 0.5 + other) * Z[:, 0] + 0.1 * rng.normal(size=5000)
    ones = {"option": [], "column": [np.full(5000, 7.0)], "indicators": [group, ~group] + [np.ones(5000)] * bool(ridge)}
    tables = (np.column_stack([*ones[constant], times, other]) for times in (share, 1.7e9 + 3600 * share))
    first, second = (fit(X, Z, y, intercept=constant == "option", ridge=ridge, rng=seed).predict(X, Z) for X in tables)
    assert np.mean((first - second) ** 2) < 0.1 * 0.01 * 5 / 5000
    assert np.mean((second - y) ** 2) < 0.012


@pytest.mark.parametrize("noise", ["normal", "heavy", "uneven"])
@pytest.mark.slow
def test_the_error_and_the_intervals_hold_on_real_features(noise, seed):
    X, Z = tables.sides_of(tables.table("diabetes")[0])["halves"]
    X, Z = np.tile(X, (3, 1)), np.tile(Z, (3, 1))
    ratio, concerns, coverage = calibrate_fits.calibration(X, Z, range(100 * seed, 100 * seed + 80), noise)
    assert 0.75 < ratio < 1.3
    assert len(concerns) <= 3
    assert 0.91 < coverage < 0.985


@pytest.mark.parametrize("d", [5, 60])
def test_uneven_noise_that_the_classical_formula_misses(d, seed):
    rng, stated, actual = np.random.default_rng(seed), [], []
    for _ in range(30 if d == 5 else 3):
        X, Z, clean, _ = planted(rng, 8000, d, d, 0)
        result = fit(X, Z, clean + 0.3 * clean * rng.normal(size=8000), rng=rng)
        stated.append([result.predicted_error, result.sigma**2 * (2 * d - 1) / 8000])
        actual.append(actual_error(result, X, Z, clean))
    sandwich, classical = np.mean(actual) / np.mean(stated, axis=0)
    assert 0.7 < sandwich < 1.4 < 2 < classical


def test_standard_errors_match_the_scatter_of_every_kind_of_coefficient(seed):
    rng = np.random.default_rng(seed)
    X, Z = rng.normal(size=(1500, 3)) * [1, 10, 0.1] + [5, 0, 1], rng.exponential(size=(1500, 2))
    clean = 3 + X @ [1, 0.1, 0] - Z[:, 1] + (X @ [2, 0.1, 3]) * (Z @ [1, -0.5])
    fits = [fit(X, Z, clean + rng.normal(size=1500), main_effects=True, rng=0) for _ in range(60)]
    for name in ("matrix", "mu", "nu", "offset", "main_x", "main_z"):
        scatter = np.std([getattr(each, name) for each in fits], axis=0)
        stated = np.mean([getattr(each.standard_errors, name) for each in fits], axis=0)
        np.testing.assert_allclose(scatter, stated, rtol=0.4, err_msg=name)


def test_coefficients_that_the_data_does_not_fix_have_no_standard_error(seed):
    X, Z, y, _ = planted(np.random.default_rng(seed), 2000, 3, 3, 0.1)
    errors = fit(np.c_[X, X[:, 0]], Z, y, rng=seed).standard_errors
    assert np.isnan(errors.mu).tolist() == [True, False, False, True]
    Z[:, 0] = X[:, 0]
    errors = fit(X, Z, y, main_effects=True, rng=seed).standard_errors
    assert np.isnan([errors.main_x, errors.main_z]).tolist() == [[True, False, False]] * 2


def test_wide_fits_give_standard_errors_and_the_linear_score_when_asked(seed):
    X, Z, y, truth = planted(np.random.default_rng(seed), 20_000, 130, 140, 0.3)
    result = fit(X, Z, y, rng=seed)
    assert result.to_dict()["linear_r2"] is None
    assert 0.88 < np.mean(np.abs(result.matrix - truth) < 1.96 * result.standard_errors.matrix) < 0.99
    assert result.linear_r2 < 0.02 < 0.85 < result.held_out_r2


def test_held_out_scores_are_not_training_scores(seed):
    rng = np.random.default_rng(seed)
    X, Z = rng.standard_t(3, size=(2, 400, 30))
    result = fit(X, Z, y := rng.normal(size=400), rng=seed)
    assert max(result.held_out_r2, result.linear_r2) < 0 < 0.1 < 1 - actual_error(result, X, Z, y)
    linear = fit(X, Z, 5 + X[:, 0] + 0.1 * y, rng=seed)
    assert linear.held_out_r2 < 0.9 < linear.linear_r2


def test_text_columns_are_categories(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"soil": rng.choice(["clay", "sand", "None"], 900), "rain": rng.normal(size=900)})
    table["plot"] = pd.Categorical(rng.integers(4, size=900))
    clean = (table["soil"].map({"clay": 1, "sand": 3, "None": 0}) + table["plot"].astype(int)) * (2 + table["rain"])
    X, Z = table[["soil", "plot"]], table[["rain"]]
    for options in ({"intercept": True}, {}):
        result = fit(X, Z if options else Z + 2, clean, rng=seed, **options)
        np.testing.assert_allclose(result.predict(table, table if options else Z + 2), clean, atol=1e-8)
        assert (result.names[0][:3], result.notes) == (["soil=None", "soil=clay", "soil=sand"], [])
    with pytest.raises(ValueError, match="'soil' of X holds 'peat', a level that the fit lacks"):
        result.predict(X.assign(soil="peat"), Z)
    with pytest.raises(ValueError, match="900 levels in 900 rows"):
        fit(X.assign(name=[f"site {i}" for i in range(900)]), Z, clean)
    with pytest.raises(ValueError, match="'soil' of X is empty at row 3"):
        fit(X.assign(soil=X["soil"].mask(X.index == 3)), Z, clean)
