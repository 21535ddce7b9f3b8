"""A study's stored results."""

import json
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from itercast.results.curves import STATISTICS
from itercast.studies.labels import URGENCY, label, tally, varied
from itercast.studies.storage import FILE_NAME, open_dataset, reading

_BANDS = {"": "predicted", "_low": "predicted_q05", "_high": "predicted_q95"}


@dataclass(frozen=True, repr=False, eq=False)
class StudyResults:
    path: Path
    data: xr.Dataset  # the file, opened lazily
    cells: pd.DataFrame  # a row for each cell: its settings and its verdict
    provenance: dict[str, Any]

    @property
    def title(self) -> str:
        return str(self.data.attrs["title"])

    @property
    def status(self) -> str:
        """The worst among the cells."""
        return str(min(self.cells["status"], key=URGENCY.__getitem__))

    @property
    def quantities(self) -> list[str]:
        """With the squared error first."""
        return list(json.loads(self.data.attrs["quantities"]))

    @property
    def settings(self) -> list[str]:
        """The columns of `cells` that hold them."""
        return list(json.loads(self.data.attrs["settings"]))

    @cached_property
    def varied(self) -> list[str]:
        """The settings that tell the cells apart."""
        return varied(self.cells, self.settings)

    def curves(self) -> pd.DataFrame:
        """A row for each cell and stored step, and a column for each quantity and curve."""
        with reading(self.path):
            data = self.data[["step", *self.quantities]].load()
        stored = data["step"].values >= 0
        columns = {
            f"{name}_{curve}": data[name].sel(curve=curve).values[stored]
            for name in self.quantities
            for curve in data["curve"].values
        }
        return pd.DataFrame({"cell": np.nonzero(stored)[0], "step": data["step"].values[stored], **columns})

    def cell(self, i: int) -> xr.Dataset:
        """One cell's quantities, over `curve` and `step`."""
        with reading(self.path):
            cell = self.data[["step", *self.quantities]].isel(cell=i).load()
        return cell.isel(point=cell["step"].values >= 0).set_coords("step").swap_dims(point="step")

    def runs_and_theory(self, i: int) -> tuple[xr.Dataset, xr.Dataset]:
        """One cell's summary of its runs, and what it has of a prediction, as figures take them."""
        cell = self.cell(i)
        runs = cell.sel(curve=STATISTICS).rename(curve="statistic")
        runs = runs.assign(trials=self.cells.at[i, "trials"], diverged=self.cells.at[i, "diverged"])
        curves = {name + end: cell[name].sel(curve=curve, drop=True) for name in cell for end, curve in _BANDS.items()}  # type: ignore[operator]
        known = {name: curve for name, curve in curves.items() if not np.isnan(curve.values).all()}
        return runs, xr.Dataset(known, attrs={"settings": json.dumps({"band": 0.9})})

    def name_of(self, cell: int) -> str:
        return f"Cell {cell}: {label(self.cells, cell, self.varied)}"

    def __repr__(self) -> str:
        return f"{self.title}\n{tally(self.cells)}"


def open_results(path: str | PathLike[str]) -> StudyResults:
    """Open what a study stored, with this release or an earlier one. Nothing is recomputed.

    path: results.nc, or the folder that holds it.

    Returns the same as `run_study`.

    >>> from itercast.studies import Study, run_study
    >>> stored = run_study(Study(d=50, m=8, steps=5, trials=32), "results").path
    >>> open_results(stored).cells["m"].tolist()
    [8]
    """
    file = Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)
    data = open_dataset(file)
    with reading(file):
        cells = data[[name for name in data if data[name].dims == ("cell",)]].to_dataframe()
        if not set(cells["status"]) <= set(URGENCY):
            raise ValueError("it holds an unknown status")
        return StudyResults(file, data, cells, json.loads(data.attrs["provenance"]))
