"""Plans for classifiers and for a validation loss."""

import itertools
import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

from itercast import SGD, Adam, DataProblem, ProxLinear, Vectors
from itercast.predictions import predict
from itercast.predictions.rows import theory
from itercast.schedules import linear
from itercast.simulate import simulate
from itercast.tune import forecasters, read_plan, tune


def noisy_classes(seed, rows=600, columns=8):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, np.array(["a", "b", "c"])[(X[:, :3] + rng.gumbel(size=(rows, 3))).argmax(axis=1)]


def mean_loss(problem, method, steps, seed):
    return float(simulate(problem, method, None, steps, trials=100, rng=seed, keep=[steps]).validation_loss.mean())


def test_a_classifiers_plan_keeps_its_promise_and_matches_a_grid(seed):
    plan = tune(DataProblem(*noisy_classes(seed), intercept=True, validation=0.25), m=32, epochs=5)
    assert (type(plan.method), plan.objective, plan.evidence, plan.steps) == (Adam, "validation_loss", "runs", 75)
    assert "not a test score" in str(plan)
    fresh = mean_loss(plan.problem, plan.method, 75, seed + 100)
    assert fresh == pytest.approx(plan.expected, rel=0.02)
    grid = [Adam(32, learning_rate=linear(rate)) for rate in np.geomspace(1e-3, 1, 10)]
    assert fresh < 1.01 * min(mean_loss(plan.problem, method, 75, seed + 100) for method in grid)


def test_the_decay_is_chosen_where_stopping_early_cannot_replace_it(seed):
    """With fewer rows than columns, no gradient reaches part of the start's error. Only decay removes that."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1060, 90))
    y = X[:, :30].sum(axis=1) + 4 * rng.normal(size=1060)
    problem = DataProblem(X[:60], y[:60], validation=(X[60:], y[60:]))
    request = {"start": Vectors(rng.normal(size=90)), "m": 10, "epochs": 50, "method": SGD}
    plan = tune(problem, weight_decay="auto", **request)
    ridge = [np.linalg.solve(X[:60].T @ X[:60] + 2**k * np.eye(90), X[:60].T @ y[:60]) for k in range(12)]
    assert plan.expected < 1.03 * min(np.mean((X[60:] @ theta - y[60:]) ** 2) for theta in ridge)
    assert plan.expected < 0.8 * tune(problem, **request).expected
    with pytest.raises(ValueError, match="needs validation rows"):
        tune(DataProblem(X, y), weight_decay="auto", **request)


def test_what_a_plan_says_of_fewer_epochs_and_larger_batches_is_true(seed):
    problem = DataProblem(*noisy_classes(seed, rows=2000), validation=0.25)
    plan = tune(problem, m=4, epochs=16)
    epochs = int(re.search(r"Tune again with epochs=(\d+)", str(plan))[1])
    assert epochs <= 4
    assert tune(problem, m=4, epochs=epochs).expected < 1.015 * plan.expected
    m, steps = map(int, re.search(r"saves steps is \D+(\d+)\. It can end at \S+ in (\d+) ", str(plan)).groups())
    assert tune(plan.problem, m=m, steps=steps).expected < 1.015 * plan.expected


def test_a_run_that_is_short_of_epochs_is_not_told_to_use_fewer(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 20)) @ np.linalg.qr(rng.normal(size=(20, 20)))[0].cumsum(axis=1)
    problem = DataProblem(X, X @ rng.normal(size=20), validation=0.25)
    assert "Fewer epochs" not in str(tune(problem, m=32, epochs=4))


def test_hopeless_candidates_get_fewer_trials(monkeypatch):
    calls = []
    real = forecasters.final_values
    monkeypatch.setattr(forecasters, "final_values", lambda *args: calls.append(args[1:]) or real(*args))
    X, _ = noisy_classes(0, rows=100, columns=3)
    tune(DataProblem(X, X[:, 0] + np.sin(np.arange(100))), m=2, steps=100, method=Adam)
    heats = [(len(a[0]), len(b[0])) for a, b in itertools.pairwise(calls) if b[2] == a[2] + 100]
    assert any(after < before for before, after in heats)


@pytest.mark.parametrize(("validation", "note"), [(None, "training rows' classes"), (0.3, "of the validation rows")])
def test_separable_classes_get_a_finite_plan_and_a_note(validation, note):
    X, _ = noisy_classes(0, rows=200)
    X[:, 0] += 3 * np.sign(X[:, 0])
    plan = tune(DataProblem(X, X[:, 0] > 0, loss="logistic", validation=validation), m=16, epochs=5)
    assert f"{note} are separable" in str(plan)
    assert ((X @ plan.run(X, X[:, 0] > 0, rng=0) > 0) == (X[:, 0] > 0)).all()


def test_rows_of_weight_zero_change_nothing_whatever_they_hold():
    X, y = noisy_classes(0, rows=200)
    weights = np.arange(200) % 4 > 0
    plans = [
        tune(DataProblem(X, labels, weights=weights, validation=noisy_classes(1)), m=16, epochs=3)
        for labels in (y, np.where(weights, y, "a"))
    ]
    assert plans[0].expected == plans[1].expected
    with pytest.raises(ValueError, match="give weights="):
        plans[0].run(X, y)


def test_a_run_is_safe_on_rows_that_are_longer_than_the_pilots(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(5000, 5))
    y = X.sum(axis=1) + rng.normal(size=5000)
    plan = tune(DataProblem(X[:1000], y[:1000]), m=4, steps=3000, method=SGD)
    X[-3:, 0], y[-3:] = 60, 60
    best = np.linalg.lstsq(X, y)[0]
    errors = [np.mean((X @ (plan.run(X, y, rng=1000 * seed + run) - best)) ** 2) for run in range(30)]
    assert max(errors) < 20 * plan.expected


@pytest.mark.parametrize("method", [SGD, ProxLinear])
def test_the_quick_figure_for_a_long_run_is_the_end_of_the_whole_theory(method, monkeypatch):
    X, y = load_wine(return_X_y=True)
    monkeypatch.setattr(theory, "_SLOW_WORK", 0)
    plan = tune(DataProblem(X[:, 1:], X[:, 0] + y, intercept=True, standardise=True), m=8, steps=1000, method=method)
    whole = float(predict(*plan).sq_error[-1])
    assert whole != plan.expected == pytest.approx(whole, rel=0.05)


def test_the_command_tunes_a_classifier_and_its_plan_can_be_reopened(itercast):
    X, y = noisy_classes(0)
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=y)
    frame[:400].to_csv("train.csv", index=False)
    frame[400:].to_csv("valid.csv", index=False)
    options = "--y", "kind", "--intercept", "--epochs", 4, "--batch-size", 32, "--weight-decay", "auto"
    for validation, steps in (("0.2", 40), ("valid.csv", 52)):
        done = itercast("tune", "train.csv", *options, "--validation", validation, "--save", "plan.json", "--json")
        assert json.loads(done.stdout)["steps"] == steps
        saved = read_plan("plan.json")
        assert (saved.classes, saved.transform(frame).shape) == (("a", "b", "c"), (600, 9))
        assert mean_loss(saved.problem, saved.method, steps, 0) == pytest.approx(
            json.loads(done.stdout)["expected"], 0.02
        )
    assert "number or auto" in itercast("tune", "train.csv", "--y", "kind", "--weight-decay", "some").stderr
    searched = itercast("tune", "train.csv", "--y", "kind", "--m", 50, "--search", "clip=1,2", "--json")
    assert [row["clip"] for row in json.loads(searched.stdout)["table"]] == [1, 2]
