"""Numba's settings for the whole package."""

import logging
import threading
from collections.abc import Callable
from functools import cache, update_wrapper
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

from itercast.compiled.archive import Archive

Function = TypeVar("Function", bound=Callable[..., Any])

# Without fastmath, NaN checks stay, and rounding cannot depend on what was inlined or in which order kernels compiled.
# Most kernels get their memory from Python, so they run without numba's reference counts, which cost more than a loop.
OPTIONS = {"error_model": "numpy", "fastmath": False, "forceinline": False, "_nrt": False, "no_cfunc_wrapper": True}
_lock = threading.Lock()  # numba's cache folder is one setting for all threads


def inner(function: Function, **options: Any) -> Function:
    """Make a function callable from kernels. From Python it stays the plain function."""
    return cast(Function, register_jitable(**OPTIONS | options)(function))


def inline(function: Function) -> Function:
    """As `inner`, for a function so short that a call would cost more than its body."""
    return inner(function, forceinline=True)


def fused(function: Function) -> Function:
    """As `inline`, where a product and a sum may be rounded together."""
    return inner(function, forceinline=True, fastmath={"contract"})


def reducing(function: Function) -> Function:
    """As `inner`, for loops whose sums may be reordered, which lets LLVM vectorise them."""
    return inner(function, fastmath={"contract", "reassoc"})


def allocating(function: Function) -> Function:
    """As `inner`, for small-matrix algebra that makes its own arrays. Only an `allocating_kernel` can call it."""
    return inner(function, _nrt=True)


def allocating_kernel(function: Function) -> Function:
    return kernel(function, allocates=True)


def kernel(function: Function, *callees: Callable[..., Any], allocates: bool = False) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached wherever a folder is writable."""
    return cast(Function, update_wrapper(_Kernel(function, Archive(function, *callees), allocates), function))


@cache
def bind(make: Callable[..., Any], *parts: Callable[..., Any]) -> Callable[..., Any]:
    """Compile the closure `make(*parts)`: a loop that is written once, around some functions of one method."""
    loop: Callable[..., Any] = make(*parts)
    loop.__qualname__ = f"{make.__name__}.{parts[0].__module__}"  # numba names its symbols and files by this
    return kernel(loop, *parts)


class _Kernel:
    """Unpacks its archive before the first call, and packs it again after any call that compiled."""

    def __init__(self, function: Callable[..., Any], archive: Archive, allocates: bool) -> None:
        self._function = function
        self._options = OPTIONS | {"_nrt": allocates}
        self._archive = archive
        self._dispatcher: Any = None
        self._signatures = 0

    def __call__(self, *args: Any) -> Any:
        dispatcher = self._dispatcher or self._load()
        try:
            return dispatcher(*args)
        except OSError:  # a full disk: numba has the compiled code, and only failed to store it
            return dispatcher(*args)
        finally:
            if len(dispatcher.overloads) != self._signatures:
                self._store()

    def _load(self) -> Any:
        if numba.config.DISABLE_JIT:
            raise ValueError("NUMBA_DISABLE_JIT is set, and itercast cannot run without numba's compiler: unset it")
        with _lock:
            if self._dispatcher is None:
                compile_lazily = numba.njit(nogil=True, **self._options)
                cached = compile_lazily(self._function)
                self._dispatcher = cached if self._archive.attach(cached) else compile_lazily(self._function)
        return self._dispatcher

    def _store(self) -> None:
        with _lock:
            self._signatures = len(self._dispatcher.overloads)
            if self._dispatcher.stats.cache_misses:
                self._archive.pack()


class _FirstUse(event.Listener):  # type: ignore[misc]
    """Says why a first call is slow, once."""

    said = False

    def on_start(self, compiling: Any) -> None:
        module = compiling.data["dispatcher"].py_func.__module__ or ""  # a generated function has none
        if not self.said and module.startswith("itercast."):
            self.said = True
            logging.getLogger(__name__).info("Compiling for this machine. It is needed only on first use.")

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _FirstUse())
