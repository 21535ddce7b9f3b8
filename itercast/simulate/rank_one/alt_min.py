"""One exact step of alternating minimisation at a cost free of d.

With ν held, write x = (g, x⊥) along and across μ★. Then L̃μ⁺ = c̃μ★ + w, where w is the least-squares fit of the
leftover s̃gh̃ + σε on the columns g̃∘g and diag(g̃)X⊥. Conjugate gradients on the normal equations only ever apply X⊥ᵀ
to m-vectors, and X⊥ to the results, so the revealed columns T of X⊥X⊥ᵀ = TTᵀ can stand in for X⊥.
"""

import math
from typing import NamedTuple

import numpy as np

from itercast.compiled import inner
from itercast.compiled.lanes import Lanes, Rows, broadcast
from itercast.compiled.solver import TOLERANCE, System, conjugate_gradients, iteration_limit
from itercast.problems.geometry import Point, Sizes, polar
from itercast.problems.starts import State
from itercast.simulate.rank_one.vectors import (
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
G, GT, NOISE, X = range(SLOTS)


class Design(NamedTuple):
    """The columns g̃∘g and diag(g̃)T. A vector of coefficients has its entry for g first."""

    degrees: float
    m: float
    space: Space


def iterations(sizes: Sizes, start: State, lam: float) -> float:
    ratio = math.sqrt(max(sizes.d, sizes.d_tilde) / sizes.m)
    return 2 + 12 * ratio / math.sqrt(1 - ratio) ** 3


@inner
def step(state: Point, lam: float, sizes: Sizes, space: Space) -> tuple[Point, bool]:
    alpha, beta, first = _refit(state[2], state[3], sizes.d - 1, sizes, space)
    alphat, betat, second = _refit(alpha, beta, sizes.d_tilde - 1, sizes, space)
    return (alpha, beta, alphat, betat), first and second


@inner
def _refit(alphat: Lanes, betat: Lanes, n: float, sizes: Sizes, space: Space) -> tuple[Lanes, Lanes, bool]:
    """α and β of the least-squares fit of one side, given the other, and whether the solve converged."""
    for slot in range(SLOTS):
        draw_normal(space.vectors[slot], space)
    at = space.vectors
    weights = space.weights
    Lt, ct, st = polar(alphat, betat)
    for i in range(at.shape[1]):
        at[X, i] = at[GT, i] * (st * at[G, i] * at[X, i] + sizes.sigma * at[NOISE, i])
    design = Design(n, sizes.m, space)
    system = System(weights[1], weights[2], weights[3], weights[4], weights[5], False)
    for j in range(len(system.residual)):
        system.preconditioner[j] = broadcast(1.0)
        system.residual[j] = system.product[j] = broadcast(0.0)
    _correlate(0, design, system.residual)
    share = broadcast(TOLERANCE**2 * (1 - n / sizes.m) ** 6)
    products, _ = conjugate_gradients(_multiply, design, system, share, iteration_limit(sizes.m))
    w = system.solution
    return (ct + w[0]) / Lt, np.sqrt(squared_length(w[1:], len(w) - 1)) / Lt, products >= 0


@inner
def _multiply(k: int, system: System, design: Design) -> bool:
    """The normal equations' matrix times the direction."""
    space = design.space
    if out_of_room(k + 1, design.degrees, design.m, space):
        return False
    at = space.vectors
    p = system.direction
    for i in range(at.shape[1]):
        at[X, i] = p[0] * at[G, i]
    add_columns(space.factors[0, 1], int(min(k + 1, design.degrees, design.m)), p[1:], 1.0, at[X])
    for i in range(at.shape[1]):
        at[X, i] *= -(at[GT, i] ** 2)  # as the residual changes, so that each new direction has the residual's sign
    count = _correlate(k + 1, design, system.product)
    for j in range(count + 1):
        system.product[j] = -system.product[j]
    return True


@inner
def _correlate(k: int, design: Design, out: Rows) -> int:
    """Put gᵀx and Tᵀx in `out`, for x in the slot X. Returns how many columns of T are revealed."""
    space = design.space
    x = space.vectors[X]
    count: int = reveal(0, k, design.degrees, design.m, x, space)
    out[0] = dot(space.vectors[G], x, space)
    coefficients(space.factors[0, 1], count, x, out[1:], space)
    return count
