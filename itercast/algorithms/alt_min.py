"""Alternating minimisation."""

from dataclasses import dataclass

from itercast.algorithms.linear import ridge_move
from itercast.model import AbstractProblem, Method, Minibatch
from itercast.support.checks import MAX_SIZE, Array


@dataclass(frozen=True, eq=False, repr=False)
class AltMin(Method):
    """Alternating minimisation: least squares for μ on one batch, then for ν on another. There is no step size.

    m: the batch size, which must exceed d.

    >>> print(AltMin(m=800))
    alternating minimisation, m = 800
    """

    title = "alternating minimisation"
    batches = 2
    vectorised = True

    def step(self, theta: Array, batch: Minibatch, t: int) -> Array:
        """Each fit is solved for the change in θ, so that a noiseless run converges to rounding."""
        theta = theta.copy()
        for index, block in enumerate(batch.problem.blocks()):
            batch = batch.another() if index else batch
            J = batch.problem.block_jacobian(theta, batch.samples, index)
            theta[..., block] += ridge_move(J, batch.y - batch.output(theta), 0.0)
        return theta

    def batch_range(self, problem: AbstractProblem) -> tuple[int, int]:
        return 2 * problem.dimension, MAX_SIZE

    def check(self, problem: AbstractProblem, steps: int) -> None:
        if len(problem.blocks()) != 2:
            raise ValueError(f"alternating minimisation needs a bilinear problem of rank one, got {problem}")
        if self.m <= problem.dimension:
            raise ValueError(f"alternating minimisation needs m > d, got m = {self.m:,} and d = {problem.dimension:,}")
