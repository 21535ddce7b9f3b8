"""Play an online eigenvector learner against a stream of rewards."""

import time
from itertools import islice

import numpy as np
import xarray as xr

from itercast.algorithms.eigen.history import History
from itercast.algorithms.eigen.krylov import BASIS_NUMBERS
from itercast.algorithms.eigen.learner import Learner
from itercast.algorithms.eigen.rewards import checked
from itercast.progress import track
from itercast.results.curves import spaced_steps
from itercast.simulate.streams import Stream
from itercast.support.checks import MAX_STEPS, checked_int, require_memory
from itercast.support.parallel import one_blas_thread
from itercast.support.seeds import Rng, as_seed


@one_blas_thread()  # SciPy and NumPy each keep threads, which would compete and blur the timing.
def play_game(learner: Learner, stream: Stream, rounds: int, *, rng: Rng = None, checks: int = 60) -> xr.Dataset:
    """Play a fresh learner against a stream.

    learner, stream: the two players, which must have the same d.
    rounds: the number of rounds to play.
    rng: seeds the stream.
    checks: the most rounds to record.

    Returns, at up to `checks` rounds, `regret` = λ_max(ΣA) − Σ⟨A, P⟩, the `share` vᵀ(ΣA)v/λ_max(ΣA) that the round's
    play v captures, and the `seconds` spent in the learner so far. `last_play` and the `best` vector in hindsight are
    over `coordinate`.

    >>> from itercast.algorithms import Oja
    >>> from itercast.simulate.streams import Spiked
    >>> play_game(Oja(8, 50, rng=0), Spiked(8), 50, rng=0).sizes["round"]
    50
    """
    rounds = checked_int("rounds", rounds, 1, stream.length or MAX_STEPS)
    require_room(stream, rounds)
    if learner.d != stream.d or learner.rounds:
        raise ValueError(
            f"the learner must be fresh and have the stream's d = {stream.d}, got d = {learner.d} after "
            f"{learner.rounds} rounds"
        )
    generator = np.random.default_rng(as_seed(rng))
    last_play = np.zeros(stream.d)
    guess = generator.standard_normal(stream.d)
    recorded_rounds = set(spaced_steps(rounds, checked_int("checks", checks, 1) + 1).tolist())
    reward_sum = learner.history
    gain = 0.0
    seconds = 0.0
    rows = []
    for t, reward in track(enumerate(islice(stream.rewards(generator, last_play), rounds), 1), rounds, learner.title):
        began = time.perf_counter()
        last_play[:] = learner.play()
        learner.update(reward)
        seconds += time.perf_counter() - began
        gain += learner.expected_gain(reward)
        if learner.history.empty:  # This learner keeps no sum of the rewards, so one is kept for it.
            reward_sum = History(stream.d) if t == 1 else reward_sum
            reward_sum.add(checked(reward, stream.d, np.inf))
        if t in recorded_rounds:
            top_eigenvalue, best = reward_sum.top(guess / np.linalg.norm(guess))
            captured = reward_sum.times(last_play[None])[0] @ last_play
            rows.append((t, top_eigenvalue - gain, captured / top_eigenvalue if top_eigenvalue else 1.0, seconds))
    at, *columns = map(np.array, zip(*rows, strict=True))
    curves = {name: ("round", values) for name, values in zip(("regret", "share", "seconds"), columns, strict=True)}
    vectors = {"last_play": ("coordinate", last_play), "best": ("coordinate", best)}
    return xr.Dataset(curves | vectors, {"round": at})


def require_room(stream: Stream, rounds: int) -> None:
    """Raise ValueError unless the sum of the rewards, a Krylov basis and some vectors fit in memory."""
    numbers = stream.numbers_kept(rounds) + min(stream.d**2, BASIS_NUMBERS) + 50.0 * stream.d
    require_memory(numbers, f"{rounds:,} rounds at d = {stream.d:,}", "play fewer rounds, or lower d")
