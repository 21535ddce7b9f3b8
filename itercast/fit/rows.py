"""Read the user's rows a piece at a time, in memory that does not grow with their number."""

import math
from collections.abc import Iterator

import numpy as np

from itercast.algorithms import Batch
from itercast.data.arrays import real_array, require_finite
from itercast.support.checks import Array, fits_in_memory

_MOST_ROWS = 2 * 10**9


def checked_batch(X: Array, Z: Array, y: object) -> Batch:
    """Return X, Z and y together, once y is known to be numbers and all three to have the same length."""
    batch = Batch(X, Z, real_array("y", y, 1))
    nx, nz, ny = map(len, batch)
    if not nx == nz == ny:
        raise ValueError(f"X, Z and y must have the same number of rows, got {nx:,}, {nz:,} and {ny:,}")
    return batch


def in_row_order(array: Array) -> Array:
    """Copy an array that is stored by columns, as data frames are, since its scattered rows are slow to read."""
    if array.flags.c_contiguous or isinstance(array.base, np.memmap) or not fits_in_memory(2 * array.size):
        return array
    copy = np.empty(array.shape, array.dtype)
    for first in range(0, len(array), 256):  # A strip stays in the processor's cache.
        copy[first : first + 256] = array[first : first + 256]
    return copy


def copy_rows(array: Array, rows: Array) -> Array:
    """Copy these rows as doubles. `take` is far faster on short rows, but would copy all of a strided array."""
    plain = array.flags.c_contiguous and array.flags.aligned
    return (array.take(rows, axis=0) if plain else array[rows]).astype(float, copy=False)


class Rows:
    """A table that can be read in its own order or in a shuffled one.

    Position i of the shuffled order is row (ai + b) mod N. With a near N over the golden ratio, any run of positions is
    spread evenly over the table, even if that is sorted. With `adds_ones`, `take` and `shuffled` give X and Z a last
    column of ones.
    """

    def __init__(self, data: Batch, adds_ones: bool, rng: np.random.Generator) -> None:
        self.data = data
        self.adds_ones = adds_ones
        self.count = len(data.y)
        self.widths = data.X.shape[1], data.Z.shape[1]
        self.rows_read = 0.0  # A row counts each time that it is read.
        if self.count > _MOST_ROWS:
            raise ValueError(f"a fit takes at most {_MOST_ROWS:,} rows, got {self.count:,}")
        golden = round(self.count * (math.sqrt(5) - 1) / 2)
        self._stride = next(a for a in range(golden, 2 * self.count) if math.gcd(a, self.count) == 1)
        self._offset = int(rng.integers(self.count))

    def numbers(self, positions: Array) -> Array:
        """Return the numbers of the rows at these positions of the shuffled order."""
        return (self._stride * positions + self._offset) % self.count  # type: ignore[no-any-return]

    def take(self, rows: Array) -> Batch:
        """Copy the rows with these numbers as doubles, and refuse a value that is not finite."""
        self.rows_read += len(rows)
        batch = Batch(*(copy_rows(array, rows) for array in self.data))
        for name, block in zip(Batch._fields, batch, strict=True):
            require_finite(name, block, rows)
        return with_ones(batch) if self.adds_ones else batch

    def shuffled(self, start: int, stop: int, least: int = 32) -> Iterator[tuple[Batch, Array]]:
        """Yield the rows from position `start` to `stop` in batches, each with its row numbers."""
        size = max(2**16 // sum(self.widths), least)
        for first in range(start, stop, size):
            rows = self.numbers(np.arange(first, min(first + size, stop)))
            yield self.take(rows), rows

    def in_order(self, size: int) -> Iterator[tuple[Batch, Array]]:
        """Yield all the rows with their numbers. They are unchecked, and are copied only to make them doubles."""
        self.rows_read += self.count
        for first in range(0, self.count, size):
            piece = Batch(*(np.asarray(array[first : first + size], float) for array in self.data))
            yield piece, np.arange(first, first + len(piece.y))

    def pieces_of(self, side: int, stop: int) -> Iterator[Array]:
        """Yield X (side 0) or Z (side 1) up to position `stop`. The whole table comes in its own order, for speed."""
        array = self.data[side]
        size = max(2**16 // self.widths[side], 512)
        for first in range(0, stop, size):
            rows = np.arange(first, min(first + size, stop))
            if stop < self.count:
                piece = copy_rows(array, rows := self.numbers(rows))
            else:
                piece = np.asarray(array[first : first + size], float)
            self.rows_read += len(rows) / 2
            require_finite("XZ"[side], piece, rows)
            yield piece

    def largest(self, rows: Array) -> str:
        """Say which of these rows holds the largest value, for a message. A value that is not finite is refused."""
        pieces = map(self.take, np.array_split(rows, 1 + len(rows) // 64))
        sizes = np.concatenate([np.abs(np.column_stack(piece)).max(axis=1) for piece in pieces])
        return f"row {rows[np.argmax(sizes)]} holds {sizes.max():.3g}"


def with_ones(batch: Batch) -> Batch:
    """Append a column of ones to X and to Z."""
    ones = np.ones((len(batch.y), 1))
    return Batch(np.hstack([batch.X, ones]), np.hstack([batch.Z, ones]), batch.y)
