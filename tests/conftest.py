import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="Seed for the statistical tests, which should pass with any.")


@pytest.fixture
def seed(request):
    return request.config.getoption("--seed")


@pytest.fixture
def itercast(tmp_path, monkeypatch, capsys):
    """Run the command line in this process, in an empty folder."""
    from itercast.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["itercast", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(words, stop.value.code, *capsys.readouterr())

    return run
