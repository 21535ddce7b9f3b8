"""What a study's report shows: an overview, and then the cells that most need a look."""

import numpy as np
import pandas as pd

from itercast.results import Panel, Result, Series
from itercast.results.panels import curve_panel
from itercast.studies.labels import URGENCY, label, symbol, tally
from itercast.studies.results import StudyResults

_MOST_SECTIONS = 24
_MOST_ROWS = 3000
_MOST_CURVES = 8
_GROUPS = {"agrees": 0, "disagrees": 1, "inconclusive": 4, "simulated": 2}


def sections_of(results: StudyResults) -> list[Result]:
    ranked = results.cells.sort_values("status", key=lambda column: column.map(URGENCY), kind="stable")
    return [_overview(results, ranked), *(_section(results, i) for i in ranked.index[:_MOST_SECTIONS])]


def _section(results: StudyResults, i: int) -> Result:
    row = results.cells.loc[i]
    panels = []
    if row["status"] != "failed":
        runs, theory = results.runs_and_theory(i)
        brief = row["status"] == "agrees" or len(results.cells) > 12
        names = [name for name in results.quantities if not runs[name].isnull().all()][: 3 if brief else 5]
        panels = [curve_panel(name, runs, *([theory] if name in theory else [])) for name in names]
    return Result(
        title=results.name_of(i),
        status=row["status"],
        summary=row["summary"],
        notes=[row["notes"]] if row["notes"] else [],
        figures=panels,
        settings=row[results.settings].to_dict(),
    )


def _overview(results: StudyResults, ranked: pd.DataFrame) -> Result:
    cells = results.cells
    names = results.varied
    shown = {*names, *(name for name in ("m", "schedule", "steps") if cells[name].nunique() > 1)}
    headings = {name: symbol(name) for name in results.settings if name in shown}
    headings |= {"status": "status", "final_predicted": "predicted", "final_mean": "mean of runs"}
    notes = ["Each cell is judged on its own, with an error rate of 0.001. The table gives the final squared errors."]
    if len(cells) > _MOST_SECTIONS:
        notes.append(
            f"The {_MOST_SECTIONS} cells that most need a look follow, and the table lists up to {_MOST_ROWS:,}. "
            "The results file has all."
        )
    ran = cells[cells["status"] != "failed"]
    numeric = [name for name in ("lam" if x == "schedule" else x for x in names) if ran[name].dtype.kind in "if"]
    finals = [panel for name in numeric[:2] if ran[name].notna().any() for panel in _final_panels(ran, name)]
    return Result(
        title="Overview",
        summary=tally(cells),
        notes=notes,
        figures=[_curves_panel(results, ran, names), *finals] if len(ran) else [],
        table=ranked[list(headings)].rename(columns=headings).head(_MOST_ROWS).reset_index().to_dict("records"),
        settings=results.provenance,
    )


def _curves_panel(results: StudyResults, ran: pd.DataFrame, names: list[str]) -> Panel:
    chosen = ran.index[np.unique(np.linspace(0, len(ran) - 1, _MOST_CURVES).astype(int))]
    series = []
    for group, i in enumerate(chosen):
        error = results.cell(i)["sq_error"]
        step, predicted, mean = error["step"].values, *error.sel(curve=["predicted", "mean"]).values
        few = slice(None, None, -(1 + len(step) // 12))
        series += [
            Series("line", "", step, predicted, group=group),
            Series("points", label(ran, i, names), step[few], mean[few], group=group),
        ]
    title = "predictions (lines) and runs"
    if len(chosen) < len(ran):
        title += f", {len(chosen)} cells"
    return Panel(title, "step", "squared error", series, "xy" if ran["steps"].nunique() > 1 else "y")


def _final_panels(ran: pd.DataFrame, name: str) -> list[Panel]:
    """The final error and the final gap, against one setting."""

    def points(values: pd.Series) -> list[Series]:
        groups = ran.groupby("status")[name]
        return [Series("points", str(status), x, values[x.index], group=_GROUPS[str(status)]) for status, x in groups]

    with np.errstate(all="ignore"):
        gaps = np.log(ran["final_mean"] / ran["final_predicted"])
    axis = symbol(name)
    log = ran[name].min() > 0
    errors = Panel(
        f"final error, by {axis}", axis, "mean squared error", points(ran["final_mean"]), "xy" if log else "y"
    )
    gap = Panel(f"final gap, by {axis}", axis, "ln(mean / prediction)", points(gaps), "x" if log else "")
    return [errors, gap] if gaps.notna().any() else [errors]
