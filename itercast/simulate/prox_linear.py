"""One exact prox-linear step at a cost free of d: solve Kv = r, with K = AAᵀ + λmI, by conjugate gradients."""

import math

from itercast.compiled import inner
from itercast.compiled.lanes import Lanes, any_lane, spread
from itercast.model import State
from itercast.model.geometry import Point, Sizes
from itercast.simulate.batch import BATCH_SLOTS, F1, F2, GT, G, R, draw_batch, in_planes, move_by
from itercast.simulate.reduced import TOLERANCE, iteration_limit
from itercast.simulate.vectors import (
    TINY,
    Space,
    add_columns,
    coefficients,
    out_of_room,
    reveal,
    squared_length,
    summed,
)

SLOTS = BATCH_SLOTS + 9
INVERSE, Z, P, V, KZ, KP, X, WX, WXT = range(BATCH_SLOTS, SLOTS)  # Z is the preconditioned residual, P the direction
# η² = ‖Tᵀ(G̃∘v)‖², so Tᵀ(G̃∘z), Tᵀ(G̃∘p) and Tᵀ(G̃∘v) are carried along in these slots of the weights, two sides each.
TZ, TP, TV = 1, 3, 5


def iterations(sizes: Sizes, start: State, lam: float) -> float:
    """A rough count of the solver's iterations, from the edges of the Marchenko–Pastur law."""
    n, m = sizes.d + sizes.dt, sizes.m
    ridge = lam * m / max(*start.norms, 1) ** 2
    condition = ((n**0.5 + m**0.5) ** 2 + ridge) / (max(n**0.5 - m**0.5, 0) ** 2 + ridge)
    return 2 + 7 * math.sqrt(condition - 1)


@inner
def step(state: Point, lam: float, sizes: Sizes, space: Space) -> tuple[Point, bool]:
    """The next state, and whether the solve converged."""
    draw_batch(state, sizes.sigma, space)
    n, nt, ridge = sizes.d - 2, sizes.dt - 2, lam * sizes.m
    L2, Lt2 = state[0] ** 2 + state[1] ** 2, state[2] ** 2 + state[3] ** 2
    along = 1 / L2 + 1 / Lt2
    first = rho = _begin(ridge, n, nt, along, space)
    # K ⪰ λmI is all that is certain, so a small λ calls for a smaller residual.
    goal = TOLERANCE**2 * rho * ridge / (ridge + n * Lt2 + nt * L2)
    momentum, k, counts = spread(0.0), 0, (0, 0)
    while any_lane(rho > goal):
        if k == iteration_limit(sizes.m) or out_of_room(k, max(n, nt), sizes.m, space):
            return state, False
        counts = _apply_wishart(0, k, n, sizes.m, space), _apply_wishart(1, k, nt, sizes.m, space)
        _apply_K(ridge, along, space)
        length = rho / (_turn(momentum, space) + TINY)
        _carry(k, counts, momentum, length, space)
        before, rho = rho, _advance(length, space)
        momentum, k = rho / (before + TINY), k + 1
    eta2, eta2t = squared_length(space.weights[TV], counts[0]), squared_length(space.weights[TV + 1], counts[1])
    return move_by(state, space.vectors[V], eta2, eta2t, space), _resolved(first, space)


@inner
def _begin(ridge: float, n: float, nt: float, along: Lanes, space: Space) -> Lanes:
    """Start from v = 0, preconditioned by the mean of K's diagonal. Returns rᵀz."""
    at, rho = space.vectors, spread(0.0)
    for i in range(at.shape[1]):
        planes = along * (at[G, i] * at[GT, i]) ** 2 + at[F1, i] ** 2 + at[F2, i] ** 2
        at[INVERSE, i] = 1 / (ridge + planes + n * at[GT, i] ** 2 + nt * at[G, i] ** 2)
        at[Z, i] = at[INVERSE, i] * at[R, i]
        at[P, i] = at[V, i] = at[KP, i] = spread(0.0)
        rho += at[Z, i] * at[R, i]
    return summed(rho, space)


@inner
def _apply_wishart(side: int, k: int, n: float, m: float, space: Space) -> int:
    """W(G̃∘z) for side 0, or W̃(G∘z) for side 1. Returns how many columns of T are revealed."""
    at, columns, weights = space.vectors, space.factors[side, 1], space.weights[TZ + side]
    for i in range(at.shape[1]):
        at[X, i], at[WX + side, i] = at[GT - side, i] * at[Z, i], spread(0.0)
    count: int = reveal(side, k, n, m, at[X], space)
    coefficients(columns, count, at[X], weights, space)
    add_columns(columns, count, weights, 1.0, at[WX + side])
    return count


@inner
def _apply_K(ridge: float, along: Lanes, space: Space) -> None:
    """Kz = λmz + (1/L² + 1/L̃²)ffᵀz + f₁f₁ᵀz + f₂f₂ᵀz + G̃∘W(G̃∘z) + G∘W̃(G∘z), with f = G∘G̃."""
    at = space.vectors
    a0, a1, a2 = in_planes(at[Z], space)
    for i in range(at.shape[1]):
        wisharts = at[GT, i] * (at[WX, i] + along * a0 * at[G, i]) + at[G, i] * at[WXT, i]
        at[KZ, i] = ridge * at[Z, i] + a1 * at[F1, i] + a2 * at[F2, i] + wisharts


@inner
def _turn(momentum: Lanes, space: Space) -> Lanes:
    """Take the next direction p. Returns pᵀKp."""
    at, curvature = space.vectors, spread(0.0)
    for i in range(at.shape[1]):
        at[P, i], at[KP, i] = at[Z, i] + momentum * at[P, i], at[KZ, i] + momentum * at[KP, i]
        curvature += at[P, i] * at[KP, i]
    return summed(curvature, space)


@inner
def _advance(length: Lanes, space: Space) -> Lanes:
    """Move v along p. Returns the new rᵀz."""
    at, rho = space.vectors, spread(0.0)
    for i in range(at.shape[1]):
        at[V, i] += length * at[P, i]
        at[R, i] -= length * at[KP, i]
        at[Z, i] = at[INVERSE, i] * at[R, i]
        rho += at[Z, i] * at[R, i]
    return summed(rho, space)


@inner
def _carry(k: int, counts: tuple[int, int], momentum: Lanes, length: Lanes, space: Space) -> None:
    """What `_turn` and `_advance` do to p and v, done to their images under Tᵀ."""
    at = space.weights
    for side in range(2):
        if counts[side] > k:
            at[TP + side, k] = at[TV + side, k] = spread(0.0)
        for j in range(counts[side]):
            at[TP + side, j] = at[TZ + side, j] + momentum * at[TP + side, j]
            at[TV + side, j] += length * at[TP + side, j]


@inner
def _resolved(first: Lanes, space: Space) -> bool:
    """False if v is so long that the rounding in Kv, which the recurrence cannot see, exceeds the tolerance."""
    at, size = space.vectors, spread(0.0)
    for i in range(at.shape[1]):
        size += at[V, i] ** 2 / at[INVERSE, i]
    return not any_lane(1e-30 * summed(size, space) > TOLERANCE**2 * first)
