"""A kernel's compiled code, kept between processes as one zip file.

Numba's own cache trusts its files, lets processes overwrite each other's entries, and checks only the kernel's own
source file for changes. So numba works in a folder that is private to this process, and only whole archives are
shared. An archive's name covers all the code that the kernel can reach, and its checksums reveal damage.
"""

import hashlib
import inspect
import pickle
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias
from uuid import uuid4

import numba
import numpy as np
from platformdirs import user_cache_path

Dispatcher: TypeAlias = Any  # This is what `numba.njit` returns. Numba has no type annotations.

_PACKAGE = Path(__file__).parents[1]
_SOURCES = {file: file.read_bytes() for file in _PACKAGE.rglob("*.py")}  # This is their text when they were imported.
_SHARED_FILES = [Path(__file__).with_name(name) for name in ("jit.py", "lanes.py")]  # They act without being named.


class Archive:
    """The stored machine code of one kernel."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._private: tempfile.TemporaryDirectory[str] | None = None

    @property
    def path(self) -> Path:
        """The zip file, whose name changes with any code or constant that the kernel uses."""
        root = Path(numba.config.CACHE_DIR) if numba.config.CACHE_DIR else user_cache_path("itercast")
        name = re.sub(r"\W+", "-", self._function.__qualname__)
        return root / f"{name}-{self._dependencies.fingerprint()}.zip"

    def attach(self, dispatcher: Dispatcher) -> bool:
        """Give numba what is stored, and return whether its cache is now private. If not, drop the dispatcher."""
        chosen = numba.config.CACHE_DIR
        try:
            private = tempfile.TemporaryDirectory(prefix="itercast-", ignore_cleanup_errors=True)
            _unpack(self.path, private.name)
            numba.config.CACHE_DIR = private.name
            dispatcher.enable_caching()
        except (OSError, RuntimeError):  # Nothing is writable.
            return False
        finally:
            numba.config.CACHE_DIR = chosen
        if Path(dispatcher.stats.cache_path).is_relative_to(private.name):  # Otherwise numba fell back to __pycache__.
            self._private = private
        return self._private is not None

    def pack(self) -> None:
        """Share what numba has compiled. A failure is harmless, since the next process compiles it again."""
        draft = self.path.with_name(f"{uuid4().hex}.draft")
        with suppress(OSError):
            if self._private is None or self._dependencies.changed_since_import():
                return
            try:
                draft.parent.mkdir(parents=True, exist_ok=True)
                with zipfile.ZipFile(draft, "w") as archive:
                    for file in Path(self._private.name).rglob("*.nb[ic]"):
                        archive.write(file, file.relative_to(self._private.name))
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)

    @cached_property
    def _dependencies(self) -> "_Dependencies":
        return _Dependencies(self._function)


class _Dependencies:
    """The source files and the constants that a function uses, directly or through the functions that it names."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._files = {*_SHARED_FILES, Path(function.__code__.co_filename)}
        self._constants: list[bytes] = []
        self._visited: set[Callable[..., object]] = set()
        self._visit(function)

    def fingerprint(self) -> str:
        """Return a digest of these files and constants, and of the versions of the libraries that compile them."""
        digest = hashlib.sha256(f"{sys.version} {numba.__version__} {np.__version__}".encode())
        texts = sorted(_SOURCES.get(file) or file.read_bytes() for file in self._files)
        digest.update(b"".join([*texts, *self._constants]))
        return digest.hexdigest()[:16]

    def changed_since_import(self) -> bool:
        """Return whether one of the package's files has been edited since it was imported."""
        return any(file.read_bytes() != _SOURCES[file] for file in self._files & _SOURCES.keys())

    def _visit(self, function: Callable[..., object]) -> None:
        """Add everything that this function refers to."""
        self._visited.add(function)
        names = sorted(set(_names_in(function.__code__)))
        values = [function.__globals__.get(name) for name in names]
        values += [cell.cell_contents for cell in function.__closure__ or ()]
        values += function.__annotations__.values()  # A named tuple's layout is compiled in.
        modules = [each for each in values if isinstance(each, ModuleType) and each.__name__.startswith("itercast")]
        values += [vars(module).get(name) for module in modules for name in names]
        for value in values:
            self._add(inspect.unwrap(value) if callable(value) else value)

    def _add(self, value: object) -> None:
        """Add a function, a class or a constant."""
        if isinstance(value, FunctionType):
            file = Path(value.__code__.co_filename)
            if (file in _SOURCES or file in self._files) and value not in self._visited:
                self._files.add(file)
                self._visit(value)
        elif isinstance(value, type) and issubclass(value, tuple):
            self._constants.append(repr(getattr(value, "_fields", ())).encode())
            for field in inspect.get_annotations(value).values():
                self._add(field)
        elif isinstance(value, int | float | tuple | np.ndarray):
            self._constants.append(pickle.dumps(value))


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the global names and the attributes that this code uses, including those in its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _unpack(path: Path, folder: str) -> None:
    """Extract all of the archive into the folder, or nothing."""
    try:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
    except Exception:  # It is missing or damaged, which zipfile reports in many ways.
        for part in Path(folder).iterdir():
            shutil.rmtree(part)
