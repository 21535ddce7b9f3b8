"""The spectral start: the top singular pair of Σ yᵢxᵢzᵢᵀ."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from itercast.algorithms import Batch
from itercast.algorithms.eigen.spectra import top_eigenpair
from itercast.model.checks import Array


class Pair(NamedTuple):
    """Unit vectors, and how well (xᵀμ)(zᵀν) explains the held-out y."""

    mu: Array
    nu: Array
    slope: float
    score: float  # the slope, in standard errors


def top_pair(sample: Batch, held_out: Batch, rng: np.random.Generator) -> Pair:
    """From rows in memory. The matrix is formed only where that is cheaper than some Lanczos steps."""
    X, Z, y = sample
    if min(X.shape[1], Z.shape[1]) <= 128:
        return summed_pair([sample], held_out)
    y = _tamed(y).astype(X.dtype)
    square = LinearOperator((Z.shape[1],) * 2, lambda v: (y * (X @ ((y * (Z @ v)) @ X))) @ Z, dtype=X.dtype)
    nu = eigsh(square, k=1, ncv=8, tol=0.1, v0=rng.standard_normal(Z.shape[1], dtype=X.dtype))[1][:, 0]
    return scored((y * (Z @ nu)) @ X, nu, held_out)


def summed_pair(pieces: Iterable[Batch], held_out: Batch) -> Pair:
    """From any number of rows."""
    matrix = np.zeros((held_out.X.shape[1], held_out.Z.shape[1]))
    for X, Z, y in pieces:
        matrix += (X.T * _tamed(y).astype(X.dtype)) @ Z
    wide = matrix.shape[0] < matrix.shape[1]
    short = matrix if wide else matrix.T
    top = top_eigenpair(short @ short.T)[1]
    return scored(top, top @ short, held_out) if wide else scored(top @ short, top, held_out)


def _tamed(y: Array) -> Array:
    """One huge y would otherwise make its own row the top pair."""
    limit = 4 * np.mean(np.abs(y))
    return np.clip(y, -limit, limit) / (limit or 1)  # type: ignore[no-any-return]


def scored(mu: Array, nu: Array, held_out: Batch) -> Pair:
    mu, nu = ((v / np.linalg.norm(v) if v.any() else np.full(len(v), len(v) ** -0.5)).astype(float) for v in (mu, nu))
    guess = (held_out.X @ mu) * (held_out.Z @ nu)
    slope = guess @ held_out.y / (guess @ guess or 1)
    error = np.linalg.norm(guess * (held_out.y - slope * guess)) / (guess @ guess or 1)
    return Pair(mu, nu, float(slope), float(slope / (error + 1e-300)))
