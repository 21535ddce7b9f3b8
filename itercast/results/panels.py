"""Panels of predicted curves over the bands of runs, for one setting or for several."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from itercast.model import SQ_ERROR
from itercast.results.curves import spaced_steps, split_arrays, summary_of
from itercast.results.figures import Panel, Series
from itercast.support.checks import Array

_MOST_POINTS = 400
_MARKERS_PER_CURVE = 9


class RunStatistics(NamedTuple):
    """Which statistics of the runs a figure shows: a curve, and the two ends of a band around it."""

    centre: str
    low: str
    high: str
    band_in_words: str


STATISTIC_CHOICES = {
    "mean": RunStatistics("mean", "q05", "q95", "5% to 95%"),
    "median": RunStatistics("median", "q25", "q75", "25% to 75%"),
}


def curve_panel(quantity: str, *datasets: xr.Dataset, title: str = "", statistic: str | None = None) -> Panel:
    """Return the panel of one setting, from any mix of a prediction, runs and a summary of runs."""
    series: list[Series] = []
    holding = [data for data in map(split_arrays, datasets) if quantity in data]
    for data in map(thinned, holding):
        step = data["step"].values
        if "statistic" in data.dims:
            shown = shown_statistics(statistic, data, holding)
            centre, low, high = data[quantity].sel(statistic=list(shown[:3])).values
            label = f"{shown.centre} of {int(data['trials']):,} runs{divergence_note(data)}"
            series.append(Series("band", f"runs, {shown.band_in_words}", step, low=low, high=high))
            series.append(Series("line", label, step, centre))
            continue
        series.append(Series("guide", "predicted", step, data[quantity].values, group=-1))
        if f"{quantity}_low" in data:
            low, high = data[f"{quantity}_low"].values, data[f"{quantity}_high"].values
            series.append(Series("edges", band_label(data), step, low=low, high=high, group=1))
    return _panel(quantity, holding, series, title or None, "step")


def setting_panel(
    quantity: str, runs: xr.Dataset | None, theory: xr.Dataset | None, statistic: str | None, group: int, x: "XAxis"
) -> Panel:
    """Return one setting's part of a figure of several. Its theory is a line, and its runs are markers over a band.

    The runs are a summary, and both Datasets have been `thinned`. The series have no labels.
    """
    series: list[Series] = []
    datasets = [data for data in (runs, theory) if data is not None]
    if runs is not None:
        along = runs["step"].values * x.per_step
        shown = shown_statistics(statistic, runs, datasets)
        centre, low, high = runs[quantity].sel(statistic=list(shown[:3])).values
        evenly_spaced = np.linspace(along[0], along[-1], _MARKERS_PER_CURVE)
        marked = np.unique(np.searchsorted(along, evenly_spaced).clip(max=len(along) - 1))
        series.append(Series("band", "", along, low=low, high=high, group=group))
        series.append(Series("points", "", along[marked], centre[marked], group=group))
    if theory is not None:
        along = theory["step"].values * x.per_step
        series.append(Series("theory", "", along, theory[quantity].values, group=group))
        if runs is None and f"{quantity}_low" in theory:
            low, high = theory[f"{quantity}_low"].values, theory[f"{quantity}_high"].values
            series.append(Series("edges", "", along, low=low, high=high, group=group))
    return _panel(quantity, datasets, series, "", x.label)


class XAxis(NamedTuple):
    """What the horizontal axis counts, and how much of that one step is."""

    label: str
    per_step: float


def thinned(data: xr.Dataset) -> xr.Dataset:
    """Return the curves at no more steps than a figure can show. Runs are replaced by their summary."""
    data = data.isel(step=spaced_steps(data.sizes["step"] - 1, _MOST_POINTS))
    return summary_of(data) if "trial" in data.dims else data


def shown_statistics(choice: str | None, runs: xr.Dataset, datasets: Sequence[xr.Dataset]) -> RunStatistics:
    """Return the statistics to show. By default that is the mean, unless the theory is one of the median run."""
    predicts_median = any(str(name).endswith("_geometric") for data in datasets for name in data)
    centre = choice or ("median" if predicts_median else "mean")
    has_quartiles = "q25" in runs["statistic"]  # Studies that earlier releases stored have none.
    return STATISTIC_CHOICES[choice if choice and has_quartiles else "mean"]._replace(centre=centre)


def band_label(theory: xr.Dataset) -> str:
    """Return the legend's words for a predicted band."""
    level = json.loads(theory.attrs.get("settings", "{}")).get("band")
    return f"predicted {100 * level:g}% band" if level else "predicted band"


def divergence_note(summary: xr.Dataset) -> str:
    """Return words to append to a label, which count the runs that diverged if any did."""
    return f", {int(summary['diverged']):,} diverged" if summary["diverged"] else ""


def _panel(
    quantity: str, datasets: Sequence[xr.Dataset], series: list[Series], title: str | None, xlabel: str
) -> Panel:
    """Put the series on axes that carry the quantity's label, with a log scale if it spans a factor of 2."""
    attributes = {"long_name": SQ_ERROR.label if quantity == SQ_ERROR.name else quantity}
    for data in datasets:
        attributes |= data[quantity].attrs
    values: Array = np.concatenate([np.ravel(each.y) for each in series if each.y is not None])
    values = values[np.isfinite(values) & (values > 0)]
    is_log = attributes.get("scale") != "linear" and values.size > 0 and values.max() > 2 * values.min()
    label = attributes["long_name"]
    return Panel(label if title is None else title, xlabel, label, series, "y" if is_log else "")
