"""The four-dimensional recursion of the prox-linear method."""

from itercast.compiled import inline, inner
from itercast.predictions.rank_one.fluctuations import Saddle
from itercast.predictions.rank_one.moments import Moments, Quadrature, linearised, resolvents
from itercast.predictions.rank_one.moves import Move, residual
from itercast.problems.geometry import Point, Sizes


@inner
def solve(state: Point, lam: float, sizes: Sizes, rule: Quadrature) -> tuple[Move, Saddle]:
    """Return a step's mean move, and the saddle point that gives it. These are steps 1 to 4 of the recursion."""
    L2, L2_tilde = state[0] ** 2 + state[1] ** 2, state[2] ** 2 + state[3] ** 2
    penalty = lam / (L2 + L2_tilde), lam / L2_tilde, lam / L2
    aspect_ratios = (sizes.d_tilde - 2) / sizes.m, (sizes.d - 2) / sizes.m
    M = resolvents(penalty[2], penalty[1], aspect_ratios[0], aspect_ratios[1], rule)

    # Each of the residual's first three parts is shared between a move and what is left, as in ridge regression.
    r = residual(state)
    share = r[0] / (penalty[0] + M.M111), r[1] / (penalty[1] + M.M011), r[2] / (penalty[2] + M.M101)
    k = share[0] * penalty[0], share[1] * penalty[1], share[2] * penalty[2], r[3]
    u, u_tilde = _other_directions(k, sizes.sigma**2, penalty, M)
    move = Move(share[0] * M.M111, share[1] * M.M011, share[2] * M.M101, u, u_tilde)
    return move, Saddle(k, sizes.sigma**2, penalty, (u, u_tilde), (M.p, M.q), aspect_ratios, sizes.m)


@inline
def _other_directions(
    k: tuple[float, ...], sigma2: float, penalty: tuple[float, ...], M: Moments
) -> tuple[float, float]:
    """Return L²η̃² and L̃²η², the squared moves into all other directions. Their system has the matrix of Newton's."""
    k0 = k[0] ** 2
    k1 = k[1] ** 2
    k2 = k[2] ** 2
    k3 = k[3] ** 2 + sigma2
    source = k0 * M.M212 + k1 * M.M112 + k2 * M.M202 + k3 * M.M102
    source_tilde = k0 * M.M122 + k1 * M.M022 + k2 * M.M112 + k3 * M.M012
    return linearised(penalty[2], penalty[1], M, M.p * source, M.q * source_tilde)
