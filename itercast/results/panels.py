"""The figure of predicted curves over the bands of runs, for one setting or for several."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from itercast.results.curves import spaced_steps, summary_of
from itercast.results.result import Panel, Series
from itercast.support.checks import Array

_SYMBOLS = {"lam": "λ", "sigma": "σ", "d_tilde": "d̃"}
_MOST_POINTS = 400
_OWN_DIMENSIONS = "step", "trial", "statistic"


class Drawn(NamedTuple):
    """One setting's part of a figure."""

    label: str
    runs: xr.Dataset | None = None  # or their summary
    theory: xr.Dataset | None = None
    x_per_step: float = 1.0


def curve_panel(quantity: str, *datasets: xr.Dataset, title: str = "") -> Panel:
    """One setting, from any mix of a prediction, runs and a summary of runs."""
    series: list[Series] = []
    datasets = tuple(data for data in datasets if quantity in data)
    centre = _centre(datasets)
    for data in map(_thinned, datasets):
        step = data["step"].values
        if "statistic" in data.dims:
            *_, low, high = data[quantity].values
            label = f"{centre} of {int(data['trials']):,} runs{_diverged(data)}"
            series.append(Series("band", "runs, 5% to 95%", step, low=low, high=high))
            series.append(Series("line", label, step, data[quantity].sel(statistic=centre).values))
            continue
        series.append(Series("guide", "predicted", step, data[quantity].values, group=-1))
        if f"{quantity}_low" in data:
            level = json.loads(data.attrs.get("settings", "{}")).get("band")
            low, high = data[f"{quantity}_low"].values, data[f"{quantity}_high"].values
            label = f"predicted {100 * level:g}% band" if level else "predicted band"
            series.append(Series("edges", label, step, low=low, high=high, group=1))
    return _panel(quantity, datasets, series, title or None, "step")


def settings_panel(quantity: str, settings: Sequence[Drawn], xlabel: str, first_group: int = 0) -> Panel:
    """Each setting has a colour, a dash and a marker. Its theory is a line, and its runs are marks over a band."""
    series: list[Series] = []
    datasets = []
    for group, (label, runs, theory, scale) in enumerate(settings, first_group):
        if runs is not None and quantity in runs:
            runs = _thinned(runs)
            x = runs["step"].values * scale
            *_, low, high = runs[quantity].values
            centre = runs[quantity].sel(statistic=_centre([theory])).values
            marks = np.unique(np.searchsorted(x, np.linspace(x[0], x[-1], 9)).clip(max=len(x) - 1))
            label += _diverged(runs)
            series.append(Series("band", "", x, low=low, high=high, group=group))
            series.append(Series("points", label, x[marks], centre[marks], group=group))
            datasets.append(runs)
        if theory is not None and quantity in theory:
            theory = _thinned(theory)
            x = theory["step"].values * scale
            series.append(Series("theory", label, x, theory[quantity].values, group=group))
            if runs is None and f"{quantity}_low" in theory:
                low, high = theory[f"{quantity}_low"].values, theory[f"{quantity}_high"].values
                series.append(Series("edges", "", x, low=low, high=high, group=group))
            datasets.append(theory)
    return _panel(quantity, datasets, series, "", xlabel)


def cells_of(data: xr.Dataset) -> Iterator[tuple[dict[str, Any], xr.Dataset]]:
    """Each setting of a grid, with its values on the grid's axes. Those of a selected cell count too."""
    axes = [str(name) for name in data["sq_error"].dims if name not in _OWN_DIMENSIONS]
    for places in product(*(range(data.sizes[name]) for name in axes)):
        cell = data.isel(dict(zip(axes, places, strict=True)))
        values = {str(name): x.item() for name, x in cell.coords.items() if not x.ndim and name not in _OWN_DIMENSIONS}
        yield values, cell


def in_words(values: dict[str, Any]) -> str:
    def words(name: str, value: Any) -> str:
        if isinstance(value, dict | list):
            return f"{_SYMBOLS.get(name, name)} {hashlib.sha256(repr(value).encode()).hexdigest()[:3]}"
        if isinstance(value, str) and name not in _SYMBOLS:
            return value
        return f"{_SYMBOLS.get(name, name.replace('_', ' '))} = {value:{'.4g' if isinstance(value, float) else ''}}"

    return ", ".join(words(name, value) for name, value in values.items())


def _centre(datasets: Sequence[xr.Dataset | None]) -> str:
    """Where runs set off at random times, the prediction is of the median run."""
    return "median" if any(data is not None and "sq_error_geometric" in data for data in datasets) else "mean"


def _thinned(data: xr.Dataset) -> xr.Dataset:
    data = data.isel(step=spaced_steps(data.sizes["step"] - 1, _MOST_POINTS))
    return summary_of(data) if "trial" in data.dims else data


def _diverged(summary: xr.Dataset) -> str:
    return f", {int(summary['diverged']):,} diverged" if summary["diverged"] else ""


def _panel(
    quantity: str, datasets: Sequence[xr.Dataset], series: list[Series], title: str | None, xlabel: str
) -> Panel:
    attributes = {"long_name": quantity.replace("sq_error", "squared error")}
    for data in datasets:
        attributes |= data[quantity].attrs
    values: Array = np.concatenate([np.ravel(each.y) for each in series if each.y is not None])
    values = values[np.isfinite(values) & (values > 0)]
    is_wide = attributes.get("scale") != "linear" and values.size > 0 and values.max() > 2 * values.min()
    label = attributes["long_name"]
    return Panel(label if title is None else title, xlabel, label, series, "y" if is_wide else "")
