"""The state of the general recursion, and what one step does to it. docs/mathematics.md has the formulas.

On each side, the iterate's projections are u = Mᵀu★ + δ. The state is M and, for each group of eigenvalues, what it
adds to the covariance of z = (u★, δ, velocity). δ is kept uncorrelated with u★, so that a tiny error never cancels.
"""

import math
from typing import NamedTuple

from itercast.algorithms.transforms import with_momentum, with_weight_decay
from itercast.compiled import expanded, inner
from itercast.compiled.loops import cholesky, solve_factored, square_root
from itercast.compiled.matrices import add_outer_product, add_product, set_diagonal, set_multiple
from itercast.support.checks import Array

# A batch enters a step through three k-row matrices on each side. With φ the gradient of the output in u, v the
# negative gradient of the loss in the output, and ξ the standard normals that z is made from, they are:
HESSIAN = 0  # V = E[φφᵀℓ″], where ℓ″ is damped by the sample's own effect on the step.
DRIFT = 1  # b = E[φvξᵀ], so that the mean negative gradient is B = b·whitening as a function of z.
NOISE = 2  # Z = E[φφᵀv²].

WIDE_ROWS, SQUARE_ROWS = 6, 3  # `Scratch` holds so many matrices of each shape.
_NEGLIGIBLE = 1e-13  # A pivot below this share of its diagonal entry is rounding error.


class OrderParameters(NamedTuple):
    """The state. Each array's first axis is the side, and a side with fewer groups is filled up with empty ones."""

    eigenvalues: Array  # Each group has one.
    counts: Array  # So many directions in each group gather noise.
    coefficients: Array  # This is M, which is k★ × k.
    covariances: Array  # These are the groups' shares of the covariance of z,
    totals: Array  # and this is their sum.
    whitening: Array  # This matrix takes z to the standard normals ξ.


class Step(NamedTuple):
    """The method's settings in one step."""

    ridge: float  # This is λ for SGD, and λ + weight_decay for prox-linear.
    m: float
    momentum: float
    weight_decay: float


class Scratch(NamedTuple):
    """Room for intermediate results. Every matrix has as many columns as z has entries."""

    wide: Array  # These matrices have k rows.
    square: Array


@inner
def fill_totals(covariances: Array, total: Array) -> None:
    """Sum one side's covariances over the groups."""
    for i in range(len(total)):
        for j in range(len(total)):
            entry = 0.0
            for group in range(len(covariances)):
                entry += covariances[group, i, j]
            total[i, j] = entry


@inner
def factorise(coefficients: Array, total: Array, factor: Array, whitening: Array) -> None:
    """Write one side's projections as (u★, u) = factor·ξ, with ξ = whitening·z standard normal.

    The normals are rotated so that u depends on the first k alone, which a quadrature rule can then resolve finely.
    """
    truths, width = coefficients.shape
    size = truths + width
    set_multiple(1.0, total, factor)
    square_root(factor, size, _NEGLIGIBLE)
    for i in range(size):
        for j in range(size):
            entry = 1.0 if i == j else 0.0
            for k in range(i):
                entry -= factor[i, k] * whitening[k, j]
            whitening[i, j] = entry / factor[i, i] if factor[i, i] else 0.0
    for a in range(width):
        for b in range(truths):
            for j in range(b + 1):
                factor[truths + a, j] += coefficients[b, a] * factor[b, j]
    for a in range(width):
        for j in range(a + 1, size):
            length = math.hypot(factor[truths + a, a], factor[truths + a, j])
            c, s = factor[truths + a, a] / length, factor[truths + a, j] / length
            for k in range(size if length else 0):  # This Givens rotation makes uₐ independent of ξⱼ.
                factor[k, a], factor[k, j] = c * factor[k, a] + s * factor[k, j], c * factor[k, j] - s * factor[k, a]
                first, second = whitening[a, k], whitening[j, k]
                whitening[a, k], whitening[j, k] = c * first + s * second, c * second - s * first


@inner
def _fill_direction(coefficients: Array, drift: Array, eigenvalue: float, step: Step, out: Array) -> None:
    """Fill in the matrix that takes z to a group's mean descent direction, which is also its next velocity."""
    truths, width = coefficients.shape
    for a in range(width):
        for j in range(out.shape[1]):
            iterate = coefficients[j, a] if j < truths else 1.0 if j == truths + a else 0.0
            velocity = 1.0 if j == truths + width + a else 0.0
            gradient = with_weight_decay(-eigenvalue * drift[a, j], iterate, step.weight_decay)
            out[a, j] = with_momentum(gradient, velocity, step.momentum)


