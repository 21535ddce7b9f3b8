"""One real run of a plan on a user's rows, for its coefficients."""

from dataclasses import replace

import numpy as np

from itercast.algorithms import SGD, GradientMethod
from itercast.model import Minibatch, Setting
from itercast.model.losses import SQUARED
from itercast.model.sampling import RowOrder, Sampling
from itercast.problems import DataProblem
from itercast.problems.rows.measuring import mean_scores
from itercast.simulate.carrying_out import Trained, UserRows, train
from itercast.simulate.dense import batches_of
from itercast.simulate.rows.least_squares import LeastSquaresSampler
from itercast.simulate.rows.runs import recorded_iterates
from itercast.simulate.rows.sampler import RowsSampler, linear_model
from itercast.simulate.sampler import SAMPLERS
from itercast.support.checks import Array

_CHECKED = 5000  # A finished run is set against least squares on about this many rows.
_MOST_COPIES = 2  # Splitting long rows may make the table this many times as large.
_BLOW_UP = 1e3  # A run has diverged if its loss ends this many times above that of its start and of a model of zeros.


@train.register
def _train_on_rows(
    planned: DataProblem, setting: Setting, rows: UserRows, rng: np.random.Generator, shuffle: bool
) -> Trained:
    """Run a plan's setting once on these rows. The rows that it was planned on are not needed."""
    if planned.is_weighted and rows.weights is None:
        raise ValueError("the plan was made on weighted rows, so give weights= for these")
    problem = planned.on_rows(*rows).with_settings(shuffle=shuffle or planned.shuffle)
    table = problem.table
    start = problem.checked_start(setting.start)
    first = planned.first_theta(None) if start is None else problem.first_theta(start)
    with np.errstate(all="ignore"):
        theta = _last_theta(setting._replace(problem=problem), planned, first, rng)
        loss, first_loss, loss_of_zeros = _losses(problem, np.array([theta, first, np.zeros_like(first)]))
    if not loss <= first_loss + _BLOW_UP * (abs(first_loss) + abs(loss_of_zeros)):
        raise ValueError("the run diverged on these rows: plan on them, or on a larger pilot")
    outputs = problem.targets.outputs
    by_output = theta if outputs == 1 else theta.reshape(outputs, -1).T
    coefficients, notes = problem.columns.learned(by_output, table.training.sides, start)
    notes += [*problem.columns.notes_on_extension(planned.columns), *table.notes]
    excess = _excess(problem, theta) if problem.loss_function == SQUARED and outputs == 1 else 0.0
    return Trained(coefficients, loss, excess, table.target_rms, notes)


def _last_theta(setting: Setting, planned: DataProblem, theta: Array, rng: np.random.Generator) -> Array:
    """Run once from θ, in the quickest way that serves the setting."""
    problem, method, _, steps = setting
    assert isinstance(problem, DataProblem)
    if isinstance(method, GradientMethod) and RowsSampler.covers(setting):
        model = linear_model(problem)
        sampling = problem.sampling
        order = RowOrder(sampling, method.m, rng)
        if (copies := _copies_for_stability(problem, planned, method, steps)) is not None:
            shares = copies.mean() / copies * (1 if model.weights is None else model.weights)
            model = model._replace(weights=shares.astype(model.X.dtype))
            order = _OrderOfCopies(copies, sampling, method.m, rng)
            sampling = order.sampling
        if sampling.shuffle and sampling != planned.sampling:
            sizes = sampling.batch_sizes(method.m, np.arange(steps))  # The plan did not allow for these short batches.
            method = method.with_settings(learning_rate=method.learning_rates(steps) * sizes / sizes.max())
        (iterates,) = recorded_iterates(model, [method], theta, [order], np.array([steps]), np.zeros(1, bool))
        return iterates.ravel().astype(float)
    if SAMPLERS.find(setting) is LeastSquaresSampler:
        return LeastSquaresSampler(setting).last_theta(theta, rng)
    batches = batches_of(problem, method.m, None, rng, axis=0, ahead=1)
    carried = method.begin(theta.copy())
    for t in range(steps):
        carried = method.step(carried, Minibatch(problem, batches), t)
    return method.iterate(carried)


def _copies_for_stability(
    problem: DataProblem, planned: DataProblem, method: GradientMethod, steps: int
) -> Array | None:
    """Return how many copies of each row SGD should draw from, or None if the rows can be taken as they are.

    A step overshoots on a row whose squared length exceeds m/learning rate. Such a row, if it is longer than any that
    the plan allowed for, becomes k copies of weight 1/k. That leaves the loss as it is, where clipping would bias it.
    """
    if not isinstance(method, SGD) or not (peak := method.learning_rates(steps).max(initial=0)):
        return None
    longest_safe = max(method.m * (1 - method.momentum) / peak, planned.longest_row)
    copies: Array = np.maximum(np.ceil(problem.table.training.squared_lengths() / longest_safe), 1)
    are_few_long = 1 < copies.mean(dtype=float) <= _MOST_COPIES  # Otherwise the rows as a whole are unlike the plan's.
    return copies.astype(np.int64) if are_few_long else None


class _OrderOfCopies(RowOrder):
    """The order of the rows in a table that holds so many copies of each."""

    def __init__(self, copies: Array, sampling: Sampling, m: int, rng: np.random.Generator) -> None:
        self._originals = np.repeat(np.arange(len(copies), dtype=np.uint32), copies)
        self.sampling = replace(sampling, rows=len(self._originals))
        super().__init__(self.sampling, m, rng)

    def take(self, batches: int) -> tuple[Array, Array]:
        picks, sizes = super().take(batches)
        return self._originals[picks], sizes


def _losses(problem: DataProblem, thetas: Array) -> Array:
    """Return the training loss at each θ, without solving for the least one."""
    table = problem.table
    if problem.is_linear:
        losses: Array = mean_scores(table.training, problem.targets, thetas, with_accuracy=False)[0]
        return losses
    return np.array([np.mean((problem.output(theta, table.samples) - table.y) ** 2) for theta in thetas])


def _excess(problem: DataProblem, theta: Array) -> float:
    """Return the part of the loss that one least-squares step would remove, less what is chance on a sample of rows."""
    training = problem.table.training
    stride = 1 + len(training.y) // (_CHECKED + 8 * len(theta))
    rows = training.taken(np.arange(0, len(training.y), stride))
    roots = np.ones(len(rows.y)) if rows.weights is None else np.sqrt(rows.weights, dtype=float)
    misfit = roots * (problem.output(theta, rows.samples) - rows.y)
    J = roots[:, None] * problem.jacobian(theta, rows.samples)
    J = J / (np.linalg.norm(J, axis=0) + 1e-300)
    removed = J @ np.linalg.lstsq(J, misfit)[0]
    chance = 0.0 if stride == 1 else 3 * len(theta) / len(misfit)
    return float(np.mean(removed**2) - chance * np.mean(misfit**2))
