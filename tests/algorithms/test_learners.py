import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.linalg import expm
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine

from benchmarks import literal_learners
from itercast.algorithms import FTCL, LEARNERS, MMWU, Factor, FollowTheLeader, Oja
from itercast.algorithms.eigen.three_products import three_products
from itercast.simulate.games import play_game
from itercast.simulate.streams import STREAMS, Alternating, DataRows, Matchings, Spiked
from itercast.validate.learners import compare_learners
from tests.strategies import powers

D, T = 150, 400


def histories(rng):
    basis = np.linalg.qr(rng.normal(size=(D, D))).Q
    return {
        "zero": [],
        "low rank": [basis[:, :2]] * 20,
        "a repeated top": [basis[:, :5]] * 60 + [basis[:, 5:] * rng.random(D - 5)] * 30,
        "a switch": [basis[:, :1]] * 100 + [basis[:, 1:2]] * 130,
        "no gap": [basis * np.sqrt(rng.random(D))] * 200,
    }


def assert_parallel(u, v):
    np.testing.assert_allclose(u * np.sign(u @ v), v, atol=1e-6 / np.sqrt(len(u)))


@pytest.mark.parametrize("solver", ["krylov", "auto", "dense"])
@pytest.mark.parametrize("name", ["ftpl", "ftcl", "sketch"])
@pytest.mark.parametrize("history", histories(np.random.default_rng(0)))
def test_plays_match_the_literal_formulas_with_the_same_noise(name, solver, history, seed):
    learner, twin, S = LEARNERS[name](D, T, rng=seed, solver=solver), np.random.default_rng(seed), np.zeros((D, D))
    for t, F in enumerate(histories(np.random.default_rng(seed))[history]):
        if t % 10 == 0:
            assert_parallel(learner.play(), literal_learners.play(name, S, T, twin))
        learner.update(Factor(F))
        S += F @ F.T
    assert_parallel(learner.play(), literal_learners.play(name, S, T, twin))


