"""The reduced engine: it draws the four coordinates' Markov chain exactly, with no d-vector.

A method's file supplies the compiled `step`, the number of vectors it needs as `SLOTS`, and `iterations`, an estimate
of its solver's work.
"""

import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from itercast.compiled import bind, inline
from itercast.compiled.lanes import WIDTH, Lanes, aligned, as_rows, lane, lane_numbers, spread, where
from itercast.model import sq_error
from itercast.model.checks import Array, require_memory
from itercast.model.geometry import Point, Sizes
from itercast.simulate.draws import open_stream
from itercast.simulate.trials import Trials, UnconvergedError
from itercast.simulate.vectors import Space

TOLERANCE = 1e-5  # on the solver's relative residual
_NEGLIGIBLE = 1e-70  # of β/α: far below rounding, and far enough above underflow for the solver's squares
_MOST_SHARED = 128  # up to this m, eight trials share the lanes


class Job(NamedTuple):
    sizes: Sizes
    start: Point
    lam: Array
    kept: Array
    key: Array
    first: int  # the number of the trial in out[:, 0]
    part: tuple[int, int]  # the range of trials to run
    one_trial: bool
    memory: tuple[Array, Array, Array, Array]
    out: Array  # (quantity, trial, kept step)
    peak: Array
    stop: Array


def seconds(trials: Trials) -> float:
    """A rough cost of one step of one trial, for choosing an engine."""
    k, sizes = _iterations(trials), trials.sizes
    return 1e-9 * trials.method.batches * (30 + sizes.m * (3 + k * (2 + 0.2 * min(k, sizes.m, sizes.d))))


def prepare(trials: Trials, workers: int) -> tuple[Callable[[range, Array], None], int]:
    """A function that runs a range of the trials, and the number that a range's start must be a multiple of."""
    module, m = _module(trials), trials.method.m
    one_trial = m > _MOST_SHARED or trials.alone
    rows = -(-m // WIDTH) if one_trial else m
    room = int(min(m, trials.problem.d_max, max(4 * _iterations(trials), 2**22 // m)))
    shapes = (4,), (module.SLOTS, rows), (2, 2, room, rows), (7, room)
    require_memory(workers * WIDTH * rows * (module.SLOTS + 4.0 * room), f"the reduced engine at m = {m:,}", "lower m")
    kernel, local = bind(_run_groups, module.step), threading.local()

    def run(part: range, stop: Array) -> None:
        if not hasattr(local, "memory"):
            local.memory = tuple(aligned(*shape) for shape in shapes)
        job = Job(
            trials.sizes,
            trials.start.coordinates,
            trials.lam,
            trials.kept,
            trials.key,
            trials.first,
            (part.start, part.stop),
            one_trial,
            local.memory,
            trials.out,
            trials.peak,
            stop,
        )
        if not kernel(job):
            raise UnconvergedError(
                f"the reduced engine's solver did not converge for {trials.method} at {trials.problem}: the system is "
                "nearly singular, so use the dense engine"
            )

    return run, 1 if one_trial else WIDTH


@inline
def iteration_limit(m: float) -> int:
    return 1000 + 100 * int(m)


def _run_groups(step: Any) -> Any:
    """Run the job's trials, eight or one at a time. False if a solve did not converge."""

    def loop(job: Job) -> bool:
        stream, vectors, factors, weights = job.memory
        filled = (job.sizes.m - 1) % WIDTH + 1 if job.one_trial else WIDTH
        last_row = where(lane_numbers() < filled, 1.0, 0.0)
        space = Space(as_rows(stream), as_rows(vectors), as_rows(factors), as_rows(weights), job.one_trial, last_row)
        group = 1 if job.one_trial else WIDTH
        for trial in range(job.part[0], job.part[1], group):
            open_stream(space.stream, job.key, (job.first + trial) // group)
            state = spread(job.start[0]), spread(job.start[1]), spread(job.start[2]), spread(job.start[3])
            count, column, peak = min(group, job.part[1] - trial), 0, spread(0.0)
            for t in range(len(job.lam) + 1):
                if t:
                    state, converged = step(_flushed(state), job.lam[t - 1], job.sizes, space)
                    if not converged or job.stop[0]:
                        return False
                error = sq_error(state[0], state[1], state[2], state[3])
                error = where(error < np.inf, error, np.inf)
                peak = where(error > peak, error, peak)
                if t == job.kept[column]:
                    _record(job.out, trial, count, column, (state[0], state[1], state[2], state[3], error))
                    column = min(column + 1, len(job.kept) - 1)
            for i in range(count):
                job.peak[trial + i] = lane(peak, i)
        return True

    return loop


@inline
def _flushed(state: Point) -> Point:
    """With a negligible β set to zero. A noiseless run would otherwise sink into the subnormal numbers and stall."""
    alpha, beta, alphat, betat = state
    beta = where(beta**2 < (_NEGLIGIBLE * alpha) ** 2, 0.0, beta)
    betat = where(betat**2 < (_NEGLIGIBLE * alphat) ** 2, 0.0, betat)
    return alpha, beta, alphat, betat


@inline
def _record(out: Array, trial: int, count: int, column: int, values: tuple[Lanes, ...]) -> None:
    for quantity in range(5):
        for i in range(count):
            out[quantity, trial + i, column] = lane(values[quantity], i)


def _module(trials: Trials) -> Any:
    return import_module(f"itercast.simulate.{trials.method.name}")


def _iterations(trials: Trials) -> float:
    return float(_module(trials).iterations(trials.sizes, trials.start, trials.lam.min(initial=1e18)))
