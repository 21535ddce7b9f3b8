import io
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from benchmarks.conftest import in_own_process
from benchmarks.least_squares import planted
from itercast import Problem, ProxLinear, State
from itercast.reports import write_report
from itercast.validate import check_theory, compare, theory

STUDY = Path(__file__).parents[1] / "reports/step-size.toml"


COMMANDS = {  # each with any that must run before it
    "--help": "",
    "predict": "",
    "simulate": "",
    "compare": "",
    "tune": "",
    "methods": "",
    "compare --spectrum 1": "",
    "compare --link erf": "",
    "tune --link square --method sgd": "",
    "tune data.csv --y y": "",
    "train plan.json": "tune data.csv --y y --save plan.json",
    "fit data.npz": "",
    "apply fit.csv data.npz": "fit data.npz --save fit.csv",
    "check theory.npy 100=small.npy 400=large.npy": "",
    "eigen": "",
    "run step-size.toml": "",
    "report results": "run step-size.toml --out results",
    "verify": "",
}


def write_inputs(folder):
    rng = np.random.default_rng(0)
    X, Z, y, _ = planted(rng, 5000, 30, 30, 0.1)
    np.savez(folder / "data", X=X, Z=Z, y=y)
    pd.DataFrame(X).add_prefix("x").assign(y=y + X.sum(axis=1)).to_csv(folder / "data.csv", index=False)
    np.save(folder / "theory", np.ones(50))
    for name in ("small", "large"):
        np.save(folder / name, rng.normal(1, 0.01, (1000, 50)))
    shutil.copy(STUDY, folder)


@pytest.mark.parametrize("command", COMMANDS)
def bench_cold_and_warm(note, tmp_path, command):
    def run(words, folder, **variables):
        code = f"import sys\nfrom itercast.cli import program\nsys.argv[1:] = {words.split()}\nprogram()"
        return in_own_process(code, cwd=folder, env=os.environ | variables)[0]

    def time(folder):
        folder.mkdir()
        write_inputs(folder)
        if COMMANDS[command]:
            run(COMMANDS[command], folder)
        return run(command, folder, NUMBA_CACHE_DIR=str(tmp_path / "compiled"))

    cold, *warm = (time(tmp_path / name) for name in "abc")
    note(f"`itercast {command}`: first use, and after", f"{cold:.1f} s, {min(warm):.1f} s")


def bench_drawing(race, tmp_path):
    verdict = compare(Problem(200, 0.1), ProxLinear(32, 10), State.from_overlap(0.9), 100, rng=0)

    def plain():
        for panel in verdict.panels:
            ax = Figure(layout="constrained").add_subplot(
                title=panel.title, xlabel=panel.xlabel, yscale="log" if panel.log else "linear"
            )
            for each in panel.series:
                ax.plot(each.x, each.y, label=each.label) if each.low is None else ax.fill_between(
                    each.x, each.low, each.high, label=each.label
                )
            ax.legend()
            ax.figure.savefig(io.BytesIO(), format="svg")

    race("`write_report`, six figures", lambda: write_report(verdict, tmp_path), "the same in plain matplotlib", plain)


def bench_check_theory(race):
    def trial(d, rng):
        return np.sum(rng.standard_normal((10, 20, d)) ** 2, axis=(1, 2)) / (20 * d)

    def check():
        return check_theory(lambda d: np.ones(10), trial, rng=0)

    rng, trials = np.random.default_rng(0), check().settings["trials"]
    race(
        "`check_theory`",
        check,
        "the same trials in a bare loop",
        lambda: [trial(d, rng) for d, count in zip((50, 100, 200), trials, strict=True) for _ in range(count)],
    )


def bench_allocation(note, monkeypatch):
    """Cost is counted, as Σ trials·d², and not timed. The best fixed shares of it are found on other seeds."""
    sizes, curve = np.array([100, 400, 1600]), np.exp(-np.linspace(0, 1, 6))

    def trials(d, rng, count):
        return curve * (1 + 5 / d + 1.5 * rng.standard_normal((count, 6)) / np.sqrt(d))

    def mean_cost(seeds, shares=None):
        with monkeypatch.context() as patch:
            if shares is not None:
                patch.setattr(theory, "allocation", lambda *_: np.array(shares) / sizes**2)
            options = {"batch": 4096, "cost": lambda d: d**2}
            verdicts = [check_theory(lambda d: curve, trials, sizes, rng=seed, **options) for seed in seeds]
        return np.mean([each.settings["trials"] @ sizes**2.0 for each in verdicts])

    grid = [(a, b, 1 - a - b) for a in (0.02, 0.05, 0.1, 0.2, 0.4) for b in (0.02, 0.1, 0.25, 0.4, 0.55)]
    best = min(grid, key=lambda shares: mean_cost(range(1000, 1030), shares))
    ours = mean_cost(range(200))
    note("`check_theory` at a cost of d², over the best fixed allocation", f"{ours / mean_cost(range(200), best):.2f}")
    note("The same, over equal trials at each size", f"{ours / mean_cost(range(200), sizes**2.0):.2f}")
