"""Alternating minimisation."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from itercast.algorithms.linear import ridge_move
from itercast.model import AbstractProblem, Method, Minibatch
from itercast.model.losses import SQUARED
from itercast.model.problem import Samples
from itercast.support.checks import MAX_SIZE, Array


@runtime_checkable
class HasLinearBlocks(Protocol):
    """A problem whose θ falls into blocks, such that the output is linear in each block while the others are held."""

    def blocks(self) -> list[slice]:
        """Return the slices of θ that are the blocks."""


@dataclass(frozen=True, eq=False, repr=False)
class AltMin(Method):
    """Alternating minimisation: least squares for μ on one batch, then for ν on another. It has no learning rate.

    m: the batch size, which must exceed d.

    >>> print(AltMin(m=800))
    alternating minimisation, m = 800
    """

    title = "alternating minimisation"
    batches = 2
    vectorised = True

    def step(self, theta: Array, batch: Minibatch, t: int) -> Array:
        """Solve each fit for the change in θ, so that a noiseless run converges to rounding."""
        theta = theta.copy()
        for index, block in enumerate(_blocks_of(batch.problem)):
            batch = batch.another() if index else batch
            J = _block_jacobian(batch.problem, theta, batch.samples, index)
            theta[..., block] += ridge_move(J, batch.y - batch.output(theta), 0.0)
        return theta

    def batch_range(self, problem: AbstractProblem) -> tuple[int, int]:
        return 2 * problem.dimension, MAX_SIZE

    def check(self, problem: AbstractProblem, steps: int) -> None:
        if len(_blocks_of(problem)) != 2:
            raise ValueError(f"alternating minimisation needs a bilinear problem of rank one, got {problem}")
        if problem.loss_function != SQUARED:
            raise ValueError(f"alternating minimisation needs the squared loss, got {problem.loss_function.name}")
        smallest = int(problem.sampling.epoch(self.m).min())
        if smallest <= problem.dimension:
            advice = "" if smallest == self.m else " That is the last batch of an epoch, so give drop_last=True"
            sizes = f"m = {smallest:,} and d = {problem.dimension:,}."
            raise ValueError(f"alternating minimisation needs m > d, got {sizes}{advice}")


def _blocks_of(problem: AbstractProblem) -> list[slice]:
    return problem.blocks() if isinstance(problem, HasLinearBlocks) else []


def _block_jacobian(problem: AbstractProblem, theta: Array, samples: Samples, index: int) -> Array:
    """Return the Jacobian's columns for one block, by the problem's own `block_jacobian` if it has that shortcut."""
    if hasattr(problem, "block_jacobian"):
        columns: Array = problem.block_jacobian(theta, samples, index)
        return columns
    return problem.jacobian(theta, samples)[..., _blocks_of(problem)[index]]
