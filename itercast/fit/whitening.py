"""Coordinates in which one side's rows look standard normal. Full whitening is paid for only where it is needed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import spotrf

from itercast.algorithms.eigen.spectra import eigh
from itercast.data.scaling import ColumnMoments, refuse_extreme_columns
from itercast.fit.limits import LARGEST
from itercast.fit.rows import Rows
from itercast.support.checks import Array, require_memory

NARROW = 128  # up to this width, whitening costs less than deciding whether to
_ROUNDING = 1e-13  # of a correlation matrix's eigenvalues


@dataclass(frozen=True)
class Frame:
    """The map x ↦ x @ matrix. If some combination of the columns is constant, that is coordinate 0."""

    scale: Array  # one over each column's RMS, or 1 for a column of zeros
    matrix: Any  # dense or sparse
    unseen: Array  # as columns, the combinations that have been zero in every row
    only_scales: bool = False

    @property
    def width(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def undetermined(self) -> Array:
        """Which columns are zero or collinear."""
        weights = (self.unseen / self.scale[:, None]) ** 2
        return (weights > 1e-12 * weights.sum(axis=0)).any(axis=1)  # type: ignore[no-any-return]

    def white(self, X: Array) -> Array:
        """With a column for each row."""
        return (X * self.scale).T if self.only_scales else self.matrix.T @ X.T

    def widened_for(self, X: Array) -> "Frame":
        """With new last coordinates for what these rows are the first to show."""
        if not self.unseen.size:
            return self
        parts = X @ self.unseen
        sizes = np.linalg.norm(np.abs(X) @ np.abs(self.unseen), axis=0)  # of the terms that cancel
        shown = np.linalg.norm(parts, axis=0) > 2e-6 * sizes
        if not shown.any():
            return self
        parts = parts[:, shown]
        sizes = sizes[shown]
        values, vectors = eigh((parts / sizes).T @ (parts / sizes))
        new = values > 1e-12
        directions = self.unseen[:, shown] / sizes @ vectors
        added = directions[:, new] * np.sqrt(len(X) / values[new])
        unseen = np.hstack([self.unseen[:, ~shown], directions[:, ~new]])
        return replace(self, matrix=np.hstack([self.matrix, added]), unseen=unseen)


def _inverse_rms(moments: ColumnMoments) -> Array:
    """Return one over each column's root mean square, or 1 for a column of zeros."""
    return 1 / np.where(moments.rms > 0, moments.rms, 1)


def frame_for(rows: Rows, side: int, first: Array, left_out: Sequence[int], standardise: bool) -> Frame:
    """For X (side 0) or Z (side 1), given its first rows. `standardise` keeps the columns apart, for a penalty."""
    d = rows.widths[side]
    scale = _inverse_size(side, first)
    if standardise:
        return _standardised(side, _moments(rows, side, first, rows.count, full=False))
    if d > NARROW and not rows.adds_ones and not left_out and _looks_white(first[: 2 * d], scale):
        return Frame(scale, sparse.diags_array(scale).tocsr(), np.empty((d, 0)), only_scales=True)
    require_memory(5.0 * d**2, f"whitening {d:,} columns", "use fewer, or give a ridge")
    some = min(rows.count, max(50 * d, 20_000))
    frame, doubtful = _whitened(side, _moments(rows, side, first, some, full=True), left_out, rows.adds_ones)
    if doubtful and some < rows.count:  # a rare value may be missing so far
        return _whitened(side, _moments(rows, side, first, rows.count, full=True), left_out, rows.adds_ones)[0]
    return frame


def _moments(rows: Rows, side: int, first: Array, count: int, full: bool) -> ColumnMoments:
    """Return the moments of one side's first `count` rows, with their covariance if `full` is true."""
    moments = ColumnMoments.of_pieces("XZ"[side], rows.pieces_of(side, count), first[:, : rows.widths[side]], full)
    return moments.with_ones() if rows.adds_ones else moments


