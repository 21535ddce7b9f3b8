"""Ways in which a user's data differs from the model, so that the predicted error would not apply.

Each test needs both significance, at five standard errors, and an effect large enough to matter.
"""

import numpy as np

from itercast.algorithms import Batch
from itercast.algorithms.small_batches import TAME
from itercast.fit.limits import first_beyond
from itercast.fit.rows import Rows
from itercast.fit.run import Run
from itercast.fit.spectral import scored, top_pair
from itercast.model.checks import Array

_SURE = 5


def concerns_about(
    run: Run, rows: Rows, sample: Batch, held_out: Batch, found: bool, settled: bool, rng: np.random.Generator
) -> list[str]:
    few = sample.part(slice(max(512, 2**19 // (len(run.mu) + len(run.nu)))))
    G, Gt = sample.X @ run.mu.astype(np.float32), sample.Z @ run.nu.astype(np.float32)
    residual = (sample.y - G * Gt).astype(float)
    noisy = np.mean(residual**2) > 1e-10  # or else single precision's rounding is all that is left
    tests = {
        "no rank-one signal stands out from the noise": not found and run.checks[-1][1] > 0.9 * np.mean(held_out.y**2),
        "the held-out loss was still falling when the descent was stopped": not settled,
        "there are fewer than 10 rows for each coefficient": rows.count < 10 * (len(run.mu) + len(run.nu)),
        "X has heavy tails": _heavy(few.X),
        "Z has heavy tails": _heavy(few.Z),
        "X and Z are dependent": _dependent(few) or _related(np.abs(G), np.abs(Gt)),
        "the noise has heavy tails": noisy and _kurtosis(residual) > 6 + 40 / np.sqrt(len(residual)),
        "the signal is not rank one": noisy and _unexplained(run, sample._replace(y=residual), held_out, G, Gt, rng),
    }
    rows.read += rows.count * len(_unvouched(run, rows.count)) / 2
    outliers = [*far_values(run, rows.data), *_outlier(rows.data.y)]
    return outliers + [concern for concern, holds in tests.items() if holds]


def far_values(run: Run, data: Batch, before: int = 0) -> list[str]:
    """Names an outlier in X or Z, which can fix a coefficient by itself. These rows come after `before` others."""
    concerns = []
    for side, limits in _unvouched(run, before + len(data.y)):
        if far := first_beyond(data[side], limits):
            place = f"row {before + far[0]}, column {far[1]} (counting from 0)"
            concerns.append(f"{'XZ'[side]} has an outlier of {data[side][*far]:.3g} at {place}")
    return concerns


def _unvouched(run: Run, count: int) -> list[tuple[int, Array]]:
    """The sides that must be searched, with their limits. No value is over √N times its column's RMS."""
    times = np.clip(np.sqrt(count) / 2, 8, TAME)
    vouched, frames = run.tame and times == TAME, enumerate((run.units.x, run.units.z))
    return [(side, times / frame.scale) for side, frame in frames if not vouched or frame.rotation is not None]


def _outlier(y: Array) -> list[str]:
    """Names a y so far out that it would dominate a least-squares fit, if there is one."""
    total, (largest, row) = 0.0, (0.0, 0)
    for first in range(0, len(y), 2**16):
        sizes = np.abs(y[first : first + 2**16].astype(float))
        total, (largest, row) = total + sizes.sum(), max((largest, row), (sizes.max(), first + int(sizes.argmax())))
    if largest > 50 * total / len(y):
        return [f"y has an outlier of size {largest:.3g} at row {row} (counting from 0)"]
    return []


def _kurtosis(x: Array) -> float:
    squares = x * x
    return float(np.mean(squares * squares) / np.mean(squares) ** 2)


def _heavy(X: Array) -> bool:
    """Whitening mixes the columns, so look at the rows' lengths as well as at the entries."""
    n, d = X.shape
    lengths = np.einsum("ij,ij->i", X, X)
    spread = np.var(lengths) / np.mean(lengths) ** 2 * d / 2
    return bool(_kurtosis(X) > 4 + _SURE * np.sqrt(24 / X.size) or spread > 1.5 + _SURE * np.sqrt((2 + 12 / d) / n))


def _related(a: Array, b: Array) -> bool:
    a, b = a - a.mean(), b - b.mean()
    return bool(abs(a @ b) > max(_SURE * np.linalg.norm(a * b), 0.1 * np.linalg.norm(a) * np.linalg.norm(b)))


def _dependent(batch: Batch) -> bool:
    """By ‖E xzᵀ‖², estimated from pairs of different rows, or by the rows' lengths."""
    X, Z = (part[: 512 if batch.X.shape[1] > 32 else 256] for part in batch[:2])
    products = X @ X.T
    products *= Z @ Z.T
    np.fill_diagonal(products, 0)
    total, error = products.sum(), np.sqrt(2 * np.vdot(products, products))  # each pair stands there twice
    skew = 1 + 4 / np.sqrt(X.shape[1] * Z.shape[1])  # with few columns the statistic is a χ², far from normal
    linear = total > max(_SURE * skew * error, 0.02 * np.sqrt(X.shape[1] * Z.shape[1]) * len(X) * (len(X) - 1))
    return bool(linear) or _related(*(np.sqrt(np.einsum("ij,ij->i", part, part)) for part in batch[:2]))


def _unexplained(run: Run, residuals: Batch, held_out: Batch, G: Array, Gt: Array, rng: np.random.Generator) -> bool:
    """Whether the residuals hold a second rank-one term, a constant, a term in one side alone, or a bend."""
    fitted = (G * Gt).astype(float)
    r = residuals.y - residuals.y @ fitted / (fitted @ fitted + 1e-300) * fitted  # an error of scale is no bend
    features = np.ones(len(r)), G, Gt, np.abs(G * Gt), np.tanh(G * Gt / run.signal)
    if any(
        abs(f @ r) > max(_SURE * np.linalg.norm(f * r), 0.1 * np.linalg.norm(f) * np.linalg.norm(r)) for f in features
    ):
        return True
    unseen = held_out._replace(y=run.residual(held_out))
    pair = top_pair(residuals, unseen, rng)
    # The estimate's own error shares μ or ν with it, so only a term orthogonal to both is a second one.
    mu, nu = (v - v @ w / (w @ w + 1e-300) * w for v, w in ((pair.mu, run.mu), (pair.nu, run.nu)))
    return min(len(mu), len(nu)) > 1 and scored(mu, nu, unseen).score > _SURE
