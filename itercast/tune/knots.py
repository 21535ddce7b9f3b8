"""A free schedule for any theory: ln λ is linear between a few knots, and L-BFGS moves them."""

import math
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import minimize

from itercast.model.method import MAX_LAM
from itercast.support.checks import Array

# As shares of the run. They crowd at the end, where the learning rate falls fastest.
_PLACES = np.array([0, 0.02, 0.08, 0.2, 0.4, 0.6, 0.75, 0.86, 0.93, 0.97, 0.99, 0.998, 1])
_MOST_ITERATIONS = 25
_WORTH = 2e-3  # the least gain in ln(error) for which the search goes on


class Scorer(Protocol):
    steps: int
    least_lam: float
    times: Array

    def score(self, lam: Array) -> float: ...


class Knots(NamedTuple):
    times: Array
    logs: Array  # of λ over the least
    least_lam: float

    def at(self, times: Array) -> Array:
        return np.minimum(self.least_lam * np.exp(np.interp(times, self.times, self.logs)), MAX_LAM)


def best_decay(search: Scorer) -> Knots:
    """The best of the learning rates that fall to zero as a power of the time left, or as 1/t after a level part."""
    times = np.unique((_PLACES * (search.steps - 1)).round())
    done = times / search.steps
    shapes = [-power * np.log1p(-done) for power in (0, 1, 2)]
    shapes += [np.log1p(8 * np.maximum(done - turn, 0) / turn) for turn in (0.08, 0.4)]

    def score(logs: Array) -> float:
        return search.score(Knots(times, logs, search.least_lam).at(search.times))

    def best_level(shape: Array) -> tuple[float, Array]:
        """Shorten the steps until that has stopped helping."""
        scores = [score(shape)]
        while len(scores) < 60 and (scores[-1] <= min(scores) + 1e-3) and not _is_flat(scores):
            scores.append(score(shape + math.log(2) * len(scores)))
        return min(scores), shape + math.log(2) * int(np.argmin(scores))

    return Knots(times, min(map(best_level, shapes), key=lambda pair: pair[0])[1], search.least_lam)


def polished(search: Scorer, knots: Knots) -> Knots:
    def score(logs: Array) -> float:
        return search.score(knots._replace(logs=logs).at(search.times))

    scores = [score(knots.logs)]

    def stop_if_slow(intermediate_result: "Progress") -> None:
        scores.append(intermediate_result.fun)
        if len(scores) > 3 and scores[-4] - scores[-1] < _WORTH:
            raise StopIteration

    options = {"maxiter": _MOST_ITERATIONS, "eps": 1e-4, "maxls": 8}
    bounds = [(0, 60)] * len(knots.logs)
    found = minimize(score, knots.logs, method="L-BFGS-B", bounds=bounds, options=options, callback=stop_if_slow)
    return knots._replace(logs=found.x) if score(found.x) < scores[0] else knots


class Progress(Protocol):
    fun: float


def _is_flat(scores: list[float]) -> bool:
    """Whether the last few are the same, and not because they have all overflowed."""
    return len(scores) > 4 and scores[-1] < 600 and np.ptp(scores[-4:]) < 1e-4
