"""What comes before the first step: the units, the held-out rows and the spectral start."""

import math
from itertools import chain

import numpy as np

from itercast.algorithms import Batch
from itercast.fit.limits import LARGEST
from itercast.fit.rows import Names, Rows
from itercast.fit.run import Run, Units
from itercast.fit.spectral import summed_pair, top_pair
from itercast.fit.whitening import frame_for
from itercast.model.checks import require_memory


def prepare(rows: Rows, names: Names) -> tuple[Units, Batch, Batch]:
    """The units, the held-out rows, and a sample of the others in single precision. They come first, in that order."""
    widest, held = max(rows.widths), min(rows.count // 5, 2000 if sum(rows.widths) < 500 else 1024)
    stop = min(rows.count, held + max(6 * widest, 4000))
    require_memory(stop * sum(rows.widths) + 5.0 * widest**2, f"a fit with {widest:,} columns on a side", "use fewer")
    first = rows.take(np.arange(min(stop, max(2 * widest, held))))
    units = Units(frame_for(rows, 0, first.X, names[0]), frame_for(rows, 1, first.Z, names[1]), _size_of_y(rows, first))
    first = units.apply(first)
    sample, filled = Batch(*(np.empty((stop - held, *part.shape[1:]), np.float32) for part in first)), 0
    for piece in chain([first.part(slice(held, None))], map(units.apply, rows.pieces(len(first.y), stop))):
        for whole, part in zip(sample, piece, strict=True):
            whole[filled : filled + len(part)] = part
        filled += len(piece.y)
    return units, first.part(slice(held)), sample


def spectral_start(
    rows: Rows, units: Units, held_out: Batch, sample: Batch, m: int, rng: np.random.Generator
) -> tuple[Run, bool]:
    """The run at its start, and whether that start explains any of the held-out y."""
    held, used = len(held_out.y), len(sample.y)
    pair = top_pair(sample, held_out, rng)
    if pair.score < 8 and held + used < rows.count:  # the noise is strong, so use every row
        pair, used = summed_pair(map(units.apply, rows.pieces(held, rows.count, 512)), held_out), rows.count - held
    # Noise of relative size v tilts each vector by about v/S², which shrinks the slope from S to S³/(S² + v).
    v = math.sqrt(len(pair.mu) * len(pair.nu)) / used
    root = math.sqrt(np.clip(abs(pair.slope) + v / max(abs(pair.slope), math.sqrt(v)), 0.02, 1))
    return Run(units, math.copysign(root, pair.slope) * pair.mu, root * pair.nu, m), pair.score > 3


def _size_of_y(rows: Rows, first: Batch) -> float:
    """Its RMS in the first rows, without overflow."""
    largest = float(np.max(np.abs(first.y)) or np.max(np.abs(rows.data.y)))
    if not largest:
        raise ValueError("y is all zeros, so there is nothing to fit")
    if not 1 / LARGEST < largest < LARGEST:
        raise ValueError(f"y holds values of size {largest:.3g}, whose squares a double cannot hold: rescale it")
    return largest * float(np.sqrt(np.mean((first.y / largest) ** 2)) or 1)
