"""The limit on BLAS threads, and workers inside a user's own parallel code."""

import threading

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from itercast.support import blas
from itercast.support.parallel import in_threads, one_blas_thread
from itercast.validate import check_theory


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


class OpenMPBuild(threading.local):
    """Stands in for a library whose limit is each thread's own."""

    threads = 8

    def get_num_threads(self):
        return self.threads

    def set_num_threads(self, threads):
        self.threads = threads


def test_the_limit_lasts_until_the_last_of_overlapping_callers_has_left():
    entered, first_has_left, seen = threading.Event(), threading.Event(), []

    def second():
        with one_blas_thread():
            entered.set()
            first_has_left.wait()
            seen.append(blas_threads())

    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with one_blas_thread():
            (thread := threading.Thread(target=second)).start()
            entered.wait()
        first_has_left.set()
        thread.join()
        assert (seen, blas_threads()) == ([{1}], before)


def test_worker_threads_are_limited_where_the_limit_is_per_thread(monkeypatch):
    library, seen = OpenMPBuild(), []
    libraries = [blas._Library(library)]
    monkeypatch.setattr(blas, "_libraries", lambda: libraries)
    with one_blas_thread():
        in_threads(lambda part, stop: seen.append(library.threads), 4, 1, 2, "", brief=False)
    assert (seen, library.threads) == ([1] * 4, 8)


def verdict_from(workers):
    options = {"rng": 0, "cost": lambda d: 1, "max_trials": 16, "workers": workers}
    return check_theory(lambda d: np.ones(2), lambda d, rng: rng.normal(1, 0.01, 2), **options).to_dict()


@pytest.mark.parametrize("where", ["context", "worker"])
def test_two_workers_run_inside_joblibs_multiprocessing_backend(where):
    with joblib.parallel_config(backend="multiprocessing"):
        if where == "context":
            verdict = verdict_from(2)
        else:
            (verdict,) = joblib.Parallel(2)([joblib.delayed(verdict_from)(2)])
    assert verdict == verdict_from(1)
