"""The figure of a predicted curve over a band of runs."""

import json
from itertools import product

import numpy as np
import xarray as xr

from itercast.results.curves import spaced_steps, summary_of
from itercast.results.result import Panel, Series

_SYMBOLS = {"lam": "λ", "m": "m", "sigma": "σ"}
_MOST_POINTS = 400


def curve_panel(quantity: str, *datasets: xr.Dataset, title: str = "") -> Panel:
    """One quantity from any mix of predictions, runs and summaries of runs."""
    series: list[Series] = []
    for data in datasets:
        data = data.isel(step=spaced_steps(data.sizes["step"] - 1, _MOST_POINTS))
        data = summary_of(data) if "trial" in data.dims else data
        series += _run_series(quantity, data) if "statistic" in data.dims else _predicted_series(quantity, data)
    values = np.concatenate([np.ravel(each.y) for each in series if each.y is not None])
    values = values[np.isfinite(values) & (values > 0)]
    attributes = {"long_name": quantity.replace("sq_error", "squared error")}
    for data in datasets:
        attributes |= data[quantity].attrs
    wide = attributes.get("scale") != "linear" and values.size > 0 and values.max() > 2 * values.min()
    return Panel(title or attributes["long_name"], "step", attributes["long_name"], series, "y" if wide else "")


def _run_series(quantity: str, summary: xr.Dataset) -> list[Series]:
    step, (mean, _, low, high) = summary["step"].values, summary[quantity].values
    diverged = f", {int(summary['diverged']):,} diverged" if summary["diverged"] else ""
    return [
        Series("band", "runs, 5% to 95%", step, low=low, high=high),
        Series("line", f"mean of {int(summary['trials']):,} runs{diverged}", step, mean),
    ]


def _predicted_series(quantity: str, theory: xr.Dataset) -> list[Series]:
    step = theory["step"].values
    axes = [str(name) for name in theory[quantity].dims if name != "step"]
    if axes:
        cells = product(*(theory[name].values for name in axes))
        labels = [
            ", ".join(f"{_SYMBOLS.get(name, name)} = {x:.4g}" for name, x in zip(axes, cell, strict=True))
            for cell in cells
        ]
        rows = theory[quantity].values.reshape(len(labels), -1)
        return [
            Series("line", label, step, row, group=i) for i, (label, row) in enumerate(zip(labels, rows, strict=True))
        ]
    series = [Series("guide", "predicted", step, theory[quantity].values, group=-1)]
    if f"{quantity}_low" in theory:
        level = json.loads(theory.attrs["settings"])["band"]
        low, high = theory[f"{quantity}_low"].values, theory[f"{quantity}_high"].values
        series.append(Series("edges", f"predicted {100 * level:g}% band", step, low=low, high=high, group=1))
    return series
