import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import SGDRegressor

from itercast import SGD, DataProblem, ProxLinear, State, Vectors
from itercast.model.landscape import landscape_of
from itercast.predictions import predict
from itercast.predictions.rows import theory
from itercast.simulate import simulate
from itercast.tune import read_plan, tune
from itercast.validate import compare
from tools import calibrate_rows, tables

TINY = np.array([[1.0, 0.2], [-0.5, 1], [2, 1.5]]), np.array([1.0, -1, 0.3])


@pytest.fixture(scope="module")
def diabetes():
    return calibrate_rows.problem_of("diabetes", standardise=True)


def step_of(method, theta, velocity, A, y, t):
    lam, decay = method.lam_at(t), method.weight_decay
    if isinstance(method, ProxLinear):
        return np.linalg.solve(A.T @ A / len(y) + (lam + decay) * np.eye(2), A.T @ y / len(y) + lam * theta), 0
    velocity = method.momentum * velocity + A.T @ (A @ theta - y) / len(y) + decay * theta
    return theta - velocity / lam, velocity


@pytest.mark.parametrize(
    "method",
    [SGD(2, [4, 6, 5]), SGD(2, 5, momentum=0.7, weight_decay=0.4), ProxLinear(1, [0.5, 2, 1], weight_decay=0.3)],
    ids=str,
)
def test_the_theory_is_the_mean_over_every_sequence_of_batches(method, monkeypatch):
    monkeypatch.setattr(theory, "TOLERANCE", 0)
    X, y = TINY
    errors = []
    for picks in product(range(3), repeat=3 * method.m):
        theta, velocity = np.array([2.0, -1]), 0
        for t, rows in enumerate(np.reshape(picks, (3, -1))):
            theta, velocity = step_of(method, theta, velocity, X[rows], y[rows], t)
        errors.append(np.mean((X @ (theta - np.linalg.lstsq(X, y)[0])) ** 2))
    assert predict(DataProblem(X, y), method, Vectors([2, -1]), 3).sq_error[-1] == pytest.approx(np.mean(errors), 1e-9)


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_blocks_of_steps_cost_little_accuracy(diabetes, momentum, monkeypatch):
    method = SGD(4, np.linspace(3, 30, 400) / landscape_of(diabetes).stability_limit(4, momentum), momentum=momentum)
    blocked = predict(diabetes, method, None, 400).sq_error
    monkeypatch.setattr(theory, "TOLERANCE", 0)
    np.testing.assert_allclose(blocked, predict(diabetes, method, None, 400).sq_error, rtol=0.04)


@pytest.mark.parametrize(("m", "momentum"), [(1, 0), (16, 0), (4, 0.8)])
def test_the_safe_limit_is_where_the_second_moment_turns(diabetes, m, momentum, monkeypatch):
    monkeypatch.setattr(theory, "TOLERANCE", 0)
    limit = landscape_of(diabetes).stability_limit(m, momentum)
    below, above = (predict(diabetes, SGD(m, 1 / (x * limit), momentum=momentum), None, 1500) for x in (0.97, 1.03))
    assert below.sq_error[-1] < 1.5 * below.sq_error[1000]
    assert above.sq_error[-1] > 2 * above.sq_error[1000] or above.diverged
    assert "grows without bound" in above.notes


@pytest.mark.parametrize("name", ["diabetes", "digits"])
@pytest.mark.parametrize("standardise", [False, True])
def test_the_runs_follow_the_prediction(name, standardise, seed):
    problem = calibrate_rows.problem_of(name, standardise)
    limit = landscape_of(problem).stability_limit(8, 0)
    for method in (SGD(8, 2.5 / limit), ProxLinear(8, 0.2 / limit)):
        assert compare(problem, method, None, 150, rng=seed).status == "agrees"
    wrong = predict(problem, SGD(8, 5 / limit), None, 150)
    assert compare(problem, SGD(8, 2.5 / limit), None, 150, theory=wrong, rng=seed).status == "disagrees"


