"""Fit from minibatches that arrive one at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from itercast.algorithms import Batch
from itercast.data.arrays import require_finite
from itercast.fit.diagnosis import far_values
from itercast.fit.estimate import fit_and_run
from itercast.fit.limits import LARGEST, first_beyond
from itercast.fit.result import Fit
from itercast.fit.rows import Names, checked_batch, in_order, names_of
from itercast.fit.run import Choices, Run
from itercast.model import ProxLinear, State
from itercast.model.checks import Array, require_memory
from itercast.model.seeds import Rng, as_seed
from itercast.predictions.recursion import trajectory

_FAR = 1000  # times the size of the first rows, beyond which a value is refused
_WARM_UP = 15  # rows kept for each column, before the first step
_ROUNDING = 1e-18  # of a squared residual
_RECENT = 4000  # rows that the estimate of σ looks back on


class StreamingFit:
    """Call `update` with batches of any size, in no special order, and `result` whenever you like.

    The first 15(d + d̃) rows, and at least 2,000, are kept and fitted as `fit` would. They fix the whitening and are
    checked against the model. Each later row is used once and dropped. The options are those of `fit`.
    """

    def __init__(
        self, *, m: int | None = None, lam: float | None = None, sigma: float | None = None, rng: Rng = None
    ) -> None:
        self._choices = Choices(m, lam, sigma, as_seed(rng))
        self._names: Names | None = None
        self._live: _Live | None = None
        self._count = 0  # of the rows that wait in the buffer

    def update(self, X: ArrayLike, Z: ArrayLike, y: ArrayLike) -> None:
        """Take in some rows. Bad ones are refused, and leave the fit as it was."""
        if self._names:
            X, Z = in_order("X", X, self._names[0]), in_order("Z", Z, self._names[1])
        batch = checked_batch(X, Z, y)
        if not self._names:
            self._allocate(batch.X.shape[1], batch.Z.shape[1])
        self._admit(batch)
        names = self._names or names_of(X, Z)
        if not self._live and self._count + len(batch.y) >= len(self._buffer.y):
            rows = Batch(*map(np.concatenate, zip(self._waiting(), batch, strict=True)))
            self._go_live(*fit_and_run(rows, names, self._choices))
        else:
            self._feed(batch)
        self._names = names

    def result(self) -> Fit:
        """The fit so far. Up to m − 1 rows may be waiting for a full batch."""
        if self._live:
            return self._live.after(self._waiting()).result()
        if not self._names:
            raise ValueError("there are no rows yet: call update first")
        return fit_and_run(self._waiting(), self._names, self._choices)[0]

    def _allocate(self, d: int, dt: int) -> None:
        rows = max(_WARM_UP * (d + dt), 2000, 4 * (self._choices.m or 0))
        require_memory(2.0 * rows * (d + dt), f"the first {rows:,} rows", "use fewer columns")
        self._buffer = Batch(np.empty((rows, d)), np.empty((rows, dt)), np.empty(rows))
        self._limits = Batch(*(np.full(width, LARGEST) for width in (d, dt, 1)))

    def _go_live(self, first: Fit, run: Run) -> None:
        """From here on, rows wait only until they fill a block, which is stepped through in one call."""
        self._live, self._count = _Live(first, run, self._choices, first.state, first.rows, np.empty(0)), 0
        block = run.m * math.ceil(min(2**20 // (len(first.mu) + len(first.nu)) + 1, _RECENT) / run.m)
        self._buffer = Batch(*(np.empty((block, *part.shape[1:])) for part in self._buffer))
        self._limits = Batch(_FAR / run.units.x.scale, _FAR / run.units.z.scale, np.array([_FAR * run.units.y]))

    def _admit(self, batch: Batch) -> None:
        """A step cannot be taken back, so refuse a value that would swamp all the rows so far."""
        widths, before = (batch.X.shape[1], batch.Z.shape[1]), (len(self._limits.X), len(self._limits.Z))
        if widths != before:
            raise ValueError(f"X and Z had {before} columns before, and now have {widths}")
        for name, part, limits in zip(Batch._fields, batch, self._limits, strict=True):
            if far := first_beyond(part, limits):
                require_finite(name, part)
                limit = f"{_FAR:,} times the size of the first rows" if self._live else f"{LARGEST:g}"
                raise ValueError(f"{name}{far} is {part[*far]:.3g}, over {limit}")

    def _feed(self, batch: Batch) -> None:
        while self._live and len(batch.y) >= (room := len(self._buffer.y) - self._count):
            self._store(batch.part(slice(room)))
            self._live, self._count, batch = self._live.after(self._buffer), 0, batch.part(slice(room, None))
        self._store(batch)

    def _store(self, batch: Batch) -> None:
        rows = slice(self._count, self._count + len(batch.y))
        self._buffer.X[rows], self._buffer.Z[rows], self._buffer.y[rows] = batch
        self._count = rows.stop

    def _waiting(self) -> Batch:
        return self._buffer.part(slice(self._count))


@dataclass(frozen=True)
class _Live:
    """The run after its warm-up. The greedy schedule needs no horizon, so it is planned as the rows come."""

    first: Fit
    run: Run
    choices: Choices
    state: State  # predicted
    rows: int
    recent: Array  # the squared residuals of the latest rows before they were used, over the predicted loss
    outliers: Sequence[str] = ()  # the first that came after the warm-up

    @property
    def noise(self) -> float:
        """σ², as the warm-up saw it."""
        return (self.first.sigma / self.run.units.y) ** 2

    @property
    def loss(self) -> float:
        """The predicted mean square of a new row's residual."""
        return self.noise + _ROUNDING + self.run.signal**2 * self.state.sq_error

    def after(self, rows: Batch) -> "_Live":
        """After a step on each full batch of these rows."""
        run, steps = replace(self.run), len(rows.y) // self.run.m
        if not steps:
            return self
        problem, signal = run.units.problem(max(math.sqrt(self.noise) / run.signal, 1e-10)), run.signal
        method = ProxLinear(run.m, self.choices.lam or run.plan(problem, self.state, steps))
        with np.errstate(all="ignore"):
            recent = np.append(self.recent, run.raw_residual(rows) ** 2 / self.loss)[-_RECENT:]
            run.advance(rows, np.arange(steps * run.m), signal * method.schedule(steps))
            if run.diverged:
                raise ValueError("the fit diverged: start a new one with a larger lam")
        state = State(*trajectory(problem, method, self.state, steps)[:4, -1])
        outliers = self.outliers or far_values(run, rows, self.rows)
        return replace(self, run=run, state=state, rows=self.rows + steps * run.m, recent=recent, outliers=outliers)

    def result(self) -> Fit:
        ratio = float(np.mean(self.recent)) if len(self.recent) >= _RECENT / 2 else None
        variance = self.noise if ratio is None else ratio * (self.noise + _ROUNDING)
        changed = ratio is not None and (ratio > 1.6 or ratio * self.loss < 0.6 * self.noise - _ROUNDING)
        concerns = [*self.first.concerns, *self.outliers] + [
            "the latest rows do not fit as the first ones did"
        ] * changed
        sigma = math.sqrt(variance if self.choices.sigma is None else self.noise)
        return self.first.at(self.run, sigma, self.state, self.rows, concerns)
