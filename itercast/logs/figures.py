"""The data of the figures that show logs beside their predictions."""

from collections.abc import Sequence

import numpy as np

from itercast.logs.fitting import Fit
from itercast.logs.runs import Run
from itercast.logs.uncertainty import Curve
from itercast.results import Panel, Series
from itercast.validate.verdict import Departure

_LONGEST_LABEL = 32


def fit_panel(runs: Sequence[Run], fit: Fit, loss_name: str) -> Panel:
    """Show each run's losses as points, and its fitted curve as a line."""
    series = []
    for group, run in enumerate(runs):
        series.append(Series("points", _short(run.name), run.steps, run.losses, group=group))
        series.append(Series("line", "", run.steps, fit.losses(run.blocks)[run.places], group=group))
    return Panel("the logs (points) and the fit (lines)", "step", loss_name, series)


def rates_panel(runs: Sequence[Run]) -> Panel:
    """Show each run's learning rates."""
    series = [
        Series("line", _short(run.name), (run.blocks.edges[1:] + run.blocks.edges[:-1]) / 2, run.blocks.rates, group=i)
        for i, run in enumerate(runs)
    ]
    return Panel("the logs' learning rates", "step", "learning rate", series)


def run_panel(
    title: str, run: Run, curve: Curve, first_step: float, loss_name: str, departure: Departure | None = None
) -> Panel:
    """Show one run's losses over the band of its prediction, and mark where it left the prediction."""
    shown = run.keeping(run.steps >= first_step) if run.length >= first_step else run
    series = [*curve_series(curve, first_step), Series("points", "logged", shown.steps, shown.losses, group=1)]
    if departure and len(shown.steps):
        heights = [shown.losses.min(), shown.losses.max()]
        series.append(Series("guide", "the departure", np.full(2, departure.step), heights, group=-1))
    return Panel(_short(title, 48), "step", loss_name, series)


def curve_series(curve: Curve, first_step: float, label: str = "predicted") -> list[Series]:
    """Return a predicted curve and its 90% band, from `first_step` on."""
    shown = curve.since(first_step)
    low, high = shown.band(0.9)
    return [
        Series("band", "90% band", shown.steps, low=low, high=high),
        Series("line", label, shown.steps, shown.losses),
    ]


def _short(name: str, longest: int = _LONGEST_LABEL) -> str:
    """Shorten a long name in its middle, since names often differ only at one end."""
    return name if len(name) <= longest else f"{name[: longest // 2]}…{name[-longest // 2 + 1 :]}"
