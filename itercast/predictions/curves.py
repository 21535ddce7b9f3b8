"""Predicted curves, for one setting or a grid of them."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from itercast.model import AbstractProblem, Method, Setting, checked_setting
from itercast.model.setting import Grid
from itercast.predictions.theory import Curves, theory_of
from itercast.results.curves import curves, labelled
from itercast.support.checks import Array, probability, require_memory
from itercast.support.parallel import in_threads, worker_count


def predict(
    problem: AbstractProblem,
    method: Method,
    start: Any,
    steps: int,
    *,
    band: float | None = None,
    workers: int | None = None,
    **grid: ArrayLike | None,
) -> xr.Dataset:
    """Compute what runs of a method will do, from its theory.

    problem, method, start, steps: the setting. A start of None is the problem's usual one.
    band: a probability. Adds `sq_error_low` and `sq_error_high`, the same for other quantities, and `sq_error_mean`,
        the runs' mean. At each step, that share of runs should lie in the band.
    workers: threads, among which a grid is shared.
    grid: lists of values for fields of the method or the problem, such as `learning_rate`, `m` or `sigma`.
        Each adds a dimension. A list of learning rates may hold schedules.

    Returns a Dataset with `sq_error` and the problem's other quantities over `step`, and the flags `in_proven_range`
    and `diverged`. Its attribute `notes` holds any caveats, and `band_source` says where a band comes from.

    >>> from itercast import Problem, ProxLinear, State
    >>> theory = predict(Problem(200, 0.1), ProxLinear(32, 10), State.from_overlap(0.9), 100)
    >>> print(f"{theory.sq_error[-1]:.4f}")
    0.0062
    """
    setting = checked_setting(problem, method, start, steps)
    workers = worker_count(workers)
    level = None if band is None else probability("band", band)
    cells = Grid(grid)
    length = setting.steps + 1
    numbers = (cells.count * (5 if level is None else 30) + 1) * length + 200 * cells.count
    require_memory(numbers, f"{cells.count:,.0f} curve(s) of {setting.steps:,} steps", "ask for fewer")
    theories = [theory_of(each) for each in cells.settings(Setting(problem, method, start, steps))]
    results: list[Curves] = [{} for _ in theories]

    def fill(indices: range, stop: Array) -> None:
        for i in indices:
            results[i] = theories[i].curves(stop)
            if level is not None:
                results[i] |= theories[i].band(results[i], level, stop)

    is_quick = length <= 10**4 and all(theory.has_quick_band for theory in theories)
    in_threads(fill, len(theories), 1 + 10**4 // (length + 100), workers, "Predicting", brief=is_quick)
    shared = [name for name in results[0] if len({np.shape(each.get(name, 0.0)) for each in results}) == 1]
    arrays = {name: cells.stacked([each[name] for each in results]) for name in shared}
    variables = labelled(arrays, (*cells.axes, "step"), setting.problem.quantities)
    objective = setting.problem.objective.name
    pairs = list(zip(theories, results, strict=True))
    flags = {
        "in_proven_range": [theory.in_proven_range for theory in theories],
        "diverged": [each[objective].max() > theory.setting.divergence_level for theory, each in pairs],
    }
    variables |= {name: (tuple(cells.axes), np.reshape(values, cells.shape)) for name, values in flags.items()}
    data = curves(variables, pd.RangeIndex(length), setting.description() | {"band": level}, **cells.axes)
    data.attrs["objective"] = objective
    if notes := " ".join(dict.fromkeys(note for theory in theories for note in theory.caveats())):
        data.attrs["notes"] = notes
    if level is not None:
        data.attrs["band_source"] = "; ".join(dict.fromkeys(str(theory.band_source) for theory in theories))
    return data
