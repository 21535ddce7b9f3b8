"""The dense engine: any method's real step on any problem's real samples. It is the judge of every other sampler."""

import math
from collections.abc import Iterator

import numpy as np

from itercast.algorithms import ProxLinear
from itercast.compiled.draws import key_of
from itercast.model import AbstractProblem, Method, Minibatch
from itercast.model.losses import SQUARED
from itercast.model.problem import Rng, Samples, Truth
from itercast.model.sampling import RowOrder
from itercast.simulate.generators import Generators
from itercast.simulate.gradients.coordinates import in_given_coordinates
from itercast.simulate.sampler import Sampler, Trials, Work, stacked_quantities
from itercast.support.checks import Array, require_memory

_BLOCK = 2**16  # numbers drawn at a time: enough to hide NumPy's overhead, few enough to stay in cache
_OVERHEAD = 2e-5  # seconds for a step of one trial on its own


class DenseEngine(Sampler[AbstractProblem, Method]):
    """The engine that serves every setting, by drawing real samples and taking the method's own steps."""

    @property
    def _in_blocks(self) -> bool:
        return bool(self.problem.vectorised and self.method.vectorised)

    def seconds(self) -> float:
        small, large = sorted((self.method.m, self.problem.numbers_per_sample(self.setting.start)))
        batch = 1e-9 * (500 + small * large * (2 + 0.03 * small) + small**2 * (4 + 0.03 * small))
        if own_data := self.problem.numbers_per_trial():  # Then few trials fit in a block, to share NumPy's overhead.
            return float(self.method.batches * batch + 3 * _OVERHEAD + 2e-9 * own_data / max(self.steps, 1))
        return float(self.method.batches * batch + (0 if self._in_blocks else _OVERHEAD))

    def numbers(self) -> float:
        m = self.method.m
        has_dual = isinstance(self.method, ProxLinear) and self.problem.loss_function != SQUARED
        batch = 5 * (m + 2) * self.problem.numbers_per_sample(self.setting.start) + (2 * m * m if has_dual else 0)
        return float(batch + self.problem.numbers_per_trial())

    def prepare(self, trials: Trials, workers: int) -> tuple[Work, int]:
        what = f"the dense engine at m = {self.method.m:,} and d = {self.problem.dimension:,}"
        require_memory(workers * self.numbers(), what, "lower m or d, or use the reduced engine")
        size = max(1, int(5 * _BLOCK // self.numbers())) if self._in_blocks else 1

        def work(part: range, stop: Array) -> None:
            with np.errstate(all="ignore"):  # an overflow is a result here, and `peak` marks it
                for first in part[::size]:
                    self._run_block(trials, range(first, min(first + size, part.stop)), stop)

        return work, min(size, math.ceil(len(trials.peak) / workers))  # whole blocks, while every worker gets one

    def _run_block(self, trials: Trials, block: range, stop: Array) -> None:
        problem = self.problem
        method = in_given_coordinates(problem, self.method).for_steps(self.steps)
        rng = Generators(trials, block, self._in_blocks) if problem.vectorised else trials.generator(block.start)
        theta, truth = problem.begin(self.setting.start, rng)
        theta = np.array(theta, float)
        batches = batches_of(problem, method.m, truth, rng, theta.ndim - 1, self._batches_ahead)
        recorder = _Recorder(self, trials, block, truth, stretch=max(1, _BLOCK // theta.size))
        recorder.add(0, theta)
        carried = method.begin(theta)
        for t in range(self.steps):
            if stop[0]:
                return
            carried = method.step(carried, Minibatch(problem, batches), t)
            iterate = method.iterate(carried)
            if getattr(iterate, "shape", None) != theta.shape:
                raise ValueError(f"{method.title} must give a θ of shape {theta.shape}, got {str(iterate)[:80]}")
            recorder.add(t + 1, iterate)
        recorder.flush()

    @property
    def _batches_ahead(self) -> int:
        """The number of batches that are drawn in one call."""
        return int(np.clip(5 * _BLOCK // self.numbers() // 16, 1, max(self.steps, 1)))


def batches_of(problem: AbstractProblem, m: int, truth: Truth, rng: Rng, axis: int, ahead: int) -> Iterator[Samples]:
    """Yield a run's batches for ever, drawing `ahead` at a time. The samples lie along `axis`, after any trials."""
    if problem.sampling.rows is not None:
        yield from _batches_of_rows(problem, m, truth, rng, axis, ahead)
    while True:
        arrays = map(np.asarray, problem.draw(truth, ahead * m, rng))
        split = (each.reshape(*each.shape[:axis], ahead, m, *each.shape[axis + 1 :]) for each in arrays)
        yield from zip(*(each.swapaxes(0, axis) for each in split), strict=True)


def _batches_of_rows(
    problem: AbstractProblem, m: int, truth: Truth, rng: Rng, axis: int, ahead: int
) -> Iterator[Samples]:
    """Yield the batches of a finite data set, in the order that the problem's sampling gives each trial."""
    generators = rng.generators if isinstance(rng, Generators) else [rng]
    orders = [RowOrder(problem.sampling, m, generator) for generator in generators]
    while True:
        taken = [order.take(ahead) for order in orders]
        numbers = np.array([rows for rows, _ in taken]) if axis else taken[0][0]
        ends = np.cumsum(taken[0][1])[:-1]
        yield from zip(*(np.split(each, ends, axis=axis) for each in problem.rows(truth, numbers)), strict=True)


def one_generator(problem: AbstractProblem, seed: int = 0) -> Rng:
    """Return the source of random numbers that the problem takes in a single trial."""
    trials = Trials(np.empty(0), key_of(seed), 0, np.empty(0), np.empty(0))
    return Generators(trials, range(1), with_axis=False) if problem.vectorised else trials.generator(0)


class _Recorder:
    """Measures iterates and stores the results. It gathers many first, since one call on all of them costs little."""

    def __init__(self, engine: DenseEngine, trials: Trials, block: range, truth: Truth, stretch: int) -> None:
        self._problem = engine.problem
        self._kept = trials.kept
        self._wanted = {*trials.kept.tolist(), engine.steps} if engine.problem.measures_slowly else None
        self._out = trials.out[:, block.start : block.stop]
        self._peak = trials.peak[block.start : block.stop]
        self._truth = truth
        self._stretch = stretch
        self._waiting: dict[int, Array] = {}
        self._peak[:] = -np.inf

    def add(self, step: int, theta: Array) -> None:
        if self._wanted is None or step in self._wanted:
            self._waiting[step] = theta.copy()  # A user's step may update θ in place.
            if len(self._waiting) >= self._stretch:
                self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        steps = np.array(list(self._waiting))
        if self._problem.vectorised:
            values = self._measured(np.array(list(self._waiting.values())))
        else:
            values = np.transpose([self._measured(theta) for theta in self._waiting.values()])
        values = values.reshape(len(values), len(steps), -1)
        np.maximum(self._peak, values[-1].max(axis=0), out=self._peak)
        columns = slice(*np.searchsorted(self._kept, [steps[0], steps[-1] + 1]))
        self._out[:, :, columns] = values[:, np.searchsorted(steps, self._kept[columns])].mT
        self._waiting = {}

    def _measured(self, theta: Array) -> Array:
        values = self._problem.measure(theta, self._truth)
        return stacked_quantities(self._problem, values, f"{type(self._problem).__name__}.measure")
