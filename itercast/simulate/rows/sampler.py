"""Trials of least squares on real rows, and one real run for its coefficients."""

import math
from typing import Any, NamedTuple

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.compiled.lanes import padded
from itercast.model import Minibatch, Setting
from itercast.problems import DataProblem
from itercast.problems.rows.problem import Order
from itercast.simulate.rows.steps import Rows, Stepper, run, work_shape
from itercast.simulate.sampler import SAMPLERS, Sampler, Trials, Work, sampler_for
from itercast.support.checks import Array, require_memory

_PICKS = 2**17  # rows picked at a time
_CHECKED = 5000  # rows, on which a finished run is set against least squares


@sampler_for(DataProblem, SGD, ProxLinear)
class RowsSampler(Sampler[Any, Any]):
    """The real iteration, in H's eigenbasis, where the squared error costs no more than a row."""

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        return isinstance(setting.problem, DataProblem) and setting.problem.is_linear

    def seconds(self) -> float:
        m = self.method.m
        d = self.problem.dimension
        small = min(m, d) if isinstance(self.method, ProxLinear) else 0
        return float(1e-9 * (10 + m * (8 + 0.2 * d) + small * (3 * small + 0.04 * (m * d + small**2))))

    def numbers(self) -> float:
        m = self.method.m
        return m + (math.prod(work_shape(m, self.problem.dimension)) if isinstance(self.method, ProxLinear) else 0)  # type: ignore[no-any-return]

    def prepare(self, trials: Trials, workers: int) -> tuple[Work, int]:
        require_memory(2 * workers * self.numbers(), f"batches of {self.method.m:,} rows", "lower m")
        moments = self.problem.table.moments()
        rows = Rows(padded(moments.rows), moments.residual, padded(moments.solution), padded(moments.h), len(moments.h))
        first = self.problem.first_theta(self.setting.start) @ moments.basis - moments.solution
        lam = self.setting.schedule.copy()
        marks = np.union1d(trials.kept, [0, self.steps])
        columns = np.searchsorted(marks, trials.kept)

        def work(part: range, stop: Array) -> None:
            errors = np.full(len(marks), first**2 @ moments.h)
            for trial in part:
                self.descend(rows, first, lam, trials.generator(trial), marks[1:], errors[1:], stop)
                np.fmin(errors, np.inf, out=errors)
                trials.out[0, trial] = errors[columns]
                trials.peak[trial] = errors.max()

        return work, 1

    def descend(
        self, rows: Rows, first: Array, lam: Array, rng: np.random.Generator, marks: Array, errors: Array, stop: Any
    ) -> Array:
        """Returns the last e."""
        method = self.method
        d = len(first)
        is_proximal = isinstance(method, ProxLinear)
        stepper = Stepper(
            m=method.m,
            is_proximal=is_proximal,
            momentum=getattr(method, "momentum", 0.0),
            decay=method.weight_decay,
            e=padded(first),
            velocity=padded(np.zeros(d)),
            work=np.empty(work_shape(method.m, d) if is_proximal else (0, 0)),
        )
        order = Order(len(rows.A), self.problem.shuffle)
        stretch = max(_PICKS // method.m, 1)
        for done in range(0, len(lam), stretch):
            if stop[0]:
                break
            part = lam[done : done + stretch]
            within = slice(*np.searchsorted(marks, [done, done + len(part)], side="right"))
            run(
                rows,
                stepper,
                order.next(len(part) * method.m, rng),
                part,
                np.append(marks[within] - done, -1),
                errors[within],
            )
        return stepper.e.ravel()[:d]


class Trained(NamedTuple):
    """The outcome of one run on a user's rows."""

    coefficients: Any  # They are in the user's units: one array, or (μ, ν) for the bilinear model.
    residual: float  # This is the mean squared residual.
    excess: float  # This much of it is surely more than least squares would leave.
    target_rms: float
    notes: list[str]  # They name the columns and levels that the plan's rows or these rows say nothing about.


def train(setting: Setting, X: Any, y: Any, Z: Any, rng: np.random.Generator, shuffle: bool) -> Trained:
    """Run a plan's setting once on these rows. The rows that it was planned on are not needed."""
    planned = setting.problem
    if not isinstance(planned, DataProblem):
        raise ValueError(f"only a plan for a DataProblem can be run on rows, and this is for {planned}")
    problem = planned.on_rows(X, y, Z, shuffle or planned.shuffle)
    table = problem.table
    start = problem.checked_start(setting.start)
    first = planned.first_theta(None) if start is None else problem.first_theta(start)
    setting = setting._replace(problem=problem)
    with np.errstate(all="ignore"):
        theta = _compiled(setting, first, rng) if SAMPLERS.find(setting) is RowsSampler else _plain(setting, first, rng)
        misfit = problem.output(theta, table.samples) - table.y
        first_misfit = problem.output(first, table.samples) - table.y
        if not misfit @ misfit <= 1e3 * (first_misfit @ first_misfit + table.y @ table.y):
            raise ValueError("the run diverged on these rows: plan on them, or on a larger pilot")
    coefficients, notes = problem.columns.learned(theta, table.samples[:-1], start)
    notes += problem.columns.notes_on_extension(planned.columns)
    return Trained(coefficients, np.mean(misfit**2), _excess(problem, theta, misfit), table.size, notes)


def _excess(problem: DataProblem, theta: Array, misfit: Array) -> float:
    """What one least-squares step would remove. On a sample of the rows, some of that is chance."""
    stride = 1 + len(misfit) // (_CHECKED + 8 * len(theta))
    J = problem.jacobian(theta, tuple(array[::stride] for array in problem.table.samples))
    J = J / (np.linalg.norm(J, axis=0) + 1e-300)
    sample = misfit[::stride]
    removed = J @ np.linalg.lstsq(J, sample)[0]
    chance = 0.0 if stride == 1 else 3 * len(theta) / len(sample)
    return float(np.mean(removed**2) - chance * np.mean(sample**2))


def _compiled(setting: Setting, theta: Array, rng: np.random.Generator) -> Array:
    sampler = RowsSampler(setting)
    X, y = sampler.problem.table.samples
    zeros = padded(np.zeros(len(theta)))
    rows = Rows(padded(X), y, origin=zeros, weights=zeros, d=len(theta))
    return sampler.descend(rows, theta, setting.schedule.copy(), rng, np.empty(0, np.int64), np.empty(0), [False])


def _plain(setting: Setting, theta: Array, rng: np.random.Generator) -> Array:
    problem: Any = setting.problem
    method = setting.method
    order = Order(len(problem.table.y), problem.shuffle)
    picks = (order.next(method.m, rng) for _ in range(setting.steps * method.batches))
    batches = (tuple(array[rows] for array in problem.table.samples) for rows in picks)
    carried = method.begin(theta.copy())
    for t in range(setting.steps):
        carried = method.step(carried, Minibatch(problem, batches), t)
    return method.iterate(carried)
