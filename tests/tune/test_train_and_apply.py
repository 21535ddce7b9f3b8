"""`train` and `apply` serve classifiers and models with several outputs."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

from itercast import SGD, DataProblem, Vectors
from itercast.fit import read_fit
from itercast.simulate import simulate

PLAN = "--intercept", "--standardise", "--m", 16, "--steps", 100, "--save", "plan.json"


@pytest.fixture
def table(itercast):
    rng = np.random.default_rng(0)
    group = np.arange(240) % 3
    table = pd.DataFrame({"a": 50 + 10 * group + rng.normal(size=240), "b": rng.normal(size=240), "group": group})
    return table.assign(day=pd.date_range("2024-01-01", periods=240), zone=rng.choice(["NA", "EU"], 240))


def applied(itercast, table, *options, file="rows.csv"):
    table.drop(columns="group").to_csv("rows.csv", index=False)
    table.drop(columns="group").to_parquet("rows.parquet")
    for words in ("tune", file, *options, *PLAN), ("train", "plan.json", "rows.csv", "--save", "model.csv"):
        done = itercast(*words)
        assert done.returncode == 0, done.stderr
    return pd.read_csv(io.StringIO(itercast("apply", "model.csv", file).stdout), dtype={"predicted": str})


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["cat", "=dog", "owl"], []),
        (["no", "no", "yes"], []),
        (["01", "1", "x"], ["--loss", "softmax"]),
        ([-1, -1, 1], ["--loss", "logistic"]),
        ([False, False, True], ["--loss", "logistic"]),
    ],
)
def test_a_classifier_gives_labels_and_probabilities(itercast, table, labels, options):
    y = np.array(labels)[table.group]
    found = applied(itercast, table.assign(y=y), *options)
    assert (found.predicted.str.removeprefix("'") == y.astype(str)).mean() > 0.95
    assert not found.predicted.str.startswith("=").any()
    model = read_fit("model.csv")
    assert [*found][1:] == [f"P({label})" for label in sorted({*labels})]
    np.testing.assert_allclose(model.predict_proba(table), found.iloc[:, 1:])
    np.testing.assert_allclose(found.iloc[:, 1:].sum(axis=1), 1)


def test_several_outputs_are_predicted_under_their_names(itercast, table):
    table = table.assign(up=table.a + table.b, down=3 - table.b)
    found = applied(itercast, table, "--y", "up,down", "--method", "sgd", file="rows.parquet")
    np.testing.assert_allclose(found[["predicted up", "predicted down"]], table[["up", "down"]], atol=0.05)
    with pytest.raises(ValueError, match="no probabilities"):
        read_fit("model.csv").predict_proba(table)


def test_a_start_with_several_outputs_is_in_the_users_units(table):
    frame = pl.from_pandas(table.assign(up=table.a + 1, down=-table.b))
    problem = DataProblem(frame.select("a", "b"), frame.select("up", "down"), intercept=True, standardise=True)
    runs = simulate(
        problem, SGD(4, learning_rate=0.1), Vectors(np.array([[1, 0], [0, -1], [1, 2]])), 1, trials=2, rng=0
    )
    np.testing.assert_allclose(runs.train_loss.isel(step=0), 2)
