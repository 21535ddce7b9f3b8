"""Test the built-in theories on random settings in the safe range: `python -m tools.calibrate_theories`.

Each setting draws a problem, its options, a method, a schedule and a start. `compare` judges the theory against
simulated runs, and the same runs measure how many lie in the predicted 90% band.
"""

import argparse
import time
import traceback
from collections import Counter
from typing import NamedTuple

import numpy as np

from itercast import SGD, AltMin, DataProblem, IndexModel, Problem, ProxLinear, RandomStart, Setting, State, Vectors
from itercast.model import checked_setting
from itercast.predictions import predict
from itercast.simulate.runs import seconds_per_trial
from itercast.validate import compare

TRIALS = 1024
SECONDS = 0.3  # The number of steps is cut until the trials of one setting should take no longer than this.
LINKS = "identity", "square", "erf", "tanh", "relu", "u + sin(2*u)/3", "max(u, u/5)"
LOSSES = "squared", "squared", "huber", "absolute", "logistic"


class Outcome(NamedTuple):
    """What one setting gave."""

    status: str  # This is a verdict's status, "refused" or "error".
    message: str = ""
    margin_used: float = np.nan  # This is the largest measured gap, as a share of its margin.
    coverage: tuple[float, ...] = ()  # These are the shares of runs in the band, midway and at the last step.


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_spectrum(rng, d):
    spikes = np.r_[np.full(3, d / 20), np.ones(d - 3)]
    return pick(rng, None, None, None, None, 0.5, 1.0, 1.0, 2.0, spikes, 0.92 ** np.arange(d))


def random_sensing(rng):
    d = int(log_uniform(rng, 50, 500))
    options = {"sigma": pick(rng, 0, 0.01, 0.1, 0.5), "spectrum": random_spectrum(rng, d)}
    options |= pick(rng, {}, {}, {}, {"d_tilde": int(d * rng.uniform(0.5, 2))}, {"spectrum_tilde": 0.5})
    options |= pick(rng, {}, {}, {}, {"rank": int(rng.integers(2, 5))}, {"iterate_rank": 2})
    return Problem(d, **options)


def random_index_model(rng):
    d = int(log_uniform(rng, 50, 500))
    options = {"sigma": pick(rng, 0, 0.01, 0.1, 0.5), "spectrum": random_spectrum(rng, d)}
    options |= pick(rng, {}, {}, {"outliers": pick(rng, 0.02, 0.1, 0.3), "outlier_scale": pick(rng, 3, 10, 10)})
    options |= pick(rng, {}, {}, {}, {}, {"units": int(rng.integers(2, 5))}, {"units": 2, "iterate_units": 4})
    return IndexModel(d, pick(rng, *LINKS), pick(rng, *LOSSES), **options)


def random_rows(rng):
    """Return a table whose columns are correlated, and may have heavy tails or rare indicators."""
    count, d = int(log_uniform(rng, 200, 3000)), int(log_uniform(rng, 2, 40))

    def columns():
        X = pick(rng, rng.standard_normal((count, d)), rng.standard_t(5, (count, d)), rng.exponential(size=(count, d)))
        X[:, 0] = pick(rng, X[:, 0], X[:, 0], rng.random(count) < 0.05)
        return X @ (np.eye(d) + 0.3 * rng.standard_normal((d, d)) / d**0.5)

    X, Z = columns(), pick(rng, None, None, None, None, None, columns())
    signal = X @ rng.standard_normal(d) * (1 if Z is None else Z @ rng.standard_normal(d))
    y = signal + pick(rng, 0, 0.001, 0.01, 0.1, 1) * signal.std() * rng.standard_normal(count)
    return DataProblem(X, y, Z, intercept=pick(rng, False, True), standardise=pick(rng, False, True))


def random_start(rng, problem):
    if isinstance(problem, DataProblem):
        return None
    truths, units = problem.widths
    truth = [rng.standard_normal((view.d, truths)) / view.trace**0.5 for view in problem.spectra]
    near = [
        each @ np.eye(truths, units) * 0.7 + 0.5 * rng.standard_normal((view.d, units)) / view.trace**0.5
        for each, view in zip(truth, problem.spectra, strict=True)
    ]
    overlap = State.from_overlap(pick(rng, rng.uniform(0.4, 0.95), rng.uniform(0.4, 0.95), rng.uniform(0, 0.4)))
    has_one_mode = problem.is_flat and problem.widths == (1, 1)
    return pick(rng, None, None, overlap, overlap, Vectors(near, truth), RandomStart() if has_one_mode else overlap)


