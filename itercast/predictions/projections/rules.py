"""Fixed points and weights for a mean over standard normals, so that predictions are repeatable and smooth.

In each view the first k normals fix the iterate's projections, and the other k★ the rest of the truth's.
"""

import math
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from itercast.problems.gaussian import GaussianProblem
from itercast.support.checks import Array

_MOST_POINTS = 40_000
_QUASI_RANDOM = 2**14
_COARSE = 16  # times fewer
_LIGHTEST = 1e-9  # of a point's weight, in a grid that is not exact for polynomials


class Rule(NamedTuple):
    points: Array  # (view, normal, point)
    weights: Array


class Line(NamedTuple):
    """A rule for one normal."""

    kind: str
    size: int


def rule_for(problem: GaussianProblem, is_proximal: bool, norm: float, is_coarse: bool = False) -> Rule:
    """For a truth whose projections have this size. A coarse one serves a search for a schedule."""
    (truths, width) = problem.widths
    views = len(problem.spectra)
    degree = problem.degree
    loss = problem.loss_function.name
    is_polynomial = degree is not None and loss == "squared"
    is_sharp = problem.has_kinks or loss == "absolute"
    finer = 2 ** problem.detail(norm)
    if (is_sharp or finer > 1) and truths + width > 2:  # a grid would have too few nodes on a side
        return _quasi_random((truths + width) * views, views, _QUASI_RANDOM // (_COARSE if is_coarse else 1))
    across = (
        Line("gauss", degree + 1) if degree and is_polynomial else Line("even", max(18 * finer, 80 if is_sharp else 0))
    )
    if degree and is_polynomial and not (is_proximal and degree * views > 1):
        along = Line("gauss", 2 * degree + views - 1)
    elif width == 1:
        along = Line("crowded", max(40 * finer, 64 if is_sharp else 0))
    else:
        along = Line("gauss", 12) if is_polynomial else across
    if is_coarse:
        along, across = (
            line if line.kind == "gauss" else Line(line.kind, max(line.size * 2 // 5, 12)) for line in (along, across)
        )
    lines = (*[along] * width, *[across] * truths) * views
    return _product(lines, views, _COARSE if is_coarse else 1, problem.is_even or problem.is_odd)


def _folded(rule: Rule) -> Rule:
    """Where turning a view's signs changes no mean, half its points will do."""
    weights = rule.weights * np.prod(1 + np.sign(rule.points[:, 0].round(9)), axis=0)
    return Rule(np.ascontiguousarray(rule.points[..., weights > 0]), weights[weights > 0] / weights.sum())


@cache
def _product(lines: tuple[Line, ...], views: int, thinning: int, is_symmetric: bool) -> Rule:
    """The finest grid that is small enough, or else quasi-random points."""
    while len(lines) > 2 and math.prod(line.size for line in lines) > _MOST_POINTS / thinning * (
        1 if lines[0].kind == "gauss" else 2
    ):
        finest = max(lines, key=lambda line: line.size)
        if finest.size <= (3 if finest.kind == "gauss" else 12):
            return _quasi_random(len(lines), views, _QUASI_RANDOM // thinning)
        coarser = Line(finest.kind, finest.size - (1 if finest.kind == "gauss" else 2))
        lines = tuple(coarser if line == finest else line for line in lines)
    nodes, weights = zip(*map(_line, lines), strict=True)
    points = np.array([axis.ravel() for axis in np.meshgrid(*nodes, indexing="ij")])
    products = reduce(np.multiply.outer, weights).ravel()
    is_exact = any(line.kind == "gauss" for line in lines)
    kept = products > (0 if is_exact else _LIGHTEST)
    rule = _rule(points[:, kept], products[kept], views)
    return _folded(rule) if is_symmetric else rule


def _line(line: Line) -> tuple[Array, Array]:
    """Trapezoids, which may crowd near 0 for the poles of 1/(1 + γ). No node is at 0, where links have kinks."""
    if line.kind == "gauss":
        nodes, weights = hermegauss(line.size)
    elif line.kind == "even":
        reach = min(3.3 + line.size / 10, 5.8)
        nodes = np.linspace(-reach, reach, line.size + line.size % 2)
        weights = np.exp(-(nodes**2) / 2)
    else:
        places = np.linspace(-1, 1, line.size + line.size % 2) * math.asinh(min(4 + line.size / 10, 7.5) / 0.7)
        nodes = 0.7 * np.sinh(places)
        weights = np.exp(-(nodes**2) / 2) * np.cosh(places)
    return nodes, weights / weights.sum()


@cache
def _quasi_random(size: int, views: int, count: int) -> Rule:
    from scipy.special import ndtri  # slow to import
    from scipy.stats.qmc import Sobol

    half = ndtri(Sobol(size, rng=0).random(count // 2)).T
    return _rule(np.hstack([half, -half]), np.ones(count), views)


def _rule(points: Array, weights: Array, views: int) -> Rule:
    """With exactly the right second moments."""
    weights = weights / weights.sum()
    white = np.linalg.solve(np.linalg.cholesky((points * weights) @ points.T), points)
    return Rule(np.ascontiguousarray(white).reshape(views, -1, len(weights)), weights)
