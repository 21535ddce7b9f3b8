import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import LocalCluster

from itercast.reports import report_study
from itercast.studies import Study, cells, dry_run, open_results, read_study, run_study, runner, work

SMALL = {"d": [100, 200], "m_over_d": 0.1, "lam_m_over_d": [1, 3], "sigma": 0.1, "steps": 30, "trials": 256}
# One cell is large enough to be split by trials, and the whole to be worth several processes.
MIXED = """
method = ["prox_linear", "sgd"]
d = [40, 4000]
m_over_d = 0.1
sigma = 0.1
schedule = "free"
steps = [20, 300]
trials = 800
"""
FIXTURE = Path(__file__).with_name("format-1.nc")


def numbers(folder):
    return xr.load_dataset(Path(folder, "results.nc"))


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    (folder / "study.toml").write_text(MIXED)
    run_study(folder / "study.toml", folder, workers=1)
    return folder


@pytest.mark.slow
def test_two_workers_and_a_dask_cluster_that_loses_one_give_the_same_numbers(undisturbed, tmp_path, monkeypatch):
    study = undisturbed / "study.toml"
    monkeypatch.setattr("itercast.studies.cells._PART_SECONDS", 0.3)
    assert max(len(cell.parts()) for cell in read_study(study).cells()) > 1
    run_study(study, tmp_path / "two", workers=2)
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": 50,
    }
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        ThreadPoolExecutor() as pool,
    ):
        running = pool.submit(run_study, study, tmp_path / "killed", scheduler=cluster.scheduler_address)
        while not (list(tmp_path.glob("killed/cells/*.cell")) or running.done()):
            time.sleep(0.005)
        busy = max(cluster.scheduler.workers.values(), key=lambda worker: len(worker.processing))
        assert not running.done()
        os.kill(busy.pid, signal.SIGKILL)
        running.result()
    for name in ("two", "killed"):
        xr.testing.assert_identical(numbers(tmp_path / name), numbers(undisturbed))


KILLED_AT_RANDOM = """
import os, random, signal, sys, time
from pathlib import Path
from itercast.studies import Study, run_study

folder, study = Path(sys.argv[1]), Study(d=list(range(100, 112)), m=8, steps=50, trials=64)
run_study(study, folder / "warm-up", workers=1)
began = time.perf_counter()
run_study(study, folder / "undisturbed", workers=1)
length, kills, attempt = time.perf_counter() - began, 0, 0
while kills < 20:
    attempt += 1
    for _ in range(2):  # the second one is killed while it resumes
        if (child := os.fork()) == 0:
            run_study(study, folder / f"killed-{attempt}", workers=1)
            os._exit(0)
        time.sleep(random.uniform(0, length))
        os.kill(child, signal.SIGKILL)
        kills += os.WIFSIGNALED(os.waitpid(child, 0)[1])
    run_study(study, folder / f"killed-{attempt}", workers=1)
"""


@pytest.mark.slow
def test_twenty_kills_at_random_moments_lose_nothing(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_AT_RANDOM, tmp_path], check=True)
    folders = list(tmp_path.glob("killed-*"))
    assert len(folders) >= 10
    for folder in folders:
        xr.testing.assert_identical(numbers(folder), numbers(tmp_path / "undisturbed"))


@pytest.mark.slow
def test_a_full_disk_and_two_runs_at_once_corrupt_nothing(undisturbed, tmp_path, tmp_path_factory):
    def start(limit):
        code = (
            "from itercast.studies import Study, run_study; import resource as r; "
            # The kernels are loaded first, since with a full disk they would have to be compiled again.
            "run_study(Study(method=['prox_linear', 'sgd'], d=40, m=4, schedule='free', steps=20), 'warm'); "
            f"r.setrlimit(r.RLIMIT_FSIZE, ({limit}, {limit})); from itercast.cli import main; main()"
        )
        return subprocess.Popen(
            [sys.executable, "-Bc", code, "run", undisturbed / "study.toml", "--out", tmp_path, "--workers", "1"],
            stderr=subprocess.PIPE,
            text=True,
            cwd=tmp_path_factory.mktemp("process"),
        )

    shutil.copytree(undisturbed / "cells", tmp_path / "cells")
    for file in sorted(tmp_path.glob("cells/*"), key=lambda file: file.stat().st_size)[:3]:
        file.write_bytes(file.read_bytes()[:-1])
    for limit in (1000, 100_000):  # too small for a cell, and then for the results
        full = start(limit)
        assert ("File too large" in full.communicate()[1], full.returncode) == (True, 2)
        assert not (tmp_path / "results.nc").exists()
    for each in [start(-1), start(-1)]:
        assert "itercast:" not in each.communicate()[1]
    xr.testing.assert_identical(numbers(tmp_path), numbers(undisturbed))


