"""Multiply three vectors by a symmetric matrix in one pass over its lower triangle. BLAS would read it three times."""

from typing import Any

import numpy as np

from itercast.compiled import inline, kernel
from itercast.compiled.lanes import WIDTH, Lanes, Rows, as_rows, broadcast, fma, lane, load, padded, total
from itercast.support.checks import Array


def three_products(S: Array, X: Array) -> Array:
    """Return XS, for three rows X and the lower triangle of a symmetric S."""
    out = padded(np.zeros_like(X))
    flat = out.reshape(3, -1)
    _in_tiles(S, X, padded(X), out, flat)
    return flat[:, : len(S)].copy()


@kernel
def _in_tiles(S: Array, X: Array, padded_X: Array, padded_out: Array, out: Array) -> None:
    """Add XS to `out`, in tiles of four rows of eight numbers. What is left near the diagonal goes one by one."""
    x = as_rows(padded_X)
    y = as_rows(padded_out)
    tiled = len(S) - len(S) % 4
    for i in range(0, tiled, 4):
        first = second = third = (broadcast(0.0), broadcast(0.0), broadcast(0.0), broadcast(0.0))
        weights = _four_entries(X[0], i), _four_entries(X[1], i), _four_entries(X[2], i)
        for j in range(i // WIDTH):
            at = WIDTH * j
            tile = load(S[i], at), load(S[i + 1], at), load(S[i + 2], at), load(S[i + 3], at)
            first = _multiply_tile(tile, j, x[0], weights[0], y[0], first)
            second = _multiply_tile(tile, j, x[1], weights[1], y[1], second)
            third = _multiply_tile(tile, j, x[2], weights[2], y[2], third)
        for k, sums in enumerate((first, second, third)):
            for row in range(4):
                out[k, i + row] += lane(total(sums[row]), 0)
    for k in range(3):
        for i in range(len(S)):
            own = S[i, i] * X[k, i]
            for j in range(i - i % WIDTH if i < tiled else 0, i):
                own += S[i, j] * X[k, j]
                out[k, j] += S[i, j] * X[k, i]
            out[k, i] += own


@inline
def _four_entries(x: Array, i: int) -> tuple[float, ...]:
    """Return four entries of x from i on."""
    return x[i], x[i + 1], x[i + 2], x[i + 3]


@inline
def _multiply_tile(tile: Lanes, j: int, x: Rows, weights: tuple[float, ...], y: Rows, sums: Lanes) -> Any:
    """Add the tile's transpose times x to y, and return the sums of its own four rows with the tile times x added."""
    a, b, c, d = tile
    y[j] = fma(weights[0], a, fma(weights[1], b, fma(weights[2], c, fma(weights[3], d, y[j]))))
    return fma(a, x[j], sums[0]), fma(b, x[j], sums[1]), fma(c, x[j], sums[2]), fma(d, x[j], sums[3])
