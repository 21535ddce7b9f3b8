"""Hold BLAS to one thread, so that it neither competes with our workers nor rounds differently with their number."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Protocol

from threadpoolctl import ThreadpoolController


class _Controller(Protocol):
    """What threadpoolctl gives for each library that is loaded."""

    def get_num_threads(self) -> int: ...

    def set_num_threads(self, num_threads: int) -> None: ...


class _Library:
    """One BLAS library. Its limit is for the whole process in most builds, and for each thread under OpenMP."""

    def __init__(self, controller: _Controller) -> None:
        self._controller = controller
        self._callers = 0
        self._before_first_caller = 1
        self._is_per_thread = self._has_limit_per_thread()

    def hold(self) -> int:
        """Limit the library to one thread, and return the limit that the calling thread had."""
        before = self._controller.get_num_threads()
        if not self._callers:
            self._before_first_caller = before
        self._callers += 1
        self._set_limit(1)
        return before

    def release(self, before: int) -> None:
        """Undo `hold`. A limit for the whole process stays until the last caller has released it."""
        self._callers -= 1
        if self._is_per_thread:
            self._set_limit(before)
        elif not self._callers:
            self._set_limit(self._before_first_caller)

    def _has_limit_per_thread(self) -> bool:
        """Return whether a limit that another thread sets leaves this thread's as it is."""
        before = self._controller.get_num_threads()
        with ThreadPoolExecutor(1) as other_thread:
            other_thread.submit(self._set_limit, 2 if before == 1 else 1).result()
        is_unchanged = self._controller.get_num_threads() == before
        self._set_limit(before)
        return is_unchanged

    def _set_limit(self, threads: int) -> None:
        """Set the limit from any thread. Newer threadpoolctl heeds only one thread, until it is told to forget it."""
        clear_owner = getattr(self._controller, "clear_controlling_thread", lambda force: None)
        clear_owner(force=True)
        self._controller.set_num_threads(threads)
        clear_owner(force=True)


class _ThisThread(threading.local):
    is_limited = False


_lock = threading.Lock()
_this_thread = _ThisThread()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread inside this context. Calls may nest, and may overlap from several threads."""
    if _this_thread.is_limited:
        yield
        return
    with _lock:
        held = [(library, library.hold()) for library in _libraries()]
    _this_thread.is_limited = True
    try:
        yield
    finally:
        _this_thread.is_limited = False
        with _lock:
            for library, before in held:
                library.release(before)


def is_blas_limited() -> bool:
    """Return whether the calling thread is inside `one_blas_thread`."""
    return _this_thread.is_limited


@cache
def _libraries() -> list[_Library]:
    import scipy.linalg  # noqa: F401 (SciPy has a BLAS of its own, which must be loaded to be found.)

    return [_Library(each) for each in ThreadpoolController().select(user_api="blas").lib_controllers]
