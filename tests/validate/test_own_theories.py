"""Verdicts on a user's theory, of a problem that has no `sq_error`."""

import numpy as np
import pytest

from itercast import SGD
from itercast.predictions import predict
from itercast.reports import plot, write_report
from itercast.simulate import simulate
from itercast.validate import check_runs, compare
from tests.own_problem import Regression


def verdict_on(slip, seed, **options):
    return compare(Regression(20, slip=slip), SGD(10, learning_rate=0.2), None, 8, rng=seed, **options)


def test_an_agreement_lists_what_it_judged(seed, tmp_path):
    verdict = verdict_on("", seed)
    assert (verdict.status, verdict.judged) == ("agrees", ("risk", "overlap", "halves[0]", "halves[1]"))
    assert "in risk, overlap, halves," in verdict.summary
    assert "excess risk" in write_report(verdict, tmp_path).read_text()
    partial = verdict_on("risk only", seed)
    assert (partial.judged, "Not judged" in str(partial), "overlap, halves." in str(partial)) == (("risk",), True, True)


@pytest.mark.parametrize(("slip", "quantity"), [("sign", "overlap"), ("entry", "halves[1]")])
def test_a_small_overlap_of_the_wrong_sign_and_one_wrong_entry_disagree(slip, quantity, seed):
    verdict = verdict_on(slip, seed)
    assert (verdict.status, verdict.departure.quantity) == ("disagrees", quantity)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ("spelling", "RegressionTheory gives 'overlpa'.*did you mean 'overlap'"),
        ("NaN overlap", "RegressionTheory's overlap is NaN at step 0"),
        ("NaN risk", "RegressionTheory's risk is NaN or infinite at step 3"),
    ],
)
def test_a_malformed_theory_is_blamed_and_not_the_trials(slip, message):
    with pytest.raises(ValueError, match=message):
        verdict_on(slip, 0)


def test_stored_runs_are_judged_in_every_entry_and_a_misspelt_name_is_refused(seed):
    settings = {d: (Regression(d), SGD(d // 2, 5), None, 4) for d in (10, 40)}
    runs = {d: simulate(*setting, trials=200, rng=seed) for d, setting in settings.items()}
    assert "halves[1]" in compare(*settings[40], runs=runs[40]).judged
    assert "halves[1]" in check_runs(lambda d: predict(*settings[d]), runs).judged
    with pytest.raises(ValueError, match="the theory has 'overlaps' and the runs have 'overlap'"):
        check_runs(lambda d: predict(*settings[d]).rename(overlap="overlaps"), runs)


def test_a_theory_that_holds_only_in_the_limit_agrees_with_sizes(seed):
    def verdict(slip, **options):
        return compare(Regression(4, slip=slip), SGD(2, learning_rate=0.3), None, 6, rng=seed, **options)

    assert verdict("large d").status == "disagrees"
    assert "finite-size effect" in verdict("large d").summary
    in_the_limit = verdict("large d", sizes=[16, 32, 64])
    assert (in_the_limit.status, in_the_limit.settings["method"]["m"]) == ("agrees", 32)
    assert verdict("noise", sizes=[16, 32, 64]).status == "disagrees"


def test_a_batch_of_one_sample_takes_more_and_shorter_steps_at_a_larger_size(seed):
    setting = Regression(8, slip="large d"), SGD(1, learning_rate=0.05), None, 4
    verdict = compare(*setting, sizes=[8, 32], rng=seed, max_trials=256)
    assert (verdict.settings["steps"], verdict.settings["method"]["lam"]) == (16, pytest.approx(80))
    assert verdict.status != "disagrees"
    own = compare(*setting, sizes={8: {}, 32: {"m": 4}}, rng=seed, max_trials=32)
    assert (own.settings["steps"], own.settings["method"]["m"]) == (4, 4)


def test_its_curves_are_plotted_by_its_own_objective_and_an_array_entry_by_entry():
    from matplotlib.figure import Figure

    setting = Regression(20), SGD(10, 5), None, 8
    curves = [simulate(*setting, trials=8, rng=0), predict(*setting)]
    assert plot(curves, Figure().add_subplot()).get_ylabel() == "excess risk"
    ax = plot(curves, Figure().add_subplot(), panel="halves")
    assert [text.get_text() for text in ax.get_legend().get_texts()][:2] == ["halves[0]", "halves[1]"]
    np.testing.assert_allclose(ax.lines[3].get_ydata(), curves[1].halves[:, 1])
