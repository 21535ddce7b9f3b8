import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import psutil
import pytest
import xarray as xr
from distributed import Client, LocalCluster

from itercast.studies import Study, run_study, runner, work
from itercast.support import pools

STUDY = Study(d=[40, 50, 60, 70, 80], m=8, steps=5, trials=32)


def cluster_of(size, **options):
    return LocalCluster(
        n_workers=size,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=50,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "allowed_failures": 0},
        **options,
    )


def killing(d):
    def deadly(task):
        if task.cell.base.problem.d == d:
            os.kill(os.getpid(), signal.SIGKILL)
        return work.work(task)

    return deadly


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.slow
def test_single_thread_workers_do_the_work_and_give_the_same_numbers(size, tmp_path, monkeypatch):
    expected, client = run_study(STUDY, tmp_path / "here", workers=1), os.getpid()
    monkeypatch.setattr(runner, "work", lambda task: work.work(task) if os.getpid() != client else None)
    with cluster_of(size) as cluster:
        results = run_study(STUDY, tmp_path, scheduler=cluster.scheduler_address)
    xr.testing.assert_identical(results.data, expected.data)


@pytest.mark.parametrize("where", ["dask", "here"])
@pytest.mark.slow
def test_a_cell_that_keeps_killing_its_worker_is_named_and_no_other(where, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "work", killing(50))
    monkeypatch.setattr(runner, "_WORTH_PROCESSES", 0)
    if where == "here":
        results = run_study(STUDY, tmp_path, workers=2)
    else:
        with cluster_of(1) as cluster:
            results = run_study(STUDY, tmp_path, scheduler=cluster.scheduler_address)
    failed = results.cells.query("status == 'failed'")
    assert failed["d"].tolist() == [50]
    assert "keeps killing its worker" in failed["summary"].item()


def test_a_cluster_whose_workers_are_all_gone_names_the_work_under_way(tmp_path, monkeypatch):
    monkeypatch.setattr(pools, "_PATIENCE", 1)
    monkeypatch.setattr(runner, "work", lambda task: time.sleep(1))
    with cluster_of(1) as cluster, ThreadPoolExecutor() as pool:
        running = pool.submit(run_study, STUDY, tmp_path, scheduler=cluster.scheduler_address)
        while not (cluster.scheduler.tasks or running.done()):
            time.sleep(0.01)
        cluster.scale(0)
        with pytest.raises(ConnectionError, match=r"every worker has died.*prox_linear at d = "):
            running.result()


def test_an_adaptive_cluster_at_zero_workers_is_given_work(tmp_path):
    with cluster_of(0, processes=False, protocol="tcp://") as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="50ms")
        assert run_study(STUDY, tmp_path, scheduler=cluster.scheduler_address).cells["d"].tolist() == STUDY.d


def test_a_workers_os_error_is_not_blamed_on_the_scheduler(tmp_path):
    with (
        cluster_of(1, processes=False, protocol="tcp://") as cluster,
        pools.open_pool(1, cluster.scheduler_address) as pool,
        pytest.raises(FileNotFoundError, match="missing"),
    ):
        list(pool.run(open, [tmp_path / "missing"]))


def test_a_lost_scheduler_is_not_a_disagreement(itercast, tmp_path, monkeypatch):
    (tmp_path / "s.toml").write_text("d = [40, 50, 60]\nm = 8\nsteps = 5")
    monkeypatch.setattr(runner, "work", lambda task: time.sleep(1))
    with dask.config.set({"distributed.comm.timeouts.connect": "1s"}), cluster_of(1) as cluster:
        with Client(cluster, set_as_default=False) as client, ThreadPoolExecutor() as pool:
            running = pool.submit(itercast, "run", "s.toml", "--scheduler", cluster.scheduler_address)
            while not (cluster.scheduler.tasks or running.done()):
                time.sleep(0.01)
            client.shutdown()
            done = running.result()
        assert done.returncode == 4
        assert "no answer from the scheduler" in done.stderr


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_workers_end_with_the_command(how, tmp_path):
    (tmp_path / "s.toml").write_text("d = [400, 500, 600]\nm = 100\nsteps = 100000")
    command = psutil.Popen(
        [sys.executable, "-m", "itercast", "run", "s.toml", "--workers", "2"], cwd=tmp_path, stderr=subprocess.DEVNULL
    )
    while sum(child.cpu_times().user > 0.5 for child in command.children()) < 2:
        assert command.poll() is None
        time.sleep(0.05)
    children = command.children(recursive=True)
    command.send_signal(how)
    assert command.wait(60) == (143 if how == signal.SIGTERM else -9)
    for _ in range(300):
        _, alive = psutil.wait_procs(children, timeout=0.1)
        if not (alive := [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]):
            break
    assert alive == []
