"""Studies take any method, loss and problem, with their own settings."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr
from matplotlib.figure import Figure

from itercast import SGD, Adam, DataProblem, IndexModel, Problem
from itercast.algorithms.gradient_method import GradientMethod
from itercast.reports import plot, report_study
from itercast.schedules import cosine, linear
from itercast.studies import Study, open_results, opening, read_study, run_study
from itercast.studies.sections import sections_of
from tests.own_problem import Regression

SMALL = {"problem": Regression, "d": 10, "m": 5, "steps": 6, "trials": 32}


def settings_of(**keys):
    return [cell.setting() for cell in Study(**keys).cells()]


def test_learning_rates_and_schedules_share_one_axis():
    rates = [0.1, cosine(0.1), "linear(0.1)", [0.2] * 6, lambda t: 0.1 / (1 + t)]
    methods = [each.method for each in settings_of(**SMALL, method="sgd", lam=4, learning_rate=rates)]
    expected = [0.25, 0.1, cosine(0.1).rates(6), linear(0.1).rates(6), 0.2, 0.1 / np.arange(1, 7)]
    for method, values in zip(methods, expected, strict=True):
        np.testing.assert_allclose(method.learning_rates(6), values)


def test_each_method_takes_only_its_own_settings():
    methods = [
        each.method for each in settings_of(**SMALL, method=["adam", "sign_sgd"], betas=[0.8, 0.9], momentum=[0, 0.5])
    ]
    assert [getattr(each, "betas", None) or each.momentum for each in methods] == [(0.8, 0.9), 0, 0.5]
    assert len(settings_of(**SMALL, method="adam", betas=[[0.8, 0.9], [0, 0.9]], clip=["none", 1])) == 4


def test_a_method_in_a_table_or_an_instance_brings_its_own_rate(tmp_path):
    (tmp_path / "s.toml").write_text(
        "d = 10\nm = 5\nsteps = 6\nlam = 10\n"
        'method = ["sgd", { name = "adam", learning_rate = [0.01, "cosine(0.1)"], eps = 0.1 }]'
    )
    expected = [SGD(5, 10), Adam(5, learning_rate=0.01, eps=0.1), Adam(5, learning_rate=cosine(0.1), eps=0.1)]
    assert [cell.setting().method for cell in read_study(tmp_path / "s.toml").cells()] == expected
    assert [each.method for each in settings_of(d=10, steps=6, method=expected)] == expected
    with pytest.raises(ValueError, match="unknown key 'epss'"):
        Study(**SMALL, method={"name": "adam", "epss": 1})


def test_every_cell_equals_its_setting_built_alone():
    assert [each.problem for each in settings_of(problem=Problem(10), d=[10, 20], m=5, steps=6)] == [
        Problem(10),
        Problem(20),
    ]
    (setting,) = settings_of(d=10, loss="huber", n_over_d=2.5, shuffle=True, m_over_n=0.4, epochs=2)
    assert setting.problem == IndexModel(10, loss="huber", n=25, shuffle=True)
    assert (setting.method.m, setting.steps) == (10, 6)
    with pytest.raises(ValueError, match="epochs needs a finite data set"):
        settings_of(d=10, m=5, epochs=1)


def test_a_classifier_on_rows_is_studied_by_its_validation_loss(tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 2))
    problem = DataProblem(X, X[:, 0] > 0, loss="logistic", validation=0.25)
    study = Study(problem=problem, method="adam", learning_rate=0.1, shuffle=[False, True], m=8, epochs=2, trials=32)
    results = run_study(study, tmp_path, workers=1)
    assert results.cells[["objective", "status"]].values.tolist() == [["validation_loss", "simulated"]] * 2
    assert results.name_of(1) == "Cell 1: shuffled"


def test_a_users_method_and_problem_are_stored_reported_and_plotted(tmp_path):
    @dataclass(frozen=True)
    class Scaled(GradientMethod):
        factor: float = 1.0

        def update(self, gradient, state, theta, t):
            return self.factor * gradient, state

    keys = SMALL | {"method": [SGD, Scaled], "factor": 2, "learning_rate": [0.1, cosine(0.1)], "trials": 256}
    results = run_study(Study(**keys), tmp_path, workers=1)
    assert results.quantities == ["risk", "overlap", "halves[0]", "halves[1]"]
    assert results.cells["status"].tolist()[2:] == ["simulated"] * 2
    assert "disagrees" not in set(results.cells["status"])
    assert "Cell 1: SGD, learning rate = cosine(0.1)" in report_study(results, tables=True).read_text()
    ax = plot(results, Figure().add_subplot(), statistic="median")
    assert (ax.get_ylabel(), ax.get_legend().get_texts()[-1].get_text()) == ("excess risk", "runs, 25% to 75%")


def test_the_overview_draws_a_line_for_each_value_of_a_ratio(tmp_path):
    study = Study(problem=Regression, d=[8, 16], method="sgd", m_over_d=[0.25, 0.5], lam=10, steps=3, trials=32)
    against_d = sections_of(run_study(study, tmp_path, workers=1))[0].panels[1]
    markers = {each.label: each.x.tolist() for each in against_d.series if each.kind == "points"}
    assert markers == {"m/d = 0.25": [8, 16], "m/d = 0.5": [8, 16]}


def test_a_cell_that_disagrees_at_a_small_d_says_so(tmp_path):
    study = Study(problem=Regression, slip="large d", d=4, method="sgd", m=2, learning_rate=0.3, steps=6, trials=4096)
    (cell,) = run_study(study, tmp_path, workers=1).cells.itertuples()
    assert (cell.status, "At a d as small as 4" in cell.summary) == ("disagrees", True)


@pytest.mark.parametrize("largest_in_memory", [0, opening._IN_MEMORY])
def test_results_hold_no_file_open(largest_in_memory, tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "_IN_MEMORY", largest_in_memory)
    for _ in range(2):
        results = run_study(Study(**SMALL, method="sgd"), tmp_path, workers=1)
    xr.testing.assert_identical(results.data.compute(), xr.load_dataset(results.path))
    assert results.cell(0).sizes["step"] == 7
    assert [each for each in psutil.Process().open_files() if each.path.endswith(".nc")] == []


def test_a_script_that_defines_a_method_and_keeps_its_results_exits_cleanly(tmp_path):
    script = """
from itercast import SteppedMethod
from itercast.studies import Study, run_study
class Mine(SteppedMethod):
    def step(self, theta, batch, t):
        return theta
results = run_study(Study(method=Mine, d=5, m=2, steps=2, trials=32), "out", workers=1)
results.cell(0)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


def test_format_2_opens_whole(tmp_path):
    results = open_results(Path(__file__).with_name("format-2.nc"))
    assert [results.name_of(i) for i in range(2)] == ["Cell 0: λ = 10", "Cell 1: λ = 4 + 1·max(0, t − 2)"]
    assert results.curves()["sq_error_mean"].iloc[-1] == results.cells["final_mean"][1]
    assert report_study(results, tmp_path).read_text().count("<svg") > 3
    legend = plot(results, Figure().add_subplot(), statistic="median").get_legend()
    assert [text.get_text() for text in legend.get_texts()][-2:] == ["runs, median", "runs, 5% to 95%"]
