"""Where runs of a chosen schedule will end: by its theory where that is known to hold, and otherwise by fresh runs."""

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from itercast.model import Setting
from itercast.predictions.theory import AnyTheory, Curves, Scatter, has_theory, theory_of
from itercast.simulate.runs import seconds_per_trial
from itercast.support.checks import Array, UnconvergedError
from itercast.tune.forecasters import final_values_or_nan
from itercast.tune.goal import Goal

Evidence = Literal["theory", "runs", "logs"]

_CHECK_SECONDS = 10.0  # This is the time allowed for the runs, by formula, on one core.
_FEWEST_RUNS = 8
_FIRST_RUNS = 48  # These show a divergence that strikes one run in twenty, nine times in ten.
_MOST_RUNS = 3072
_PRECISION = 0.05  # More runs are made until the standard error of their score is no larger.
_MOST_RUNS_FOR_A_LOSS = 128  # Up to this many are made for a goal that asks for a finer precision.
_ALLOWANCE = 1.5  # A probability is raised by this many standard errors, so that chance seldom flatters a plan.
_CLOSE = 0.15  # A theory's own curve stands while the predicted median differs from it by no more than this share.


class _ScatterLimits(NamedTuple):
    """A theory is relied on while the fields of its `Scatter` stay below these."""

    offset: float
    width: float
    wander: float


# These limits are fitted, and `python -m tools.calibrate_plans` measures them on other requests.
_FOR_A_MEDIAN = _ScatterLimits(offset=1.0, width=1.0, wander=0.2)
_FOR_A_PROBABILITY = _ScatterLimits(offset=0.3, width=0.3, wander=0.15)


class Forecast(NamedTuple):
    """Where runs of one setting will end, in the goal's quantity."""

    expected: float  # This is the goal's statistic of the runs: their mean or their median.
    bound: float  # Runs reach this with the goal's probability. Without one it is `expected`.
    evidence: Evidence  # This is where `expected` comes from.
    predicted: float = math.nan  # This is the end of the theory's curve, if there is one.
    is_unchecked: bool = False  # It is true if the theory needed a check by runs, and those would take too long.
    runs: Array | None = None  # These are the final values of any fresh runs. NaN marks one that diverged.
    standard_error: float = 0.0  # This is for the score of `expected`.
    others: Mapping[str, float] = {}  # This holds the same statistic of each quantity, where it is known.

    @property
    def diverged(self) -> int:
        """The number of fresh runs that diverged."""
        return 0 if self.runs is None else int(np.isnan(self.runs).sum())


def forecast(goal: Goal, setting: Setting, seed: int) -> Forecast:
    """Return where runs of a setting will end. Fresh runs check a theory unless its scatter is known to be small."""
    affordable = int(_CHECK_SECONDS / seconds_per_trial(setting))
    if goal.theory(setting.method.scheduled(1.0)) is None or not has_theory(setting):
        return _from_runs(goal, setting, max(affordable, _FEWEST_RUNS), seed)
    theory = theory_of(setting)
    if goal.statistic == "mean" and not goal.probability and (means := theory.quick_final_means()):
        mean = means[goal.quantity.name]
        return Forecast(mean, mean, "theory", mean, others=means)
    try:
        curves = theory.curves()
    except UnconvergedError:  # The theory refuses a setting for which it cannot be made accurate.
        return _from_runs(goal, setting, max(affordable, _FEWEST_RUNS), seed)
    ends = {name: float(curve[-1]) for name, curve in curves.items() if curve.ndim == 1}
    predicted = ends[goal.quantity.name]
    if not goal.is_at_saddle(predicted) and (reliable := _from_theory(goal, theory, curves)):
        return reliable._replace(predicted=predicted, others=ends)
    if affordable < _FEWEST_RUNS:
        return Forecast(
            predicted, _band_edge(goal, theory, curves), "theory", predicted, is_unchecked=True, others=ends
        )
    measured = _from_runs(goal, setting, affordable, seed)._replace(predicted=predicted)
    gap = abs(float(goal.score(measured.expected)) - float(goal.score(predicted)))
    if not gap <= 2 * measured.standard_error <= 2 * _PRECISION:
        return measured
    # The runs cannot tell their statistic from the theory's figure, which has no sampling error.
    return measured._replace(
        expected=predicted, bound=measured.bound if goal.probability else predicted, evidence="theory"
    )


def _from_theory(goal: Goal, theory: AnyTheory, curves: Curves) -> Forecast | None:
    """Return the theory's forecast, if it is known to hold for real runs."""
    if goal.quantity != goal.problem.objective:
        return None
    curve = curves[goal.quantity.name]
    end = float(curve[-1])
    if theory.gives_mean and goal.statistic == "mean" and not goal.probability:
        return Forecast(end, end, "theory")
    scatter = theory.scatter(curves, resolution=0.02 if goal.probability else 0.1)
    limits = _FOR_A_PROBABILITY if goal.probability else _FOR_A_MEDIAN
    if scatter is None or not _stays_small(scatter, np.maximum(curve, goal.resolution), limits, goal.resolution):
        return None
    offset, width = np.nan_to_num([scatter.offset[-1], scatter.width[-1]]) * (end > goal.resolution)
    median = end * math.exp(offset) if abs(offset) > _CLOSE else end
    if not goal.probability:
        return Forecast(median, median, "theory")
    return Forecast(median, end * math.exp(offset + NormalDist().inv_cdf(goal.probability) * width), "theory")


