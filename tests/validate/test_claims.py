import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from itercast import Problem
from itercast.algorithms import FTCL, FTPL, MMWU, Oja
from itercast.predictions.regret import oja_overlap
from itercast.simulate import simulate
from itercast.validate import assert_claim, claims, verify
from itercast.validate.decision import decide
from itercast.validate.definitions import eigenvectors
from itercast.validate.lab import Lab


@pytest.mark.parametrize("name", claims())
def test_the_claim_holds(name, seed):
    assert assert_claim(name, rng=seed).panels


def scaled_lam(factor):
    """Runs whose λ is off by a factor, which may depend on the setting."""

    def runner(problem, method, *args, **options):
        wrong = replace(method, lam=method.lam * factor(problem, method)) if method.has_lam else method
        return simulate(problem, wrong, *args, **options)

    return runner


def noisier(problem, *args, **options):
    return simulate(replace(problem, sigma=1.3 * problem.sigma + 1e-9), *args, **options)


def wider_when_reduced(problem, *args, **options):
    return simulate(
        Problem(problem.d + 2 * (options["engine"] == "reduced"), problem.sigma, problem.d_tilde), *args, **options
    )


def shaken(*args, **options):
    runs = simulate(*args, **options)
    return runs.assign(alpha=runs.alpha + np.random.default_rng(0).normal(0, 1e-4, runs.alpha.shape))


@pytest.mark.parametrize(
    ("name", "runner"),
    [
        ("tracking", noisier),
        ("noiseless-tracking", noisier),
        ("engines", wider_when_reduced),
        ("gap", scaled_lam(lambda *_: 1.05)),
        ("large-d", scaled_lam(lambda *_: 1.3)),
        ("band-coverage", scaled_lam(lambda *_: 1.05)),
        ("fluctuation-scale", scaled_lam(lambda _, method: math.sqrt(method.m))),
        ("fluctuation-bound", shaken),
        ("fluctuation-constant", scaled_lam(lambda *_: 1.4)),
        ("steps-to-noise", scaled_lam(lambda *_: 10)),
        ("speed-up", scaled_lam(lambda _, method: math.sqrt(method.m))),
        ("sample-complexity", scaled_lam(lambda problem, _: problem.d / 100)),
        ("floor", noisier),
        ("lambda-dependence", scaled_lam(lambda *_: 1.5)),
        ("linear-convergence", noisier),
    ],
)
def test_the_claim_fails_in_a_world_where_it_is_false(name, runner, seed):
    claim, lab = claims()[name], Lab(seed, simulate=runner)
    assert (
        decide(name, lambda n: claim.look(lab, n), [claim.first_trials, 4 * claim.first_trials], 1e-3, seed).status
        == "disagrees"
    )


def mistuned(kind, factor):
    return lambda d, T, **options: kind(d, T, eta=factor * kind(d, T).eta, **options)


class Forgetful(Oja):
    def _absorb(self, reward):
        if self.rounds % 2:
            super()._absorb(reward)


@pytest.mark.parametrize(
    ("name", "part", "wrong"),
    [
        ("leader-regret", "FollowTheLeader", MMWU),
        ("mmwu-regret", "MMWU", mistuned(MMWU, 100)),
        ("mmwu-alternating", "MMWU", mistuned(MMWU, 1.5)),
        ("regret-in-t", "FTPL", partial(FTPL, c=0)),
        ("regret-in-d", "FTPL", partial(FTPL, c=0)),
        ("ftcl-regret", "FTCL", mistuned(FTCL, 100)),
        ("ftcl-regret", "FTCL", mistuned(FTCL, 0.01)),
        ("ftcl-cost", "FTCL", lambda d, T, **options: FTCL(d, T, **options | {"eta": 1 / T})),
        ("fresh-noise", "FTPL", partial(FTPL, c=0)),
        ("oja", "oja_overlap", lambda time, start, theta, tau: oja_overlap(time, start, theta, 1.2 * tau)),
        ("shortcuts", "Oja", Forgetful),
    ],
)
def test_the_claim_fails_for_a_wrong_learner(name, part, wrong, monkeypatch, seed):
    monkeypatch.setattr(eigenvectors, part, wrong)
    if part in eigenvectors.RANDOMISED:
        monkeypatch.setitem(eigenvectors.RANDOMISED, part, wrong)
    assert verify(name, rng=seed)[0].status == "disagrees"


def test_an_unknown_claim_is_refused_before_any_is_checked():
    with pytest.raises(ValueError, match="did you mean 'floor'"):
        verify(["tracking", "flor"])