def test_only_new_or_changed_cells_are_computed(tmp_path, monkeypatch):
    def computed(**changes):
        done = []
        monkeypatch.setattr(runner, "work", lambda task: done.append(task) or work.work(task))
        run_study(Study(**SMALL | changes), tmp_path, workers=1)
        return len(done)

    assert [computed(), computed(), computed(d=[50, 100, 200]), computed(title="New")] == [4, 0, 2, 0]
    assert [computed(seed=1), computed(sigma=0.2), computed(trials=64), computed(engine="reduced")] == [4] * 4
    for module in (cells, runner, work):
        monkeypatch.setattr(module, "numerics", lambda: "changed")
    assert computed() == 4


def test_a_failed_cell_is_shown_first_and_the_rest_go_on(itercast):
    Path("s.toml").write_text(
        'Title = "=1+1 <b>x</b>"\nmethod = ["prox-linear", "alt_min"]\nd = 100\nm = 20\nlam = [10, 20]\nsteps = 20'
    )
    assert "2 of 3 cells to run" in itercast("run", "s.toml", "--dry-run").stdout
    done = itercast("run", "s.toml", "--json", "--tables", "--figures", "svg")
    assert (done.returncode, [cell["status"] for cell in json.loads(done.stdout)["cells"]]) == (
        3,
        ["agrees", "agrees", "failed"],
    )
    page = Path("reports/s/index.html").read_text()
    assert page.index("needs m &gt; d") < page.index("Cell 0")
    assert "<b>" not in page
    assert set(pd.read_csv("reports/s/cells.csv")["study"]) == {"'=1+1 <b>x</b>"}
    assert itercast("report", "reports/s", "--tables", "--figures", "svg").returncode == 3
    assert Path("reports/s/index.html").read_text() == page


