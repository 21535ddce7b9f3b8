"""The four-dimensional recursion of the prox-linear method. A trailing t stands for a tilde."""

import numpy as np

from itercast.compiled import inline, inner
from itercast.predictions.rank_one.moments import Moments, linearised, resolvents
from itercast.predictions.rank_one.moves import Move, apply_move, push_forward, residual
from itercast.predictions.rank_one.saddle import Saddle, Work, fluctuate
from itercast.problems.geometry import Point, Sizes

ALL_UNKNOWNS = np.arange(7)


@inline
def advance(state: Point, lam: float, batch: int, sizes: Sizes, work: Work) -> Point:
    return apply_move(state, solve(state, lam, sizes, work)[0])


@inner
def noise(state: Point, lam: float, batch: int, sizes: Sizes, work: Work) -> None:
    move, saddle = solve(state, lam, sizes, work)
    fluctuate(saddle, ALL_UNKNOWNS, work)
    push_forward(state, move, work)


@inner
def solve(state: Point, lam: float, sizes: Sizes, work: Work) -> tuple[Move, Saddle]:
    """Steps 1 to 4 of the recursion."""
    L2, Lt2 = state[0] ** 2 + state[1] ** 2, state[2] ** 2 + state[3] ** 2
    penalty = lam / (L2 + Lt2), lam / Lt2, lam / L2
    load = (sizes.d_tilde - 2) / sizes.m, (sizes.d - 2) / sizes.m
    M = resolvents(penalty[2], penalty[1], load[0], load[1], work.rule)

    # Each of the residual's first three parts is shared between a move and what is left, as in ridge regression.
    r = residual(state)
    share = r[0] / (penalty[0] + M.M111), r[1] / (penalty[1] + M.M011), r[2] / (penalty[2] + M.M101)
    k = share[0] * penalty[0], share[1] * penalty[1], share[2] * penalty[2], r[3]
    u, ut = _other_directions(k, sizes.sigma**2, penalty, M)
    move = Move(share[0] * M.M111, share[1] * M.M011, share[2] * M.M101, u, ut)
    return move, Saddle(k, sizes.sigma**2, penalty, (u, ut), (M.p, M.q), load, sizes.m)


@inline
def _other_directions(
    k: tuple[float, ...], sigma2: float, penalty: tuple[float, ...], M: Moments
) -> tuple[float, float]:
    """L²η̃² and L̃²η². Their linear system has the same matrix as Newton's step for p and q."""
    k0 = k[0] ** 2
    k1 = k[1] ** 2
    k2 = k[2] ** 2
    k3 = k[3] ** 2 + sigma2
    source = k0 * M.M212 + k1 * M.M112 + k2 * M.M202 + k3 * M.M102
    sourcet = k0 * M.M122 + k1 * M.M022 + k2 * M.M112 + k3 * M.M012
    return linearised(penalty[2], penalty[1], M, M.p * source, M.q * sourcet)
