"""One exact prox-linear step at a cost free of d. It solves Kv = r, with K = AAᵀ + λmI, by conjugate gradients."""

import math
from typing import NamedTuple

from itercast.compiled import expanded, inner
from itercast.compiled.lanes import Lanes, Rows, broadcast
from itercast.compiled.solver import TOLERANCE, System, conjugate_gradients, is_resolved, iteration_limit
from itercast.problems.geometry import Point, Sizes
from itercast.problems.starts import State
from itercast.simulate.rank_one.batch import (
    BATCH_VECTORS,
    F1,
    F2,
    G_TILDE,
    G,
    R,
    draw_batch,
    move_by,
    projections_on_planes,
)
from itercast.simulate.rank_one.vectors import (
    Workspace,
    add_columns,
    coefficients,
    out_of_room,
    reveal_column,
    squared_length,
)

VECTORS = BATCH_VECTORS + 7
PRECONDITIONER, P, V, KP, X, WX, WX_TILDE = range(BATCH_VECTORS, VECTORS)


class Gram(NamedTuple):
    """The matrix K = λmI + along·ffᵀ + f₁f₁ᵀ + f₂f₂ᵀ + diag(G̃)W diag(G̃) + diag(G)W̃ diag(G), where f = G∘G̃."""

    ridge: float
    along: Lanes  # This is 1/L² + 1/L̃².
    degrees: tuple[float, float]  # These are the degrees of freedom of the Wishart matrices W and W̃.
    m: float
    work: Workspace


def iterations(sizes: Sizes, start: State, lam: float) -> float:
    """Return a rough count of the solver's iterations, from the edges of the Marchenko–Pastur law."""
    n = sizes.d + sizes.d_tilde
    m = sizes.m
    ridge = lam * m / max(*start.norms, 1) ** 2
    condition = ((n**0.5 + m**0.5) ** 2 + ridge) / (max(n**0.5 - m**0.5, 0) ** 2 + ridge)
    return 2 + 4.5 * math.sqrt(condition - 1)


@expanded
def step(state: Point, lam: float, sizes: Sizes, work: Workspace) -> tuple[Point, bool]:
    """Return the next state, and whether the solve converged."""
    draw_batch(state, sizes.sigma, work)
    n, n_tilde = sizes.d - 2, sizes.d_tilde - 2
    L2, L2_tilde = state[0] ** 2 + state[1] ** 2, state[2] ** 2 + state[3] ** 2
    K = Gram(lam * sizes.m, 1 / L2 + 1 / L2_tilde, (n, n_tilde), sizes.m, work)
    vectors = work.vectors
    _precondition(K)
    system = System(vectors[R], vectors[PRECONDITIONER], vectors[V], vectors[P], vectors[KP], work.one_trial)
    # K ⪰ λmI is all that is certain, so a small λ calls for a smaller residual.
    share = TOLERANCE**2 * K.ridge / (K.ridge + n * L2_tilde + n_tilde * L2)
    products, first = conjugate_gradients(_multiply, K, system, share, iteration_limit(sizes.m))
    if products < 0:
        return state, False
    eta2, eta2_tilde = _squared_move_outside(0, products, K), _squared_move_outside(1, products, K)
    return move_by(state, vectors[V], eta2, eta2_tilde, work), is_resolved(system, first)


@expanded
def _precondition(K: Gram) -> None:
    """Fill in the preconditioner, which is the inverse of the mean of K's diagonal."""
    vectors = K.work.vectors
    n, n_tilde = K.degrees
    for i in range(vectors.shape[1]):
        planes = K.along * (vectors[G, i] * vectors[G_TILDE, i]) ** 2 + vectors[F1, i] ** 2 + vectors[F2, i] ** 2
        vectors[PRECONDITIONER, i] = 1 / (
            K.ridge + planes + n * vectors[G_TILDE, i] ** 2 + n_tilde * vectors[G, i] ** 2
        )


@expanded
def _multiply(k: int, system: System, K: Gram) -> bool:
    """Put K·direction in the system's product at iteration k. Return False if there is no room to."""
    work = K.work
    if out_of_room(k, max(K.degrees), K.m, work):
        return False
    vectors = work.vectors
    p = system.direction
    for side in range(2):
        _weight_by_other_side(side, p, vectors)
        count = reveal_column(side, k, K.degrees[side], K.m, vectors[X], work)
        coefficients(work.factors[side, 1], count, vectors[X], work.weights[1], work.one_trial)
        for i in range(len(p)):
            vectors[WX + side, i] = broadcast(0.0)
        add_columns(work.factors[side, 1], count, work.weights[1], 1.0, vectors[WX + side])
    a0, a1, a2 = projections_on_planes(p, work)
    for i in range(len(p)):
        wisharts = (
            vectors[G_TILDE, i] * (vectors[WX, i] + K.along * a0 * vectors[G, i]) + vectors[G, i] * vectors[WX_TILDE, i]
        )
        system.product[i] = K.ridge * p[i] + a1 * vectors[F1, i] + a2 * vectors[F2, i] + wisharts
    return True


@expanded
def _squared_move_outside(side: int, products: int, K: Gram) -> Lanes:
    """Return η² = ‖Tᵀ(G̃∘v)‖² for side 0, or η̃² for side 1. The columns of T that v needs are already drawn."""
    work = K.work
    count = int(min(products, K.degrees[side], K.m))
    _weight_by_other_side(side, work.vectors[V], work.vectors)
    coefficients(work.factors[side, 1], count, work.vectors[X], work.weights[1], work.one_trial)
    return squared_length(work.weights[1], count)


@inner
def _weight_by_other_side(side: int, x: Rows, vectors: Rows) -> None:
    """Set the vector X to G̃∘x for side 0, or to G∘x for side 1."""
    for i in range(len(x)):
        vectors[X, i] = vectors[G_TILDE - side, i] * x[i]
