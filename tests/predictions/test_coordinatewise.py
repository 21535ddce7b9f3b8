"""The theory of Adam, signSGD, clipping and averaging, against exact cases and against runs."""

import math

import numpy as np
import pytest
from scipy.special import gammaln

from itercast import SGD, Adam, IndexModel, Problem, RandomStart, SignSGD, State, Vectors
from itercast.predictions import predict
from itercast.schedules import cosine
from itercast.simulate import Rademacher
from itercast.tune import tune
from itercast.validate import compare

START = State.from_overlap(0.7)


def test_averaged_sgd_on_linear_regression_follows_its_exact_second_moments():
    rng = np.random.default_rng(0)
    eigenvalues, truth = rng.uniform(0.2, 3, 12), rng.standard_normal(12)
    m, rate, kept, sigma = 16, 0.2, 0.8, 0.5
    method = SGD(m, learning_rate=rate, average=kept)
    curve = predict(IndexModel(spectrum=eigenvalues, sigma=sigma), method, Vectors(np.zeros(12), truth), 40).sq_error
    error = both = average = truth**2
    for expected in curve.values:
        assert eigenvalues @ average == pytest.approx(expected, rel=5e-3)  # The law of a batch is binned.
        step = rate * eigenvalues
        error = ((1 - step) ** 2 + step**2 / m) * error + rate * step * (eigenvalues @ error + sigma**2) / m
        both = (1 - step) * both
        average = kept**2 * average + 2 * kept * (1 - kept) * both + (1 - kept) ** 2 * error
        both = kept * both + (1 - kept) * error


@pytest.mark.parametrize("m", [1, 2, 7, 64])
def test_the_first_step_of_sign_sgd_has_the_mean_of_a_chi_variable(m):
    d, rate = 10**6, 1e-6
    alpha = float(predict(IndexModel(d), SignSGD(m, learning_rate=rate), None, 1).alpha[1])
    mean_length = math.sqrt(2) * math.exp(gammaln((m + 1) / 2) - gammaln(m / 2))
    assert alpha == pytest.approx(rate * math.sqrt(2 / math.pi) * mean_length, rel=3e-3)


def test_a_clip_that_never_acts_and_a_huge_eps_leave_plain_sgd():
    problem = Problem(2000, 0.1, spectrum=0.3)
    plain = predict(problem, SGD(64, learning_rate=0.01), START, 200).sq_error
    for method in SGD(64, learning_rate=0.01, clip=1e6), Adam(64, learning_rate=1e4, betas=(0, 0.9), eps=1e6):
        np.testing.assert_allclose(predict(problem, method, START, 200).sq_error, plain, rtol=0.01)


@pytest.mark.parametrize(
    ("problem", "method", "start"),
    [
        (Problem(200, 0.1), Adam(8, learning_rate=2e-3, betas=(0.9, 0.95), weight_decay=0.1), START),
        (IndexModel(200, "relu"), SignSGD(2, learning_rate=cosine(0.012, warmup=5)), START),
        (IndexModel(300, sigma=0.1, spectrum=0.5), SignSGD(16, learning_rate=1e-3, momentum=0.7), RandomStart()),
        (IndexModel(200, loss="logistic"), Adam(16, learning_rate=cosine(0.01, warmup=5), clip=1, average=0.9), None),
        (Problem(200, 0.1, 260), SGD(16, learning_rate=0.03, momentum=0.5, clip=1.0), START),
    ],
    ids=str,
)
def test_runs_agree_and_a_wrong_rate_does_not(problem, method, start, seed):
    verdict = compare(problem, method, start, 150, rng=seed, max_trials=2048)
    assert verdict.status == "agrees"
    wrong = predict(problem, method.with_settings(learning_rate=0.6 * method.learning_rates(150)), start, 150)
    assert compare(problem, method, start, 150, theory=wrong, runs=verdict.runs).status == "disagrees"


@pytest.mark.parametrize(
    ("problem", "start", "cause"),
    [
        (IndexModel(20, "tanh", units=2), START, "several units"),
        (IndexModel(spectrum=np.eye(4) + 0.5), None, "not diagonal"),
        (Problem(20), RandomStart(), "random start beside a saddle"),
        (Problem(20, design=Rademacher()), START, "not normal"),
        (IndexModel(20, n=50), None, "Adam with n"),
    ],
)
def test_what_it_cannot_predict_is_refused_by_name(problem, start, cause):
    with pytest.raises(ValueError, match=cause):
        predict(problem, Adam(4, learning_rate=0.01), start, 5)


def test_sign_sgd_with_a_long_velocity_is_refused():
    with pytest.raises(ValueError, match="more than d/2 samples"):
        predict(IndexModel(200), SignSGD(32, learning_rate=1e-3, momentum=0.9), None, 5)


def test_a_diagonal_matrix_is_its_eigenvalues_and_zero_eigenvalues_change_nothing():
    eigenvalues, truth = np.array([0.5, 3, 0, 1, 2]), np.arange(1.0, 6)
    used = eigenvalues > 0
    cases = (np.diag(eigenvalues), truth), (eigenvalues, truth), (eigenvalues[used], truth[used])
    for method in Adam(4, learning_rate=0.05), SignSGD(4, learning_rate=0.05):
        first, *others = (
            predict(IndexModel(spectrum=spectrum), method, Vectors(0 * own, own), 30).sq_error
            for spectrum, own in cases
        )
        np.testing.assert_allclose(others, [first, first], rtol=1e-9)


def test_extreme_settings_give_a_curve_or_a_divergence():
    solved = predict(IndexModel(50), SGD(50, learning_rate=0.5, clip=0.1), None, 400)
    assert solved.sq_error[-1] < 1e-28
    at_the_truth = predict(Problem(50), Adam(4, learning_rate=1e-3), State(1, 0, 1, 0), 5)
    assert at_the_truth.sq_error.max() < 1e-3
    blown_up = predict(Problem(50), SGD(4, learning_rate=5, average=0.5), START, 100)
    assert blown_up.diverged
    assert np.isinf(blown_up.sq_error[-1])
    assert "exceeds" in blown_up.attrs["notes"]


def test_a_plan_for_adam_beats_its_constant_rates():
    problem = IndexModel(200, sigma=0.3, spectrum=1)
    plan = tune(problem, m=32, steps=400, method=Adam)
    constants = predict(problem, plan.method, None, 400, learning_rate=np.geomspace(1e-4, 0.03, 9))
    assert plan.expected < 0.8 * constants.sq_error[:, -1].min()
