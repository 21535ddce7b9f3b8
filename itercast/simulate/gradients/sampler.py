"""Runs of any gradient method on a `GaussianProblem`, from gradients that are drawn without their features."""

import math
from functools import cached_property
from typing import cast

import numpy as np

from itercast.algorithms.compiled_chain import CompiledChain, compiled_chain
from itercast.algorithms.gradient_method import GradientMethod, GradientState
from itercast.compiled.lanes import WIDTH
from itercast.model import Setting
from itercast.model.fields import field_names
from itercast.model.losses import CompiledLoss
from itercast.problems import IndexModel, Problem
from itercast.problems.designs import Design
from itercast.problems.gaussian import GaussianProblem
from itercast.simulate.generators import Generators
from itercast.simulate.gradients.coordinates import in_given_coordinates, needs_only_gradients
from itercast.simulate.gradients.draws import Model, Workspace
from itercast.simulate.gradients.loop import Block, Descent, run_trials
from itercast.simulate.sampler import Sampler, Trials, Work, sampler_for, stacked_quantities
from itercast.support.checks import Array, require_memory

_BLOCK_NUMBERS = 2**14  # A block's θ holds about so many numbers, which hides NumPy's overhead and stays in the cache.
_MOST_RECORDED_NUMBERS = 2**20  # A block is made smaller if its records would hold more.


