"""A learner against a stream, and two exact shortcuts by symmetry."""

import time
from itertools import islice

import numpy as np
import xarray as xr

from itercast.algorithms.eigen.history import History
from itercast.algorithms.eigen.learner import Learner, Perturbed
from itercast.algorithms.eigen.learners import MMWU
from itercast.algorithms.eigen.rewards import checked
from itercast.model.checks import MAX_STEPS, Array, whole
from itercast.model.curves import spaced_steps
from itercast.model.parallel import one_blas_thread
from itercast.model.seeds import Rng, as_seed
from itercast.progress import track
from itercast.simulate.streams import Stream

_STRATA = 96


@one_blas_thread()  # SciPy and NumPy each keep threads, which would compete and blur the timing
def play_game(learner: Learner, stream: Stream, rounds: int, *, rng: Rng = None, checks: int = 60) -> xr.Dataset:
    """Play a fresh learner against a stream.

    Returns, at up to `checks` rounds, `regret` = λ_max(ΣA) − Σ⟨A, P⟩ and the `seconds` spent in the learner so far.
    `last_play` and the `best` vector in hindsight are over `coordinate`.
    """
    rounds = whole("rounds", rounds, 1, stream.length or MAX_STEPS)
    if learner.d != stream.d or learner.rounds:
        raise ValueError(
            f"the learner must be fresh and have the stream's d = {stream.d}, got d = {learner.d} after "
            f"{learner.rounds} rounds"
        )
    generator, last_play = np.random.default_rng(as_seed(rng)), np.zeros(stream.d)
    guess = generator.standard_normal(stream.d)
    marks = set(spaced_steps(rounds, whole("checks", checks, 1) + 1).tolist())
    total, gain, seconds, rows = learner.history, 0.0, 0.0, []
    for t, reward in track(enumerate(islice(stream.rewards(generator, last_play), rounds), 1), rounds, learner.title):
        began = time.perf_counter()
        last_play[:] = learner.play()
        learner.update(reward)
        seconds += time.perf_counter() - began
        gain += learner.expected_gain(reward)
        if learner.history.empty:  # this learner keeps no sum, so keep one for it
            total = History(stream.d) if t == 1 else total
            total.add(checked(reward, stream.d, np.inf))
        if t in marks:
            top, best = total.top(guess / np.linalg.norm(guess))
            rows.append((t, top - gain, seconds))
    at, regret, elapsed = map(np.array, zip(*rows, strict=True))
    vectors = {"last_play": ("coordinate", last_play), "best": ("coordinate", best)}
    return xr.Dataset({"regret": ("round", regret), "seconds": ("round", elapsed), **vectors}, {"round": at})


def alternating_regret(learner: Perturbed | MMWU, trials: int, rng: np.random.Generator) -> Array:
    """Unbiased estimates of the mean regret on the alternating stream, for any d ≥ 3 and any odd horizon.

    S only ever has three eigenspaces, so a round needs three χ² numbers. Rounds are independent, so one pair of rounds
    is drawn from each of some strata, and a pair shares its noise, which cancels most of its variance.
    """
    pairs = learner.T // 2
    edges = np.unique(np.geomspace(1, pairs + 1, _STRATA).round().astype(int)) - 1
    k = rng.integers(edges[:-1], edges[1:], (trials, len(edges) - 1))[..., None]
    energy = learner.energy(np.broadcast_to([1.0, 1, learner.d - 2], (*k.shape[:2], 3)), rng).copy()

    def share(spectrum: Array, rewarded: int) -> Array:
        weights = learner.filter(spectrum.max(axis=-1, keepdims=True) - spectrum, energy) ** 2 * energy
        return weights[..., rewarded] / weights.sum(axis=-1)  # type: ignore[no-any-return]

    losses = 1 - share(k * [1, 1, 0] + [0.5, 0, 0], 1) - share(k * [1, 1, 0] + [0.5, 1, 0], 0)
    return (1 - 1 / learner.d) / 2 + losses @ np.diff(edges)  # type: ignore[no-any-return]


def oja_overlaps(
    d: int, start: float, theta: float, tau: float, steps: Array, trials: int, rng: np.random.Generator
) -> Array:
    """(trial, step): ⟨w, v⟩² of Oja's rule on the spiked stream. Three numbers of each x matter."""
    cosine, kept, out = np.full(trials, start**0.5), set(steps.tolist()), []
    for t in range(1, steps[-1] + 1):
        along, beside = rng.standard_normal((2, trials)) * [[(1 + theta) ** 0.5], [1]]
        sine = np.sqrt(1 - cosine**2)
        push = tau / d * (cosine * along + sine * beside)
        cosine = cosine + push * along
        cosine /= np.sqrt(cosine**2 + (sine + push * beside) ** 2 + push**2 * rng.chisquare(d - 2, trials))
        if t in kept:
            out.append(cosine**2)
    return np.transpose(out)
