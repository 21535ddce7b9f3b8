"""The forecasters that score a method's schedules by its theory, or by runs that share their random numbers."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from statistics import NormalDist

import numpy as np

from itercast.model import Method, Setting
from itercast.model.landscape import USUAL_PRECISION
from itercast.model.method import MAX_LAM
from itercast.predictions.theory import theory_of
from itercast.simulate.runs import final_values, seconds_per_trial
from itercast.support.checks import Array, UnconvergedError
from itercast.tune.goal import Goal
from itercast.tune.schedules import RateAtSteps
from itercast.tune.search import Forecaster

# Time is counted by formula, for one core, so that a plan is the same on every machine.
_SEARCH_SECONDS = 8.0
_LONGEST_RUN_SECONDS = 60.0  # A search needs at least 30 runs, so this is half an hour.
_USUAL_CANDIDATES = 120
_FEWEST_CANDIDATES = 30
_SIDE_BY_SIDE = 8  # The search asks for about this many candidates at a time.
_FIRST_TRIALS = 2
_TRIALS_FOR_SCATTER = 8
_MOST_TRIALS = 48
_STANDARD_ERROR = 0.06  # Scores share their random numbers, so their differences are far more precise than this.
_NOISE_IN_GAINS = 0.5  # A gain of less than this share of the standard error is as likely to be luck.
_CAUTION = 0.3  # A peak that is e times as high has to gain at least this share of the goal's precision.
_HEAT = 0.25  # Every candidate gets this share of the trials first, which doubles that standard error.
_HOPELESS = 5 * _STANDARD_ERROR  # A candidate that then scores this much worse than the best is dropped.
_LATER_SEED = 100  # This is added to the seed for the remaining trials.
_SHARPNESS = 40.0  # The worst of several scenarios is rounded off over scores of 1/40, so that it has a gradient.
SEARCH_SEED = 1


class MethodForecaster(Forecaster):
    """Scores the schedules of one method by the worst of the goal's scenarios.

    offsets: these are subtracted from the scenarios' scores before the worst is taken.
    """

    def __init__(self, goal: Goal, method: Method, steps: int) -> None:
        self.goal = goal
        self.method = method
        self.steps = steps
        self.settings = [scenario.setting(method, steps) for scenario in goal.scenarios]
        self.offsets = np.zeros(len(self.settings))
        self._least_lam = goal.least_lam(method)
        self.largest_rate = 1 / self._least_lam
        self.usual_rate = min(1 / method.with_default_rate(goal.problem).schedule(1)[0], self.largest_rate)
        self.start_size = goal.start_assessment.size

    @abstractmethod
    def scenario_scores(self, candidates: Sequence[Array]) -> Array:
        """Return the scores over (scenario, candidate)."""

    def scores(self, candidates: Sequence[Array]) -> Array:
        return self._worst(self.scenario_scores(candidates))

    def _worst(self, scores: Array) -> Array:
        """Return each candidate's score in its worst scenario, from the scores over (scenario, candidate)."""
        if len(scores) == 1:
            return np.asarray(scores[0])
        return np.asarray(np.logaddexp.reduce(_SHARPNESS * (scores - self.offsets[:, None])) / _SHARPNESS)

    def method_with(self, rates: Array, weight_decay: float | None = None) -> Method:
        """Return the method with a learning rate for each step, and with this weight decay if one is given.

        In a free schedule, the short last batch of an epoch gets a rate in proportion to its size. Each row then
        counts the same, where otherwise a batch of a single row would take a full step.
        """
        sampling = self.goal.problem.sampling
        if sampling.shuffle and self.goal.schedule == "free" and self.method.batches == 1:
            sizes = sampling.batch_sizes(self.method.m, np.arange(self.steps))
            rates = rates * sizes / sizes.max()
        lam = np.maximum(_inverse(rates), self._least_lam)
        if weight_decay is None:
            return self.method.scheduled(lam)
        return self.method.with_settings(lam=lam, weight_decay=weight_decay)


