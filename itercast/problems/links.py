"""The link of an index model, and the squared error that it gives."""

import math
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from itercast.compiled import inner, kernel
from itercast.compiled.loops import dot, scale
from itercast.problems.outputs import ERF, IDENTITY, RELU, SQUARE, TANH, add_link
from itercast.support.checks import Array

_CODES = {"identity": IDENTITY, "square": SQUARE, "erf": ERF, "tanh": TANH, "relu": RELU}
_DEGREES = {"identity": 1, "square": 2}
_ORDER = 24  # of the Hermite series, for a link that is not a polynomial
_MOST_DEGREE = 12
_FINEST = 4  # each level of detail doubles the nodes, and has four times the order
_ACCURACY = 2e-3  # of a squared error, from one level to the next
_NORMS = 1.1 * 2 ** np.arange(-12, 10, 0.5)  # none is 1, where rounding would then decide a level


class Series(NamedTuple):
    nodes: Array  # symmetric about 0
    weights: Array  # (order, node): they give each normalised Hermite coefficient
    has_kinks: bool
    reach: float  # the largest norm that it resolves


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
        u = np.linspace(-9, 9, 360 * 2 ** self.detail(1.0))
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
        if self._reach == math.inf:
            return self._errors_at(0, columns, truths).reshape(coordinates.shape[:-2])
        norms = np.sqrt(np.vecdot(columns, columns))
        least = self.detail(norms[:, :truths].max())
        levels = np.clip(self._levels(norms.max(axis=1)), least, min(least + 2, _FINEST))
        errors = np.empty(len(columns))
        for level in np.unique(levels):
            errors[levels == level] = self._errors_at(level, columns[levels == level], truths)
        return errors.reshape(coordinates.shape[:-2])

    def detail(self, norm: float) -> int:
        """How many times a rule's nodes must double to resolve the link, on a projection of this size."""
        level = int(self._levels(norm))
        if level > _FINEST:
            raise ValueError(f"the link {self.name} is too steep, or turns too often, for a truth of size {norm:.3g}")
        return level

    def _levels(self, norms: Any) -> Array:
        return np.ceil(np.log2(np.fmax(norms / self._reach, 1)).clip(max=_FINEST + 1)).astype(int)  # type: ignore[no-any-return]

    @cached_property
    def _reach(self) -> float:
        """The largest norm at which the coarsest series is as good as a far finer one."""
        if self.degree or self.name == "relu":
            return math.inf
        pairs = np.array([[[1, 0], [0.98, 0.2]], [[1, 0], [0.6, 0.8]]])
        columns = np.multiply.outer(_NORMS, pairs).reshape(-1, 2, 2)
        coarse, fine = (self._errors_at(level, columns, 1, math.inf).reshape(-1, 2) for level in (0, 2))
        usual = fine[np.searchsorted(_NORMS, 1)]
        allowed = (5 if self.has_kinks else 1) * _ACCURACY * np.maximum(fine, usual) + 1e-24
        holds = (np.abs(coarse - fine) <= allowed).all(axis=1)
        return math.inf if holds.all() else float(_NORMS[np.argmin(holds)] / math.sqrt(2))

    def _errors_at(self, level: int, columns: Array, truths: int, reach: float | None = None) -> Array:
        nodes, weights = _series(self.degree, self.has_kinks, int(level))
        series = Series(nodes, weights, self.has_kinks, 2.0**level * self._reach if reach is None else reach)
        errors = np.empty(len(columns))
        work = np.full((columns.shape[1], len(weights) + 3), np.nan), np.empty((3, len(nodes)))
        _sq_errors(self.code, columns, truths, series, work, errors)
        return errors

    def description(self, whole: bool) -> str:
        return self.name

    def __repr__(self) -> str:
        return repr(self.name)

    def __str__(self) -> str:
        return self.name


@cache
def _series(degree: int | None, has_kinks: bool, level: int) -> tuple[Array, Array]:
    if degree:
        nodes, weights = hermegauss(degree + 1)
    else:
        nodes = np.linspace(-7.7, 7.7, 44 * 2**level + (196 if has_kinks else 0))
        weights = np.exp(-(nodes**2) / 2)
    rows = [np.zeros(len(nodes)), weights / weights.sum()]
    for n in range(
        degree or _ORDER * (4**level + (1 if has_kinks else 0))
    ):  # normalised as it goes, since n! would overflow
        rows.append((nodes * rows[-1] - math.sqrt(n) * rows[-2]) / math.sqrt(n + 1))
    return nodes, np.array(rows[1:])


@kernel
def _apply(link: int, u: Array, values: Array, slopes: Array) -> None:
    add_link(link, u, values, slopes)


@kernel
def _sq_errors(link: int, columns: Array, truths: int, series: Series, work: Any, out: Array) -> None:
    """A row of `coefficients` holds a unit's series, its tails of even and of odd order, and its norm."""
    coefficients, scratch = work
    size = columns.shape[1]
    terms = len(series.weights) + 2
    for i in range(len(columns)):
        error = 0.0
        for a in range(size):
            norm = math.sqrt(dot(columns[i, a], columns[i, a], size))
            known = coefficients[a, terms]
            if link == RELU and 1e-100 < known < 1e100:  # its series is proportional to the norm
                scale(norm / known, coefficients[a])
            elif not abs(norm - known) <= 5e-16 * norm:  # the truth's is known already
                _expand(link, norm, series, scratch, coefficients[a])
            sign = -1.0 if a < truths else 1.0
            error += (size - 2 * truths) * sign * dot(coefficients[a], coefficients[a], terms)
            for b in range(a):
                distance = _distance(columns[i, a], columns[i, b], coefficients[a], coefficients[b], terms - 2)
                error += distance if b < truths <= a else -distance
        out[i] = 0.0 if error < 0 else error


@inner
def _expand(link: int, norm: float, series: Series, scratch: Array, out: Array) -> None:
    """A kink's series falls as n^−1.25. One term of three times the last order keeps the slope that its tail holds.

    Past the series' reach, which only an iterate far longer than the truth can be, that term keeps the tail's size.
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
        tail = 0.0
        if norm > series.reach:
            tail = _mean_square(values, 1 - 2 * parity, series)
            for n in range(parity, terms, 2):
                tail -= out[n] ** 2
        elif series.has_kinks:
            left = norm**2 * _mean_square(slopes, 2 * parity - 1, series)
            for n in range(parity, terms, 2):
                left -= n * out[n] ** 2
            tail = left / (3 * (terms - 1)) if left > 1e-4 * norm**2 else 0.0
        out[terms + parity] = math.sqrt(tail) if tail > 0 else 0.0
    out[terms + 2] = norm


@inner
def _mean_square(values: Array, sign: int, series: Series) -> float:
    """Of the even part, or for a sign of −1 of the odd part."""
    total = 0.0
    for j in range(len(values)):
        total += series.weights[0, j] * ((values[j] + sign * values[len(values) - 1 - j]) / 2) ** 2
    return total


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
            total += (c[n] - other) ** 2 - 2 * c[n] * other * math.expm1(3 * (terms - 1) * math.log1p(-min(gap, 0.999)))
    return total
