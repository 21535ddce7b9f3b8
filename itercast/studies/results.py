"""A study's stored results."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from itercast.model import SQ_ERROR
from itercast.results.curves import STATISTICS
from itercast.results.labels import distinguishing_names, label, with_defaults
from itercast.studies.opening import open_dataset, reading
from itercast.studies.rates import LEARNING_RATE_PREFIX
from itercast.studies.storage import FILE_NAME
from itercast.studies.work import PREDICTED_CURVES

# The statuses are in the order of how much a cell needs a look, each with its words for a count of cells.
_STATUS_WORDS = {
    "disagrees": "disagree",
    "failed": "failed",
    "inconclusive": "inconclusive",
    "agrees": "agree",
    "simulated": "have no theory",
}
URGENCY = {status: rank for rank, status in enumerate(_STATUS_WORDS)}


@dataclass(frozen=True, repr=False, eq=False)
class StudyResults:
    """What a study has stored. It holds no file open.

    path: its results.nc.
    data: the contents of that file.
    cells: a row for each cell, with its settings and its verdict.
    provenance: the study's keys, and the versions of the packages that ran it.
    """

    path: Path
    data: xr.Dataset
    cells: pd.DataFrame
    provenance: dict[str, Any]

    @property
    def title(self) -> str:
        return str(self.data.attrs["title"])

    @property
    def status(self) -> str:
        """The worst status among the cells."""
        return str(min(self.cells["status"], key=URGENCY.__getitem__))

    @property
    def quantities(self) -> list[str]:
        """The names of the stored quantities, with the objective first."""
        return list(json.loads(self.data.attrs["quantities"]))

    @property
    def settings(self) -> list[str]:
        """The columns of `cells` that hold settings."""
        return list(json.loads(self.data.attrs["settings"]))

    @cached_property
    def varied(self) -> list[str]:
        """The settings that tell the cells apart."""
        return distinguishing_names(self._values) or ["d" if "d" in self.settings else "method"]

    def values_of(self, i: int) -> dict[str, Any]:
        """Return the settings that cell i has, as legends and titles take them."""
        return self._values[i]

    def objective_of(self, i: int) -> str:
        """Return the name of cell i's objective. A file that does not name it is from when that was always the same."""
        return str(self.cells.at[i, "objective"]) if "objective" in self.cells else SQ_ERROR.name

    def name_of(self, cell: int) -> str:
        """Return a cell's number, with the settings that tell it from the others."""
        return f"Cell {cell}: {label(self.values_of(cell), self.varied)}"

    def tally(self) -> str:
        """Return a sentence that counts the cells by their status."""
        counts = self.cells["status"].value_counts()
        parts = (f"{counts[status]:,} {words}" for status, words in _STATUS_WORDS.items() if status in counts)
        return f"Of {len(self.cells):,} cells: {', '.join(parts)}."

    def curves(self) -> pd.DataFrame:
        """Return a table with a row for each cell and stored step, and a column for each quantity and curve."""
        with reading(self.path):
            data = self.data[["step", *self.quantities]].compute()
        is_stored = data["step"].values >= 0
        columns = {
            f"{name}_{curve}": data[name].sel(curve=curve).values[is_stored]
            for name in self.quantities
            for curve in data["curve"].values
        }
        return pd.DataFrame({"cell": np.nonzero(is_stored)[0], "step": data["step"].values[is_stored], **columns})

    def cell(self, i: int) -> xr.Dataset:
        """Return one cell's quantities, over `curve` and `step`."""
        with reading(self.path):
            cell = self.data[["step", *self.quantities]].isel(cell=i).compute()
        return cell.isel(point=cell["step"].values >= 0).set_coords("step").swap_dims(point="step")

    def runs_and_theory(self, i: int) -> tuple[xr.Dataset, xr.Dataset]:
        """Return the summary of a cell's runs and its prediction, as figures take them, with what it has of each."""
        cell = self.cell(i)
        stored = cell["curve"].values.tolist()
        attributes = {"objective": self.objective_of(i), "settings": json.dumps({"band": 0.9})}
        statistics = [name for name in STATISTICS if name in stored]
        rows = [stored.index(name) for name in statistics]
        runs: dict[str, object] = {name: self.cells.at[i, name] for name in ("trials", "diverged")}
        theory = {}
        for name in self.quantities:
            values, labels = cell[name].values, cell[name].attrs
            if not np.isnan(values[rows]).all():
                runs[name] = ("statistic", "step"), values[rows], labels
            for curve, suffix in PREDICTED_CURVES.items():
                if not np.isnan(predicted := values[stored.index(curve)]).all():
                    theory[name + suffix] = "step", predicted, labels
        step = {"step": cell["step"].values}
        return xr.Dataset(runs, step | {"statistic": statistics}, attributes), xr.Dataset(theory, step, attributes)

    @cached_property
    def _values(self) -> list[dict[str, Any]]:
        """The settings of each cell, with the learning rate in the form that describes it best."""
        every = []
        for row, lam in zip(self.cells[self.settings].to_dict("records"), self.cells["lam"], strict=True):
            values: dict[str, Any] = {}
            for name, value in row.items():
                if name == "schedule":
                    values |= _rate_values(value, lam)
                elif value != "" and not pd.isna(value):
                    values[name] = value
            every.append(values)
        return with_defaults(every)

    def __repr__(self) -> str:
        return f"{self.title}\n{self.tally()}"


def _rate_values(schedule: str, lam: float) -> dict[str, float | str]:
    """Return a stored schedule under the name of what it describes. A constant one is given in both forms."""
    if not math.isnan(lam):
        return {"lam": lam, "learning_rate": 1 / lam}
    if schedule.startswith(LEARNING_RATE_PREFIX):
        return {"learning_rate": schedule.removeprefix(LEARNING_RATE_PREFIX)}
    if schedule == "none":
        return {}
    return {"schedule" if schedule.isalpha() else "lam": schedule}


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
