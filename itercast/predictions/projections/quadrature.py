"""Quadrature rules for a mean over the standard normals that a sample's projections are made from.

On each side, the first k normals fix the iterate's projections, and the other k★ fix the rest of the truth's. Each
problem has a sequence of ever finer rules, so a prediction can check its own error by comparing two of them. The points
are fixed, which makes predictions repeatable and smooth.
"""

import math
from functools import lru_cache, reduce
from typing import Literal, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from itercast.model.losses import SQUARED
from itercast.problems.gaussian import GaussianProblem
from itercast.support.checks import Array

_MOST_NUMBERS = 2**22  # A rule's points hold at most so many coordinates in all.
_LARGEST_GRID = 50_000  # If a product rule has more points than this at its second level, Sobol's points replace it.
_FEWEST_SOBOL_POINTS = 1024
_LEVELS = 6


class Rule(NamedTuple):
    """Points and weights whose weighted sum stands for the mean."""

    normals: Array  # Its axes are the side, the normal and the point.
    weights: Array


class Axis(NamedTuple):
    """A rule for one normal or, if it is a simplex, for `nodes − 1` normals together."""

    kind: Literal["gauss", "even", "sinh", "simplex"]
    nodes: int


class Quadrature:
    """The sequence of rules for one problem and method. Each level has about four times the points of the last."""

    def __init__(self, problem: GaussianProblem, is_proximal: bool, truth_norm: float) -> None:
        self._truths, self._width = problem.widths
        self._sides = len(problem.spectra)
        self._normals = (self._truths + self._width) * self._sides
        self._is_symmetric = problem.is_even or problem.is_odd
        self._degree = problem.degree if problem.loss_function == SQUARED else None
        self._has_kinks = problem.has_kinks or problem.loss_function.name == "absolute"
        self._refinement = 2 ** problem.detail(truth_norm)
        is_damped = is_proximal and (self._degree or 0) * self._sides > 1  # Then 1/(1 + γ) is not a constant.
        self._is_polynomial = self._degree is not None and not is_damped
        is_rough = self._has_kinks or self._refinement > 1
        self._uses_grid = self._normals == 2 or (not is_rough and self._grid_size(1) <= _LARGEST_GRID)

    @property
    def is_exact(self) -> bool:
        """Whether the first rule gives every mean exactly."""
        return self._is_polynomial and self._uses_grid

    @property
    def levels(self) -> int:
        """The number of rules in the sequence."""
        if self.is_exact:
            return 1
        return max(sum(self.size(level) * self._normals <= _MOST_NUMBERS for level in range(_LEVELS)), 2)

    def size(self, level: int) -> float:
        """Return about how many points the rule of this level has."""
        return self._grid_size(level) if self._uses_grid else self._sobol_size(level)

    def rule(self, level: int) -> Rule:
        """Return the rule of this level, which counts from 0."""
        if self._uses_grid:
            return _product_rule(self._axes(level), self._sides, self._is_symmetric)
        return _sobol_rule(self._normals, self._sides, self._sobol_size(level), self._is_symmetric)

    def _sobol_size(self, level: int) -> int:
        return int(_FEWEST_SOBOL_POINTS * 4**level)

    def _grid_size(self, level: int) -> float:
        """Return about how many points the product rule of this level has, once it is folded."""
        size = math.prod(float(axis.nodes) for axis in self._axes(level))
        return size / 2**self._sides if self._is_symmetric else size

    def _axes(self, level: int) -> tuple[Axis, ...]:
        """Return the rules for the normals of one side after another."""
        if self._degree is None and self._truths + self._width > 2:
            for_iterate = Axis("even", 2 * round(6 * 1.37**level))
            return (for_iterate,) * self._width + (Axis("gauss", round(4 * 1.5**level)),) * self._truths
        return (*[self._iterate_axis(level)] * self._width, *self._truth_axes(level)) * self._sides

    def _iterate_axis(self, level: int) -> Axis:
        """Return the rule for a normal that the iterate's projections depend on."""
        if self._degree and self._is_polynomial:
            return Axis("gauss", 2 * self._degree + self._sides - 1)
        if self._degree and self._width > 1:
            return Axis("gauss", round((2 * self._degree + self._sides) * 1.5**level))
        return Axis("sinh", (26 if self._has_kinks else 16) * self._refinement * 2**level)

    def _truth_axes(self, level: int) -> list[Axis]:
        """Return the rules for the normals that only the truth's projections depend on."""
        if self._degree == 1:  # The means are then quadratic in these normals.
            return [Axis("simplex", self._truths + 1)]
        if self._degree:
            return [Axis("gauss", self._degree + 1)] * self._truths
        return [Axis("even", (32 if self._has_kinks else 12) * self._refinement * 2**level)]


