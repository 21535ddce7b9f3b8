"""Runs on a data set that each trial draws for itself. They are the dense engine's runs, with compiled steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from itercast.algorithms import SGD, Adam, GradientMethod, ProxLinear, SignSGD
from itercast.algorithms.compiled_chain import compiled_chain
from itercast.model import Method, Setting
from itercast.model.losses import CompiledLoss
from itercast.model.pairs import MethodType
from itercast.model.sampling import RowOrder
from itercast.problems import IndexModel, Problem
from itercast.problems.data_sets import DataSet
from itercast.problems.gaussian import GaussianProblem
from itercast.simulate.generators import Generators
from itercast.simulate.reuse import steps
from itercast.simulate.sampler import Sampler, Trials, Work, sampler_for, stacked_quantities
from itercast.support.checks import Array, UnconvergedError, require_memory
from itercast.support.parallel import in_threads, one_blas_thread

Stepper: TypeAlias = Callable[[steps.Stretch], None]  # It takes a stretch of steps from where the last one ended.
_NOISE_THAT_HIDES_ROUNDING = 1e-3  # Single precision changes an output by about 10⁻⁷.
_STRETCH_WORK = 2**27  # A stretch reads about so many numbers, so that an interrupt is noticed soon.
_STRETCH_RECORDS = 2**17  # It records at most about so many numbers, which are then measured in one call.


class ReuseSampler(Sampler[GaussianProblem, MethodType], ABC):
    """What the samplers of gradient methods and of prox-linear share."""

    supports = "n", "shuffle", "drop_last", "clip", "average"
    sweeps = 1  # A step goes through its batch about so many times.

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        problem = setting.problem
        assert isinstance(problem, GaussianProblem)
        return problem.n is not None and problem.widths == (1, 1) and isinstance(problem.loss_function, CompiledLoss)

    @abstractmethod
    def stepper(self, data: steps.Rows, theta: Array) -> Stepper:
        """Return a function that takes the method's steps on these rows, updating θ in place."""

    def seconds(self) -> float:
        return self.seconds_together(1)

    def seconds_together(self, methods: int) -> float:
        step = self.sweeps * (self._largest_batch + 4) * (2e-8 + 1.5e-10 * self._weights)
        drawing = 2e-4 + 1.5e-9 * self.problem.numbers_per_trial()
        return methods * step + (drawing + 2e-4 * methods) / max(self.steps, 1)

    def numbers(self) -> float:
        return self.problem.numbers_per_trial() + 8 * _STRETCH_RECORDS + 8 * self._largest_batch

    def prepare(self, trials: Trials, workers: int) -> tuple[Work, int]:
        self._require_memory(workers)
        kept = np.union1d(trials.kept, [self.steps])

        def work(part: range, stop: Array) -> None:
            for trial in part:
                values = self._run(*self._begin(trials, trial), trials.generator(trial), kept, stop)
                trials.out[:, trial] = values[:, : len(trials.kept)]
                trials.peak[trial] = values[-1].max()

        return work, 1

    def final_values(self, methods: Sequence[Method], trials: int, key: Array, workers: int) -> Array:
        """Draw each trial's data set once, and run every method on it."""
        self._require_memory(min(workers, trials))
        samplers = [type(self)(self.setting._replace(method=method)) for method in methods]
        values = np.empty((len(methods), len(self.problem.quantities), trials))
        runs = Trials(np.array([self.steps]), key, 0, values[0], np.empty(trials))
        level = self.setting.divergence_level

        def work(part: range, stop: Array) -> None:
            for trial in part:
                theta, data = self._begin(runs, trial)
                for sampler, out in zip(samplers, values, strict=True):
                    last = sampler._run(theta, data, runs.generator(trial), runs.kept, stop)[:, 0]
                    out[:, trial] = last if last[-1] <= level else np.nan

        with one_blas_thread():
            in_threads(work, trials, 1, workers, "Simulating", brief=False)
        return values

    def _begin(self, trials: Trials, trial: int) -> tuple[Array, DataSet]:
        theta, data = self.problem.begin(self.setting.start, Generators(trials, range(trial, trial + 1), False))
        assert isinstance(data, DataSet)
        return theta, data

    def _run(self, theta: Array, data: DataSet, rng: np.random.Generator, kept: Array, stop: Array) -> Array:
        """Run one trial from θ, and return its quantities over (quantity, kept step)."""
        *features, y = map(np.ascontiguousarray, data.samples)
        if self._is_full_batch and self.problem.noise > _NOISE_THAT_HIDES_ROUNDING:
            features = [each.astype(np.float32) for each in features]  # The memory's speed limits these steps.
        second_side = features[1] if len(features) > 1 else np.empty((len(y), 0), features[0].dtype)
        take_steps = self.stepper(steps.Rows((features[0], second_side), y, self.problem.compiled), theta.copy())
        order = RowOrder(self.problem.sampling, self.method.m, rng)
        lam = self.setting.schedule

        values = np.full((len(self.problem.quantities), len(kept)), np.nan)
        longest = 1 + min(_STRETCH_WORK // (self.sweeps * self._largest_batch * (self._weights + 100)), 2**20)
        most_records = 16 + _STRETCH_RECORDS // (self._weights + len(y))
        first = done = 0
        while done < len(kept) and not stop[0]:
            end = min(first + longest, kept[min(done + most_records, len(kept) - 1)])
            recorded = kept[done : np.searchsorted(kept, end, side="right")]
            iterates = np.zeros((len(recorded), len(theta)))
            is_kept = np.zeros(end - first + 1, bool)
            is_kept[recorded - first] = True
            iterates[: int(is_kept[0])] = theta  # Only step 0 can be recorded before a stretch begins.
            rows, sizes = self._next_batches(order, end - first)
            take_steps(steps.Stretch(first, rows, sizes, 1 / lam[first:end], is_kept[1:], iterates[int(is_kept[0]) :]))
            if len(recorded):
                with np.errstate(all="ignore"):  # An overflow is a result here.
                    measured = self.problem.measure(iterates, data)
                values[:, done : done + len(recorded)] = stacked_quantities(self.problem, measured, "measure")
            first, done = end, done + len(recorded)
        return values

    def _next_batches(self, order: RowOrder, count: int) -> tuple[Array, Array]:
        """Return what `order.take` does. A full batch is left in order, which is quicker and changes no step."""
        if not self._is_full_batch:
            return order.take(count)
        return np.tile(np.arange(self._largest_batch, dtype=np.uint32), count), np.full(count, self._largest_batch)

    def _room(self, rows: int) -> steps.Linearisation:
        shape = len(self.problem.spectra), 1, rows
        return steps.Linearisation(np.zeros(shape), np.zeros(rows), np.zeros(rows), np.zeros(shape))

    def _require_memory(self, workers: int) -> None:
        what = f"{workers} data set(s) of n = {self.problem.n:,} samples at d = {self.problem.dimension:,}"
        require_memory(workers * self.numbers(), what, "lower n or d, or use fewer workers")

    @property
    def _is_full_batch(self) -> bool:
        return self.problem.shuffle and self._largest_batch == self.problem.n

    @property
    def _largest_batch(self) -> int:
        return min(self.method.m, self.problem.n or 0) if self.problem.shuffle else self.method.m

    @property
    def _weights(self) -> int:
        return sum(side.d for side in self.problem.spectra)


@sampler_for(Problem, SGD, Adam, SignSGD)
@sampler_for(IndexModel, SGD, Adam, SignSGD)
class GradientReuseSampler(ReuseSampler[GradientMethod]):
    """The sampler of the built-in gradient methods."""

    def stepper(self, data: steps.Rows, theta: Array) -> Stepper:
        chain = compiled_chain(self.method)
        assert chain is not None
        state = np.zeros((2 + chain.state_vectors, len(theta)))
        state[0] = theta
        room = self._room(steps.CHUNK)
        return lambda stretch: steps.gradient_steps(data, stretch, chain, theta, state, room)


@sampler_for(Problem, ProxLinear)
@sampler_for(IndexModel, ProxLinear)
class ProximalReuseSampler(ReuseSampler[ProxLinear]):
    """The sampler of prox-linear."""

    sweeps = 8

    def stepper(self, data: steps.Rows, theta: Array) -> Stepper:
        room = self._room(self._largest_batch)
        squared_norms = np.array([np.vecdot(features, features) for features in data.features], float)
        residuals, leverages = np.zeros((2, self._largest_batch))
        dual = steps.Dual(squared_norms, residuals, leverages, self._is_full_batch)

        def take_steps(stretch: steps.Stretch) -> None:
            if not steps.proximal_steps(data, stretch, self.method.weight_decay, theta, room, dual):
                raise UnconvergedError(f"a step of {self.method} was not solved: raise λ, or use the dense engine")

        return take_steps