@sampler_for(Problem, GradientMethod)
@sampler_for(IndexModel, GradientMethod)
class GradientSampler(Sampler[GaussianProblem, GradientMethod]):
    """The exact sampler of every method that needs only the gradient at θ. A step costs O(d + m).

    A chain of built-in transforms runs inside the compiled loop. A user's own `init` and `update` are called from
    Python, with the gradients of a whole block of trials drawn at once.
    """

    serves_subclasses = True

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.method = cast(GradientMethod, in_given_coordinates(self.problem, self.method).for_steps(self.steps))

    @classmethod
    def unsupported(cls, setting: Setting) -> list[str]:
        """Accept every setting of the method, since the sampler takes the method's own steps."""
        return [name for name in super().unsupported(setting) if name not in field_names(setting.method)]

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        problem = setting.problem
        has_normal_features = isinstance(problem, GaussianProblem) and problem.design == Design()
        has_fresh_samples = problem.sampling.rows is None
        has_compiled_loss = isinstance(problem.loss_function, CompiledLoss)
        return has_normal_features and has_fresh_samples and has_compiled_loss and needs_only_gradients(setting.method)

    def seconds(self) -> float:
        columns = sum(self.problem.widths)
        samples = self.method.m * len(self.problem.spectra)
        compiled = 1e-9 * (150 + (1 + 0.4 * columns) * self._size + 3 * columns * samples)
        if self._chain is not None:
            return compiled
        return compiled + (5e-9 * self._size if self.method.vectorised else 1e-5)

    def numbers(self) -> float:
        columns = sum(self.problem.widths)
        coordinates = len(self.problem.spectra) * columns * self.problem.dimension
        return 8.0 * max(coordinates, _BLOCK_NUMBERS) + 8.0 * columns * self.method.m

    def prepare(self, trials: Trials, workers: int) -> tuple[Work, int]:
        kept = np.union1d(trials.kept, [self.steps])
        recorded = len(kept) * len(self.problem.spectra) * sum(self.problem.widths) ** 2
        what = f"the reduced engine at m = {self.method.m:,} and d = {self.problem.dimension:,}"
        require_memory(workers * (self.numbers() + 4.0 * recorded), what, "lower m or d, or keep fewer steps")
        block_size = max(min(_BLOCK_NUMBERS // self._size, _MOST_RECORDED_NUMBERS // recorded), 1)
        model = Model.of(self.problem, self.method.m)

        def work(part: range, stop: Array) -> None:
            workspace = Workspace.of(model)
            for first in part[::block_size]:
                numbers = range(first, min(first + block_size, part.stop))
                rng = Generators(trials, numbers, with_axis=True)
                theta, truths = self.problem.begin(self.setting.start, rng)
                assert isinstance(truths, list)
                truth = np.concatenate([each.reshape(len(numbers), -1) for each in truths], axis=-1)
                block = Block(model, workspace, rng.streams, np.ascontiguousarray(truth))
                with np.errstate(all="ignore"):  # An overflow is a result here.
                    values = self._quantities(block, np.ascontiguousarray(theta), kept, stop)
                trials.out[:, first : numbers.stop] = values[..., : len(trials.kept)]
                trials.peak[first : numbers.stop] = values[-1].max(axis=-1)

        least_block = block_size if self._chain is None else min(block_size, WIDTH)
        return work, min(least_block, math.ceil(len(trials.peak) / workers))

    @cached_property
    def _chain(self) -> CompiledChain | None:
        return compiled_chain(self.method)

    @property
    def _size(self) -> int:
        """The length of θ."""
        return self.problem.widths[1] * sum(spectrum.d for spectrum in self.problem.spectra)

    def _quantities(self, block: Block, theta: Array, kept: Array, stop: Array) -> Array:
        """Run a block of trials, and return their quantities over (quantity, trial, kept step)."""
        if self._chain is None:
            triangles = self._run_in_python(block, theta, kept, stop)
        else:
            triangles, _ = _run(block, self._chain, self._rates, theta, kept, stop)
        values = self.problem.quantities_at(list(np.moveaxis(triangles, 2, 0)))
        return stacked_quantities(self.problem, values, "the problem")

    @cached_property
    def _rates(self) -> Array:
        return np.array(self.method.learning_rates(self.steps), float)

    def _run_in_python(self, block: Block, theta: Array, kept: Array, stop: Array) -> Array:
        """Return R over (trial, kept step, side), from runs that call the method's own `descend` for each step.

        The compiled loop draws the gradients, as the directions of one step of plain SGD at a learning rate of 0.
        """
        plain = CompiledChain(np.empty(0, np.int64), np.empty((0, 3)), 0.0, 0)
        no_step, one_step = np.array([[0], [1]])
        triangles = np.zeros((len(theta), len(kept), *block.work.triangle.shape))
        states: list[GradientState] = [self.method.begin(each) for each in self._by_call(theta)]
        recorded = 0
        for t in range(self.steps + 1):
            if t == kept[recorded]:
                iterates = self._joined([self.method.iterate(state) for state in states])
                triangles[:, [recorded]], _ = _run(block, plain, np.zeros(0), iterates, no_step, stop)
                recorded += 1
            if t == self.steps or stop[0]:
                break
            _, gradients = _run(
                block, plain, np.zeros(1), self._joined([each.theta for each in states]), one_step, stop
            )
            states = [self.method.descend(*pair, t) for pair in zip(states, self._by_call(gradients), strict=True)]
        return triangles

    def _by_call(self, array: Array) -> list[Array]:
        """Split an array over trials into the parts that the method takes in one call."""
        return [array] if self.method.vectorised else list(array)

    def _joined(self, parts: list[Array]) -> Array:
        """Join the θ of each call into one array over trials."""
        joined = np.array(parts[0] if self.method.vectorised else parts, float, order="C")
        if joined.shape[1:] != (self._size,):
            raise ValueError(f"{self.method.title} must give a direction of the shape of θ, got {parts[0].shape}")
        return joined


def _run(
    block: Block, chain: CompiledChain, rates: Array, theta: Array, kept: Array, stop: Array
) -> tuple[Array, Array]:
    """Run the compiled loop, which moves θ in place. Return R at the kept steps, and the last step's directions."""
    size = theta.shape[-1]
    descent = Descent(chain, rates, np.empty_like(theta), np.empty(size), np.empty((chain.state_vectors, size)))
    triangles = np.zeros((len(theta), len(kept), *block.work.triangle.shape))
    run_trials(block, descent, theta, kept, triangles, stop)
    return triangles, descent.directions
