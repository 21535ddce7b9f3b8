"""The same findings as `sandwich` gives, from a sample and without a matrix, for fits with many coefficients.

For random signs ξ, the slope g = Σ ξrJ has E gᵀH⁻¹g = Σ hr², which is the sandwich's error. A few steps of conjugate
gradients give such a form well. The tests take the whitened features to be about uncorrelated.
"""

import math

import numpy as np

from itercast.algorithms.bilinear import Block, Model, top_pair
from itercast.fit.findings import Findings, gap_from, stands_out
from itercast.fit.sandwich import NOISELESS
from itercast.support.checks import Array

_MOST_ROWS = 25_000
_SLACK = 1.1  # on a χ² of many degrees of freedom, for what the probes and the correlations get wrong


class Jacobian:
    """Of rows in memory, with each coefficient scaled so that JᵀJ/n is near the identity for independent white rows."""

    def __init__(self, model: Model, theta: Array, rows: Block) -> None:
        self.model = model
        self.rows = rows
        U, V = (factor.astype(rows.x.dtype) for factor in model.factors(theta))
        self.P, self.Q = U @ rows.x, V @ rows.z
        self.scale = (1 / np.sqrt(model.curvature(theta) * len(rows.y))).astype(rows.x.dtype)

    def times(self, directions: Array) -> Array:
        """The change in each row's output, for each direction."""
        dU, dV = self.model.changes(directions * self.scale)
        return (_product(dU, self.rows.x) * self.Q + _product(dV, self.rows.z) * self.P).sum(axis=1)  # type: ignore[no-any-return]

    def transposed(self, weights: Array) -> Array:
        """Σ wJ, for each row of weights."""
        weights = weights[:, None].astype(self.scale.dtype)
        sums = _product(weights * self.Q, self.rows.x.T), _product(weights * self.P, self.rows.z.T)
        return self.model.flatten(*sums) * self.scale  # type: ignore[no-any-return]


def is_ordinary(model: Model, theta: Array, sample: Block, rng: np.random.Generator) -> bool:
    """Whether JᵀJ is as near the identity as for independent light-tailed sides, outside the components' span."""
    if model.most_rank <= model.rank:
        return False
    directions = rng.standard_normal((1 + 200 // model.size, model.size))
    directions = (directions - model.project_on_spans(model.spans(theta), directions)).astype(sample.x.dtype)
    J = Jacobian(model, theta, sample)
    excess = np.sum((J.transposed(J.times(directions)) - directions) ** 2) / np.sum(directions**2)
    return bool(excess < 0.05 + 3 * (model.size + 10) / len(sample.y))


def rows_to_probe(count: int, size: int) -> int:
    """Of `count` rows, enough to show a misfit of a few times the error of `size` coefficients, memory allowing."""
    return int(min(2 * count / math.sqrt(size), 2**24 / size, _MOST_ROWS))


def probe(model: Model, theta: Array, sample: Block, count: int, fitted: float, rng: np.random.Generator) -> Findings:
    """The sample is spread over `count` rows, and θ rests on `fitted`."""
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
    slope, drift = forms[:2]
    error_sum, chance_drift = forms[2:].reshape(2, -1).mean(axis=1)
    gap = gap_from(slope, error_sum * _SLACK**2, k, n / fitted / 2)
    honest = (n - gap) / (n - k * n / fitted)  # residuals fall short of the noise, and hold any gap

    misfits = {}
    if size**2 > NOISELESS:
        misfits = _linear_misfits(sample, residual, output)
        spans = model.spans(theta)
        if model.offset and "main effects" in misfits:  # A main effect is a product with the constant coordinate.
            x_span, z_span = (np.linalg.qr(np.hstack([span, np.eye(len(span), 1)])).Q for span in spans)
            spans = x_span, z_span
        misfits |= _further_component(spans, sample, residual, rng)
        if stands_out(k * drift / (chance_drift * _SLACK**2 + 1e-300), k):
            misfits["drift"] = (drift - chance_drift) / n
    misfits = {name: size**2 * value for name, value in misfits.items() if value > error_sum / fitted}
    return Findings(size**2 * honest, size**2 * error_sum * honest, size**2 * gap / n, misfits, k)


def _product(stack: Array, matrix: Array) -> Array:
    return (stack.reshape(-1, stack.shape[-1]) @ matrix).reshape(*stack.shape[:-1], -1)


def _inverse_forms(J: Jacobian, weights: Array) -> Array:
    """gᵀ(JᵀJ)⁺g with g = Jᵀw, for each row of weights. Conjugate gradients reach it from below."""
    slope = J.transposed(weights)
    direction = slope
    forms = np.zeros(len(weights))
    for _ in range(100):
        image = J.times(direction)
        before = np.vecdot(slope, slope)
        length = before / (np.vecdot(image, image) + 1e-30)
        forms += length * before
        if (length * before)[2:].sum() <= 0.08 * forms[2:].sum():
            break
        slope = slope - length[:, None] * J.transposed(image)
        direction = slope + (np.vecdot(slope, slope) / (before + 1e-30))[:, None] * direction
    return forms


def _linear_misfits(sample: Block, residual: Array, output: Array) -> dict[str, float]:
    bent = output / (math.sqrt(np.mean(output**2)) + 1e-30)
    centred = residual - residual.mean()
    groups = [
        ("offset", np.ones((1, len(bent))), residual),
        ("main effects", sample.x, centred),
        ("main effects", sample.z, centred),
        ("bend", np.array([np.abs(bent) - np.abs(bent).mean(), np.tanh(bent)]), centred),
    ]
    misfits: dict[str, float] = {}
    for name, features, r in groups:
        scores = features @ r.astype(features.dtype)
        lengths = np.einsum("kn,kn->n", features, features)
        chance = lengths @ r**2 + 1e-300
        if stands_out(len(features) * (scores @ scores) / (_SLACK * chance), len(features)):
            misfits[name] = misfits.get(name, 0) + float((scores @ scores - chance) / lengths.mean() * len(features))
    return {name: value / len(bent) ** 2 for name, value in misfits.items()}


def _further_component(
    spans: tuple[Array, Array], sample: Block, residual: Array, rng: np.random.Generator
) -> dict[str, float]:
    """Found in four fifths of the rows and tested on the rest."""
    rest = sample._replace(y=residual)
    cut = 4 * len(residual) // 5
    pair = top_pair(rest.part(slice(cut)), rng)
    # The parts along the fitted components are only θ's own error.
    u, v = (own - span @ (own @ span) for own, span in zip(pair, spans, strict=True))
    slope, score = rest.part(slice(cut, None)).regress_on(u, v)
    return {"component": slope**2 * (u @ u) * (v @ v)} if stands_out(max(score, 0) ** 2, 1) else {}
