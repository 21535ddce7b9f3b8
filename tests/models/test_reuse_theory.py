"""The theory of reused samples, against exact results, the theory of fresh samples, and runs."""

import numpy as np
import pytest

from itercast import SGD, Adam, IndexModel, Problem, ProxLinear, RandomStart, State
from itercast.model import checked_setting
from itercast.predictions import predict
from itercast.predictions.reuse import estimate
from itercast.predictions.reuse.design import Design
from itercast.predictions.reuse.equations import Equations
from itercast.predictions.theory import NEVER, has_theory
from itercast.schedules import cosine
from itercast.simulate import simulate
from itercast.validate import compare

START = State.from_overlap(0.7)
NAMES = "sq_error", "train_loss"


def one_solution(problem, method, start, steps, merged=True):
    """Return the blocks' edges and the quantities there, from a single set of draws."""
    problem, method, start, steps = checked_setting(problem, method, start, steps)
    equations = Equations(problem, method, start, steps)
    rates = method.learning_rates(steps)
    design = equations.design(rates)
    blocks = design.workload.blocks if merged else equations.blocks(np.arange(steps + 1), rates)
    design = Design(design.workload._replace(blocks=blocks), min(design.cohorts, 1024))
    return blocks.edges, equations.solve(design, blocks, 0, NEVER)


@pytest.mark.parametrize("n", [150, 300, 900])
@pytest.mark.parametrize("kind", [SGD, ProxLinear])
def test_full_batch_linear_regression_is_the_marchenko_pastur_integral(kind, n):
    ratio, sigma, rate, steps = 300 / n, 0.5, 0.2, 40
    angle = np.pi * (np.arange(4000) + 0.5) / 4000
    eigenvalues = 1 + ratio + 2 * np.sqrt(ratio) * np.cos(angle)
    weights = 2 * np.sin(angle) ** 2 / eigenvalues / len(angle)
    factor = 1 - rate * eigenvalues if kind is SGD else 1 / (1 + rate * eigenvalues)
    left = factor ** np.arange(steps + 1)[:, None]
    error = (left**2 + sigma**2 * ratio * (1 - left) ** 2 / eigenvalues) @ weights + max(1 - 1 / ratio, 0)
    loss = left**2 * (eigenvalues + sigma**2 * ratio) @ weights + sigma**2 * max(1 - ratio, 0)

    theory = predict(IndexModel(300, sigma=sigma, n=n, shuffle=True), kind(n, learning_rate=rate), None, steps)
    assert theory.sq_error.values == pytest.approx(error, rel=1e-5)
    assert theory.train_loss.values == pytest.approx(loss, rel=1e-5, abs=1e-8)


@pytest.mark.parametrize(
    ("problem", "method"),
    [
        (IndexModel(3000, "tanh", sigma=0.3, spectrum=0.5), SGD(300, 20, momentum=0.5, weight_decay=0.05)),
        (Problem(3000, 0.3), ProxLinear(600, 5)),
    ],
)
def test_a_huge_data_set_gives_the_theory_of_fresh_samples(problem, method):
    fresh = predict(problem, method, START, 30).sq_error.values
    _, huge = one_solution(problem.with_settings(n=10**9), method, START, 30)
    _, small = one_solution(problem.with_settings(n=3000), method, START, 30)
    assert huge["sq_error"] == pytest.approx(fresh, rel=0.04)
    assert huge["train_loss"] == pytest.approx(fresh + 0.3**2, rel=0.04)
    assert small["sq_error"][-1] > 1.3 * fresh[-1]


@pytest.mark.parametrize(
    ("problem", "method", "steps"),
    [
        (Problem(100, 0.3, 150, n=500, shuffle=True), SGD(500, 10, momentum=0.5), 20),
        (Problem(100, 0.3, n=400, shuffle=True, drop_last=True), ProxLinear(150, 1, weight_decay=0.1), 12),
        (IndexModel(150, "relu", sigma=0.3, n=200), ProxLinear(50, 2), 20),
        (IndexModel(150, loss="logistic", spectrum=0.5, n=230, shuffle=True), SGD(50, cosine(1).rates(25) ** -1), 25),
        (IndexModel(150, "square", "huber", 0.1, outliers=0.1, n=600), SGD(100, 60), 30),
    ],
)
def test_the_theory_follows_runs(problem, method, steps):
    edges, theory = one_solution(problem, method, START, steps)
    runs = simulate(problem, method, START, steps, trials=128, rng=0, keep=edges).mean("trial")
    for name in NAMES:
        assert runs[name].values == pytest.approx(theory[name], rel=0.07)


