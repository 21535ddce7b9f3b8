"""Bring results.nc from each earlier format to the next, in memory. A file is never rewritten for this."""

import json

import numpy as np
import xarray as xr


def _with_named_quantities(data: xr.Dataset) -> xr.Dataset:
    """Add the lists of quantities and settings, which format 1 lacked because it had only one problem."""
    quantities = {
        "sq_error": ("squared error", "log"),
        "alpha": ("α", "linear"),
        "beta": ("β", "square"),
        "alpha_tilde": ("α̃", "linear"),
        "beta_tilde": ("β̃", "square"),
    }
    starts = [f"start_{name}" for name in list(quantities)[1:]]
    settings = ["method", "design", "problem", "d", "d_tilde", "sigma", "m", "schedule", "steps", *starts]
    data = data.copy()
    if "problem" not in data:
        data["problem"] = "cell", np.full(data.sizes["cell"], "sensing", dtype=object)
    for name, (label, scale) in quantities.items():
        data[name].attrs = {"long_name": label, "scale": scale} | data[name].attrs
    return data.assign_attrs(quantities=json.dumps(list(quantities)), settings=json.dumps(settings))


MIGRATIONS = {1: _with_named_quantities}
FORMAT = len(MIGRATIONS) + 1
