"""The search for a learning rate schedule. It sees only the scores that a forecaster gives its candidates."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from itercast.model.method import MAX_LAM
from itercast.support.checks import Array
from itercast.tune.optimisers import Box, Point, refine, scan
from itercast.tune.schedules import RateAtSteps, Shape

_PEAK, _HOLD = Shape._fields.index("log_peak"), Shape._fields.index("hold_odds")
_DECAY = len(Shape._fields)
_PEAK_FACTORS = 1, 3, 9
_DECAY_FACTORS = 0.03, 0.15, 0.7, 3
_STRIDE = math.log(2.5)  # The first pass tries peak learning rates that are this far apart.
_LARGE_START = 4.0  # From a start whose output is more than this many times the truth's, a warm-up is searched for.
_TOLERANCE = 1e-3  # A round of refinement that gains less than this in the score is the last.
_SMOOTH_WIDTHS = (0.1,)
_NOISY_WIDTHS = 0.6, 0.3
_MOST_ROUNDS = 12

# The search starts from the best of these shapes, each with the best peak for it.
_CONSTANT = Shape(0, hold_odds=2)
_LINEAR = Shape(0, hold_odds=-3, power=1)
_QUADRATIC = Shape(0, hold_odds=-3, power=2)
_EARLY_INVERSE_TIME = Shape(0, hold_odds=-2.4, inverse_time=2.2)
_LATE_INVERSE_TIME = Shape(0, hold_odds=-0.4, inverse_time=2.2)
_WARMED_UP = Shape(0, hold_odds=-1.5, power=1, warmup_odds=-2)
_GUESSES = {
    "constant": [_CONSTANT],
    "simple": [_CONSTANT, _EARLY_INVERSE_TIME, _LATE_INVERSE_TIME],
    "free": [_LINEAR, _QUADRATIC, _EARLY_INVERSE_TIME, _LATE_INVERSE_TIME, _CONSTANT],
}

# A free schedule is corrected at these shares of the run. They crowd at both ends, where the rate changes fastest.
_KNOTS = np.array([0, 0.01, 0.04, 0.1, 0.2, 0.4, 0.65, 0.85, 0.95, 0.99, 1])


class Forecaster(ABC):
    """Scores candidate schedules for a run of one length, by a theory, by runs, or by a model fitted to logs.

    A score is the logarithm of the expected final value, or something on a like scale. Lower is better.
    """

    steps: int
    times: Array  # `scores` takes the learning rates at these steps, which increase.
    usual_rate: float  # The search starts near this peak.
    largest_rate: float  # No candidate exceeds this.
    start_size: float = 1.0  # This is as in `StartAssessment`.
    is_noisy: bool = False  # Noisy scores can support only the few numbers of a `Shape`.
    may_rise: bool = True  # Without this, a free schedule never rises after its first step.
    ends_at_zero: bool = False  # With this, a free schedule falls to zero, over at least the last fifth of the run.
    chooses_decay: bool = False  # With this, the weight decay is searched for too, by `scores_with_decay`.
    tolerance: float = _TOLERANCE  # A round of refinement that gains less than this is the last.
    most_candidates: int = 10**6  # The search cuts its refinement short to stay near this many.

    @abstractmethod
    def scores(self, candidates: Sequence[Array]) -> Array:
        """Return the score of each candidate, which holds the learning rates at `times`. It may be infinite."""

    def scores_with_decay(self, candidates: Sequence[Array], decays: Sequence[float]) -> Array:
        """Return the score of each candidate with its own weight decay."""
        raise NotImplementedError

    def greedy_schedules(self) -> list[RateAtSteps]:
        """Return any schedules in which each learning rate is the best for the very next step."""
        return []

    def sharpen(self, candidate: Array) -> bool:
        """Make later scores precise enough near this good candidate. Return whether earlier ones are out of date."""
        return False

    def renew(self) -> bool:
        """Give later scores fresh random numbers, for a last choice among a few candidates. Return whether it did."""
        return False


class Proposal(NamedTuple):
    """A schedule that the search has found."""

    rates: RateAtSteps
    score: float
    shape: Shape | None = None  # It is None for a schedule outside the family.
    weight_decay: float | None = None  # It is None unless the search chose it.


def best_schedule(forecaster: Forecaster, kind: str = "free") -> Proposal:
    """Find the schedule with the lowest score, of a kind in `SCHEDULES`.

    The search scans the peak learning rate for a few usual shapes, and then refines the best of them. Where scores are
    smooth, a free schedule is refined at knots along the run. Otherwise the shape's own few numbers are refined.
    """
    greedy = forecaster.greedy_schedules() if kind in ("free", "greedy") else []
    guesses = [_scored(forecaster, rates) for rates in greedy]
    if kind == "greedy" and guesses:
        return guesses[0]
    if len(guesses) == 1:  # A single greedy schedule is a better start than any usual shape.
        return _refined_at_knots(forecaster, guesses[0])
    kind = "free" if kind == "greedy" else kind  # Runs that overrule a theory know no greedy schedule.
    family = _Family(forecaster, kind)
    best = family.best_guess(math.log(forecaster.usual_rate))
    if forecaster.sharpen(family.rates(best.x)(forecaster.times)):
        best = family.best_guess(best.x[_PEAK])
    if forecaster.is_noisy or kind != "free":
        with_decay = family.with_best_decay(best) if forecaster.chooses_decay else best
        return family.proposal(family.last_choice([best, with_decay, family.refined(with_decay)]))
    return _refined_at_knots(forecaster, min([*guesses, family.proposal(best)], key=_score_of))


class _Family:
    """The shapes that a search of one kind may try. A point holds a `Shape`, and then ln of the weight decay."""

    def __init__(self, forecaster: Forecaster, kind: str) -> None:
        self._forecaster = forecaster
        self._guesses = _GUESSES[kind]
        self._candidates_tried = 0
        odds = math.log(forecaster.steps) + 1
        low = Shape(-math.log(MAX_LAM), -odds)
        high = Shape(math.log(forecaster.largest_rate), odds, inverse_time=12)
        if kind == "constant":
            low, high = (_CONSTANT._replace(log_peak=bound.log_peak) for bound in (low, high))
        if kind == "free":
            high = high._replace(power=6)
        if kind == "free" and forecaster.start_size > _LARGE_START:
            low, high = low._replace(warmup_odds=-odds), high._replace(warmup_odds=3)
            self._guesses = [
                guess._replace(warmup_odds=each) for guess in self._guesses[:4:3] for each in (-2, -0.5, 1)
            ]
        if kind == "free" and forecaster.ends_at_zero:
            low, high = low._replace(power=1), high._replace(hold_odds=math.log(4))
        if kind == "free" and forecaster.ends_at_zero and forecaster.start_size <= 1:
            high = high._replace(warmup_odds=0)
            self._guesses = [_LINEAR, _CONSTANT, _WARMED_UP, _EARLY_INVERSE_TIME]
        self._box = Box(np.array([*low, -math.inf]), np.array([*high, math.log(MAX_LAM) - 1]))

    def rates(self, x: Array) -> RateAtSteps:
        """Return the schedule at this point of the search."""
        return partial(_shape_at(x).rates, self._forecaster.steps, self._forecaster.start_size)

    def proposal(self, point: Point) -> Proposal:
        """Return a point of the search as a proposal."""
        decay = float(f"{math.exp(point.x[_DECAY]):.2g}") if self._forecaster.chooses_decay else None
        return Proposal(self.rates(point.x), point.score, _shape_at(point.x), decay)

    def best_guess(self, log_peak: float) -> Point:
        """Return the best of the usual shapes, each with its best peak, which is sought from this one."""
        found: list[Point] = []
        for guess in self._guesses:
            x = np.clip([*guess._replace(log_peak=log_peak), -math.inf], *self._box)
            found.append(scan(self._scores, x, _PEAK, _STRIDE, self._box))
            log_peak = min(found, key=_score_of).x[_PEAK]
        best = min(found, key=_score_of)
        return scan(self._scores, best.x, _HOLD, _STRIDE, self._box) if _shape_at(best.x).inverse_time else best

    def with_best_decay(self, point: Point) -> Point:
        """Try some weight decays, each with this peak and with higher ones, and return the best point.

        Without decay, the best peak is often a low one that stops short of overfitting. A decay of about one over the
        sum of those learning rates holds the coefficients back as much, and then a higher peak does no harm.
        """
        forecaster = self._forecaster
        matching = -math.log(self.rates(point.x)(forecaster.times).mean() * forecaster.steps)
        grid = np.tile(point.x, (len(_PEAK_FACTORS), len(_DECAY_FACTORS), 1))
        grid[..., _PEAK] = np.minimum(grid[..., _PEAK] + np.log(_PEAK_FACTORS)[:, None], self._box.high[_PEAK])
        grid[..., _DECAY] = matching + np.log(_DECAY_FACTORS)
        points = list(grid.reshape(-1, len(point.x)))
        return min(point, *map(Point, points, self._scores(points)), key=_score_of)

    def refined(self, point: Point) -> Point:
        """Return the best point near this one. If it has no warm-up or no weight decay, that stays so."""
        is_finite = np.isfinite(point.x)
        box = Box(*(np.where(is_finite, bound, point.x) for bound in self._box))
        for width in _NOISY_WIDTHS if self._forecaster.is_noisy else _SMOOTH_WIDTHS:
            affordable = (self._forecaster.most_candidates - self._candidates_tried) // (3 * len(point.x))
            point = refine(self._scores, point, box, width, self._forecaster.tolerance, min(affordable, _MOST_ROUNDS))
        return point

    def last_choice(self, stages: list[Point]) -> Point:
        """Return the best of the points that the search went through, since a later one may only have had more luck."""
        distinct = list({point.score: point.x for point in stages}.values())
        if len(distinct) == 1 or not self._forecaster.renew():
            return stages[-1]
        return min(map(Point, distinct, self._scores(distinct)), key=_score_of)

    def _scores(self, points: Sequence[Array]) -> Array:
        self._candidates_tried += len(points)
        candidates = [self.rates(x)(self._forecaster.times) for x in points]
        if self._forecaster.chooses_decay:
            return self._forecaster.scores_with_decay(candidates, [math.exp(x[_DECAY]) for x in points])
        return self._forecaster.scores(candidates)


def _shape_at(x: Array) -> Shape:
    return Shape(*x[:_DECAY].tolist())


def _refined_at_knots(forecaster: Forecaster, first: Proposal) -> Proposal:
    """Multiply a schedule by the best factor whose logarithm is linear between the knots."""
    corner = [first.shape.ramp(forecaster.steps).after] if first.shape else []  # A knot there can smooth it away.
    knots = np.unique(np.r_[_KNOTS * (forecaster.steps - 1), np.floor(corner)].round().astype(int))
    first_at_times = first.rates(forecaster.times)

    def corrected(rates: Array, log_factors: Array, at: Array) -> Array:
        rates = np.minimum(rates * np.exp(np.interp(at, knots, log_factors)), forecaster.largest_rate)
        return rates if forecaster.may_rise else np.minimum.accumulate(rates)

    def scores(points: Sequence[Array]) -> Array:
        return forecaster.scores([corrected(first_at_times, x, forecaster.times) for x in points])

    headroom = np.log(forecaster.largest_rate / first.rates(knots))
    box = Box(np.full(len(knots), -math.log(MAX_LAM)), np.maximum(headroom, 0))
    best = refine(scores, Point(np.zeros(len(knots)), first.score), box, *_SMOOTH_WIDTHS, _TOLERANCE, _MOST_ROUNDS)
    if first.score - best.score < _TOLERANCE / 10:  # So small a gain may be an artefact of a quick score.
        return first
    return Proposal(lambda at: corrected(first.rates(at), best.x, at), best.score)


def _scored(forecaster: Forecaster, rates: RateAtSteps) -> Proposal:
    return Proposal(rates, float(forecaster.scores([rates(forecaster.times)])[0]))


def _score_of(found: Point | Proposal) -> float:
    return found.score
