"""Assess a fit with many coefficients from a sample of its rows, without forming the matrices that `sandwich` does.

A probe is a vector of random signs ξ. The sum g = Σ ξrJ has E gᵀH⁻¹g = Σ hr², where h is a row's leverage, and that is
the sandwich formula's error. A few steps of conjugate gradients give gᵀH⁻¹g well. The tests for misfits take the
whitened features to be about uncorrelated.
"""

import math

import numpy as np

from itercast.algorithms.bilinear import Block, Model, spectral_pair
from itercast.fit.diagnostics import Diagnostics, is_significant, suboptimality_from
from itercast.fit.sandwich import NOISELESS
from itercast.support.checks import Array

_MOST_ROWS = 25_000
_SLACK = 1.1  # A χ² statistic is divided by this, to allow for the probes' noise and for correlated features.


class Jacobian:
    """Products with the Jacobian of rows in memory, scaled so that JᵀJ is near the identity for isotropic rows."""

    def __init__(self, model: Model, theta: Array, rows: Block) -> None:
        self.model = model
        self.rows = rows
        U, V = (factor.astype(rows.x.dtype) for factor in model.factors(theta))
        self.P, self.Q = U @ rows.x, V @ rows.z
        self.scale = (1 / np.sqrt(model.curvature(theta) * len(rows.y))).astype(rows.x.dtype)

    def times(self, directions: Array) -> Array:
        """Return the change in each row's output, for each of these directions in θ."""
        dU, dV = self.model.changes(directions * self.scale)
        return (_product(dU, self.rows.x) * self.Q + _product(dV, self.rows.z) * self.P).sum(axis=1)  # type: ignore[no-any-return]

    def transposed(self, weights: Array) -> Array:
        """Return Σ wJ, for each row of weights w."""
        weights = weights[:, None].astype(self.scale.dtype)
        sums = _product(weights * self.Q, self.rows.x.T), _product(weights * self.P, self.rows.z.T)
        return self.model.flatten(*sums) * self.scale  # type: ignore[no-any-return]


