"""What a study's report shows: an overview, and then the cells that most need a look."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from itercast.results import Panel, Result, Series
from itercast.results.curves import names_in
from itercast.results.figures import LogAxes
from itercast.results.labels import distinct_labels, distinguishing_names, rate_name, symbol, value_in_words
from itercast.results.panels import curve_panel
from itercast.studies.keys import RATIOS
from itercast.studies.results import URGENCY, StudyResults
from itercast.support.checks import Array

_MOST_SECTIONS = 24
_MOST_ROWS = 3000
_MOST_CURVES = 7
_MOST_CELLS_READ = 400  # The best step is looked for only in a study of at most this many cells.
_GAIN_FROM_STOPPING = 0.9  # It is shown if some cell's best value is below this share of its last.
_COLOUR_GROUPS = {"agrees": 0, "disagrees": 1, "inconclusive": 4, "simulated": 2}


def sections_of(results: StudyResults) -> list[Result]:
    """Return the sections of a study's report."""
    ranked = results.cells.sort_values("status", key=lambda column: column.map(URGENCY), kind="stable")
    return [_overview(results, ranked), *(_cell_section(results, i) for i in ranked.index[:_MOST_SECTIONS])]


def _cell_section(results: StudyResults, i: int) -> Result:
    """Return one cell's verdict, with the figures of its first few quantities."""
    row = results.cells.loc[i]
    panels = []
    if row["status"] != "failed":
        runs, theory = results.runs_and_theory(i)
        is_brief = row["status"] == "agrees" or len(results.cells) > 12
        panels = [curve_panel(name, runs, theory) for name in names_in(runs)[: 3 if is_brief else 5]]
    return Result(
        title=results.name_of(i),
        status=row["status"],
        summary=row["summary"],
        notes=[row["notes"]] if row["notes"] else [],
        figures=panels,
        settings=results.values_of(i),
    )


def _overview(results: StudyResults, ranked: pd.DataFrame) -> Result:
    """Return the section with the table of all cells, and figures across them."""
    cells = results.cells
    ran = cells.index[cells["status"] != "failed"].tolist()
    figures = _OverviewFigures(results, ran) if ran else None
    notes = ["Each cell is judged on its own, with an error rate of 0.001."]
    if figures:
        notes.append(f"Lines are theory, and markers are means of runs. The table gives the final {figures.ylabel}.")
    if len(cells) > _MOST_SECTIONS:
        notes.append(
            f"The {_MOST_SECTIONS} cells that most need a look follow, and the table lists up to {_MOST_ROWS:,}. "
            "The results file has all."
        )
    also_varied = [name for name in ("m", "steps") if cells[name].nunique() > 1]
    names = dict.fromkeys(_preferred(results, name) for name in [*results.varied, *also_varied])
    table = [
        {
            "cell": row.Index,
            **{symbol(name): _table_entry(results.values_of(row.Index).get(name)) for name in names},
            "status": row.status,
            "predicted": row.final_predicted,
            "mean of runs": row.final_mean,
        }
        for row in ranked.head(_MOST_ROWS).itertuples()
    ]
    return Result(
        title="Overview",
        summary=results.tally(),
        notes=notes,
        figures=figures.panels() if figures else [],
        table=table,
        settings=results.provenance,
    )


def _table_entry(value: object) -> str | None:
    return None if value is None else value_in_words(value)


def _preferred(results: StudyResults, name: str) -> str:
    """Return the name of a setting, or "learning_rate" in place of λ where some method is not described by λ."""
    is_constant = results.cells["lam"].notna() | (results.cells["schedule"] == "none")
    if name != "lam" or not is_constant.all():
        return name
    return "lam" if {rate_name(method) for method in results.cells["method"].unique()} == {"lam"} else "learning_rate"


