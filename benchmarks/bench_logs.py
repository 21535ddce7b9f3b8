import json

import numpy as np
import pandas as pd
import pytest

from benchmarks.conftest import seconds
from itercast.logs import example_logs, fit_logs, read_logs
from itercast.tune import tune

ROWS = 10**6


def long_log(rows=ROWS):
    rng = np.random.default_rng(0)
    step = np.arange(rows)
    rate = 1e-3 * np.minimum(step / 1000, 1 - step / rows)
    return pd.DataFrame({"step": step, "lr": rate, "loss": 2 + (1 + step) ** -0.2 + 0.01 * rng.standard_normal(rows)})


LAYOUTS = {
    "three columns": lambda log: log,
    "a validation loss on every 100th row": lambda log: log.assign(val_loss=log["loss"][::100]),
    "four named runs": lambda log: log.assign(run=[*"abcd"] * (ROWS // 4), step=log["step"] // 4).sort_values(
        "run", kind="stable"
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def bench_reading_csv(race, one_core, tmp_path, layout):
    file = tmp_path / "log.csv"
    LAYOUTS[layout](long_log()).to_csv(file, index=False)
    race(f"`read_logs`, CSV of 10⁶ rows, {layout}", lambda: read_logs(file), "`read_csv`", lambda: pd.read_csv(file))


def bench_reading_json_lines(race, one_core, tmp_path):
    file = tmp_path / "log.jsonl"
    file.write_text("\n".join(map(json.dumps, long_log().to_dict("records"))))
    theirs = "`read_json`", lambda: pd.read_json(file, lines=True)
    race("`read_logs`, JSON lines of 10⁶ rows", lambda: read_logs(file), *theirs, rounds=2)


@pytest.mark.parametrize("stretch", [1, 2500])
def bench_fit_and_plan(note, stretch):
    """The example's logs are stretched, and filled in to a row for each step up to 10⁶ rows."""
    frames = []
    for file in example_logs().glob("*.csv"):
        log = pd.read_csv(file)
        step = np.linspace(0, 1000, min(1000 * stretch, ROWS) + 1)
        frame = pd.DataFrame({name: np.interp(step, log["step"], log[name]) for name in log})
        frames.append(frame.assign(step=(stretch * step).round()))
    logs = read_logs(frames)

    def fit_and_plan():
        return tune(fit_logs(logs), steps=4000 * stretch).learning_rates

    fit_and_plan()
    least = min(seconds(fit_and_plan) for _ in range(3))
    note(
        f"`fit_logs` on three logs of {len(frames[0]) - 1:,} rows, and `tune` for {4000 * stretch:,} steps",
        f"{least:.2f} s",
    )
