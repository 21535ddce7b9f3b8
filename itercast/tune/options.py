"""Tune one method at one batch size: the best result in so many steps, or the fewest steps to a target."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from itercast.model import Method
from itercast.support.checks import Array
from itercast.tune.forecast import Forecast, forecast
from itercast.tune.forecasters import SEARCH_SEED, MethodForecaster, RunsForecaster, TheoryForecaster
from itercast.tune.goal import Goal
from itercast.tune.schedules import typed
from itercast.tune.search import Proposal, best_schedule

_SURPRISE = 0.15  # A check contradicts the search if it scores this much worse, beyond its own sampling error.
_LOWERED_PEAK = 0.7  # This much of a peak is kept when the full theory finds what its quick form missed.
_TRIALS_AFTER_SURPRISE = 16
_CHECK_SEEDS = SEARCH_SEED + 1, SEARCH_SEED + 2
_LARGEST_GROWTH = 4.0  # While a target is out of reach, the next run tried is at most this many times as long.
_ROUGHLY = 0.03  # A length that rests on runs is found to this share, since chance moves it by about as much.
_PATIENCE = 300  # Runs that are still at a saddle after this many samples for each dimension will not leave it.


class Option(NamedTuple):
    """One way to run a method, with a forecast for each of the goal's scenarios."""

    method: Method
    steps: int
    samples: int
    formula: str  # It is empty unless the schedule can be typed.
    forecasts: list[Forecast]
    bound: float  # This is the worst of the forecasts' bounds.
    score: float  # This is the worst of their scores, each relative to the best that its scenario allows.

    @property
    def expected(self) -> float:
        """The expected final value in the user's best guess."""
        return self.forecasts[0].expected


def best_within(goal: Goal, method: Method, steps: int) -> Option:
    """Search for the best schedule of this length, and check it. If the check contradicts the search, search again."""
    if not method.has_schedule:
        return _checked(goal, method, steps, "", np.zeros(1), _CHECK_SEEDS[0])
    forecaster = _quickest_forecaster(goal, method, steps)
    forecaster.offsets = _hindsight_scores(goal, method, steps)
    proposals = [best_schedule(forecaster, goal.schedule), *_proposals_for_replacement(forecaster)]
    proposal = min(proposals, key=lambda each: each.score)
    first = _checked_proposal(forecaster, proposal, _CHECK_SEEDS[0])
    better_informed = _after_contradiction(forecaster, proposal, first)
    if better_informed is None:
        return first
    better_informed.offsets = forecaster.offsets
    second = _checked_proposal(better_informed, best_schedule(better_informed, goal.schedule), _CHECK_SEEDS[1])
    return min(first, second, key=lambda option: _preference(goal, option))


def cheapest_reaching(goal: Goal, method: Method, most_steps: int) -> Option:
    """Return the shortest run that reaches the target in every scenario, or else the best that was found."""
    assert goal.target is not None
    problems = [scenario.problem for scenario in goal.scenarios]
    samples_per_step = method.m * method.batches
    guess = goal.problem.dimension / method.m
    if goal.quantity == goal.problem.objective and goal.target > 0:
        guess = max(guess, *(problem.least_error(samples_per_step) / goal.target for problem in problems))
    patience = max(_PATIENCE * problem.dimension * (1 + problem.noise**2) / method.m for problem in problems)
    target_score = float(goal.score(goal.target))
    option_at = cache(lambda steps: best_within(goal, method, steps))

    def shortfall(steps: int) -> Shortfall:
        forecasts = option_at(steps).forecasts
        is_stuck = steps > patience and any(goal.is_at_saddle(each.expected) for each in forecasts)
        errors = [max(each.standard_error, _ROUGHLY) for each in forecasts if each.runs is not None]
        return Shortfall(goal.shortfall(option_at(steps).bound), max(errors, default=0.0), is_stuck)

    @cache
    def shortfall_by_theory(steps: int) -> Shortfall:
        score = best_schedule(TheoryForecaster(goal, method, steps), goal.schedule).score
        is_stuck = steps > patience and score >= goal.score(goal.start_assessment.saddle_error)
        return Shortfall(score - target_score, _ROUGHLY, bool(is_stuck))

    guess = min(round(max(guess, 1)), most_steps)
    if method.has_schedule and isinstance(_quickest_forecaster(goal, method, guess), TheoryForecaster):
        by_theory = fewest_steps(shortfall_by_theory, guess, most_steps)  # This spares most lengths a check by runs.
        guess = by_theory if by_theory == most_steps or shortfall_by_theory(by_theory).gap <= 0 else guess
    return option_at(fewest_steps(shortfall, guess, most_steps))


