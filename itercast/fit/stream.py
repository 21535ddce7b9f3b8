"""Fit from minibatches that arrive one at a time."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from itercast.algorithms import Batch
from itercast.data.arrays import require_finite
from itercast.data.encoding import Columns
from itercast.data.frames import TableLike
from itercast.fit.coefficients import Coefficients
from itercast.fit.estimate import estimate
from itercast.fit.fitting import columns_of, encoded
from itercast.fit.limits import LARGEST, first_beyond
from itercast.fit.options import FitOptions
from itercast.fit.result import Fit, describe
from itercast.fit.stream_diagnostics import assess_stream
from itercast.fit.stream_state import StreamState
from itercast.support.checks import Array, number, require_memory
from itercast.support.seeds import Rng, as_seed

_FAR = 1000  # A value is refused at this many times the size of the first rows.
_WARM_UP = 15  # The warm-up has this many rows for each coefficient.
_BLOCK = 4000  # A block has at least this many rows.


class StreamingFit:
    """A bilinear fit to rows that arrive in batches. Call `update` with each, and `predict` or `result` at any time.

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
        self._options = FitOptions(intercept, main_effects, rank, ridge, m, lam, sigma, as_seed(rng))
        self._forget = number("forget", forget, 0, 0.1)
        if forget and lam:
            raise ValueError("a constant lam forgets at a rate of its own, so give forget or lam, and not both")
        self._columns: tuple[Columns, Columns] | None = None
        self._state: StreamState | None = None  # This is the state after the last full block.
        self._count = 0  # This many rows wait in the buffer.
        self._fit: Fit | None = None  # This and the coefficients are kept until the next update.
        self._coefficients: Coefficients | None = None

    def update(self, X: TableLike, Z: TableLike, y: ArrayLike) -> None:
        """Take in some rows. Bad ones are refused, and leave the fit as it was."""
        columns = self._columns or columns_of(X, Z)
        batch = encoded(columns, X, Z, y)
        if not self._columns:
            self._allocate(batch.X.shape[1], batch.Z.shape[1])
        self._refuse_far_values(batch)
        self._fit = self._coefficients = None
        if self._state or self._count + len(batch.y) < len(self._buffer.y):
            self._feed(batch)
        else:
            self._finish_warm_up(_joined(self._waiting(), batch) if self._count else batch, columns)
        self._columns = columns

    def predict(self, X: TableLike, Z: TableLike) -> Array:
        """Predict y for new rows, from all the rows so far. This is quicker than `result().predict`."""
        if self._coefficients is None and self._state and not self._fit:
            self._coefficients = self._state.after(self._waiting()).coefficients
        return (self._coefficients or self.result()).predict(X, Z)

    def result(self) -> Fit:
        """Return the fit so far. Its error and its concerns are found afresh from the latest rows."""
        if not self._columns:
            raise ValueError("there are no rows yet: call update first")
        if self._fit is None and self._state:
            latest = _joined(self._last_block.part(slice(self._count, None)), self._waiting())
            self._fit = describe(assess_stream(self._state.after(self._waiting()), latest), self._options)
        elif self._fit is None:
            rows = Batch(*map(np.copy, self._waiting()))
            self._fit = describe(estimate(rows, self._columns, self._options), self._options)
        return self._fit

    def _allocate(self, d: int, dt: int) -> None:
        """Make the buffer that holds the rows of the warm-up."""
        components = 2 if self._options.rank == "auto" else self._options.rank + self._options.main_effects
        rows = max(_WARM_UP * components * (d + dt), 2000, 4 * (self._options.m or 0))
        require_memory(2.0 * rows * (d + dt), f"the first {rows:,} rows", "use fewer columns")
        self._buffer = Batch(np.empty((rows, d)), np.empty((rows, dt)), np.empty(rows))
        self._limits = Batch(*(np.full(width, LARGEST) for width in (d, dt, 1)))

    def _finish_warm_up(self, rows: Batch, columns: tuple[Columns, Columns]) -> None:
        """Fit the first rows together. Later ones wait only until they fill a block, which is taken in at once."""
        first = estimate(rows, columns, self._options)
        state = StreamState.after_warm_up(first, rows, self._options, self._forget)
        self._fit = None if self._forget else describe(first, self._options)
        self._state = state
        self._count = 0
        block = state.m * math.ceil(max(_BLOCK, 4 * first.model.size) / state.m)
        self._buffer = Batch(*(np.empty((block, *part.shape[1:])) for part in rows))
        self._last_block = Batch(*(np.array(part[-block:], float) for part in rows))
        limits = []
        for whitening, X in zip((first.units.x, first.units.z), rows, strict=False):
            limits.append(np.where(whitening.undetermined, LARGEST, _FAR / whitening.scale)[: X.shape[1]])
        self._limits = Batch(limits[0], limits[1], np.array([abs(first.units.centre) + _FAR * first.units.y]))

    def _refuse_far_values(self, batch: Batch) -> None:
        """Refuse a batch of the wrong width, or a value that would swamp all the rows so far. No step can be undone."""
        widths = (batch.X.shape[1], batch.Z.shape[1])
        before = (len(self._limits.X), len(self._limits.Z))
        if widths != before:
            raise ValueError(f"X and Z had {before} columns before, and now have {widths}")
        for name, part, limits in zip(Batch._fields, batch, self._limits, strict=True):
            if far := first_beyond(part, limits):
                require_finite(name, part)
                limit = f"{_FAR:,} times the size of the first rows" if self._state else f"{LARGEST:g}"
                raise ValueError(f"{name}{far} is {part[*far]:.3g}, over {limit}")

    def _feed(self, batch: Batch) -> None:
        """Add rows to the buffer, and take in each block as it fills."""
        while self._state and len(batch.y) >= (room := len(self._buffer.y) - self._count):
            self._store(batch.part(slice(room)))
            self._state = self._state.after(self._buffer)
            self._swap_buffers()
            batch = batch.part(slice(room, None))
        self._store(batch)

    def _swap_buffers(self) -> None:
        """Keep the full buffer as the last block, and reuse the block before it for new rows."""
        spare = self._last_block
        self._last_block = self._buffer
        self._buffer = spare if len(spare.y) == len(self._buffer.y) else Batch(*map(np.empty_like, self._buffer))
        self._count = 0

    def _store(self, batch: Batch) -> None:
        """Copy rows into the buffer, after those that wait there."""
        rows = slice(self._count, self._count + len(batch.y))
        self._buffer.X[rows], self._buffer.Z[rows], self._buffer.y[rows] = batch
        self._count = rows.stop

    def _waiting(self) -> Batch:
        """Return the rows in the buffer, which have not been taken in yet."""
        return self._buffer.part(slice(self._count))


def _joined(first: Batch, second: Batch) -> Batch:
    """Return the rows of one batch followed by those of another."""
    return Batch(*map(np.concatenate, zip(first, second, strict=True)))
