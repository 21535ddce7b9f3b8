"""Additions from a user's own file. tests/test_docs.py runs the manual's examples as they stand."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from itercast import SGD, Problem, Setting, State
from itercast.predictions import predict
from itercast.simulate import Sampler, sampler_for, simulate
from itercast.studies import Study, run_study
from itercast.tune import forecast, tune
from itercast.validate import Lab, claiming, compare

PAGE = Path(__file__).parents[1] / "docs/extending.md"
METHOD, PROBLEM, CLAIM = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.M | re.S)
DEFINITIONS = METHOD.partition("runs = ")[0] + PROBLEM.partition("problem = Sparse")[0]


@pytest.fixture(scope="module")
def mine():
    names = {"__name__": __name__}
    exec(DEFINITIONS, names)
    return names


def test_both_go_through_a_study_in_two_processes(tmp_path):
    (tmp_path / "mine.py").write_text(DEFINITIONS)
    (tmp_path / "s.toml").write_text(
        'problem = "sparse_regression"\nmethod = ["sgd", "clipped_sgd"]\nclip = [1, 2]\nd = 40\nm = 16\nlam = 10\n'
        "start = 1.0\nsteps = 10\ntrials = 256"
    )
    code = "from itercast.studies import runner; runner._WORTH_PROCESSES = 0; from itercast.cli import main; main()"
    words = ["run", "s.toml", "--load", "mine.py", "--workers", "2", "--out", "out"]
    done = subprocess.run([sys.executable, "-c", code, *words], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "1 agree, 2 have no theory" in done.stdout) == (0, True), done
    assert "clip = 2" in (tmp_path / "out/index.html").read_text(encoding="utf-8")


def test_the_commands_take_a_loaded_problem_method_and_claim(itercast):
    Path("mine.py").write_text(DEFINITIONS + CLAIM)
    own = "--load", "mine.py", "--problem", "sparse_regression", "--d", 40, "--set", "density=0.5", "--start", 1
    try:
        assert itercast("compare", *own, "--method", "sgd", "--steps", 10, "--seed", 0).returncode == 0
        assert (
            "clip = 3" in itercast("simulate", *own, "--method", "clipped_sgd", "--set", "clip=3", "--trials", 2).stdout
        )
        assert "agrees: A hundred steps" in itercast("verify", "halving", "--load", "mine.py").stdout
    finally:
        claiming.DEFINED.pop("halving")
    Path("broken.py").write_text("1 / 0")
    assert "cannot load broken.py: ZeroDivisionError" in itercast("predict", "--load", "broken.py").stderr


def test_a_wrong_recursion_disagrees_by_its_declared_margin(mine, seed):
    problem = mine["SparseRegression"](d=40)
    wrong = predict(problem, SGD(16, 12), 1.0, 30)
    verdict = compare(problem, SGD(16, 10), 1.0, 30, theory=wrong, rng=seed)
    assert (verdict.status, verdict.table[0]["to"]) == ("disagrees", 0.08)


def test_a_plan_is_confirmed_by_runs_or_marked_unchecked(mine, monkeypatch, seed):
    problem = mine["SparseRegression"](d=40)
    plan = tune(problem, 1.0, m=16, steps=60, method=SGD)
    assert plan.pilots >= 48
    assert simulate(*plan, rng=seed).sq_error[:, -1].mean() == pytest.approx(plan.sq_error, rel=0.15)
    assert plan.sq_error < 0.8 * tune(problem, 1.0, m=16, steps=60, method=SGD, schedule="constant").sq_error
    monkeypatch.setattr(forecast, "_CHECK_SECONDS", 0)
    assert "unchecked" in str(tune(problem, 1.0, m=16, steps=60, method=SGD))


def test_a_subclass_with_its_own_step_gets_neither_its_parents_theory_nor_its_sampler():
    @dataclass(frozen=True)
    class Frozen(SGD):
        def step(self, carried, batch, t):
            return carried

    setting = Problem(30), Frozen(8, 20), State.from_overlap(0.9), 5
    np.testing.assert_allclose(simulate(*setting, trials=2).sq_error, 0.38)
    with pytest.raises(ValueError, match=r"no theory yet.*can still be simulated"):
        compare(*setting)

    @sampler_for(Problem, Frozen)
    class Still(Sampler):
        def run(self, rng):
            return {name: np.full(6, value) for name, value in self.problem.at_start(self.setting.start).items()}

    assert simulate(*setting, trials=2).engine == "reduced"


def test_a_changed_class_from_a_notebook_is_not_taken_from_the_cache(tmp_path):
    finals = []
    for factor in (1, 2):
        names = {"__name__": "__main__"}
        exec(f"from itercast import Method\nclass Grow(Method):\n def step(self, x, b, t): return {factor} * x", names)
        names["Grow"].__module__ = "notebook"
        finals.append(
            run_study(Study(method=names["Grow"], d=9, m=1, steps=1, trials=32), tmp_path).cells.final_mean[0]
        )
    assert finals[0] < finals[1]


def test_the_lab_keeps_apart_what_was_recorded_and_how_many_ran():
    lab, setting = Lab(0), Setting(Problem(30), SGD(8, 20), State.from_overlap(0.9), 5)
    assert lab.runs(setting, 12, [5]).sq_error.shape == (12, 1)
    assert lab.runs(setting, 4).sq_error.shape == (4, 6)
    assert lab.runs(setting, 21, [5]).sq_error[:4, 0].tolist() == lab.runs(setting, 4).sq_error[:, 5].tolist()
