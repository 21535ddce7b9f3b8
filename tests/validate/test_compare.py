import json
from itertools import permutations

import numpy as np
import pytest

from itercast import SGD, AltMin, Problem, ProxLinear, State
from itercast.predictions import predict
from itercast.simulate import simulate
from itercast.validate import assert_agrees, compare
from tools import calibrate
from tools.calibrate import SETTING

START = State(0.9, 0.5, 1.2, 0.3)


def test_the_plain_recursion_without_a_slip_is_the_compiled_one():
    np.testing.assert_allclose(calibrate.plain_recursion(*SETTING).sq_error, predict(*SETTING).sq_error, rtol=1e-5)


@pytest.mark.parametrize("name", calibrate.WRONG_CURVES)
def test_a_wrong_curve_disagrees(name, seed):
    assert compare(*SETTING, theory=calibrate.WRONG_CURVES[name](*SETTING), rng=seed).status == "disagrees"


@pytest.mark.parametrize("name", calibrate.WRONG_EXPONENTS)
def test_wrong_fluctuations_disagree(name, seed):
    assert calibrate.wrong_fluctuations(name, seed).status == "disagrees"


def test_in_random_settings_the_right_theory_agrees_and_one_with_lam_a_tenth_off_does_not(seed):
    right, wrong = (
        [calibrate.verdict_on(name, 1000 * seed + i).status for i in range(4)] for name in ("", "λ 10% too low")
    )
    assert "disagrees" not in right
    assert right.count("agrees") >= 3
    assert "agrees" not in wrong


def test_a_curve_for_large_d_gets_the_offset_of_the_mean_and_a_curve_with_its_own_does_not(seed):
    setting = Problem(100), ProxLinear(16, 8), START, 100
    curve = predict(*setting)
    assert compare(*setting, theory=curve, rng=seed).status == "agrees"
    assert compare(*setting, theory=curve.assign(sq_error_mean=curve.sq_error), rng=seed).status == "disagrees"


def test_stored_runs_of_a_built_in_method_are_judged(itercast, seed):
    setting = Problem(200, 0.1), ProxLinear(32, 10), State.from_overlap(0.9), 60
    runs = simulate(*setting, trials=200, rng=seed)
    for stored in (runs, runs[["sq_error"]].isel(step=[0, 5, 40]), runs.sq_error.values):
        verdict = compare(*setting, runs=stored)
        assert (verdict.status, verdict.trials, "widened" in str(verdict)) == ("agrees", 200, True)
    assert "exact copies" in compare(*setting, runs=np.tile(runs.sq_error[:20], (10, 1))).summary
    with pytest.raises(ValueError, match="runs have 31 steps"):
        compare(*setting, runs=runs.sq_error.values[:, :31])
    itercast("simulate", "--lam", 10, "--steps", 60, "--trials", 200, "--seed", seed, "--csv", "runs.csv")
    statuses = [itercast("compare", "--lam", lam, "--steps", 60, "--runs", "runs.csv").returncode for lam in (10, 12)]
    assert statuses == [0, 1]


def test_a_disagreement_says_where_what_and_how_much(seed):
    theory = predict(*SETTING[:3], 100)
    theory["beta_tilde"][40:] *= 1.2
    verdict = compare(*SETTING[:3], 100, theory=theory, rng=seed)
    assert (verdict.status, verdict.departure.quantity, verdict.departure.step) == ("disagrees", "beta_tilde", 40)
    assert verdict.departure.size == pytest.approx(-2 * np.log(1.2), abs=0.05)
    with pytest.raises(AssertionError, match=rf"(?s)first shows at step 40, ln\(mean β̃² / prediction\).*rng={seed}"):
        assert_agrees(verdict)


def test_too_few_trials_are_inconclusive_and_say_how_many_would_do(seed):
    setting = Problem(200, 0.1), ProxLinear(32, 10), START, 60
    verdict = compare(*setting, trials=32, margin=0.06, rng=seed)
    assert (verdict.status, bool(verdict)) == ("inconclusive", False)
    assert verdict.trials_needed is None or f"About {verdict.trials_needed:,} trials" in verdict.summary
    assert assert_agrees(*setting, margin=0.06, rng=seed).trials > 32
    assert json.loads(json.dumps(verdict.to_dict()))["status"] == "inconclusive"


def test_a_theory_that_drops_to_zero_cannot_hide_below_rounding(seed):
    theory = predict(*SETTING[:3], 20)[["sq_error"]]
    theory["sq_error"][10:] = 0
    assert compare(*SETTING[:3], 20, theory=theory, rng=seed).status == "disagrees"


def test_nothing_to_compare_is_not_agreement():
    assert compare(Problem(100), ProxLinear(8, 20), State(1, 0, 1, 0), 5, rng=0).status == "inconclusive"


def test_divergence_never_agrees(seed):
    both = compare(Problem(200, 0.1), SGD(32, 5), START, 100, rng=seed, margin=50)
    assert both.status == "inconclusive"
    assert "the prediction diverges" in both.summary
    runs_only = compare(Problem(20, 0.1), SGD(4, 12), START, 200, rng=seed, margin=50)
    assert runs_only.status == "disagrees"
    assert "runs diverged" in runs_only.summary


def test_each_method_agrees_with_its_own_recursion_and_no_other(seed):
    problem, methods = Problem(100, 0.1), [ProxLinear(400, 4), SGD(400, 4), AltMin(400)]
    for method in methods:
        assert_agrees(problem, method, START, 6, rng=seed)
    for method, other in permutations(methods, 2):
        assert (
            compare(problem, method, START, 6, theory=predict(problem, other, START, 6), rng=seed).status == "disagrees"
        )


@pytest.mark.parametrize(
    ("design", "status"), [("gaussian", "agrees"), ("rademacher", "agrees"), ("correlated", "disagrees")]
)
def test_how_far_the_prediction_carries(design, status, seed):
    assert (
        compare(Problem(60, 0.1), ProxLinear(16, 8), START, 40, design=design, engine="dense", rng=seed).status
        == status
    )


def test_a_margin_too_wide_to_mean_anything_never_agrees(seed):
    verdict = compare(Problem(2000, 0.1, 5), ProxLinear(32, 100), START, 30, rng=seed, max_trials=128)
    assert "give a margin" in verdict.summary
    assert compare(Problem(20), ProxLinear(4, 5), START, 600, rng=seed, max_trials=512).status != "agrees"


@pytest.mark.parametrize(("name", "step", "value"), [("sq_error", 0, 1e6), ("alpha", 3, np.nan), ("beta", 3, -0.4)])
def test_a_malformed_theory_is_refused(name, step, value):
    theory = predict(*SETTING[:3], 5)
    theory[name][step] = value
    with pytest.raises(ValueError, match=f"theory's {name}"):
        compare(*SETTING[:3], 5, theory=theory)
