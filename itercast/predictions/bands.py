"""Bands that are the quantiles of simulated runs, for a theory that has no formula for its scatter."""

import numpy as np

from itercast.compiled.lanes import WIDTH
from itercast.model import Setting
from itercast.model.entries import Entries
from itercast.predictions.theory import Curves
from itercast.results.curves import spaced_steps
from itercast.support.checks import Array

# The share of runs that a 90% band holds has a standard error of 0.9% with the most runs, and 1.9% with the fewest.
_MOST_RUNS = 1024
_FEWEST_RUNS = 256
_USUAL_SECONDS = 4.0
_MOST_SECONDS = 120.0
_MOST_MARKS = 400  # Runs are recorded at so many steps, and the band is interpolated between them.


def is_affordable(seconds_per_run: float) -> bool:
    """Return whether enough runs for a band take under two minutes on one core, by formula."""
    return _FEWEST_RUNS * seconds_per_run <= _MOST_SECONDS


def runs_for_band(seconds_per_run: float) -> int:
    """Return how many runs to take a band from, as a multiple of eight. Raise ValueError if they cost too much."""
    if not is_affordable(seconds_per_run):
        raise ValueError("this band comes from a simulation, which would take minutes: ask for fewer steps")
    return int(np.clip(_USUAL_SECONDS / seconds_per_run, _FEWEST_RUNS, _MOST_RUNS)) // WIDTH * WIDTH


def marked_steps(steps: int) -> Array:
    """Return the steps at which the runs for a band are recorded."""
    return spaced_steps(steps, _MOST_MARKS)


def edges_of(runs: Array, level: float) -> Array:
    """Return the two quantiles between which this share of the runs lie, from an array over (row, trial, step)."""
    return np.quantile(runs, [(1 - level) / 2, (1 + level) / 2], axis=1, method="closest_observation")


def band_from_edges(setting: Setting, edges: Array, recorded: Array, curves: Curves) -> Curves:
    """Return NAME_low and NAME_high at every step, for each quantity in `curves`, from `edges_of` some steps."""
    entries = Entries(setting.problem, setting.start)
    band = {}
    for suffix, edge in zip(("low", "high"), edges, strict=True):
        values = entries.unstacked(edge)
        for quantity in setting.problem.quantities:
            if quantity.name in curves:
                interpolate = _interpolated if quantity.scale == "linear" else interpolated_in_logs
                band[f"{quantity.name}_{suffix}"] = np.apply_along_axis(interpolate, 0, values[quantity.name], recorded)
    return band


def interpolated_in_logs(values: Array, recorded: Array) -> Array:
    """Join positive values at the recorded steps by straight lines on a log scale. An overflow stays infinite."""
    if len(recorded) > recorded[-1]:
        return values
    curve = np.exp(_interpolated(np.log(np.fmin(values, 1e300).clip(1e-300)), recorded))
    return np.where(curve < 1e250, curve, np.inf)


def _interpolated(values: Array, recorded: Array) -> Array:
    """Join values at the recorded steps by straight lines."""
    return np.interp(np.arange(recorded[-1] + 1), recorded, values)
