"""The band of a run on a table.

While the error itself causes much of the gradient's noise, runs differ by a random factor and a few rare rows decide
the tails, so the band comes from simulated runs. Late in a long run the error is close to normal, and a formula serves.
"""

import numpy as np

from itercast.chains import rows
from itercast.compiled.lanes import WIDTH
from itercast.model import Setting
from itercast.model.entries import stacked_quantities
from itercast.predictions import bands
from itercast.predictions.rows.covariance import ErrorMoments
from itercast.problems import DataProblem
from itercast.results.curves import spaced_steps
from itercast.support.checks import Array
from itercast.support.parallel import in_threads, one_blas_thread, worker_count

_MOST_BILINEAR_MARKS = 60  # Measuring the bilinear model takes a pass over the table.
_TOGETHER = 8 * WIDTH  # So many runs of the bilinear model share each call to NumPy.


def seconds_per_run(setting: Setting, steps: int) -> float:
    """Return a rough cost of one of the band's runs, if it has so many steps."""
    problem = setting.problem
    assert isinstance(problem, DataProblem)
    if problem.is_linear:
        return 5e-5 + steps * rows.seconds_per_step(setting)
    measuring = 1e-9 * min(steps + 1, _MOST_BILINEAR_MARKS) * len(problem.table.y) * (5 + 0.1 * problem.dimension)
    return measuring + steps * (1e-6 + 20 * rows.seconds_per_step(setting))


def simulated_edges(setting: Setting, first_error: Array, steps: int, level: float, stop: Array) -> Array:
    """Return the band's edges over (edge, quantity, step) for so many first steps, from runs on a fixed seed."""
    problem = setting.problem
    assert isinstance(problem, DataProblem)
    recorded = bands.marked_steps(steps) if problem.is_linear else spaced_steps(steps, _MOST_BILINEAR_MARKS)
    runs = np.empty((len(problem.quantities), bands.runs_for_band(seconds_per_run(setting, steps)), len(recorded)))

    def simulate(part: range, interrupted: Array) -> None:
        rng = np.random.default_rng([0, part.start])
        with np.errstate(all="ignore"):  # An overflow is a result here.
            if problem.is_linear:
                errors = _linear_errors(setting, first_error, len(part), rng, recorded, stop)
                values = {"sq_error": errors, "train_loss": errors + problem.table.least_loss}
            else:
                values = dict(problem.measure(rows.bilinear_iterates(setting, len(part), rng, recorded, stop), None))
        runs[:, part.start : part.stop] = stacked_quantities(problem, values, "the problem")

    with one_blas_thread():
        in_threads(simulate, runs.shape[1], _TOGETHER, worker_count(None), "Finding the band", brief=False)
    return np.apply_along_axis(bands.interpolated_in_logs, -1, bands.edges_of(np.fmin(runs, np.inf), level), recorded)


def _linear_errors(
    setting: Setting, first_error: Array, trials: int, rng: np.random.Generator, recorded: Array, stop: Array
) -> Array:
    """Return the squared errors of so many runs of a linear model, at the recorded steps."""
    assert isinstance(setting.problem, DataProblem)
    moments = setting.problem.table.moments()
    table = rows.rows_in_eigenbasis(moments)
    lam = setting.schedule[: recorded[-1]].copy()
    errors = np.full((trials, len(recorded)), first_error**2 @ moments.h)
    for row in errors:
        rows.descend(setting, table, first_error, lam, rng, recorded[1:], row[1:], stop)
    return errors


def edges_by_formula(moments: ErrorMoments, level: float) -> Array:
    """Return the band's edges at the recursion's own steps, by the gamma law with the error's mean and variance."""
    from scipy.special import gammaincinv  # This is slow to import.

    with np.errstate(all="ignore"):
        shape = np.fmin(moments.mean**2 / moments.variance, 1e12)
        edges: Array = moments.mean * gammaincinv(shape, [[(1 - level) / 2], [(1 + level) / 2]]) / shape
    return edges
