"""Fit from minibatches that arrive one at a time."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from itercast.algorithms import Batch
from itercast.data.arrays import require_finite
from itercast.fit.estimate import Choices, fit_and_run, names_of
from itercast.fit.result import Fit
from itercast.fit.rows import Names, checked_batch, in_order
from itercast.fit.run import Run
from itercast.model import ProxLinear, State
from itercast.model.checks import require_memory
from itercast.model.seeds import Rng, as_seed
from itercast.predictions.recursion import trajectory
from itercast.tune import tune

_AHEAD = 1024  # steps planned at a time
_FAR = 1000  # times the size of the first rows, beyond which a value is refused
_WARM_UP = 15  # rows kept for each column, before the first step


class StreamingFit:
    """Call `update` with batches of any size, in no special order, and `result` whenever you like.

    The first 15(d + d̃) rows, and at least 2,000, are kept and fitted as `fit` would. They fix the whitening and are
    checked against the model. Each later row is used once and dropped. The options are those of `fit`.
    """

    def __init__(
        self, *, m: int | None = None, lam: float | None = None, sigma: float | None = None, rng: Rng = None
    ) -> None:
        self._choices = Choices(m, lam, sigma, as_seed(rng))
        self._waiting: list[Batch] = []
        self._names: Names | None = None
        self._live: _Live | None = None
        self._count = 0  # of waiting rows

    def update(self, X: ArrayLike, Z: ArrayLike, y: ArrayLike) -> None:
        """Take in some rows. Bad ones are refused, and leave the fit as it was."""
        if self._names:
            X, Z = in_order("X", X, self._names[0]), in_order("Z", Z, self._names[1])
        batch = Batch(*(part.astype(float) for part in checked_batch(X, Z, y)))
        for name, part in zip(Batch._fields, batch, strict=True):
            require_finite(name, part)
        names, widths = self._names or names_of(X, Z), (batch.X.shape[1], batch.Z.shape[1])
        if widths != tuple(map(len, names)):
            raise ValueError(f"X and Z had {tuple(map(len, names))} columns before, and now have {widths}")
        warm_up = max(_WARM_UP * sum(widths), 2000, 4 * (self._choices.m or 0))
        require_memory(2.0 * warm_up * sum(widths), f"the first {warm_up:,} rows", "use fewer columns")
        waiting, count = [*self._waiting, batch], self._count + len(batch.y)
        if self._live:
            self._live.admit(batch)
            waiting = [self._live.consume(_joined(waiting))]
            count = len(waiting[0].y)
        elif count >= warm_up:
            self._live = _Live(*fit_and_run(_joined(waiting), names, self._choices), self._choices)
            waiting, count = [], 0
        self._names, self._waiting, self._count = names, waiting, count

    def result(self) -> Fit:
        """The fit so far. Up to m − 1 rows may be waiting for a full batch."""
        if self._live:
            return self._live.result()
        if not self._names:
            raise ValueError("there are no rows yet: call update first")
        return fit_and_run(_joined(self._waiting), self._names, self._choices)[0]


def _joined(batches: list[Batch]) -> Batch:
    return Batch(*map(np.concatenate, zip(*batches, strict=True)))


class _Live:
    """The run after its warm-up. The greedy schedule needs no horizon, so it is planned as the rows come."""

    def __init__(self, first: Fit, run: Run, choices: Choices) -> None:
        self.first, self.run, self.choices, self.state, self.rows = first, run, choices, first.state, first.rows
        self.noise = (first.sigma / run.units.y) ** 2  # as the warm-up saw it
        self.recent: deque[float] = deque(maxlen=1 + 4000 // run.m)  # σ², as each fresh batch sees it
        self.plan = self._plan()

    def admit(self, rows: Batch) -> None:
        """A step cannot be taken back, so refuse a value that would swamp all the rows so far."""
        units = self.run.units
        scales: list[Any] = [units.x.scale, units.z.scale, 1 / units.y]
        for name, part, scale in zip(Batch._fields, rows, scales, strict=True):
            if (far := np.argwhere(np.abs(part) > _FAR / scale)).size:
                raise ValueError(
                    f"{name}{far[0].tolist()} is {part[tuple(far[0])]:.3g}, over {_FAR:,} times the size of the first "
                    "rows"
                )

    def consume(self, rows: Batch) -> Batch:
        """Step through the full batches, and return what is left."""
        m, used = self.run.m, len(rows.y) // self.run.m * self.run.m
        ready = self.run.units.apply(Batch(*(part[:used] for part in rows)))
        for first in range(0, used, m):
            batch = Batch(*(part[first : first + m] for part in ready))
            self.recent.append(float(np.mean(self.run.residual(batch) ** 2)) - self.run.signal**2 * self.state.sq_error)
            lam, self.state = next(self.plan)
            self.run.advance(batch, np.array([lam * self.run.signal]))
        self.rows += used
        return Batch(*(part[used:].copy() for part in rows))

    def result(self) -> Fit:
        seen = len(self.recent) * self.run.m >= 2000
        variance = max(float(np.mean(self.recent)), 0) if seen else self.noise
        changed = not 0.6 * self.noise - 1e-18 <= variance <= 1.6 * self.noise + 1e-18
        concerns = self.first.concerns + ["the latest rows do not fit as the first ones did"] * changed
        sigma = math.sqrt(variance if self.choices.sigma is None else self.noise)
        return self.first.at(self.run, sigma, self.state, self.rows, concerns)

    def _plan(self) -> Iterator[tuple[float, State]]:
        problem, m = self.run.units.problem(max(math.sqrt(self.noise) / self.run.signal, 1e-10)), self.run.m
        while True:
            fixed = self.choices.lam and ProxLinear(m, self.choices.lam)
            method = (
                fixed
                or tune(problem, self.state, m=m, steps=_AHEAD, schedule="greedy", proven=m <= problem.d_max).method
            )
            path = trajectory(problem, method, self.state, _AHEAD)
            yield from zip(method.schedule(_AHEAD), (State(*point) for point in path[:4, 1:].T.tolist()), strict=True)
