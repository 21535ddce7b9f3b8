"""Losses, labels, weights and validation rows on a DataProblem, and the engine that runs them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.metrics import accuracy_score, log_loss

from itercast import SGD, Adam, DataProblem, GradientMethod, Loss, ProxLinear, SignSGD
from itercast.model import checked_setting
from itercast.model.losses import Softmax
from itercast.predictions import predict
from itercast.schedules import cosine
from itercast.simulate import simulate
from itercast.simulate.runs import final_values

RNG = np.random.default_rng(0)
X = RNG.normal(size=(53, 19))
NUMBERS = X[:, :3] + RNG.normal(size=(53, 3))
WEIGHTS = RNG.integers(0, 4, 53)
LABELS = np.array(["cat", "dog", "emu"])[NUMBERS.argmax(axis=1)]


class LogCosh(Loss):
    def value(self, output, y):
        return np.log(np.cosh(output - y))

    def gradient(self, output, y):
        return np.tanh(output - y)


@dataclass(frozen=True, eq=False)
class Adagrad(GradientMethod):
    def init(self, theta):
        return np.full_like(theta, 1e-8)

    def update(self, gradient, state, theta, t):
        state = state + gradient**2
        return gradient / np.sqrt(state), state


TASKS = {
    "squared": (NUMBERS[:, 0], "squared"),
    "several squared": (NUMBERS, "squared"),
    "huber": (NUMBERS, "huber"),
    "absolute": (NUMBERS[:, 0], "absolute"),
    "logistic": (LABELS == "cat", "logistic"),
    "several labels": (NUMBERS > 0, "logistic"),
    "softmax": (LABELS, None),
    "own": (NUMBERS[:, 0], LogCosh()),
    "several own": (NUMBERS, LogCosh()),
}
METHODS = [
    SGD(10, learning_rate=0.05, momentum=0.5, weight_decay=0.1),
    SGD(10, learning_rate=cosine(0.1, warmup=3), clip=0.5, average=0.8),
    Adam(10, learning_rate=cosine(0.05), weight_decay=0.3),
    SignSGD(10, learning_rate=0.01, momentum=0.6),
    Adagrad(10, learning_rate=0.1),
]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "options", [{}, {"shuffle": True, "weights": WEIGHTS}, {"shuffle": True, "drop_last": True, "validation": 0.2}]
)
def test_the_quick_engines_take_the_methods_own_steps(task, options):
    y, loss = TASKS[task]
    problem = DataProblem(X, y, loss=loss, **options)
    for method in METHODS:
        dense, quick = (simulate(problem, method, None, 14, trials=3, rng=0, engine=x) for x in ("dense", "reduced"))
        for quantity in problem.quantities:
            np.testing.assert_allclose(quick[quantity.name], dense[quantity.name], rtol=1e-8)


@pytest.mark.parametrize("method", [ProxLinear(10, 2), ProxLinear(25, 2, weight_decay=0.1), SGD(1, 50)], ids=str)
def test_the_least_squares_path_takes_short_batches_and_weights(method):
    problem = DataProblem(X, NUMBERS[:, 0], shuffle=True, weights=WEIGHTS)
    dense, quick = (simulate(problem, method, None, 60, trials=2, rng=0, engine=x) for x in ("dense", "reduced"))
    np.testing.assert_allclose(quick.train_loss, dense.train_loss, rtol=1e-8)


@pytest.mark.parametrize("task", ["squared", "softmax", "own"])
def test_methods_that_step_together_end_where_each_does_alone(task):
    y, loss = TASKS[task]
    problem = DataProblem(X, y, loss=loss, shuffle=True)
    methods = [SGD(10, learning_rate=rate, momentum=beta) for rate in np.linspace(0.01, 0.1, 20) for beta in (0, 0.5)]
    together = final_values(checked_setting(problem, methods[0], None, 20), methods, trials=3, seed=0)
    for method, values in list(zip(methods, together, strict=True))[::13]:
        alone = simulate(problem, method, None, 20, trials=3, rng=0, keep=[20])
        np.testing.assert_allclose(values[-1], alone[problem.objective.name][:, 0], rtol=1e-9)


def test_a_diverged_run_is_marked_and_leaves_the_others_alone():
    problem = DataProblem(X, NUMBERS, validation=0.2)
    methods = [SGD(4, learning_rate=0.01), SGD(4, learning_rate=1e3)]
    values = final_values(checked_setting(problem, methods[0], None, 300), methods, trials=2, seed=0)
    assert (np.isfinite(values[0]).all(), np.isnan(values[1]).all()) == (True, True)
    assert simulate(problem, methods[1], None, 300, trials=2, keep=[0, 1]).diverged.all()


def test_the_quantities_are_scikit_learns():
    problem = DataProblem(X[:40], LABELS[:40], validation=(X[40:], LABELS[40:], WEIGHTS[40:]), weights=WEIGHTS[:40])
    matrix = RNG.normal(size=(3, 19))
    p = Softmax.probabilities(X @ matrix.T)
    measured = problem.measure(matrix.ravel(), None)
    assert measured["train_loss"] == pytest.approx(log_loss(LABELS[:40], p[:40], sample_weight=WEIGHTS[:40]))
    assert measured["validation_loss"] == pytest.approx(log_loss(LABELS[40:], p[40:], sample_weight=WEIGHTS[40:]))
    predicted = np.array(problem.targets.classes)[p[40:].argmax(axis=1)]
    accuracy = accuracy_score(LABELS[40:], predicted, sample_weight=WEIGHTS[40:])
    assert measured["validation_accuracy"] == pytest.approx(accuracy)


def test_a_weight_is_a_number_of_copies_and_the_theory_knows_it():
    y = NUMBERS[:, 0]
    copies = np.repeat(np.arange(53), WEIGHTS)
    weighted, copied = DataProblem(X, y, weights=WEIGHTS), DataProblem(X[copies], y[copies])
    theta = RNG.normal(size=19)
    assert weighted.measure(theta, None) == pytest.approx(copied.measure(theta, None))
    runs = simulate(weighted, SGD(4, 30), None, 100, trials=2000, rng=0, keep=[100])
    np.testing.assert_allclose(runs.train_loss.mean(), predict(weighted, SGD(4, 30), None, 100).train_loss[-1], 0.03)


@settings(max_examples=20)
@given(st.floats(-4, 4), st.floats(-1, 2))
def test_the_softmax_proximal_map_is_stationary(log_step, log_size):
    output, y = 10**log_size * NUMBERS, NUMBERS[:, ::-1].argmax(axis=1)[:, None]
    u = Softmax().prox(output, y, 10**log_step)
    np.testing.assert_allclose((output - u) / 10**log_step, Softmax().gradient(u, y), atol=1e-6)


def test_a_prox_linear_step_minimises_the_softmax_loss():
    problem = DataProblem(X[:12, :4], LABELS[:12], shuffle=True)
    best = minimize(lambda theta: problem.measure(theta, None)["train_loss"] + 0.15 * theta @ theta, np.zeros(12)).x
    stepped = simulate(problem, ProxLinear(12, 0.3), None, 1, trials=1).train_loss[0, 1]
    assert stepped == pytest.approx(problem.measure(best, None)["train_loss"], rel=1e-3)


@pytest.mark.parametrize(
    ("y", "loss", "expected"),
    [
        (["b", "a"] * 10, None, ("logistic", ("a", "b"))),
        (pd.Categorical([*"bcab"] * 5, [*"cbda"]), None, ("softmax", ("c", "b", "a"))),
        (pd.Series(["0", "1", "2", "1"] * 5, dtype=object), None, ("softmax", ("0", "1", "2"))),
        ([10, 9, -1, 9] * 5, "softmax", ("softmax", (-1, 9, 10))),
        ([1, "2+", 0, 1] * 5, "softmax", ("softmax", ("0", "1", "2+"))),
        ([True, False] * 10, "logistic", ("logistic", (False, True))),
        ([1.0, -1.0] * 10, "logistic", ("logistic", (-1, 1))),
        (np.arange(20.0).astype(object), None, ("squared", ())),
    ],
)  # fmt: skip
def test_labels_may_have_any_type(y, loss, expected):
    targets = DataProblem(X[:20], y, loss=loss).targets
    assert (targets.loss.name, targets.classes) == expected


def test_whole_numbers_with_few_values_get_a_note(caplog):
    DataProblem(X, NUMBERS.argmax(axis=1), loss="squared")
    DataProblem(X, np.arange(53))
    assert not caplog.text
    DataProblem(X, NUMBERS.argmax(axis=1))
    assert 'loss="softmax"' in caplog.text


def test_a_share_is_held_out_from_each_class_and_does_not_set_the_scales():
    labels = np.array(["common"] * 50 + ["rare"] * 2 + ["single"])
    problem = DataProblem(X, labels, validation=0.2, standardise=True, intercept=True)
    assert pd.Series(labels[problem.held_out]).value_counts().to_dict() == {"common": 10, "rare": 1}
    assert "No validation row has the class 'single'" in problem.table.notes[0]
    np.testing.assert_allclose(problem.table.samples[0][:, :-1].std(axis=0), 1)


def test_a_class_that_only_the_validation_rows_have_counts_in_their_loss():
    is_emu = LABELS == "emu"
    problem = DataProblem(X[~is_emu], LABELS[~is_emu], validation=(X, LABELS))
    assert "No training row has the class 'emu'" in problem.table.notes[0]
    assert problem.at_start(None)["validation_loss"] == pytest.approx(np.log(3))


def with_nan(array):
    spoiled = array.copy()
    spoiled[7] = np.nan
    return spoiled


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [*NUMBERS[:52, 0], "1.2.3"]}, r"holds '1.2.3' at row 52 .* not a number"),
        ({"y": [*LABELS[:52], None]}, "no value at row 52"),
        ({"y": ["cat"] * 53}, "two classes or more"),
        ({"y": NUMBERS[:, 0], "loss": "softmax"}, "too many for labels"),
        ({"y": LABELS, "loss": "logistic"}, 'give loss="softmax"'),
        ({"y": LABELS, "loss": "huber"}, "which is not a number"),
        ({"y": NUMBERS, "loss": "logistic"}, "only 0 and 1"),
        ({"y": LABELS, "loss": "cross_entropy"}, "unknown loss"),
        ({"y": LABELS, "weights": np.zeros(53)}, "has a weight of 0"),
        ({"y": LABELS, "weights": LABELS == "cat"}, "rows of positive weight have only the class 'cat'"),
        ({"y": LABELS, "weights": -WEIGHTS}, "none may be negative"),
        ({"y": LABELS, "weights": WEIGHTS[1:]}, "same number of rows"),
        ({"y": LABELS, "validation": (with_nan(X), LABELS)}, "in the validation rows, X holds nan at row 7"),
        ({"y": NUMBERS, "validation": (X, with_nan(NUMBERS))}, "in the validation rows, y holds nan at row 7"),
        ({"y": LABELS, "validation": (X[:, 1:], LABELS)}, "in the validation rows, X must have 19 columns"),
        ({"y": LABELS, "validation": 20}, "as a share of the rows"),
        ({"y": LABELS, "validation": X}, r"must be \(X, y\)"),
        ({"y": LABELS, "Z": X}, "the bilinear model takes only"),
    ],
)
def test_bad_targets_and_splits_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        DataProblem(X, **arguments)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"y": LABELS}, "the softmax loss"),
        ({"y": NUMBERS}, "several outputs"),
        ({"y": NUMBERS[:, 0], "validation": 0.2}, "validation rows"),
        ({"y": NUMBERS[:, 0], "shuffle": True}, "shuffle"),
    ],
)
def test_the_theory_refuses_by_name_what_it_does_not_cover(arguments, named):
    with pytest.raises(ValueError, match=f"no theory yet for SGD with {named} on"):
        predict(DataProblem(X, **arguments), SGD(4, 10), None, 5)