def random_setting(rng):
    """Return a setting whose largest learning rate is from a tenth of the safe range's limit up to that limit."""
    problem = pick(rng, random_sensing, random_sensing, random_index_model, random_index_model, random_index_model,
                   random_rows)(rng)  # fmt: skip
    start = random_start(rng, problem)
    if isinstance(problem, Problem) and problem.is_rank_one and problem.is_flat and rng.random() < 0.2:
        method = AltMin(int(problem.dimension * rng.uniform(2, 4)) + 1)
        return checked_setting(problem, method, State.from_overlap(rng.uniform(0.4, 0.95)), 2)
    m = min(pick(rng, 1, 4, 16, 16, 32, 32, 64), problem.dimension if not isinstance(problem, DataProblem) else 64)
    decay = pick(rng, 0, 0, 0, 0.01)
    momentum = pick(rng, 0, 0, 0.5, 0.9)
    method = pick(rng, ProxLinear(m, 1, weight_decay=decay), SGD(m, 1, momentum=momentum, weight_decay=decay))
    lam = method.least_lam(problem) * log_uniform(rng, 1.001, 10)
    steps = int(log_uniform(rng, 30, 400))
    seconds = TRIALS * seconds_per_trial(
        checked_setting(problem, method.scheduled(lam), start, steps), "auto", "gaussian"
    )
    steps = max(int(steps * min(SECONDS / seconds, 1)), 5)
    schedule = pick(rng, lam, lam, lam, lam * np.linspace(1, 4, steps))
    return checked_setting(problem, method.scheduled(schedule), start, steps)


def outcome_of(setting: Setting, seed):
    """Judge one setting. A refusal by name is counted apart, and any other exception is an error."""
    try:
        theory = predict(*setting, band=0.9, workers=1)
        verdict = compare(*setting, rng=seed, trials=TRIALS, workers=1)
    except Exception as error:
        if type(error) is ValueError or "does not cover" in str(error):
            return Outcome("refused", str(error))
        return Outcome("error", "".join(traceback.format_exception_only(error)).strip())
    runs = verdict.runs.sq_error.isel(step=[verdict.runs.sizes["step"] // 2, -1])
    band = theory.sel(step=runs.step)
    inside = (band.sq_error_low <= runs) & (runs <= band.sq_error_high)
    is_resolved = runs.median("trial") > 1e-20 * theory.sq_error[0]  # Below that, rounding shapes the runs.
    worst = max(verdict.table, key=lambda row: abs(row["estimate"] / row["to"]))
    message = f"{worst['measure']} is {worst['estimate']:+.3f} ± {worst['±']:.3f} {worst['closest to failing']}"
    coverage = tuple(inside.mean("trial").values[is_resolved.values].tolist())
    return Outcome(verdict.status.value, message, abs(worst["estimate"] / worst["to"]), coverage)


def is_covered(outcome):
    return all(0.85 <= share <= 0.95 for share in outcome.coverage)


def report(outcomes):
    counts = Counter(outcome.status for outcome in outcomes)
    for status in ("agrees", "inconclusive", "disagrees", "refused", "error"):
        print(f"{status}: {counts[status]} of {len(outcomes)} ({counts[status] / len(outcomes):.1%})")
    banded = [outcome for outcome in outcomes if outcome.coverage]
    covered = sum(map(is_covered, banded))
    print(f"90% bands hold 85% to 95% of runs, midway and at the end: {covered} of {len(banded)}", end=" ")
    print(f"({covered / max(len(banded), 1):.1%})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(10**9)))
    parser.add_argument("--only", type=int, nargs="*", help="the numbers of the settings to run again")
    parser.add_argument("--all", action="store_true", help="print the settings that pass too")
    options = parser.parse_args()
    print("seed:", options.seed)
    outcomes = []
    for number in options.only or range(options.count):
        began = time.process_time()
        rng = np.random.default_rng([options.seed, number])
        setting = random_setting(rng)
        outcome = outcome_of(setting, int(rng.integers(10**9)))
        outcomes.append(outcome)
        if options.all or outcome.status != "agrees" or not is_covered(outcome):
            shares = ", ".join(f"{share:.0%}" for share in outcome.coverage)
            print(f"{number}: {setting} ({time.process_time() - began:.1f} s)")
            print(f"    {outcome.status}: {outcome.message}", end="", flush=True)
            print(f", {outcome.margin_used:.0%} of its margin. Band: {shares}" if shares else "", flush=True)
    report(outcomes)
    print(f"CPU time: {time.process_time() / 60:.1f} minutes")


if __name__ == "__main__":
    main()
