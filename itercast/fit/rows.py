"""The user's rows in a shuffled order, a piece at a time, in memory that does not grow with their number."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from itercast.algorithms import Batch
from itercast.data.arrays import real_array, require_finite
from itercast.model.checks import Array, fits_in_memory

Names: TypeAlias = tuple[Sequence[str], Sequence[str]]
_MOST_ROWS = 2 * 10**9


def checked_batch(X: Any, Z: Any, y: Any) -> Batch:
    batch = Batch(real_array("X", X, 2), real_array("Z", Z, 2), real_array("y", y, 1))
    nx, nz, ny = map(len, batch)
    if not nx == nz == ny:
        raise ValueError(f"X, Z and y must have the same number of rows, got {nx:,}, {nz:,} and {ny:,}")
    return batch


def names_of(X: Any, Z: Any) -> Names:
    """A data frame's own, or else the columns' numbers."""
    x, z = ([*map(str, getattr(each, "columns", range(np.shape(each)[1])))] for each in (X, Z))
    return x, z


def by_rows(given: Any, array: Array) -> Array:
    """Data frames are stored by columns, which makes scattered rows slow to read. So copy one that is in memory."""
    if array.flags.c_contiguous or isinstance(given, np.memmap) or not fits_in_memory(2 * array.size):
        return array
    copy = np.empty(array.shape, array.dtype)
    for first in range(0, len(array), 256):  # a strip at a time stays in cache
        copy[first : first + 256] = array[first : first + 256]
    return copy


def picked(array: Array, rows: Array) -> Array:
    """A copy of these rows, as doubles. `take` is far faster on short rows, but would copy all of a strided array."""
    plain = array.flags.c_contiguous and array.flags.aligned
    return (array.take(rows, axis=0) if plain else array[rows]).astype(float, copy=False)


def in_order(name: str, frame: Any, names: Sequence[str] | None) -> Any:
    """A data frame's columns in the order of `names`. Anything else is taken as it comes."""
    if not hasattr(frame, "columns") or names is None or list(names) == [*map(str, range(len(names)))]:
        return frame
    labels = {str(label): label for label in frame.columns}
    if missing := [each for each in names if each not in labels]:
        raise ValueError(f"{name} lacks the columns {missing[:8]} that the fit was made with")
    return frame if [*map(str, frame.columns)] == list(names) else frame[[labels[each] for each in names]]


class Rows:
    """Position i is row (ai + b) mod N. With a near N/φ, any stretch of positions is spread evenly over sorted data."""

    def __init__(self, data: Batch, rng: np.random.Generator) -> None:
        self.data, self.count, self.read = data, len(data.y), 0.0
        self.widths = data.X.shape[1], data.Z.shape[1]
        least = max(3 * sum(self.widths), 30)
        if not least <= self.count <= _MOST_ROWS:
            limit = f"at least {least:,}" if self.count < least else f"at most {_MOST_ROWS:,}"
            d, dt = self.widths
            raise ValueError(f"X and Z have {d:,} and {dt:,} columns, so a fit needs {limit} rows, got {self.count:,}")
        golden = round(self.count * (math.sqrt(5) - 1) / 2)
        self._stride = next(a for a in range(golden, 2 * self.count) if math.gcd(a, self.count) == 1)
        self._offset = int(rng.integers(self.count))

    def numbers(self, positions: Array) -> Array:
        """The rows at these positions, which count as read."""
        self.read += len(positions)
        return self._row(positions)

    def take(self, positions: Array) -> Batch:
        """Checked copies, as doubles."""
        rows = self.numbers(positions)
        batch = Batch(*(picked(array, rows) for array in self.data))
        for name, block in zip(Batch._fields, batch, strict=True):
            require_finite(name, block, rows)
        return batch

    def pieces(self, start: int, stop: int, least: int = 32) -> Iterator[Batch]:
        size = max(2**16 // sum(self.widths), least)
        for first in range(start, stop, size):
            yield self.take(np.arange(first, min(first + size, stop)))

    def pieces_of(self, side: int, stop: int) -> Iterator[Array]:
        """The first rows of X (side 0) or Z (side 1). All the rows come in their own order, which is faster."""
        array, size = self.data[side], max(2**16 // self.widths[side], 512)
        for first in range(0, stop, size):
            positions = np.arange(first, min(first + size, stop))
            rows = self._row(positions) if stop < self.count else positions
            self.read += len(rows) / 2
            require_finite("XZ"[side], piece := picked(array, rows), rows)
            yield piece

    def _row(self, positions: Array) -> Array:
        return (self._stride * positions + self._offset) % self.count  # type: ignore[no-any-return]

    def largest(self, positions: Array) -> str:
        """Names the row with the largest value, unless one is not finite, which `take` refuses."""
        pieces = map(self.take, np.array_split(positions, 1 + len(positions) // 64))
        sizes = np.concatenate([np.abs(np.column_stack(piece)).max(axis=1) for piece in pieces])
        return f"row {self._row(positions)[np.argmax(sizes)]} holds {sizes.max():.3g}"
