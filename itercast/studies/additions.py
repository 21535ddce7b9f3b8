"""What a user has added to results.nc, carried into the file that replaces it."""

import json
import logging
import shutil
from itertools import count
from pathlib import Path

import h5netcdf
import pandas as pd
import xarray as xr

from itercast.data.places import is_as_written


def carry_additions(old: Path, new: Path) -> None:
    """Copy attributes, variables and groups that `new` lacks. Values over `cell` follow their cell's settings.

    Where something cannot be carried, such as an edited value or a note on a dropped cell, the old file is kept too.
    """
    with old.open("rb") as before, new.open("rb") as after:
        groups = xr.open_groups(before, engine="h5netcdf", decode_cf=False)
        fresh = xr.open_dataset(after, engine="h5netcdf", decode_cf=False)
        stored = groups["/"]
        attributes = {name: _missing(stored[name], fresh[name]) for name in fresh.variables if name in stored.variables}
        own_attributes = _missing(stored, fresh)
        groups["/"] = stored.drop_vars([*fresh.variables, *_own_names(stored)], errors="ignore").drop_attrs(deep=False)
        settings = [name for name in ("lam", *json.loads(fresh.attrs["settings"])) if name in stored]
        positions = _identities(stored, settings).get_indexer(_identities(fresh, settings))
        added = {name: each.load() for name, each in groups.items() if each.variables or each.attrs}
        fitting = {name: _fitted(each, stored.sizes["cell"], positions, fresh) for name, each in added.items()}
        dropped = len(set(positions) - {-1}) < stored.sizes["cell"]
    incomplete = any(
        len(fitting[name]) < len(each) or (dropped and "cell" in each.dims) for name, each in added.items()
    )
    if incomplete or not is_as_written(old):
        _keep_copy(old)
    for name, each in fitting.items():
        each.to_netcdf(new, mode="a", group=name, engine="h5netcdf")
    if own_attributes or any(attributes.values()):
        with h5netcdf.File(new, "a") as file:
            file.attrs.update(own_attributes)
            for variable, values in attributes.items():
                file[variable].attrs.update(values)


def _own_names(results: xr.Dataset) -> list[str]:
    return [name for key in ("settings", "quantities") for name in json.loads(results.attrs.get(key, "[]"))]


def _missing(old: xr.Dataset | xr.DataArray, new: xr.Dataset | xr.DataArray) -> dict[str, object]:
    return {name: value for name, value in old.attrs.items() if name not in new.attrs and not name.startswith("_")}


def _identities(results: xr.Dataset, names: list[str]) -> pd.Index:
    settings = pd.Series([repr(row) for row in zip(*(results[name].values.tolist() for name in names), strict=True)])
    return pd.Index(settings + settings.groupby(settings).cumcount().astype(str))  # listed schedules look alike


def _fitted(added: xr.Dataset, cells: int, positions: "pd.Index[int]", fresh: xr.Dataset) -> xr.Dataset:
    """In the new order of the cells, with gaps for new ones, and without what the other axes no longer fit."""
    added = xr.decode_cf(added, decode_times=False, decode_timedelta=False).drop_encoding()
    if added.sizes.get("cell") == cells:
        blanks = {name: "" for name, values in added.variables.items() if values.dtype.kind in "OSU"}
        added = added.assign_coords(cell=range(cells)).reindex(cell=positions, fill_value=blanks).drop_vars("cell")
    return added.drop_dims([name for name, size in added.sizes.items() if fresh.sizes.get(name, size) != size])


def _keep_copy(path: Path) -> None:
    copy = next(each for n in count(1) if not (each := path.with_suffix(f".{n}.nc")).exists())
    shutil.copy2(path, copy)
    logging.getLogger(__name__).warning("%s may hold changes that the new results lack. It is kept as %s.", path, copy)
