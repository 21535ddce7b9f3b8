"""Set plans from three short runs against a grid of 12 full runs: `python -m tools.calibrate_networks FOLDER`.

It trains three small networks with PyTorch. The log of every run is kept in the folder, and is not made twice.
"""

import argparse
import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import sem

from examples.tune_from_logs import STEPS, NextByte, train_with_rates
from itercast.logs import fit_logs
from itercast.schedules import cosine, linear, warmup_stable_decay
from itercast.tune import tune
from tools.networks import Classifier, Photograph

WARMUP = 50
SHAPES = warmup_stable_decay, cosine, linear


class Task(NamedTuple):
    network: type
    peaks: tuple  # The grid has all four, and the short runs have the largest three.
    optimizer: dict


TASKS = [
    Task(NextByte, (0.001, 0.003, 0.01, 0.03), {"weight_decay": 0.1}),
    Task(Classifier, (0.01, 0.03, 0.1, 0.3), {"weight_decay": 5e-5, "momentum": 0.9}),
    Task(Photograph, (0.001, 0.003, 0.01, 0.03), {"weight_decay": 0.01}),
]


def log_of(network, rates, seed, folder):
    """Return the log of one run, from the folder if the run has been made before."""
    file = folder / f"{network.__name__}-{hashlib.sha256(rates.tobytes()).hexdigest()[:12]}-{seed}.csv"
    if not file.exists():
        torch.manual_seed(seed)
        train_with_rates(network(), rates).to_csv(file, index=False)
    return pd.read_csv(file)


def short_runs(task, folder):
    schedules = [shape(peak, warmup=WARMUP) for shape, peak in zip(SHAPES, task.peaks[1:], strict=True)]
    return {
        str(schedule): log_of(task.network, schedule.rates(STEPS // 4), seed, folder)
        for seed, schedule in enumerate(schedules)
    }


def last_losses(task, rates, seeds, folder):
    return np.array([log_of(task.network, rates, seed, folder)["val_loss"].iloc[-1] for seed in seeds])


def best_of_grid(task, folder):
    grid = [shape(peak, warmup=WARMUP) for shape in SHAPES for peak in task.peaks]
    losses = [last_losses(task, schedule.rates(STEPS), [seed], folder)[0] for seed, schedule in enumerate(grid, 10)]
    return grid[np.nanargmin(losses)]


def print_continuations(task, model, folder):
    """Continue two of the short runs to twice their length: the first before its decay, and the second after it."""
    for seed, (name, log) in enumerate([*short_runs(task, folder).items()][:2]):
        plan = tune(model, steps=STEPS // 2, resume=log[: len(log) * 3 // 4] if seed == 0 else log)
        (loss,) = last_losses(task, plan.learning_rates, [seed], folder)
        band = "{:.4f} to {:.4f}".format(*plan.band)
        print(f"  {name}, planned from step {plan.steps_done:,}, ends at {loss:.4f}. Its band is {band}.", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=6, help="The number of fresh runs of each schedule.")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    seeds = range(100, 100 + options.seeds)
    for task in TASKS:
        model = fit_logs(short_runs(task, options.folder), **task.optimizer)
        plan = tune(model, steps=STEPS)
        best = best_of_grid(task, options.folder)
        planned = last_losses(task, plan.learning_rates, seeds, options.folder)
        searched = last_losses(task, best.rates(STEPS), seeds, options.folder)
        error = np.hypot(sem(planned), sem(searched))
        print(
            f"{task.network.__name__}: {plan.summary}\n  The plan ends at {planned.mean():.4f} ± {sem(planned):.4f}, "
            f"and the grid's best, {best}, at {searched.mean():.4f} ± {sem(searched):.4f}. "
            f"The difference is {(planned.mean() - searched.mean()) / error:+.1f} standard errors.",
            flush=True,
        )
        print_continuations(task, model, options.folder)


if __name__ == "__main__":
    main()
