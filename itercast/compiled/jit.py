"""Numba's settings for the whole package, and a cache that cannot go stale."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from platformdirs import user_cache_path

from itercast.compiled.callees import register

Function = TypeVar("Function", bound=Callable[..., Any])

# Without fastmath, NaN checks stay, and rounding cannot depend on what was inlined or in which order kernels compiled.
# Kernels get all their memory from Python, so they run without numba's reference counts, which cost more than a loop.
OPTIONS = {"error_model": "numpy", "fastmath": False, "forceinline": False, "_nrt": False, "no_cfunc_wrapper": True}
PACKAGE = Path(__file__).parents[1]


def inner(function: Function, **options: Any) -> Function:
    """Make a function callable from kernels. From Python it stays the plain function."""
    register(function, OPTIONS | options)
    return function


def inline(function: Function) -> Function:
    """As `inner`, for a function so short that a call would cost more than its body."""
    return inner(function, forceinline=True)


def reducing(function: Function) -> Function:
    """As `inner`, for loops whose sums may be reordered, which lets LLVM vectorise them."""
    return inner(function, fastmath={"contract", "reassoc"})


def kernel(function: Function, *callees: Callable[..., Any]) -> Function:
    """Compile a function that Python calls. It releases the GIL, and is cached wherever a folder is writable."""
    compiled = numba.njit(nogil=True, **OPTIONS)(function)
    # Numba checks only the kernel's own file for changes, so the cache folder's name has to cover what it calls.
    folders = {Path(each.__code__.co_filename).parent for each in (compiled.py_func, *callees)}
    chosen = numba.config.CACHE_DIR
    root = Path(chosen) if chosen else user_cache_path("itercast")
    numba.config.CACHE_DIR = str(root / _fingerprint(*sorted(folders | {PACKAGE / "compiled", PACKAGE / "model"})))
    with suppress(RuntimeError):  # nothing is writable: compile in each process
        compiled.enable_caching()
    numba.config.CACHE_DIR = chosen
    return cast(Function, compiled)


@cache
def bind(make: Callable[..., Any], *parts: Callable[..., Any]) -> Callable[..., Any]:
    """Compile the closure `make(*parts)`: a loop that is written once, around some functions of one method."""
    loop: Callable[..., Any] = make(*parts)
    loop.__qualname__ = f"{make.__name__}.{parts[0].__module__}"  # numba names its symbols and files by this
    return kernel(loop, *parts)


class _FirstUse(event.Listener):  # type: ignore[misc]
    """Says why a first call is slow, once."""

    said = False

    def on_start(self, compiling: Any) -> None:
        if not self.said and compiling.data["dispatcher"].py_func.__module__.startswith("itercast."):
            self.said = True
            logging.getLogger(__name__).info("Compiling for this machine. It is needed only on first use.")

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _FirstUse())


@cache
def _fingerprint(*folders: Path) -> str:
    sources = (file.read_bytes() for folder in folders for file in sorted(folder.glob("*.py")))
    compiled = b"".join(text for text in sources if b"numba" in text or b".compiled" in text)
    return hashlib.sha256(compiled).hexdigest()[:16]
