"""Predicted curves, for one setting or a grid of them."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from itercast.model import Method, Problem, State
from itercast.model.checks import Array, probability, require_memory
from itercast.model.curves import QUANTITIES, checked_steps, curves, divergence_level, settings_of
from itercast.model.parallel import in_threads, worker_count
from itercast.predictions.bands import band_of, spread_of
from itercast.predictions.recursion import trajectory


def predict(
    problem: Problem,
    method: Method,
    start: State,
    steps: int,
    *,
    band: float | None = None,
    lam: ArrayLike | None = None,
    m: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    workers: int | None = None,
) -> xr.Dataset:
    """Run a method's deterministic recursion.

    Returns `alpha`, `beta`, `alpha_tilde`, `beta_tilde` and `sq_error` over `step`, with the flags `in_proven_range`
    and `diverged`.

    band: a probability. Adds `sq_error_low` and `sq_error_high`, the same for the coordinates, and `sq_error_mean`,
        the runs' mean with its offset of order 1/d. At each step, that share of runs should lie in the band.
    lam, m, sigma: lists of values to use in place of the method's or the problem's. Each adds a labelled dimension,
        and the grid is shared among `workers` threads.
    """
    steps, workers = checked_steps(problem, method, start, steps), worker_count(workers)
    level = None if band is None else probability("band", band)
    given = {"lam": lam, "m": m, "sigma": sigma}
    axes = {name: _axis(name, values) for name, values in given.items() if values is not None}
    if "lam" in axes and not method.has_lam:
        raise ValueError(f"{method.title} has no lam to vary")
    shape = tuple(map(len, axes.values()))
    count = float(np.prod(shape, dtype=float))
    numbers = (count * (5 if level is None else 30) + 1) * (steps + 1) + 200 * count
    require_memory(numbers, f"{count:,.0f} curve(s) of {steps:,} steps", "ask for fewer")
    cells = [_cell(problem, method, steps, dict(zip(axes, values, strict=True))) for values in product(*axes.values())]

    paths = np.empty((len(cells), 5, steps + 1))
    spreads = np.empty((2, 5, len(cells), 0 if level is None else steps + 1))

    def fill(indices: range, stop: Array) -> None:
        for i in indices:
            trajectory(*cells[i], start, steps, paths[i], stop)
            if level is not None:
                spreads[:, :, i] = spread_of(*cells[i], start, paths[i], stop)

    in_threads(fill, len(cells), 1 + 10**4 // (steps + 100), workers, "Predicting", brief=steps <= 10**4)
    arrays = dict(zip(QUANTITIES, paths.swapaxes(0, 1), strict=True))
    if level is not None:
        arrays |= band_of(spreads[0], spreads[1], level)
    flags = {
        "in_proven_range": [each.in_proven_range(where, steps) for where, each in cells],
        "diverged": paths[:, 4].max(axis=1) > [divergence_level(where, start) for where, _ in cells],
    }
    variables: dict[str, Any] = {name: ((*axes, "step"), values.reshape(*shape, -1)) for name, values in arrays.items()}
    variables |= {name: (tuple(axes), np.reshape(values, shape)) for name, values in flags.items()}
    settings = settings_of(problem, method, start, steps) | {"band": level}
    return curves(variables, pd.RangeIndex(steps + 1), settings, **axes)


def one_step_spread(problem: Problem, method: Method, start: State) -> tuple[Array, Array]:
    """The predicted means and standard deviations of α, β², α̃, β̃² and the squared error after one step."""
    path = trajectory(problem, method, start, checked_steps(problem, method, start, 1))
    mean, variance = spread_of(problem, method, start, path)
    return mean[:, 1], np.sqrt(variance[:, 1])


def _axis(name: str, values: ArrayLike) -> Array:
    axis = np.atleast_1d(values)
    if axis.ndim > 1 or not axis.size:
        raise ValueError(f"{name} must be a list of one or more numbers, got shape {axis.shape}")
    return axis


def _cell(problem: Problem, method: Method, steps: int, changes: dict[str, Any]) -> tuple[Problem, Method]:
    if "sigma" in changes:
        problem = replace(problem, sigma=changes.pop("sigma"))
    method = replace(method, **changes) if changes else method
    method.check(problem, steps)
    return problem, method
