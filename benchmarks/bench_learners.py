import math
from itertools import islice

import numpy as np
import pytest

from benchmarks import literal_learners
from benchmarks.conftest import in_own_process, seconds
from itercast.algorithms import LEARNERS, Factor
from itercast.simulate.streams import Alternating, Spiked

T = 4000


@pytest.mark.parametrize("spectrum", ["spiked", "no gap"])
@pytest.mark.parametrize(
    ("name", "d"),
    [(name, d) for d in (2000, 100, 16) for name in literal_learners.FORMULAS if (name, d) != ("mmwu", 2000)],
)
def bench_a_round(race, name, d, spectrum):
    """Half way through the game, so that S has full rank. With no gap, its eigenvalues are uniform on [0, T/2]."""
    rng = np.random.default_rng(0)
    stream = Spiked(d, None if spectrum == "spiked" else 0).rewards(rng, None)
    F = np.hstack([reward.F for reward in islice(stream, T // 2)])
    F = F if spectrum == "spiked" else np.linalg.qr(rng.normal(size=(d, d))).Q * np.sqrt(rng.uniform(0, T / 2, d))
    learner, S = LEARNERS[name](d, T, rng=0), F @ F.T
    learner.history.add(Factor(F))
    for _ in range(T // 2):
        learner._scale.add(1.0)
    counts = (33, 1) if d == 2000 else (200, 200)
    rewards = list(islice(stream, counts[0]))

    def ours():
        for reward in rewards:
            learner.play()
            learner.update(reward)

    def literal():
        for reward in rewards[: counts[1]]:
            literal_learners.play(name, S, T, rng)
            S[...] += reward.F * reward.F.T

    race(
        f"{learner.title}, d = {d:,}, {spectrum}", ours, "literal, full `eigh`", literal, counts, 3 if d == 2000 else 9
    )


@pytest.mark.parametrize("d", [2000, 100, 16])
def bench_oja(race, d):
    rewards, learner = (
        list(islice(Spiked(d).rewards(np.random.default_rng(0), None), 500)),
        LEARNERS["oja"](d, T, rng=0),
    )

    def ours():
        for reward in rewards:
            learner.play()
            learner.update(reward)

    def literal():
        w = np.ones(d)
        for reward in rewards:
            w = w + 0.01 * (reward.F @ (w @ reward.F))
            w /= np.linalg.norm(w)

    race(f"Oja's rule, d = {d:,}", ours, "literal", literal, (500, 500), 9)


def bench_a_sparse_stream(note):
    code = "from itercast.simulate.streams import Matchings\nfrom itercast.validate.learners import compare_learners\n"
    time, peak = in_own_process(
        code + "compare_learners(Matchings(10**5), 100, learners=['ftcl', 'ftpl', 'sketch', 'oja'], rng=0)"
    )
    note("Four learners, 100 sparse rounds at d = 10⁵", f"{time:.0f} s, {peak:.0f} MB")


@pytest.mark.parametrize("name", LEARNERS)
def bench_a_million_rounds(note, name):
    learner, regret = LEARNERS[name](4, 10**6, rng=0), 10**6 / 2

    def run():
        nonlocal regret
        for reward in islice(Alternating(4).rewards(np.random.default_rng(0), None), 10**6):
            regret -= np.sum((learner.play() @ reward.F) ** 2)
            learner.update(reward)

    time = seconds(run)
    assert math.isfinite(regret)
    note(f"10⁶ alternating rounds at d = 4, {learner.title}", f"{time:.0f} s, regret {regret:,.0f}")
