"""Run the compiled general recursion from Python: lay out its arguments, and name what it records."""

import numpy as np

from itercast.algorithms import ProxLinear
from itercast.model import Setting
from itercast.predictions.projections import loss_means, recursion
from itercast.predictions.projections.fixed_point import solver_for
from itercast.predictions.projections.order_parameters import SQUARE_ROWS, WIDE_ROWS, OrderParameters, Scratch
from itercast.predictions.projections.quadrature import Rule
from itercast.predictions.projections.recursion import History, Points, Steps
from itercast.predictions.theory import Curves
from itercast.problems.gaussian import GaussianProblem, StartMoments
from itercast.problems.links import ScaledErf
from itercast.problems.starts import COORDINATES
from itercast.support.checks import Array, UnconvergedError, require_memory


def run_recursion(
    setting: Setting, starts: list[StartMoments], steps: Steps, rule: Rule | ScaledErf, stop: Array
) -> Curves:
    """Return the quantities and the `noise` of each step, with the means by this rule or for this erf link."""
    problem = setting.problem
    assert isinstance(problem, GaussianProblem)
    truths, width = problem.widths
    sides = len(starts)
    length = len(steps.lam) + 1
    numbers = 4.0 * length * sides * width * (truths + width)
    require_memory(numbers, f"the overlaps of {length - 1:,} steps", "ask for fewer steps")
    size = truths + width * (2 if steps.momentum else 1)
    means = np.zeros((sides, 3, width, size))
    shapes = (), (), (sides, truths, width), (sides, width, width)
    history = History(*(np.full((length, *shape), np.nan) for shape in shapes))
    unsettled_step = recursion.follow(
        problem.compiled,
        steps,
        _first_state(starts, size),
        _points(rule) if isinstance(rule, Rule) else None,
        None if isinstance(rule, Rule) else rule,
        solver_for(means.shape) if isinstance(setting.method, ProxLinear) else None,
        means,
        Scratch(np.zeros((WIDE_ROWS, width, size)), np.zeros((SQUARE_ROWS, size, size))),
        history,
        stop,
    )
    require_settled(unsettled_step, setting)
    with np.errstate(all="ignore"):  # An overflow is a result here.
        overlaps = _overlaps(problem, starts, history)
    return overlaps | {"sq_error": np.fmin(history.sq_error, np.inf), "noise": history.noise}


def noisy_counts(start: StartMoments) -> Array:
    """Return how many directions of each group gather noise. As for rank one, two directions are left out, evenly."""
    counts = start.groups.counts
    noisy: Array = counts * (1 - 2 / counts.sum())
    return noisy


def require_settled(unsettled_step: int, setting: Setting) -> None:
    """Raise an error if a kernel has named a step whose equations it could not solve."""
    if unsettled_step >= 0:
        raise UnconvergedError(
            f"the theory's equations did not settle at step {unsettled_step:,} of {setting}: raise λ"
        )


def _first_state(starts: list[StartMoments], size: int) -> OrderParameters:
    """Return the state at the start, where z has so many entries and any velocity is zero."""
    groups = max(len(start.covariances) for start in starts)
    eigenvalues, counts = np.zeros((2, len(starts), groups))
    covariances = np.zeros((len(starts), groups, size, size))
    for side, start in enumerate(starts):
        used, projections, _ = start.covariances.shape
        eigenvalues[side, :used] = start.groups.values
        counts[side, :used] = noisy_counts(start)
        covariances[side, :used, :projections, :projections] = start.covariances
    coefficients = np.array([start.coefficients for start in starts], order="C")
    whitening = np.tile(np.eye(size), (len(starts), 1, 1))
    return OrderParameters(eigenvalues, counts, coefficients, covariances, covariances.sum(axis=1), whitening)


def _points(rule: Rule) -> Points:
    """Allocate the memory for a rule's points."""
    shape = rule.normals.shape
    count = len(rule.weights)
    return Points(*rule, np.zeros(shape), np.zeros(shape), np.zeros(count), np.zeros((loss_means.ROWS, count)))


def _overlaps(problem: GaussianProblem, starts: list[StartMoments], history: History) -> Curves:
    """Return α and β of each side for one unit or rank one, and otherwise the overlap matrices."""
    truths = problem.widths[0]
    curves: list[Array] = []
    for side, start in enumerate(starts):
        of_truth = start.covariances[:, :truths, :truths].sum(axis=0)
        M = history.coefficients[:, side]
        residual = history.residual_covariances[:, side]
        if problem.widths == (1, 1):
            curves += [M[:, 0, 0] * np.sqrt(of_truth[0, 0]), np.sqrt(np.abs(residual[:, 0, 0]))]
        else:
            with_truth = M.mT @ of_truth
            curves += [with_truth, with_truth @ M + residual]
    names = COORDINATES if problem.widths == (1, 1) else [quantity.name for quantity in problem.quantities]
    return dict(zip(names, curves, strict=False))
