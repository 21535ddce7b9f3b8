"""Each claim holds, and fails once a fault is planted in the code that users run."""

import math

import numpy as np
import pytest

from itercast.algorithms import FTCL, FTPL, MMWU, FollowTheLeader, Learner, Oja
from itercast.algorithms.eigen.learner import Perturbed
from itercast.simulate import Sampler
from itercast.simulate.rank_one import reduced
from itercast.validate import assert_claim, catalogue, claims, verify

BUILT_IN = [name for name, each in claims().items() if each.is_built_in]
NAMES = [pytest.param(name, marks=[pytest.mark.slow] * name.startswith("reused-")) for name in BUILT_IN]


@pytest.mark.parametrize("name", NAMES)
def test_the_claim_holds(name, seed):
    assert assert_claim(name, rng=seed).panels


def in_the_engines(change, run=Sampler.fill):
    """The engines are handed another setting than `simulate` was asked for."""
    return Sampler, "fill", lambda engine, *rest: run(type(engine)(change(engine.setting)), *rest)


def scaled_lam(factor):
    return in_the_engines(lambda each: each.varied({"lam": np.minimum(each.method.lam * factor(each), 1e18)}))


NOISIER = in_the_engines(lambda setting: setting.varied({"sigma": 1.3 * setting.problem.sigma + 1e-9}))


def wider(setting, sizes_of=reduced.sizes_of):
    return sizes_of(setting)._replace(d=setting.problem.d + 2.0)


def shaken(engine, trials, workers, run=Sampler.fill):
    run(engine, trials, workers)
    trials.out[0] += np.random.default_rng(0).normal(0, 1e-4, trials.out[0].shape)


def rate_times(kind, factor):
    rate = kind._default_rate
    return kind, "_default_rate", lambda self, eta: factor * rate(self, eta)


def every_other_round(self, reward, absorb=Oja._absorb):
    if self.rounds % 2:
        absorb(self, reward)


def stale_noise(self, *sizes, init=Perturbed.__init__, **options):
    init(self, *sizes, **options | {"fresh_noise": False})


FAULTS = {
    "tracking": scaled_lam(lambda _: 1.02),
    "noiseless-tracking": scaled_lam(lambda _: 1.05),
    "sgd-tracking": scaled_lam(lambda _: 1.02),
    "alt-min-tracking": NOISIER,
    "engines": (reduced, "sizes_of", wider),
    "gap": scaled_lam(lambda _: 1.05),
    "large-d": scaled_lam(lambda _: 1.3),
    "band-coverage": scaled_lam(lambda _: 1.05),
    "fluctuation-scale": scaled_lam(lambda setting: math.sqrt(setting.method.m)),
    "fluctuation-bound": (Sampler, "fill", shaken),
    "fluctuation-constant": scaled_lam(lambda _: 1.4),
    "steps-to-noise": scaled_lam(lambda _: 10),
    "speed-up": scaled_lam(lambda setting: math.sqrt(setting.method.m)),
    "sample-complexity": scaled_lam(lambda setting: setting.problem.d / 100),
    "floor": NOISIER,
    "lambda-dependence": scaled_lam(lambda _: 1.5),
    "linear-convergence": NOISIER,
    **dict.fromkeys(["spectrum", "rows", "index-models", "rank-two", "random-start"], scaled_lam(lambda _: 1.3)),
    **dict.fromkeys(["overfitting", "reused-sgd", "reused-prox-linear"], scaled_lam(lambda _: 1.3)),
    **dict.fromkeys(["adam", "adam-spectrum", "clipping"], scaled_lam(lambda _: 1.3)),
    "leader-regret": (FollowTheLeader, "_mix", lambda self: np.eye(self.d)),
    "mmwu-regret": rate_times(MMWU, 100),
    "mmwu-alternating": (Learner, "_absorb", lambda self, reward: [self.history.add(reward) for _ in range(2)]),
    "regret-in-t": (FTPL, "c", 0),
    "regret-in-d": (FTPL, "c", 0),
    "ftcl-regret": rate_times(FTCL, 100),
    "ftcl-cost": rate_times(FTCL, 1e-6),
    "fresh-noise": (Perturbed, "__init__", stale_noise),
    "oja": (Oja, "_absorb", every_other_round),
    "shortcuts": (Oja, "_absorb", every_other_round),
}


@pytest.mark.parametrize("name", NAMES)
def test_the_claim_fails_with_a_fault_planted(name, monkeypatch, seed):
    monkeypatch.setattr(*FAULTS[name])
    assert verify(name, rng=seed)[0].status == "disagrees"


def test_families_in_two_processes_give_the_verdicts_of_one(monkeypatch, seed):
    few = {name: claims()[name] for name in ("speed-up", "floor", "oja")}
    monkeypatch.setattr(catalogue, "claims", lambda: few)
    alone, apart = ([each.to_dict() for each in verify(rng=seed, workers=workers)] for workers in (1, 2))
    assert apart == alone
    assert [each["settings"]["claim"] for each in apart] == list(few)


def test_an_unknown_claim_is_refused_before_any_is_checked():
    with pytest.raises(ValueError, match="did you mean 'floor'"):
        verify(["tracking", "flor"])