@pytest.mark.parametrize(
    "method", [SGD(3, 30, momentum=0.5, weight_decay=0.1), ProxLinear(3, 2), ProxLinear(20, 1)], ids=str
)
@pytest.mark.parametrize("shuffle", [False, True])
def test_the_compiled_steps_are_the_methods_own(diabetes, method, shuffle, seed):
    runs = [
        simulate(diabetes, method, None, 40, trials=500, keep=[40], engine=engine, shuffle=shuffle, rng=seed + i)
        for i, engine in enumerate(("dense", "reduced"))
    ]
    assert stats.ks_2samp(*(each.sq_error[:, 0] for each in runs)).pvalue > 1e-4


def test_steps_taken_in_pairs_are_the_single_ones(diabetes, seed):
    method = SGD(1, np.linspace(30, 60, 41))
    every, some = (simulate(diabetes, method, None, 41, trials=3, keep=keep, rng=seed) for keep in (None, [7, 10, 41]))
    np.testing.assert_allclose(some.sq_error, every.sq_error.sel(step=some.step), rtol=1e-10)


def test_a_shuffled_epoch_uses_each_row_once():
    X, y = TINY
    runs = simulate(DataProblem(X, y), SGD(3, 3), None, 5, trials=4, shuffle=True).sq_error
    assert runs.std("trial").max() < 1e-12 < simulate(DataProblem(X, y), SGD(3, 3), None, 5, rng=0).sq_error[:, 5].std()


def test_scikit_learns_sgd_ends_where_predicted(diabetes, seed):
    (X, y), rate, rng = (
        diabetes.table.samples,
        landscape_of(diabetes).stability_limit(1, 0) / 4,
        np.random.default_rng(seed),
    )
    options = {"penalty": None, "fit_intercept": False, "learning_rate": "constant", "eta0": rate, "shuffle": False}
    fits = [
        SGDRegressor(**options).partial_fit(X[rows], y[rows]).coef_ for rows in rng.integers(len(y), size=(400, 600))
    ]
    error = diabetes.measure(np.array(fits), None)["sq_error"].mean()
    assert 0.8 < error / predict(diabetes, SGD(1, 1 / rate), None, 600).sq_error[-1] < 1.25


def test_a_plan_keeps_its_promise_and_beats_a_grid(diabetes, seed):
    plan = tune(diabetes, m=16, steps=1000, method=SGD)
    schedules = plan.method.lam, calibrate_rows.best_of_grid(diabetes, seed)
    ours, grid = (calibrate_rows.final_error(diabetes, lam, 400, seed + 1) for lam in schedules)
    assert (ours, plan.pilots) == (pytest.approx(plan.sq_error, rel=0.15), 0)
    assert ours < 0.9 * grid
    assert plan.learning_rates.max() < plan.largest_safe_rate


def test_the_batch_size_and_the_momentum_are_chosen_when_asked():
    problem = calibrate_rows.problem_of("diabetes", standardise=False)
    plain, chosen = (tune(problem, m=16, steps=500, method=SGD, momentum=each) for each in (None, "auto"))
    assert (chosen.method.momentum > 0.5, chosen.sq_error < plain.sq_error / 2) == (True, True)
    assert tune(problem, samples=8000, method=SGD).sq_error <= plain.sq_error


def test_a_target_and_a_probability(diabetes, seed):
    plan = tune(diabetes, m=8, target=30, probability=0.9, method=ProxLinear)
    assert 0.85 < (simulate(*plan, trials=1000, keep=[plan.steps], rng=seed).sq_error <= 30).mean() < 0.98


def test_running_a_plan_gives_the_coefficients_of_the_users_own_columns(diabetes, seed):
    X, y = tables.table("diabetes")
    plan = tune(diabetes, m=16, steps=1000, method=SGD)
    raw = np.column_stack([X, np.ones(len(y))])
    best = raw @ np.linalg.lstsq(raw, y)[0]
    errors = [np.mean((raw @ plan.run(X, y, rng=1000 * seed + i) - best) ** 2) for i in range(200)]
    assert np.mean(errors) == pytest.approx(plan.sq_error, rel=0.2)
    with pytest.raises(ValueError, match="diverged on these rows"):
        plan.run(30 * X, y, rng=0)
    with pytest.raises(ValueError, match="must have 10 columns"):
        plan.run(X[:, 1:], y)


