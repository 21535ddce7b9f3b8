"""Refuse, before the long work, a place to write that would fail or would cost the user a file."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import combinations, product
from pathlib import Path

LEDGER = ".itercast-written"  # the digests of files that itercast named and wrote in a folder
TABLES = ".csv", ".tsv"
_COMPRESSED = ".gz", ".bz2", ".xz", ".zip"  # pandas compresses a table whose name ends so
_FORMATS = (
    *TABLES, *_COMPRESSED, ".json", ".npz", ".npy", ".nc", ".h5", ".hdf5", ".mat", ".pkl", ".pickle", ".parquet",
    ".feather", ".xlsx", ".xls", ".ods", ".toml", ".yaml", ".yml", ".xml", ".html", ".pdf", ".svg", ".png",
)  # fmt: skip


def format_of(path: Path, formats: Sequence[str]) -> str:
    """The one that the name asks for, or the first if it names none. A name that promises another is refused."""
    suffix = path.suffix.lower()
    if suffix in _COMPRESSED and TABLES[0] in formats:
        return format_of(path.with_suffix(""), TABLES)
    if suffix in _FORMATS and suffix not in formats:
        raise ValueError(f"cannot write {path} as {suffix}: give a name that ends in {' or '.join(formats)}")
    return suffix if suffix in formats else formats[0]


def require_apart(outputs: Sequence[Path], inputs: Iterable[Path]) -> None:
    """No output may be an input or another output, under any spelling. A folder as input stands for its arrays."""
    files = [file for path in inputs for file in (path.glob("*.npy") if path.is_dir() else [path])]
    for output, file in product(outputs, files):
        if _same(output, file):
            raise ValueError(f"writing to {output} would destroy the data in {file}")
    for first, second in combinations(outputs, 2):
        if _same(first, second) and not is_stream(first):
            raise ValueError(f"{first} and {second} are one file, so one output would destroy the other")


def require_file(path: Path, ours: bool = False) -> None:
    """Make its folder. With `ours`, for a name that the user did not choose: a file there must be itercast's own."""
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise ValueError(f"cannot write {path}: it is read-only")
    if is_stream(path):
        return
    _require_folder(target_of(path).parent)
    if ours and path.exists() and not is_as_written(path):
        raise ValueError(f"{path} is not as itercast wrote it, so it was left alone: move it, or choose another place")


def target_of(path: Path) -> Path:
    """Where a symbolic link leads."""
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def is_stream(path: Path) -> bool:
    """Whether it must be written into, and not replaced: a pipe, a device, or where this process's output goes."""
    return path.exists() and (not stat.S_ISREG(path.stat().st_mode) or descriptor_of(path) is not None)


def descriptor_of(path: Path) -> int | None:
    """1 or 2, if it is standard output or standard error."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def is_as_written(path: Path) -> bool:
    ledger = target_of(path).with_name(LEDGER)
    return ledger.exists() and digest_of(path) in ledger.read_bytes()


def digest_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()


def _require_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"cannot write to the folder {folder}: {error.strerror}") from None


def _same(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    # Names that differ only in case are one file on most Macs and on Windows.
    first, second = (Path(os.path.realpath(path).casefold()) for path in (first, second))
    return first == second
