import json
import shlex
import subprocess
import sys
from html import unescape
from pathlib import Path

import pandas as pd
import pytest

from itercast import Problem, ProxLinear, State
from itercast.predictions import predict


@pytest.mark.parametrize("command", ["predict", "simulate", "compare"])
def test_defaults_run_and_give_json_or_csv(itercast, command):
    assert itercast(command).returncode == 0
    done = itercast(command, "--json", "--csv", "curves.csv")
    assert json.loads(done.stdout)["settings"]["problem"] == {"d": 200, "sigma": 0.1, "d_tilde": 200}
    assert pd.read_csv("curves.csv")["step"].max() == 100


def test_options_mean_what_they_do_in_python(itercast):
    done = itercast(
        "predict",
        "--d",
        "1e3",
        "--d-tilde",
        50,
        "--m",
        4,
        "--lam",
        "9,20",
        "--steps",
        2,
        "--start",
        "-0.9,0.5,1.2,0.3",
        "--json",
    )
    expected = predict(Problem(1000, 0.1, 50), ProxLinear(4, [9, 20]), State(-0.9, 0.5, 1.2, 0.3), 2)
    assert json.loads(done.stdout)["sq_error"] == expected.sq_error.values.tolist()


def test_exit_statuses(itercast):
    assert itercast("compare", "--d", 40, "--design", "correlated", "--seed", 0).returncode == 1
    assert itercast("compare", "--trials", 32, "--margin", 0.04, "--seed", 0).returncode == 3


def test_divergence_is_valid_json(itercast):
    result = json.loads(itercast("predict", "--method", "sgd", "--lam", 2, "--json").stdout, parse_constant=pytest.fail)
    assert (result["diverged"], result["sq_error"][-1]) == (True, None)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("predict --d 2.5", "got 2.5"),
        ("predict --sigma nan", "got nan"),
        ("simulate --lam -1", "got -1"),
        ("simulate --lam ten", "'ten'"),
        ("compare --m 0", "m must be"),
        ("compare --start 0,0,1,0", "the start is zero"),
        ("compare --start 1,0", "one overlap or the four"),
        ("predict --lam 1,2", "lam holds 2 values"),
        ("simulate --trials 1e8 --steps 1e6", "GB of memory"),
        ("simulate --trials 1e5 --steps 500 --json", "numbers as JSON"),
        ("eigen --d 1e6", "2,000 rounds at d = 1,000,000 would take"),
        ("verify --out taken/reports", "cannot write to the folder taken/reports"),
        ("verify flor", "'floor'"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(itercast, words, named):
    Path("taken").touch()
    done = itercast(*words.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert named in done.stderr


def test_the_command_in_a_report_repeats_it(itercast):
    assert itercast("verify", "floor", "speed-up").returncode == 0
    page = Path("reports/index.html").read_text()
    itercast(*shlex.split(unescape(page.split("<pre>")[1].split("</pre>")[0]))[1:])
    assert Path("reports/index.html").read_text() == page


def test_help_imports_no_numerical_library_and_pytest_gains_no_plugin():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "itercast", "--help"], capture_output=True, text=True, check=True
    )
    assert "verify" in imports.stdout
    assert "numpy" not in imports.stderr
    assert "pytest11" not in Path(__file__).parents[2].joinpath("pyproject.toml").read_text()
