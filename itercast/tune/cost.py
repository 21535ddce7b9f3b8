"""The time that a real step takes on this machine."""

import timeit
from itertools import repeat

import numpy as np

from itercast.algorithms import Batch, step_of
from itercast.model import Method, Problem
from itercast.model.checks import require_memory
from itercast.model.parallel import one_blas_thread


def measure_cost(problem: Problem, method: Method) -> float:
    """Seconds for one step of the real iteration on one thread, with the batch already in memory."""
    m, d, dt = method.m, problem.d, problem.d_tilde
    require_memory(
        10.0 * m * (d + dt), f"timing a step at m = {m:,} and d = {problem.d_max:,}", "give the cost instead"
    )
    rng, step = np.random.default_rng(0), step_of(method)
    batches = repeat(Batch(rng.standard_normal((m, d)), rng.standard_normal((m, dt)), rng.standard_normal(m)))
    mu, nu = np.full(d, d**-0.5), np.full(dt, dt**-0.5)
    timer = timeit.Timer(lambda: step(mu, nu, batches, d / m))
    with one_blas_thread():
        first = timer.timeit(1)
        return min([first, *timer.repeat(int(np.clip(0.05 / first, 2 * (first < 1), 50)), 1)])
