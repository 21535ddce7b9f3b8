"""A fast path for single runs of SGD and prox-linear on least squares. Tests hold it to the dense engine's numbers."""

import math
from collections.abc import Sequence

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.chains.least_squares_steps import Rows, work_shape
from itercast.chains.rows import descend, rows_in_eigenbasis, seconds_per_step
from itercast.compiled.lanes import padded
from itercast.model import Method, Setting
from itercast.model.problem import SQ_ERROR
from itercast.problems import DataProblem
from itercast.simulate.rows.sampler import RowsSampler
from itercast.simulate.sampler import Sampler, Trials, Work, sampler_for
from itercast.support.checks import Array, require_memory


@sampler_for(DataProblem, SGD, ProxLinear)
class LeastSquaresSampler(Sampler[DataProblem, SGD | ProxLinear]):
    """The real iteration in the Hessian's eigenbasis, where measuring the squared error costs no more than a row."""

    supports = "shuffle", "drop_last"

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        problem = setting.problem
        return isinstance(problem, DataProblem) and problem.is_linear and problem.objective == SQ_ERROR

    def seconds(self) -> float:
        return seconds_per_step(self.setting)

    def seconds_together(self, methods: int) -> float:
        apart = methods * self.seconds()
        return min(apart, RowsSampler(self.setting).seconds_together(methods)) if self._can_step_together else apart

    def numbers(self) -> float:
        m = self.method.m
        return m + (math.prod(work_shape(m, self.problem.dimension)) if isinstance(self.method, ProxLinear) else 0)

    def final_values(self, methods: Sequence[Method], trials: int, key: Array, workers: int) -> Array:
        if self.seconds_together(len(methods)) < len(methods) * self.seconds():
            return RowsSampler(self.setting).final_values(methods, trials, key, workers)
        return super().final_values(methods, trials, key, workers)

    def prepare(self, trials: Trials, workers: int) -> tuple[Work, int]:
        require_memory(2 * workers * self.numbers(), f"batches of {self.method.m:,} rows", "lower m")
        table = self.problem.table
        moments = table.moments()
        rows = rows_in_eigenbasis(moments)
        first = self.problem.first_theta(self.setting.start) @ moments.basis - moments.solution
        lam = self.setting.schedule.copy()
        recorded = np.union1d(trials.kept, [0, self.steps])
        columns = np.searchsorted(recorded, trials.kept)

        def work(part: range, stop: Array) -> None:
            errors = np.full(len(recorded), first**2 @ moments.h)
            for trial in part:
                descend(self.setting, rows, first, lam, trials.generator(trial), recorded[1:], errors[1:], stop)
                np.fmin(errors, np.inf, out=errors)
                trials.out[-1, trial] = errors[columns]
                trials.peak[trial] = errors.max()
            block = slice(part.start, part.stop)
            np.add(trials.out[-1, block], table.least_loss, out=trials.out[0, block])

        return work, 1

    def last_theta(self, theta: Array, rng: np.random.Generator) -> Array:
        """Run once from θ on the rows as they are, which needs no eigenbasis."""
        X, y = self.problem.table.weighted()
        zeros = padded(np.zeros(len(theta)))
        rows = Rows(padded(X), y, origin=zeros, eigenvalues=zeros, d=len(theta))
        no_marks = np.empty(0, np.int64)
        return descend(
            self.setting, rows, theta, self.setting.schedule.copy(), rng, no_marks, np.empty(0), np.zeros(1, bool)
        )

    @property
    def _can_step_together(self) -> bool:
        """Whether the general sampler gives the same numbers. On float32 columns it would round more coarsely."""
        return isinstance(self.method, SGD) and self.problem.table.y.dtype == np.float64
