"""A study's stored results, and the sections of its report."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from itercast.model.curves import QUANTITIES
from itercast.model.panels import LABELS, curve_panel
from itercast.model.results import Panel, Result, Series
from itercast.studies.storage import FILE_NAME, open_dataset, reading

_MOST_SECTIONS, _MOST_ROWS, _MOST_CURVES = 24, 3000, 8
_AXES = {
    "method": "method",
    "design": "design",
    "d": "d",
    "d_tilde": "d̃",
    "sigma": "σ",
    "m": "m",
    "schedule": "λ",
    "steps": "steps",
    "start_alpha": "α₀",
    "start_beta": "β₀",
    "start_alpha_tilde": "α̃₀",
    "start_beta_tilde": "β̃₀",
}
_URGENCY = {"disagrees": 0, "failed": 1, "inconclusive": 2, "agrees": 3}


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
        return str(min(self.cells["status"], key=_URGENCY.__getitem__))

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

    def sections(self) -> list[Result]:
        """An overview, and then the cells that most need a look."""
        ranked = self.cells.sort_values("status", key=lambda column: column.map(_URGENCY), kind="stable")
        return [self._overview(ranked), *(self._section(i) for i in ranked.index[:_MOST_SECTIONS])]

    def name_of(self, cell: int) -> str:
        return f"Cell {cell}: {self._label(cell, self._varied())}"

    def __repr__(self) -> str:
        return f"{self.title}\n{self._tally()}"

    def _tally(self) -> str:
        counts = self.cells["status"].value_counts()
        words = {"disagrees": "disagree", "failed": "failed", "inconclusive": "inconclusive", "agrees": "agree"}
        return (
            f"Of {len(self.cells):,} cells: "
            f"{', '.join(f'{counts[status]:,} {word}' for status, word in words.items() if status in counts)}."
        )

    def _varied(self) -> list[str]:
        """The settings that tell the cells apart, without those that follow from earlier ones."""
        varied: list[str] = []
        for name in _AXES:
            if len(self.cells[[*varied, name]].drop_duplicates()) > len(
                self.cells[varied].drop_duplicates() if varied else [0]
            ):
                varied.append(name)
        return varied or ["d"]

    def _label(self, i: int, names: list[str]) -> str:
        values = ((name, self.cells.at[i, name]) for name in names)
        return ", ".join(
            x if name in ("method", "design") else f"{_AXES[name]} = {x if isinstance(x, str) else format(x, '.7g')}"
            for name, x in values
        )

    def _cell(self, i: int) -> xr.Dataset:
        with reading(self.path):
            cell = self.data[["step", *QUANTITIES]].isel(cell=i).load()
        return cell.isel(point=cell["step"].values >= 0).set_coords("step").swap_dims(point="step")

    def _section(self, i: int) -> Result:
        row, panels = self.cells.loc[i], []
        if row["status"] != "failed":
            cell, bands = self._cell(i), {"": "predicted", "_low": "predicted_q05", "_high": "predicted_q95"}
            runs = (
                cell.sel(curve=["mean", "median", "q05", "q95"])
                .rename(curve="statistic")
                .assign(trials=row["trials"], diverged=row["diverged"])
            )
            predicted = {
                f"{name}{end}": cell[name].sel(curve=curve, drop=True)
                for name in QUANTITIES
                for end, curve in bands.items()
            }
            theory = xr.Dataset(predicted, attrs={"settings": json.dumps({"band": 0.9})})
            panels = [
                curve_panel(name, runs, theory)
                for name in (("sq_error", "alpha", "beta") if row["status"] == "agrees" else LABELS)
            ]
        return Result(
            title=self.name_of(i),
            status=row["status"],
            summary=row["summary"],
            notes=[row["notes"]] * bool(row["notes"]),
            figures=panels[: 3 if len(self.cells) > 12 else 5],
            settings=row[list(_AXES)].to_dict(),
        )

    def _overview(self, ranked: pd.DataFrame) -> Result:
        varied, ran = self._varied(), self.cells[self.cells["status"] != "failed"]
        shown = [
            name
            for name in _AXES
            if name in varied or (name in ("m", "schedule", "steps") and self.cells[name].nunique() > 1)
        ]
        headings = {name: _AXES[name] for name in shown} | {
            "status": "status",
            "final_predicted": "predicted",
            "final_mean": "mean of runs",
        }
        notes = [
            "Each cell is judged on its own, with an error rate of 0.001. The table gives the final squared errors."
        ]
        if len(ranked) > _MOST_SECTIONS:
            notes.append(
                f"The {_MOST_SECTIONS} cells that most need a look follow, and the table lists up to {_MOST_ROWS:,}. "
                "The results file has all."
            )
        return Result(
            title="Overview",
            summary=self._tally(),
            notes=notes,
            figures=self._panels(ran, varied) if len(ran) else [],
            table=ranked[list(headings)].rename(columns=headings).head(_MOST_ROWS).reset_index().to_dict("records"),
            settings=self.provenance,
        )

    def _panels(self, ran: pd.DataFrame, varied: list[str]) -> list[Panel]:
        curves = []
        chosen = ran.index[np.unique(np.linspace(0, len(ran) - 1, _MOST_CURVES).astype(int))]
        for group, i in enumerate(chosen):
            error = self._cell(i)["sq_error"]
            few = error.sel(curve="mean")[:: -(1 + error.sizes["step"] // 12)]
            curves += [
                Series(
                    "line",
                    self._label(i, varied),
                    error["step"].values,
                    error.sel(curve="predicted").values,
                    group=group,
                ),
                Series("points", "", few["step"].values, few.values, group=group),
            ]
        some = f", {len(chosen)} cells" * (len(chosen) < len(ran))
        panels = [
            Panel(
                f"predictions (lines) and runs{some}",
                "step",
                "squared error",
                curves,
                "xy" if ran["steps"].nunique() > 1 else "y",
            )
        ]
        with np.errstate(all="ignore"):
            gaps = np.log(ran["final_mean"] / ran["final_predicted"])
        groups = {"agrees": 0, "disagrees": 1, "inconclusive": 4}
        for name in [
            name for name in ("lam" if each == "schedule" else each for each in varied) if ran[name].dtype.kind in "if"
        ][:2]:
            if ran[name].notna().any():
                parts = [(status, rows) for status, rows in ran.groupby("status")]
                label, log = _AXES.get(name, "λ"), bool(ran[name].min() > 0)
                finals = [
                    Series("points", str(status), rows[name], rows["final_mean"], group=groups[str(status)])
                    for status, rows in parts
                ]
                offsets = [
                    Series("points", str(status), rows[name], gaps[rows.index], group=groups[str(status)])
                    for status, rows in parts
                ]
                panels.append(
                    Panel(f"final error, by {label}", label, "mean squared error", finals, "xy" if log else "y")
                )
                panels.append(
                    Panel(f"final gap, by {label}", label, "ln(mean / prediction)", offsets, "x" if log else "")
                )
        return panels


def open_results(path: str | PathLike[str]) -> StudyResults:
    """From results.nc, or from the folder that holds it. Nothing is recomputed."""
    file = Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)
    data = open_dataset(file)
    with reading(file):
        cells = data[[name for name in data if data[name].dims == ("cell",)]].to_dataframe()
        if not set(cells["status"]) <= set(_URGENCY):
            raise ValueError("it holds an unknown status")
        return StudyResults(file, data, cells, json.loads(data.attrs["provenance"]))