@inner
def _fill_inverse(A: Array, factor: float, ridge: float, scratch: Array, out: Array) -> None:
    """Set `out` to the inverse of factor·A + ridge·I, for a symmetric A. It is zero wherever that is singular."""
    set_multiple(factor, A, scratch)
    cholesky(scratch, len(out), ridge, _NEGLIGIBLE)
    set_diagonal(1.0, out)
    for i in range(len(out)):
        solve_factored(scratch, out[i], len(out))


@inner
def _transform(F: Array, scratch: Array, covariance: Array) -> None:
    """Replace a covariance by that of F times its vector."""
    set_diagonal(0.0, scratch)
    add_product(1.0, F, covariance, scratch)
    set_diagonal(0.0, covariance)
    add_outer_product(1.0, scratch, F, covariance)


@expanded
def fill_move(state: OrderParameters, side: int, means: Array, step: Step, scratch: Scratch, move: Array) -> None:
    """Describe a prox-linear move as a fresh sample's projections would see it, for a batch with these means.

    The move is move[DRIFT]·ξ plus normal noise of covariance move[NOISE]. A sample of the batch itself also moves its
    own projections by move[HESSIAN]·φv.
    """
    wide = scratch.wide
    drift, direction, resolvent, change, product, cross = wide[0], wide[1], wide[2], wide[3], wide[4], wide[5]
    for each in (drift, cross, move[HESSIAN], move[DRIFT], move[NOISE]):
        set_diagonal(0.0, each)
    add_product(1.0, means[DRIFT], state.whitening[side], drift)
    for group in range(state.eigenvalues.shape[1]):
        s = state.eigenvalues[side, group]
        weight = state.counts[side, group] * s / step.m
        _fill_direction(state.coefficients[side], drift, s, step, direction)
        _fill_inverse(means[HESSIAN], s, step.ridge, scratch.square[0], resolvent)
        set_diagonal(0.0, change)
        add_product(-1.0, resolvent, direction, change)
        set_diagonal(0.0, product)
        add_product(1.0, change, state.covariances[side, group], product)
        add_outer_product(1.0, product, change, move[NOISE])
        for a in range(len(cross)):
            for j in range(cross.shape[1]):
                cross[a, j] += product[a, j]
                move[HESSIAN, a, j] += weight * resolvent[a, j]
        set_diagonal(0.0, product)
        add_product(1.0, resolvent, means[NOISE], product)
        add_outer_product(weight * s, product, resolvent, move[NOISE])
    add_outer_product(1.0, cross, state.whitening[side], move[DRIFT])
    add_outer_product(-1.0, move[DRIFT], move[DRIFT], move[NOISE])


@expanded
def advance(state: OrderParameters, side: int, means: Array, step: Step, scratch: Scratch) -> float:
    """Take one step on one side. Return the variance that its noise adds to the iterate's first projection."""
    truths, width = state.coefficients.shape[1:]
    drift, direction, resolvent = scratch.wide[0], scratch.wide[1], scratch.wide[2]
    F, response, product = scratch.square[0], scratch.square[1], scratch.square[2]
    set_diagonal(0.0, drift)
    add_product(1.0, means[DRIFT], state.whitening[side], drift)
    set_diagonal(0.0, response)  # This says how a descent direction changes z.
    added = 0.0
    for group in range(state.eigenvalues.shape[1]):
        s = state.eigenvalues[side, group]
        _fill_direction(state.coefficients[side], drift, s, step, direction)
        _fill_inverse(means[HESSIAN], s, step.ridge, product, resolvent)
        set_multiple(-1.0, resolvent, response[truths:])
        set_diagonal(1.0, F)
        for velocity in range(truths + width, len(F)):
            F[velocity, velocity] = 0.0
            response[velocity, velocity - truths - width] = 1.0
        add_product(1.0, response, direction, F)
        covariance = state.covariances[side, group]
        _transform(F, product, covariance)
        added -= covariance[truths, truths]
        set_diagonal(0.0, product)
        add_product(1.0, response, means[NOISE], product)
        add_outer_product(state.counts[side, group] * s * s / step.m, product, response, covariance)
        added += covariance[truths, truths]
    _regress(state.coefficients[side], state.covariances[side], state.totals[side], scratch.square)
    return added


@expanded
def _regress(coefficients: Array, covariances: Array, total: Array, squares: Array) -> None:
    """Move into M the part of δ that has become correlated with u★."""
    truths, width = coefficients.shape
    F, product, inverse = squares[0], squares[1], squares[2][:truths]
    fill_totals(covariances, total)
    _fill_inverse(total, 1.0, 0.0, product, inverse)
    set_diagonal(1.0, F)
    add_outer_product(-1.0, total[truths : truths + width], inverse, F[truths:])
    for a in range(width):
        for b in range(truths):
            coefficients[b, a] -= F[truths + a, b]
    for group in range(len(covariances)):
        _transform(F, product, covariances[group])
    fill_totals(covariances, total)
