"""The user's rows in a shuffled order, a piece at a time, in memory that does not grow with their number."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from itercast.algorithms import Batch
from itercast.data.arrays import real_array, require_finite
from itercast.model.checks import Array

Names: TypeAlias = tuple[Sequence[str], Sequence[str]]
MOST_ROWS = 2 * 10**9


def checked_batch(X: Any, Z: Any, y: Any) -> Batch:
    batch = Batch(real_array("X", X, 2), real_array("Z", Z, 2), real_array("y", y, 1))
    if len(set(map(len, batch))) > 1:
        raise ValueError(
            "X, Z and y must have the same number of rows, got {:,}, {:,} and {:,}".format(*map(len, batch))
        )
    return batch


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
        self.data, self.count, self.read = data, len(data.y), 0
        self.widths = data.X.shape[1], data.Z.shape[1]
        least = max(3 * sum(self.widths), 30)
        if not least <= self.count <= MOST_ROWS:
            limit = f"at least {least:,}" if self.count < least else f"at most {MOST_ROWS:,}"
            raise ValueError(
                "X and Z have {:,} and {:,} columns, so a fit needs ".format(*self.widths)
                + f"{limit} rows, got {self.count:,}"
            )
        golden = round(self.count * (math.sqrt(5) - 1) / 2)
        self._stride = next(a for a in range(golden, 2 * self.count) if math.gcd(a, self.count) == 1)
        self._offset = int(rng.integers(self.count))

    def numbers(self, positions: Array) -> Array:
        """The rows at these positions, which count as read."""
        self.read += len(positions)
        return (self._stride * positions + self._offset) % self.count  # type: ignore[no-any-return]

    def take(self, positions: Array) -> Batch:
        """Checked copies, as doubles."""
        rows = self.numbers(positions)
        batch = Batch(*(array[rows].astype(float, copy=False) for array in self.data))
        for name, block in zip(Batch._fields, batch, strict=True):
            require_finite(name, block, rows)
        return batch

    def outlier(self) -> str:
        """Names a y so far out that it would dominate a least-squares fit, if there is one."""
        total, (largest, row) = 0.0, (0.0, 0)
        for first in range(0, self.count, 2**16):
            sizes = np.abs(self.data.y[first : first + 2**16].astype(float))
            total, (largest, row) = total + sizes.sum(), max((largest, row), (sizes.max(), first + int(sizes.argmax())))
        return f"y has an outlier of size {largest:.3g} at row {row} (counting from 0)" * bool(
            largest > 50 * total / self.count
        )

    def pieces(self, start: int, stop: int, least: int = 32) -> Iterator[Batch]:
        size = max(2**17 // sum(self.widths), least)
        for first in range(start, stop, size):
            yield self.take(np.arange(first, min(first + size, stop)))
