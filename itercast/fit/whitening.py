"""Find coordinates in which one side's rows are white: uncorrelated, with a mean square of 1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import spotrf

from itercast.algorithms.bilinear.data import Matrix
from itercast.algorithms.eigen.spectra import eigh
from itercast.data.scaling import ColumnMoments, refuse_extreme_columns
from itercast.fit.limits import LARGEST
from itercast.fit.rows import Rows
from itercast.support.checks import Array, require_memory

MOST_NARROW_COLUMNS = 128  # Up to this width, whitening costs less than deciding whether it is needed.
_ROUNDING = 1e-13  # A correlation matrix's eigenvalue below this share of the largest is rounding error.


@dataclass(frozen=True)
class Whitening:
    """The map x ↦ x @ matrix to white coordinates. If a combination of columns is constant, it is coordinate 0.

    scale: one over each column's root mean square, or 1 for a column of zeros.
    null_directions: as columns, the combinations that have been zero in every row.
    only_scales: whether the matrix is just the diagonal of `scale`, because the columns were already uncorrelated.
    """

    scale: Array
    matrix: Matrix
    null_directions: Array
    only_scales: bool = False

    @property
    def width(self) -> int:
        """The number of white coordinates."""
        return int(self.matrix.shape[1])

    @property
    def undetermined(self) -> Array:
        """Whether each column is zero or collinear, so that the rows cannot fix its coefficient."""
        weights = (self.null_directions / self.scale[:, None]) ** 2
        return (weights > 1e-12 * weights.sum(axis=0)).any(axis=1)  # type: ignore[no-any-return]

    def whiten(self, X: Array) -> Array:
        """Return these rows in white coordinates, with a column for each row."""
        return (X * self.scale).T if self.only_scales else self.matrix.T @ X.T

    def widened_for(self, X: Array) -> "Whitening":
        """Return the map with new last coordinates for any null directions in which these rows are not zero."""
        if not self.null_directions.size:
            return self
        parts = X @ self.null_directions
        # These are the sizes of the terms that should cancel.
        sizes = np.linalg.norm(np.abs(X) @ np.abs(self.null_directions), axis=0)
        shown = np.linalg.norm(parts, axis=0) > 2e-6 * sizes
        if not shown.any():
            return self
        parts = parts[:, shown]
        sizes = sizes[shown]
        values, vectors = eigh((parts / sizes).T @ (parts / sizes))
        new = values > 1e-12
        directions = self.null_directions[:, shown] / sizes @ vectors
        added = directions[:, new] * np.sqrt(len(X) / values[new])
        null_directions = np.hstack([self.null_directions[:, ~shown], directions[:, ~new]])
        return replace(self, matrix=np.hstack([self.matrix, added]), null_directions=null_directions)


def _inverse_rms(moments: ColumnMoments) -> Array:
    """Return one over each column's root mean square, or 1 for a column of zeros."""
    return 1 / np.where(moments.rms > 0, moments.rms, 1)


def whitening_for(rows: Rows, side: int, first: Array, left_out: Sequence[int], standardise: bool) -> Whitening:
    """Return the map for X (side 0) or Z (side 1), given a sample of its `first` rows.

    The columns in `left_out` get no coordinate. With `standardise` the columns are not mixed, as a ridge needs.
    """
    d = rows.widths[side]
    scale = _checked_inverse_rms(side, first)
    if standardise:
        return _standardised(side, _moments(rows, side, first, rows.count, full=False))
    if d > MOST_NARROW_COLUMNS and not rows.adds_ones and not left_out and _looks_white(first[: 2 * d], scale):
        return Whitening(scale, sparse.diags_array(scale).tocsr(), np.empty((d, 0)), only_scales=True)
    require_memory(5.0 * d**2, f"whitening {d:,} columns", "use fewer, or give a ridge")
    some = min(rows.count, max(50 * d, 20_000))
    whitening, is_nearly_singular = _whitened(
        side, _moments(rows, side, first, some, full=True), left_out, rows.adds_ones
    )
    if is_nearly_singular and some < rows.count:  # A rare value may be missing from the sample.
        return _whitened(side, _moments(rows, side, first, rows.count, full=True), left_out, rows.adds_ones)[0]
    return whitening


def _moments(rows: Rows, side: int, first: Array, count: int, full: bool) -> ColumnMoments:
    """Return the moments of one side's first `count` rows, with their covariance if `full` is true."""
    moments = ColumnMoments.of_pieces("XZ"[side], rows.pieces_of(side, count), first[:, : rows.widths[side]], full)
    return moments.with_ones() if rows.adds_ones else moments


