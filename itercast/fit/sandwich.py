"""A fit's error by the sandwich formula, and tests of its residuals, from every row.

With J the output's gradient and H = ΣJJᵀ, θ has covariance H⁻¹(Σ vJJᵀ)H⁻¹, where v estimates each row's noise. Each
test is a score test for some further features, with the same robust variance, after taking out what J and the earlier
tests explain. Neither asks that the rows be independent between sides, light-tailed or evenly noisy.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from itercast.algorithms.bilinear import Block, Data, Model
from itercast.algorithms.bilinear.start import tamed, top_of
from itercast.algorithms.eigen.spectra import eigh
from itercast.fit.findings import Covariance, Findings, gap_from, stands_out
from itercast.support.checks import Array

_GRAM_ROWS = 30_000  # of ordinary rows, this many fix a covariance well enough
_NEGLIGIBLE = 0.01  # A score's variance may be understated by about this share.
NOISELESS = 1e-20  # below this mean square, residuals are rounding, which has patterns of its own


class _FirstPass(NamedTuple):
    root: Array  # of H's pseudo-inverse: K = root·J is white
    unidentified: Array
    slope: Array  # ΣKr
    size: float  # the RMS of the residuals
    output: float  # that of the fitted values
    pairs: list[tuple[Array, Array]]  # the likeliest further component in the even rows, and in the odd ones


class _Sums(NamedTuple):
    """Sums over the rows of the features f, which are K and then those of the tests.

    Only `scores` is from every row. The others are from one row in `thinning`, and are scaled up to all the rows.
    """

    rows: int
    thinning: int
    scores: Array  # Σ rf
    thinned_scores: Array
    plain: Array  # Σ ffᵀ
    weighted: Array  # Σ r²ffᵀ, which is the covariance of the scores


def flops(model: Model, rows: int) -> float:
    return 25.0 * rows * model.size**2


def sandwich(model: Model, theta: Array, data: Data, fitted: float, ordinary: bool, tests: bool = True) -> Findings:
    """`fitted` counts the rows that θ rests on. Rows that are `ordinary` are well conditioned in single precision."""
    dtype, cutoff = (np.float32, 1e-4) if ordinary else (np.float64, 1e-10)
    first = _first_pass(model, theta, data, dtype, cutoff)
    k = len(first.root)
    n = data.count
    variance = max(n - first.slope @ first.slope, 0) / max(n - k, 1)  # from here on, residuals are in units of `size`
    groups = _groups(model, k) if tests and first.size**2 * variance > NOISELESS else {}
    width = max((group.stop for group in groups.values()), default=k)

    plain = np.zeros((width, width))
    weighted = np.zeros((width, width))
    scores = np.zeros(width)
    thinned_scores = np.zeros(width)
    thinning = 1 + n // _GRAM_ROWS if ordinary else 1
    influence = 0.0
    outlier = None
    error_sum = 0.0
    for block, features, residual in _features(model, theta, data, first, groups, dtype):
        leverage = np.minimum(np.einsum("kn,kn->n", features[:k], features[:k]), 1 - 1e-7)
        squares = residual**2
        moved = leverage * squares / ((1 - leverage) * np.maximum(variance - squares / n, 1e-6))
        if moved.max() > influence:
            influence = moved.max()
            outlier = int(block.rows[moved.argmax()])
        # A row's own excess of noise shows in its residual only by (1 − h)², so undo that as far as is stable.
        excess = (squares - (1 - leverage) * variance) / ((1 - leverage) ** 2 + 0.1 * leverage**2)
        error_sum += float(leverage @ (variance + excess))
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

    unit = first.size**2
    error_sum = max(error_sum, 0.7 * float(np.trace(weighted[:k, :k])))
    misfits = _misfits(groups, k, _Sums(n, thinning, scores, thinned_scores, plain, weighted), cutoff) if groups else {}
    values, vectors = eigh(weighted[:k, :k]) if k else (np.empty(0), np.empty((0, 0)))
    root = (vectors * np.sqrt(values.clip(0) * unit * n / fitted)).T @ first.root
    return Findings(
        variance=unit * variance,
        error_sum=unit * error_sum,
        gap=unit * gap_from(float(first.slope @ first.slope), error_sum, k, n / fitted) / n,
        misfits={name: unit * value / n for name, value in misfits.items() if value / n > error_sum / fitted},
        identified=k,
        covariance=Covariance(root, first.unidentified),
        outlier=outlier if groups and influence > max(10 * k, 100) else None,
    )


def _linearised(model: Model, theta: Array, data: Data, dtype: Any) -> Iterator[tuple[Block, Array, Array]]:
    """Each block with its residuals for y, its Jacobian, and the fitted values."""
    U, V = model.factors(theta)
    for block in data.white_blocks(2 * model.size):
        P, Q = U @ block.x, V @ block.z
        output = (P * Q).sum(axis=0)
        x, z, P, Q = (np.asarray(part, dtype, "C") for part in (block.x, block.z, P, Q))
        J = model.jacobian(x, z, P, Q, np.empty((model.size, len(output)), dtype))
        yield Block(x, z, block.y - output, block.rows), J, output


def _first_pass(model: Model, theta: Array, data: Data, dtype: Any, cutoff: float) -> _FirstPass:
    H = np.zeros((model.size, model.size))
    slope = np.zeros(model.size)
    moments = np.zeros((2, *model.widths))
    squares = outputs = 0.0
    for block, J, output in _linearised(model, theta, data, dtype):
        H += J @ J.T
        slope += J @ block.y.astype(dtype)
        squares += block.y @ block.y
        outputs += output @ output
        weights = tamed(block.y).astype(dtype)
        whole = (block.x * weights) @ block.z.T
        odd = (block.x * (weights * _is_odd(block))) @ block.z.T
        moments += [whole - odd, odd]
    scale = 1 / np.sqrt(model.curvature(theta))
    values, vectors = eigh(H * np.outer(scale, scale))
    kept = values > cutoff * values[-1]
    root = (vectors[:, kept] / np.sqrt(values[kept])).T * scale
    size = max(float(np.sqrt(squares / data.count)), 1e-30)
    fitted = max(float(np.sqrt(outputs / data.count)), 1e-30)
    pairs = [top_of(moment) for moment in moments]
    return _FirstPass(root, vectors[:, ~kept].T * scale, root @ slope / size, size, fitted, pairs)


def _groups(model: Model, k: int) -> dict[str, slice]:
    """Where each test's features stand, after the k of K."""
    sizes = {"offset": 1, "main effects": sum(model.widths), "component": 1, "bend": 2, "drift": k + 1}
    stops = (k + np.cumsum([*sizes.values()])).tolist()
    return {name: slice(stop - size, stop) for (name, size), stop in zip(sizes.items(), stops, strict=True)}


