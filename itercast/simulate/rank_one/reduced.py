"""The four coordinates' Markov chain, with no d-vector.

A method's file supplies the compiled `step`, the number of vectors it needs as `SLOTS`, and `iterations`, an estimate
of its solver's work.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from itercast.algorithms import SGD, AltMin, ProxLinear
from itercast.compiled import bind, inline
from itercast.compiled.draws import open_stream
from itercast.compiled.lanes import WIDTH, Lanes, aligned, as_rows, broadcast, lane, lane_numbers, where
from itercast.model import Method, Setting
from itercast.problems.geometry import Point, Sizes, has_four_coordinates, sizes_of
from itercast.problems.sensing import Problem
from itercast.problems.starts import sq_error
from itercast.simulate.rank_one import alt_min, prox_linear, sgd
from itercast.simulate.rank_one.vectors import Space
from itercast.simulate.sampler import Sampler, Trials, Work, sampler_for
from itercast.support.checks import Array, UnconvergedError, require_memory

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


class RankOneSampler(Sampler[Problem, Method]):
    chain: Any  # the method's module

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.sizes = sizes_of(setting)
        self.iterations = float(self.chain.iterations(self.sizes, setting.start, setting.schedule.min(initial=1e18)))

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        return has_four_coordinates(setting)

    def seconds(self) -> float:
        k = self.iterations
        m = self.sizes.m
        return float(1e-9 * self.method.batches * (30 + m * (3 + k * (2 + 0.2 * min(k, m, self.sizes.d)))))

    def prepare(self, trials: Trials, workers: int) -> tuple[Work, int]:
        m = self.method.m
        slots = self.chain.SLOTS
        one_trial = m > _MOST_SHARED or (trials.first == 0 and len(trials.peak) == 1)
        rows = -(-m // WIDTH) if one_trial else m
        room = int(min(m, self.problem.d_max, max(4 * self.iterations, 2**22 // m)))
        shapes = (4,), (slots, rows), (2, 2, room, rows), (7, room + 1)
        require_memory(workers * WIDTH * rows * (slots + 4.0 * room), f"the reduced engine at m = {m:,}", "lower m")
        kernel = bind(_run_groups, self.chain.step)
        local = threading.local()
        lam = self.setting.schedule.copy()

        def work(part: range, stop: Array) -> None:
            if not hasattr(local, "memory"):
                local.memory = tuple(aligned(*shape) for shape in shapes)
            job = Job(
                sizes=self.sizes,
                start=self.setting.start.coordinates,
                lam=lam,
                kept=trials.kept,
                key=trials.key,
                first=trials.first,
                part=(part.start, part.stop),
                one_trial=one_trial,
                memory=local.memory,
                out=trials.out,
                peak=trials.peak,
                stop=stop,
            )
            if not kernel(job):
                raise UnconvergedError(
                    f"the reduced engine's solver did not converge for {self.method} at {self.problem}: the system is "
                    "nearly singular, so use the dense engine"
                )

        return work, 1 if one_trial else WIDTH


@sampler_for(Problem, ProxLinear)
class ProxLinearSampler(RankOneSampler):
    chain = prox_linear


@sampler_for(Problem, SGD)
class SGDSampler(RankOneSampler):
    chain = sgd


@sampler_for(Problem, AltMin)
class AltMinSampler(RankOneSampler):
    chain = alt_min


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
            state = broadcast(job.start[0]), broadcast(job.start[1]), broadcast(job.start[2]), broadcast(job.start[3])
            count = min(group, job.part[1] - trial)
            column = 0
            peak = broadcast(0.0)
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
