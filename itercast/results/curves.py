"""The Dataset that predictions and runs are both returned in."""

import json
from collections.abc import Hashable, Iterable, Mapping
from functools import cache
from importlib.metadata import version

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from itercast.model import SQ_ERROR, Quantity
from itercast.support.checks import Array

QUANTILES = {"median": 0.5, "q05": 0.05, "q95": 0.95, "q25": 0.25, "q75": 0.75}
STATISTICS = ["mean", *QUANTILES]
_SUFFIXES = "_low", "_high", "_mean", "_geometric"  # A theory gives a quantity's band and means under these.


def spaced_steps(steps: int, most: int) -> Array:
    """Return at most `most` steps from 0 to `steps`: all if they fit, or else evenly spread, with more near 0."""
    if steps < most:
        return np.arange(steps + 1)
    early = steps ** np.linspace(0, 1, most // 5)
    return np.unique(np.concatenate([early, np.linspace(0, steps, most - early.size)]).round().astype(np.int64))


def labelled(arrays: Mapping[str, Array], dims: tuple[str, ...], quantities: Iterable[Quantity]) -> dict[str, object]:
    """Return the arrays as variables of a Dataset. A quantity's variable carries its label and its scale.

    An array's first axes are named by `dims`. Any others are those of a quantity that is itself an array.
    """
    by_name = {each.name: each for each in quantities}
    variables: dict[str, object] = {}
    for name, values in arrays.items():
        quantity = by_name.get(name) or by_name.get(name.rpartition("_")[0]) or Quantity(name, name)
        own_dims = quantity.dims or tuple(f"{quantity.name}_{axis}" for axis in range(values.ndim - len(dims)))
        attributes = {"long_name": quantity.label, "scale": quantity.scale} if name in by_name else None
        variables[name] = xr.Variable((*dims, *own_dims), values, attributes, fastpath=True)
    return variables


def curves(
    variables: Mapping[str, object], step: ArrayLike, settings: Mapping[str, object], **coords: ArrayLike
) -> xr.Dataset:
    """Return a Dataset of curves. Its settings are one JSON string, since netCDF refuses booleans and None."""
    return xr.Dataset(variables, {"step": step, **coords}, {"settings": json.dumps(settings)})


def names_in(data: xr.Dataset) -> list[str]:
    """Return the names of the quantities, with the objective first. Their bands and means are left out."""
    over_steps = [str(name) for name in data if "step" in data[name].dims]
    names = [name for name in over_steps if _quantity_behind(name, data) == name]
    objective = data.attrs.get("objective", SQ_ERROR.name)
    return sorted(names, key=lambda name: name != objective)


def split_arrays(data: xr.Dataset) -> xr.Dataset:
    """Replace each quantity that is an array by one variable for each entry, with a name such as "overlaps[0,1]".

    An array's own dimensions are those that come after `step`.
    """
    all_dims = [data[name].dims for name in names_in(data)]
    own_dims = {dim for dims in all_dims for dim in dims[dims.index("step") + 1 :]} - {"trial", "statistic"}
    if not own_dims:
        return data
    variables: dict[Hashable, xr.Variable] = {}
    for name in map(str, data):
        variable = data[name].variable
        dims = [dim for dim in variable.dims if dim in own_dims]
        if not dims:
            variables[name] = variable
            continue
        quantity = _quantity_behind(name, data)
        for index in np.ndindex(*(data.sizes[dim] for dim in dims)):
            subscript = f"[{','.join(map(str, index))}]"
            entry = variable.isel(dict(zip(dims, index, strict=True)))
            entry.attrs = variable.attrs | {"long_name": variable.attrs.get("long_name", quantity) + subscript}
            variables[quantity + subscript + name.removeprefix(quantity)] = entry
    return data.drop_vars(list(data)).drop_dims(own_dims, errors="ignore").assign(variables)


def array_name(entry: str) -> str:
    """Return the name of the array that an entry from `split_arrays` belongs to. Any other name is its own."""
    return entry.partition("[")[0]


def summary_of(runs: xr.Dataset) -> xr.Dataset:
    """Return the mean and the `QUANTILES` of each quantity at each step. Trials that diverged count too."""

    def statistics(values: Array) -> Array:
        with np.errstate(all="ignore"):
            quantiles = np.quantile(values, list(QUANTILES.values()), axis=0, method="nearest")
            return np.vstack([values.mean(axis=0), quantiles])

    runs = split_arrays(runs)
    variables = {
        name: (("statistic", "step"), statistics(runs[name].transpose("trial", "step").values), runs[name].attrs)
        for name in names_in(runs)
    }
    diverged = int(runs["diverged"].values.sum()) if "diverged" in runs else 0
    counts = {"trials": runs.sizes["trial"], "diverged": diverged}
    return xr.Dataset({**variables, **counts}, {"statistic": STATISTICS, "step": runs["step"].values}, runs.attrs)


@cache
def versions() -> dict[str, str]:
    """Return the versions of the packages that a result's numbers depend on."""
    return {name: version(name) for name in ("itercast", "numpy", "scipy", "numba", "xarray")}


def _quantity_behind(name: str, data: xr.Dataset) -> str:
    """Return the quantity whose band or mean this variable holds, or else the variable's own name."""
    stems = (name.removesuffix(suffix) for suffix in _SUFFIXES)
    return next((stem for stem in stems if stem != name and stem in data), name)
