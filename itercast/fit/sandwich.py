"""Estimate a fit's error by the sandwich formula, and test its residuals, from every row.

With J the output's gradient and H = ΣJJᵀ, θ has covariance H⁻¹(Σ vJJᵀ)H⁻¹, where v estimates each row's noise. K is J
in the coordinates where H is the identity. Each test is a score test for some further features, with the same robust
variance, after taking out what J and the earlier tests explain. Neither needs the sides to be independent or
light-tailed, or the noise to be even.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from itercast.algorithms.bilinear import Block, Data, Model
from itercast.algorithms.bilinear.start import top_singular_vectors, winsorised
from itercast.algorithms.eigen.spectra import eigh
from itercast.fit.diagnostics import Covariance, Diagnostics, is_significant, suboptimality_from
from itercast.support.checks import Array

_GRAM_ROWS = 30_000  # This many isotropic rows estimate a covariance well enough.
_NEGLIGIBLE = 0.01  # A score's variance may be understated by about this share.
NOISELESS = 1e-20  # Below this mean square the residuals are rounding error, which has patterns of its own.


class _FirstPass(NamedTuple):
    """What one pass over the rows gives, before the features of the tests can be formed."""

    root: Array  # This is a square root of H's pseudo-inverse, so K = root·J.
    unidentified: Array
    score: Array  # This is ΣKr, with r in units of `residual_rms`.
    residual_rms: float
    output_rms: float
    pairs: list[tuple[Array, Array]]  # These are the likeliest further components in each half of the rows.


class _Sums(NamedTuple):
    """Sums over the rows of the features f, which are K and then those of the tests.

    Only `scores` is from every row. The others are from one row in `thinning`, and are scaled up to all the rows.
    """

    rows: int
    thinning: int
    scores: Array  # This is Σ rf.
    thinned_scores: Array
    plain: Array  # This is Σ ffᵀ.
    weighted: Array  # This is Σ r²ffᵀ, the covariance of the scores.


def flops(model: Model, rows: int) -> float:
    """Return roughly how many arithmetic operations `sandwich` takes."""
    return 25.0 * rows * model.size**2


def sandwich(
    model: Model, theta: Array, data: Data, effective_rows: float, is_isotropic: bool, tests: bool = True
) -> Diagnostics:
    """Assess θ, which rests on `effective_rows`. Isotropic rows are well enough conditioned for single precision."""
    dtype, cutoff = (np.float32, 1e-4) if is_isotropic else (np.float64, 1e-10)
    first = _first_pass(model, theta, data, dtype, cutoff)
    k = len(first.root)
    n = data.count
    # From here on, the residuals are in units of their root mean square.
    variance = max(n - first.score @ first.score, 0) / max(n - k, 1)
    groups = _groups(model, k) if tests and first.residual_rms**2 * variance > NOISELESS else {}
    width = max((group.stop for group in groups.values()), default=k)

    plain = np.zeros((width, width))
    weighted = np.zeros((width, width))
    scores = np.zeros(width)
    thinned_scores = np.zeros(width)
    thinning = 1 + n // _GRAM_ROWS if is_isotropic else 1
    influence = 0.0
    outlier = None
    error_times_rows = 0.0
    for block, features, residual in _features(model, theta, data, first, groups, dtype):
        leverage = np.minimum(np.einsum("kn,kn->n", features[:k], features[:k]), 1 - 1e-7)
        squares = residual**2
        moved = leverage * squares / ((1 - leverage) * np.maximum(variance - squares / n, 1e-6))
        if moved.max() > influence:
            influence = moved.max()
            outlier = int(block.rows[moved.argmax()])
        # A row's own excess of noise shows in its residual only by (1 − h)², so undo that as far as is stable.
        excess = (squares - (1 - leverage) * variance) / ((1 - leverage) ** 2 + 0.1 * leverage**2)
        error_times_rows += float(leverage @ (variance + excess))
        scores += features @ residual
        kept = math.ceil(len(residual) / thinning)
        features = features[:, :kept]
        weight = len(residual) / kept
        if groups:
            thinned_scores += weight * (features @ residual[:kept])
            plain += weight * (features @ features.T)
        # A row of high leverage hides its own noise, so there the common variance stands in. It is unbiased either way.
        features *= np.sqrt((squares + variance * leverage**2) / (1 - leverage + leverage**2))[:kept]
        weighted += weight * (features @ features.T)

    unit = first.residual_rms**2
    error_times_rows = max(error_times_rows, 0.7 * float(np.trace(weighted[:k, :k])))
    misfits = _misfits(groups, k, _Sums(n, thinning, scores, thinned_scores, plain, weighted), cutoff) if groups else {}
    values, vectors = eigh(weighted[:k, :k]) if k else (np.empty(0), np.empty((0, 0)))
    root = (vectors * np.sqrt(values.clip(0) * unit * n / effective_rows)).T @ first.root
    return Diagnostics(
        variance=unit * variance,
        error_times_rows=unit * error_times_rows,
        suboptimality=unit
        * suboptimality_from(float(first.score @ first.score), error_times_rows, k, n / effective_rows)
        / n,
        misfits={
            name: unit * value / n for name, value in misfits.items() if value / n > error_times_rows / effective_rows
        },
        identified=k,
        covariance=Covariance(root, first.unidentified),
        outlier=outlier if groups and influence > max(10 * k, 100) else None,
    )


def _linearised(
    model: Model, theta: Array, data: Data, dtype: type[np.floating]
) -> Iterator[tuple[Block, Array, Array]]:
    """Yield each block with its residuals in place of y, along with its Jacobian and its fitted values."""
    U, V = model.factors(theta)
    for block in data.white_blocks(2 * model.size):
        P, Q = U @ block.x, V @ block.z
        output = (P * Q).sum(axis=0)
        x, z, P, Q = (np.asarray(part, dtype, "C") for part in (block.x, block.z, P, Q))
        J = model.jacobian(x, z, P, Q, np.empty((model.size, len(output)), dtype))
        yield Block(x, z, block.y - output, block.rows), J, output


def _first_pass(model: Model, theta: Array, data: Data, dtype: type[np.floating], cutoff: float) -> _FirstPass:
    """Sum H, the gradient and the moments of the residuals, and factorise H."""
    H = np.zeros((model.size, model.size))
    score = np.zeros(model.size)
    moments = np.zeros((2, *model.widths))
    squares = outputs = 0.0
    for block, J, output in _linearised(model, theta, data, dtype):
        H += J @ J.T
        score += J @ block.y.astype(dtype)
        squares += block.y @ block.y
        outputs += output @ output
        weights = winsorised(block.y).astype(dtype)
        whole = (block.x * weights) @ block.z.T
        odd = (block.x * (weights * _is_odd(block))) @ block.z.T
        moments += [whole - odd, odd]
    scale = 1 / np.sqrt(model.curvature(theta))
    values, vectors = eigh(H * np.outer(scale, scale))
    kept = values > cutoff * values[-1]
    root = (vectors[:, kept] / np.sqrt(values[kept])).T * scale
    size = max(float(np.sqrt(squares / data.count)), 1e-30)
    output_rms = max(float(np.sqrt(outputs / data.count)), 1e-30)
    pairs = [top_singular_vectors(moment) for moment in moments]
    return _FirstPass(root, vectors[:, ~kept].T * scale, root @ score / size, size, output_rms, pairs)


def _groups(model: Model, k: int) -> dict[str, slice]:
    """Return where each test's features stand, after the k features of K."""
    sizes = {"offset": 1, "main effects": sum(model.widths), "component": 1, "nonlinearity": 2, "drift": k + 1}
    stops = (k + np.cumsum([*sizes.values()])).tolist()
    return {name: slice(stop - size, stop) for (name, size), stop in zip(sizes.items(), stops, strict=True)}


