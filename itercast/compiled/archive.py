"""A kernel's compiled code, kept between processes as one zip file.

Numba's own cache trusts its files, lets processes overwrite each other's entries, and checks only the kernel's own
source for changes. So numba works in a folder that is private to this process, and only whole archives are shared:
their names cover every source that the kernel can reach, and their checksums show damage.
"""

import hashlib
import re
import shutil
import sys
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import numba
import numpy as np
from platformdirs import user_cache_path

PACKAGE = Path(__file__).parents[1]


def _read_sources() -> dict[str, bytes]:
    """The text of each subpackage."""
    sources: dict[str, bytes] = defaultdict(bytes)
    for file in sorted(PACKAGE.rglob("*.py")):
        sources[file.relative_to(PACKAGE).parts[0]] += file.read_bytes()
    return dict(sources)


_SOURCES = _read_sources()  # as they were imported


class Archive:
    def __init__(self, function: Callable[..., Any], *callees: Callable[..., Any]) -> None:
        self._functions = function, *callees
        self._private: tempfile.TemporaryDirectory[str] | None = None

    @property
    def path(self) -> Path:
        root = Path(numba.config.CACHE_DIR) if numba.config.CACHE_DIR else user_cache_path("itercast")
        files = sorted({Path(each.__code__.co_filename) for each in self._functions})
        name = re.sub(r"\W+", "-", self._functions[0].__qualname__)
        return root / f"{name}-{_fingerprint(*files)}.zip"

    def attach(self, dispatcher: Any) -> bool:
        """Give numba what is stored. If False, the dispatcher may point at a cache that is not safe, so drop it."""
        chosen = numba.config.CACHE_DIR
        try:
            private = tempfile.TemporaryDirectory(prefix="itercast-", ignore_cleanup_errors=True)
            _unpack(self.path, private.name)
            numba.config.CACHE_DIR = private.name
            dispatcher.enable_caching()
        except (OSError, RuntimeError):  # nothing is writable
            return False
        finally:
            numba.config.CACHE_DIR = chosen
        if Path(dispatcher.stats.cache_path).is_relative_to(private.name):  # or else numba fell back to __pycache__
            self._private = private
        return self._private is not None

    def pack(self) -> None:
        """Share what numba has compiled. Failing to is harmless: the next process compiles it again."""
        if self._private is None or _read_sources() != _SOURCES:
            return
        draft = self.path.with_name(f"{uuid4().hex}.draft")
        with suppress(OSError):
            try:
                draft.parent.mkdir(parents=True, exist_ok=True)
                with zipfile.ZipFile(draft, "w") as archive:
                    for file in Path(self._private.name).rglob("*.nb[ic]"):
                        archive.write(file, file.relative_to(self._private.name))
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)


def _unpack(path: Path, folder: str) -> None:
    """All of the archive, or none."""
    try:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
    except Exception:  # it is missing or damaged, which zipfile reports in many ways
        for part in Path(folder).iterdir():
            shutil.rmtree(part)


@cache
def _fingerprint(*files: Path) -> str:
    """Of the libraries, these files, and the subpackages that they lie in or import, directly or not."""
    digest = hashlib.sha256(f"{sys.version} {numba.__version__} {np.__version__}".encode())
    reached = set()
    for file in files:
        if file.is_relative_to(PACKAGE):
            reached.add(file.relative_to(PACKAGE).parts[0])
        else:
            digest.update(file.read_bytes())
            reached.update(_SOURCES)
    waiting = list(reached)
    while waiting:
        imported = {name.decode() for name in re.findall(rb"itercast\.(\w+)", _SOURCES[waiting.pop()])}
        waiting += (imported & _SOURCES.keys()) - reached
        reached.update(waiting)
    for name in sorted(reached):
        digest.update(_SOURCES[name])
    return digest.hexdigest()[:16]
