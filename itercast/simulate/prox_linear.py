"""One exact prox-linear step at a cost free of d: solve Kv = r, with K = AAᵀ + λmI, by conjugate gradients."""

import math

from itercast.compiled import inner
from itercast.compiled.lanes import Lanes, Rows, any_lane, spread
from itercast.model import State
from itercast.model.geometry import Point, Sizes
from itercast.simulate.batch import BATCH_SLOTS, draw_batch, move_by
from itercast.simulate.reduced import TOLERANCE, iteration_limit
from itercast.simulate.vectors import TINY, Space, add_columns, coefficients, out_of_room, reveal, summed

SLOTS = BATCH_SLOTS + 10


def iterations(sizes: Sizes, start: State, lam: float) -> float:
    """A rough count of the solver's iterations, from the edges of the Marchenko–Pastur law."""
    n, m = sizes.d + sizes.dt, sizes.m
    ridge = lam * m / max(start.alpha**2 + start.beta**2, start.alpha_tilde**2 + start.beta_tilde**2, 1)
    condition = ((n**0.5 + m**0.5) ** 2 + ridge) / (max(n**0.5 - m**0.5, 0) ** 2 + ridge)
    return 2 + 7 * math.sqrt(condition - 1)


@inner
def step(state: Point, lam: float, sizes: Sizes, space: Space) -> tuple[Point, bool]:
    """The next state, and whether the solve converged."""
    G, Gt, _, _, residual = draw_batch(state, sizes.sigma, space)
    work = space.vectors[BATCH_SLOTS:]
    inverse, z, p, v, Kz, Kp, x, xt, Wx, Wxt = (
        work[0],
        work[1],
        work[2],
        work[3],
        work[4],
        work[5],
        work[6],
        work[7],
        work[8],
        work[9],
    )
    n, nt, ridge = sizes.d - 2, sizes.dt - 2, lam * sizes.m
    L2, Lt2 = state[0] ** 2 + state[1] ** 2, state[2] ** 2 + state[3] ** 2

    rho = _precondition(ridge, n, nt, 1 / L2 + 1 / Lt2, space)
    # K ⪰ λmI is all that is certain, so a small λ calls for a smaller residual.
    first, goal = rho, TOLERANCE**2 * rho * ridge / (ridge + n * Lt2 + nt * L2)
    # Tᵀ(G̃p) and Tᵀ(G̃v) are carried along with p and v, and η² is the squared length of the second.
    Tx, Tp, Tv = space.weights[1:3], space.weights[3:5], space.weights[5:7]
    for i in range(len(v)):
        p[i] = v[i] = Kp[i] = spread(0.0)
    momentum, k, counts = spread(0.0), 0, (0, 0)
    while any_lane(rho > goal):
        if k == iteration_limit(sizes.m) or out_of_room(k, max(n, nt), sizes.m, space):
            return state, False
        for i in range(len(z)):
            x[i], xt[i], Wx[i], Wxt[i] = Gt[i] * z[i], G[i] * z[i], spread(0.0), spread(0.0)
        counts = _wishart(0, k, n, sizes.m, x, Wx, space), _wishart(1, k, nt, sizes.m, xt, Wxt, space)
        _apply_K(z, Wx, Wxt, ridge, 1 / L2 + 1 / Lt2, Kz, space)

        curvature = spread(0.0)
        for i in range(len(z)):
            p[i], Kp[i] = z[i] + momentum * p[i], Kz[i] + momentum * Kp[i]
            curvature += p[i] * Kp[i]
        length = rho / (summed(curvature, space) + TINY)
        for side in range(2):
            if counts[side] > k:
                Tp[side, k] = Tv[side, k] = spread(0.0)
            for j in range(counts[side]):
                Tp[side, j] = Tx[side, j] + momentum * Tp[side, j]
                Tv[side, j] += length * Tp[side, j]
        before, rho = rho, spread(0.0)
        for i in range(len(z)):
            v[i] += length * p[i]
            residual[i] -= length * Kp[i]
            z[i] = inverse[i] * residual[i]
            rho += z[i] * residual[i]
        rho = summed(rho, space)
        momentum, k = rho / (before + TINY), k + 1

    return move_by(state, v, _squared_length(Tv[0], counts[0]), _squared_length(Tv[1], counts[1]), space), _resolved(
        v, inverse, first, space
    )


@inner
def _precondition(ridge: float, n: float, nt: float, along: Lanes, space: Space) -> Lanes:
    """Invert the mean of K's diagonal, set z to the preconditioned residual, and return rᵀz."""
    G, Gt, f1, f2, r = space.vectors[0], space.vectors[1], space.vectors[2], space.vectors[3], space.vectors[4]
    inverse, z = space.vectors[BATCH_SLOTS], space.vectors[BATCH_SLOTS + 1]
    rho = spread(0.0)
    for i in range(len(r)):
        planes = along * (G[i] * Gt[i]) ** 2 + f1[i] ** 2 + f2[i] ** 2
        inverse[i] = 1 / (ridge + planes + n * Gt[i] ** 2 + nt * G[i] ** 2)
        z[i] = inverse[i] * r[i]
        rho += z[i] * r[i]
    return summed(rho, space)


@inner
def _wishart(side: int, k: int, n: float, m: float, x: Rows, out: Rows, space: Space) -> int:
    """out += Wx, leaving Tᵀx in the weights."""
    count: int = reveal(side, k, n, m, x, space)
    coefficients(space.factors[side, 1], count, x, space.weights[1 + side], space)
    add_columns(space.factors[side, 1], count, space.weights[1 + side], 1.0, out)
    return count


@inner
def _apply_K(z: Rows, Wx: Rows, Wxt: Rows, ridge: float, along: Lanes, out: Rows, space: Space) -> None:
    """Kz = λmz + (1/L² + 1/L̃²)ffᵀz + f₁f₁ᵀz + f₂f₂ᵀz + G̃∘W(G̃∘z) + G∘W̃(G∘z), with f = G∘G̃."""
    G, Gt, f1, f2 = space.vectors[0], space.vectors[1], space.vectors[2], space.vectors[3]
    a0 = a1 = a2 = spread(0.0)
    for i in range(len(z)):
        a0 += G[i] * Gt[i] * z[i]
        a1 += f1[i] * z[i]
        a2 += f2[i] * z[i]
    a0, a1, a2 = along * summed(a0, space), summed(a1, space), summed(a2, space)
    for i in range(len(z)):
        out[i] = ridge * z[i] + a1 * f1[i] + a2 * f2[i] + Gt[i] * (Wx[i] + a0 * G[i]) + G[i] * Wxt[i]


@inner
def _squared_length(x: Rows, count: int) -> Lanes:
    result = spread(0.0)
    for j in range(count):
        result += x[j] ** 2
    return result


@inner
def _resolved(v: Rows, inverse: Rows, first: Lanes, space: Space) -> bool:
    """False if v is so long that the rounding in Kv, which the recurrence cannot see, exceeds the tolerance."""
    size = spread(0.0)
    for i in range(len(v)):
        size += v[i] ** 2 / inverse[i]
    return not any_lane(1e-30 * summed(size, space) > TOLERANCE**2 * first)
