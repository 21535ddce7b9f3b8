"""The Dataset that predictions and runs are both returned in."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from itercast.model import Quantity
from itercast.support.checks import Array

STATISTICS = ["mean", "median", "q05", "q95"]


def spaced_steps(steps: int, most: int) -> Array:
    """At most `most` steps from 0 to `steps`: all if they fit, or else evenly spread, with more near the start."""
    if steps < most:
        return np.arange(steps + 1)
    early = steps ** np.linspace(0, 1, most // 5)
    return np.unique(np.concatenate([early, np.linspace(0, steps, most - early.size)]).round().astype(np.int64))


def labelled(arrays: Mapping[str, Array], dims: tuple[str, ...], quantities: Iterable[Quantity]) -> dict[str, Any]:
    """Return the arrays as variables of a Dataset. A quantity's variable carries its label and its scale.

    An array's first axes are named by `dims`. Any others are those of a quantity that is itself an array.
    """
    by_name = {each.name: each for each in quantities}
    variables = {}
    for name, values in arrays.items():
        quantity = by_name.get(name) or by_name.get(name.rpartition("_")[0]) or Quantity(name, name)
        own_dims = quantity.dims or tuple(f"{quantity.name}_{axis}" for axis in range(values.ndim - len(dims)))
        attributes = {"long_name": quantity.label, "scale": quantity.scale} if name in by_name else None
        variables[name] = xr.Variable((*dims, *own_dims), values, attributes, fastpath=True)
    return variables


def curves(variables: dict[str, Any], step: Any, settings: dict[str, Any], **coords: Any) -> xr.Dataset:
    """Settings go into one JSON string, because netCDF attributes refuse booleans, None and huge integers."""
    return xr.Dataset(variables, {"step": step, **coords}, {"settings": json.dumps(settings)})


def names_in(data: xr.Dataset) -> list[str]:
    """Of the quantities, with the squared error first."""
    over_steps = [str(name) for name in data if "step" in data[name].dims]
    others = [name for name in over_steps if name != "sq_error" and name.rpartition("_")[2] not in _DERIVED]
    return ["sq_error", *others] if "sq_error" in over_steps else others


_DERIVED = "low", "high", "mean", "geometric"


def summary_of(runs: xr.Dataset) -> xr.Dataset:
    """The mean, median, 5% and 95% points of each quantity at each step. Diverged trials count."""

    def statistics(values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.vstack([values.mean(axis=0), np.quantile(values, [0.5, 0.05, 0.95], axis=0, method="nearest")])

    variables = {
        name: (("statistic", "step"), statistics(runs[name].values), runs[name].attrs) for name in names_in(runs)
    }
    counts = {
        "trials": runs.sizes["trial"],
        "diverged": int(runs["diverged"].values.sum()) if "diverged" in runs else 0,
    }
    return xr.Dataset({**variables, **counts}, {"statistic": STATISTICS, "step": runs["step"].values})


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in ("itercast", "numpy", "scipy", "numba", "xarray")}
