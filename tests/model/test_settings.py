import dataclasses
import re

import numpy as np
import pytest

from itercast import SGD, AltMin, Problem, ProxLinear, State
from itercast.predictions import predict
from itercast.simulate import simulate
from itercast.support.seeds import as_seed

SETTING = Problem(50, 0.1), ProxLinear(8, 10), State.from_overlap(0.9)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: Problem(2.5), "got 2.5"),
        (lambda: Problem(2), "d must be a whole number from 3"),
        (lambda: Problem("200"), "got '200'"),
        (lambda: Problem(10**400), "d must be"),
        (lambda: Problem(10, np.nan), "sigma must be a number from 0 to 1e+09, got nan"),
        (lambda: Problem(10, d_tilde=True), "d_tilde"),
        (lambda: ProxLinear(0, 1), "m must be a whole number from 1"),
        (lambda: ProxLinear(1, 0), "lam must be a number from 1e-15 to 1e+18, got 0"),
        (lambda: ProxLinear(1, [1, np.nan]), "lam[1]"),
        (lambda: ProxLinear(1, [[1, 2]]), "shape (1, 2)"),
        (lambda: ProxLinear(1, None), "got None"),
        (lambda: State(0, 0, 1, 0), "the start is zero (alpha = 0, beta = 0)"),
        (lambda: State(1, -0.1, 1, 0), "beta"),
        (lambda: State.from_overlap(1.5), "overlap"),
        (lambda: predict(SETTING[0], ProxLinear(8, [1, 2]), SETTING[2], 3), "lam holds 2 values but steps is 3"),
        (lambda: predict(SETTING[0], AltMin(50), SETTING[2], 3), "needs m > d"),
        (lambda: predict(SETTING[0], SETTING[1], 0.9, 3), "start must be a State"),
        (lambda: predict(*SETTING, 10, band=90), "band"),
        (lambda: predict(*SETTING, 10**8, band=0.9), "GB of memory"),
        (lambda: simulate(*SETTING, 10**6, trials=10**6), "1,000,000 trials of 1,000,001 steps"),
        (lambda: simulate(Problem(10**9), *SETTING[1:], 1, engine="dense"), "the dense engine at m = 8"),
        (lambda: simulate(Problem(10**9), ProxLinear(10**8, 20), SETTING[2], 1), "GB of memory"),
        (lambda: simulate(*SETTING, 5, engine="reducd"), "did you mean 'reduced'?"),
        (lambda: simulate(*SETTING, 5, engine="reduced", design="student"), "only for the Gaussian"),
        (lambda: simulate(*SETTING, 5, keep=[3, 2]), "increasing order"),
        (lambda: simulate(*SETTING, 5, rng=-1), "rng must be"),
        (lambda: simulate(*SETTING, 5, workers=0), "workers"),
    ],
)
def test_bad_input_is_named(call, named):
    with pytest.raises(ValueError, match=re.escape(named)):
        call()


def test_settings_are_frozen_values():
    schedule = np.array([1.0, 2.0])
    method = ProxLinear(4, schedule)
    schedule[0] = -1
    assert method == ProxLinear(4.0, [1, 2]) != SGD(4, [1, 2])
    assert len({method, ProxLinear(4, (1, 2))}) == 1
    with pytest.raises(ValueError, match="read-only"):
        method.lam[0] = 3
    with pytest.raises(dataclasses.FrozenInstanceError):
        method.lam = 3


@pytest.mark.parametrize(
    ("m", "lam", "inside"), [(32, 5.2, True), (32, 5.1, False), (300, 9, True), (301, 9, False), (32, [9, 1], False)]
)
def test_proven_range_reads_d_as_the_larger_side(m, lam, inside):
    assert predict(Problem(100, 0.1, 300), ProxLinear(m, lam), SETTING[2], 2).in_proven_range == inside


def test_a_generator_gives_a_new_seed_each_time():
    generator = np.random.default_rng(0)
    assert as_seed(generator) == as_seed(np.random.default_rng(0)) != as_seed(generator)
