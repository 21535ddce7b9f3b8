"""One exact SGD step at a cost free of d: v = r/(λm), and xᵀWx is ‖x‖² times a χ²."""

from itercast.compiled import inner
from itercast.compiled.lanes import broadcast
from itercast.problems.geometry import Point, Sizes
from itercast.problems.starts import State
from itercast.simulate.rank_one.batch import BATCH_SLOTS, GT, G, R, draw_batch, move_by
from itercast.simulate.rank_one.vectors import Space, draw_chi_square, summed

SLOTS = BATCH_SLOTS


def iterations(sizes: Sizes, start: State, lam: float) -> float:
    return 0


@inner
def step(state: Point, lam: float, sizes: Sizes, space: Space) -> tuple[Point, bool]:
    draw_batch(state, sizes.sigma, space)
    at = space.vectors
    v = space.vectors[R]
    size = sizet = broadcast(0.0)
    for i in range(len(v)):
        v[i] *= 1 / (lam * sizes.m)
        size += (at[GT, i] * v[i]) ** 2
        sizet += (at[G, i] * v[i]) ** 2
    eta2 = summed(size, space) * draw_chi_square(sizes.d - 2, space)
    eta2t = summed(sizet, space) * draw_chi_square(sizes.d_tilde - 2, space)
    return move_by(state, v, eta2, eta2t, space), True
