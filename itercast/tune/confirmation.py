"""Check by a few runs a plan from a theory that has no noise term."""

import math

import numpy as np

from itercast.simulate import UnconvergedError, simulate
from itercast.simulate.runs import seconds_per_trial
from itercast.tune.forecast import ROUNDING
from itercast.tune.goal import Goal, Option

_RUNS = 48
_FEWEST = 8
_SECONDS = 5.0  # by formula, on one core
_SEED = 3
_RETRIES = 4
_SPARE = 0.97
_CLOSE = 0.2  # in ln(mean of the runs / prediction), beside their sampling error


def confirmed(goal: Goal, option: Option) -> Option | None:
    """The option with its runs, or as it is if even a few would take too long. None if they do not bear it out."""
    settings = [each.setting(option.method, option.steps) for each in goal.scenarios]
    trials = min(_RUNS, int(_SECONDS / sum(map(seconds_per_trial, settings))))
    if trials < _FEWEST:
        return option
    finals = []
    for setting, promise in zip(settings, option.errors, strict=True):
        try:
            runs = simulate(*setting, trials=trials, rng=_SEED, keep=[setting.steps])
        except UnconvergedError:
            return None
        final = np.maximum(runs["sq_error"].values[:, 0], ROUNDING)
        if runs["diverged"].any() or final.max() > 100 * np.median(final) > 1e4 * ROUNDING:
            return None
        sampling = min(3 * final.std() / final.mean() / math.sqrt(trials), 0.5)
        if abs(math.log(final.mean() / max(promise, ROUNDING))) > _CLOSE + sampling:
            return None
        finals.append(final)
    checked = option._replace(trusted=True, pilots=finals[0], confirmed=True)
    if goal.target is None:
        return checked
    medians = tuple(float(np.median(final)) for final in finals)  # a target is the median run's to meet
    return checked._replace(errors=medians, worst=max(medians))


def on_target(goal: Goal, checked: Option, most_steps: int) -> Option:
    """Aim lower by as much as the runs have missed, until they do not."""
    target = aim = goal.target or math.inf
    for _ in range(_RETRIES):
        if checked.worst <= target or not checked.confirmed:
            break
        aim *= _SPARE * target / checked.worst
        option = goal.reaching(checked.method.m, aim, most_steps)
        if option.steps <= checked.steps or not (again := confirmed(goal, option)):
            break
        checked = again
    return checked
