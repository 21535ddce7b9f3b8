"""A plan for a table keeps its columns, levels and scales, and speaks in the user's units."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from itercast import SGD, DataProblem, Vectors
from itercast.fit import read_fit
from itercast.predictions import predict
from itercast.tune import read_plan, tune

PLAN = "--intercept", "--standardise", "--m", 16, "--steps", 300
RENT = {"NA": 20.0, "EU": 40.0, "AS": 90.0}


@pytest.fixture
def houses():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"area": rng.normal(100, 30, 600), "age": rng.uniform(0, 90, 600)})
    table["zone"] = rng.choice([*RENT], 600)
    return table.assign(y=table.area - 0.3 * table.age + table.zone.map(RENT))


def planned(X, y, start=None, Z=None, steps=300, **options):
    problem = DataProblem(X, y, Z, **{"intercept": True, "standardise": True} | options)
    return tune(problem, start, m=16, steps=steps, method=SGD)


def predictions(done):
    assert done.returncode == 0, done.stderr
    return pd.read_csv(io.StringIO(done.stdout))["predicted"]


@pytest.mark.parametrize("constant", [0.1, 0, 1 / 3, 1.7e9 + 0.1])
@pytest.mark.parametrize("standardise", [True, False])
def test_a_constant_column_gets_no_coefficient(constant, standardise, caplog):
    x = np.random.default_rng(0).normal(size=1000)
    X = np.c_[x, np.full(1000, constant if standardise else constant % 1)]
    found = planned(X, 2 * x + 5, standardise=standardise).run(X, 2 * x + 5, rng=0)
    np.testing.assert_allclose(found, [2, 0, 5], atol=1e-6)
    assert "column 1 in X" in caplog.text


@pytest.mark.parametrize("intercept", [True, False])
def test_a_column_that_was_constant_in_the_pilot_is_learned_but_never_dropped_by_transform(intercept, caplog):
    x = np.random.default_rng(0).normal(size=1000)
    pilot, whole = pd.DataFrame({"x": x, "flag": 0}), pd.DataFrame({"x": x, "flag": 500.0 * (np.arange(1000) % 2)})
    plan = planned(pilot, x, pilot=True, intercept=intercept)
    np.testing.assert_allclose(plan.run(whole, x + whole.flag / 50, rng=0)[:2], [1, 0.02], rtol=1e-4)
    assert "did not vary in 'flag'" in caplog.text
    np.testing.assert_array_equal(plan.problem.columns.transform(pilot)[0], plan.problem.table.samples[0])
    with pytest.raises(ValueError, match="no scale for 'flag'"):
        plan.problem.columns.transform(whole)


@pytest.mark.parametrize("options", [{}, {"standardise": False}, {"intercept": False}])
def test_an_absent_level_gets_the_mean_of_the_rows(houses, options, caplog):
    X, y = houses[["zone"]], houses.zone.map(RENT)
    found = planned(X, y, **options).run(X[y != 40], y[y != 40], rng=0)
    np.testing.assert_allclose(found[:3] + found[3:].sum(), [90, y[y != 40].mean(), 20], rtol=1e-4)
    assert "No row has 'zone=EU'" in caplog.text


def test_a_start_is_in_the_units_that_a_run_returns(houses):
    X = houses[["area", "age"]].assign(floor=3.0)
    y = houses.area - houses.age + 7
    plan = planned(X, y, Vectors([1, -1, 1, 2]), steps=20)
    assert plan.prediction.sq_error[0] == pytest.approx(4)
    assert plan.start == Vectors([1, -1, 1, 2])
    np.testing.assert_allclose(plan.run(X, y, rng=0), [1, -1, 1, 4], atol=0.01)


def test_a_bilinear_plan_runs_without_its_rows_and_restarts_from_its_result(tmp_path):
    rng = np.random.default_rng(0)
    X, Z = rng.normal(5, 3, (400, 2)), rng.normal(-1, 0.1, (400, 2))
    y = (X @ [1, -1] + 1) * (Z @ [10, 10] + 21)
    plan = planned(X, y, Z=Z, steps=150)
    plan.to_json(tmp_path / "plan.json")
    mu, nu = read_plan(tmp_path / "plan.json").run(X, y, Z, rng=0)
    np.testing.assert_array_equal([mu, nu], plan.run(X, y, Z, rng=0))
    pd.DataFrame(plan.problem.columns.table((mu, nu))).to_csv(tmp_path / "model.csv", index=False)
    np.testing.assert_allclose(read_fit(tmp_path / "model.csv").predict(X, Z), y, atol=0.01)
    assert predict(plan.problem, plan.method, Vectors((mu, nu)), 150).sq_error[0] < 1e-4


def test_a_saved_plan_does_not_depend_on_its_file(itercast, houses):
    houses.to_csv("pilot.csv", index=False)
    houses[::2].to_csv("more.csv", index=False)
    itercast("tune", "pilot.csv", *PLAN, "--save", "plan.json")
    first = itercast("train", "plan.json", "more.csv", "--json").stdout
    assert json.loads(first)["coefficients"][1]["coefficient"] == pytest.approx(-0.3, abs=1e-3)
    promise = json.loads(Path("plan.json").read_text())["sq_error"]
    assert predict(*read_plan("plan.json")).sq_error[-1] == pytest.approx(promise)
    houses.assign(age=100 * houses.age).to_csv("pilot.csv", index=False)
    assert itercast("train", "plan.json", "more.csv", "--json").stdout == first
    assert "has changed since" in itercast("predict", "--plan", "plan.json").stderr
    Path("pilot.csv").unlink()
    assert itercast("train", "plan.json", "more.csv", "--json").stdout == first
    assert itercast("predict", "--plan", "plan.json", "--data", "more.csv").returncode == 0


def test_train_reads_what_apply_reads_and_apply_takes_what_train_saves(itercast, houses):
    houses = houses.rename(columns={"age": "age=years"})
    houses.to_csv("all.csv", index=False)
    itercast("tune", "all.csv", *PLAN, "--save", "plan.json")
    for other in houses[houses.zone == "NA"], houses.assign(note=""), houses.rename(columns=str.upper).iloc[:, ::-1]:
        other.to_csv("other.csv", index=False)
        assert itercast("train", "plan.json", "other.csv", "--save", "model.csv").returncode == 0
        found = predictions(itercast("apply", "model.csv", "other.csv"))
        np.testing.assert_allclose(found, other.rename(columns=str.lower).y, atol=0.05)


def test_a_plan_for_rows_in_memory_trains_on_a_file(itercast, houses):
    houses.rename(columns={"y": "rent"}).to_csv("rows.csv", index=False)
    planned(houses.drop(columns="y"), houses.y.rename("rent")).to_json("plan.json")
    assert "give a file" in itercast("train", "plan.json").stderr
    itercast("train", "plan.json", "rows.csv", "--save", "model.csv")
    np.testing.assert_allclose(read_fit("model.csv").predict(houses), houses.y, atol=0.05)


def test_the_files_of_format_2_open_and_train(itercast):
    shutil.copytree(Path(__file__).with_name("format-2"), ".", dirs_exist_ok=True)
    curve = predict(*read_plan("plan.json")).sq_error
    assert curve[0] == pytest.approx(213.3465557992604)  # The release gave this for the same start.
    released = pd.read_csv("train.csv")
    np.testing.assert_allclose(
        predictions(itercast("apply", "train.csv", "rows.csv")), pd.read_csv("rows.csv").y, atol=4
    )
    shutil.copy("rows.csv", "copy.csv")
    for files in [], ["copy.csv"]:
        found = pd.DataFrame(json.loads(itercast("train", "plan.json", *files, "--json").stdout)["coefficients"])
        assert found.column.tolist() == released.column.tolist()
        np.testing.assert_allclose(found.coefficient, released.coefficient, rtol=0.02)
    pd.read_csv("copy.csv", keep_default_na=False)[:30].to_csv("rows.csv", index=False)
    assert "has changed" in itercast("train", "plan.json", "copy.csv").stderr
    Path("rows.csv").unlink()
    assert itercast("train", "plan.json", "copy.csv").returncode == 0