def _whitened(side: int, moments: ColumnMoments, left_out: Sequence[int], adds_ones: bool) -> tuple[Frame, bool]:
    """The frame, and whether some combination of the user's columns hardly varies."""
    assert moments.covariance is not None
    mean = moments.mean
    spread = moments.std
    d = len(moments.mean)
    varying = np.setdiff1d(np.flatnonzero(spread), left_out, assume_unique=True)
    fixed = np.setdiff1d(np.flatnonzero(spread == 0), left_out, assume_unique=True)
    directions = np.zeros((d, len(varying)))
    values = np.empty(0)
    if varying.size:
        values, vectors = eigh(moments.covariance[varying][:, varying] / np.outer(spread[varying], spread[varying]))
        directions[varying] = vectors / spread[varying, None]
    kept = values > _ROUNDING * values.max(initial=0)
    matrix = directions[:, kept] / np.sqrt(values[kept])
    centre = mean @ matrix
    doubtful = len(fixed) > adds_ones or values.min(initial=1) < 1e-4 * values.max(initial=0)

    steady = np.hstack(
        [np.diag(_inverse_rms(moments))[:, fixed[::-1]], directions[:, ~kept]]
    )  # an added column of ones first
    levels = mean @ steady
    levels[np.abs(levels) < 1e-7 + 1e-12 * np.abs(mean[varying] / spread[varying]).max(initial=0)] = 0
    levels[: len(fixed)] = mean @ steady[:, : len(fixed)]
    if levels.any():
        best = int(
            np.argmax(np.abs(levels[: len(fixed)]) > 0) if levels[: len(fixed)].any() else np.argmax(abs(levels))
        )
        constant = steady[:, best] / levels[best]
        unseen = np.delete(steady - np.outer(constant, levels), best, axis=1)
        return Frame(
            _inverse_rms(moments), np.column_stack([constant, matrix - np.outer(constant, centre)]), unseen
        ), doubtful
    if not kept.any():
        raise ValueError(f"{'XZ'[side]} is all zeros")
    root = np.sqrt(1 + centre @ centre)  # the second moments are now I + centre·centreᵀ
    matrix -= np.outer(matrix @ centre, centre) / (root * (1 + root))
    return Frame(_inverse_rms(moments), matrix, steady), doubtful


def _standardised(side: int, moments: ColumnMoments) -> Frame:
    """Columns of unit size, which are centred if one of them is constant."""
    mean = moments.mean
    spread = moments.std
    d = len(moments.mean)
    if not (mean.any() or spread.any()):
        raise ValueError(f"{'XZ'[side]} is all zeros")
    constants = np.flatnonzero((spread == 0) & (mean != 0))
    if not constants.size:
        return Frame(
            _inverse_rms(moments), sparse.diags_array(_inverse_rms(moments)).tocsr(), np.empty((d, 0)), only_scales=True
        )
    constant = constants[-1]
    others = np.delete(np.arange(d), constant)
    # A constant column keeps a coordinate, since a stream may show it to vary later.
    scale = np.where(spread > 0, moments.standardisation(centred=True).inverse_scale, _inverse_rms(moments))[others]
    cells = np.r_[others, np.full(d, constant)], np.r_[1:d, 0:d]
    values = np.r_[scale, np.r_[1, -mean[others] * scale] / mean[constant]]
    return Frame(_inverse_rms(moments), sparse.csr_array((values, cells), shape=(d, d)), np.empty((d, 0)))


def _inverse_size(side: int, X: Array) -> Array:
    squares = np.einsum("ij,ij->j", X, X) / len(X)
    faint = np.flatnonzero(squares < LARGEST**-2)
    refuse_extreme_columns("XZ"[side], [*np.flatnonzero(squares > LARGEST**2), *faint[X[:, faint].any(axis=0)]])
    return 1 / np.sqrt(np.where(squares > 0, squares, 1))


def _looks_white(sample: Array, scale: Array) -> bool:
    """Whether the correlation matrix's eigenvalues spread no more than sampling explains, and none is too small."""
    n, d = sample.shape
    if n < 2 * d:
        return False
    X = np.multiply(sample, scale, out=np.empty((n, d), np.float32))
    C = X.T @ X / np.float32(n)
    excess = (np.vdot(C, C) - np.sum(C.diagonal() ** 2)) / d - (d - 1) / n
    np.einsum("ii->i", C)[...] -= 0.75 * (1 - np.sqrt(d / n)) ** 2  # Marchenko and Pastur's lower edge
    return bool(excess < 0.03 and spotrf(C.T, overwrite_a=True, clean=False)[1] == 0)
