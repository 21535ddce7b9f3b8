import numpy as np
import pytest

from itercast.validate import check_theory

STEPS = np.arange(6)[:, None]
CURVE = np.hstack([0.7**STEPS, 2 - 0.5**STEPS])


def noisy(gap, scatter=1.0):
    return lambda d, rng: CURVE * (1 + gap(d) * STEPS / 5 + scatter / np.sqrt(d) * rng.standard_normal(CURVE.shape))


@pytest.mark.parametrize("gap", [lambda d: 0, lambda d: 12 / d, lambda d: -12 / d, lambda d: np.expm1(30 / d)])
def test_a_finite_size_gap_is_accepted_and_five_percent_is_not(gap, seed):
    assert check_theory(lambda d: CURVE, noisy(gap), rng=seed).status == "agrees"
    for factor in (0.95, 1.05):
        verdict = check_theory(lambda d, factor=factor: CURVE * [1, factor], noisy(gap), rng=seed, names=["a", "b"])
        assert (verdict.status, verdict.departure.quantity) == ("disagrees", "b")


def test_a_gap_that_shrinks_slowly_is_not_called_wrong(seed):
    assert (
        check_theory(lambda d: CURVE, noisy(lambda d: 1.5 / np.sqrt(d)), rng=seed, max_trials=2048).status
        != "disagrees"
    )


def test_a_quantity_that_should_be_zero_is_judged_against_its_scatter(seed):
    def trial(d, rng):
        return rng.standard_normal(3) / np.sqrt(d)

    assert check_theory(lambda d: np.zeros(3), trial, rng=seed).status == "agrees"
    assert check_theory(lambda d: np.full(3, 0.05), trial, rng=seed).status == "disagrees"


@pytest.mark.parametrize(
    "trial",
    [
        pytest.param(lambda d, rng: CURVE, id="no variance"),
        pytest.param(lambda d, rng: CURVE * (1 + 0.1 * rng.standard_cauchy()), id="no mean"),
        pytest.param(lambda d, rng: CURVE * (1 + 0.01 * rng.pareto(0.9)), id="an infinite mean"),
        pytest.param(lambda d, rng: CURVE * [rng.normal(1, 0.01), 1 + 500 * (rng.random() < 1e-3)], id="a rare jump"),
        pytest.param(lambda d, rng: CURVE * (np.inf if rng.random() < 0.05 else rng.normal(1, 0.01)), id="divergence"),
    ],
)
def test_no_false_agreement(trial, seed):
    assert check_theory(lambda d: CURVE, trial, rng=seed, max_trials=4096).status != "agrees"


@pytest.mark.parametrize(
    ("trial", "message"),
    [
        (lambda d, rng: CURVE[1:], r"trial 0 at size 50 returned shape \(5, 2\), but it must be \(6, 2\)"),
        (lambda d, rng: CURVE * (np.nan if d == 100 else 1), "trial 0 at size 100 returned NaN at step 0"),
        (lambda d, rng: 1 / 0, "trial 0 at size 50 raised ZeroDivisionError"),
        (lambda d, rng: None, "trial 0 at size 50 must return an array of real numbers"),
    ],
)
def test_a_broken_trial_is_named(trial, message):
    with pytest.raises(ValueError, match=message):
        check_theory(lambda d: CURVE, trial)


def test_one_size_cannot_show_a_shrinking_gap():
    with pytest.raises(ValueError, match="sizes must span"):
        check_theory(lambda d: CURVE, noisy(lambda d: 0), sizes=[100])


def test_closures_run_in_other_processes_with_the_same_numbers():
    one, two = (check_theory(lambda d: CURVE, noisy(lambda d: 3 / d), rng=3, workers=n).to_dict() for n in (1, 2))
    assert one == two


def test_a_wide_curve_is_judged_at_its_small_end_too(seed):
    curve = np.exp(np.arange(41.0))
    off = np.where(np.arange(41) < 6, 10, 1)
    assert (
        check_theory(lambda d: curve, lambda d, rng: off * curve * rng.normal(1, 0.01, 41), rng=seed).status
        == "disagrees"
    )


@pytest.mark.parametrize(
    ("mean", "never"), [(lambda d: 1.05 - 0.8 / np.sqrt(d), "agrees"), (lambda d: 1 + 3 * d ** (-2 / 3), "disagrees")]
)
def test_a_gap_that_is_not_one_over_d_does_not_mislead(mean, never, seed):
    assert (
        check_theory(lambda d: np.ones(4), lambda d, rng: rng.normal(mean(d), 0.3 / np.sqrt(d), 4), rng=seed).status
        != never
    )