@pytest.mark.parametrize("d", [8, 200])
@pytest.mark.parametrize("name", ["ftpl", "ftcl", "sketch", "oja"])
def test_the_form_of_a_reward_changes_nothing(name, d, seed):
    rng, forms = np.random.default_rng(seed), [Factor, lambda F: F @ F.T, lambda F: sparse.coo_matrix(F @ F.T)]
    learners = [LEARNERS[name](d, rng=seed) for _ in range(4)]
    for t in range(70):
        F = rng.normal(size=(d, 2)) * (rng.random((d, 2)) < 4 / d)
        F /= max(np.linalg.norm(F), 1)
        for learner, form in zip(learners, [*forms, forms[t // 30]], strict=True):
            learner.update(form(F))
    plays = [learner.play() for learner in learners]
    for play in plays[1:]:
        assert_parallel(play, plays[0])


@pytest.mark.parametrize("d", [5, 60])
@pytest.mark.parametrize("name", LEARNERS)
def test_a_learner_can_be_pickled_in_the_middle_of_a_round(name, d):
    learner, A = LEARNERS[name](d, rng=0), np.diag(np.linspace(0, 1, d))
    learner.update(A)
    learner.play()
    twin = pickle.loads(pickle.dumps(learner))
    assert twin.expected_gain(sparse.csr_matrix(A).todense()) == pytest.approx(learner.expected_gain(A))
    np.testing.assert_array_equal(twin.play(), learner.play())


def test_oja_refuses_a_reward_that_overflows():
    learner = Oja(3, start=[1, 1, 1])
    with np.errstate(over="ignore"), pytest.raises(ValueError, match="overflows"):
        learner.update(np.full((3, 3), 1.68e308))
    np.testing.assert_allclose(learner.play(), 3**-0.5)


def uneven_rows(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(2000, 50)) * np.r_[4, np.ones(49)] * np.exp(0.7 * rng.normal(size=(2000, 1)))
    return rows / np.linalg.norm(rows, axis=1).max()


def share_captured(learner, rows):
    """Averaged over plays, since most learners draw theirs."""
    for row in rows:
        learner.update(Factor(row))
    plays = np.array([learner.play() for _ in range(50)])
    return np.sum((rows @ plays.T) ** 2) / 50 / np.linalg.norm(rows, 2) ** 2


@pytest.mark.parametrize("horizon", [2000, None])
@pytest.mark.parametrize("name", LEARNERS)
def test_defaults_follow_the_scale_of_uneven_rows(name, horizon, seed):
    rows = uneven_rows(seed)
    share, scaled = (share_captured(LEARNERS[name](50, horizon, rng=seed), each) for each in (rows, 0.01 * rows))
    assert share == pytest.approx(scaled, abs=1e-6)
    assert share > {"ftpl": 0.15, "ftcl": 0.5}.get(name, 0.9)  # FTPL pays √d


@pytest.mark.parametrize("load", [load_breast_cancer, load_diabetes, load_digits, load_wine])
def test_oja_finds_the_first_component_of_real_tables(load, seed):
    row = compare_learners(DataRows(load().data), learners=["oja"], rng=seed).table[0]
    assert 0.9 < row["share captured"] <= 1 + 1e-12


@pytest.mark.parametrize("quiet", [0, 1, 30, 300, 900])
@pytest.mark.parametrize("size", [1e-6, 0.1])
def test_mmwu_keeps_its_bound_when_small_rewards_turn_large(quiet, size):
    """The adversary rewards whichever of two directions has the less weight."""
    learner, totals, gain = MMWU(2, 1000, rng=0), np.zeros(2), 0.0
    for t in range(1000):
        learner.play()
        weights = [learner.expected_gain(np.diag(row)) for row in np.eye(2)]
        reward = np.eye(2)[np.argmin(weights)] * (size if t < quiet else 1) * (0.5 if t == quiet else 1)
        gain += weights @ reward
        totals += reward
        learner.update(np.diag(reward))
    assert totals.max() - gain <= np.sqrt(1000 * np.log(2) / 2) + 2


@pytest.mark.parametrize("d", [129, 400])
def test_the_leader_breaks_ties_by_its_seed(d):
    def play(seed):
        learner = FollowTheLeader(d, rng=seed)
        learner.update(Factor(np.eye(d)[:, :5]))
        return learner.play()

    np.testing.assert_array_equal(play(1), play(1))
    assert np.linalg.norm(play(1)[:5]) == pytest.approx(1)
    assert abs(play(1) @ play(2)) < 0.999


def test_the_leader_is_found_again_after_an_orthogonal_switch(seed):
    assert play_game(FollowTheLeader(200, rng=seed), Alternating(200), 101, rng=seed).regret[-1] == pytest.approx(
        50.5, abs=0.05
    )


@pytest.mark.parametrize("d", [4, 50])
def test_mmwu_plays_the_matrix_exponential(d, seed):
    basis = np.linalg.qr(np.random.default_rng(seed).normal(size=(d, 2))).Q
    learner, A = MMWU(d, eta=2, rng=seed), basis * [1, 0.5] @ basis.T
    learner.update(A)
    plays = np.array([learner.play() for _ in range(4000)])
    P = expm(2 * A) / np.trace(expm(2 * A))
    np.testing.assert_allclose(plays.T @ plays / 4000, P, atol=0.04)
    assert np.mean(np.sum(plays @ A * plays, axis=1)) == pytest.approx(np.vdot(A, P), abs=0.04)
    assert learner.expected_gain(A) == pytest.approx(np.vdot(A, P))


@given(
    st.sampled_from(list(LEARNERS)),
    st.sampled_from([2, 3, 40, 140]),
    st.none() | powers(0, 12).map(int),
    powers(-90, 90),
    st.integers(0, 99),
)
def test_any_scale_and_horizon_gives_unit_plays(name, d, horizon, bound, seed):
    learner = LEARNERS[name](d, horizon, bound=bound, rng=seed)
    for _, reward in zip(range(4), Spiked(d).rewards(np.random.default_rng(seed), None), strict=False):
        learner.update(Factor(np.sqrt(bound) * reward.F))
        assert np.linalg.norm(learner.play()) == pytest.approx(1)


@pytest.mark.parametrize("name", ["mmwu", "ftcl", "sketch"])
def test_a_sum_as_large_as_a_million_rounds_make_overflows_nothing(name):
    learner = LEARNERS[name](4, eta=1, bound=1e6, rng=0)
    learner.update(np.diag([1e6, 0, 5e5, 0]))
    assert abs(learner.play()[0]) == pytest.approx(1)


@pytest.mark.parametrize("name", ["mmwu", "ftcl", "sketch", "ftpl"])
def test_regret_is_sublinear_without_a_horizon(name, seed):
    assert play_game(LEARNERS[name](8, rng=seed), Alternating(8), 4000, rng=seed).regret[-1] < 0.1 * 4000


@pytest.mark.parametrize("d", [6, 300])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_bad_reward_is_named_and_changes_nothing(d, form):
    v = np.ones((d, 1)) / np.sqrt(d)
    bad = {
        "must be": form(np.eye(d + 1)),
        "not symmetric": form(np.tri(d) / d),
        "NaN": form(np.diag([np.nan] + [0] * (d - 1))),
        "negative eigenvalue": form(0.5 * np.eye(d) - 0.6 * v @ v.T),
        "above the bound of 1": form(1.05 * v @ v.T),
        "real numbers": form(np.eye(d) * 1j),
        "rows, got": Factor(v[1:]),
        "infinity": Factor(v * np.inf),
        "raise the learner's bound": Factor(np.hstack([v, v])),
    }
    learner, twin = FTCL(d, rng=0), FTCL(d, rng=0)
    for message, reward in bad.items():
        with pytest.raises(ValueError, match=message):
            learner.update(reward)
    for each in (learner, twin):
        each.update(form(v @ v.T))
    np.testing.assert_array_equal(learner.play(), twin.play())
    Oja(d).update(form(1e6 * v @ v.T))


@pytest.mark.parametrize("stream", [Spiked(20_000), Matchings(20_000)], ids=str)
@pytest.mark.parametrize("name", ["ftcl", "ftpl", "sketch", "oja", "leader"])
def test_large_sparse_and_low_rank_streams_build_no_square_array(name, stream):
    tracemalloc.start()
    play_game(LEARNERS[name](stream.d, 5, rng=0), stream, 5, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stream.d**2 * 8 / 5
    with pytest.raises(ValueError, match="limited to 10,000"):
        MMWU(stream.d)


@pytest.mark.parametrize("stream", STREAMS)
def test_the_command_runs_each_stream(itercast, stream):
    assert len(json.loads(itercast("eigen", "--stream", stream, "--rounds", 30, "--json").stdout)["table"]) == 6


def test_the_command_saves_the_first_principal_component(itercast):
    pixels = load_digits().data[:300]
    pd.DataFrame(pixels).add_prefix("pixel ").to_csv("digits.csv")
    assert itercast("eigen", "digits.csv", "--learners", "leader,oja").returncode == 0
    saved, component = pd.read_csv("reports/eigen/learned-vectors.csv"), np.linalg.eigh(np.cov(pixels.T))[1][:, -1]
    assert_parallel(saved["best"].values, component)
    assert (saved["coordinate"][5], abs(saved["leader"] @ component) > 0.99) == ("pixel 5", True)


@pytest.mark.parametrize("d", [3, 8, 37, 130, 259])
def test_three_products_in_one_pass_read_only_the_lower_triangle(d):
    rng = np.random.default_rng(d)
    S, X = rng.normal(size=(d, d)), rng.normal(size=(3, d))
    np.testing.assert_allclose(three_products(S, X), X @ (np.tril(S) + np.tril(S, -1).T), atol=1e-12)