def test_a_pilot_says_how_sure_it_is_and_its_plan_holds_on_the_whole(seed):
    X, y = tables.table("randhie")
    rows = np.random.default_rng(seed).choice(len(y), 2000, replace=False)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    plan = tune(DataProblem(X[rows], y[rows], intercept=True, pilot=True), m=16, steps=500, method=SGD)
    assert "times its promise" in str(plan)
    whole = predict(DataProblem(X, y, intercept=True), plan.method.with_settings(clip=None), None, 500).sq_error[-1]
    assert 0.5 < whole / plan.sq_error < 2


def test_constant_and_collinear_columns_change_nothing():
    X, y = tables.table("diabetes")
    padded = np.column_stack([X / np.sqrt(2), np.zeros(len(y)), X / np.sqrt(2)])
    curves = [predict(DataProblem(each, y), SGD(8, 1e5), None, 50).sq_error for each in (X, padded)]
    np.testing.assert_allclose(*curves, rtol=1e-6)


def test_the_bilinear_model_goes_through_all_four_functions(seed):
    rng = np.random.default_rng(seed)
    X, Z = rng.standard_t(8, (2, 1500, 6))
    y = (X @ rng.normal(size=6)) * (Z @ rng.normal(size=6)) + rng.normal(size=1500)
    problem = DataProblem(X, y, Z=Z)
    assert (
        compare(problem, ProxLinear(16, 8 / landscape_of(problem).stability_limit(16, 0)), None, 60, rng=seed).status
        == "agrees"
    )
    plan = tune(problem, m=16, steps=150, method=SGD)
    mu, nu = plan.run(X, y, Z, rng=seed)
    assert np.mean((y - (X @ mu) * (Z @ nu)) ** 2) < 1.2


def test_the_commands_plan_on_a_file_check_it_and_carry_it_out(itercast):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"Size": rng.uniform(20, 200, 300), "Town": rng.choice(["a", "b", "c"], 300)})
    frame["Price"] = 3 * frame["Size"] + 50 * (frame["Town"] == "b") + rng.normal(0, 5, 300)
    frame.to_csv("houses.csv", sep=";", decimal=",", index=False)
    rows = "--y", "price", "--intercept", "--standardise"
    done = itercast(
        "tune", "houses.csv", *rows, "--samples", 20_000, "--momentum", "auto", "--save", "p.json", "--out", "o"
    )
    assert (done.returncode, "largest safe learning rate" in done.stdout) == (0, True)
    assert itercast("compare", "--plan", "p.json", "--seed", 0).returncode in (0, 3)
    assert itercast("simulate", "--data", "houses.csv", *rows, "--shuffle", "--trials", 2).returncode == 0
    assert "are a pilot" in itercast("tune", "houses.csv", *rows, "--pilot", "--m", 4, "--steps", 50).stdout
    for files in ([], ["houses.csv"]):
        found = json.loads(itercast("train", "p.json", *files, "--json").stdout)["coefficients"]
        assert (found[0]["column"], found[0]["coefficient"]) == ("Size", pytest.approx(3, abs=0.03))
    assert "would destroy" in itercast("train", "p.json", "--save", "houses.csv").stderr
    Path("s.toml").write_text('data = "houses.csv"\ny = "price"\nstandardise = true\nm = 4\nlam = [9, 20]\nsteps = 20')
    assert "Of 2 cells" in itercast("run", "s.toml").stdout


def test_a_saved_plan_holds_no_rows(diabetes, tmp_path):
    plan = tune(diabetes, m=4, steps=20, method=SGD)
    plan.to_json(file := tmp_path / "plan.json")
    assert read_plan(file, diabetes) == plan.setting
    with pytest.raises(ValueError, match="rows are not stored"):
        predict(*read_plan(file))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DataProblem([[1, np.nan]], [1]), "X holds nan at row 0, column 1"),
        (lambda: DataProblem(TINY[0], [1, 2]), "same number of rows"),
        (lambda: DataProblem(np.ones((2, 9000)), [1, 2]), "at most 8,192 columns"),
        (lambda: predict(DataProblem(0 * TINY[0], TINY[1]), SGD(1, 1), None, 1), "every column is zero"),
        (lambda: predict(DataProblem(*TINY), SGD(1, 1), State(1, 0, 1, 0), 1), "start is None, or Vectors"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(1, 30), st.floats(-5, 5), st.sampled_from([SGD, ProxLinear]), st.integers(1, 20))
