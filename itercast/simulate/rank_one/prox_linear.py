"""One exact prox-linear step at a cost free of d: solve Kv = r, with K = AAᵀ + λmI, by conjugate gradients."""

import math
from typing import NamedTuple

from itercast.compiled import inner
from itercast.compiled.lanes import Lanes, Rows, broadcast
from itercast.compiled.solver import TOLERANCE, System, conjugate_gradients, is_resolved, iteration_limit
from itercast.problems.geometry import Point, Sizes
from itercast.problems.starts import State
from itercast.simulate.rank_one.batch import BATCH_SLOTS, F1, F2, GT, G, R, draw_batch, in_planes, move_by
from itercast.simulate.rank_one.vectors import Space, add_columns, coefficients, out_of_room, reveal, squared_length

SLOTS = BATCH_SLOTS + 7
INVERSE, P, V, KP, X, WX, WXT = range(BATCH_SLOTS, SLOTS)


class Kernel(NamedTuple):
    """K = λmI + along·ffᵀ + f₁f₁ᵀ + f₂f₂ᵀ + diag(G̃)W diag(G̃) + diag(G)W̃ diag(G), with f = G∘G̃."""

    ridge: float
    along: Lanes  # 1/L² + 1/L̃²
    degrees: tuple[float, float]  # of freedom, of the Wishart matrices W and W̃
    m: float
    space: Space


def iterations(sizes: Sizes, start: State, lam: float) -> float:
    """A rough count of the solver's iterations, from the edges of the Marchenko–Pastur law."""
    n = sizes.d + sizes.d_tilde
    m = sizes.m
    ridge = lam * m / max(*start.norms, 1) ** 2
    condition = ((n**0.5 + m**0.5) ** 2 + ridge) / (max(n**0.5 - m**0.5, 0) ** 2 + ridge)
    return 2 + 7 * math.sqrt(condition - 1)


@inner
def step(state: Point, lam: float, sizes: Sizes, space: Space) -> tuple[Point, bool]:
    """The next state, and whether the solve converged."""
    draw_batch(state, sizes.sigma, space)
    n, nt = sizes.d - 2, sizes.d_tilde - 2
    L2, Lt2 = state[0] ** 2 + state[1] ** 2, state[2] ** 2 + state[3] ** 2
    K = Kernel(lam * sizes.m, 1 / L2 + 1 / Lt2, (n, nt), sizes.m, space)
    at = space.vectors
    _precondition(K)
    system = System(at[R], at[INVERSE], at[V], at[P], at[KP], space.one_trial)
    # K ⪰ λmI is all that is certain, so a small λ calls for a smaller residual.
    share = TOLERANCE**2 * K.ridge / (K.ridge + n * Lt2 + nt * L2)
    products, first = conjugate_gradients(_multiply, K, system, share, iteration_limit(sizes.m))
    if products < 0:
        return state, False
    eta2, eta2t = _outside(0, products, K), _outside(1, products, K)
    return move_by(state, at[V], eta2, eta2t, space), is_resolved(system, first)


@inner
def _precondition(K: Kernel) -> None:
    """By the mean of K's diagonal."""
    at = K.space.vectors
    n, nt = K.degrees
    for i in range(at.shape[1]):
        planes = K.along * (at[G, i] * at[GT, i]) ** 2 + at[F1, i] ** 2 + at[F2, i] ** 2
        at[INVERSE, i] = 1 / (K.ridge + planes + n * at[GT, i] ** 2 + nt * at[G, i] ** 2)


@inner
def _multiply(k: int, system: System, K: Kernel) -> bool:
    space = K.space
    if out_of_room(k, max(K.degrees), K.m, space):
        return False
    at = space.vectors
    p = system.direction
    for side in range(2):
        _weigh(side, p, space)
        count = reveal(side, k, K.degrees[side], K.m, at[X], space)
        coefficients(space.factors[side, 1], count, at[X], space.weights[1], space)
        for i in range(len(p)):
            at[WX + side, i] = broadcast(0.0)
        add_columns(space.factors[side, 1], count, space.weights[1], 1.0, at[WX + side])
    a0, a1, a2 = in_planes(p, space)
    for i in range(len(p)):
        wisharts = at[GT, i] * (at[WX, i] + K.along * a0 * at[G, i]) + at[G, i] * at[WXT, i]
        system.product[i] = K.ridge * p[i] + a1 * at[F1, i] + a2 * at[F2, i] + wisharts
    return True


@inner
def _outside(side: int, products: int, K: Kernel) -> Lanes:
    """η² = ‖Tᵀ(G̃∘v)‖² for side 0, and its twin. v lies in the span of the directions, so no new column is needed."""
    space = K.space
    count = int(min(products, K.degrees[side], K.m))
    _weigh(side, space.vectors[V], space)
    coefficients(space.factors[side, 1], count, space.vectors[X], space.weights[1], space)
    return squared_length(space.weights[1], count)


@inner
def _weigh(side: int, x: Rows, space: Space) -> None:
    """Put G̃∘x in the slot X for side 0, or G∘x for side 1."""
    at = space.vectors
    for i in range(len(x)):
        at[X, i] = at[GT - side, i] * x[i]
