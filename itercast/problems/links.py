"""The link of an index model, and the squared error that it gives."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss, hermevander

from itercast.compiled import inner, kernel
from itercast.compiled.loops import dot, scale
from itercast.problems.outputs import ERF, IDENTITY, RELU, SQUARE, TANH, add_link
from itercast.support.checks import Array

_CODES = {"identity": IDENTITY, "square": SQUARE, "erf": ERF, "tanh": TANH, "relu": RELU}
_DEGREES = {"identity": 1, "square": 2}
_ORDER = 24  # of the Hermite series, for a link that is not a polynomial
_MOST_DEGREE = 12


class Link:
    """By its name, or as a formula."""

    def __init__(self, given: Any) -> None:
        self.expression: Any = None
        if isinstance(given, str) and given.lower() in _CODES:
            self.name = given.lower()
            self.degree = _DEGREES.get(self.name)
            self.has_kinks = self.name == "relu"
            return
        from itercast.problems import formulas  # SymPy is slow to import

        self.expression = formulas.expression_of(given)
        self.name = str(self.expression)
        self.has_kinks = formulas.has_kinks(self.expression)
        self.degree = formulas.degree_of(self.expression)
        if self.degree and self.degree > _MOST_DEGREE:
            raise ValueError(f"the link {self.name} has a degree over {_MOST_DEGREE}")
        values, slopes = self.apply(np.linspace(-12, 12, 4801) + 1e-9)
        has_jump = np.abs(np.diff(values[::2])).max() > 0.02 * np.abs(slopes[1::2]).max()
        if has_jump or not np.abs([values, slopes]).max() < 1e30:
            raise ValueError(f"the link {self.name} must be continuous, and of a moderate size, from −12 to 12")

    @property
    def code(self) -> int:
        """As `Output.link`. It holds for this process alone."""
        if self.expression is None:
            return _CODES[self.name]
        from itercast.problems.formulas import compiled_link

        return int(compiled_link(self.expression).address)

    def apply(self, u: Array) -> tuple[Array, Array]:
        """The values and the derivatives."""
        values = np.zeros(u.shape)
        slopes = np.empty(u.shape)
        _apply(self.code, np.ascontiguousarray(u, float).ravel(), values.ravel(), slopes.ravel())
        return values, slopes

    def mean(self, function: Any) -> float:
        """Of `function(u, value, slope)`, for a standard normal u."""
        u = np.linspace(-9, 9, 360)
        return float(np.average(function(u, *self.apply(u)), weights=np.exp(-(u**2) / 2)))

    def has_parity(self, sign: int) -> bool:
        u = np.linspace(0.01, 12, 300)
        return bool(np.allclose(self.apply(u)[0], sign * self.apply(-u)[0], rtol=1e-9, atol=1e-12))

    def sq_errors(self, coordinates: Array, truths: int) -> Array:
        """E(Σ link(uₐ) − Σ link(u★ₐ))², where the projections are these columns' products with a normal vector.

        It is a sum over Hermite polynomials. For one unit it stays right down to 10⁻³⁰, and for more to 10⁻¹⁵.
        """
        size = coordinates.shape[-1]
        columns = np.ascontiguousarray(coordinates.mT).reshape(-1, size, size)
        nodes, series = self._series
        errors = np.empty(len(columns))
        work = np.full((size, len(series) + 3), np.nan), np.empty((3, len(nodes)))
        _sq_errors(self.code, columns, truths, nodes, series, self.has_kinks, work, errors)
        return errors.reshape(coordinates.shape[:-2])

    @cached_property
    def _series(self) -> tuple[Array, Array]:
        """Symmetric nodes, and the weights on them that give each normalised Hermite coefficient."""
        if self.degree:
            nodes, weights = hermegauss(self.degree + 1)
        else:
            nodes = np.linspace(-7.7, 7.7, 240 if self.has_kinks else 44)
            weights = np.exp(-(nodes**2) / 2)
        order = self.degree or _ORDER
        norms = np.sqrt([float(math.factorial(n)) for n in range(order + 1)])
        return nodes, np.ascontiguousarray((hermevander(nodes, order) / norms).T * weights / weights.sum())

    def description(self, whole: bool) -> str:
        return self.name

    def __repr__(self) -> str:
        return repr(self.name)

    def __str__(self) -> str:
        return self.name


@kernel
def _apply(link: int, u: Array, values: Array, slopes: Array) -> None:
    add_link(link, u, values, slopes, True)


@kernel
def _sq_errors(
    link: int, columns: Array, truths: int, nodes: Array, series: Array, has_kinks: bool, work: Any, out: Array
) -> None:
    """A row of `coefficients` holds a unit's series, its tails of even and of odd order, and its norm."""
    coefficients, scratch = work
    size = columns.shape[1]
    terms = len(series) + 2
    for i in range(len(columns)):
        error = 0.0
        for a in range(size):
            norm = math.sqrt(dot(columns[i, a], columns[i, a], size))
            known = coefficients[a, terms]
            if link == RELU and 1e-100 < known < 1e100:  # its series is proportional to the norm
                scale(norm / known, coefficients[a])
            elif not abs(norm - known) <= 5e-16 * norm:  # the truth's is known already
                _expand(link, norm, nodes, series, has_kinks, scratch, coefficients[a])
            sign = -1.0 if a < truths else 1.0
            error += (size - 2 * truths) * sign * dot(coefficients[a], coefficients[a], terms)
            for b in range(a):
                distance = _distance(columns[i, a], columns[i, b], coefficients[a], coefficients[b], len(series))
                error += distance if b < truths <= a else -distance
        out[i] = 0.0 if error < 0 else error


