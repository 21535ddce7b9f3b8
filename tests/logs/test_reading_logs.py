"""Each format follows the layout that its library documents, or is written by that library."""

import json

import numpy as np
import pandas as pd
import pytest

from itercast.logs import read_logs
from itercast.schedules import linear

STEPS = np.arange(0, 101, 10)
RATES = np.interp(STEPS, [0, 10, 100], [0, 0.01, 0])
LOSSES = 3 - STEPS / 100
CLEAN = pd.DataFrame({"step": STEPS, "lr": RATES, "val_loss": LOSSES})
ROWS = [*zip(STEPS.tolist(), RATES.tolist(), LOSSES.tolist(), strict=True)]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, lines):
    with open(name, "w", encoding="utf-8") as file:  # noqa: PTH123
        file.write("\n".join(lines))
    return name


def one(*sources, **options):
    (log,) = read_logs(*sources, **options).values()
    return log


def assert_clean(log, loss_name="val_loss"):
    assert (log.loss_name, log.diverged_at) == (loss_name, None)
    np.testing.assert_allclose([log.steps, log.losses], [STEPS, LOSSES], rtol=1e-6)
    np.testing.assert_allclose(np.interp(STEPS, log.rates.steps, log.rates.rates), RATES, rtol=1e-6)


def test_lightning_puts_each_metric_on_a_row_of_its_own():
    lines = ["epoch,lr-AdamW,lr-AdamW-momentum,step,train_loss_step,val_loss"]
    for step, rate, loss in ROWS:
        lines += [f",{rate},0.9,{step},,", f"0,,,{step},{loss + 1},", f"0,,,{step},,{loss}"]
    log = one(write("metrics.csv", lines))
    assert_clean(log)
    assert log.notes == ("The step is 'step', the learning rate is 'lr-AdamW' and the loss is 'val_loss'.",)
    assert one("metrics.csv", loss_column="TRAIN_LOSS_STEP").losses[0] == 4


def test_weights_and_biases_exports_a_file_for_each_chart():
    for file, metric, values in (("loss.csv", "eval/loss", LOSSES), ("rate.csv", "train/learning_rate", RATES)):
        header = ["Step", *(f"{run} - {metric}{end}" for run in ("a-1", "b - 2") for end in ("", "__MIN", "__MAX"))]
        rows = [[step, value, 0, 9, value, 0, 9] for step, value in zip(STEPS, values, strict=True)]
        write(file, [",".join(f'"{cell}"' for cell in row) for row in [header, *rows]])
    logs = read_logs("loss.csv", "rate.csv")
    assert [*logs] == ["a-1", "b - 2"]
    assert_clean(logs["b - 2"], "eval/loss")


def test_the_trainers_step_is_preferred_to_the_count_of_rows():
    history = CLEAN.rename(columns={"step": "train/global_step", "val_loss": "eval/loss"}).assign(_step=range(11))
    assert_clean(one(history), "eval/loss")


def test_hugging_faces_trainer_state_is_found_in_its_latest_checkpoint(tmp_path):
    history = []
    for step, rate, loss in ROWS[1:]:
        history.append({"epoch": step / 50, "grad_norm": 1.0, "learning_rate": rate, "loss": loss + 1, "step": step})
        history.append({"epoch": step / 50, "eval_loss": loss, "eval_runtime": 0.1, "step": step})
    history.append({"epoch": 2.0, "step": 100, "total_flos": 0, "train_loss": 3.5, "train_runtime": 9.0})
    for step, kept in ((90, 18), (100, 21)):
        (tmp_path / f"out/checkpoint-{step}").mkdir(parents=True)
        state = {"global_step": step, "log_history": history[:kept], "max_steps": 100}
        write(f"out/checkpoint-{step}/trainer_state.json", [json.dumps(state, indent=2)])
    log = one("out")
    assert (log.loss_name, log.steps[-1], log.rates.warmup) == ("eval_loss", 100, 10)
    assert "No warm-up was logged" in log.notes[1]
    assert one(history).losses.tolist() == log.losses.tolist()


def test_json_lines_may_nest_and_may_stop_in_the_middle_of_a_line():
    lines = [json.dumps({"iter": step, "lr": rate, "val": {"loss": loss}}) for step, rate, loss in ROWS]
    log = one(write("log.jsonl", [*lines[:3], "", *lines[3:], '{"iter": 11']))
    assert_clean(log, "val/loss")
    assert "Line 13 is unfinished" in log.notes[1]
    with pytest.raises(ValueError, match=r"log\.jsonl: line 2 is not JSON"):
        read_logs(write("log.jsonl", [lines[0], "Killed", *lines[1:]]))