def looks_isotropic(model: Model, theta: Array, sample: Block, rng: np.random.Generator) -> bool:
    """Return whether JᵀJ is as near the identity as for independent light-tailed sides, outside the fitted span."""
    if model.most_rank <= model.rank:
        return False
    directions = rng.standard_normal((1 + 200 // model.size, model.size))
    directions = (directions - model.project_on_spans(model.spans(theta), directions)).astype(sample.x.dtype)
    J = Jacobian(model, theta, sample)
    excess = np.sum((J.transposed(J.times(directions)) - directions) ** 2) / np.sum(directions**2)
    return bool(excess < 0.05 + 3 * (model.size + 10) / len(sample.y))


def rows_to_probe(count: int, size: int) -> int:
    """Return how many of `count` rows can show a misfit a few times the error of `size` coefficients."""
    return int(min(2 * count / math.sqrt(size), 2**24 / size, _MOST_ROWS))


def probe(
    model: Model, theta: Array, sample: Block, count: int, effective_rows: float, rng: np.random.Generator
) -> Diagnostics:
    """Assess θ from a sample that is spread over `count` rows, of which it rests on `effective_rows`."""
    J = Jacobian(model, theta, sample)
    n = len(sample.y)
    output = (J.P * J.Q).sum(axis=0).astype(float)
    residual = sample.y - output
    k = model.size - model.rank**2
    size = max(math.sqrt(residual @ residual / n), 1e-30)
    residual /= size
    time = math.sqrt(3) * (sample.rows * (2 / count) - 1)
    signs = rng.choice([-1.0, 1.0], (1 + 500 // model.size, n))
    forms = _inverse_forms(J, residual * np.vstack([np.ones(n), time, signs, signs * time]))
    newton_gain, drift = forms[:2]
    error_times_rows, chance_drift = forms[2:].reshape(2, -1).mean(axis=1)
    suboptimality = suboptimality_from(newton_gain, error_times_rows * _SLACK**2, k, n / effective_rows / 2)
    # The residuals understate the noise, and include any suboptimality.
    noise_variance = (n - suboptimality) / (n - k * n / effective_rows)

    misfits = {}
    if size**2 > NOISELESS:
        misfits = _linear_misfits(sample, residual, output)
        spans = model.spans(theta)
        if model.offset and "main effects" in misfits:  # A main effect is a product with the constant coordinate.
            x_span, z_span = (np.linalg.qr(np.hstack([span, np.eye(len(span), 1)])).Q for span in spans)
            spans = x_span, z_span
        misfits |= _further_component(spans, sample, residual, rng)
        if is_significant(k * drift / (chance_drift * _SLACK**2 + 1e-300), k):
            misfits["drift"] = (drift - chance_drift) / n
    misfits = {name: size**2 * value for name, value in misfits.items() if value > error_times_rows / effective_rows}
    return Diagnostics(
        size**2 * noise_variance, size**2 * error_times_rows * noise_variance, size**2 * suboptimality / n, misfits, k
    )


def _product(stack: Array, matrix: Array) -> Array:
    """Multiply each of a stack of matrices by one matrix, in a single BLAS call."""
    return (stack.reshape(-1, stack.shape[-1]) @ matrix).reshape(*stack.shape[:-1], -1)


def _inverse_forms(J: Jacobian, weights: Array) -> Array:
    """Return gᵀ(JᵀJ)⁺g with g = Jᵀw, for each row of weights w. Conjugate gradients approach it from below."""
    gradient = J.transposed(weights)
    direction = gradient
    forms = np.zeros(len(weights))
    for _ in range(100):
        image = J.times(direction)
        before = np.vecdot(gradient, gradient)
        length = before / (np.vecdot(image, image) + 1e-30)
        forms += length * before
        if (length * before)[2:].sum() <= 0.08 * forms[2:].sum():
            break
        gradient = gradient - length[:, None] * J.transposed(image)
        direction = gradient + (np.vecdot(gradient, gradient) / (before + 1e-30))[:, None] * direction
    return forms


def _linear_misfits(sample: Block, residual: Array, output: Array) -> dict[str, float]:
    """Test the residuals for an offset, main effects and a nonlinearity. Return the significant ones' mean squares."""
    scaled_output = output / (math.sqrt(np.mean(output**2)) + 1e-30)
    centred = residual - residual.mean()
    groups = [
        ("offset", np.ones((1, len(scaled_output))), residual),
        ("main effects", sample.x, centred),
        ("main effects", sample.z, centred),
        (
            "nonlinearity",
            np.array([np.abs(scaled_output) - np.abs(scaled_output).mean(), np.tanh(scaled_output)]),
            centred,
        ),
    ]
    misfits: dict[str, float] = {}
    for name, features, r in groups:
        scores = features @ r.astype(features.dtype)
        lengths = np.einsum("kn,kn->n", features, features)
        chance = lengths @ r**2 + 1e-300
        if is_significant(len(features) * (scores @ scores) / (_SLACK * chance), len(features)):
            misfits[name] = misfits.get(name, 0) + float((scores @ scores - chance) / lengths.mean() * len(features))
    return {name: value / len(scaled_output) ** 2 for name, value in misfits.items()}


def _further_component(
    spans: tuple[Array, Array], sample: Block, residual: Array, rng: np.random.Generator
) -> dict[str, float]:
    """Look for one more component outside these spans in four fifths of the rows, and test it on the rest."""
    rest = sample._replace(y=residual)
    cut = 4 * len(residual) // 5
    pair = spectral_pair(rest.part(slice(cut)), rng)
    # The parts along the fitted components are only θ's own error.
    u, v = (own - span @ (own @ span) for own, span in zip(pair, spans, strict=True))
    slope, score = rest.part(slice(cut, None)).regress_on(u, v)
    return {"component": slope**2 * (u @ u) * (v @ v)} if is_significant(max(score, 0) ** 2, 1) else {}