@inner
def _expand(link: int, norm: float, nodes: Array, series: Array, has_kinks: bool, scratch: Array, out: Array) -> None:
    """A kink's series falls as n^−1.25. One term of three times the last order keeps the slope that its tail holds."""
    u, values, slopes = scratch[0], scratch[1], scratch[2]
    count = len(nodes)
    terms = len(series)
    for j in range(count):
        u[j] = norm * nodes[j]
        values[j] = 0.0
    add_link(link, u, values, slopes, has_kinks)
    for n in range(terms):
        out[n] = dot(series[n], values, count)
    for parity in range(2):
        left = 0.0
        for j in range(count if has_kinks else 0):
            left += series[0, j] * (norm * (slopes[j] + (2 * parity - 1) * slopes[count - 1 - j]) / 2) ** 2
        for n in range(parity, terms, 2):
            left -= n * out[n] ** 2
        out[terms + parity] = math.sqrt(left / (3 * _ORDER)) if left > 1e-4 * norm**2 else 0.0
    out[terms + 2] = norm


@inner
def _distance(x: Array, y: Array, c: Array, e: Array, terms: int) -> float:
    """E(link(u) − link(v))² = Σ (cₙ − eₙ)² + 2cₙeₙ(1 − ρⁿ). 1 − ρ comes from the vectors, so it cannot cancel."""
    flip = -1.0 if dot(x, y, len(x)) < 0 else 1.0
    gap = 0.0
    for j in range(len(x)):
        gap += (x[j] / (c[terms + 2] + 1e-300) - flip * y[j] / (e[terms + 2] + 1e-300)) ** 2 / 2
    total = lost = 0.0
    sign = 1.0
    for n in range(terms):
        total += (c[n] - sign * e[n]) ** 2 + 2 * c[n] * sign * e[n] * lost
        lost += gap * (1 - lost)
        sign *= flip
    for n in range(terms, terms + 2):
        if c[n] or e[n]:
            other = e[n] if n == terms else flip * e[n]
            total += (c[n] - other) ** 2 - 2 * c[n] * other * math.expm1(3 * _ORDER * math.log1p(-min(gap, 0.999)))
    return total
