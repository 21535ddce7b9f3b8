"""Coordinates in which the rows look standard normal. Full whitening is paid for only where the data needs it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import spotrf

from itercast.algorithms.prox_linear import as_side
from itercast.algorithms.small_batches import Side
from itercast.fit.limits import LARGEST
from itercast.fit.rows import Rows, picked
from itercast.model.checks import Array

_NARROW = 128  # up to this width, whitening costs less than deciding whether to


@dataclass(frozen=True)
class Frame:
    """x ↦ (x·scale) @ rotation, where a missing rotation is the identity."""

    scale: Array
    rotation: Array | None = None
    note: str = ""

    @property
    def width(self) -> int:
        return len(self.scale) if self.rotation is None else self.rotation.shape[1]

    def apply(self, X: Array) -> Array:
        return X * self.scale if self.rotation is None else X @ self._matrix

    def reads_in_place(self, X: Array) -> bool:
        return self.rotation is None and X.dtype == float and X.flags.c_contiguous

    def side(self, X: Array, rows: Array) -> Side:
        """These rows of X, as the steps take them."""
        return (X, rows, self.scale) if self.reads_in_place(X) else as_side(self.apply(picked(X, rows)))

    def restore(self, vector: Array) -> Array:
        """The coefficients in the data's own units."""
        return self.scale * (vector if self.rotation is None else self.rotation @ vector)

    @cached_property
    def _matrix(self) -> Array:
        return self.scale[:, None] * self.rotation


def frame_for(rows: Rows, side: int, sample: Array, names: Sequence[str]) -> Frame:
    """For X (side 0) or Z (side 1), given some of its rows."""
    d = sample.shape[1]
    scale = _inverse_size(side, sample)
    if d > _NARROW and len(sample) >= 2 * d and _looks_white(sample[: 2 * d], scale):
        return Frame(scale)
    some = min(rows.count, max(50 * d, 20_000))
    values, vectors, scale = _spectrum(rows, side, scale, some)
    if values[0] < 1e-4 * values[-1] and some < rows.count:  # a rare value may be missing so far
        values, vectors, scale = _spectrum(rows, side, scale, rows.count)
    if not values[-1] > 0:
        raise ValueError(f"{'XZ'[side]} is all zeros")
    kept = values > 1e-11 * values[-1]
    idle = [names[j] for j in np.flatnonzero((vectors[:, ~kept] ** 2).sum(axis=1) > 1e-6).tolist()]
    listed = ", ".join(idle[:12]) + f" and {len(idle) - 12} more" * (len(idle) > 12)
    note = (
        f"The columns {listed} of {'XZ'[side]} are zero or collinear, so the data cannot fix their coefficients. "
        "Those given are the smallest that fit, for columns scaled alike."
    )
    return Frame(scale, vectors[:, kept] / np.sqrt(values[kept]), note if idle else "")


def _inverse_size(side: int, X: Array) -> Array:
    squares = np.einsum("ij,ij->j", X, X) / len(X)
    faint = np.flatnonzero(squares < LARGEST**-2)
    _require_in_range(side, [*np.flatnonzero(squares > LARGEST**2), *faint[X[:, faint].any(axis=0)]])
    return 1 / np.sqrt(np.where(squares > 0, squares, 1))


def _require_in_range(side: int, columns: Sequence[int]) -> None:
    if columns:
        where = f"column {columns[0]} of {'XZ'[side]} (counting from 0)"
        raise ValueError(f"{where} holds values whose squares a double cannot hold: correct or rescale it")


def _spectrum(rows: Rows, side: int, scale: Array, count: int) -> tuple[Array, Array, Array]:
    """Of the second moments of the first `count` rows, with a scale that makes their diagonal 1."""
    gram = np.zeros((len(scale), len(scale)))
    with np.errstate(over="ignore", invalid="ignore"):
        for piece in rows.pieces_of(side, count):
            scaled = piece * scale
            gram += scaled.T @ scaled
    _require_in_range(side, [*np.flatnonzero(np.isinf(gram.diagonal()))])
    again = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal() / count, 1))
    values, vectors = np.linalg.eigh(gram * np.outer(again, again) / count)
    return values, vectors, scale * again


def _looks_white(sample: Array, scale: Array) -> bool:
    """Whether the correlation matrix's eigenvalues spread no more than sampling explains, and none is too small."""
    n, d = sample.shape
    X = np.multiply(sample, scale, out=np.empty((n, d), np.float32))
    C = X.T @ X / np.float32(n)
    excess = (np.vdot(C, C) - np.sum(C.diagonal() ** 2)) / d - (d - 1) / n
    np.einsum("ii->i", C)[...] -= 0.75 * (1 - np.sqrt(d / n)) ** 2  # Marchenko and Pastur's lower edge
    return bool(excess < 0.03 and spotrf(C.T, overwrite_a=True, clean=False)[1] == 0)
