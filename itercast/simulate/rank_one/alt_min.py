"""One exact step of alternating minimisation at a cost free of d.

With ν held, write x = (g, x⊥) along and across μ★. Then L̃μ⁺ = c̃μ★ + w, where w is the least-squares fit of the
leftover s̃gh̃ + σε on the columns g̃∘g and diag(g̃)X⊥. Conjugate gradients on the normal equations only ever apply X⊥ᵀ
to m-vectors, and X⊥ to the results, so the revealed columns T of X⊥X⊥ᵀ = TTᵀ can stand in for X⊥.
"""

import math
from typing import NamedTuple

import numpy as np

from itercast.compiled import expanded
from itercast.compiled.lanes import Lanes, Rows, broadcast
from itercast.compiled.solver import TOLERANCE, System, conjugate_gradients, iteration_limit
from itercast.problems.geometry import Point, Sizes, polar
from itercast.problems.starts import State
from itercast.simulate.rank_one.vectors import (
    Workspace,
    add_columns,
    coefficients,
    dot,
    draw_normal,
    out_of_room,
    reveal_column,
    squared_length,
)

VECTORS = 4
G, G_TILDE, NOISE, X = range(VECTORS)


class Columns(NamedTuple):
    """The columns g̃∘g and diag(g̃)T of the least-squares problem. A vector of coefficients has g's entry first."""

    degrees: float
    m: float
    work: Workspace


def iterations(sizes: Sizes, start: State, lam: float) -> float:
    """Return a rough count of the solver's iterations, which grows as m falls towards d."""
    ratio = math.sqrt(max(sizes.d, sizes.d_tilde) / sizes.m)
    return 2 + 8 * ratio / math.sqrt(1 - ratio) ** 3


@expanded
def step(state: Point, lam: float, sizes: Sizes, work: Workspace) -> tuple[Point, bool]:
    """Refit μ and then ν. Return the next state, and whether both solves converged."""
    alpha, beta, held_alpha, held_beta = state
    converged = True
    for side in range(2):
        new_alpha, new_beta, solved = _refit(held_alpha, held_beta, sizes[side] - 1, sizes, work)
        alpha, beta, held_alpha, held_beta = held_alpha, held_beta, new_alpha, new_beta
        converged &= solved
    return (alpha, beta, held_alpha, held_beta), converged


@expanded
def _refit(alpha_tilde: Lanes, beta_tilde: Lanes, n: float, sizes: Sizes, work: Workspace) -> tuple[Lanes, Lanes, bool]:
    """Return α and β of the least-squares fit of one side given the other, and whether the solve converged."""
    for index in range(VECTORS):
        draw_normal(work.vectors[index], work)
    vectors = work.vectors
    weights = work.weights
    L_tilde, c_tilde, s_tilde = polar(alpha_tilde, beta_tilde)
    for i in range(vectors.shape[1]):
        vectors[X, i] = vectors[G_TILDE, i] * (
            s_tilde * vectors[G, i] * vectors[X, i] + sizes.sigma * vectors[NOISE, i]
        )
    columns = Columns(n, sizes.m, work)
    system = System(weights[1], weights[2], weights[3], weights[4], weights[5], False)
    for j in range(len(system.residual)):
        system.preconditioner[j] = broadcast(1.0)
        system.residual[j] = system.product[j] = broadcast(0.0)
    _correlate(0, columns, system.residual)
    share = broadcast(TOLERANCE**2 * (1 - n / sizes.m) ** 6)
    products, _ = conjugate_gradients(_multiply, columns, system, share, iteration_limit(sizes.m))
    w = system.solution
    return (c_tilde + w[0]) / L_tilde, np.sqrt(squared_length(w[1:], len(w) - 1)) / L_tilde, products >= 0


@expanded
def _multiply(k: int, system: System, columns: Columns) -> bool:
    """Put the normal equations' matrix times the direction in the product. Return False if there is no room to."""
    work = columns.work
    if out_of_room(k + 1, columns.degrees, columns.m, work):
        return False
    vectors = work.vectors
    p = system.direction
    for i in range(vectors.shape[1]):
        vectors[X, i] = p[0] * vectors[G, i]
    add_columns(work.factors[0, 1], int(min(k + 1, columns.degrees, columns.m)), p[1:], 1.0, vectors[X])
    for i in range(vectors.shape[1]):
        vectors[X, i] *= -(vectors[G_TILDE, i] ** 2)  # This sign gives each new direction that of the residual.
    count = _correlate(k + 1, columns, system.product)
    for j in range(count + 1):
        system.product[j] = -system.product[j]
    return True


@expanded
def _correlate(k: int, columns: Columns, out: Rows) -> int:
    """Put gᵀx and Tᵀx in `out`, where x is the vector X. Return how many columns of T have been revealed."""
    work = columns.work
    x = work.vectors[X]
    count: int = reveal_column(0, k, columns.degrees, columns.m, x, work)
    out[0] = dot(work.vectors[G], x, work)
    coefficients(work.factors[0, 1], count, x, out[1:], work.one_trial)
    return count
