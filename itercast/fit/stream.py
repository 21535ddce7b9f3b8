"""Fit from minibatches that arrive one at a time."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from itercast.algorithms import Batch
from itercast.data.arrays import require_finite
from itercast.data.encoding import Columns
from itercast.fit.choices import Choices
from itercast.fit.coefficients import Coefficients
from itercast.fit.estimate import estimate
from itercast.fit.limits import LARGEST, first_beyond
from itercast.fit.live import Live
from itercast.fit.result import Fit, describe
from itercast.fit.review import review
from itercast.fit.whole import columns_of, encoded
from itercast.support.checks import Array, number, require_memory
from itercast.support.seeds import Rng, as_seed

_FAR = 1000  # times the size of the first rows, beyond which a value is refused
_WARM_UP = 15  # rows kept for each coefficient, before the first step
_BLOCK = 4000  # rows, at least


class StreamingFit:
    """Call `update` with batches of any size, and `predict` or `result` whenever you like.

    The first rows, 15 for each coefficient and at least 2,000, are kept and fitted as `fit` would. Each later row is
    used once, and only the latest few thousand are kept, to assess the fit.

    forget: the share of its weight that a row loses with each later row. 1e-4 remembers about 10,000 rows.
    The other options are those of `fit`. The first rows settle any that are "auto".
    """

    def __init__(
        self,
        *,
        intercept: bool = False,
        main_effects: bool = False,
        rank: int | Literal["auto"] = 1,
        ridge: float | Literal["auto"] = 0.0,
        forget: float = 0.0,
        m: int | None = None,
        lam: float | None = None,
        sigma: float | None = None,
        rng: Rng = None,
    ) -> None:
        self._choices = Choices(intercept, main_effects, rank, ridge, m, lam, sigma, as_seed(rng))
        self._forget = number("forget", forget, 0, 0.1)
        if forget and lam:
            raise ValueError("a constant lam forgets at a rate of its own, so give forget or lam, and not both")
        self._columns: tuple[Columns, Columns] | None = None
        self._live: Live | None = None  # as of the last full block
        self._count = 0  # of the rows that wait in the buffer
        self._fit: Fit | None = None  # of the rows so far, once it has been asked for
        self._coefficients: Coefficients | None = None  # likewise

    def update(self, X: ArrayLike, Z: ArrayLike, y: ArrayLike) -> None:
        """Take in some rows. Bad ones are refused, and leave the fit as it was."""
        columns = self._columns or columns_of(X, Z)
        batch = encoded(columns, X, Z, y)
        if not self._columns:
            self._allocate(batch.X.shape[1], batch.Z.shape[1])
        self._admit(batch)
        self._fit = self._coefficients = None
        if self._live or self._count + len(batch.y) < len(self._buffer.y):
            self._feed(batch)
        else:
            self._go_live(_joined(self._waiting(), batch) if self._count else batch, columns)
        self._columns = columns

    def predict(self, X: ArrayLike, Z: ArrayLike) -> Array:
        """y for new rows, from all the rows so far. It is quicker than `result().predict`."""
        if self._coefficients is None and self._live and not self._fit:
            self._coefficients = self._live.after(self._waiting()).coefficients
        return (self._coefficients or self.result()).predict(X, Z)

    def result(self) -> Fit:
        """The fit so far. Its error and its concerns are found afresh from the latest rows."""
        if not self._columns:
            raise ValueError("there are no rows yet: call update first")
        if self._fit is None and self._live:
            latest = _joined(self._last_block.part(slice(self._count, None)), self._waiting())
            self._fit = describe(review(self._live.after(self._waiting()), latest), self._choices)
        elif self._fit is None:
            rows = Batch(*map(np.copy, self._waiting()))
            self._fit = describe(estimate(rows, self._columns, self._choices), self._choices)
        return self._fit

    def _allocate(self, d: int, dt: int) -> None:
        components = 2 if self._choices.rank == "auto" else self._choices.rank + self._choices.main_effects
        rows = max(_WARM_UP * components * (d + dt), 2000, 4 * (self._choices.m or 0))
        require_memory(2.0 * rows * (d + dt), f"the first {rows:,} rows", "use fewer columns")
        self._buffer = Batch(np.empty((rows, d)), np.empty((rows, dt)), np.empty(rows))
        self._limits = Batch(*(np.full(width, LARGEST) for width in (d, dt, 1)))

    def _go_live(self, rows: Batch, columns: tuple[Columns, Columns]) -> None:
        """From here on, rows wait only until they fill a block, which is stepped through in one call."""
        first = estimate(rows, columns, self._choices)
        live = Live.after_warm_up(first, rows, self._choices, self._forget)
        self._fit = None if self._forget else describe(first, self._choices)
        self._live = live
        self._count = 0
        block = live.m * math.ceil(max(_BLOCK, 4 * first.model.size) / live.m)
        self._buffer = Batch(*(np.empty((block, *part.shape[1:])) for part in rows))
        self._last_block = Batch(*(np.array(part[-block:], float) for part in rows))
        limits = []
        for frame, X in zip((first.units.x, first.units.z), rows, strict=False):
            limits.append(np.where(frame.undetermined, LARGEST, _FAR / frame.scale)[: X.shape[1]])
        self._limits = Batch(limits[0], limits[1], np.array([abs(first.units.centre) + _FAR * first.units.y]))

    def _admit(self, batch: Batch) -> None:
        """A step cannot be taken back, so refuse a value that would swamp all the rows so far."""
        widths = (batch.X.shape[1], batch.Z.shape[1])
        before = (len(self._limits.X), len(self._limits.Z))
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
            self._live = self._live.after(self._buffer)
            self._swap_buffers()
            batch = batch.part(slice(room, None))
        self._store(batch)

    def _swap_buffers(self) -> None:
        spare = self._last_block
        self._last_block = self._buffer
        self._buffer = spare if len(spare.y) == len(self._buffer.y) else Batch(*map(np.empty_like, self._buffer))
        self._count = 0

    def _store(self, batch: Batch) -> None:
        rows = slice(self._count, self._count + len(batch.y))
        self._buffer.X[rows], self._buffer.Z[rows], self._buffer.y[rows] = batch
        self._count = rows.stop

    def _waiting(self) -> Batch:
        return self._buffer.part(slice(self._count))


def _joined(first: Batch, second: Batch) -> Batch:
    return Batch(*map(np.concatenate, zip(first, second, strict=True)))