def _whitened(side: int, moments: ColumnMoments, left_out: Sequence[int], adds_ones: bool) -> tuple[Whitening, bool]:
    """Return the full whitening, and whether some combination of the user's columns hardly varies."""
    assert moments.covariance is not None
    mean = moments.mean
    std = moments.std
    d = len(moments.mean)
    varying = np.setdiff1d(np.flatnonzero(std), left_out, assume_unique=True)
    constant_columns = np.setdiff1d(np.flatnonzero(std == 0), left_out, assume_unique=True)
    directions = np.zeros((d, len(varying)))
    values = np.empty(0)
    if varying.size:
        values, vectors = eigh(moments.covariance[varying][:, varying] / np.outer(std[varying], std[varying]))
        directions[varying] = vectors / std[varying, None]
    kept = values > _ROUNDING * values.max(initial=0)
    matrix = directions[:, kept] / np.sqrt(values[kept])
    centre = mean @ matrix
    is_nearly_singular = len(constant_columns) > adds_ones or values.min(initial=1) < 1e-4 * values.max(initial=0)

    constant_directions = np.hstack(
        [np.diag(_inverse_rms(moments))[:, constant_columns[::-1]], directions[:, ~kept]]
    )  # An added column of ones comes first.
    constant_values = mean @ constant_directions
    constant_values[np.abs(constant_values) < 1e-7 + 1e-12 * np.abs(mean[varying] / std[varying]).max(initial=0)] = 0
    constant_values[: len(constant_columns)] = mean @ constant_directions[:, : len(constant_columns)]
    if constant_values.any():
        best = int(
            np.argmax(np.abs(constant_values[: len(constant_columns)]) > 0)
            if constant_values[: len(constant_columns)].any()
            else np.argmax(abs(constant_values))
        )
        constant = constant_directions[:, best] / constant_values[best]
        null_directions = np.delete(constant_directions - np.outer(constant, constant_values), best, axis=1)
        return Whitening(
            _inverse_rms(moments), np.column_stack([constant, matrix - np.outer(constant, centre)]), null_directions
        ), is_nearly_singular
    if not kept.any():
        raise ValueError(f"{'XZ'[side]} is all zeros")
    root = np.sqrt(1 + centre @ centre)  # The second moments are now I + centre·centreᵀ.
    matrix -= np.outer(matrix @ centre, centre) / (root * (1 + root))
    return Whitening(_inverse_rms(moments), matrix, constant_directions), is_nearly_singular


def _standardised(side: int, moments: ColumnMoments) -> Whitening:
    """Return the map that gives each column unit size, and centres the columns if one of them is constant."""
    mean = moments.mean
    std = moments.std
    d = len(moments.mean)
    if not (mean.any() or std.any()):
        raise ValueError(f"{'XZ'[side]} is all zeros")
    constants = np.flatnonzero((std == 0) & (mean != 0))
    if not constants.size:
        return Whitening(
            _inverse_rms(moments), sparse.diags_array(_inverse_rms(moments)).tocsr(), np.empty((d, 0)), only_scales=True
        )
    constant = constants[-1]
    others = np.delete(np.arange(d), constant)
    # A constant column keeps a coordinate, since a stream may show it to vary later.
    scale = np.where(std > 0, moments.standardisation(centred=True).inverse_scale, _inverse_rms(moments))[others]
    cells = np.r_[others, np.full(d, constant)], np.r_[1:d, 0:d]
    values = np.r_[scale, np.r_[1, -mean[others] * scale] / mean[constant]]
    return Whitening(_inverse_rms(moments), sparse.csr_array((values, cells), shape=(d, d)), np.empty((d, 0)))


def _checked_inverse_rms(side: int, X: Array) -> Array:
    """Return one over each column's root mean square, and refuse a column whose squares overflow or underflow."""
    squares = np.einsum("ij,ij->j", X, X) / len(X)
    faint = np.flatnonzero(squares < LARGEST**-2)
    refuse_extreme_columns("XZ"[side], [*np.flatnonzero(squares > LARGEST**2), *faint[X[:, faint].any(axis=0)]])
    return 1 / np.sqrt(np.where(squares > 0, squares, 1))


def _looks_white(sample: Array, scale: Array) -> bool:
    """Return whether sampling alone explains the spread of the correlation matrix's eigenvalues."""
    n, d = sample.shape
    if n < 2 * d:
        return False
    X = np.multiply(sample, scale, out=np.empty((n, d), np.float32))
    C = X.T @ X / np.float32(n)
    excess = (np.vdot(C, C) - np.sum(C.diagonal() ** 2)) / d - (d - 1) / n
    # This is a little below the Marchenko–Pastur law's lower edge.
    np.einsum("ii->i", C)[...] -= 0.75 * (1 - np.sqrt(d / n)) ** 2
    return bool(excess < 0.03 and spotrf(C.T, overwrite_a=True, clean=False)[1] == 0)
