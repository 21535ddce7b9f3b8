"""The Dataset that predictions and runs are both returned in."""

import json
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from itercast.model.checks import MAX_STEPS, Array, whole
from itercast.model.methods import Method
from itercast.model.problem import COORDINATES, Problem, State

QUANTITIES = (*COORDINATES, "sq_error")
BLOW_UP = 1e6


def checked_steps(problem: Problem, method: Method, start: State, steps: int) -> int:
    """`steps` as an int, once the four arguments that every entry point takes are known to fit together."""
    for name, value, kind in (("problem", problem, Problem), ("method", method, Method), ("start", start, State)):
        if not isinstance(value, kind):
            raise ValueError(f"{name} must be a {kind.__name__}, got {value!r}")
    steps = whole("steps", steps, 0, MAX_STEPS)
    method.check(problem, steps)
    return steps


def divergence_level(problem: Problem, start: State) -> float:
    """A curve has diverged once its squared error passes this level."""
    return BLOW_UP * (1 + start.sq_error + problem.sigma**2)


def spaced_steps(steps: int, most: int) -> Array:
    """At most `most` steps from 0 to `steps`: all if they fit, or else evenly spread, with more near the start."""
    if steps < most:
        return np.arange(steps + 1)
    early = steps ** np.linspace(0, 1, most // 5)
    return np.unique(np.concatenate([early, np.linspace(0, steps, most - early.size)]).round().astype(np.int64))


def settings_of(problem: Problem, method: Method, start: State, steps: int) -> dict[str, Any]:
    return {"problem": {**vars(problem)}, "method": method.settings(), "start": {**vars(start)}, "steps": steps}


def curves(variables: dict[str, Any], step: Any, settings: dict[str, Any], **coords: Any) -> xr.Dataset:
    """Settings go into one JSON string, because netCDF attributes refuse booleans, None and huge integers."""
    return xr.Dataset(variables, {"step": step, **coords}, {"settings": json.dumps(settings)})


def summary_of(runs: xr.Dataset) -> xr.Dataset:
    """The mean, median, 5% and 95% points of each quantity at each step. Diverged trials count."""

    def statistics(values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.vstack([values.mean(axis=0), np.quantile(values, [0.5, 0.05, 0.95], axis=0, method="nearest")])

    variables = {name: (("statistic", "step"), statistics(runs[name].values)) for name in QUANTITIES}
    counts = {"trials": runs.sizes["trial"], "diverged": int(runs["diverged"].values.sum())}
    coords = {"statistic": ["mean", "median", "q05", "q95"], "step": runs["step"].values}
    return xr.Dataset({**variables, **counts}, coords)


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in ("itercast", "numpy", "scipy", "numba", "statsmodels", "xarray")}