def _features(
    model: Model, theta: Array, data: Data, first: _FirstPass, groups: dict[str, slice], dtype: type[np.floating]
) -> Iterator[tuple[Block, Array, Array]]:
    """Yield each block with K stacked above the tests' features, and the residuals that an exact solve would leave."""
    k = len(first.root)
    root = first.root.astype(dtype)
    score = first.score.astype(dtype)
    pairs = [(u.astype(dtype), v.astype(dtype)) for u, v in first.pairs]
    for block, J, output in _linearised(model, theta, data, dtype):
        features = np.empty((groups["drift"].stop if groups else k, len(output)), dtype)
        K = np.matmul(root, J, out=features[:k])
        if groups:
            time = (block.rows * (2 / data.count) - 1).astype(dtype)
            from_even, from_odd = ((u @ block.x) * (v @ block.z) for u, v in pairs)
            features[groups["offset"]] = 1
            np.concatenate([block.x, block.z], out=features[groups["main effects"]])
            # No row helped to choose its feature.
            features[groups["component"]] = np.where(_is_odd(block), from_even, from_odd)
            scaled_output = (output / first.output_rms).astype(dtype)
            features[groups["nonlinearity"]] = np.abs(scaled_output), np.tanh(scaled_output)
            np.multiply(K, time, out=features[groups["drift"]][:k])
            features[-1] = time
        yield block, features, (block.y / first.residual_rms).astype(dtype) - score @ K


