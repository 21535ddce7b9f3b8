"""The curves that a plan is expected to follow."""

import numpy as np
import xarray as xr

from itercast.model import Setting
from itercast.predictions.curves import predict
from itercast.predictions.theory import has_theory, theory_of
from itercast.results.curves import curves, labelled, spaced_steps
from itercast.simulate.runs import seconds_per_trial, simulate

_BAND = 0.9
_MOST_BAND_STEPS = 200_000  # A theory's band for a longer run would take many seconds.
_MOST_POINTS = 200
_MOST_RUNS = 64
_FEWEST_RUNS = 4
_SECONDS = 3.0  # This is the time allowed for the runs, by formula, on one core.
_SEED = 0


def expected_curves(setting: Setting, objective: str, statistic: str, has_band: bool = True) -> xr.Dataset:
    """Return what `predict` does if a theory gives the objective, and otherwise the same from a few runs."""
    if has_theory(setting):
        has_band = has_band and theory_of(setting).band_source is not None and setting.steps <= _MOST_BAND_STEPS
        predicted = predict(*setting, band=_BAND if has_band else None)
        if objective in predicted:
            return predicted
    trials = int(np.clip(_SECONDS / seconds_per_trial(setting), _FEWEST_RUNS, _MOST_RUNS))
    kept = spaced_steps(setting.steps, _MOST_POINTS)
    runs = simulate(*setting, trials=trials, rng=_SEED, keep=kept)
    arrays = {}
    for name in (each.name for each in setting.problem.quantities if runs[each.name].ndim == 2):
        values = runs[name].values
        arrays[name] = values.mean(axis=0) if statistic == "mean" else np.median(values, axis=0)
        edges = np.quantile(values, [(1 - _BAND) / 2, (1 + _BAND) / 2], axis=0, method="nearest")
        arrays[f"{name}_low"], arrays[f"{name}_high"] = edges
    variables = labelled(arrays, ("step",), setting.problem.quantities)
    data = curves(variables, kept, setting.description() | {"band": _BAND})
    data.attrs |= {"objective": objective, "band_source": f"{trials} simulated runs"}
    return data
