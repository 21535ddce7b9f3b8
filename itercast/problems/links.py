"""The link of an index model, which is the function that each unit applies to its projection."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from itercast.compiled import kernel
from itercast.problems.formulas import formula_from, text_of
from itercast.problems.hermite import Series, hermite_rule, squared_errors
from itercast.problems.outputs import ERF, IDENTITY, RELU, SQUARE, TANH, add_link
from itercast.support.checks import Array

_CODES = {"identity": IDENTITY, "square": SQUARE, "erf": ERF, "tanh": TANH, "relu": RELU}
_DEGREES = {"identity": 1, "square": 2}
_MOST_DEGREE = 12
_FINEST_LEVEL = 4
_ACCURACY = 2e-3  # A Hermite series must give a squared error to within this share of it.
_TRIAL_NORMS = 1.1 * 2 ** np.arange(-12, 10, 0.5)  # None of these is 1, where rounding would then decide a level.


class ScaledErf(NamedTuple):
    """The link height·erf(steepness·u)."""

    height: float
    steepness: float


class Link:
    """A built-in link, given by its name, or a formula in one symbol, given as text or as a SymPy expression."""

    def __init__(self, given: object) -> None:
        text = text_of(given)
        self.name = text.lower() if text.lower() in _CODES else text
        if self.name in _CODES:
            self.degree = _DEGREES.get(self.name)
            self.has_kinks = self.name == "relu"
        else:
            self.degree, self.has_kinks, _ = formula_from(self.name)
            self._check_formula()

    @property
    def code(self) -> int:
        """The number by which kernels know this link. For a formula it is an address, valid in this process alone."""
        return _CODES[self.name] if self.name in _CODES else formula_from(self.name).compiled.address

    def apply(self, u: Array) -> tuple[Array, Array]:
        """Return the link's values and its derivatives at u."""
        values = np.zeros(u.shape)
        slopes = np.empty(u.shape)
        _apply(self.code, np.ascontiguousarray(u, float).ravel(), values.ravel(), slopes.ravel())
        return values, slopes

    def mean(self, function: Callable[[Array, Array, Array], Array]) -> float:
        """Return the mean of `function(u, value, slope)` over a standard normal u."""
        u = np.linspace(-9, 9, 360 * 2 ** self.detail(1.0))
        return float(np.average(function(u, *self.apply(u)), weights=np.exp(-(u**2) / 2)))

    def has_parity(self, sign: int) -> bool:
        """Return whether the link is even, for a sign of 1, or odd, for a sign of −1."""
        u = np.linspace(0.01, 12, 300)
        return bool(np.allclose(self.apply(u)[0], sign * self.apply(-u)[0], rtol=1e-9, atol=0))

    @cached_property
    def as_erf(self) -> ScaledErf | None:
        """The link as a scaled error function, if it is one, however its formula is written."""
        u = np.r_[0, np.geomspace(1e-3, 1e6, 200)]
        values, slopes = self.apply(u)
        height = float(values[-1])
        if not (0 < abs(height) < math.inf and self.has_parity(-1)):
            return None
        steepness = float(slopes[0]) * math.sqrt(math.pi) / 2 / height
        matches = np.allclose(values / height, [math.erf(steepness * x) for x in u], rtol=0, atol=1e-12)
        return ScaledErf(height, steepness) if matches else None

    def sq_errors(self, coordinates: Array, truths: int) -> Array:
        """Return E(Σ link(uₐ) − Σ link(u★ₐ))², where u★ and u are these columns' products with a normal vector.

        The first `truths` columns are the truth's. The result is right down to 10⁻³⁰ for one unit, and 10⁻¹⁵ for more.
        """
        size = coordinates.shape[-1]
        vectors = np.ascontiguousarray(coordinates.mT).reshape(-1, size, size)
        if self._resolved_norm == math.inf:
            return self._errors_at(0, vectors, truths, math.inf).reshape(coordinates.shape[:-2])
        norms = np.sqrt(np.vecdot(vectors, vectors))
        least = self.detail(norms[:, :truths].max())
        levels = np.clip(self._levels(norms.max(axis=1)), least, min(least + 2, _FINEST_LEVEL))
        errors = np.empty(len(vectors))
        for level in np.unique(levels).tolist():
            chosen = levels == level
            errors[chosen] = self._errors_at(level, vectors[chosen], truths, 2.0**level * self._resolved_norm)
        return errors.reshape(coordinates.shape[:-2])

    def detail(self, norm: float) -> int:
        """Return how often a quadrature rule's nodes must double to resolve the link on a projection of this size."""
        level = int(self._levels(np.array(norm)))
        if level > _FINEST_LEVEL:
            raise ValueError(f"the link {self.name} is too steep, or turns too often, for a truth of size {norm:.3g}")
        return level

    def description(self, whole: bool) -> str:
        """Return the text under which files store this link."""
        return self.name

    def _check_formula(self) -> None:
        """Raise ValueError unless the link is continuous, with values and slopes of a moderate size."""
        if self.degree and self.degree > _MOST_DEGREE:
            raise ValueError(f"the link {self.name} has a degree over {_MOST_DEGREE}")
        values, slopes = self.apply(np.linspace(-12, 12, 4801) + 1e-9)
        steepest = np.abs(slopes[1::2]).max()  # This leaves out the points next to the whole numbers.
        is_moderate = np.abs([values, slopes]).max() < 1e30
        if not is_moderate or np.abs(np.diff(values[::2])).max() > 0.02 * steepest + 1e-15 * np.abs(values).max():
            raise ValueError(f"the link {self.name} must be continuous, and of a moderate size, from −12 to 12")
        if np.abs(slopes).max() > 100 * steepest:
            raise ValueError(f"the link {self.name} must have a finite slope everywhere")
        if np.ptp(values) < 1e-30 + 1e-12 * np.abs(values).max():
            raise ValueError(f"the link {self.name} is constant, or nearly so, and leaves nothing to learn")

    def _levels(self, norms: Array) -> Array:
        """Return the level of the Hermite series that resolves the link at each of these norms."""
        doublings = np.log2(np.fmax(norms / self._resolved_norm, 1))
        return np.asarray(np.ceil(doublings.clip(max=_FINEST_LEVEL + 1)), int)

    @cached_property
    def _resolved_norm(self) -> float:
        """The largest norm at which the coarsest Hermite series is as good as a far finer one."""
        if self.degree or self.name == "relu":
            return math.inf
        pairs = np.array([[[1, 0], [0.98, 0.2]], [[1, 0], [0.6, 0.8]]])
        vectors = np.multiply.outer(_TRIAL_NORMS, pairs).reshape(-1, 2, 2)
        coarse, fine = (self._errors_at(level, vectors, 1, math.inf).reshape(-1, 2) for level in (0, 2))
        at_unit_norm = fine[np.searchsorted(_TRIAL_NORMS, 1)]
        allowed = (5 if self.has_kinks else 1) * _ACCURACY * np.maximum(fine, at_unit_norm) + 1e-24
        with np.errstate(invalid="ignore"):  # A link such as exp overflows at the larger norms.
            agree = (np.abs(coarse - fine) <= allowed).all(axis=1)
        return math.inf if agree.all() else float(_TRIAL_NORMS[np.argmin(agree)] / math.sqrt(2))

    def _errors_at(self, level: int, vectors: Array, truths: int, largest_norm: float) -> Array:
        """Return the squared errors by the Hermite series of this level."""
        series = Series(*hermite_rule(self.degree, self.has_kinks, level), self.has_kinks, largest_norm)
        return squared_errors(self.code, vectors, truths, series)

    def __repr__(self) -> str:
        return repr(self.name)

    def __str__(self) -> str:
        return self.name


@kernel
def _apply(link: int, u: Array, values: Array, slopes: Array) -> None:
    """Call `add_link` from Python."""
    add_link(link, u, values, slopes)
