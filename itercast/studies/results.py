"""A study's stored results."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from itercast.model.curves import QUANTITIES
from itercast.model.panels import LABELS
from itercast.model.results import Result
from itercast.studies.labels import URGENCY, label, tally, varied
from itercast.studies.sections import sections_of
from itercast.studies.storage import FILE_NAME, open_dataset, reading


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

    def curves(self) -> pd.DataFrame:
        """A row for each cell and stored step, and a column for each quantity and curve."""
        with reading(self.path):
            data = self.data[["step", *QUANTITIES]].load()
        stored = data["step"].values >= 0
        columns = {
            f"{name}_{curve}": data[name].sel(curve=curve).values[stored]
            for name in LABELS
            for curve in data["curve"].values
        }
        return pd.DataFrame({"cell": np.nonzero(stored)[0], "step": data["step"].values[stored], **columns})

    def cell(self, i: int) -> xr.Dataset:
        """One cell's quantities, over `curve` and `step`."""
        with reading(self.path):
            cell = self.data[["step", *QUANTITIES]].isel(cell=i).load()
        return cell.isel(point=cell["step"].values >= 0).set_coords("step").swap_dims(point="step")

    def sections(self) -> list[Result]:
        """An overview, and then the cells that most need a look."""
        return sections_of(self)

    def name_of(self, cell: int) -> str:
        return f"Cell {cell}: {label(self.cells, cell, varied(self.cells))}"

    def __repr__(self) -> str:
        return f"{self.title}\n{tally(self.cells)}"


def open_results(path: str | PathLike[str]) -> StudyResults:
    """From results.nc, or from the folder that holds it. Nothing is recomputed."""
    file = Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)
    data = open_dataset(file)
    with reading(file):
        cells = data[[name for name in data if data[name].dims == ("cell",)]].to_dataframe()
        if not set(cells["status"]) <= set(URGENCY):
            raise ValueError("it holds an unknown status")
        return StudyResults(file, data, cells, json.loads(data.attrs["provenance"]))
