import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest

from itercast.logs import example_logs, fit_logs
from itercast.schedules import constant, cosine, linear, parse_schedule, warmup_stable_decay
from itercast.tune import Plan, read_plan, tune


def test_a_plan_does_as_well_as_the_best_of_a_grid(model, train):
    plan = tune(model, steps=4000)
    grid = [shape(peak, 20) for shape in (cosine, linear, warmup_stable_decay) for peak in (0.1, 0.2, 0.4, 0.8)]
    planned, *others = (
        train(rates)["val_loss"].iloc[-1] for rates in [plan.learning_rates, *(each.rates(4000) for each in grid)]
    )
    assert isinstance(plan, Plan)
    assert (plan.evidence, len(plan.learning_rates)) == ("logs", 4000)
    assert planned < min(others) + 1e-3
    assert plan.band[0] < planned < plan.band[1]


def test_a_plan_keeps_the_warmup_then_never_rises_and_promises_its_own_prediction(network_model):
    plan = tune(network_model, steps=4000)
    rates = plan.learning_rates
    assert (np.argmax(rates), rates.max()) == (50, plan.peak)
    assert (np.diff(rates[50:]) <= 0).all()
    assert network_model.predict(rates)["loss"][-1] == pytest.approx(plan.expected, abs=1e-4)
    for row in plan.table[1:]:
        typed = network_model.predict(parse_schedule(row["schedule"]), 4000)["loss"][-1]
        assert plan.expected <= typed == pytest.approx(row["val_loss"])
    assert str(plan.nearest) == min(plan.table[1:], key=lambda row: row["val_loss"])["schedule"]


def test_a_plan_at_the_edge_names_the_run_to_make_next(train):
    timid = fit_logs([train(linear(peak, 20).rates(1000)) for peak in (0.01, 0.03)], weight_decay=0)
    plan = tune(timid, steps=2000)
    assert plan.learning_rates.max() == pytest.approx(0.03)
    assert "The run to make next is linear(0.09, warmup=20) for 1,000 steps." in str(plan)


def test_a_target_gives_the_fewest_steps(network_model):
    plan = tune(network_model, target=1.9)
    assert plan.expected <= 1.9 < tune(network_model, steps=int(0.99 * plan.steps)).expected
    assert tune(network_model, target=2, probability=0.95).band[1] == pytest.approx(2, abs=1e-3)
    with pytest.raises(ValueError, match=r"no run of up to .* The lowest is"):
        tune(network_model, target=1.0)


def test_a_run_under_way_is_cooled_down_or_warmed_up_again(model, train, short_runs):
    so_far = constant(0.4, 20).rates(1500)
    log = train(so_far)[:-1]
    plan = tune(model, steps=1800, resume=log)
    assert (plan.steps_done, len(plan.fitted.runs)) == (1470, 4)
    np.testing.assert_allclose(plan.learning_rates[30:1470], 0.4)
    assert plan.learning_rates[-1] < 0.04
    assert train(plan.learning_rates)["val_loss"].iloc[-1] == pytest.approx(plan.expected, abs=4e-3)

    longer = tune(model, steps=3000, resume=short_runs["cosine"])
    assert (longer.learning_rates[1000], np.argmax(longer.learning_rates[1000:])) == (0, 20)
    assert longer.expected < short_runs["cosine"]["val_loss"].iloc[-1]
    with pytest.raises(ValueError, match="already taken 1,470"):
        tune(model, steps=300, resume=log)


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "give the steps"), ({"steps": 10, "m": 8}, "m does not apply"), ({"steps": 9, "schedule": "x"}, "unknown")],
)
def test_a_request_that_logs_cannot_serve_is_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        tune(model, **options)


def test_a_saved_plan_drives_pytorch_through_a_checkpoint(network_model, tmp_path):
    torch = pytest.importorskip("torch")
    plan = tune(network_model, steps=200, schedule="cosine")
    plan.to_json(tmp_path / "plan.json")

    def set_up(source):
        groups = [{"params": [torch.zeros(1, requires_grad=True)], "lr": rate} for rate in (1.0, 0.1)]
        optimizer = torch.optim.SGD(groups)
        return optimizer, source.scheduler(optimizer)

    optimizer, scheduler = set_up(plan)
    seen = []
    for step in range(200):
        if step == 120:
            torch.save([optimizer.state_dict(), scheduler.state_dict()], checkpoint := io.BytesIO())
            optimizer, scheduler = set_up(read_plan(tmp_path / "plan.json"))
            for part, state in zip([optimizer, scheduler], torch.load(io.BytesIO(checkpoint.getvalue())), strict=True):
                part.load_state_dict(state)
        seen.append([group["lr"] for group in optimizer.param_groups])
        optimizer.step()
        scheduler.step()
    np.testing.assert_allclose(seen, np.outer(plan.nearest.rates(200), [1, 0.1]))


@pytest.fixture
def files(itercast):
    shutil.copytree(example_logs(), "logs")
    return [f"logs/{name}.csv" for name in ("cosine", "linear", "wsd")]


def test_the_commands_fit_plan_predict_and_check(itercast, files, network_model, tmp_path):
    saving = "--save", "plan.json", "--save-model", "model.json", "--csv", "rates.csv", "--out", "page"
    done = itercast("tune", "--logs", *files, "--weight-decay", 0.1, "--steps", 4000, "--json", *saving)
    expected = json.loads(done.stdout)["expected"]
    assert expected == tune(network_model, steps=4000).expected
    assert pd.read_csv("rates.csv")["loss_after"].iloc[-1] == pytest.approx(expected)
    assert "linear, left out" in (tmp_path / "page/index.html").read_text(encoding="utf-8")

    done = itercast("predict", "--model", "model.json", "--plan", "plan.json", "--json")
    assert json.loads(done.stdout)["table"][-1]["loss"] == pytest.approx(expected, abs=1e-4)

    run = pd.read_csv(files[0])
    run.assign(val_loss=run["val_loss"] + 0.1 * (run["step"] >= 600)).to_csv("broken.csv")
    assert itercast("compare", "--logs", *files).returncode == 0
    done = itercast("compare", "--model", "model.json", "--runs", "broken.csv")
    assert (done.returncode, "at step 600" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tune --logs logs --steps 100 --sigma 1", "--sigma does not apply"),
        ("tune --loss-column x", "--loss-column needs --logs"),
        ("tune --logs logs --steps 100 --csv logs/wsd.csv", "would destroy"),
        ("predict --logs logs --steps 100", "give one run to predict"),
        ("compare --logs logs", "give the log of the run to check"),
    ],
)
def test_a_command_refuses_bad_options(itercast, files, words, message):
    done = itercast(*words.split())
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
