"""How a method's final value depends on a constant learning rate, around the rates of its tuned plan."""

from typing import NamedTuple

import numpy as np

from itercast.model import Setting
from itercast.model.rates import MAX_LAM, MIN_LAM
from itercast.predictions.curves import predict
from itercast.predictions.theory import has_theory, theory_of
from itercast.results import Series
from itercast.simulate.runs import seconds_per_trial
from itercast.support.checks import Array, UnconvergedError
from itercast.tune.forecasters import final_values_or_nan
from itercast.tune.plan import Plan

_MULTIPLES = np.geomspace(1 / 512, 32, 29)  # These multiply the plan's largest learning rate.
_SECONDS = 10.0  # The runs of a scan get about so much time, by formula, and its predictions get as much again.


class RateScan(NamedTuple):
    """The final value of a plan's objective at each constant learning rate. It is NaN where the method diverges."""

    rates: Array
    predicted: Array | None  # This is None if there is no theory, or if it would be slow.
    observed: Array  # These are the medians of the runs.
    halfway: float  # This lies halfway from the objective's first value to its tuned one.
    sign: int  # This is 1 if the objective is minimised, and −1 if it is maximised.

    def converging_rates(self) -> tuple[str, str]:
        """Say which learning rates get at least halfway, in the prediction and in the runs."""
        predicted, observed = (
            "not predicted" if values is None else self._range(self.sign * values < self.sign * self.halfway)
            for values in (self.predicted, self.observed)
        )
        return predicted, observed

    def notes(self, label: str) -> list[str]:
        """Say where the method diverges, if it does."""
        sources = {"in the prediction": self.predicted, "in most runs": self.observed}
        diverges = {where: np.isnan(values) for where, values in sources.items() if values is not None}
        ranges = [f"{self._range(at_rates)} {where}" for where, at_rates in diverges.items() if at_rates.any()]
        return [f"{label} diverges at constant learning rates of {', and '.join(ranges)}."] if ranges else []

    def series(self, label: str, group: int) -> list[Series]:
        """Draw the prediction as a line and the runs as marks."""
        if self.predicted is None:
            return [Series("points", label, self.rates, self.observed, group=group)]
        return [
            Series("line", label, self.rates, self.predicted, group=group),
            Series("points", "", self.rates, self.observed, group=group),
        ]

    def _range(self, holds: Array) -> str:
        """Give the least and the greatest scanned rate at which something holds."""
        if not holds.any():
            return "none"
        least, greatest = (f"{float(f'{rate:.3g}'):g}" for rate in self.rates[holds][[0, -1]])
        return f"{least} or more" if holds[-1] else f"{least} to {greatest}"


def scan_rates(plan: Plan, trials: int, seed: int) -> RateScan:
    """Predict and run the plan's method at constant learning rates. The runs share their random numbers."""
    setting = Setting(*plan)
    lams = np.clip(setting.schedule.min() / _MULTIPLES, MIN_LAM, MAX_LAM)
    rates = 1 / lams
    methods = [plan.method.scheduled(lam) for lam in lams]
    names = [quantity.name for quantity in plan.problem.quantities]
    sign = -1 if plan.problem.quantities[names.index(plan.objective)].maximise else 1

    affordable = int(_SECONDS / seconds_per_trial(setting, methods=len(methods)))
    finals = final_values_or_nan(setting, methods, int(np.clip(affordable, 1, trials)), seed)
    medians = sign * np.median(np.fmin(sign * finals[:, names.index(plan.objective)], np.inf), axis=-1)

    predicted = None
    if has_theory(setting) and len(rates) * theory_of(setting).schedule_objective(plan.objective).seconds() < _SECONDS:
        predicted = np.array([_predicted(setting._replace(method=method), plan.objective) for method in methods])
    halfway = (float(plan.problem.at_start(plan.start)[plan.objective]) + plan.expected) / 2
    return RateScan(rates, predicted, np.where(np.isfinite(medians), medians, np.nan), halfway, sign)


def _predicted(setting: Setting, objective: str) -> float:
    """Return the predicted final value, or NaN if the theory diverges or has no solution."""
    try:
        curves = predict(*setting)
    except UnconvergedError:
        return np.nan
    return np.nan if curves["diverged"] else float(curves[objective][-1])
