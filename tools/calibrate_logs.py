"""Measure the errors, the bands and the checks of fits to real logs: `python -m tools.calibrate_logs FOLDER`.

The folder holds the files that `tools/log_sets.py` names. docs/methods/logs.md says where they come from.
"""

import argparse
import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from itercast.logs import fit_logs, read_logs
from itercast.logs.fitting import span_of
from itercast.logs.rates import RateCurve
from tools.log_sets import SETS, choices, mean_error


def with_halved_decay(log):
    """Return the log with half of its rates from the start of its decay, or None if it has no decay to speak of."""
    steps, rates = log.rates.steps, log.rates.rates
    decay_start = steps[np.flatnonzero(rates >= 0.999 * rates.max())[-1]]
    if decay_start >= log.steps[-3]:
        return None
    knots = np.union1d(steps, [decay_start + 1])
    return replace(log, rates=RateCurve(knots, np.interp(knots, steps, rates) / np.where(knots > decay_start, 2, 1)))


def with_jump(log, rng):
    """Return the log with a tenth of its span added to every loss from a random step on."""
    is_late = log.steps >= max(0.1 * log.rates.length, log.rates.warmup)
    start = np.quantile(log.steps[is_late], rng.uniform(0.2, 0.9))
    return replace(log, losses=log.losses + (log.steps >= start) * 0.1 * span_of(log.losses[is_late]))


def first_half(log):
    """Return the log as it was half way between its first loss and its last."""
    middle = log.steps[len(log.steps) // 2]
    knots = np.append(log.rates.steps[log.rates.steps < middle], middle)
    rates = RateCurve(knots, np.interp(knots, log.rates.steps, log.rates.rates))
    return replace(log, steps=log.steps[log.steps <= middle], losses=log.losses[log.steps <= middle], rates=rates)


def outcomes(model, log, rng):
    """Return whether the band holds the log's last loss, and whether `check` calls it and its faulty copies wrong."""
    curve = model.curve(log.rates)
    low, high = (np.interp(log.steps[-1], curve.steps, edge) for edge in curve.band(0.9))
    copies = {
        "sound runs called wrong": log,
        "the same, half way": first_half(log),
        "doubled rates caught": with_halved_decay(log),
        "jumps caught": with_jump(log, rng),
    }
    checked = {name: model.check(copy).status == "disagrees" for name, copy in copies.items() if copy}
    return {"inside the 90% band": low <= log.losses[-1] <= high, **checked}


def regret(model, logs, steps):
    """Return how far the run of this length that is predicted to end lowest ends above the one that does."""
    runs = [log for log in logs.values() if log.rates.length == steps - 1 or log.rates.length == steps]
    allowed = [log for log in runs if log.rates.peak <= 1.01 * model.largest_peak]
    chosen = min(allowed, key=lambda log: model.curve(log.rates).losses[-1])
    return chosen.losses[-1] - min(log.losses[-1] for log in runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--choices", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-weight-decay", action="store_true", help="Leave the weight decay to be estimated.")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    rng = np.random.default_rng(options.seed)
    errors, rows = defaultdict(list), []
    for each in SETS:
        for number, (fitted, judged) in enumerate(choices(each, options.folder, options.choices, options.seed)):
            model = fit_logs(fitted, weight_decay=None if options.no_weight_decay else each.weight_decay)
            errors[each.file].append(mean_error(each, model.fit, judged))
            if number:
                rows += [{"set": each.file, **outcomes(model, log, rng)} for log in judged]
            elif each.family == "schaipp":
                gap = regret(model, read_logs(options.folder / each.file), 50_000)
                print(f"{each.file}: the best run of 50,000 steps by prediction ends {gap:.4f} above the true best.")
    for file, (named, *others) in errors.items():
        print(f"{file}: mean error {named:.4f} on the named runs, {np.mean(others):.4f} on random choices.")
    table = pd.DataFrame(rows).set_index("set").astype(float)
    shares = table.groupby("set", sort=False).mean()
    shares.loc["mean of the sets"], shares.loc["all runs"] = shares.mean(), table.mean()
    print(shares.round(3).assign(runs=table.index.value_counts()).to_string())
    try:
        print(fit_logs(options.folder / "small_transformer_overfit.csv", weight_decay=0.1))
    except ValueError as error:
        print(f"small_transformer_overfit.csv is refused: {error}")


if __name__ == "__main__":
    main()
