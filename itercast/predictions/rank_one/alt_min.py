"""The recursion of alternating minimisation, after Chandrasekher, Lou and Pananjady. Batch 0 refits μ, and batch 1 ν.

With ν held, α⁺ = α̃/L̃² and β⁺² = τ(σ² + s̃²)/L̃², where τ·E[g²/(1 + τg²)] = d/m.
"""

import math

from itercast.compiled import expanded, inner
from itercast.predictions.rank_one.fluctuations import Fluctuations, Saddle
from itercast.predictions.rank_one.moments import Quadrature, resolvents
from itercast.problems.geometry import Point, Sizes, polar


@expanded
def refit(state: Point, batch: int, sizes: Sizes, rule: Quadrature) -> Point:
    """Return the state after the least-squares fit of one side, with the other held."""
    L, c, s = polar(state[2 - 2 * batch], state[3 - 2 * batch])
    tau = resolvents(1.0, 0.0, 0.0, sizes[batch] / sizes.m, rule).q
    alpha, beta = c / L, math.sqrt(tau * (sizes.sigma**2 + s**2)) / L
    return (state[0], state[1], alpha, beta) if batch else (alpha, beta, state[2], state[3])


@expanded
def saddle_point(state: Point, batch: int, sizes: Sizes, rule: Quadrature) -> Saddle:
    """Return a refit as the saddle point of a prox-linear step that has λ = 0 and the other side frozen."""
    _, _, s = polar(state[2 - 2 * batch], state[3 - 2 * batch])
    aspect_ratio = (sizes[batch] - 1) / sizes.m  # The direction of the truth is counted apart, as δ₀.
    tau = resolvents(1.0, 0.0, 0.0, aspect_ratio, rule).q
    return Saddle(
        k=(0.0, 0.0, s, 0.0),
        sigma2=sizes.sigma**2,
        penalty=(0.0, 0.0, 0.0),
        u=(0.0, tau * (sizes.sigma**2 + s**2)),
        p=(0.0, tau),
        aspect_ratios=(0.0, aspect_ratio),
        m=sizes.m,
    )


@inner
def push_forward(state: Point, batch: int, u_tilde: float, out: Fluctuations) -> None:
    """Fill in the mean and the covariance of α, β², α̃ and β̃² after a refit, from those of its saddle point."""
    L, c, _ = polar(state[2 - 2 * batch], state[3 - 2 * batch])
    for i in range(4):
        out.mean[i] = state[i] ** 2 if i % 2 else state[i]
        for j in range(4):
            out.covariance[i, j] = 0.0
    alpha = 2 * batch
    beta2 = 2 * batch + 1
    out.mean[alpha] = c / L
    out.mean[beta2] = (u_tilde + out.move_offset[4]) / L**2
    out.covariance[alpha, alpha] = out.move_covariance[0, 0] / L**2
    out.covariance[beta2, beta2] = out.move_covariance[4, 4] / L**4
