"""`compare_methods` sets any methods side by side."""

from dataclasses import dataclass

import numpy as np
import pytest

from itercast import SGD, Adam, DataProblem, IndexModel, Problem, State
from itercast.algorithms import GradientMethod
from itercast.cli.tuning import _calls
from itercast.tune import compare_methods


@dataclass(frozen=True, eq=False, repr=False)
class Normalised(GradientMethod):
    vectorised = True

    def update(self, gradient, state, theta, t):
        return gradient / np.linalg.norm(gradient, axis=-1, keepdims=True), state


def test_among_the_usual_methods_only_sgd_diverges(seed):
    result = compare_methods(Problem(60, 0.1), State.from_overlap(0.9), m=16, samples=6000, rng=seed)
    prox, sgd, alternating = result.table
    assert prox["predicted"] < sgd["predicted"] < alternating["predicted"]
    assert prox["in the runs"].endswith("or more")
    assert " to " in sgd["in the runs"]
    assert [note.split()[0] for note in result.notes if "diverges" in note] == ["SGD"]


def test_methods_with_and_without_a_theory(seed):
    methods = ["adam", SGD(1, learning_rate=1, momentum=0.5), Normalised]
    result = compare_methods(IndexModel(20, sigma=0.3), m=8, samples=240, methods=methods, rng=seed)
    assert [row["method"] for row in result.table] == ["Adam", "SGD, momentum = 0.5", "Normalised"]
    assert [row["converges at rates"] == "not predicted" for row in result.table] == [False, False, True]
    for row in result.table:
        assert row["median run"] == pytest.approx(row["predicted"], rel=0.5)
        assert " to " in row["in the runs"]


def test_an_objective_that_is_maximised_ranks_the_highest_first(seed):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 4))
    problem = DataProblem(X, rng.logistic(size=300) < X @ [3, -2, 1, 0], loss="logistic", validation=0.3)
    methods = {"stalled": Adam(1, learning_rate=1, weight_decay=1e3, clip=1e-20), "plain": "sgd"}
    result = compare_methods(problem, m=16, samples=160, methods=methods, objective="validation_accuracy", rng=seed)
    assert result.table[1]["median run"] > 0.75
    best = max(result.table, key=lambda row: row["predicted"])["method"]
    assert result.summary.split(" for ")[1].startswith(best)


@pytest.mark.parametrize(
    ("methods", "samples", "cause"),
    [("adam", 99, "a list"), ([], 99, "a list"), (["sgd", SGD], 99, "twice"), (["sgd"], 3, "too few")],
)
def test_bad_lists_are_refused(methods, samples, cause):
    with pytest.raises(ValueError, match=cause):
        compare_methods(IndexModel(20), m=8, samples=samples, methods=methods)


def test_the_command_reads_methods_with_their_settings():
    calls = _calls("prox-linear, adam(betas=(0.9, 0.99), eps=1e-6)")
    assert calls == [("prox_linear", {}), ("adam", {"betas": (0.9, 0.99), "eps": 1e-6})]
    with pytest.raises(ValueError, match="is written like"):
        _calls("sgd(momentum=print(1))")
