"""The mean squared difference between two sums of units, from the link's expansion in Hermite polynomials.

If u and v are normal with correlation ρ, and link(u) and link(v) have the normalised Hermite coefficients cₙ and eₙ,
then E[link(u)·link(v)] = Σ cₙeₙρⁿ. So a mean over any number of units needs only one-dimensional integrals.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from itercast.compiled import inner, kernel
from itercast.compiled.loops import dot, scale
from itercast.problems.outputs import RELU, add_link
from itercast.support.checks import Array

_ORDER = 24  # The coarsest series of a link that is not a polynomial has so many terms.


class Series(NamedTuple):
    """A quadrature rule for the Hermite coefficients of a link."""

    nodes: Array  # These are symmetric about 0.
    weights: Array  # Row n gives coefficient n from the link's values at the nodes.
    has_kinks: bool
    largest_norm: float  # The series resolves the link on projections up to this standard deviation.


@cache
def hermite_rule(degree: int | None, has_kinks: bool, level: int) -> tuple[Array, Array]:
    """Return the nodes and the weights of a `Series`. Each level has twice the nodes and four times the terms."""
    if degree:
        nodes, weights = hermegauss(degree + 1)
    else:
        nodes = np.linspace(-7.7, 7.7, 44 * 2**level + (196 if has_kinks else 0))
        weights = np.exp(-(nodes**2) / 2)
    order = degree or _ORDER * (4**level + (1 if has_kinks else 0))
    rows = [np.zeros(len(nodes)), weights / weights.sum()]
    for n in range(order):  # The polynomials are normalised at each step, since n! would overflow.
        rows.append((nodes * rows[-1] - math.sqrt(n) * rows[-2]) / math.sqrt(n + 1))
    return nodes, np.array(rows[1:])


def squared_errors(link: int, vectors: Array, truths: int, series: Series) -> Array:
    """Return E(Σ link(uₐ) − Σ link(u★ₐ))² for each set of weight vectors. The first `truths` of a set are true."""
    errors = np.empty(len(vectors))
    expansions = np.full((vectors.shape[1], len(series.weights) + 3), np.nan)
    _fill_errors(link, vectors, truths, series, expansions, np.empty((3, len(series.nodes))), errors)
    return errors


@kernel
def _fill_errors(
    link: int, vectors: Array, truths: int, series: Series, expansions: Array, scratch: Array, out: Array
) -> None:
    """Fill in the squared errors, from the distances between pairs of units, which keep their digits when small.

    A row of `expansions` holds a unit's Hermite coefficients, its two terms for the rest of the series, and its norm.
    """
    units = vectors.shape[1]
    terms = len(series.weights) + 2
    for i in range(len(vectors)):
        error = 0.0
        for a in range(units):
            norm = math.sqrt(dot(vectors[i, a], vectors[i, a], units))
            last_norm = expansions[a, terms]
            if link == RELU and 1e-100 < last_norm < 1e100:  # The coefficients of relu are proportional to the norm.
                scale(norm / last_norm, expansions[a])
            elif not abs(norm - last_norm) <= 5e-16 * norm:  # The norm of a true unit never changes.
                _expand(link, norm, series, scratch, expansions[a])
            sign = -1.0 if a < truths else 1.0
            error += (units - 2 * truths) * sign * dot(expansions[a], expansions[a], terms)
            for b in range(a):
                distance = _squared_distance(vectors[i, a], vectors[i, b], expansions[a], expansions[b], terms - 2)
                error += distance if b < truths <= a else -distance
        out[i] = 0.0 if error < 0 else error


@inner
def _expand(link: int, norm: float, series: Series, scratch: Array, out: Array) -> None:
    """Fill `out` with the Hermite coefficients of g ↦ link(norm·g), then two terms for the rest, and then the norm.

    The even and the odd part of the rest are each stood for by one term of three times the last order. For a link with
    kinks, whose coefficients fall slowly, those terms keep the mean squared slope right. For an iterate that is too
    long for the series, they keep the mean square right.
    """
    u, values, slopes = scratch[0], scratch[1], scratch[2]
    count = len(u)
    terms = len(series.weights)
    for j in range(count):
        u[j] = norm * series.nodes[j]
        values[j] = 0.0
    add_link(link, u, values, slopes)
    for n in range(terms):
        out[n] = dot(series.weights[n], values, count)
    for parity in range(2):
        rest = 0.0
        if norm > series.largest_norm:
            rest = _mean_square(values, 1 - 2 * parity, series.weights[0])
            for n in range(parity, terms, 2):
                rest -= out[n] ** 2
        elif series.has_kinks:
            missing_slope = norm**2 * _mean_square(slopes, 2 * parity - 1, series.weights[0])
            for n in range(parity, terms, 2):
                missing_slope -= n * out[n] ** 2
            rest = missing_slope / (3 * (terms - 1)) if missing_slope > 1e-4 * norm**2 else 0.0
        out[terms + parity] = math.sqrt(rest) if rest > 0 else 0.0
    out[terms + 2] = norm


@inner
def _mean_square(values: Array, sign: int, weights: Array) -> float:
    """Return the mean square of a function's even part, or of its odd part if the sign is −1."""
    total = 0.0
    for j in range(len(values)):
        total += weights[j] * ((values[j] + sign * values[len(values) - 1 - j]) / 2) ** 2
    return total


@inner
def _squared_distance(x: Array, y: Array, c: Array, e: Array, terms: int) -> float:
    """Return E(link(u) − link(v))² for units with the weights x and y, and the expansions c and e.

    That is Σ (cₙ − eₙ)² + 2cₙeₙ(1 − ρⁿ). The gap 1 − |ρ| is computed from the two directions, so it cannot cancel.
    """
    flip = -1.0 if dot(x, y, len(x)) < 0 else 1.0
    gap = 0.0
    for j in range(len(x)):
        gap += (x[j] / (c[terms + 2] + 1e-300) - flip * y[j] / (e[terms + 2] + 1e-300)) ** 2 / 2
    total = 0.0
    decorrelation = 0.0  # This is 1 − |ρ|ⁿ.
    sign = 1.0
    for n in range(terms):
        total += (c[n] - sign * e[n]) ** 2 + 2 * c[n] * sign * e[n] * decorrelation
        decorrelation += gap * (1 - decorrelation)
        sign *= flip
    for n in range(terms, terms + 2):
        if c[n] or e[n]:
            other = e[n] if n == terms else flip * e[n]
            total += (c[n] - other) ** 2 - 2 * c[n] * other * math.expm1(3 * (terms - 1) * math.log1p(-min(gap, 0.999)))
    return total
