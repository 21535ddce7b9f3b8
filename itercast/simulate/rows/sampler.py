"""Trials of any gradient method on a linear model of a user's rows."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import cast

import numpy as np

from itercast.algorithms import GradientMethod
from itercast.model import Method, Setting
from itercast.model.pairs import defining_class
from itercast.model.sampling import RowOrder
from itercast.problems import DataProblem
from itercast.simulate.rows.runs import LinearModel, compiled_chains, recorded_iterates
from itercast.simulate.sampler import Sampler, Trials, Work, sampler_for, stacked_quantities
from itercast.support.checks import Array, require_memory
from itercast.support.parallel import in_threads, one_blas_thread

_BLOCK_SECONDS = 0.01  # Trials run in blocks that take about this long, which hides Python's share of the time.
_MOST_TRIALS = 64
_MOST_METHODS = 32  # More methods than this gain nothing by sharing a batch,
_CACHED_NUMBERS = 2**19  # and fewer do if their state would not stay in the processor's cache.


@sampler_for(DataProblem, GradientMethod)
class RowsSampler(Sampler[DataProblem, GradientMethod]):
    """The real iteration of a gradient method, with any loss. It gives the dense engine's numbers, to rounding."""

    serves_subclasses = True

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        kind = type(setting.method)
        needs_only_gradients = all(defining_class(kind, name) is GradientMethod for name in ("begin", "step"))
        return needs_only_gradients and isinstance(setting.problem, DataProblem) and setting.problem.is_linear

    @classmethod
    def unsupported(cls, setting: Setting) -> list[str]:
        """Return no setting, since the method's own transforms are run."""
        return []

    def seconds(self) -> float:
        shared, own = self._costs()
        return shared + own

    def seconds_together(self, methods: int) -> float:
        """Return the cost of a step, with its share of that of measuring the last iterate."""
        shared, own = self._costs()
        table = self.problem.table
        rows = len(table.y) + (len(table.validation.y) if table.validation else 0)
        measuring = 1e-9 * rows * (20 + self.problem.targets.outputs * (4 + 0.03 * self.problem.dimension))
        in_python = 0 if self._is_compiled else 3e-6
        return shared + methods * (own + in_python + measuring / max(self.steps, 1))

    def numbers(self) -> float:
        m = self.method.m
        return 8.0 * self._coefficients + m * (self.problem.dimension + 4 * self.problem.targets.outputs)

    def prepare(self, trials: Trials, workers: int) -> tuple[Work, int]:
        require_memory(workers * self.numbers(), f"batches of {self.method.m:,} rows", "lower m")
        recorded = np.union1d(trials.kept, [self.steps])
        size = self._trials_in_block(1)

        def work(part: range, stop: Array) -> None:
            for first in part[::size]:
                block = slice(first, min(first + size, part.stop))
                trials.peak[block] = -np.inf
                done = 0
                for values in self._measured([self.method], trials, block, recorded, stop):
                    trials.peak[block] = np.maximum(trials.peak[block], values[-1, :, :, 0].max(axis=0))
                    kept = values[:, : len(trials.kept) - done, :, 0]  # The last step may not be among those kept.
                    trials.out[:, block, done : done + kept.shape[1]] = kept.mT
                    done += kept.shape[1]

        return work, size

    def final_values(self, methods: Sequence[Method], trials: int, key: Array, workers: int) -> Array:
        values = np.empty((len(methods), len(self.problem.quantities), trials))
        together = int(np.clip(_CACHED_NUMBERS // self._state_numbers, 1, _MOST_METHODS))
        require_memory(workers * together * self.numbers(), f"batches of {self.method.m:,} rows", "lower m")
        size = self._trials_in_block(min(together, len(methods)))
        tasks = list(product(range(0, trials, size), range(0, len(methods), together)))
        source = Trials(np.array([self.steps]), key, 0, np.empty(0), np.empty(0))

        def work(part: range, stop: Array) -> None:
            for first_trial, first_method in (tasks[task] for task in part):
                block = slice(first_trial, min(first_trial + size, trials))
                some = slice(first_method, first_method + together)
                group = cast(Sequence[GradientMethod], methods[some])
                for last in self._measured(group, source, block, source.kept, stop):
                    values[some, :, block] = last[:, 0].transpose(2, 0, 1)

        with one_blas_thread():
            is_brief = len(tasks) == 1 or workers == 1
            in_threads(work, len(tasks), len(tasks) if is_brief else 1, workers, "Simulating", brief=is_brief)
        return np.where(values[:, -1:] > self.setting.divergence_level, np.nan, values)

    def _measured(
        self, methods: Sequence[GradientMethod], trials: Trials, block: slice, recorded: Array, stop: Array
    ) -> Iterator[Array]:
        """Run a block of trials. Yield the quantities in stretches, over (quantity, step, trial, method)."""
        problem = self.problem
        generators = map(trials.generator, range(block.start, block.stop))
        orders = [RowOrder(problem.sampling, self.method.m, generator) for generator in generators]
        theta = problem.first_theta(self.setting.start)
        with np.errstate(all="ignore"):  # An overflow is a result here.
            for iterates in recorded_iterates(linear_model(problem), methods, theta, orders, recorded, stop):
                yield stacked_quantities(problem, problem.measure(iterates, None), "DataProblem.measure")

    @cached_property
    def _is_compiled(self) -> bool:
        return compiled_chains(self.problem.loss_function, [self.method]) is not None

    @property
    def _coefficients(self) -> int:
        return self.problem.dimension * self.problem.targets.outputs

    @property
    def _state_numbers(self) -> int:
        """The numbers that a step of one method reads: θ, its gradient, two moving averages and the outputs."""
        return 4 * self._coefficients + self.method.m * self.problem.targets.outputs

    def _trials_in_block(self, methods: int) -> int:
        """Return how many trials run together. It does not depend on the workers, so neither does any rounding."""
        if self._is_compiled:
            size = _BLOCK_SECONDS / (max(self.steps, 1) * self.seconds_together(methods))
        else:
            size = _MOST_TRIALS if self.method.vectorised else 1
        return int(np.clip(min(size, _CACHED_NUMBERS / (methods * self.numbers())), 1, _MOST_TRIALS))

    def _costs(self) -> tuple[float, float]:
        """Return the rough seconds of a step: the part that methods on the same batch share, and each one's own."""
        m, d, outputs = self.method.m, self.problem.dimension, self.problem.targets.outputs
        width = self.problem.table.y.itemsize / 4
        if not self._is_compiled:
            in_python = 1e-7 if self.method.vectorised else 1.5e-5
            return 1e-9 * (300 + m * d), in_python + 1e-9 * outputs * (0.2 * m * d + 5 * (m + d))
        shared = 60 + m * (15 + 0.15 * d * width)
        own = 20 + outputs * (m * (2 + 0.025 * d * width) + 0.4 * d * width)
        return 1e-9 * shared, 1e-9 * own


def linear_model(problem: DataProblem) -> LinearModel:
    """Return the training rows and the loss of a linear problem."""
    (X,), y, weights = problem.table.training
    return LinearModel(X, y, weights, problem.loss_function)
