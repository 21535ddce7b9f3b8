"""Read stored runs and theories, which are curves over the steps."""

from os import PathLike

import numpy as np
import pandas as pd
import xarray as xr

from itercast.data.frames import place_of
from itercast.data.reading import read_rows, reading
from itercast.data.tables import Table
from itercast.support.checks import Array


def read_curves(
    path: str | PathLike[str], axis: str | None = None, decimal: str | None = None, encoding: str = "utf-8-sig"
) -> Array | xr.Dataset:
    """Read a theory or some runs.

    A table has a row for each step of each trial. Its columns are `step`, or else `axis`, the quantities, and for runs
    `trial`. The names are made lower case.

    path: a table, or a netCDF, .npy or .npz file.
    axis: the column to use in place of `step`.
    decimal, encoding: as for `read_samples`.

    Returns an array for NumPy's files, and otherwise a Dataset.

    >>> from pathlib import Path
    >>> _ = Path("theory.csv").write_text("step,loss\\n0,1\\n1,0.5")
    >>> read_curves("theory.csv")["loss"].values
    array([1. , 0.5])
    """
    with reading(path) as file:
        if file.suffix.lower() == ".nc":
            with file.open("rb") as opened:
                return xr.load_dataset(opened)
        if file.suffix.lower() not in (".npy", ".npz"):
            return _from_table(Table(file, decimal, encoding, header=True), (axis or "step").lower())
    return read_rows(path)[0]


def _from_table(table: Table, axis: str) -> xr.Dataset:
    """Arrange a table's columns of numbers over its steps, and over its trials if it has a column for them."""
    columns = {table.label(i).lower(): i for i in table.numeric_columns()}
    trial = [i for i, name in enumerate(table.names) if name.lower() == "trial"]
    columns.pop("trial", None)
    if axis not in columns:
        raise ValueError(f"it needs a column of numbers named {axis!r}, and has {[*columns]}")
    if axis != "step":
        columns.pop("step", None)
    frame = pd.DataFrame(table.numbers_with_gaps([*columns.values()]), table.frame.index, [*columns], float)
    frame[axis] = table.numbers([columns[axis]])[:, 0]
    if trial:
        labels = table.frame[trial[0]]
        if labels.hasnans:
            raise ValueError(f"{place_of(labels, np.argmax(labels.isna()))} names no trial")
        frame["trial"] = pd.factorize(labels)[0]
    keys = ["trial", axis] if trial else [axis]
    if (twice := frame.duplicated(keys)).any():
        raise ValueError(f"{place_of(frame, np.argmax(twice))} repeats the {' and '.join(keys)} of an earlier one")
    return frame.set_index(keys).sort_index().to_xarray()  # type: ignore[no-any-return]
