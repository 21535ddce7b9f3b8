"""The time that a real step takes on this machine."""

import timeit
from itertools import repeat
from typing import Any

import numpy as np

from itercast.model import AbstractProblem, Method, Minibatch, checked_setting
from itercast.simulate.dense import one_generator
from itercast.support.checks import require_memory
from itercast.support.parallel import one_blas_thread


def measure_cost(problem: AbstractProblem, method: Method, start: Any = None) -> float:
    """Time the method's real step on one thread, with the batch already in memory.

    problem, method, start: as for `simulate`. The method's learning rate is not used.

    Returns seconds.

    >>> from itercast import Problem, ProxLinear
    >>> measure_cost(Problem(200), ProxLinear(32, 10)) > 0
    True
    """
    problem, method, start, _ = checked_setting(problem, method.scheduled(1.0), start, 1)
    what = f"timing a step at m = {method.m:,} and d = {problem.dimension:,}"
    require_memory(10.0 * method.m * problem.numbers_per_sample(start), what, "give the cost instead")
    method = method.with_default_rate(problem)
    rng = one_generator(problem)
    theta, truth = problem.begin(start, rng)
    batches = repeat(problem.draw(truth, method.m, rng))
    timer = timeit.Timer(lambda: method.step(method.begin(theta), Minibatch(problem, batches), 0))
    with one_blas_thread():
        first = timer.timeit(1)
        repeats = int(np.clip(0.05 / first, 2, 50)) if first < 1 else 0
        return min([first, *timer.repeat(repeats, 1)])
