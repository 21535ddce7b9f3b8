"""The four-dimensional recursion of SGD. A trailing t stands for a tilde."""

from itercast.compiled import inline, inner
from itercast.predictions.rank_one import prox_linear
from itercast.predictions.rank_one.moves import Move, apply_move, push_forward, residual
from itercast.predictions.rank_one.saddle import Work, fluctuate
from itercast.problems.geometry import Point, Sizes


@inline
def advance(state: Point, lam: float, batch: int, sizes: Sizes, work: Work) -> Point:
    return apply_move(state, _move(state, lam, sizes))


@inner
def noise(state: Point, lam: float, batch: int, sizes: Sizes, work: Work) -> None:
    """An SGD step is a prox-linear step at λ′ → ∞, stretched by λ′/λ. Its mean has no offset."""
    huge = (
        1e10
        * (1 + (sizes.d + sizes.d_tilde) / sizes.m)
        * (state[0] ** 2 + state[1] ** 2 + state[2] ** 2 + state[3] ** 2)
    )
    fluctuate(prox_linear.solve(state, huge, sizes, work)[1], prox_linear.ALL_UNKNOWNS, work)
    stretch = huge / lam
    factors = stretch, stretch, stretch, stretch**2, stretch**2
    for i in range(5):
        work.offset[i] = 0.0
        for j in range(5):
            work.scatter[i, j] *= factors[i] * factors[j]
    push_forward(state, _move(state, lam, sizes), work)


@inline
def _move(state: Point, lam: float, sizes: Sizes) -> Move:
    rate, ratet = (state[0] ** 2 + state[1] ** 2) / lam, (state[2] ** 2 + state[3] ** 2) / lam
    e, k1, k2, k3 = residual(state)
    both = 3 * e**2 + k1**2 + k2**2 + k3**2 + sizes.sigma**2
    u = (sizes.d_tilde - 2) / sizes.m * rate**2 * (both + 2 * k2**2)
    ut = (sizes.d - 2) / sizes.m * ratet**2 * (both + 2 * k1**2)
    return Move((rate + ratet) * e, ratet * k1, rate * k2, u, ut)
