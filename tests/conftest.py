import subprocess
import sys

import pytest
import scipy.linalg  # noqa: F401 (so that its BLAS is loaded before the limit is set)
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    """Test processes share the cores, and BLAS threads that wait by spinning would slow them all."""
    with threadpool_limits(1):
        yield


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
