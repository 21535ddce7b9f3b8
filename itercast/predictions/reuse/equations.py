"""Set up the mean-field equations of a problem and a method, and turn one solution into the problem's quantities."""

import math

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.model.problem import Start
from itercast.predictions.reuse.blocks import Blocks, Relaxation, block_edges, every_other_edge
from itercast.predictions.reuse.design import Design, Workload
from itercast.predictions.reuse.samples import SampleProcess, gradient_jumps
from itercast.predictions.reuse.solver import Solution, solve
from itercast.predictions.reuse.weights import WeightProcess
from itercast.predictions.theory import Curves
from itercast.problems import RandomStart
from itercast.problems.data_sets import TRAIN_LOSS
from itercast.problems.gaussian import GaussianProblem
from itercast.support.checks import Array
from itercast.support.parallel import one_blas_thread

_GROUPING = 1.25  # Eigenvalues within this ratio of each other share a group.
_MOST_EXACT_STEPS = 800  # Linear regression with a full batch is exact if no steps are merged, and cheap up to here.
_TOLERANCE = 1e-3  # A prox-linear step is solved to this share of its length, which is far below the sampling error,
_EXACT_TOLERANCE = 1e-7  # or to this where there is no sampling error.


class Equations:
    """The equations of a run of so many steps, for any learning rates."""

    def __init__(self, problem: GaussianProblem, method: SGD | ProxLinear, start: Start, steps: int) -> None:
        self._problem = problem
        self._method = method
        self._momentum = method.momentum if isinstance(method, SGD) else 0.0
        self._sizes = problem.sampling.batch_sizes(method.m, np.arange(steps))
        self._starts = problem.start_moments(start, _GROUPING)
        if isinstance(start, RandomStart):  # It is uncorrelated with the truth in every group.
            self._starts = [each._replace(covariances=each.covariances * np.eye(2)) for each in self._starts]
        self.truth_variances = np.array([each.covariances[:, 0, 0].sum() for each in self._starts])

    def design(self, rates: Array) -> Design | None:
        """Return the blocks and the draws that suit these learning rates, or None if there would be too many blocks."""
        problem = self._problem
        assert problem.n is not None
        sides = len(self._starts)
        mean, top, noise_gain = problem.curvature
        of_data_set = noise_gain / problem.n + self._method.weight_decay
        relaxation = Relaxation(top + of_data_set, sides * mean + of_data_set)
        is_linear = sides == 1 and problem.degree == 1 and problem.loss_function.name == "squared"
        if is_linear and problem.shuffle and self._method.m >= problem.n and len(rates) <= _MOST_EXACT_STEPS:
            edges: Array | None = np.arange(len(rates) + 1)
        else:
            edges = block_edges(rates / (1 - self._momentum), self._sizes, relaxation)
        if edges is None:
            return None
        workload = Workload(
            blocks=self.blocks(edges, rates),
            sampling=problem.sampling,
            m=self._method.m,
            sides=sides,
            groups=sum(len(each.covariances) for each in self._starts),
            is_proximal=isinstance(self._method, ProxLinear),
            uses_stein=gradient_jumps(problem),
            is_linear=is_linear,
        )
        return Design.of(workload)

    def blocks(self, edges: Array, rates: Array) -> Blocks:
        """Return the blocks with these edges, for a learning rate at each step."""
        return Blocks.between(edges, rates, self._sizes, self._momentum, self._problem.sampling)

    def solve(self, design: Design, blocks: Blocks, seed: int, stop: Array) -> Curves:
        """Return the quantities at the blocks' edges, from the draws that this seed gives. NaN marks divergence."""
        is_proximal = design.workload.is_proximal
        rng = np.random.default_rng(seed)
        weights = [WeightProcess(each, blocks, self._method.weight_decay, is_proximal) for each in self._starts]
        tolerance = _EXACT_TOLERANCE if design.workload.is_exact else _TOLERANCE
        with np.errstate(all="ignore"), one_blas_thread():  # An overflow is a result here.
            visits = design.visits(blocks.samples, rng)
            samples = SampleProcess(self._problem, visits, blocks.samples, self.truth_variances, is_proximal, rng)
            solution = solve(samples, weights, blocks, tolerance if is_proximal else None, stop)
            return self._quantities(solution, blocks)

    def extrapolated(self, design: Design, rates: Array, seed: int, stop: Array) -> Curves:
        """Return what `solve` does, with the error of merging taken out by Richardson's extrapolation.

        That error is of first order in the blocks' length. A second solution on the same draws, with blocks twice as
        long, shows how large it is.
        """
        fine = design.workload.blocks
        curves = self.solve(design, fine, seed, stop)
        coarse = self.blocks(every_other_edge(fine.edges, self._sizes), rates)
        if len(coarse.edges) == len(fine.edges):
            return curves
        coarse_curves = self.solve(design, coarse, seed, stop)
        shared = np.searchsorted(fine.edges, coarse.edges)
        fine_lag = fine.lag[shared]
        with np.errstate(all="ignore"):
            weights = np.minimum(fine_lag / (coarse.lag - fine_lag), 1)
            for quantity in self._problem.quantities:
                values, is_linear = curves[quantity.name], quantity.scale == "linear"
                pair = np.array([values[shared], coarse_curves[quantity.name]])
                change = weights * np.subtract(*(pair if is_linear else np.log(pair)))
                change = np.interp(fine.edges, coarse.edges, np.where(np.isfinite(change), change, 0))
                curves[quantity.name] = values + change if is_linear else values * np.exp(change)
        return curves

    def _quantities(self, solution: Solution, blocks: Blocks) -> Curves:
        triangles = np.zeros((len(self._starts), len(blocks.edges), 2, 2))
        for side, R in enumerate(triangles):
            R[:, 0, 0] = math.sqrt(self.truth_variances[side])
            R[:, 0, 1] = solution.overlaps[:, side] / R[:, 0, 0]
            R[:, 1, 1] = np.sqrt(np.maximum(solution.variances[:, side] - R[:, 0, 1] ** 2, 0))
        measured = blocks.measured_edges
        train_loss = geometric_interpolation(blocks.edges, blocks.edges[measured], solution.train_loss[measured])
        return {**self._problem.quantities_at(list(triangles)), TRAIN_LOSS.name: train_loss}


def geometric_interpolation(steps: Array, known_steps: Array, values: Array) -> Array:
    """Interpolate an error or a loss along straight lines in its logarithm. Where it is NaN, it becomes infinite."""
    with np.errstate(all="ignore"):
        return np.asarray(np.fmin(np.exp(np.interp(steps, known_steps, np.log(values + 1e-300))), np.inf))
