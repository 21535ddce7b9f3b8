import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from itercast.logs import fit_logs, read_model
from itercast.logs.constants import PRIORS
from itercast.logs.rates import rate_curve
from itercast.logs.recursion import CURVATURES, Parameters, loss_curves
from itercast.schedules import constant, cosine, linear, warmup_stable_decay
from itercast.tune import tune

LONG = warmup_stable_decay(0.5, 20, decay=0.4).rates(3000)


def test_without_its_extensions_the_recursion_is_that_of_sgd_with_additive_noise():
    plain = Parameters(0, 0, 0, 0, 1, -99, 0, 1, 0, 0, -99, -99, 1, -99)
    rates, width = linear(1.0).rates(100_000), 1e-5
    noises = np.zeros(len(CURVATURES))
    for rate in rates:
        noises += CURVATURES * rate * width * (rate - noises)
    expected = 1 / (1 + rates.sum() * width) + noises.mean()
    assert loss_curves(np.array([plain], float), rates, np.full(len(rates), width))[0, -1] == pytest.approx(
        expected, 1e-4
    )


@pytest.mark.parametrize("rates", [cosine(2.0, 500).rates(20_000), np.repeat([1, 0.1, 0, 0.5, 0.05], 4000)])
def test_a_few_hundred_blocks_stand_for_every_step(rates):
    parameters = np.transpose(PRIORS)[:1]
    blocks = rate_curve(rates, None).blocks()
    exact = loss_curves(parameters, rates, np.full(len(rates), 1e-4))[0, -1]
    assert len(blocks.rates) < 300
    assert loss_curves(parameters, blocks.rates, np.diff(blocks.edges) * 1e-4)[0, -1] == pytest.approx(exact, abs=1e-3)


def test_short_runs_predict_a_longer_one_of_another_schedule(model, train, seed):
    run = train(LONG, seed)[5:]
    predicted = model.predict(LONG).sel(step=run["step"].values)
    # The priors expect the weights' norm to matter, which it does not here, so the middle of the run is less accurate.
    assert np.abs(predicted["loss"] - run["val_loss"].values).mean() < 0.05 * model.fit.units.span
    assert predicted["loss_low"][-1] < run["val_loss"].iloc[-1] < predicted["loss_high"][-1]
    assert predicted["loss_high"][-1] - predicted["loss_low"][-1] < 0.04


def test_a_schedule_its_text_and_its_rates_give_one_prediction(model):
    schedule = cosine(0.3, warmup=20)
    curves = [model.predict(each, 2000)["loss"] for each in (schedule, str(schedule), schedule.rates(2000))]
    assert curves[0].sizes["step"] == 2001
    np.testing.assert_allclose(curves[1:], [curves[0]] * 2, rtol=1e-6)


def test_the_units_of_a_log_do_not_matter(model, short_runs):
    scaled = [run * [1000, 1e-3, 50] for run in short_runs.values()]
    loss = fit_logs(scaled, weight_decay=0).predict(linear(4e-4, 20_000), 2_000_000, band=None)["loss"].values[-1]
    assert loss / 50 == pytest.approx(model.predict(linear(0.4, 20), 2000)["loss"].values[-1], abs=5e-4)


def test_a_prediction_says_when_it_leaves_the_measured_range(model):
    assert model.predict(linear(0.8, 20), 4000).attrs["notes"] == ""
    assert "10.0 times as long" in model.predict(linear(0.8, 20), 10_000).attrs["notes"]
    assert "nothing of instability" in model.predict(linear(2, 20), 1000).attrs["notes"]


def test_a_sound_run_agrees_also_while_it_is_under_way(model, train, seed):
    run = train(LONG, seed)
    run.loc[20, "val_loss"] += 0.5  # A spike that passes is no fault.
    assert model.check(run)
    assert model.check(run[:15])
    assert model.check(run[:4]).status == "inconclusive"


def test_a_check_finds_each_fault_and_its_step(model, train, seed):
    run = train(LONG, seed)
    late = run["step"] >= 1200
    doubled = train(np.where(np.arange(3000) > 1800, 2, 1) * LONG, seed, stated=LONG)
    gentle = linear(0.3, 20).rates(2000)
    faults = {
        "jumps up": (run.assign(val_loss=run["val_loss"] + 0.01 * late), 1200),
        "diverged": (run.assign(val_loss=run["val_loss"].mask(late, np.inf)), 1200),
        "step": (doubled, 1800),  # So sudden a doubling may as well be called a jump.
        "twice": (train(2 * gentle, seed, stated=gentle), 0),
        "above its prediction": (run.assign(val_loss=run["val_loss"] + 1), 120),
    }
    for words, (log, step) in faults.items():
        verdict = model.check(log)
        assert (verdict.status, words in verdict.summary) == ("disagrees", True), verdict
        assert verdict.departure.step == pytest.approx(step, abs=130)


def test_a_spike_is_set_aside_and_named(model, short_runs):
    spiked = short_runs["cosine"].copy()
    spiked.loc[30, "val_loss"] += 1
    other = fit_logs(short_runs | {"cosine": spiked}, weight_decay=0)
    assert any("cosine" in note and "step 600" in note for note in other.notes)
    assert other.predict(LONG)["loss"].values[-1] == pytest.approx(model.predict(LONG)["loss"].values[-1], abs=1e-3)


