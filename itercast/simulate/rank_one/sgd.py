"""One exact SGD step at a cost free of d. Here v = r/(λm), and xᵀWx is ‖x‖² times a χ² variable."""

from itercast.compiled import expanded
from itercast.compiled.lanes import broadcast
from itercast.problems.geometry import Point, Sizes
from itercast.problems.starts import State
from itercast.simulate.rank_one.batch import BATCH_VECTORS, G_TILDE, G, R, draw_batch, move_by
from itercast.simulate.rank_one.vectors import Workspace, draw_chi_square, sum_over_samples

VECTORS = BATCH_VECTORS


def iterations(sizes: Sizes, start: State, lam: float) -> float:
    """Return the number of iterations of a solver, of which a gradient step needs none."""
    return 0


@expanded
def step(state: Point, lam: float, sizes: Sizes, work: Workspace) -> tuple[Point, bool]:
    """Return the next state, and True, since there is no solve that could fail."""
    draw_batch(state, sizes.sigma, work)
    vectors = work.vectors
    v = work.vectors[R]
    size = size_tilde = broadcast(0.0)
    for i in range(len(v)):
        v[i] *= 1 / (lam * sizes.m)
        size += (vectors[G_TILDE, i] * v[i]) ** 2
        size_tilde += (vectors[G, i] * v[i]) ** 2
    eta2 = sum_over_samples(size, work) * draw_chi_square(sizes.d - 2, work)
    eta2_tilde = sum_over_samples(size_tilde, work) * draw_chi_square(sizes.d_tilde - 2, work)
    return move_by(state, v, eta2, eta2_tilde, work), True
