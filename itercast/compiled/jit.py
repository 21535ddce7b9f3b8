"""The decorators that compile functions with numba, with the same settings throughout the package.

A *kernel* is a compiled function that Python calls. The other decorators mark functions that kernels call. LLVM
optimises a function again inside each function that calls it, so a deep chain of calls is slow to compile.
"""

import logging
import threading
from collections.abc import Callable
from functools import cache, update_wrapper
from types import ModuleType
from typing import Any, ParamSpec, TypeAlias, TypeVar, cast

import numba
from numba.core import event  # This is numba's documented Event API, which has no shorter path.
from numba.extending import register_jitable

from itercast.compiled.archive import Archive, Dispatcher

AnyFunction: TypeAlias = Callable[..., Any]
Function = TypeVar("Function", bound=AnyFunction)
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_OPTIONS = {
    "error_model": "numpy",
    # Without fastmath, checks for NaN stay, and rounding does not depend on what was inlined.
    "fastmath": False,
    "forceinline": False,
    "no_cfunc_wrapper": True,
    # Most kernels get their memory from Python, and counting references to it costs more than a short loop does.
    # Numba has no public switch for that, which is why pyproject.toml caps its version.
    "_nrt": False,
}
_lock = threading.Lock()  # Numba's cache folder is one setting for all threads.


def inner(function: Function, **options: object) -> Function:
    """Make a function callable from kernels. From Python it stays the plain function."""
    return cast(Function, register_jitable(**_OPTIONS | options)(function))


def inline(function: Function) -> Function:
    """Make a function callable from kernels, when it is so short that a call would cost more than its body."""
    return inner(function, forceinline=True)


def expanded(function: Function) -> Function:
    """Make a function callable from kernels by pasting its body into the caller, before anything is compiled.

    This suits a function that does little but call others, since it shortens the chain of calls. Give `bind` its
    module and not the function itself, or numba will miss its cache.
    """
    return cast(Function, numba.njit(inline="always")(function))


def fused(function: Function) -> Function:
    """Make an inline function in which a product and a sum may be rounded together."""
    return inner(function, forceinline=True, fastmath={"contract"})


def reducing(function: Function) -> Function:
    """Make a function callable from kernels, and let its sums be reordered so that LLVM can vectorise them."""
    return inner(function, fastmath={"contract", "reassoc"})


def allocating(function: Function) -> Function:
    """Make a function that creates arrays callable from an `allocating_kernel`."""
    return inner(function, _nrt=True)


def allocating_kernel(function: Function) -> Function:
    """Compile a kernel that may create arrays."""
    return kernel(function, allocates=True)


def kernel(function: Function, allocates: bool = False) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached wherever a folder is writable."""
    return cast(Function, update_wrapper(_Kernel(function, allocates), function))


@cache
def bind(
    make_loop: Callable[..., Callable[Parameters, Result]], *parts: AnyFunction | ModuleType
) -> Callable[Parameters, Result]:
    """Compile the closure `make_loop(*parts)` as a kernel, so that one loop can be written around several methods."""
    loop = make_loop(*parts)
    names = (part.__name__ if isinstance(part, ModuleType) else f"{part.__module__}.{part.__name__}" for part in parts)
    loop.__qualname__ = ".".join([make_loop.__name__, *names])  # Numba names its symbols and files by this.
    return kernel(loop)


class _Kernel:
    """A compiled function that unpacks its archive before the first call, and packs it after a call that compiled."""

    def __init__(self, function: AnyFunction, allocates: bool) -> None:
        self._function = function
        self._options = _OPTIONS | {"_nrt": allocates}
        self._archive = Archive(function)
        self._dispatcher: Dispatcher | None = None
        self._known_signatures = 0

    def __call__(self, *args: object) -> object:
        dispatcher = self._dispatcher or self._load()
        try:
            return dispatcher(*args)
        except OSError:  # The disk is full. Numba has the compiled code, and only failed to store it.
            return dispatcher(*args)
        finally:
            if len(dispatcher.overloads) != self._known_signatures:
                self._store(dispatcher)

    def _load(self) -> Dispatcher:
        """Create numba's dispatcher, with the cache attached if that is safe."""
        if numba.config.DISABLE_JIT:
            raise ValueError("NUMBA_DISABLE_JIT is set, and itercast cannot run without numba's compiler: unset it")
        with _lock:
            if self._dispatcher is None:
                compile_lazily = numba.njit(nogil=True, **self._options)
                cached = compile_lazily(self._function)
                self._dispatcher = cached if self._archive.attach(cached) else compile_lazily(self._function)
        return self._dispatcher

    def _store(self, dispatcher: Dispatcher) -> None:
        """Pack the archive if anything had to be compiled."""
        with _lock:
            self._known_signatures = len(dispatcher.overloads)
            if dispatcher.stats.cache_misses:
                self._archive.pack()


class _FirstUseNotice(event.Listener):  # type: ignore[misc]
    """Logs once that itercast is compiling, so that the user knows why a first call is slow."""

    has_logged = False

    def on_start(self, compiling: event.Event) -> None:
        module = compiling.data["dispatcher"].py_func.__module__ or ""  # A generated function has no module.
        if not self.has_logged and module.startswith("itercast."):
            self.has_logged = True
            logging.getLogger(__name__).info("Compiling for this machine. It is needed only on first use.")

    def on_end(self, compiling: event.Event) -> None:
        pass


event.register("numba:compile", _FirstUseNotice())
