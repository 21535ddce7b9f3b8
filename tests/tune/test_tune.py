import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize, minimize_scalar

from itercast import SGD, AltMin, Problem, ProxLinear, Setting, State
from itercast.model.landscape import landscape_of
from itercast.predictions import predict
from itercast.predictions.theory import theory_of
from itercast.reports import write_report
from itercast.simulate import simulate
from itercast.tune import read_plan, tune
from itercast.validate import assert_agrees

PROBLEM, START = Problem(200, 0.1), State.from_overlap(0.9)
THREE = [(200, 32, 0.1, 1000, 0.99), (200, 32, 0.01, 1000, 0.9), (1000, 100, 0.3, 2000, 0.7)]


def final(problem, method, start, steps):
    return theory_of(Setting(problem, method, start, steps)).path()[4, -1]


def plain_greedy(problem, m, start, steps):
    """The greedy schedule's final error, by SciPy and the public recursion."""
    bounds = np.log([landscape_of(problem).least_proximal_lam(m), 1e9])
    for _ in range(steps):
        best = minimize_scalar(lambda x, start=start: final(problem, ProxLinear(m, np.exp(x)), start, 1), bounds=bounds)
        start = State(*theory_of(Setting(problem, ProxLinear(m, np.exp(best.x)), start, 1)).path()[:4, 1])
    return start.sq_error


def drawn(seed):
    rng = np.random.default_rng(seed)
    d = int(rng.integers(200, 600))
    m = int(d / rng.uniform(1, 10))
    return d, m, 10 ** rng.uniform(-2, 0), int(rng.uniform(100, 200) * d / m) + 1, rng.uniform(0.5, 0.99)


@pytest.mark.parametrize("case", range(13))
def test_a_plan_beats_greedy_and_its_runs_follow_it(case, seed):
    d, m, sigma, steps, overlap = THREE[case] if case < 3 else drawn([seed, case])
    problem, start = Problem(d, sigma), State.from_overlap(overlap)
    plan = tune(problem, start, m=m, steps=steps, confirm=400, rng=seed)
    assert plan.sq_error <= plain_greedy(problem, m, start, steps) * (1 + 1e-6)
    assert plan.prediction.sq_error[-1] == plan.sq_error
    assert plan.prediction.in_proven_range
    assert plan.runs.sq_error[:, -1].median() == pytest.approx(plan.sq_error, rel=0.05)
    assert case >= 3 or plan.sq_error < 1.35 * plan.limit


def test_from_a_poor_start_the_whole_schedule_beats_greedy_and_is_a_local_optimum():
    start = State.from_overlap(0.1)
    plan, greedy = (tune(PROBLEM, start, m=100, steps=60, schedule=kind) for kind in ("free", "greedy"))
    assert final(*plan) < 0.95 * final(*greedy)
    bounds = [(np.log(landscape_of(PROBLEM).least_proximal_lam(100)), 20)] * 60
    polished = minimize(
        lambda x: np.log(final(PROBLEM, ProxLinear(100, np.exp(x)), start, 60)),
        np.log(plan.method.lam),
        bounds=bounds,
        options={"eps": 1e-5},
    )
    assert np.exp(polished.fun) > 0.99 * final(*plan)


def test_the_best_constant_matches_a_simulated_search(seed):
    plan = tune(PROBLEM, START, m=32, steps=500, schedule="constant")

    def simulated(lam):
        errors = simulate(PROBLEM, ProxLinear(32, lam), START, 500, trials=400, keep=[500], rng=seed).sq_error.values
        return errors.mean(), errors.std() / 20

    (ours, noise), (best, _) = simulated(plan.method.lam), min(map(simulated, np.geomspace(20, 400, 21)))
    assert ours < best + 4 * noise


def test_a_simple_schedule_is_its_formula_and_nearly_the_best():
    simple, free, constant = (
        tune(PROBLEM, START, m=32, samples=32_000, schedule=kind) for kind in ("simple", "free", "constant")
    )
    typed = simple.formula.removeprefix("λ = ").split(" at")[0].replace("·", "*").replace("−", "-")
    np.testing.assert_allclose([eval(typed, {"t": t}) for t in range(1000)], simple.method.lam)
    assert free.sq_error < simple.sq_error < 1.03 * free.sq_error < constant.sq_error / 2


@pytest.mark.parametrize(("sigma", "m", "target"), [(0.1, 32, 3e-4), (0.0, 8, 1e-6), (1.0, 100, 0.02)])
def test_targets_are_reached_with_no_step_to_spare_and_with_the_probability_asked(sigma, m, target, seed):
    problem = Problem(200, sigma)
    plan = tune(problem, START, m=m, target=target)
    assert plan.sq_error <= target < tune(problem, START, m=m, steps=plan.steps - 1).sq_error
    likely = tune(problem, START, m=m, target=target, probability=0.9, confirm=3000, rng=seed)
    assert 0.87 < (likely.runs.sq_error[:, -1] <= target).mean() < 0.95


