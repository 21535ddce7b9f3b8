"""The four-dimensional recursion of SGD."""

from itercast.compiled import inner
from itercast.predictions.rank_one.fluctuations import Fluctuations
from itercast.predictions.rank_one.moves import Move, residual
from itercast.problems.geometry import Point, Sizes


@inner
def mean_move(state: Point, lam: float, sizes: Sizes) -> Move:
    """Return the expected update of a gradient step, as the five rescaled components of a `Move`."""
    rate = (state[0] ** 2 + state[1] ** 2) / lam
    rate_tilde = (state[2] ** 2 + state[3] ** 2) / lam
    e, k1, k2, k3 = residual(state)
    shared = 3 * e**2 + k1**2 + k2**2 + k3**2 + sizes.sigma**2
    u = (sizes.d_tilde - 2) / sizes.m * rate**2 * (shared + 2 * k2**2)
    u_tilde = (sizes.d - 2) / sizes.m * rate_tilde**2 * (shared + 2 * k1**2)
    return Move((rate + rate_tilde) * e, rate_tilde * k1, rate * k2, u, u_tilde)


@inner
def limiting_lam(state: Point, sizes: Sizes) -> float:
    """Return a λ so large that a prox-linear step from this state is a short gradient step, to ten digits."""
    squared_norm: float = state[0] ** 2 + state[1] ** 2 + state[2] ** 2 + state[3] ** 2
    return 1e10 * (1 + (sizes.d + sizes.d_tilde) / sizes.m) * squared_norm


@inner
def stretch_fluctuations(stretch: float, out: Fluctuations) -> None:
    """Turn the fluctuations of a very short step into those of a gradient step that is so many times as long."""
    factors = stretch, stretch, stretch, stretch**2, stretch**2
    for i in range(5):
        out.move_offset[i] = 0.0
        for j in range(5):
            out.move_covariance[i, j] *= factors[i] * factors[j]
