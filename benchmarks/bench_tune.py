from functools import partial

import numpy as np
import optuna
import pytest

from benchmarks.conftest import in_own_process
from itercast import Problem, ProxLinear, State
from itercast.simulate import simulate
from itercast.tune import tune

PROBLEM, START = Problem(200, 0.01), State.from_overlap(0.9)


def constant(trial):
    return trial.suggest_float("lam", 1, 1e4, log=True)


def three_parameters(trial):
    first, slope = trial.suggest_float("first", 1, 100, log=True), trial.suggest_float("slope", 0.1, 10, log=True)
    return first + slope * np.maximum(np.arange(1000) - trial.suggest_int("after", 0, 500), 0)


@pytest.mark.parametrize("space", [constant, three_parameters])
def bench_optuna(race, note, space):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study, plan = (
        optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0)),
        partial(tune, PROBLEM, START, m=32, steps=1000),
    )

    def final(lam, **options):
        return simulate(PROBLEM, ProxLinear(32, lam), START, 1000, keep=[1000], workers=1, **options).sq_error.values

    def objective(trial):
        return np.log(final(space(trial), trials=1, engine="dense", rng=trial.number).item())

    name = space.__name__.replace("_", " ")
    search = partial(study.optimize, objective, n_trials=50)
    race(
        "`tune`, (200, 32), 1,000 steps",
        lambda: [plan() for _ in range(10)],
        f"Optuna, 50 dense runs, {name}",
        search,
        (10, 1),
        1,
    )
    ours, theirs = (np.median(final(lam, trials=4000, rng=1)) for lam in (plan().method.lam, space(study.best_trial)))
    note(f"Median error of Optuna's choice ({name}) over the plan's", f"{theirs / ours:.2f}")


def bench_long_plans(note):
    for steps in (10**5, 10**6, 10**7):
        code = (
            "from itercast import *\nfrom itercast.tune import tune\n"
            f"tune(Problem(10**6, 0.1), State.from_overlap(0.9), m={10**8 // steps}, steps={steps})"
        )
        note(
            f"A plan of {steps:,} steps at d = 10⁶, in a new process",
            "{:.1f} s, {:.0f} MB".format(*in_own_process(code)),
        )
