import os
import subprocess
import sys
from importlib.metadata import version

import pytest

from itercast import predictions
from itercast.support import machine

PROGRAM = [sys.executable, "-m", "itercast"]


def test_help_and_version(itercast):
    assert "--steps" in itercast("predict", "-h").stdout
    assert itercast("--version").stdout == f"itercast {version('itercast')}\n"


def test_a_crash_is_not_a_disagreement(itercast, monkeypatch):
    monkeypatch.setattr(predictions, "predict", lambda *_, **__: 1 / 0)
    done = itercast("predict")
    assert (done.returncode, "ZeroDivisionError" in done.stderr) == (4, True)


@pytest.mark.parametrize("words", ["--help", "predict", "predict --json --steps 10000"])
def test_a_closed_pipe_is_quiet_and_not_a_disagreement(words, itercast):
    itercast("predict")  # This compiles the kernels, which a first use would announce on standard error.
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*PROGRAM, *words.split()], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(("words", "expected"), [("predict", "sigma = 0.1"), ("compare --help", "d^-exponent")])
def test_output_is_readable_in_cp1252(words, expected):
    variables = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*PROGRAM, *words.split()], env=variables, capture_output=True, check=True)
    assert expected in done.stdout.decode("cp1252")


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/on/the/host\n0::/", "memory/memory.limit_in_bytes")],
)
def test_a_control_groups_limit_refuses_a_job(itercast, tmp_path, monkeypatch, membership, file):
    (tmp_path / "membership").write_text(membership)
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("1000000000\n")
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "memory", machine.memory.__wrapped__)
    assert "over the limit of 0.5 GB" in itercast("simulate", "--trials", "2e5").stderr


def test_a_limit_on_cores_is_respected(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib reads this beside the control group's quota
    assert machine.cores.__wrapped__() == 1
