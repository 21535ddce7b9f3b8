"""The prediction that runs are judged against, checked for mistakes that would otherwise go unnoticed."""

from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import xarray as xr

from itercast.model import Setting
from itercast.predictions.curves import predict
from itercast.predictions.theory import NEVER, AnyTheory, Curves, Expectation, Recursion, has_theory, theory_of
from itercast.results.curves import names_in, split_arrays
from itercast.support.checks import Array
from itercast.validate.lab import judged_steps, scalar_quantities

_MOST_BAND_STEPS = 10**5


class Prediction(NamedTuple):
    """Predicted curves at the steps that are judged, with an array's entries as quantities of their own."""

    curves: xr.Dataset
    theory: AnyTheory  # Its margins apply.
    expectation: Expectation | None


class _Unregistered(AnyTheory):
    """Supplies the default margin for a user's curve, where the setting has no theory."""

    def curves(self, stop: Array = NEVER) -> Curves:
        return {}


def predicted(setting: Setting, step: Array | None = None, curves: xr.Dataset | None = None) -> Prediction:
    """Return the given curves at these steps, or by default the theory's own, with their band unless that is slow."""
    step = judged_steps(setting) if step is None else step
    theory = theory_of(setting) if curves is None or has_theory(setting) else _Unregistered(setting)
    if curves is None:
        curves = predict(*setting, band=0.9 if theory.has_quick_band and setting.steps <= _MOST_BAND_STEPS else None)
        source = type(theory).__name__
        _refuse_misspelt_names(curves, theory.setting, source, any_unknown=isinstance(theory, Recursion))
        _refuse_undefined_values(curves, theory.setting, source)
        if isinstance(theory, Recursion):
            _refuse_sudden_overflow(curves, theory.setting, source)
    judged = split_arrays(curves.isel(step=step).assign_coords(step=step))
    return Prediction(judged, theory, theory.expectation(step))


def check_given_curves(curves: object, setting: Setting) -> None:
    """Raise ValueError unless a user's Dataset can stand as the prediction for this setting."""
    problem = setting.problem
    objective = problem.objective.name
    if not isinstance(curves, xr.Dataset) or objective not in curves or curves[objective].dims != ("step",):
        raise ValueError(f"theory must be an xarray Dataset with {objective} over step, as predict returns")
    if curves.sizes["step"] != setting.steps + 1:
        raise ValueError(
            f"theory has {curves.sizes['step']:,} steps, but 0 to {setting.steps:,} makes {setting.steps + 1:,}"
        )
    _refuse_misspelt_names(curves, setting, "theory", any_unknown=False)
    _refuse_undefined_values(curves, setting, "theory")
    at_start = problem.at_start(setting.start)
    for quantity in (each for each in problem.quantities if each.name in curves):
        name = quantity.name
        values = curves[name].values
        if curves[name].dims[:1] != ("step",) or values.shape[1:] != np.shape(at_start[name]):
            raise ValueError(f"theory's {name} must be over step, with the shape {np.shape(at_start[name])} at each")
        if not problem.is_random(setting.start) and not np.allclose(values[0], at_start[name], rtol=1e-3):
            expected, given = (np.array2string(np.asarray(each), precision=6) for each in (at_start[name], values[0]))
            raise ValueError(f"theory's {name} must begin at the start's {expected}, got {given}")
        if quantity.scale == "square" and (values < 0).any():
            raise ValueError(
                f"theory's {name} is {values[values < 0][0]:.3g} at step {np.argwhere(values < 0)[0, 0]:,}"
            )


def _refuse_misspelt_names(curves: xr.Dataset, setting: Setting, source: str, any_unknown: bool) -> None:
    """Raise ValueError if a curve has a name that the problem does not know, while one that it knows has no curve.

    Without `any_unknown`, the two names must be alike.
    """
    quantities = [each.name for each in setting.problem.quantities]
    missing = [name for name in quantities if name not in curves]
    for name in names_in(curves):
        if name not in quantities and (meant := get_close_matches(name, missing, 1, 0 if any_unknown else 0.75)):
            raise ValueError(
                f"{source} gives {name!r}, which {setting.problem.title} does not track: did you mean {meant[0]!r}? "
                f"Its quantities are {', '.join(quantities)}"
            )


def _refuse_undefined_values(curves: xr.Dataset, setting: Setting, source: str) -> None:
    """Raise ValueError if a curve is NaN before the objective has diverged, or is negative on a log scale."""
    objective = curves[setting.problem.objective.name].values
    has_diverged = np.logical_or.accumulate(objective > setting.divergence_level)
    curves = split_arrays(curves)
    for quantity in scalar_quantities(setting.problem.quantities, names_in(curves)):
        values = curves[quantity.name].values
        is_negative = (quantity.scale == "log") & (
            values < -1e-9 * np.fmax.reduce(np.abs(values[~has_diverged]), initial=0)
        )
        if (wrong := (np.isnan(values) | is_negative) & ~has_diverged).any():
            step = int(np.argmax(wrong))
            advice = '. A quantity that can be negative needs the scale "linear"' if is_negative[step] else ""
            value = "NaN" if np.isnan(values[step]) else f"{values[step]:.3g}"
            raise ValueError(f"{source}'s {quantity.name} is {value} at step {step:,}{advice}")


def _refuse_sudden_overflow(curves: xr.Dataset, setting: Setting, source: str) -> None:
    """Raise ValueError if the objective turns infinite without growing first, which is how a recursion's NaN shows."""
    name = setting.problem.objective.name
    objective = curves[name].values
    step = int(np.argmax(objective > setting.divergence_level))
    if np.isinf(objective[step]):
        before = f", straight after {objective[step - 1]:.3g}" if step else ""
        raise ValueError(f"{source}'s {name} is NaN or infinite at step {step:,}{before}: the fault is in the theory")