def _as_in_the_study(settings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Put a ratio such as m/d in the place of the setting that it gave, wherever all the cells were given so."""
    ratio_for = {name: ratio for ratio, name in RATIOS.items() if all(ratio in each for each in settings)}
    if "lam" in ratio_for:
        ratio_for["learning_rate"] = ratio_for["lam"]
    return [{(key := ratio_for.get(name, name)): each[key] for name in each} for each in settings]


class _OverviewFigures:
    """The figures of the objective across the cells that have run."""

    def __init__(self, results: StudyResults, ran: list[int]) -> None:
        self.results = results
        self.ran = ran
        self.cells = results.cells.loc[ran]
        self.values = _as_in_the_study([results.values_of(i) for i in ran])
        self.axes = distinguishing_names(self.values)
        objectives = [results.data[name].attrs for name in dict.fromkeys(map(results.objective_of, ran))]
        self.ylabel = " or ".join(each["long_name"] for each in objectives)
        self.is_log = all(each["scale"] != "linear" for each in objectives)

    def panels(self) -> list[Panel]:
        """Return the curves of a few cells, and then the objective against up to two numeric settings."""
        varied = (_preferred(self.results, name) for name in self.axes)
        numeric = [name for name in varied if sum(isinstance(each.get(name), int | float) for each in self.values) > 1]
        return [self._curves(), *(panel for name in numeric[:2] for panel in self._against(name))]

    def _predicted_and_mean(self, i: int) -> tuple[Array, Array, Array]:
        """Return a cell's steps, and the predicted and the mean objective there."""
        objective = self.results.cell(i)[self.results.objective_of(i)]
        predicted, mean = objective.sel(curve=["predicted", "mean"]).values
        return objective["step"].values, predicted, mean

    def _curves(self) -> Panel:
        chosen = np.unique(np.linspace(0, len(self.ran) - 1, _MOST_CURVES).astype(int))
        labels = distinct_labels([self.values[k] for k in chosen], self.axes)
        series = []
        for group, (k, label) in enumerate(zip(chosen, labels, strict=True)):
            step, predicted, mean = self._predicted_and_mean(self.ran[k])
            marked = slice(None, None, -(1 + len(step) // 12))
            series += _line_and_markers(label, step, predicted, step[marked], mean[marked], group)
        title = "theory (lines) and runs" + (f", {len(chosen)} cells" if len(chosen) < len(self.ran) else "")
        return Panel(title, "step", self.ylabel, series, _log_axes(self.cells["steps"].nunique() > 1, self.is_log))

    def _against(self, name: str) -> list[Panel]:
        """Return the final objective against one setting, its best value if stopping early helps, and the final gap."""
        x = np.array([value if isinstance(value := each.get(name), int | float) else np.nan for each in self.values])
        predicted, mean = (self.cells[column].to_numpy() for column in ("final_predicted", "final_mean"))
        is_log_x = bool(np.nanmin(x) > 0)
        log = _log_axes(is_log_x, self.is_log)
        axis = symbol(name)
        panels = [
            Panel(f"at the last step, by {axis}", axis, self.ylabel, self._by_others(name, x, predicted, mean), log)
        ]
        if self.is_log and len(self.ran) <= _MOST_CELLS_READ:
            curves = [self._predicted_and_mean(i)[1:] for i in self.ran]
            best_predicted, best_mean = np.array([np.fmin.reduce(each, axis=1) for each in curves]).T
            if (best_mean < _GAIN_FROM_STOPPING * mean).any():
                series = self._by_others(name, x, best_predicted, best_mean)
                if distinguishing_names(self.values, [name]):
                    panels.append(Panel(f"stopped at the best step, by {axis}", axis, self.ylabel, series, log))
                else:  # With no other setting to tell apart, both lines fit in one figure.
                    at = np.argsort(x)
                    last = _line_and_markers("at the last step", x[at], predicted[at], x[at], mean[at], 1)
                    best = _line_and_markers("at the best step", x[at], best_predicted[at], x[at], best_mean[at], 0)
                    panels = [Panel(f"theory (lines) and runs, by {axis}", axis, self.ylabel, [*last, *best], log)]
        with np.errstate(all="ignore"):
            gaps = np.log(mean / predicted) if self.is_log else mean - predicted
        if np.isfinite(gaps).any():
            ylabel = "ln(mean / prediction)" if self.is_log else "mean − prediction"
            panels.append(
                Panel(f"final gap, by {axis}", axis, ylabel, self._by_status(x, gaps), _log_axes(is_log_x, False))
            )
        return panels

    def _by_others(self, name: str, x: Array, predicted: Array, mean: Array) -> Sequence[Series]:
        """Return a line and markers for each combination of the other settings, or markers alone if those are many."""
        others = [each for each in self.axes if _preferred(self.results, each) != name]
        labels = np.array(distinct_labels(self.values, others))
        distinct = list(dict.fromkeys(labels.tolist()))
        if len(distinct) > _MOST_CURVES:
            return self._by_status(x, mean)
        series = []
        for group, label in enumerate(distinct):
            at = np.flatnonzero(labels == label)
            at = at[np.argsort(x[at])]
            series += _line_and_markers(label, x[at], predicted[at], x[at], mean[at], group)
        return series

    def _by_status(self, x: Array, y: Array) -> list[Series]:
        statuses = self.cells["status"].to_numpy()
        return [
            Series("points", status, x[statuses == status], y[statuses == status], group=_COLOUR_GROUPS[status])
            for status in dict.fromkeys(statuses)
        ]


def _line_and_markers(label: str, x: Array, predicted: Array, marked_x: Array, mean: Array, group: int) -> list[Series]:
    return [Series("line", "", x, predicted, group=group), Series("points", label, marked_x, mean, group=group)]


def _log_axes(x: bool, y: bool) -> LogAxes:
    return "xy" if x and y else "x" if x else "y" if y else ""
