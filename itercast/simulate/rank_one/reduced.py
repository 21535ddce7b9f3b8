"""The samplers that draw the Markov chain of α, β, α̃ and β̃, with no vector of length d.

Each method's module supplies the compiled `step`, the number of `VECTORS` that it needs, and `iterations`, which
estimates its solver's work.
"""

import math
import threading
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import numpy as np

from itercast.algorithms import SGD, AltMin, ProxLinear
from itercast.compiled import bind, inline
from itercast.compiled.draws import open_stream
from itercast.compiled.lanes import WIDTH, Lanes, aligned, as_rows, broadcast, lane, lane_numbers, where
from itercast.model import Method, Setting
from itercast.problems.geometry import Point, Sizes, has_four_dimensional_state, sizes_of
from itercast.problems.sensing import Problem
from itercast.problems.starts import sq_error
from itercast.simulate.rank_one import alt_min, prox_linear, sgd
from itercast.simulate.rank_one.vectors import Workspace
from itercast.simulate.sampler import Sampler, Trials, Work, sampler_for
from itercast.support.checks import Array, UnconvergedError, require_memory

_NEGLIGIBLE = 1e-70  # A β below this share of α is set to zero, before the solver's squares of it can underflow.
_MOST_SHARED = 128  # Up to this batch size, eight trials share the lanes.


class Task(NamedTuple):
    """A range of trials to run, as the kernel takes it."""

    sizes: Sizes
    start: Point
    lam: Array
    kept: Array
    key: Array
    first: int  # This is the number of the trial in out[:, 0].
    part: tuple[int, int]  # This is the range of trials to run.
    one_trial: bool
    memory: tuple[Array, Array, Array, Array]
    out: Array  # Its axes are the quantity, the trial and the kept step.
    peak: Array
    stop: Array


class RankOneSampler(Sampler[Problem, Method]):
    """A fast path for rank-one sensing on standard normal features, whose cost does not grow with d."""

    steps_module: ModuleType

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.sizes = sizes_of(setting)
        self.iterations = float(
            self.steps_module.iterations(self.sizes, setting.start, setting.schedule.min(initial=1e18))
        )

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        return has_four_dimensional_state(setting)

    def seconds(self) -> float:
        k = self.iterations
        m = self.sizes.m
        return float(1e-9 * self.method.batches * (30 + m * (3 + k * (2 + 0.2 * min(k, m, self.sizes.d)))))

    def prepare(self, trials: Trials, workers: int) -> tuple[Work, int]:
        m = self.method.m
        vectors = self.steps_module.VECTORS
        one_trial = m > _MOST_SHARED or (trials.first == 0 and len(trials.peak) == 1)
        rows = math.ceil(m / WIDTH) if one_trial else m
        room = int(min(m, self.problem.d_max, max(4 * self.iterations, 2**22 // m)))
        shapes = (4,), (vectors, rows), (2, 2, room, rows), (7, room + 1)
        require_memory(workers * WIDTH * rows * (vectors + 4.0 * room), f"the reduced engine at m = {m:,}", "lower m")
        kernel = bind(_run_groups, self.steps_module)
        local = threading.local()
        lam = self.setting.schedule.copy()

        def work(part: range, stop: Array) -> None:
            if not hasattr(local, "memory"):
                local.memory = tuple(aligned(*shape) for shape in shapes)
            task = Task(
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
            if not kernel(task):
                raise UnconvergedError(
                    f"the reduced engine's solver did not converge for {self.method} at {self.problem}: the system is "
                    "nearly singular, so use the dense engine"
                )

        return work, 1 if one_trial else WIDTH


@sampler_for(Problem, ProxLinear)
class ProxLinearSampler(RankOneSampler):
    """The fast path for prox-linear."""

    steps_module = prox_linear


@sampler_for(Problem, SGD)
class SGDSampler(RankOneSampler):
    """The fast path for SGD."""

    steps_module = sgd


@sampler_for(Problem, AltMin)
class AltMinSampler(RankOneSampler):
    """The fast path for alternating minimisation."""

    steps_module = alt_min


def _run_groups(method: ModuleType) -> Callable[[Task], bool]:
    """Return a loop that runs a task's trials, eight or one at a time, and returns whether every solve converged."""

    def loop(task: Task) -> bool:
        stream, vectors, factors, weights = task.memory
        filled = (task.sizes.m - 1) % WIDTH + 1 if task.one_trial else WIDTH
        last_row = where(lane_numbers() < filled, 1.0, 0.0)
        work = Workspace(
            as_rows(stream), as_rows(vectors), as_rows(factors), as_rows(weights), task.one_trial, last_row
        )
        group = 1 if task.one_trial else WIDTH
        for trial in range(task.part[0], task.part[1], group):
            open_stream(work.stream, task.key, (task.first + trial) // group)
            state = (
                broadcast(task.start[0]),
                broadcast(task.start[1]),
                broadcast(task.start[2]),
                broadcast(task.start[3]),
            )
            count = min(group, task.part[1] - trial)
            column = 0
            peak = broadcast(0.0)
            for t in range(len(task.lam) + 1):
                if t:
                    state, converged = method.step(_flushed(state), task.lam[t - 1], task.sizes, work)
                    if not converged or task.stop[0]:
                        return False
                error = sq_error(state[0], state[1], state[2], state[3])
                error = where(error < np.inf, error, np.inf)
                peak = where(error > peak, error, peak)
                if t == task.kept[column]:
                    _record(task.out, trial, count, column, (state[0], state[1], state[2], state[3], error))
                    column = min(column + 1, len(task.kept) - 1)
            for i in range(count):
                task.peak[trial + i] = lane(peak, i)
        return True

    return loop


@inline
def _flushed(state: Point) -> Point:
    """Return the state with a negligible β set to zero. A noiseless run would otherwise stall in subnormal numbers."""
    alpha, beta, alpha_tilde, beta_tilde = state
    beta = where(beta**2 < (_NEGLIGIBLE * alpha) ** 2, 0.0, beta)
    beta_tilde = where(beta_tilde**2 < (_NEGLIGIBLE * alpha_tilde) ** 2, 0.0, beta_tilde)
    return alpha, beta, alpha_tilde, beta_tilde


@inline
def _record(out: Array, trial: int, count: int, column: int, values: tuple[Lanes, ...]) -> None:
    """Write the quantities of the first `count` lanes into one column of the results."""
    for quantity in range(5):
        for i in range(count):
            out[quantity, trial + i, column] = lane(values[quantity], i)
