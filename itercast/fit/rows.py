"""The user's rows, a piece at a time, in memory that does not grow with their number."""

import math
from collections.abc import Iterator

import numpy as np

from itercast.algorithms import Batch
from itercast.data.arrays import real_array, require_finite
from itercast.support.checks import Array, fits_in_memory

_MOST_ROWS = 2 * 10**9


def checked_batch(X: Array, Z: Array, y: object) -> Batch:
    batch = Batch(X, Z, real_array("y", y, 1))
    nx, nz, ny = map(len, batch)
    if not nx == nz == ny:
        raise ValueError(f"X, Z and y must have the same number of rows, got {nx:,}, {nz:,} and {ny:,}")
    return batch


def by_rows(array: Array) -> Array:
    """Data frames are stored by columns, which makes scattered rows slow to read. So copy one that is in memory."""
    if array.flags.c_contiguous or isinstance(array.base, np.memmap) or not fits_in_memory(2 * array.size):
        return array
    copy = np.empty(array.shape, array.dtype)
    for first in range(0, len(array), 256):  # a strip at a time stays in cache
        copy[first : first + 256] = array[first : first + 256]
    return copy


def picked(array: Array, rows: Array) -> Array:
    """A copy of these rows, as doubles. `take` is far faster on short rows, but would copy all of a strided array."""
    plain = array.flags.c_contiguous and array.flags.aligned
    return (array.take(rows, axis=0) if plain else array[rows]).astype(float, copy=False)


class Rows:
    """Position i is row (ai + b) mod N. With a near N/φ, any stretch of positions is spread evenly over sorted data.

    With `adds_ones`, X and Z get a last column of ones as they are read.
    """

    def __init__(self, data: Batch, adds_ones: bool, rng: np.random.Generator) -> None:
        self.data = data
        self.adds_ones = adds_ones
        self.count = len(data.y)
        self.widths = data.X.shape[1], data.Z.shape[1]
        self.read = 0.0  # rows so far, with repeats
        if self.count > _MOST_ROWS:
            raise ValueError(f"a fit takes at most {_MOST_ROWS:,} rows, got {self.count:,}")
        golden = round(self.count * (math.sqrt(5) - 1) / 2)
        self._stride = next(a for a in range(golden, 2 * self.count) if math.gcd(a, self.count) == 1)
        self._offset = int(rng.integers(self.count))

    def numbers(self, positions: Array) -> Array:
        return (self._stride * positions + self._offset) % self.count  # type: ignore[no-any-return]

    def take(self, rows: Array) -> Batch:
        """Checked copies, as doubles."""
        self.read += len(rows)
        batch = Batch(*(picked(array, rows) for array in self.data))
        for name, block in zip(Batch._fields, batch, strict=True):
            require_finite(name, block, rows)
        return with_ones(batch) if self.adds_ones else batch

    def shuffled(self, start: int, stop: int, least: int = 32) -> Iterator[tuple[Batch, Array]]:
        """The rows at these positions, with their numbers."""
        size = max(2**16 // sum(self.widths), least)
        for first in range(start, stop, size):
            rows = self.numbers(np.arange(first, min(first + size, stop)))
            yield self.take(rows), rows

    def in_order(self, size: int) -> Iterator[tuple[Batch, Array]]:
        """All of them, unchecked, and not copied unless they need to be."""
        self.read += self.count
        for first in range(0, self.count, size):
            piece = Batch(*(np.asarray(array[first : first + size], float) for array in self.data))
            yield piece, np.arange(first, first + len(piece.y))

    def pieces_of(self, side: int, stop: int) -> Iterator[Array]:
        """The first rows of X (side 0) or Z (side 1). All the rows come in their own order, which is faster."""
        array = self.data[side]
        size = max(2**16 // self.widths[side], 512)
        for first in range(0, stop, size):
            rows = np.arange(first, min(first + size, stop))
            if stop < self.count:
                piece = picked(array, rows := self.numbers(rows))
            else:
                piece = np.asarray(array[first : first + size], float)
            self.read += len(rows) / 2
            require_finite("XZ"[side], piece, rows)
            yield piece

    def largest(self, rows: Array) -> str:
        """Names the row with the largest value, unless one is not finite, which `take` refuses."""
        pieces = map(self.take, np.array_split(rows, 1 + len(rows) // 64))
        sizes = np.concatenate([np.abs(np.column_stack(piece)).max(axis=1) for piece in pieces])
        return f"row {rows[np.argmax(sizes)]} holds {sizes.max():.3g}"


def with_ones(batch: Batch) -> Batch:
    ones = np.ones((len(batch.y), 1))
    return Batch(np.hstack([batch.X, ones]), np.hstack([batch.Z, ones]), batch.y)
