"""Two exact shortcuts by symmetry, which make long games at large d cheap."""

import numpy as np

from itercast.algorithms.eigen.learner import Perturbed
from itercast.algorithms.eigen.learners import MMWU
from itercast.support.checks import Array

_STRATA = 96


def alternating_regret(learner: Perturbed | MMWU, trials: int, rng: np.random.Generator) -> Array:
    """Unbiased estimates of the mean regret on the alternating stream, for any d ≥ 3 and any odd horizon.

    S only ever has three eigenspaces, so a round needs three χ² numbers. Rounds are independent, so one pair of rounds
    is drawn from each of some strata, and a pair shares its noise, which cancels most of its variance.
    """
    pairs = learner.T // 2
    edges = np.unique(np.geomspace(1, pairs + 1, _STRATA).round().astype(int)) - 1
    k = rng.integers(edges[:-1], edges[1:], (trials, len(edges) - 1))[..., None]
    noise_squared_norms = learner.noise_squared_norms(
        np.broadcast_to([1.0, 1, learner.d - 2], (*k.shape[:2], 3)), rng
    ).copy()

    def share(spectrum: Array, rewarded: int) -> Array:
        weights = (
            learner.filter(spectrum.max(axis=-1, keepdims=True) - spectrum, noise_squared_norms) ** 2
            * noise_squared_norms
        )
        return weights[..., rewarded] / weights.sum(axis=-1)  # type: ignore[no-any-return]

    losses = 1 - share(k * [1, 1, 0] + [0.5, 0, 0], 1) - share(k * [1, 1, 0] + [0.5, 1, 0], 0)
    return (1 - 1 / learner.d) / 2 + losses @ np.diff(edges)  # type: ignore[no-any-return]


def oja_overlaps(
    d: int, start: float, theta: float, tau: float, steps: Array, trials: int, rng: np.random.Generator
) -> Array:
    """(trial, step): ⟨w, v⟩² of Oja's rule on the spiked stream. Three numbers of each x matter."""
    cosine = np.full(trials, start**0.5)
    kept = set(steps.tolist())
    out = []
    for t in range(1, steps[-1] + 1):
        along, beside = rng.standard_normal((2, trials)) * [[(1 + theta) ** 0.5], [1]]
        sine = np.sqrt(1 - cosine**2)
        push = tau / d * (cosine * along + sine * beside)
        cosine = cosine + push * along
        cosine /= np.sqrt(cosine**2 + (sine + push * beside) ** 2 + push**2 * rng.chisquare(d - 2, trials))
        if t in kept:
            out.append(cosine**2)
    return np.transpose(out)
