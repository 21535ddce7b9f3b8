"""The parts of the one search, and what it promises on tables."""

import math

import numpy as np
import pytest

from itercast import SGD, DataProblem, IndexModel, Problem, State
from itercast.predictions import predict
from itercast.simulate import simulate
from itercast.tune import forecast, options, tune
from itercast.tune.optimisers import Box, Point, refine, scan
from itercast.tune.options import Shortfall, fewest_steps


def normal_rows(n, d, noise, tails=None):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)) if tails is None else rng.standard_t(tails, size=(n, d))
    return X, X @ rng.normal(size=d) + noise * rng.normal(size=n)


def final_errors(plan, trials, seed):
    return simulate(*plan, trials=trials, rng=seed, keep=[plan.steps]).sq_error.values[:, 0]


def test_a_scan_walks_down_out_of_divergence_and_stops_at_a_bound():
    def scores(points):
        return np.array([(x[0] + 12) ** 2 if x[0] < -5 else np.inf for x in points])

    assert scan(scores, np.zeros(1), 0, 1.0, Box(np.array([-40.0]), np.array([3.0]))).x == [-12]
    assert scan(scores, np.zeros(1), 0, 1.0, Box(np.array([-8.5]), np.array([3.0]))).x == [-8.5]


def test_refinement_finds_the_least_point_of_a_valley_within_its_bounds():
    def scores(points):
        return np.array([10 * (x - y) ** 2 + (x + y - 2) ** 2 + (z - 5) ** 2 for x, y, z in points])

    start = np.array([-1.0, 0.5, 0.0])
    found = refine(scores, Point(start, scores([start])[0]), Box(np.full(3, -3.0), np.full(3, 2.0)), 0.1, 1e-9, 20)
    np.testing.assert_allclose(found.x, [1, 1, 2], atol=1e-3)


@pytest.mark.parametrize("guess", [1, 40, 777, 10**6])
def test_the_fewest_steps_are_found_from_any_guess(guess):
    assert fewest_steps(lambda steps: Shortfall(math.log(776.5 / steps)), guess, 10**7) == 777
    assert fewest_steps(lambda steps: Shortfall(math.log(776.5 / steps)), guess, 500) == 500


def test_the_search_for_steps_gives_up_on_a_level_curve():
    tried = []
    fewest_steps(lambda steps: tried.append(steps) or Shortfall(1.0), 10, 10**7)
    assert max(tried) < 10**5


@pytest.mark.parametrize("rows", [2048, 2049])
def test_a_plan_for_shuffled_epochs_holds_under_a_data_loader_with_a_short_last_batch(rows, seed):
    X, y = normal_rows(rows, 30, 1)
    plan = tune(DataProblem(X, y, shuffle=True), m=256, steps=90, method=SGD)
    best, rng, errors = np.linalg.lstsq(X, y)[0], np.random.default_rng(seed), []
    for _ in range(40):
        theta = np.zeros(30)
        batches = (batch for _ in range(90) for batch in np.split(rng.permutation(rows), range(256, rows, 256)))
        for rate, batch in zip(plan.learning_rates, batches, strict=False):
            theta -= rate * X[batch].T @ (X[batch] @ theta - y[batch]) / len(batch)
        errors.append(np.mean((X @ (theta - best)) ** 2))
    assert (plan.evidence, plan.statistic, np.mean(errors)) == ("runs", "mean", pytest.approx(plan.expected, rel=0.25))
    assert plan.expected < tune(DataProblem(X, y), m=256, steps=90, method=SGD).expected / 10


def test_a_probability_is_met_on_rows_with_little_noise(seed):
    X, y = normal_rows(2000, 10, 0.01)
    plan = tune(DataProblem(X, y), m=1, target=y.var() / 100, probability=0.9, method=SGD)
    assert 0.87 < np.mean(final_errors(plan, 3000, seed) <= y.var() / 100) < 0.97