def test_merged_steps_follow_single_ones_though_the_strongest_direction_relaxes_within_a_block():
    setting = IndexModel(300, sigma=1, spectrum=2, n=3000, shuffle=True), SGD(10, learning_rate=0.002), None, 400
    edges, merged = one_solution(*setting)
    _, single = one_solution(*setting, merged=False)
    assert len(edges) < 250
    for name in NAMES:
        gaps = np.log(merged[name] / single[name][edges])
        assert np.abs(gaps[:60]).max() < 0.02
        assert abs(gaps[-60:].mean()) < 0.025  # Each solution's noise is far larger than this at a single step.


@pytest.mark.parametrize("kind", [SGD, ProxLinear])
def test_extrapolation_removes_the_error_of_merging_from_a_long_noisy_descent(kind):
    problem, method, steps = IndexModel(300, n=10**9), kind(4, learning_rate=0.01), 700
    rates = method.learning_rates(steps)
    equations = Equations(problem, method, problem.checked_start(None), steps)
    design = equations.design(rates)._replace(cohorts=1024)
    growth = 1 - 2 * 0.01 + 0.01**2 * (1 + 300 / 4)  # This is exact for SGD on fresh samples.
    exact = growth**steps if kind is SGD else predict(IndexModel(3 * 10**5), kind(4000, 100), None, steps).sq_error[-1]
    merged = equations.solve(design, design.workload.blocks, 0, NEVER)["sq_error"][-1]
    extrapolated = equations.extrapolated(design, rates, 0, NEVER)["sq_error"][-1]
    assert abs(np.log(extrapolated / exact)) < 0.04 < abs(np.log(merged / exact))


def test_a_verdict_agrees_and_tells_a_wrong_n():
    problem, method = IndexModel(200, sigma=0.5, n=300, shuffle=True), SGD(300, learning_rate=0.3)
    verdict = compare(problem, method, None, 15, rng=0)
    wrong = predict(problem.with_settings(n=390), method.resized(390), None, 15)
    assert verdict.status == "agrees"
    assert compare(problem, method, None, 15, theory=wrong, runs=verdict.runs).status == "disagrees"


def test_solutions_are_added_until_their_mean_is_precise():
    def solve(seed):
        return dict.fromkeys(NAMES, 1 + 0.02 * np.random.default_rng(seed).standard_normal(10))

    curves, error = estimate.averaged(solve, 0.01, lambda curve: np.full(10, 0.05), 1e-7, NEVER)
    assert 0.002 < error <= 0.05 / 12
    assert np.abs(curves["sq_error"] - 1).max() < 3 * error


def test_a_diverging_run_is_predicted_to_diverge():
    theory = predict(IndexModel(100, n=100, shuffle=True), SGD(100, learning_rate=2), None, 40)
    assert theory.diverged
    assert np.isinf(theory.train_loss[-1])


def test_the_first_steps_of_a_warm_up_from_zero_are_followed_one_by_one():
    setting = IndexModel(100, sigma=0.5, n=200), SGD(16, learning_rate=cosine(0.002, warmup=20)), None, 200
    theory = predict(*setting).isel(step=[2, 3, 5, 9])
    runs = simulate(*setting, trials=200, rng=0, keep=[2, 3, 5, 9])
    assert (runs.beta**2).mean("trial").values == pytest.approx(theory.beta.values**2, rel=0.12)


def test_a_run_of_no_steps_is_its_start():
    theory = predict(IndexModel(100, sigma=0.5, n=100), SGD(8, 20), None, 0)
    assert [theory[name].item() for name in NAMES] == pytest.approx([1, 1.25], rel=0.05)


def test_a_run_that_is_too_long_is_refused_before_any_work():
    setting = checked_setting(IndexModel(300, "tanh", n=600, shuffle=True), SGD(600, 2), None, 3000)
    assert not has_theory(setting)
    for call in predict, compare:
        with pytest.raises(ValueError, match="too many for the theory of reused samples"):
            call(*setting)


@pytest.mark.parametrize(
    ("problem", "method", "start", "named"),
    [
        (IndexModel(50, n=100), SGD(8, 20, clip=1.0), None, "SGD with clip"),
        (IndexModel(50, n=100), Adam(8, 20), None, "Adam"),
        (IndexModel(50, "erf", units=2, n=100), SGD(8, 20), None, "2 unit"),
        (Problem(50, n=100), ProxLinear(8, 20), RandomStart(), "a random start"),
    ],
)
def test_other_settings_are_refused_by_name(problem, method, start, named):
    with pytest.raises(ValueError, match=f"no theory.*{named}"):
        predict(problem, method, start, 5)
