"""A predicted curve as a result, which the command line prints and a page shows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from itercast.logs.figures import curve_series
from itercast.logs.model import LogModel
from itercast.logs.rates import LearningRates, RateCurve, rate_curve
from itercast.results import Panel, Result, Series
from itercast.support.checks import probability


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Prediction(Result):
    model: LogModel
    rates: RateCurve
    band: float

    @cached_property
    def curves(self) -> xr.Dataset:
        """The loss and its band at every step."""
        return self.model.dataset(self.rates, self.band)


def prediction_result(model: LogModel, learning_rates: LearningRates, steps: int | None, band: float) -> Prediction:
    """Return the prediction, with a table of it at each tenth of the run."""
    band = probability("band", band)
    rates = rate_curve(learning_rates, steps)
    curve = model.curve(rates)
    shown = np.unique(np.linspace(0, rates.length, 11)[1:].round().astype(int))
    columns = {"step": shown, "learning rate": np.interp(shown, rates.steps, rates.rates)}
    for name, values in zip(["loss", "loss_low", "loss_high"], [curve.losses, *curve.band(band)], strict=True):
        columns[name] = np.interp(shown, curve.steps, values)
    table = [{name: values[row].item() for name, values in columns.items()} for row in range(len(shown))]
    end = table[-1]
    return Prediction(
        title="The prediction",
        summary=(
            f"Expected {model.loss_name} after {rates.length:,} steps: {end['loss']:.5g}, with a {100 * band:g}% band "
            f"from {end['loss_low']:.5g} to {end['loss_high']:.5g}."
        ),
        notes=model.cautions(rates.peak, rates.length),
        table=table,
        figures=[
            Panel("the predicted loss", "step", model.loss_name, curve_series(curve, min(model.first_step, shown[0]))),
            Panel("the schedule", "step", "learning rate", [Series("line", "", rates.steps, rates.rates)]),
        ],
        settings={"steps": rates.length, "band": band},
        model=model,
        rates=rates,
        band=band,
    )