def test_tensorboard_folders_hold_a_run_each():
    pytest.importorskip("tensorboard")
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary import Writer
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    tensors, simple_values = Writer("runs/new"), EventFileWriter("runs/old")  # PyTorch writes the second kind.
    for step, rate, loss in ROWS:
        for tag, value in {"lr": rate, "Loss/train": loss + 1, "Loss/val": loss}.items():
            tensors.add_scalar(tag, value, step)
            simple_values.add_event(Event(step=step, summary=Summary(value=[{"tag": tag, "simple_value": value}])))
    tensors.close()
    simple_values.close()
    logs = read_logs("runs")
    assert [*logs] == ["new", "old"]
    for log in logs.values():
        assert_clean(log, "Loss/val")


def test_a_spreadsheet_has_a_title_and_decimal_commas():
    rows = [f"{step};{rate:.10f};{loss:.2f}".replace(".", ",") for step, rate, loss in ROWS]
    assert_clean(one(write("a.csv", ["My run", "", "Iteration;Learning Rate;Val Loss", *rows])), "Val Loss")


@pytest.mark.parametrize(
    "changed",
    [
        CLEAN[::-1],
        CLEAN.sample(frac=1, random_state=0),
        CLEAN.set_index("step"),
        CLEAN.melt("step", var_name="key"),
        pd.concat([CLEAN[["step", "lr"]], CLEAN[["step", "val_loss"]]]),
        CLEAN.astype(str),
        pd.concat([CLEAN[:8].assign(val_loss=np.where(STEPS[:8] > 40, 9, LOSSES[:8])), CLEAN[5:]]),
    ],
    ids=["descending", "shuffled", "indexed", "long", "stacked", "text", "resumed"],
)
def test_other_arrangements_give_the_same_log(changed):
    assert_clean(one(changed))


def test_several_runs_in_one_table_are_told_apart():
    other = CLEAN.assign(lr=2 * RATES)
    named = pd.concat([CLEAN.assign(run="a"), other.assign(run="b")]).sort_values("step", kind="stable")
    assert {name: log.rates.peak for name, log in read_logs(named).items()} == {"a": 0.01, "b": 0.02}
    assert [log.rates.peak for log in read_logs(pd.concat([CLEAN, other])).values()] == [0.01, 0.02]
    with pytest.raises(ValueError, match="seems to mix runs"):
        read_logs(named.rename(columns={"run": "config"}))
    assert [*read_logs(named.rename(columns={"run": "config"}), run_column="config")] == ["a", "b"]


def test_files_of_one_name_are_named_after_their_folders(tmp_path):
    for folder in ("version_0", "version_1"):
        (tmp_path / folder).mkdir()
        CLEAN.to_csv(f"{folder}/metrics.csv", index=False)
    assert [*read_logs(".")] == ["version_0", "version_1"]


@pytest.mark.parametrize("written", ["nan", "NaN", "inf", ""])
def test_a_divergence_is_noticed_however_it_is_written(written):
    rows = [f"{step},{rate},{loss if step < 60 else written}" for step, rate, loss in ROWS]
    log = one(write("a.csv", ["step,lr,val_loss", *rows]))
    assert (log.diverged_at, log.steps[-1]) == (60, 50)


def test_nan_as_the_mark_for_a_gap_is_no_divergence():
    rows = [f"{step},{rate},{'NaN' if step % 30 else loss}" for step, rate, loss in ROWS]
    log = one(write("a.csv", ["step,lr,val_loss", *rows]))
    assert (log.diverged_at, log.steps.tolist()) == (None, [0, 30, 60, 90])


def test_a_log_without_rates_takes_a_schedule():
    bare = CLEAN.drop(columns="lr")
    with pytest.raises(ValueError, match="--logged-schedule"):
        read_logs(bare)
    assert one({"a": bare}, schedule={"a": "linear(0.01, warmup=10)"}).rates.warmup == 10
    assert one(bare[:6], schedule=linear(0.01, 10), steps=100).rates.rates[-1] == pytest.approx(RATES[5])


def test_a_log_that_starts_late_needs_its_warmup():
    with pytest.raises(ValueError, match="start at step 60"):
        read_logs(CLEAN[6:])
    assert one(CLEAN[6:], warmup=5).rates.warmup == 5


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("missing.csv", {}, "cannot read missing.csv"),
        (".", {}, "holds no CSV"),
        ([], {}, "no logs"),
        (3, {}, "a log is a file"),
        (CLEAN.drop(columns="step"), {}, "named like a step"),
        (CLEAN.drop(columns="val_loss"), {}, "named like a loss"),
        (CLEAN, {"loss_column": "error"}, "no column 'error'"),
        (CLEAN.assign(lr=-RATES), {}, "must lie between 0"),
        (CLEAN.assign(step=STEPS * 1e9), {}, "steps must be numbers"),
    ],
)
def test_bad_input_is_refused_with_its_cause(source, options, message):
    with pytest.raises(ValueError, match=message):
        read_logs(source, **options)
