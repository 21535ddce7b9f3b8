"""The compiled sampler of reused samples takes the dense engine's own steps on the same data."""

import numpy as np
import pytest

from itercast import SGD, Adam, IndexModel, Problem, ProxLinear, State
from itercast.model import checked_setting
from itercast.schedules import cosine
from itercast.simulate import simulate
from itercast.simulate.runs import final_values

START = State.from_overlap(0.7)
CASES = [
    (IndexModel(20, "tanh", sigma=0.3, n=50), SGD(8, 10, momentum=0.5, weight_decay=0.1, clip=0.5, average=0.8)),
    (IndexModel(20, loss="logistic", spectrum=1, n=50, shuffle=True), Adam(20, learning_rate=cosine(0.05, warmup=3))),
    (Problem(20, 0.1, 12, n=50, shuffle=True, drop_last=True), SGD(20, 20)),
    (Problem(20, 0.1, 12, n=50, shuffle=True), ProxLinear(64, learning_rate=cosine(1, warmup=3), weight_decay=0.1)),
    (IndexModel(20, loss="logistic", n=50, shuffle=True), ProxLinear(8, 0.5)),
    (IndexModel(20, "square", "absolute", 0.1, outliers=0.1, n=50, shuffle=True), ProxLinear(8, 20)),
    (IndexModel(20, "relu", "huber", 1.0, spectrum=1, n=50), ProxLinear(8, 2)),
]


@pytest.mark.parametrize(("problem", "method"), CASES)
def test_the_sampler_repeats_the_dense_engine(problem, method):
    dense, reduced = (simulate(problem, method, START, 12, trials=2, rng=1, engine=e) for e in ("dense", "reduced"))
    for name in "sq_error", "train_loss", "alpha":
        assert reduced[name].values == pytest.approx(dense[name].values, rel=1e-3)


def test_a_long_run_does_not_depend_on_which_steps_are_kept():
    setting = IndexModel(200, sigma=0.3, n=400, shuffle=True), SGD(16, 100, momentum=0.5), None, 600
    every = simulate(*setting, trials=1, rng=0)
    few = simulate(*setting, trials=1, rng=0, keep=[7, 599])
    assert few.train_loss.values == pytest.approx(every.train_loss.values[:, [7, 599]], rel=1e-9)


def test_a_full_batch_ends_at_the_least_squares_solution_of_each_trials_own_data():
    d, n, sigma = 10, 40, 0.5
    runs = simulate(IndexModel(d, sigma=sigma, n=n, shuffle=True), ProxLinear(n, 0.2), None, 15, trials=400, rng=0)
    assert runs.train_loss[:, -1].mean() == pytest.approx(sigma**2 * (1 - d / n), rel=0.06)
    assert runs.sq_error[:, -1].mean() == pytest.approx(sigma**2 * d / (n - d - 1), rel=0.12)


def test_candidates_that_share_a_data_set_give_their_own_runs():
    problem = IndexModel(20, sigma=0.3, n=50, shuffle=True)
    methods = [SGD(8, 10), SGD(8, 5, weight_decay=0.1), SGD(8, 0.01)]
    values = final_values(checked_setting(problem, methods[0], None, 30), methods, 4, 3)
    alone = simulate(problem, methods[1], None, 30, trials=4, rng=3)
    assert values[1, -1] == pytest.approx(alone.sq_error.values[:, -1])
    assert np.isnan(values[2]).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shuffle": True}, "shuffle=True needs n"),
        ({"n": 50, "drop_last": True}, "needs shuffle=True"),
        ({"n": 0}, "n must be a whole number"),
        ({"n": 50, "shuffle": "yes"}, "True or False"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        IndexModel(20, **settings)


def test_a_data_set_too_large_for_memory_is_refused_at_once():
    with pytest.raises(ValueError, match="GB of memory"):
        simulate(Problem(10**5, n=10**6), SGD(8, 1e6), None, 10)


def test_problems_on_fresh_samples_are_stored_as_before():
    assert not {"n", "shuffle", "drop_last"} & {*Problem(20).settings(), *IndexModel(20).settings()}
