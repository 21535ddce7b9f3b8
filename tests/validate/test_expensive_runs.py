"""Runs that exist already, or that take long enough to need a budget, a folder or a cluster."""

import sys
import time
from collections import Counter
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import LocalCluster

from itercast.validate import check_runs, check_theory
from itercast.validate.allocation import allocation
from itercast.validate.extrapolation import least_squares_weights

CURVE = np.exp(-np.linspace(0, 1, 5))
SIZES = [100, 400, 1600]


def theory(d):
    return CURVE


def trial(d, rng):
    return CURVE * (1 + 5 / d + rng.normal(0, 1, 5) / np.sqrt(d))


def stored(seed, counts=(900, 400, 150)):
    rng = np.random.default_rng(seed)
    return {d: np.array([trial(d, rng) for _ in range(count)]) for d, count in zip(SIZES, counts, strict=True)}


def test_arrays_with_unequal_numbers_of_runs(seed):
    verdict = check_runs(theory, stored(seed))
    assert (verdict.status, verdict.settings["trials"]) == ("agrees", [900, 400, 150])
    assert check_runs(1.06 * CURVE, stored(seed)).status == "disagrees"
    assert check_runs(theory, stored(seed, (3, 3, 3))).status == "inconclusive"


def test_datasets_whose_steps_grow_with_d(seed):
    def runs(d):
        at = np.linspace(0, 1, d // 10 + 1)
        values = np.exp(-at) * np.random.default_rng([seed, d]).normal(1, d**-0.5, (400, 1))
        return xr.Dataset({"loss": (("trial", "step"), values)}, {"time": ("step", at)})

    at = np.linspace(0, 1, 101)
    statuses = [
        check_runs(xr.Dataset({"loss": ("time", curve)}, {"time": at}), {d: runs(d) for d in SIZES}, axis="time")
        for curve in (np.exp(-at), np.exp(-1.1 * at))
    ]
    assert [each.status for each in statuses] == ["agrees", "disagrees"]
    assert "time = " in statuses[1].summary


def test_the_command_judges_files(itercast, seed):
    for d, runs in stored(seed).items():
        frame = pd.DataFrame(runs).rename_axis(index="Trial", columns="Step").stack().rename("Loss").reset_index()
        frame.to_csv(f"{d}.csv", index=False, sep=";")
    for name, factor in (("right", 1), ("wrong", 1.06)):
        pd.DataFrame({"step": range(5), "loss": factor * CURVE}).to_csv(f"{name}.csv", index=False)
    files = [f"{d}={d}.csv" for d in SIZES]
    assert [itercast("check", name, *files).returncode for name in ("right.csv", "wrong.csv")] == [0, 1]
    assert "give each file with its size" in itercast("check", "right.csv", "100.csv").stderr


def test_a_stated_exponent_carries_a_slow_gap_to_its_limit(seed):
    def slow(d, rng):
        return CURVE * rng.normal(1 + d ** (-1 / 3), 0.3 / np.sqrt(d), 5)

    assert check_theory(theory, slow, SIZES, exponent=1 / 3, rng=seed).status == "agrees"
    assert check_theory(lambda d: 1.06 * CURVE, slow, SIZES, exponent=1 / 3, rng=seed).status == "disagrees"


def test_a_function_may_return_many_trials_at_once(seed):
    counts = []

    def trials(d, rng, count):
        counts.append(count)
        return [trial(d, rng) for _ in range(count)]

    assert check_theory(theory, trials, SIZES, batch=50, rng=seed).status == "agrees"
    assert max(counts) == 50


def test_trials_go_where_they_buy_the_most(seed):
    sizes = np.array(SIZES, float)

    def cost_at_equal_variance(counts):
        return np.sum(least_squares_weights(sizes, counts, 1)[0] ** 2 / (sizes * counts)) * (counts @ sizes**2)

    shares = np.random.default_rng(seed).dirichlet(np.full(3, 0.5), 2000)
    best = min(cost_at_equal_variance(share / sizes**2) for share in shares)
    assert cost_at_equal_variance(allocation(sizes, sizes**2, 1, False)) < 1.1 * best
    counts = check_theory(theory, trial, SIZES, cost=lambda d: d**2, rng=seed).settings["trials"]
    assert counts[0] > 5 * counts[-1]


def test_when_the_time_is_up_it_says_so():
    def slow(d, rng):
        time.sleep(0.01)
        return trial(d, rng)

    verdict = check_theory(theory, slow, SIZES, seconds=0.02)
    assert (verdict.status, "time ran out" in str(verdict)) == ("inconclusive", True)


def test_an_interrupted_check_resumes_to_the_same_verdict(tmp_path):
    calls = Counter()

    def counted(d, rng):
        calls["all"] += 1
        if calls["all"] == calls["fatal"]:
            raise KeyboardInterrupt
        return trial(d, rng)

    options = {"sizes": SIZES, "cost": lambda d: d, "rng": 5}
    whole = check_theory(theory, counted, **options)
    needed = calls["all"]
    calls.update(all=-needed, fatal=needed - 3)
    with pytest.raises(KeyboardInterrupt):
        check_theory(theory, counted, folder=tmp_path, **options)
    calls.clear()
    assert check_theory(theory, counted, folder=tmp_path, **options).to_dict() == whole.to_dict()
    assert calls["all"] < 0.7 * needed
    with pytest.raises(ValueError, match="another function"):
        check_theory(theory, lambda d, rng: 2 * trial(d, rng), folder=tmp_path, **options)


def test_a_cluster_gives_the_same_verdict_and_progress_stays_off_standard_output(capsys, monkeypatch):
    def sent(d, rng):
        return CURVE * rng.normal(1, 0.1, 5)

    only_here = ModuleType("only_here")
    exec("def trial(d, rng): return rng.random(5)", vars(only_here))
    monkeypatch.setitem(sys.modules, "only_here", only_here)
    options = {"sizes": SIZES, "cost": lambda d: 1, "max_trials": 32, "rng": 1}
    one = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**one, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as on:
        there = check_theory(theory, sent, scheduler=on.scheduler_address, **options)
        with pytest.raises(ValueError, match="a worker cannot import only_here"):
            check_theory(theory, only_here.trial, scheduler=on.scheduler_address, **options)
    assert there.to_dict() == check_theory(theory, sent, progress=True, **options).to_dict()
    assert capsys.readouterr().out == ""


def test_stored_runs_are_judged_only_at_steps_that_the_theory_has(seed):
    def theory_at(steps, factor):
        return xr.Dataset({"a": ("step", factor**steps), "b": ("step", 1.0 * steps)}, {"step": steps})

    def runs_at(steps):
        rng = np.random.default_rng(seed)
        curves = {d: 0.9**steps * rng.normal(1, d**-0.5, (200, len(steps))) for d in SIZES}
        return {d: xr.Dataset({"a": (("trial", "step"), each)}, {"step": steps}) for d, each in curves.items()}

    coarse = np.arange(0, 31, 10)
    verdict = check_runs(theory_at(coarse, 0.9), runs_at(np.arange(31)))
    assert (verdict.status, "do not hold the theory's b" in str(verdict)) == ("agrees", True)
    assert check_runs(theory_at(coarse, 0.89), runs_at(np.arange(31))).departure.step == 10
    with pytest.raises(ValueError, match="share only step 0"):
        check_runs(theory_at(np.arange(4), 0.1), runs_at(coarse))
