"""Each case runs in processes of its own, on a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import itercast

# A short kernel that calls into model/problem.py. It prints its answer and whether it had to be compiled.
PROBE = """
import logging
from itercast.compiled import kernel
from itercast.problems import geometry
from itercast.problems.starts import sq_error

@kernel
def probe(x):
    return sq_error(x, 0.0, x, 0.0)

def main():
    logging.basicConfig(level="INFO")
    print(probe(2.0))
"""


@pytest.fixture
def probe(tmp_path):
    shutil.copytree(Path(itercast.__file__).parent, tmp_path / "itercast", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "itercast/simulate/probe.py").write_text(PROBE)

    def run(before="", **variables):
        done = subprocess.run(
            [sys.executable, "-c", f"{before}\nfrom itercast.simulate import probe; probe.main()"],
            cwd=tmp_path,
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"} | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return float(done.stdout), "compiled" if "Compiling" in done.stderr else "loaded"

    return run


def change_the_error(folder):
    file = folder / "itercast/problems/starts.py"
    file.write_text(file.read_text("utf-8").replace("alpha_tilde - size) ** 2", "alpha_tilde - 2) ** 2"), "utf-8")


def test_a_damaged_entry_heals_and_a_changed_callee_is_compiled_again(probe, tmp_path):
    assert probe() == (9, "compiled")
    (entry,) = (tmp_path / "cache").iterdir()
    whole = entry.read_bytes()
    middle = len(whole) // 2
    for damaged in (whole[:middle], whole[:middle] + bytes(x ^ 1 for x in whole[middle:][:9]) + whole[middle + 9 :]):
        entry.write_bytes(damaged)
        assert probe() == (9, "compiled")
    assert probe() == (9, "loaded")
    change_the_error(tmp_path)
    assert probe() == (4, "compiled")


def test_nothing_is_cached_beside_the_source_when_numba_would_fall_back_to_it(probe, tmp_path):
    (tmp_path / "cache").touch()
    assert probe() == (9, "compiled")
    assert probe(NUMBA_CACHE_LOCATOR_CLASSES="InTreeCacheLocator") == (9, "compiled")
    assert list(tmp_path.rglob("*.nbi")) == []


@pytest.mark.slow
def test_a_full_disk_costs_only_time(probe):
    full = (
        "import resource, sys; sys.dont_write_bytecode = True; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    )
    assert [probe(full), probe(), probe(full)] == [(9, "compiled")] * 3


@pytest.mark.slow
def test_two_kinds_of_processor_share_a_cache(probe):
    generic = {"NUMBA_CPU_NAME": "generic"}
    assert [probe(), probe(**generic)] == [(9, "compiled")] * 2
    assert [probe(), probe(**generic)] == [(9, "loaded")] * 2


def test_a_disabled_compiler_is_refused_in_one_line():
    command = [sys.executable, "-m", "itercast", "predict"]
    done = subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "NUMBA_DISABLE_JIT" in done.stderr
