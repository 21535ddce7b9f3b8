"""Runs of SGD and prox-linear on the rows of a least-squares table."""

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.chains.least_squares_steps import Rows, Stepper, take_steps, work_shape
from itercast.compiled.lanes import padded
from itercast.model import Minibatch, Setting
from itercast.model.sampling import RowOrder
from itercast.problems import DataProblem
from itercast.problems.rows.moments import RowMoments
from itercast.support.checks import Array

_PICKS = 2**17  # So many row numbers are drawn at a time.


def rows_in_eigenbasis(moments: RowMoments) -> Rows:
    """Return the problem in its Hessian's eigenbasis, where measuring the squared error costs no more than a row."""
    return Rows(moments.padded_rows, moments.residual, padded(moments.solution), padded(moments.h), len(moments.h))


def seconds_per_step(setting: Setting) -> float:
    """Return a rough cost of one step of `descend`."""
    m = setting.method.m
    d = setting.problem.dimension
    small = min(m, d) if isinstance(setting.method, ProxLinear) else 0
    return float(1e-9 * (10 + m * (8 + 0.2 * d) + small * (3 * small + 0.04 * (m * d + small**2))))


def descend(
    setting: Setting,
    rows: Rows,
    first: Array,
    lam: Array,
    rng: np.random.Generator,
    recorded: Array,
    errors: Array,
    stop: Array,
) -> Array:
    """Run a linear model from the error `first`, and return its last error.

    The squared error after each number of steps in `recorded` is put in `errors`.
    """
    method = setting.method
    assert isinstance(method, SGD | ProxLinear)
    is_proximal = isinstance(method, ProxLinear)
    stepper = Stepper(
        is_proximal=is_proximal,
        momentum=method.momentum if isinstance(method, SGD) else 0.0,
        weight_decay=method.weight_decay,
        error=padded(first),
        velocity=padded(np.zeros(len(first))),
        work=np.empty(work_shape(method.m, len(first)) if is_proximal else (0, 0)),
    )
    order = RowOrder(setting.problem.sampling, method.m, rng)
    stretch = max(_PICKS // method.m, 1)
    for done in range(0, len(lam), stretch):
        if stop[0]:
            break
        part = lam[done : done + stretch]
        within = slice(*np.searchsorted(recorded, [done, done + len(part)], side="right"))
        own_marks = np.append(recorded[within] - done, -1)
        take_steps(rows, stepper, *order.take(len(part)), part, own_marks, errors[within])
    return stepper.error.ravel()[: len(first)]


def bilinear_iterates(setting: Setting, trials: int, rng: np.random.Generator, recorded: Array, stop: Array) -> Array:
    """Run the bilinear model by the method's own steps, and return its iterates over (trial, marked step, entry)."""
    problem, method, start, _ = setting
    assert isinstance(problem, DataProblem)
    theta = np.tile(problem.first_theta(start), (trials, 1))
    iterates = np.full((trials, len(recorded), theta.shape[1]), np.nan)
    batches = iter(lambda: problem.rows(None, rng.integers(len(problem.table.y), size=(trials, method.m))), None)
    carried = method.begin(theta)
    done = 0
    for column, record in enumerate(recorded):
        for t in range(done, done if stop[0] else record):
            carried = method.step(carried, Minibatch(problem, batches), t)
        done = record
        iterates[:, column] = method.iterate(carried)
    return iterates