def _is_odd(block: Block) -> Array:
    """Split the rows into two halves by a hash of their numbers, since real tables often have a period of 2."""
    return (block.rows * 2654435761 >> 15 & 1).astype(bool)  # type: ignore[no-any-return]


def _misfits(groups: dict[str, slice], k: int, sums: _Sums, cutoff: float) -> dict[str, float]:
    """Return, for each significant test, the sum of squares that its features explain beyond chance.

    Each test first takes out what the earlier ones explain. If they explain much, the sampling error of a thinned
    covariance would pass for a further misfit, so the scores are then taken from the same rows as the covariance.
    """
    without_K = np.hstack([-sums.plain[k:, :k], np.eye(len(sums.scores) - k)])
    scores = np.column_stack([sums.scores[k:], without_K @ sums.thinned_scores])

    def standardised(covariance: Array) -> tuple[Array, Array]:
        return _sequential_scores(without_K @ covariance @ without_K.T, covariance.diagonal()[k:], scores, cutoff)

    robust, is_new = standardised(sums.weighted)
    misfits = {}
    for name, group in groups.items():
        place = slice(group.start - k, group.stop - k)
        explained_share = np.sum(robust[: place.start, 0] ** 2) / sums.rows
        is_thinned = int((sums.thinning - 1) * explained_share > _NEGLIGIBLE)
        z = robust[place, is_thinned] / math.sqrt(sums.thinning if is_thinned else 1)
        # The two halves of the component's test share the noise that chose them, and only a gain counts.
        statistic = max(z[0], 0) ** 2 / 2 if name == "component" else z @ z
        freedom = np.sum(is_new[place])
        if is_significant(float(statistic), freedom):
            explained = standardised(sums.plain)[0][place, is_thinned]
            misfits[name] = float(explained @ explained * (1 - freedom / statistic))
    return misfits


def _sequential_scores(covariance: Array, sizes: Array, scores: Array, cutoff: float) -> tuple[Array, Array]:
    """Return each score given those before it, in standard deviations, and whether its feature adds anything new."""
    lift = 10 * cutoff * sizes + 1e-30
    factor = cholesky(covariance + np.diag(lift), lower=True, check_finite=False)
    return solve_triangular(factor, scores, lower=True, check_finite=False), factor.diagonal() ** 2 > 3 * lift
