"""Additions from a user's own file. tests/test_docs.py runs the manual's examples as they stand."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from itercast import SGD, AbstractProblem, DataProblem, Problem, ProxLinear, Quantity, Setting, State
from itercast.predictions import Theory, predict, theory_for
from itercast.simulate import Sampler, sampler_for, simulate
from itercast.studies import Study, run_study
from itercast.tune import forecast, tune
from itercast.validate import Lab, claiming, compare

PAGE = Path(__file__).parents[1] / "docs/extending.md"
*EXAMPLES, CLAIM = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.M | re.S)
DEFINITIONS = "".join(example.partition("# Use it.")[0] for example in EXAMPLES)


@pytest.fixture(scope="module")
def mine():
    names = {"__name__": __name__}
    exec(DEFINITIONS, names)
    return names


def test_both_go_through_a_study_in_two_processes(tmp_path):
    (tmp_path / "mine.py").write_text(DEFINITIONS)
    (tmp_path / "s.toml").write_text(
        'problem = "sparse_regression"\nmethod = ["sgd", "rmsprop"]\ndecay = [0.5, 0.9]\nd = 40\nm = 16\nlam = 10\n'
        "start = 1.0\nsteps = 10\ntrials = 256"
    )
    code = "from itercast.studies import runner; runner._WORTH_PROCESSES = 0; from itercast.cli import main; main()"
    words = ["run", "s.toml", "--load", "mine.py", "--workers", "2", "--out", "out"]
    done = subprocess.run([sys.executable, "-c", code, *words], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "1 agree, 2 have no theory" in done.stdout) == (0, True), done
    assert "decay = 0.5" in (tmp_path / "out/index.html").read_text(encoding="utf-8")


def test_the_commands_take_a_loaded_problem_method_and_claim(itercast):
    Path("mine.py").write_text(DEFINITIONS + CLAIM)
    own = "--load", "mine.py", "--problem", "sparse_regression", "--d", 40, "--set", "density=0.5", "--start", 1
    try:
        assert itercast("compare", *own, "--method", "sgd", "--steps", 10, "--seed", 0).returncode == 0
        assert (
            "decay = 0.3"
            in itercast("simulate", *own, "--method", "rmsprop", "--set", "decay=0.3", "--trials", 2).stdout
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


def test_a_theory_answers_only_for_the_settings_that_it_declares(mine):
    problem = mine["SparseRegression"](d=40)
    with pytest.raises(ValueError, match="no theory yet for SGD with momentum"):
        predict(problem, SGD(16, 10, momentum=0.9), 1.0, 40)

    @dataclass(frozen=True)
    class Other(mine["SparseRegression"]):
        pass

    @theory_for(Other, SGD)
    class WithItsOwnCovers(Theory):
        covers = classmethod(lambda cls, setting: True)

        def curves(self, stop=None):
            return {"sq_error": np.ones(self.steps + 1)}

    assert predict(Other(d=40), SGD(16, 10, momentum=0.9), 1.0, 3).sq_error[-1] == 1
    with pytest.raises(ValueError, match="no theory yet for SGD with clip"):
        predict(Other(d=40), SGD(16, 10, clip=1), 1.0, 3)


def test_prox_linear_minimises_the_loss_that_a_problem_names(mine):
    @dataclass(frozen=True)
    class Norm(mine["Halfspace"]):
        objective = "norm"

        def measure(self, theta, truth):
            return {"norm": np.linalg.norm(theta)}

    # The truth's log-odds have a norm of 4. Least squares on the same labels would give about 0.7.
    assert 3 < simulate(Norm(d=3), ProxLinear(64, 0.1), None, 30, trials=2, rng=0).norm[:, -1].mean() < 4.5


def test_a_gradient_of_another_loss_than_the_named_one_is_refused_by_prox_linear(mine):
    @dataclass(frozen=True)
    class Unnamed(mine["Halfspace"]):
        loss = "squared"

        def gradient(self, theta, samples):
            X, y = samples
            return -X.T @ (y / (1 + np.exp(y * (X @ theta)))) / len(y)

    with pytest.raises(ValueError, match="not the gradient of the squared loss"):
        simulate(Unnamed(d=5), ProxLinear(8, 1), None, 1, trials=1)


def test_a_new_loss_on_rows_finds_its_quantile_by_either_method(mine):
    y = np.random.default_rng(0).normal(size=2000)
    problem = DataProblem(np.ones((2000, 1)), y, loss=mine["Pinball"]())
    least = problem.loss_function.value(np.quantile(y, 0.9), y).mean()
    for method in SGD, ProxLinear:
        runs = simulate(problem, method(4, learning_rate=np.linspace(0.5, 0, 40)), None, 40, trials=8, rng=0)
        assert least <= runs.train_loss[:, -1].mean() < 1.05 * least


def test_any_quantity_can_be_the_objective_and_a_problem_has_no_bound_that_it_did_not_declare():
    @dataclass(frozen=True)
    class Faint(AbstractProblem):
        tracked = (Quantity("closeness", "closeness", "linear", maximise=True),)
        vectorised = True

        def begin(self, start, rng):
            return 0 * rng.standard_normal((2,)), None

        def draw(self, truth, count, rng):
            X = rng.standard_normal((count, 2)) / 100
            return X, X.sum(axis=-1) + rng.standard_normal((count,)) / 1000

        def output(self, theta, samples):
            return np.vecdot(samples[0], theta[..., None, :])

        def jacobian(self, theta, samples):
            return samples[0]

        def measure(self, theta, truth):
            error = np.sum((theta - 1) ** 2, axis=-1)
            return {"sq_error": error, "closeness": 1 - error, "distance": error**0.5}

    def planned(objective):
        return tune(Faint(), m=8, steps=10, method=SGD, schedule="constant", objective=objective)

    plan = planned(None)
    assert (plan.evidence, plan.statistic, plan.largest_safe_rate) == ("runs", "median", np.inf)
    assert (plan.learning_rates[0] > 1000, plan.expected < 0.002) == (True, True)
    assert 0.998 < planned("closeness").expected < 1
    distance = planned("distance")
    assert (distance.objective, distance.expected) == ("distance", pytest.approx(distance.sq_error**0.5, rel=0.05))
    with pytest.raises(ValueError, match=r"objective.*distance"):
        planned("distanse")
