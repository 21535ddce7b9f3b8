"""One exact step of alternating minimisation at a cost free of d.

With ν held, write x = (g, x⊥) along and across μ★. Then L̃μ⁺ = c̃μ★ + w, where w is the least-squares fit of the
leftover s̃gh̃ + σε on the columns g̃∘g and diag(g̃)X⊥. Conjugate gradients on the normal equations only ever apply X⊥ᵀ
to m-vectors, and X⊥ to the results, so the revealed columns T of X⊥X⊥ᵀ = TTᵀ can stand in for X⊥.
"""

import math

import numpy as np

from itercast.compiled import inner
from itercast.compiled.lanes import Lanes, any_lane, spread
from itercast.model import State
from itercast.model.geometry import Point, Sizes, polar
from itercast.simulate.reduced import TOLERANCE, iteration_limit
from itercast.simulate.vectors import (
    TINY,
    Space,
    add_columns,
    coefficients,
    dot,
    draw_normal,
    out_of_room,
    reveal,
    squared_length,
)

SLOTS = 4


def iterations(sizes: Sizes, start: State, lam: float) -> float:
    ratio = math.sqrt(max(sizes.d, sizes.dt) / sizes.m)
    return 2 + 12 * ratio / math.sqrt(1 - ratio) ** 3


@inner
def step(state: Point, lam: float, sizes: Sizes, space: Space) -> tuple[Point, bool]:
    alpha, beta, first = _refit(state[2], state[3], sizes.d - 1, sizes, space)
    alphat, betat, second = _refit(alpha, beta, sizes.dt - 1, sizes, space)
    return (alpha, beta, alphat, betat), first and second


@inner
def _refit(alphat: Lanes, betat: Lanes, n: float, sizes: Sizes, space: Space) -> tuple[Lanes, Lanes, bool]:
    """α and β of the least-squares fit of one side, given the other, and whether the solve converged."""
    for slot in range(SLOTS):
        draw_normal(space.vectors[slot], space)
    g, gt, residual, x = space.vectors[0], space.vectors[1], space.vectors[2], space.vectors[3]
    Lt, ct, st = polar(alphat, betat)
    for i in range(len(g)):
        residual[i] = st * g[i] * x[i] + sizes.sigma * residual[i]
    # Each vector of coefficients has a part on g, kept in a variable with a 0, and a part on the columns of T.
    gradient, p, w = space.weights[1], space.weights[2], space.weights[3]
    p0 = w0 = rho = goal = spread(0.0)
    columns, count, converged = space.factors[0, 1], 0, False
    for k in range(iteration_limit(sizes.m)):
        if out_of_room(k, n, sizes.m, space):
            break
        for i in range(len(x)):
            x[i] = gt[i] * residual[i]
        count = reveal(0, k, n, sizes.m, x, space)
        if count > k:
            p[k] = w[k] = spread(0.0)
        coefficients(columns, count, x, gradient, space)
        gradient0 = dot(g, x, space)
        before, rho = rho, gradient0**2 + squared_length(gradient, count)
        if k == 0:
            before, goal = spread(np.inf), TOLERANCE**2 * rho * (1 - n / sizes.m) ** 6
        if not any_lane(rho > goal):
            converged = True
            break
        momentum = rho / (before + TINY)
        p0 = gradient0 + momentum * p0
        for j in range(count):
            p[j] = gradient[j] + momentum * p[j]
        for i in range(len(x)):
            x[i] = p0 * g[i]
        add_columns(columns, count, p, 1.0, x)
        for i in range(len(x)):
            x[i] *= gt[i]
        length = rho / (dot(x, x, space) + TINY)
        w0 += length * p0
        for j in range(count):
            w[j] += length * p[j]
        for i in range(len(x)):
            residual[i] -= length * x[i]
    return (ct + w0) / Lt, np.sqrt(squared_length(w, count)) / Lt, converged
