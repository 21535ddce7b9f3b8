import json
from itertools import permutations

import numpy as np
import pytest

from itercast import SGD, AltMin, Problem, ProxLinear, State
from itercast.predictions import predict
from itercast.validate import assert_agrees, compare
from tools import calibrate
from tools.calibrate import SETTING

START = State(0.9, 0.5, 1.2, 0.3)


def test_the_plain_recursion_without_a_slip_is_the_compiled_one():
    np.testing.assert_allclose(calibrate.plain_recursion(*SETTING).sq_error, predict(*SETTING).sq_error, rtol=1e-5)


def test_every_wrong_theory_disagrees(seed):
    for name, check in calibrate.wrong_theories().items():
        assert [check(seed + i).status for i in range(2)] == ["disagrees"] * 2, name


def test_the_right_theory_agrees_in_random_settings(seed):
    statuses = [calibrate.right_theory(1000 * seed + i).status for i in range(12)]
    assert "disagrees" not in statuses
    assert statuses.count("agrees") >= 10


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