def test_any_table_gets_a_plan_that_does_not_diverge(n, d, exponent, kind, m):
    rng = np.random.default_rng([n, d])
    X = rng.standard_t(2, (n, d)) * np.geomspace(1, 10**exponent, d)
    plan = tune(DataProblem(X, rng.normal(size=n) if d % 5 else np.zeros(n)), m=m, steps=n, method=kind)
    assert np.isfinite(plan.prediction.to_dataarray()).all()
    assert not simulate(*plan, trials=8, rng=0).diverged.any()


def test_a_plans_whole_curve_holds_near_the_limit(diabetes, seed, monkeypatch):
    plan = tune(diabetes, m=16, steps=200, method=SGD)
    assert compare(*plan, rng=seed, max_trials=2048).status != "disagrees"
    blocked = predict(*plan).sq_error
    monkeypatch.setattr(theory, "TOLERANCE", 0)
    np.testing.assert_allclose(blocked, predict(*plan).sq_error, rtol=0.08)


@pytest.fixture
def plain():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    return X, X @ [1, 2, 3, 4], rng.normal(size=300)


def test_a_mean_that_unseen_runs_carry_is_not_refuted(plain, seed):
    X, signal, _ = plain
    assert compare(DataProblem(X, signal), SGD(8, 2), None, 200, rng=seed).status == "inconclusive"


@pytest.mark.parametrize("size", [1e-12, 1e10])
def test_columns_beyond_the_range_of_lam_are_told_to_be_standardised(plain, size):
    X, signal, noise = plain
    with pytest.raises(ValueError, match="standardise=True"):
        tune(DataProblem(X * size, signal + noise), m=8, steps=200, method=SGD)
    assert tune(DataProblem(X * size, signal + noise, standardise=True), m=8, steps=200, method=SGD).sq_error < 0.01


def test_a_saved_plan_runs_and_says_when_other_rows_break_its_promise(plain, tmp_path, caplog):
    X, signal, noise = plain
    y = signal + noise
    plan = tune(DataProblem(X, y), m=8, steps=300, method=SGD)
    plan.to_json(tmp_path / "plan.json")
    saved = read_plan(tmp_path / "plan.json", DataProblem(X, y))
    np.testing.assert_array_equal(saved.run(X, y, rng=0), plan.run(X, y, rng=0))
    assert "promised" not in caplog.text
    saved.run(X / 30, y, rng=0)
    assert "promised" in caplog.text


def test_shuffling_is_said_and_done_wherever_it_was_asked_for(plain):
    X, signal, noise = plain
    y = signal + noise
    plan = tune(DataProblem(X, y, shuffle=True), m=16, steps=300, method=SGD)
    np.testing.assert_array_equal(plan.run(X, y, rng=0), plan.run(X, y, rng=0, shuffle=True))
    assert (plan.evidence, plan.samples) == ("runs", 15 * 300 + 15 * 16)
    assert "shuffled epochs" in str(compare(DataProblem(X, y), SGD(16, 5), None, 50, shuffle=True, trials=32, rng=0))


def test_levels_that_differ_only_in_case_are_named(itercast):
    Path("rows.csv").write_text("size,kind,y\n1,house,2\n2,flat,3\n3,House,5\n")
    assert "'house' on line 2 and 'House' on line 4" in itercast("tune", "rows.csv").stderr


def test_a_column_of_names_is_refused():
    frame = pd.DataFrame({"name": [f"car {i}" for i in range(32)], "weight": np.arange(32.0)})
    with pytest.raises(ValueError, match="like a name"):
        DataProblem(frame, np.arange(32.0))


def test_codes_are_kept_as_they_are_written(itercast):
    codes = ["1.1", "1.10", "01"] * 10
    Path("rows.csv").write_text("code,y\n" + "".join(f"{code},{len(code)}\n" for code in codes))
    assert itercast("tune", "rows.csv", "--categories", "code", "--save", "plan.json").returncode == 0
    table = json.loads(itercast("train", "plan.json", "--json").stdout)["coefficients"]
    assert [row["column"] for row in table] == ["code=01", "code=1.1", "code=1.10"]
    assert DataProblem(pd.DataFrame({"zip": ["01", "02", "10"] * 10}), np.arange(30.0)).dimension == 3
