"""Let the tuner's search score schedules by a fitted model."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from itercast.logs.fitting import Fit
from itercast.logs.rates import Blocks, RateCurve, rate_curve
from itercast.schedules import Schedule, constant, cosine, linear, warmup_stable_decay
from itercast.support.checks import Array
from itercast.tune.optimisers import Box, refine, scan
from itercast.tune.search import Forecaster, best_schedule

USUAL_SCHEDULES = {each.__name__: each for each in (cosine, linear, warmup_stable_decay, constant)}
_SCORE_PER_SPAN = 30  # The search stops at gains of 0.001 in the score, which this makes far less than a run's noise.
_LEAST_PEAK = 1e-4  # of the largest peak allowed
_DECAY_SHARES = 0.05, 0.9  # The decay of warm-up-stable-decay takes a share of the run within this range.
_SHARES_OF_RUN = np.concatenate(
    [np.geomspace(1e-4, 0.05, 12), np.linspace(0, 1, 101), 1 - np.geomspace(1e-3, 0.05, 12)]
)


class Opening(NamedTuple):
    """What is fixed before the part of a run that the search chooses."""

    past: RateCurve | None  # These are the rates of the steps that a run under way has already taken.
    warmup: int  # The rate then rises from 0 to its peak in this many steps.
    largest_rate: float

    @property
    def steps_done(self) -> int:
        return self.past.length if self.past else 0


class Candidate(NamedTuple):
    """A schedule for a whole run, with its predicted last loss."""

    loss: float
    rates: RateCurve  # These include the opening.
    peak: float  # This is the peak of the steps that remain.
    warmup: int
    schedule: Schedule | None = None  # This gives the steps that remain, if they follow a usual schedule.


class LogForecaster(Forecaster):
    """Scores the part of a run that follows its opening. That part never rises."""

    may_rise = False

    def __init__(self, fit: Fit, opening: Opening, total_steps: int) -> None:
        self.steps = total_steps - opening.steps_done - opening.warmup
        self.times = np.unique(np.round(_SHARES_OF_RUN * (self.steps - 1)).astype(int))
        self.largest_rate = self.usual_rate = opening.largest_rate
        self._fit = fit
        self._opening = opening
        self._past_blocks = opening.past.blocks() if opening.past else Blocks(np.zeros(1), np.empty(0))
        # The knots of a candidate are those of the warm-up, the `times` after it, and the end of the run.
        self._warmup_knots = np.unique(np.linspace(0, opening.warmup, 9).round())[:-1]
        self._knots = np.concatenate([self._warmup_knots, opening.warmup + np.append(self.times, self.steps)])

    def scores(self, candidates: Sequence[Array]) -> Array:
        losses = np.array([self._last_loss(rates) for rates in candidates])
        return _SCORE_PER_SPAN * self._fit.units.levels(losses)

    def best_free(self) -> Candidate:
        """Return the best schedule of any shape."""
        rates = best_schedule(self).rates(self.times)
        return Candidate(
            self._last_loss(rates), self._whole_run(self._knots, self._at_knots(rates)), *self._peak_and_warmup(rates)
        )

    def best_usual(self, name: str) -> Candidate:
        """Return the schedule of this name with its best peak and, if it has one, its best length of decay."""
        has_decay_length = USUAL_SCHEDULES[name] is warmup_stable_decay
        low, high = np.log(_DECAY_SHARES if has_decay_length else (1, 1))
        top = math.log(self.largest_rate)
        box = Box(np.array([top + math.log(_LEAST_PEAK), low]), np.array([top, high]))

        def schedule_with(peak: float, decay: float) -> Schedule:
            more = {"decay": decay} if has_decay_length else {}
            return USUAL_SCHEDULES[name](peak, self._opening.warmup, **more)

        def scores(points: Sequence[Array]) -> Array:
            return self.scores([self._rates_of(schedule_with(*np.exp(x).tolist())) for x in points])

        first = scan(scores, np.array([top, (low + high) / 2]), 0, math.log(2), box)
        peak, decay = np.exp(refine(scores, first, box, 0.1, 1e-3, 8).x).tolist()
        schedule = schedule_with(_typed(peak, self.largest_rate), round(decay, 2))
        rates = self._rates_of(schedule)
        length = self._opening.warmup + self.steps
        return Candidate(
            self._last_loss(rates),
            self._whole_run(*_sampled(schedule, length)),
            *self._peak_and_warmup(rates),
            schedule,
        )

    def _rates_of(self, schedule: Schedule) -> Array:
        return schedule.rates(self._opening.warmup + self.steps, self._opening.warmup + self.times)

    def _peak_and_warmup(self, rates: Array) -> tuple[float, int]:
        """Return a candidate's peak and warm-up length. `rates` follow the warm-up, so the first is the peak."""
        return float(rates[0]), self._opening.warmup

    def _at_knots(self, rates: Array) -> Array:
        warmup_rates = rates[0] * self._warmup_knots / max(self._opening.warmup, 1)
        return np.concatenate([warmup_rates, rates, rates[-1:]])

    def _last_loss(self, rates: Array) -> float:
        at_knots = self._at_knots(rates)
        edges = np.concatenate([self._past_blocks.edges, self._opening.steps_done + self._knots[1:]])
        means = np.concatenate([self._past_blocks.rates, (at_knots[1:] + at_knots[:-1]) / 2])
        return float(self._fit.losses(Blocks(edges, means))[-1])

    def _whole_run(self, steps: Array, rates: Array) -> RateCurve:
        """Put the rates of the steps that are done, thinned, before those of the steps that remain."""
        past = self._opening.past
        if past is None:
            return RateCurve(steps, rates)
        earlier = np.unique(np.minimum(self._past_blocks.edges.round(), past.length - 1))
        earlier_rates = np.interp(earlier, past.steps, past.rates)
        return RateCurve(np.concatenate([earlier, past.length + steps]), np.concatenate([earlier_rates, rates]))


def _sampled(schedule: Schedule, steps: int) -> tuple[Array, Array]:
    curve = rate_curve(schedule, steps)
    return curve.steps, curve.rates


def _typed(rate: float, largest: float) -> float:
    """Round a rate to two digits, or to three if it would then pass the largest allowed."""
    rounded = float(f"{rate:.2g}")
    if rounded <= largest:
        return rounded
    unit = 10 ** (math.floor(math.log10(largest)) - 2)
    return min(float(f"{math.floor(largest / unit + 1e-9) * unit:.3g}"), largest)