def _features(
    model: Model, theta: Array, data: Data, first: _FirstPass, groups: dict[str, slice], dtype: Any
) -> Iterator[tuple[Block, Array, Array]]:
    """Each block with K above the tests' features, and the residuals that an exact solve on these rows would leave."""
    k = len(first.root)
    root = first.root.astype(dtype)
    slope = first.slope.astype(dtype)
    pairs = [(u.astype(dtype), v.astype(dtype)) for u, v in first.pairs]
    for block, J, output in _linearised(model, theta, data, dtype):
        features = np.empty((groups["drift"].stop if groups else k, len(output)), dtype)
        K = np.matmul(root, J, out=features[:k])
        if groups:
            time = (block.rows * (2 / data.count) - 1).astype(dtype)
            from_even, from_odd = ((u @ block.x) * (v @ block.z) for u, v in pairs)
            features[groups["offset"]] = 1
            np.concatenate([block.x, block.z], out=features[groups["main effects"]])
            features[groups["component"]] = np.where(_is_odd(block), from_even, from_odd)  # so no row sees its own
            bent = (output / first.output).astype(dtype)
            features[groups["bend"]] = np.abs(bent), np.tanh(bent)
            np.multiply(K, time, out=features[groups["drift"]][:k])
            features[-1] = time
        yield block, features, (block.y / first.size).astype(dtype) - slope @ K


def _is_odd(block: Block) -> Array:
    """By a hash of the row's number, since real tables often have a period of 2."""
    return (block.rows * 2654435761 >> 15 & 1).astype(bool)  # type: ignore[no-any-return]


def _misfits(groups: dict[str, slice], k: int, sums: _Sums, cutoff: float) -> dict[str, float]:
    """Return, for each significant test, the sum of squares that its features explain beyond chance.

    Each test first takes out what the earlier ones explain. If they explain much, the sampling error of a thinned
    covariance would pass for a further misfit, so the scores are then taken from the same rows as the covariance.
    """
    without_K = np.hstack([-sums.plain[k:, :k], np.eye(len(sums.scores) - k)])
    scores = np.column_stack([sums.scores[k:], without_K @ sums.thinned_scores])

    def standardised(covariance: Array) -> tuple[Array, Array]:
        return _in_turn(without_K @ covariance @ without_K.T, covariance.diagonal()[k:], scores, cutoff)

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
        if stands_out(statistic, freedom):
            explained = standardised(sums.plain)[0][place, is_thinned]
            misfits[name] = float(explained @ explained * (1 - freedom / statistic))
    return misfits


def _in_turn(covariance: Array, sizes: Array, scores: Array, cutoff: float) -> tuple[Array, Array]:
    """Each score given those before it, in standard deviations, and whether its feature added anything new."""
    lift = 10 * cutoff * sizes + 1e-30
    factor = cholesky(covariance + np.diag(lift), lower=True, check_finite=False)
    return solve_triangular(factor, scores, lower=True, check_finite=False), factor.diagonal() ** 2 > 3 * lift
