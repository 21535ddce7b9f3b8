"""The recursion of alternating minimisation, after Chandrasekher, Lou and Pananjady. Batch 0 refits μ and batch 1 ν.

With ν held, α⁺ = α̃/L̃² and β⁺² = τ(σ² + s̃²)/L̃², where τ·E[g²/(1 + τg²)] = d/m.
"""

import math

import numpy as np

from itercast.compiled import inline, inner
from itercast.predictions.rank_one.moments import resolvents
from itercast.predictions.rank_one.saddle import Saddle, Work, fluctuate
from itercast.problems.geometry import Point, Sizes, polar

_ONE_SIDE = np.array([0, 4, 6])  # δ₀, ũ and q: this is the prox-linear saddle with λ = 0 and the other side frozen


@inner
def advance(state: Point, lam: float, batch: int, sizes: Sizes, work: Work) -> Point:
    L, c, s = polar(state[2 - 2 * batch], state[3 - 2 * batch])
    alpha, beta = c / L, math.sqrt(_tau(sizes[batch] / sizes.m, work) * (sizes.sigma**2 + s**2)) / L
    return (state[0], state[1], alpha, beta) if batch else (alpha, beta, state[2], state[3])


@inner
def noise(state: Point, lam: float, batch: int, sizes: Sizes, work: Work) -> None:
    L, c, s = polar(state[2 - 2 * batch], state[3 - 2 * batch])
    load = (sizes[batch] - 1) / sizes.m  # the direction of the truth is counted apart, as δ₀
    tau = _tau(load, work)
    ut = tau * (sizes.sigma**2 + s**2)
    saddle = Saddle(
        k=(0.0, 0.0, s, 0.0),
        sigma2=sizes.sigma**2,
        penalty=(0.0, 0.0, 0.0),
        u=(0.0, ut),
        p=(0.0, tau),
        load=(0.0, load),
        m=sizes.m,
    )
    fluctuate(saddle, _ONE_SIDE, work)
    for i in range(4):
        work.mean[i] = state[i] ** 2 if i % 2 else state[i]
        for j in range(4):
            work.covariance[i, j] = 0.0
    alpha = 2 * batch
    beta2 = 2 * batch + 1
    work.mean[alpha] = c / L
    work.mean[beta2] = (ut + work.offset[4]) / L**2
    work.covariance[alpha, alpha] = work.scatter[0, 0] / L**2
    work.covariance[beta2, beta2] = work.scatter[4, 4] / L**4


@inline
def _tau(load: float, work: Work) -> float:
    return resolvents(1.0, 0.0, 0.0, load, work.rule).q