@pytest.mark.parametrize("name", ["results.nc", "index.html", "cells.csv"])
def test_other_peoples_files_are_never_overwritten(itercast, name):
    Path("s.toml").write_text("d = 100\nm = 8\nsteps = 2")
    Path(name).write_text("mine")
    done = itercast("run", "s.toml", "--out", ".", "--tables")
    assert (done.returncode, "left alone" in done.stderr, Path(name).read_text()) == (2, True, "mine")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sigmaa = 1", "unknown key 'sigmaa': did you mean 'sigma'?"),
        ('method = "sdg"', "method: unknown method 'sdg': did you mean 'sgd'?"),
        ('schedule = "simpel"', "did you mean 'simple'?"),
        ("schedule = { first = 1, slop = 2 }", "did you mean 'slope'?"),
        ("sigma = [0.1, nan]", "got nan"),
        ("start = [0.5, 0.9]", "use overlap"),
        ("lam = []", "lam: the list is empty"),
        ("lam = 1,5", "cannot read"),
        (f"lam = {list(range(1, 400))}\nsigma = {list(range(400))}", "over the limit of 100,000"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_in_the_file_is_named(tmp_path, line, message):
    (tmp_path / "s.toml").write_text(f"d = 100\nm = 8\nsteps = 5\n{line}")
    with pytest.raises(ValueError, match=re.escape(message)):
        read_study(tmp_path / "s.toml")


@pytest.mark.parametrize(
    "example", sorted(Path(__file__).parents[2].glob("reports/*.toml")), ids=lambda path: path.stem
)
@pytest.mark.slow
def test_the_examples_run(example, tmp_path):
    keys = tomllib.loads(example.read_text(encoding="utf-8"))
    if "shuffle" in keys:  # The theory of reused samples takes seconds for each cell, so only the first is run.
        example = Study(**{key: value[0] if isinstance(value, list) else value for key, value in keys.items()})
    results = run_study(example, tmp_path, workers=1)
    assert results.status in ("agrees", "inconclusive")
    assert {row["state"] for row in dry_run(example, tmp_path).table} == {"done"}


def test_a_second_study_in_the_same_folder_is_read_afresh_and_the_first_keeps_its_own(tmp_path):
    first, second = (run_study(Study(d=d, m=8, steps=3, trials=32), tmp_path) for d in (100, [50, 60]))
    assert (first.cells["d"].tolist(), second.cells["d"].tolist()) == ([100], [50, 60])
    assert (len(first.curves()), len(second.curves())) == (4, 8)
    assert [file.name for file in tmp_path.glob("*.nc")] == ["results.nc"]


def test_what_the_user_added_to_the_results_is_kept(tmp_path):
    def run(*d):
        return run_study(Study(d=list(d), m=8, steps=3, trials=32), tmp_path)

    path = run(100, 200).path
    added = xr.Dataset({"remark": ("cell", ["fine", "odd"]), "score": ("cell", [1, 2])}, attrs={"author": "me"})
    added.to_netcdf(path, mode="a", engine="h5netcdf")
    xr.Dataset({"trace": ("time", [3.0, 4.0, 5.0])}).to_netcdf(path, mode="a", group="mine", engine="h5netcdf")
    with h5netcdf.File(path, "a") as file:
        file["sq_error"].attrs["units"] = "none"
    for _ in range(2):
        wider = run(50, 200, 100)
    assert wider.cells["remark"].tolist() == ["", "odd", "fine"]
    np.testing.assert_array_equal(wider.cells["score"], [np.nan, 2, 1])
    assert (wider.data.attrs["author"], wider.data["sq_error"].attrs["units"]) == ("me", "none")
    assert xr.load_dataset(path, group="mine", engine="h5netcdf")["trace"].values.tolist() == [3, 4, 5]
    assert run(100).cells["remark"].tolist() == ["fine"]
    assert open_results(tmp_path / "results.2.nc").cells["remark"].tolist() == ["", "odd", "fine"]


def test_the_parts_of_a_split_cell_are_resumed(tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "_PART_SECONDS", 0.005)
    study, done = Study(d=100, m=8, steps=20, trials=256), []
    count = len(study.cells()[0].parts())

    def interrupted(task):
        if len(done) == 2:
            raise KeyboardInterrupt
        done.append(task)
        return work.work(task)

    run_study(study, tmp_path / "whole", workers=1)
    monkeypatch.setattr(runner, "work", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_study(study, tmp_path, workers=1)
    monkeypatch.setattr(runner, "work", lambda task: done.append(task) or work.work(task))
    run_study(study, tmp_path, workers=1)
    assert len(done) == count > 2
    assert [file.suffix for file in tmp_path.glob("cells/*")] == [".cell"]
    xr.testing.assert_identical(numbers(tmp_path), numbers(tmp_path / "whole"))


def test_format_1_opens_whole(tmp_path):
    results = open_results(FIXTURE)
    assert results.cells["status"].tolist() == ["agrees", "failed"]
    assert results.provenance["study"]["d"] == [100]
    assert results.curves()["sq_error_predicted"].iloc[[0, -1]].tolist() == pytest.approx(
        [0.38, results.cells["final_predicted"][0]]
    )
    assert report_study(FIXTURE, tmp_path).read_text().count("<svg") > 3


def test_damaged_and_newer_files_get_a_clear_message(tmp_path):
    whole, file = FIXTURE.read_bytes(), tmp_path / "results.nc"
    value = np.float64(open_results(FIXTURE).data["sq_error"][0, 3, 2]).tobytes()
    for damaged in (whole[: len(whole) // 2], b"", whole.replace(value, bytes(8))):
        file.unlink(missing_ok=True)
        file.write_bytes(damaged)
        with pytest.raises(ValueError, match="is damaged"):
            report_study(file)
    shutil.copy(FIXTURE, newer := tmp_path / "newer.nc")
    with h5netcdf.File(newer, "a") as opened:
        opened.attrs["itercast_format"] = 3
    with pytest.raises(ValueError, match=r"has format 3.*upgrade"):
        open_results(newer)
