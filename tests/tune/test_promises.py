import numpy as np
import pytest

from itercast import SGD, Problem, ProxLinear, Setting, State
from itercast.predictions import predict
from itercast.predictions.theory import theory_of
from itercast.tune import forecast, tune
from tools.calibrate_plans import Request, final_errors, outcome

PROBLEM = Problem(50, 0.1)
OPPOSITE = State(0.9, 0.436, -0.9, 0.436)


def scaled(norm):
    return State(0.9 * norm, 0.436 * norm, 0.9 * norm, 0.436 * norm)


HARD = {
    "a large norm": Request(PROBLEM, scaled(30), {"m": 8, "samples": 5000}),
    "a large norm, by SGD": Request(PROBLEM, scaled(100), {"m": 8, "samples": 5000, "method": SGD}),
    "a tiny norm": Request(PROBLEM, scaled(1e-6), {"m": 8, "target": 0.01, "probability": 0.9}),
    "opposite signs": Request(PROBLEM, OPPOSITE, {"m": 8, "samples": 5000}),
    "opposite signs, to a target": Request(PROBLEM, OPPOSITE, {"m": 8, "target": 0.01, "schedule": "constant"}),
    "a small d": Request(Problem(10, 0.01), scaled(1), {"m": 2, "target": 1e-4, "probability": 0.9, "method": SGD}),
}


@pytest.mark.parametrize("case", HARD)
def test_runs_bear_out_a_plan_from_a_hard_start(case, seed):
    word, details, _ = outcome(HARD[case], seed)
    assert word == "borne out, from pilot runs", details


@pytest.mark.parametrize("case", ["a large norm", "a large norm, by SGD"])
def test_a_plan_that_always_trusts_the_recursion_is_found_false(case, seed, monkeypatch):
    monkeypatch.setattr(forecast, "_stays_small", lambda *arguments: True)
    assert outcome(HARD[case], seed)[0] == "FALSE"


def test_pilot_runs_leave_a_saddle_that_the_recursion_stays_at_and_say_so():
    plan, again = (tune(PROBLEM, OPPOSITE, m=8, samples=5000, schedule="simple") for _ in range(2))
    assert plan.sq_error < 3 * plan.limit < 1 < plan.prediction.sq_error[-1]
    assert f"rests on {plan.pilots} simulated runs" in str(plan)
    assert "opposite signs" in str(plan)
    assert plan.formula == again.formula != ""


def test_a_long_descent_is_promised_at_its_predicted_median(seed):
    plan = tune(Problem(60), scaled(1), m=8, steps=300)
    assert (plan.pilots, plan.sq_error > 1.2 * plan.prediction.sq_error[-1]) == (0, True)
    assert np.median(final_errors(tuple(plan), 2000, seed)) == pytest.approx(plan.sq_error, rel=0.12)


def test_merged_steps_give_the_scatter_of_the_full_band():
    setting = Problem(300, 0.1), ProxLinear(4, 80 + np.arange(5000.0)), scaled(1)
    theory = theory_of(Setting(*setting, 5000))
    scatter = theory.scatter(theory.curves(), resolution=0.02)
    band = predict(*setting, 5000, band=0.6827).isel(step=-1)
    assert len(scatter.step) < 300
    assert scatter.width[-1] == pytest.approx(float(np.log(band.sq_error_high / band.sq_error_low)) / 2, rel=0.03)
