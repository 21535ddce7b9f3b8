from functools import partial

import numpy as np
import pytest

from benchmarks.conftest import in_own_process
from benchmarks.loops import jax_runs, numpy_run
from itercast import SGD, AltMin, Problem, ProxLinear, State
from itercast.compiled.lanes import aligned
from itercast.predictions import predict
from itercast.simulate import generators, simulate
from itercast.validate import compare

START = State.from_overlap(0.9)


def runs(d, m, lam, steps, trials, **options):
    return partial(
        simulate, Problem(d, 0.1), ProxLinear(m, lam), START, steps, trials=trials, rng=0, **{"workers": 1} | options
    )


@pytest.mark.parametrize(
    ("d", "m", "lam", "steps", "trials", "their_steps", "engine"),
    [
        (200, 32, 100, 200, 1000, 1000, "auto"),
        (200, 200, 1, 50, 200, 100, "auto"),
        (2000, 64, 50, 200, 400, 50, "auto"),
        (300, 1, 300, 1000, 1000, 5000, "auto"),
        (500, 10_000, 0.3, 10, 8, 1, "auto"),
        (150, 24, 20, 1, 10**6, 1000, "auto"),
        (150, 24, 20, 10**6, 1, 1000, "auto"),
        (90, 60, 1e-4, 30, 200, 500, "auto"),
        (60, 150, 1e-4, 20, 20, 400, "auto"),
        (200, 32, 100, 100, 40, 1000, "dense"),
        (200, 200, 1, 20, 10, 100, "dense"),
        (7, 3, 5, 20_000, 1, 5000, "dense"),
    ],
)
def bench_a_step(race, d, m, lam, steps, trials, their_steps, engine):
    what = f"`simulate`{', dense' * (engine == 'dense')}, ({d:,}, {m:,}, {lam:g}), {trials:,} × {steps:,}"
    race(
        what,
        runs(d, m, lam, steps, trials, engine=engine),
        "NumPy loop",
        partial(numpy_run, d, m, lam, their_steps),
        (steps * trials, their_steps),
        3,
    )


@pytest.mark.parametrize("steps", [10, 100])
@pytest.mark.parametrize("name", ["simulate", "predict"])
def bench_a_tiny_call(race, name, steps):
    """The whole call, where its fixed cost shows. Much of that is making the Dataset."""
    theory = partial(predict, Problem(10, 0.1), ProxLinear(4, 5), START, steps)
    call, loop = theory if name == "predict" else runs(10, 4, 5, steps, 1), partial(numpy_run, 10, 4, 5, steps)
    race(f"`{name}`, (10, 4, 5), one run of {steps} steps", call, "NumPy loop", loop, rounds=50)


def bench_jax(race, one_core):
    pytest.importorskip("jax")
    theirs = jax_runs(200, 32, 100, 100, 16)
    race(
        "`simulate`, (200, 32, 100)",
        runs(200, 32, 100, 200, 1000),
        "JAX, jit and vmap, float32",
        theirs,
        (200_000, 1600),
    )


def bench_the_floor(race):
    streams, out = aligned(1, 4), aligned(1, 13 * 32)  # five vectors for the batch, and two for each of four iterations
    generators._open_streams(streams, np.ones(2, np.uint64), 0)

    def draw():
        for _ in range(25_000):
            generators._fill(streams, out)

    race(
        "`simulate`, (200, 32, 100)",
        runs(200, 32, 100, 200, 1000),
        "drawing its normals alone",
        draw,
        (200_000, 200_000),
    )


def bench_two_workers(race):
    race(
        "`simulate`, two workers",
        runs(200, 32, 100, 500, 2000, workers=2),
        "one worker",
        runs(200, 32, 100, 500, 2000),
        (10**6, 10**6),
    )


def bench_no_cost_in_d(race):
    race(
        "`simulate`, d = 10⁹, λm/d = 16",
        runs(10**9, 32, 5e8, 200, 1000),
        "d = 10³",
        runs(1000, 32, 500, 200, 1000),
        (200_000, 200_000),
    )


@pytest.mark.parametrize(("method", "steps", "trials"), [(SGD(32, 100), 100, 64), (AltMin(800), 2, 16)], ids=str)
def bench_other_methods(race, method, steps, trials):
    call = partial(simulate, Problem(200, 0.1), method, START, steps, trials=trials, rng=0, workers=1)
    race(f"`simulate`, {method}", call, "the dense engine", partial(call, engine="dense"), (steps * trials,) * 2, 3)


@pytest.mark.parametrize(
    ("label", "lam"),
    [("λ = 100", 100), ("a new λ at each step", np.geomspace(10, 1e4, 10**6))],
    ids=["constant", "schedule"],
)
def bench_predict(race, label, lam):
    call = partial(predict, Problem(200, 0.1), ProxLinear(32, lam), START, 10**6)
    race(f"`predict`, 10⁶ steps, {label}", call, "NumPy loop", partial(numpy_run, 200, 32, 100, 1000), (10**6, 1000))


@pytest.mark.parametrize("steps", [100, 2000])
def bench_band(race, steps):
    call = partial(predict, Problem(200, 0.1), ProxLinear(32, 100), START, steps, band=0.9)
    race(
        f"`predict` with a band, {steps:,} steps",
        call,
        "`simulate`, 20 trials",
        runs(200, 32, 100, steps, 20),
        (steps, steps),
        20,
    )


def bench_compare(race):
    call = partial(compare, Problem(200, 0.1), ProxLinear(32, 10), START, 100, rng=0, workers=1)
    race(
        "`compare`, (200, 32, 10), 100 steps",
        call,
        "as many NumPy runs",
        partial(numpy_run, 200, 32, 10, 800),
        (1, 8 / call().trials),
    )


def bench_memory(note):
    code = "from itercast import *\nfrom itercast.simulate import simulate\n"
    _, peak = in_own_process(
        code + "simulate(Problem(10**6, 0.1), ProxLinear(10**4, 200), State.from_overlap(0.9), 100)"
    )
    note("Peak memory of `simulate` at d = 10⁶, m = 10⁴", f"{peak:.0f} MB")