def test_each_row_of_the_table_is_that_batch_size_tuned_alone():
    problem = DataProblem(*normal_rows(500, 8, 1, tails=4))
    plan = tune(problem, m=[1, 4, 16, 64], samples=2000, method=SGD)
    alone = [tune(problem, m=row["m"], samples=2000, method=SGD).expected for row in plan.table]
    assert [row["squared error"] for row in plan.table] == alone
    assert plan.expected <= 1.021 * min(alone)


def test_any_setting_of_a_method_can_be_searched():
    problem = IndexModel(20, sigma=0.1, outliers=0.02, outlier_scale=100)
    plan = tune(problem, m=4, steps=100, method=SGD, search={"clip": [None, 0.5]}, schedule="constant")
    assert (plan.method.clip, [row["clip"] for row in plan.table]) == (0.5, [None, 0.5])
    with pytest.raises(ValueError, match="SGD takes no clips"):
        tune(problem, m=4, steps=100, method=SGD, search={"clips": [1]})


def test_a_pilots_plan_carries_a_guard_that_its_own_rows_hardly_notice(seed):
    X, y = normal_rows(1000, 6, 1)
    plan = tune(DataProblem(X, y, pilot=True), m=8, steps=300, method=SGD)
    assert final_errors(plan, 400, seed).mean() == pytest.approx(plan.expected, rel=0.2)
    X[:5] *= 300
    guarded, unguarded = (
        simulate(DataProblem(X, y), method, None, 300, trials=40, rng=seed)
        for method in (plan.method, plan.method.with_settings(clip=None))
    )
    assert guarded.diverged.sum() == 0 < unguarded.diverged.sum()


def test_a_plan_says_when_the_safe_range_holds_it_back():
    bound, free = (tune(Problem(100, 0.01), m=50, steps=10, proven=proven) for proven in (True, False))
    assert ("edge of the proven range" in str(bound), "edge of" in str(free)) == (True, False)
    assert free.expected < bound.expected


def test_a_plan_opens_with_the_learning_rate_the_batch_size_and_the_users_own_loss():
    X, y = normal_rows(500, 5, 1)
    summary = tune(DataProblem(X, y), m=16, steps=50, method=SGD, schedule="constant").summary
    assert all(words in summary for words in ("batch size of m = 16", "learning rate = 0.", "Expected training MSE"))
    assert "λ" not in summary


def test_runs_are_added_until_the_median_is_precise(monkeypatch):
    def plan():
        return tune(IndexModel(4, sigma=0.1), m=2, steps=200, method=SGD, schedule="constant")

    assert plan().pilots > 48
    monkeypatch.setattr(forecast, "_needs_more_runs", lambda goal, measured: False)
    monkeypatch.setattr(forecast, "_MOST_RUNS_FOR_A_LOSS", 0)
    assert plan().pilots == 48


def test_a_second_search_by_runs_mends_a_plan_from_a_saddle(monkeypatch):
    def plan():
        return tune(Problem(50, 0.1), State(0.9, 0.436, -0.9, 0.436), m=8, samples=5000, schedule="constant")

    mended = plan()
    monkeypatch.setattr(options, "_after_contradiction", lambda *arguments: None)
    assert plan().expected > 2 * mended.expected


def test_a_plan_with_no_theory_has_a_curve_a_file_and_figures(tmp_path):
    plan = tune(DataProblem(*normal_rows(200, 4, 1)), m=8, epochs=2, method=SGD)
    with pytest.raises(ValueError, match="no theory yet for SGD with shuffle"):
        predict(*plan)
    assert plan.prediction.sq_error[-1] == pytest.approx(plan.expected, rel=0.5)
    plan.to_csv(tmp_path / "plan.csv")
    assert (tmp_path / "plan.csv").read_text().splitlines()[0] == "step,m,lam,sq_error_after,learning_rate"
    assert [panel.ylabel for panel in plan.panels] == ["squared error", "learning rate"]
