"""Convert the data's own units to a fit's working units, in which the rows are white and y has unit size."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from itercast.algorithms import Batch
from itercast.algorithms.bilinear import Block, Data
from itercast.algorithms.bilinear.data import rows_in_block
from itercast.data.encoding import Columns
from itercast.fit.limits import LARGEST
from itercast.fit.options import FitOptions
from itercast.fit.rows import Rows
from itercast.fit.whitening import Whitening, whitening_for
from itercast.support.checks import Array, require_memory


@dataclass(frozen=True)
class Units:
    """The whitening of each side, and the scale of y. If the model has an offset, y also has its `centre` taken off."""

    x: Whitening
    z: Whitening
    y: float
    centre: float = 0.0

    @property
    def widths(self) -> tuple[int, int]:
        """The number of whitened coordinates on each side."""
        return self.x.width, self.z.width

    def whiten(self, batch: Batch, rows: Array) -> Block:
        """Convert a batch to the working units. `rows` holds its row numbers."""
        return Block(self.x.whiten(batch.X), self.z.whiten(batch.Z), (batch.y - self.centre) / self.y, rows)

    def sample(self, rows: Rows, start: int, stop: int, dtype: type[np.floating] = np.float64) -> Block:
        """Return the rows from position `start` to `stop` of the shuffled order, whitened and in memory."""
        count = stop - start
        require_memory(
            2.0 * count * sum(self.widths), f"a fit with {max(self.widths):,} columns on a side", "use fewer"
        )
        sides = (np.empty((side.width, count), dtype, "F" if side.only_scales else "C") for side in (self.x, self.z))
        sample = Block(*sides, np.empty(count, dtype), np.empty(count, int))  # type: ignore[call-arg]
        filled = 0
        for piece in rows.shuffled(start, stop, least=256 if max(self.widths) < 500 else 32):
            for whole, part in zip(sample, self.whiten(*piece), strict=True):
                whole[..., filled : filled + len(piece[1])] = part
            filled += len(piece[1])
        return sample

    def data(self, rows: Rows) -> Data:
        """Return all the rows for the solver, which reads them where they lie."""

        def blocks() -> Iterator[Block]:
            for batch, numbers in rows.in_order(rows_in_block(sum(rows.widths))):
                yield Block(batch.X.T, batch.Z.T, (batch.y - self.centre) / self.y, numbers)

        return Data(blocks, rows.count, (self.x.matrix, self.z.matrix), rows.adds_ones)


def units_for(rows: Rows, columns: tuple[Columns, Columns], options: FitOptions) -> Units:
    """Find the working units of a table from a sample of its rows."""
    count = min(rows.count, max(2 * max(rows.widths), 1000))
    require_memory(3.0 * count * sum(rows.widths), f"a fit with {max(rows.widths):,} columns on a side", "use fewer")
    first = rows.take(rows.numbers(np.arange(count)))
    x, z = (
        whitening_for(
            rows, side, first[side], columns[side].reference_levels(first[side], rows.adds_ones), bool(options.ridge)
        )
        for side in (0, 1)
    )
    largest = float(np.max(np.abs(first.y)) or np.max(np.abs(rows.data.y)))
    if not largest:
        raise ValueError("y is all zeros, so there is nothing to fit")
    if not 1 / LARGEST < largest < LARGEST:
        raise ValueError(f"y holds values of size {largest:.3g}, whose squares a double cannot hold: rescale it")
    centre = float(np.mean(first.y)) if rows.adds_ones else 0.0
    size = float(np.sqrt(np.mean(((first.y - centre) / largest) ** 2)))
    return Units(x, z, largest * (size if size > 1e-14 else 1), centre)