@lru_cache(16)
def _product_rule(axes: tuple[Axis, ...], sides: int, is_symmetric: bool) -> Rule:
    """Return the product of these rules. Unless it must be exact for polynomials, it is cut down to a ball."""
    nodes, axis_weights = zip(*map(_axis_rule, axes), strict=True)
    places = np.indices([axis.nodes for axis in axes], np.int16).reshape(len(axes), -1)
    normals = np.vstack([each[:, place] for each, place in zip(nodes, places, strict=True)])
    weights = reduce(np.multiply.outer, axis_weights).ravel()
    if any(axis.kind == "even" for axis in axes):
        inside = np.linalg.norm(normals, axis=0) < nodes[0].max() + 0.5
        normals, weights = normals[:, inside], weights[inside]
    rule = _whitened(normals, weights, sides)
    return _folded(rule) if is_symmetric else rule


def _axis_rule(axis: Axis) -> tuple[Array, Array]:
    """Return an axis's nodes, with a row for each normal, and their weights.

    The trapezoid rules have no node at 0, where links have kinks. The "sinh" rule crowds its nodes near 0, where the
    factor 1/(1 + γ) of a prox-linear step changes most quickly.
    """
    if axis.kind == "simplex":
        centred_basis = np.linalg.qr(np.eye(axis.nodes)[:, 1:] - 1 / axis.nodes).Q
        return math.sqrt(axis.nodes) * centred_basis.T, np.full(axis.nodes, 1 / axis.nodes)
    if axis.kind == "gauss":
        nodes, weights = hermegauss(axis.nodes)
    elif axis.kind == "even":
        nodes = np.linspace(-1, 1, axis.nodes) * min(3.3 + axis.nodes / 10, 7.0)
        weights = np.exp(-(nodes**2) / 2)
    else:
        places = np.linspace(-1, 1, axis.nodes) * math.asinh(min(4 + axis.nodes / 10, 7.5) / 0.7)
        nodes = 0.7 * np.sinh(places)
        weights = np.exp(-(nodes**2) / 2) * np.cosh(places)
    return nodes[None], weights / weights.sum()


def _folded(rule: Rule) -> Rule:
    """Keep the half of each side's points whose first normal is positive, where a change of signs changes no mean."""
    weights = rule.weights * np.prod(1 + np.sign(rule.normals[:, 0].round(9)), axis=0)
    return Rule(np.ascontiguousarray(rule.normals[..., weights > 0]), weights[weights > 0] / weights.sum())


@lru_cache(8)
def _sobol_rule(size: int, sides: int, count: int, is_symmetric: bool) -> Rule:
    """Return scrambled Sobol points. Unless the means are symmetric anyway, they come in mirrored pairs."""
    from scipy.special import ndtri  # These are slow to import.
    from scipy.stats.qmc import Sobol

    normals = ndtri(Sobol(size, bits=52, rng=count).random(count if is_symmetric else count // 2)).T
    return _whitened(normals if is_symmetric else np.hstack([normals, -normals]), np.ones(count), sides)


def _whitened(normals: Array, weights: Array, sides: int) -> Rule:
    """Return the rule with its points adjusted so that their second moments are exactly right."""
    weights = weights / weights.sum()
    white = np.linalg.solve(np.linalg.cholesky((normals * weights) @ normals.T), normals)
    return Rule(np.ascontiguousarray(white).reshape(sides, -1, len(weights)), weights)