def _stays_small(scatter: Scatter, curve: Array, limits: _ScatterLimits, floor: float) -> bool:
    """Return whether the scatter is within its limits all along the curve, wherever that is above its floor."""
    is_small = np.abs(scatter.offset) <= limits.offset
    is_small &= (scatter.width <= limits.width) & (scatter.wander <= limits.wander)
    beyond_scatter = curve[scatter.step[-1] :]  # The scatter may stop short, which is harmless on a level curve.
    return bool(
        (is_small | (curve[scatter.step] <= floor)).all() and beyond_scatter.max() < 1.01 * beyond_scatter.min()
    )


def _band_edge(goal: Goal, theory: AnyTheory, curves: Curves) -> float:
    """Return the value that the theory's band gives for the goal's probability, or else the end of its curve."""
    name = goal.quantity.name
    if not goal.probability or goal.probability == 0.5:
        return float(curves[name][-1])
    if theory.band_source is None:
        raise ValueError("a probability needs a band or fresh runs, and both would take too long: leave it out")
    return float(
        theory.band(curves, 2 * goal.probability - 1)[f"{name}_{'low' if goal.quantity.maximise else 'high'}"][-1]
    )


def _from_runs(goal: Goal, setting: Setting, affordable: int, seed: int) -> Forecast:
    """Make more and more runs, until their statistic is precise and it is clear whether they meet the target."""
    most = min(affordable, max(_MOST_RUNS, round(4 / (1 - (goal.probability or 0.5)))))
    final = final_values_or_nan(setting, [setting.method], min(_FIRST_RUNS, most), seed)[0]
    while True:
        measured = _summarised(goal, setting, final)
        count = final.shape[1]
        if count < most and _needs_more_runs(goal, measured):
            wanted = min(4 * count, most)
        else:
            precise = count * (measured.standard_error / goal.precision) ** 2 if math.isfinite(measured.expected) else 0
            wanted = int(min(precise, _MOST_RUNS_FOR_A_LOSS, most))
        if wanted < count + _FEWEST_RUNS:
            return measured
        more = final_values_or_nan(setting, [setting.method], wanted - count, seed + 1000 * count)[0]
        final = np.concatenate([final, more], axis=1)


def _summarised(goal: Goal, setting: Setting, final: Array) -> Forecast:
    """Return the forecast from these runs' final values, which are over (quantity, trial)."""
    quantities = setting.problem.quantities
    runs = final[quantities.index(goal.quantity)]
    count = len(runs)
    worst = -math.inf if goal.quantity.maximise else math.inf
    best_first = np.where(np.isnan(runs), worst, runs)[np.argsort(goal.score(runs))]

    def quantile(share: float) -> float:
        return float(best_first[min(int(share * count), count - 1)])

    with np.errstate(invalid="ignore", over="ignore"):
        if goal.statistic == "mean":
            expected, error = float(best_first.mean()), best_first.std() / math.sqrt(count)
            low, high = expected, expected + 2 * error
        else:
            expected = quantile(0.5)
            low, high = quantile(0.5 - 0.5 / math.sqrt(count)), quantile(0.5 + 0.5 / math.sqrt(count))
        standard_error = float(np.fmin(abs(goal.score(high) - goal.score(low)) / 2, np.inf))
        statistics = (np.mean if goal.statistic == "mean" else np.median)(
            np.where(np.isnan(final), np.inf, final), axis=1
        )
    share = goal.probability
    bound = quantile(share + _ALLOWANCE * math.sqrt(share * (1 - share) / count)) if share else expected
    others = {each.name: float(value) for each, value in zip(quantities, statistics, strict=True)}
    return Forecast(expected, bound, "runs", runs=runs, standard_error=standard_error, others=others)


def _needs_more_runs(goal: Goal, measured: Forecast) -> bool:
    """Return whether more runs could change what the plan says."""
    assert measured.runs is not None
    if not math.isfinite(measured.expected):
        return False
    if goal.target is None:
        return measured.standard_error > _PRECISION
    count = len(measured.runs)
    wanted = goal.probability or 0.5
    excess = np.mean(goal.score(measured.runs) <= goal.score(goal.target)) - wanted
    doubt = 2 * math.sqrt(wanted * (1 - wanted) / count)
    if excess < -doubt - 1 / count:  # They clearly miss the target.
        return False
    is_in_doubt = goal.probability is not None and excess < doubt and doubt > 0.2 * (1 - wanted)
    return is_in_doubt or measured.standard_error > _PRECISION