@pytest.mark.parametrize("ending", [np.inf, 9.0])
def test_a_diverged_run_caps_the_peak(short_runs, train, ending):
    failed = train(linear(0.6, 20).rates(1000))
    failed.loc[25:, "val_loss"] = ending
    capped = fit_logs(short_runs | {"failed": failed})
    assert ([run.name for run in capped.runs], capped.largest_peak) == ([*short_runs], 0.4)
    assert "failed diverged" in str(capped)


def test_nothing_is_predicted_past_overfitting(short_runs, train):
    long = train(linear(0.4, 20).rates(4000))
    long["val_loss"] += 4e-5 * np.maximum(long["step"] - 2000, 0)
    cut = fit_logs(short_runs | {"long": long})
    assert "long overfits" in str(cut)
    assert cut.overfits_after == pytest.approx(2000, abs=200)
    for ask in (lambda: cut.predict(LONG), lambda: tune(cut, steps=3000), lambda: tune(cut, target=2.0)):
        with pytest.raises(ValueError, match="overfitting"):
            ask()


def test_logs_that_cannot_support_an_answer_are_refused(short_runs, train):
    cosine_run = short_runs["cosine"]
    refused = {
        r"no log has a decay.*linear\(0.4, warmup=20\)": [train(constant(0.4, 20).rates(1000))],
        "too few points": [cosine_run[::8]],
        "does not fall": [cosine_run.assign(val_loss=2.0)],
        "one model.*Without odd,": short_runs | {"odd": cosine_run.assign(val_loss=cosine_run["val_loss"] + 0.2)},
        "gives a validation loss": [cosine_run, cosine_run.rename(columns={"val_loss": "loss"})],
    }
    for message, logs in refused.items():
        with pytest.raises(ValueError, match=message):
            fit_logs(logs)


def test_momentum_strengthens_a_weight_decay(short_runs):
    with_momentum = fit_logs(short_runs, weight_decay=1e-4, momentum=0.9)
    assert with_momentum.fit.parameters == pytest.approx(
        fit_logs(short_runs, weight_decay=1e-3).fit.parameters, abs=1e-3
    )


def test_each_log_is_predicted_without_itself(model, short_runs):
    row = model.left_out.table[0]
    others = fit_logs([short_runs["cosine"], short_runs["linear"]], weight_decay=0)
    assert row["log"] == "wsd"
    assert row["predicted"] == pytest.approx(
        others.predict(warmup_stable_decay(0.2, 20), 1000)["loss"].values[-1], abs=1e-3
    )


def test_a_saved_model_gives_the_same_answers(model, short_runs, tmp_path):
    model.to_json(tmp_path / "model.json")
    saved = read_model(tmp_path / "model.json")
    assert saved.predict(LONG).identical(model.predict(LONG))
    assert (str(saved), str(saved.check(short_runs["wsd"]))) == (str(model), str(model.check(short_runs["wsd"])))
    stored = json.loads((tmp_path / "model.json").read_text())
    for damaged in ([], stored | {"format": 99}, stored | {"fit": stored["fit"] | {"parameters": [1]}}):
        (tmp_path / "model.json").write_text(json.dumps(damaged))
        with pytest.raises(ValueError, match=r"cannot read .*model\.json"):
            read_model(tmp_path / "model.json")


@st.composite
def odd_logs(draw):
    """Draw a log whose loss mostly falls, at any scale, with some cells and rows that may hold anything."""
    count = draw(st.integers(1, 60))
    steps = np.arange(count) * draw(st.sampled_from([1, 7, 1000])) + draw(st.sampled_from([0, 1, 50]))
    shape = draw(st.sampled_from([np.linspace(1, 0, count), np.ones(count), np.arange(count) % 3 / 2]))
    losses = draw(st.sampled_from([1e-9, 1, 1e9])) * (draw(st.floats(-2, 2)) + (1 + np.arange(count)) ** -0.5)
    cells = np.column_stack([steps, draw(st.sampled_from([0, 1e-8, 1e-3, 10])) * shape, losses])
    for _ in range(draw(st.integers(0, 3))):
        cells[draw(st.integers(0, count - 1)), draw(st.integers(0, 2))] = draw(st.floats() | st.integers(0, 100))
    return pd.DataFrame(cells, columns=["step", "lr", "val_loss"])


@settings(max_examples=40)
@given(st.lists(odd_logs(), min_size=1, max_size=3), odd_logs(), st.integers(1, 20_000))
def test_any_logs_give_finite_answers_or_a_refusal(logs, other, steps):
    def is_ours(error):
        return "itercast" in Path(error.tb_frame.f_code.co_filename).parts and not error.tb_next

    try:
        model = fit_logs(logs)
        model.check(other)
        plan = tune(model, steps=steps)
    except ValueError as error:
        last = error.__traceback__
        while last.tb_next:
            last = last.tb_next
        assert is_ours(last), error  # noqa: PT017 (NumPy's own ValueError would be a crash)
        return
    assert np.isfinite([plan.expected, *plan.band, *plan.learning_rates]).all()
    assert np.isfinite(plan.prediction.to_array()).all()
    assert 0 <= plan.learning_rates.min() <= plan.learning_rates.max() <= model.largest_peak * (1 + 1e-12)