def test_the_cost_of_a_step_decides_the_batch_size():
    def chosen(**options):
        return tune(PROBLEM, START, m=[2, 20, 200], target=1e-3, **options).method.m

    assert [chosen(cost=lambda m: m**2), chosen(cost=lambda m: 400 + m**2), chosen(minimise="steps")] == [2, 20, 200]
    assert tune(PROBLEM, START, m=range(1, 201), seconds=0.05).seconds <= 0.05


def test_a_plan_for_a_range_holds_up_where_a_plan_for_the_guess_does_not():
    def regret(plan):
        worlds = [
            (Problem(200, sigma), State.from_overlap(overlap)) for sigma in (0.01, 0.05, 0.3) for overlap in (0.4, 0.95)
        ]
        return max(
            final(problem, plan.method, start, 1000) / tune(problem, start, m=32, steps=1000).sq_error
            for problem, start in worlds
        )

    ranges = {"sigma_range": (0.01, 0.3), "overlap_range": (0.4, 0.95)}
    assert (
        regret(tune(PROBLEM, START, m=32, steps=1000, **ranges))
        < 1.3
        < 3
        < regret(tune(PROBLEM, START, m=32, steps=1000))
    )
    safe = tune(PROBLEM, START, m=32, target=2e-3, **ranges)
    assert final(Problem(200, 0.3), safe.method, State.from_overlap(0.4), safe.steps) <= 2e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 1000, "target": 1e-6}, r"gets to 0\.\d+, with 992 samples.*Cramér–Rao.*at least 3.99e\+06"),
        ({"samples": 10}, "does not cover one step at m = 32"),
        ({"samples": 10**12}, "over the limit of 10,000,000"),
        ({}, "give a budget"),
        ({"steps": 10, "probability": 0.9}, "need a target"),
        ({"target": 0.01, "overlap_range": (-0.5, 0.9)}, "must not reach 0"),
        ({"steps": 10, "m": 500}, "proven range, 1 to 200"),
        ({"target": 0.1, "steps": 20, "start": State(0, 1, 0, 1)}, "too little overlap"),
        ({"target": 0.1, "steps": 9, "start": State(1, 0, -1, 0)}, "opposite signs"),
        ({"target": 0.1, "steps": 9, "start": State(1e-6, 0, 1e-6, 0)}, "norm, 1e-06, is far from"),
    ],
)
def test_what_cannot_be_done_is_explained(options, message):
    with pytest.raises(ValueError, match=message):
        tune(PROBLEM, **{"start": START, "m": 32} | options)


@pytest.mark.parametrize("method", [ProxLinear, SGD, AltMin])
def test_a_plan_of_any_method_passes_on_exports_and_draws(method, tmp_path, seed):
    plan = tune(PROBLEM, START, samples=8000, method=method)
    assert plan.samples <= 8000
    assert predict(*plan).sq_error[-1] == plan.sq_error < 0.02
    assert_agrees(*plan, rng=seed)
    plan.to_csv(tmp_path / "plan.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "plan.csv")["lam"], plan.method.schedule(plan.steps))
    assert "Cramér–Rao limit</text>" in write_report(plan, tmp_path).read_text()


def test_a_saved_plan_passes_to_the_other_commands(itercast):
    plan = json.loads(
        itercast("tune", "--d", 100, "--m", "8:64", "--steps", 1500, "--save", "plan.json", "--json").stdout
    )
    assert json.loads(itercast("predict", "--plan", "plan.json", "--json").stdout)["sq_error"][-1] == plan["sq_error"]
    assert (
        json.loads(itercast("predict", "--sigma", 1, "--plan", "plan.json", "--json").stdout)["sq_error"][-1]
        > 50 * plan["sq_error"]
    )


def test_a_plan_of_format_1_opens():
    file = Path(__file__).with_name("plan-format-1.json")
    assert predict(*read_plan(file)).sq_error[-1] == pytest.approx(json.loads(file.read_text())["sq_error"])


def test_a_plan_in_format_1_opens_whole():
    file = Path(__file__).with_name("format-1.json")
    stored, setting = json.loads(file.read_bytes()), read_plan(file)
    assert setting == (Problem(50, 0.1, 40), ProxLinear(8, stored["lam"]), State.from_overlap(0.8), 1001)
    assert predict(*setting).sq_error[-1] == pytest.approx(stored["sq_error"])
