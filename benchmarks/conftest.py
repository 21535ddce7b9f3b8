"""`pytest benchmarks` times itercast beside the best simple alternative, on one thread, and prints tables."""

import os
import subprocess
import sys
import time

import pytest
import scipy.linalg  # noqa: F401 (so that its BLAS is loaded before the limit is set)
from threadpoolctl import threadpool_limits

RATIOS, FIGURES = [], []
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # commands are timed as installed, with their bytecode


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def in_own_process(code, **options):
    """Seconds, and the peak memory in MB."""
    code = (
        "import atexit, re\natexit.register(lambda: print(re.search(r'VmHWM:\\s*(\\d+)', "
        f"open('/proc/self/status').read())[1]))\n{code}"
    )
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, **options)
    return time.perf_counter() - began, int(done.stdout.split()[-1]) / 1000


def _duration(value):
    unit, scale = next(
        ((unit, scale) for unit, scale in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if value >= scale), ("ns", 1e-9)
    )
    return f"{float(f'{value / scale:.3g}'):g} {unit}"


@pytest.fixture(autouse=True)
def _one_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture
def one_core():
    """For a baseline with a thread pool of its own."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    yield
    os.sched_setaffinity(0, cores)


@pytest.fixture
def race():
    """Time two calls in turns, after one untimed call of ours. `per` is how many units of work each call does."""

    def run(what, ours, against, theirs, per=(1, 1), rounds=5):
        ours()
        pairs = [(seconds(theirs), seconds(ours)) for _ in range(rounds)]
        other, mine = min(pair[0] for pair in pairs) / per[1], min(pair[1] for pair in pairs) / per[0]
        ratio = other / mine
        RATIOS.append(
            (what, _duration(mine), against, _duration(other), f"{ratio:,.0f}×" if ratio > 20 else f"{ratio:.2f}×")
        )

    return run


@pytest.fixture
def note():
    return lambda *row: FIGURES.append(row)


def pytest_terminal_summary(terminalreporter):
    for header, rows in (
        (("What", "itercast", "Against", "Its time", "Ratio"), RATIOS),
        (("What", "Measured"), FIGURES),
    ):
        terminalreporter.write_line("")
        for row in (header, ["---"] * len(header), *rows):
            terminalreporter.write_line(f"| {' | '.join(row)} |")
