"""Answer `tune` for a fitted model: check the request, run the tuner's search, and choose the length for a target."""

from functools import cache
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from itercast.logs.forecaster import USUAL_SCHEDULES, Candidate, LogForecaster, Opening
from itercast.logs.log import Log
from itercast.logs.rates import RateCurve
from itercast.support.checks import checked_int, number, one_of
from itercast.tune.budget import MOST_STEPS
from itercast.tune.fitted import Request
from itercast.tune.options import Shortfall, fewest_steps

if TYPE_CHECKING:
    from itercast.logs.model import LogModel

_DECAYS = "cosine", "linear", "warmup_stable_decay"
_KINDS = {"free": _DECAYS, "simple": _DECAYS, "wsd": ("warmup_stable_decay",)} | {x: (x,) for x in USUAL_SCHEDULES}
_LONGEST_SEARCH = 100  # A target is sought in runs of up to this many times the longest log.
_LONGEST_WARMUP = 1 / 3  # of the steps that remain


class Choice(NamedTuple):
    """The schedule that was chosen for one length, and the best of each usual shape."""

    best: Candidate
    usual: dict[str, Candidate]


def choose_schedule(model: "LogModel", request: Request, under_way: Log | None) -> Choice:
    """Return the best schedule for the request's steps, or the shortest that reaches its target."""
    kind = one_of("schedule", request.schedule, _KINDS)
    past = under_way.rates if under_way else None
    done = past.length if past else 0
    if request.steps is None and request.target is None:
        raise ValueError("give the steps of the run, a target for its loss, or both")
    if request.target is None and request.probability is not None:
        raise ValueError("a probability needs a target")
    if request.steps is not None and checked_int("steps", request.steps, 1, MOST_STEPS) <= done:
        raise ValueError(f"steps counts the whole run, which has already taken {done:,}: give more than that")
    if request.target is None:
        model.require_no_overfitting(int(request.steps or 0))
        return _best_of_length(model, past, int(request.steps or 0), kind)

    target = number("target", request.target, -1e100, 1e100)
    margin = NormalDist().inv_cdf(number("probability", request.probability or 0.5, 0.5, 0.9999))
    longest = round(max(model.fit.units.steps, done))
    most = int(min(request.steps or _LONGEST_SEARCH * longest, model.overfits_after or MOST_STEPS, MOST_STEPS))
    model.require_no_overfitting(done + 1)
    fewest = min(max(done + 1, round(model.first_step)), most)  # Shorter runs end before the fit starts.
    choice_of = cache(lambda steps: _best_of_length(model, past, steps, kind))

    def bound(steps: int) -> float:
        curve = model.curve(choice_of(steps).best.rates)
        return float(curve.losses[-1] + margin * curve.deviations[-1])

    def shortfall(more_steps: int) -> Shortfall:
        # The tuner guesses lengths as if the gap were a logarithm, and near the logs' end it falls by about a third
        # of their span for each factor of e in length.
        return Shortfall(3 * (bound(fewest - 1 + more_steps) - target) / model.fit.units.span)

    steps = fewest - 1 + fewest_steps(shortfall, max(longest - fewest, done // 10, 1), most - fewest + 1)
    if bound(steps) > target:
        chance = f" with a probability of {request.probability:g}" if request.probability else ""
        cause = ", after which the logs show overfitting" if most == model.overfits_after else ""
        raise ValueError(
            f"no run of up to {most:,} steps{cause} is predicted to reach a loss of {target:g}{chance}. The lowest is "
            f"{bound(steps):.5g}, at {steps:,} steps."
        )
    return choice_of(steps)


def _best_of_length(model: "LogModel", past: RateCurve | None, steps: int, kind: str) -> Choice:
    forecasters = [LogForecaster(model.fit, opening, steps) for opening in _openings(model, past, steps)]
    names = dict.fromkeys([*_DECAYS, *_KINDS[kind]])
    usual = {name: min((each.best_usual(name) for each in forecasters), key=_loss_of) for name in names}
    candidates = [usual[name] for name in _KINDS[kind]]
    if kind == "free":
        candidates += [each.best_free() for each in forecasters]
    return Choice(min(candidates, key=_loss_of), usual)


def _openings(model: "LogModel", past: RateCurve | None, steps: int) -> list[Opening]:
    """Return the ways to start. A run under way may go on without raising its rate, or may warm up again."""
    warmup = round(np.median([run.warmup for run in model.runs]))
    room = int(_LONGEST_WARMUP * (steps - (past.length if past else 0)))
    fresh = Opening(past, min(warmup, room), model.largest_peak)
    if past is None or past.rates[-1] == 0:
        return [fresh]
    current_rate = float(past.rates[-1])
    onwards = Opening(past, 0, min(current_rate, model.largest_peak))
    return [onwards, fresh] if current_rate < model.largest_peak and warmup <= room else [onwards]


def _loss_of(candidate: Candidate) -> float:
    return candidate.loss
