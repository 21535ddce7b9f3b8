"""The sets of real training logs that the calibrations use, and the choices of runs that are fitted in each."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from itercast.logs.reading import read_logs
from itercast.logs.runs import Run
from itercast.logs.screening import has_decay


class LogSet(NamedTuple):
    file: str
    family: str
    weight_decay: float
    named_runs: str  # The runs that published comparisons fit.
    longest_fitted: int  # Random choices are made among the runs of up to this many steps.


SETS = [
    LogSet("luo_25m.csv", "luo", 0.1, "cosine_24000 constant_24000 wsdcon_9", 24_000),
    LogSet("luo_100m.csv", "luo", 0.1, "cosine_24000 constant_24000 wsdcon_9", 24_000),
    LogSet(
        "schaipp_124m.csv.gz", "schaipp", 0.1, "linear0.4_0.0005_15000 cos0.1_0.001_15000 linear0.8_0.002_15000", 25_000
    ),
    LogSet(
        "small_transformer_adamw.csv",
        "small",
        0.1,
        "wsd_0.001_2000 cos_0.003_2000 linear_0.01_2000 wsd_0.03_2000",
        2000,
    ),
    LogSet("small_mlp_sgd.csv", "small", 5e-4, "wsd_0.03_2000 cos_0.1_2000 wsd_0.3_2000", 2000),
]
FAMILIES = "luo", "schaipp", "small"


class Choice(NamedTuple):
    """Some logs to fit, and the other logs of the set on which that fit is judged."""

    fitted: list
    judged: list


def choices(log_set, folder, count, seed):
    """Return the named choice of runs, and then `count` random ones that have a decay and, if possible, two peaks."""
    logs = read_logs(Path(folder, log_set.file))
    named = [logs[name] for name in log_set.named_runs.split()]
    short = [log for log in logs.values() if log.rates.length <= log_set.longest_fitted]
    rng = np.random.default_rng(seed)
    chosen = [named]
    while len(chosen) <= count:
        fitted = [short[i] for i in rng.choice(len(short), len(named), replace=False)]
        peaks = [log.rates.peak for log in fitted]
        decays = any(has_decay(Run.from_log(log)) for log in fitted)
        if decays and (log_set.family == "luo" or max(peaks) > 1.2 * min(peaks)):
            chosen.append(fitted)
    return [Choice(fitted, _judged(log_set, logs.values(), fitted)) for fitted in chosen]


def _judged(log_set, logs, fitted):
    """Return the other runs whose peaks lie in the fitted range. Of the small networks, only the long runs count."""
    peaks = [log.rates.peak for log in fitted]
    others = [log for log in logs if log not in fitted and 0.99 * min(peaks) <= log.rates.peak <= 1.01 * max(peaks)]
    return [log for log in others if log_set.family != "small" or log.rates.length > log_set.longest_fitted]


def mean_error(log_set, fit, judged):
    """Return the mean absolute error: along the whole run for `luo`, as published, and otherwise of the last loss."""
    errors = []
    for log in judged:
        steps = log.steps if log_set.family == "luo" else log.steps[-1:]
        blocks = log.rates.blocks(through=steps)
        predicted = np.interp(steps, blocks.edges, fit.losses(blocks))
        errors.append(np.mean(np.abs(predicted - log.losses[-len(steps) :])))
    return np.mean(errors)