class Shortfall(NamedTuple):
    """By how much the best run of some length misses a target, as a difference of scores."""

    gap: float  # It is zero or less if the target is reached.
    standard_error: float = 0.0
    is_hopeless: bool = False  # It is true if longer runs are known not to help.


def fewest_steps(shortfall: Callable[[int], Shortfall], guess: int, most_steps: int) -> int:
    """Return the fewest steps that reach a target. If none up to `most_steps` do, return those that come closest."""
    tried: dict[int, Shortfall] = {}
    steps = min(guess, most_steps)
    while True:
        tried[steps] = shortfall(steps)
        enough = min((each for each in tried if tried[each].gap <= 0), default=None)
        if enough is None:
            if steps == most_steps or tried[steps].is_hopeless or _has_stalled(tried):
                return min(tried, key=lambda each: tried[each].gap)
            steps = min(math.ceil(steps * _factor_to_cross(tried)), most_steps)
            continue
        too_few = max((each for each in tried if each < enough), default=0)
        noise = min(tried[enough].standard_error, 0.05)
        if enough - too_few <= max(1, enough * max(noise, 5e-4)) or -noise < tried[enough].gap:
            return enough
        steps = _between(too_few, enough, tried)


def _factor_to_cross(tried: dict[int, Shortfall]) -> float:
    """Return by what factor to change the last length, so that it likely lands just on the target's other side.

    An error that falls as 1/steps would need the ratio by which it is off. Each failure to cross adds to that.
    """
    last = list(tried.values())[-1]
    log_factor = (abs(last.gap) + 0.02) * 1.5 ** (len(tried) - 1)
    return math.exp(min(log_factor, math.log(_LARGEST_GROWTH)))


def _between(too_few: int, enough: int, tried: dict[int, Shortfall]) -> int:
    """Return the next length to try, by the secant through the last two in logarithms, or else by bisection."""
    if not too_few:
        return max(int(enough / _factor_to_cross(tried)), 1)
    (earlier, first), (later, second) = [(math.log(each), tried[each].gap) for each in list(tried)[-2:]]
    root = later - second * (later - earlier) / (second - first) if second != first else math.nan
    if not math.log(too_few) < root < math.log(enough) or len(tried) % 5 == 0:
        root = math.log(too_few * enough) / 2
    return int(np.clip(round(math.exp(root)), too_few + 1, enough - 1))


def _has_stalled(tried: dict[int, Shortfall]) -> bool:
    """Return whether runs sixteen times as long as some earlier ones have done no better, after a fall before that."""
    longest = max(tried)
    earlier = [each for each in tried if 16 * each <= longest]
    if longest < 256 * min(tried) or not earlier:
        return False
    gain = min(tried[each].gap for each in earlier) - tried[longest].gap
    return not gain > 1e-3 + 2 * min(tried[longest].standard_error, 0.1)


def _quickest_forecaster(goal: Goal, method: Method, steps: int) -> MethodForecaster:
    """Return the theory's forecaster if there is a theory and it is the quicker, and otherwise that of runs."""
    by_theory = TheoryForecaster(goal, method, steps) if goal.theory(method) and not goal.chooses_decay else None
    if goal.schedule == "greedy" and not (by_theory and by_theory.has_greedy):
        raise ValueError(
            "the greedy schedule is known only for rank-one sensing on white features: choose free, simple or constant"
        )
    return by_theory if by_theory and not by_theory.is_slower_than_runs() else RunsForecaster(goal, method, steps)


def _proposals_for_replacement(forecaster: MethodForecaster) -> list[Proposal]:
    """For shuffled epochs, return any theory's schedule for rows drawn with replacement, as this forecaster scores it.

    Within one or two epochs the two ways of sampling hardly differ, and a theory finds a finer schedule than runs can.
    """
    goal = forecaster.goal
    if not (forecaster.is_noisy and goal.problem.sampling.shuffle) or goal.chooses_decay:
        return []
    unshuffled = goal.problem.with_settings(shuffle=False, drop_last=False)
    goal = replace(goal, scenarios=(goal.scenarios[0]._replace(problem=unshuffled),))
    by_theory = _quickest_forecaster(goal, forecaster.method, forecaster.steps)
    if by_theory.is_noisy:
        return []
    proposal = best_schedule(by_theory, goal.schedule)
    return [proposal._replace(score=float(forecaster.scores([proposal.rates(forecaster.times)])[0]))]


