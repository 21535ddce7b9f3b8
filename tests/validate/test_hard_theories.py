"""Theories near thresholds, far below the scatter, or run with trials that are not independent."""

import re

import numpy as np
import pytest

from examples import gallery
from itercast.validate import check_theory, theory
from tools.calibrate_gallery import verdict_on

QUICK = gallery.spiked_wigner, gallery.double_descent, gallery.online_sgd


@pytest.mark.parametrize("entry", gallery.GALLERY, ids=lambda entry: entry.__name__)
def test_each_theory_of_the_gallery_runs_and_is_not_called_wrong(entry, seed):
    assert check_theory(**entry(), max_trials=64, rng=seed).status != "disagrees"


@pytest.mark.parametrize("entry", QUICK, ids=lambda entry: entry.__name__)
def test_away_from_a_threshold_it_agrees_and_a_slip_is_caught(entry, seed):
    assert check_theory(**entry(), rng=seed).status == "agrees"
    assert verdict_on(entry, "slip", seed).status == "disagrees"


@pytest.mark.parametrize(
    "arguments",
    [
        gallery.spiked_wigner(1.0),
        gallery.spiked_wigner(1.1),
        gallery.streaming_pca(start=1e-4),
        gallery.streaming_pca(2.2, 3.5, 0.02),
    ],
    ids=["at the threshold", "just above it", "a tiny start", "a gap that changes sign"],
)
def test_a_right_theory_does_not_disagree_before_its_gap_has_settled(arguments, seed):
    assert check_theory(**arguments, max_trials=8192, rng=seed).status != "disagrees"


def test_with_no_power_it_is_inconclusive_and_says_what_would_give_some(seed):
    verdict = check_theory(lambda d: [1e-4], lambda d, rng: [4e-4 + rng.normal() / np.sqrt(d)], rng=seed)
    assert verdict.status == "inconclusive"
    assert "no power" in verdict.summary
    assert "a size of about" in verdict.summary


def test_an_agreement_must_cover_every_point(seed):
    curve = np.array([1, 1, 1, 1e-4, 1e-4])
    verdict = check_theory(lambda d: curve, lambda d, rng: curve + rng.normal(0, 0.3, 5) / np.sqrt(d), rng=seed)
    assert verdict.status == "inconclusive"
    assert "no power to test 2 of the 5 points" in verdict.summary


@pytest.mark.parametrize(
    ("factor", "status"), [(1, "agrees"), (0.1, "disagrees"), (10, "disagrees"), (0.9, "disagrees")]
)
def test_a_mean_is_judged_where_runs_scatter_by_their_own_size_at_every_d(factor, status, seed):
    curve = np.geomspace(1, 0.1, 6)
    claimed = curve * np.where(np.arange(6) >= 4, factor, 1)
    options = {"batch": 4096, "rng": seed}
    verdict = check_theory(lambda d: claimed, lambda d, rng, n: curve * rng.exponential(size=(n, 6)), **options)
    assert (verdict.status, verdict.judged) == (status, ("quantity 0",))


def test_only_cheap_trials_go_beyond_the_usual_budget(seed, monkeypatch):
    monkeypatch.setattr(theory, "_EXTENDED_SECONDS", 1e-6)
    verdict = check_theory(lambda d: [1.0], lambda d, rng, n: rng.exponential(size=n), batch=4096, rng=seed)
    assert (verdict.status, sum(verdict.settings["trials"])) == ("inconclusive", pytest.approx(3 * 2**14, abs=3))
    assert verdict.trials_needed > verdict.trials


def test_a_disagreement_that_a_slower_law_would_undo_names_the_exponent(seed):
    def check(mean, **options):
        return check_theory(lambda d: [1.0], lambda d, rng: [rng.normal(mean(d), 0.2 / d**0.5)], rng=seed, **options)

    verdict = check(lambda d: 1 + 0.5 * d**-0.15)
    exponent = float(re.search(r"exponent=(0\.\d+)", str(verdict))[1])
    assert (verdict.status, exponent) == ("disagrees", pytest.approx(0.15, abs=0.04))
    assert check(lambda d: 1 + 0.5 * d**-0.15, exponent=0.15).status == "agrees"
    assert "exponent=" not in str(check(lambda d: 1.2))


def test_twice_the_prediction_reads_as_a_hundred_percent(seed):
    verdict = check_theory(lambda d: [1.0], lambda d, rng: [rng.normal(2, 0.01 / np.sqrt(d))], rng=seed)
    assert "+100%" in verdict.summary
    assert verdict.departure.size == pytest.approx(1, abs=0.005)


def test_trials_drawn_from_a_stored_set_are_not_independent(seed):
    stored = np.random.default_rng(seed).normal(1, 0.05, (10, 3))
    verdict = check_theory(lambda d: np.ones(3), lambda d, rng: stored[rng.integers(10)], rng=seed)
    assert (verdict.status, "exact copies" in verdict.summary) == ("inconclusive", True)


def test_a_generator_that_each_worker_copies_is_noticed(seed):
    own = np.random.default_rng(seed)
    verdict = check_theory(lambda d: np.ones(3), lambda d, rng: own.normal(1, 0.05, 3), rng=seed, workers=2)
    assert (verdict.status, "exact copies" in verdict.summary) == ("inconclusive", True)
