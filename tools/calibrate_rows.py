"""Measure predictions and plans on real tables: `python -m tools.calibrate_rows`. It needs the `bench` extra."""

import argparse
from itertools import product

import numpy as np

from itercast import SGD, DataProblem, ProxLinear, Vectors
from itercast.model.landscape import landscape_of
from itercast.predictions import predict
from itercast.results.curves import spaced_steps
from itercast.simulate import simulate
from itercast.tune import tune
from tools import tables

M, STEPS = 16, 1000


def problem_of(name, standardise):
    return DataProblem(*tables.table(name), loss="squared", intercept=True, standardise=standardise)


def ratios(problem, method, start, steps, seed, trials=1000):
    """The runs' mean over the prediction, and the share of runs in the 90% band, at some steps from 1."""
    kept = spaced_steps(steps, 40)[1:]
    theory = predict(problem, method, start, steps, band=0.9).isel(step=kept)
    runs = simulate(problem, method, start, steps, trials=trials, keep=kept, rng=seed).sq_error
    inside = (theory.sq_error_low <= runs) & (runs <= theory.sq_error_high)
    return (runs.mean("trial") / theory.sq_error).to_series(), inside.mean("trial").to_series()


def curves(problem, seed):
    families = {
        "SGD": [
            SGD(m, 1 / (x * landscape_of(problem).stability_limit(m, 0))) for m, x in product((1, 8, 64), (0.1, 0.5))
        ],
        "momentum": [SGD(m, 2 / landscape_of(problem).stability_limit(m, 0.9), momentum=0.9) for m in (1, 16)],
        "prox-linear": [
            ProxLinear(m, 1 / (x * landscape_of(problem).stability_limit(m, 0)))
            for m, x in product((1, 4, 64), (0.5, 5))
        ],
    }
    columns, covered = [], []
    for methods in families.values():
        found = [ratios(problem, method, None, 600, seed, max(40_000 // method.m, 4000)) for method in methods]
        columns.append(_span(np.concatenate([ratio for ratio, _ in found])))
        covered += [inside.iloc[-1] for _, inside in found]
    return [*columns, f"{min(covered):.0%} to {max(covered):.0%}"]


def final_error(problem, lam, trials, seed, **options):
    runs = simulate(problem, SGD(M, lam), None, len(lam), trials=trials, keep=[len(lam)], rng=seed, **options)
    return np.inf if runs.diverged.any() else float(runs.sq_error.mean())


def decaying(problem, share, power, steps=STEPS):
    return np.minimum(
        1 / (landscape_of(problem).stability_limit(M, 0) * share * (1 - np.arange(steps) / steps) ** power), 1e18
    )


def best_of_grid(problem, seed, steps=STEPS, **options):
    grid = [decaying(problem, 2.0**k, power, steps) for k, power in product(range(-7, 2), (0.5, 1, 2))]
    return min(grid, key=lambda lam: final_error(problem, lam, 12, seed, **options))


def best_of_optuna(problem, seed):
    import optuna

    def schedule(trial):
        return decaying(problem, 2 ** trial.suggest_float("share", -7, 1), trial.suggest_float("power", 0, 3))

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(lambda trial: min(final_error(problem, schedule(trial), 1, seed + trial.number), 1e300), 50)
    return schedule(study.best_trial)


def plans(problem, seed):
    """The runs over the promise, then over the grid's, Optuna's over the grid's, and shuffled runs over plain ones."""
    plan = tune(problem, m=M, steps=STEPS, method=SGD)
    schedules = plan.method.lam, best_of_grid(problem, seed), best_of_optuna(problem, seed)
    ours, grid, optuna = (final_error(problem, lam, 200, seed + 99) for lam in schedules)
    shuffled = final_error(problem, plan.method.lam, 200, seed + 99, shuffle=True)
    return [f"{x:.2f}" for x in (ours / plan.sq_error, ours / grid, optuna / grid, shuffled / ours)]


def bilinear(problem, seed):
    """A planted signal with 10% noise on the two halves of the columns, from a start that is 20% off."""
    rng = np.random.default_rng(seed)
    X, Z = np.array_split(problem.table.samples[0], 2, axis=1)
    truth = [
        rng.standard_normal(side.shape[1]) / np.sqrt(np.mean(side**2, axis=0) + 1e-9).clip(0.01) for side in (X, Z)
    ]
    signal = (X @ truth[0]) * (Z @ truth[1])
    planted = DataProblem(X, (signal / signal.std() + 0.1 * rng.standard_normal(len(X))), Z)
    theta = planted.table.pairs.solution
    start = Vectors(tuple(np.split(theta * (1 + 0.2 * rng.standard_normal(len(theta))), [X.shape[1]])))
    limit = landscape_of(planted).stability_limit(M, 0)
    found = [
        ratios(planted, method, start, 300, seed, 200)[0] for method in (SGD(M, 4 / limit), ProxLinear(M, 1 / limit))
    ]
    return [_span(each[each.index >= first]) for each in found for first in (1, 30)]


def _span(values):
    return f"{np.min(values):.2f} to {np.max(values):.2f}"


def main():
    parts = {each.__name__: each for each in (curves, plans, bilinear)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--tables", nargs="*", default=tables.NAMES)
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(10**9)))
    options = parser.parse_args()
    print("seed:", options.seed)
    for part in options.parts:
        for name, standardise in product(options.tables, (False, True)):
            cells = parts[part](problem_of(name, standardise), options.seed)
            print("|", " | ".join([name, "standardised" if standardise else "raw", *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