def _hindsight_scores(goal: Goal, method: Method, steps: int) -> Array:
    """Return the best score of each scenario alone, by which a plan for a budget is judged across the scenarios."""
    if goal.target is not None or len(goal.scenarios) == 1:
        return np.zeros(len(goal.scenarios))
    alone = (_quickest_forecaster(replace(goal, scenarios=(each,)), method, steps) for each in goal.scenarios)
    scores = [best_schedule(each, goal.schedule).score + _rescaling(goal, each.goal) for each in alone]
    return np.nan_to_num(scores, posinf=0.0)


def _rescaling(goal: Goal, other: Goal) -> float:
    """Return what turns the other goal's score of a value into this goal's."""
    return float(goal.score(1.0) - other.score(1.0))


def _checked_proposal(forecaster: MethodForecaster, proposal: Proposal, seed: int) -> Option:
    """Give the method the proposed schedule, rounded if it is to be typed, and forecast its runs."""
    goal, steps = forecaster.goal, forecaster.steps
    if goal.schedule in ("constant", "simple"):
        assert proposal.shape is not None
        method, formula = typed(forecaster.method, proposal.shape.ramp(steps), steps, goal.least_lam(forecaster.method))
    else:
        method, formula = forecaster.method_with(proposal.rates(np.arange(steps))), ""
    if proposal.weight_decay is not None:
        method = method.with_settings(weight_decay=proposal.weight_decay)
    return _checked(goal, method, steps, formula, forecaster.offsets, seed)


def _checked(goal: Goal, method: Method, steps: int, formula: str, offsets: Array, seed: int) -> Option:
    """Add any guard that the method needs, and forecast its runs in each scenario."""
    method = method.guarded(*goal.scenarios[0])
    settings = [scenario.setting(method, steps) for scenario in goal.scenarios]
    forecasts = [forecast(goal, setting, seed) for setting in settings]
    bound = max((each.bound for each in forecasts), key=lambda value: float(goal.score(value)))
    score = float(np.max(goal.score([each.expected for each in forecasts]) - offsets))
    return Option(method, steps, settings[0].samples, formula, forecasts, bound, score)


def _after_contradiction(forecaster: MethodForecaster, proposal: Proposal, option: Option) -> MethodForecaster | None:
    """Return a forecaster that knows what the check found, or None if the check bore the search out."""
    goal, method, steps = forecaster.goal, forecaster.method, forecaster.steps
    rates = proposal.rates(forecaster.times)
    searched = forecaster.scenario_scores([rates])[:, 0] if len(goal.scenarios) > 1 else [proposal.score]
    failed = [each for each, score in zip(option.forecasts, searched, strict=True) if _contradicts(goal, each, score)]
    if any(each.runs is not None for each in failed):
        return RunsForecaster(goal, method, steps, _CHECK_SEEDS[0], _TRIALS_AFTER_SURPRISE)
    if any(not each.is_unchecked and float(goal.score(each.predicted)) > proposal.score + _SURPRISE for each in failed):
        cautious = TheoryForecaster(goal, method, steps)
        cautious.largest_rate = _LOWERED_PEAK * rates.max()
        return cautious
    return None


def _contradicts(goal: Goal, checked: Forecast, searched_score: float) -> bool:
    """Return whether runs diverge, stay at a saddle or end clearly worse than the search had found."""
    allowed = _SURPRISE + 2 * min(checked.standard_error, _SURPRISE)
    is_stuck = goal.is_at_saddle(checked.predicted) or goal.is_at_saddle(checked.expected)
    return is_stuck or not _typical_score(goal, checked) < searched_score + allowed


def _typical_score(goal: Goal, checked: Forecast) -> float:
    """Return the score of a forecast, or the mean score of its runs if some that are stranded make that worse."""
    score = float(goal.score(checked.expected))
    return score if checked.runs is None else max(score, float(goal.score(checked.runs).mean()))


def _preference(goal: Goal, option: Option) -> tuple[float, ...]:
    """Rank an option by whether it reaches the target, then by its diverged runs, and then by its typical score."""
    shortfall = 0.0 if goal.target is None else max(goal.shortfall(option.bound), 0)
    diverged = max(0 if each.runs is None else each.diverged / len(each.runs) for each in option.forecasts)
    stranded = max(_typical_score(goal, each) - float(goal.score(each.expected)) for each in option.forecasts)
    return shortfall, diverged, option.score + (stranded if math.isfinite(stranded) else 0)