class TheoryForecaster(MethodForecaster):
    """Scores schedules by the method's theory."""

    def __init__(self, goal: Goal, method: Method, steps: int) -> None:
        super().__init__(goal, method, steps)
        self._objectives = [theory_of(each).schedule_objective(goal.quantity.name) for each in self.settings]
        self.times = self._objectives[0].times
        self.has_greedy = self._objectives[0].has_greedy

    def scenario_scores(self, candidates: Sequence[Array]) -> Array:
        lams = [_inverse(rates) for rates in candidates]
        return self.goal.score([[each.final_value(lam) for lam in lams] for each in self._objectives])

    def greedy_schedules(self) -> list[RateAtSteps]:
        return [
            partial(np.take, 1 / each.greedy(1 / self.largest_rate)) for each in self._objectives if each.has_greedy
        ]

    def is_slower_than_runs(self) -> bool:
        """Return whether a few runs would score a schedule more quickly than the theory does."""
        seconds = self._objectives[0].seconds()
        return bool(seconds) and seconds > _TRIALS_FOR_SCATTER * _seconds_per_candidate(self.settings[0])


class RunsForecaster(MethodForecaster):
    """Scores schedules by runs. Every candidate gets the same random numbers, and as many trials as its scatter needs.

    seed: fixes those random numbers.
    fewest_trials: is used where the time allows, however small the scatter.
    """

    is_noisy = True

    def __init__(
        self, goal: Goal, method: Method, steps: int, seed: int = SEARCH_SEED, fewest_trials: int | None = None
    ) -> None:
        super().__init__(goal, method, steps)
        self.times = np.arange(steps)
        seconds = sum(map(_seconds_per_candidate, self.settings))
        if seconds > _LONGEST_RUN_SECONDS:
            raise ValueError(
                f"{method.title} has no theory here, so it is tuned by runs, and one run of {steps:,} steps would take "
                f"about {seconds:,.0f} s. The limit is {_LONGEST_RUN_SECONDS:g} s: tune a shorter run, or on fewer rows"
            )
        affordable_runs = _SEARCH_SECONDS / seconds
        self.most_candidates = int(np.clip(affordable_runs, _FEWEST_CANDIDATES, 2 * _USUAL_CANDIDATES))
        self._most_trials = int(np.clip(affordable_runs / _USUAL_CANDIDATES, 1, _MOST_TRIALS))
        seeks_small_gains = goal.precision < USUAL_PRECISION  # Runs then scatter little, as a rule.
        self._peak_penalty = _CAUTION * goal.precision if seeks_small_gains else 0.0
        self._use(min(fewest_trials or (1 if seeks_small_gains else _FIRST_TRIALS), self._most_trials), seed)
        self.chooses_decay = goal.chooses_decay
        # A run that ends at a high rate scatters widely, and a search by a few such runs would only fit their luck.
        self.ends_at_zero = goal.problem.sampling.rows is not None

    def scenario_scores(self, candidates: Sequence[Array]) -> Array:
        return self._raced([self.method_with(rates) for rates in candidates])

    def scores(self, candidates: Sequence[Array]) -> Array:
        return super().scores(candidates) + self._caution(candidates)

    def scores_with_decay(self, candidates: Sequence[Array], decays: Sequence[float]) -> Array:
        return self._worst(self._raced([*map(self.method_with, candidates, decays)])) + self._caution(candidates)

    def sharpen(self, candidate: Array) -> bool:
        if self._trials == self._most_trials:
            return False
        values = self._final_values([self.method_with(candidate)], _TRIALS_FOR_SCATTER, self._seed)
        with np.errstate(invalid="ignore"):
            scatter = self.goal.score(values).std(axis=-1).max()
        needed = math.ceil(np.fmin((scatter / _STANDARD_ERROR) ** 2, self._most_trials))
        needed = max(needed, _FIRST_TRIALS if scatter > self.goal.precision else 1)
        noise = _NOISE_IN_GAINS * float(np.fmin(scatter / max(needed, self._trials) ** 0.5, _STANDARD_ERROR))
        self.tolerance = max(self.tolerance, noise)
        if needed <= self._trials:
            return False
        self._use(needed, self._seed)
        self._peak_penalty = self._peak_penalty and max(self._peak_penalty, noise)
        return True

    def renew(self) -> bool:
        if self._most_trials == 1:
            return False
        self._use(max(self._trials, _TRIALS_FOR_SCATTER), self._seed + 2 * _LATER_SEED)
        return True

    def _caution(self, candidates: Sequence[Array]) -> Array:
        """Return a small penalty on high peaks, whose rare bad runs a few trials do not show."""
        peaks = np.array([rates.max() for rates in candidates])
        return np.asarray(self._peak_penalty * np.log(peaks / self.usual_rate))

    def _use(self, trials: int, seed: int) -> None:
        """Score by so many trials with this seed from now on."""
        self._trials = trials
        self._seed = seed
        self._best_in_heat = np.inf

    def _raced(self, methods: Sequence[Method]) -> Array:
        """Return the scores over (scenario, method). A method that is hopeless after a few trials gets no more.

        Every trial runs to its end, since a schedule that decays cannot be judged before then.
        """
        in_heat = math.ceil(_HEAT * self._trials)
        if self._trials < 2 * _FIRST_TRIALS or self.goal.probability:
            return self._scores_of(self._final_values(methods, self._trials, self._seed))
        first = self._final_values(methods, in_heat, self._seed)
        scores = self._scores_of(first)
        self._best_in_heat = min(self._best_in_heat, self._worst(scores).min())
        hopeful = np.flatnonzero(self._worst(scores) < self._best_in_heat + _HOPELESS).tolist()
        if hopeful:
            rest = self._final_values([methods[i] for i in hopeful], self._trials - in_heat, self._seed + _LATER_SEED)
            scores[:, hopeful] = self._scores_of(np.concatenate([first[:, hopeful], rest], axis=-1))
        return scores

    def _scores_of(self, values: Array) -> Array:
        """Return the score of the goal's statistic, from final values that have a last axis of trials."""
        with np.errstate(invalid="ignore", over="ignore"):
            if self.goal.statistic == "mean" and not self.goal.probability:
                return self.goal.score(values.mean(axis=-1))
            # The mean score stands for the median, and a normal law for a quantile, since both are smooth in the rates.
            scores = self.goal.score(values)
            quantile = scores.mean(axis=-1) + NormalDist().inv_cdf(self.goal.probability or 0.5) * scores.std(axis=-1)
        return np.asarray(np.fmin(quantile, np.inf))

    def _final_values(self, methods: Sequence[Method], trials: int, seed: int) -> Array:
        """Return the quantity at the end of each run, over (scenario, method, trial)."""
        index = self.goal.problem.quantities.index(self.goal.quantity)
        return np.array([final_values_or_nan(each, methods, trials, seed)[:, index] for each in self.settings])


def final_values_or_nan(setting: Setting, methods: Sequence[Method], trials: int, seed: int) -> Array:
    """Return what `final_values` does. A method whose solver does not converge gets NaN, like one that diverges."""
    try:
        return final_values(setting, methods, trials, seed)
    except UnconvergedError:
        if len(methods) == 1:
            return np.full((1, len(setting.problem.quantities), trials), np.nan)
        return np.concatenate([final_values_or_nan(setting, [method], trials, seed) for method in methods])


def _seconds_per_candidate(setting: Setting) -> float:
    usual = setting._replace(method=setting.method.with_default_rate(setting.problem))
    return seconds_per_trial(usual, methods=_SIDE_BY_SIDE) / _SIDE_BY_SIDE


def _inverse(rates: Array) -> Array:
    return 1 / np.maximum(rates, 1 / MAX_LAM)
