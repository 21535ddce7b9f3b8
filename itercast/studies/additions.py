"""Carry what a user has added to results.nc into the file that replaces it."""

import json
import logging
import shutil
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import h5netcdf
import pandas as pd
import xarray as xr

from itercast.data.places import is_as_written
from itercast.support.checks import Array


def copy_user_additions(old: Path, new: Path) -> None:
    """Copy what a user added to the old results file into the new one, matching cells by their settings.

    Where something cannot be carried, such as an edited value or a note on a dropped cell, the old file is kept too.
    """
    with old.open("rb") as old_file, new.open("rb") as new_file, ExitStack() as opened:
        groups = xr.open_groups(old_file, engine="h5netcdf", decode_cf=False)
        for group in groups.values():
            opened.enter_context(group)
        fresh = opened.enter_context(xr.open_dataset(new_file, engine="h5netcdf", decode_cf=False))
        stored = groups["/"]
        file_attributes = _added_attributes(stored, fresh)
        in_both = [name for name in fresh.variables if name in stored.variables]
        attributes = {name: _added_attributes(stored[name], fresh[name]) for name in in_both}
        groups["/"] = stored.drop_vars([*in_both, *_own_names(stored)], errors="ignore").drop_attrs(deep=False)
        settings = [name for name in ("lam", *json.loads(fresh.attrs["settings"])) if name in stored]
        old_positions = _cell_identities(stored, settings).get_indexer(_cell_identities(fresh, settings))
        added = {name: each.load() for name, each in groups.items() if each.variables or each.attrs}
        carried = {name: _rearranged(each, stored.sizes["cell"], old_positions, fresh) for name, each in added.items()}
        has_dropped_cells = len(set(old_positions) - {-1}) < stored.sizes["cell"]
    is_incomplete = any(
        len(carried[name]) < len(each) or (has_dropped_cells and "cell" in each.dims) for name, each in added.items()
    )
    if is_incomplete or not is_as_written(old):
        _keep_copy(old)
    for name, each in carried.items():
        each.to_netcdf(new, mode="a", group=name, engine="h5netcdf")
    if file_attributes or any(attributes.values()):
        with h5netcdf.File(new, "a") as file:
            file.attrs.update(file_attributes)
            for variable, values in attributes.items():
                file[variable].attrs.update(values)


def _own_names(results: xr.Dataset) -> list[str]:
    """Return the variables that itercast wrote for the file's settings and quantities."""
    return [name for key in ("settings", "quantities") for name in json.loads(results.attrs.get(key, "[]"))]


def _added_attributes(old: xr.Dataset | xr.DataArray, new: xr.Dataset | xr.DataArray) -> dict[str, object]:
    """Return the attributes that only the old one has, apart from netCDF's own."""
    return {name: value for name, value in old.attrs.items() if name not in new.attrs and not name.startswith("_")}


def _cell_identities(results: xr.Dataset, names: list[str]) -> pd.Index:
    """Return a text for each cell that holds these settings. Cells whose settings read the same are numbered."""
    settings = pd.Series([repr(row) for row in zip(*(results[name].values.tolist() for name in names), strict=True)])
    return pd.Index(settings + settings.groupby(settings).cumcount().astype(str))


def _rearranged(added: xr.Dataset, old_cells: int, old_positions: Array, fresh: xr.Dataset) -> xr.Dataset:
    """Put the additions in the new order of the cells, with gaps for new ones. Drop those that fit no longer."""
    added = xr.decode_cf(added, decode_times=False, decode_timedelta=False).drop_encoding()
    if added.sizes.get("cell") == old_cells:
        blanks = {name: "" for name, values in added.variables.items() if values.dtype.kind in "OSU"}
        numbered = added.assign_coords(cell=range(old_cells))
        added = numbered.reindex(cell=old_positions, fill_value=blanks).drop_vars("cell")
    return added.drop_dims([name for name, size in added.sizes.items() if fresh.sizes.get(name, size) != size])


def _keep_copy(path: Path) -> None:
    """Copy the file to results.1.nc, or to the next number that is free."""
    copy = next(each for n in count(1) if not (each := path.with_suffix(f".{n}.nc")).exists())
    shutil.copy2(path, copy)
    logging.getLogger(__name__).warning("%s may hold changes that the new results lack. It is kept as %s.", path, copy)
