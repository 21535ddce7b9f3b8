"""Check a place to write to before the long work, in case writing would fail or would destroy a file."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import combinations, product
from pathlib import Path

LEDGER = ".itercast-written"  # This file lists the digests of those that itercast named and wrote in its folder.
TABLES = ".csv", ".tsv"
_COMPRESSED = ".gz", ".bz2", ".xz", ".zip"  # pandas compresses a table whose name ends in one of these.
_FORMATS = (
    *TABLES, *_COMPRESSED, ".json", ".npz", ".npy", ".nc", ".h5", ".hdf5", ".mat", ".pkl", ".pickle", ".parquet",
    ".feather", ".xlsx", ".xls", ".ods", ".toml", ".yaml", ".yml", ".xml", ".html", ".pdf", ".svg", ".png",
)  # fmt: skip


def format_of(path: Path, formats: Sequence[str]) -> str:
    """Return the format that a file's name asks for, or else the first. Refuse a name that asks for any other."""
    suffix = path.suffix.lower()
    if suffix in _COMPRESSED and TABLES[0] in formats:
        return format_of(path.with_suffix(""), TABLES)
    if suffix in _FORMATS and suffix not in formats:
        raise ValueError(f"cannot write {path} as {suffix}: give a name that ends in {' or '.join(formats)}")
    return suffix if suffix in formats else formats[0]


def require_apart(outputs: Sequence[Path], inputs: Iterable[Path]) -> None:
    """Refuse an output that is also an input or another output. An input folder stands for its arrays."""
    files = [file for path in inputs for file in (path.glob("*.npy") if path.is_dir() else [path])]
    for output, file in product(outputs, files):
        if _same(output, file):
            raise ValueError(f"writing to {output} would destroy the data in {file}")
    for first, second in combinations(outputs, 2):
        if _same(first, second) and not is_stream(first):
            raise ValueError(f"{first} and {second} are one file, so one output would destroy the other")


def require_file(path: Path, ours: bool = False) -> None:
    """Refuse a path that cannot be written, and make its folder.

    Give `ours` for a name that the user did not choose. A file that is already there must then be itercast's own.
    """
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
    """Return the file that a symbolic link leads to, or the path itself if it is no link."""
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def is_stream(path: Path) -> bool:
    """Return whether a path must be written into and not replaced: a pipe, a device, or this process's output."""
    return path.exists() and (not stat.S_ISREG(path.stat().st_mode) or descriptor_of(path) is not None)


def descriptor_of(path: Path) -> int | None:
    """Return 1 if the path is standard output, 2 if it is standard error, and otherwise None."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def is_as_written(path: Path) -> bool:
    """Return whether itercast wrote this file and nothing has changed it since."""
    ledger = target_of(path).with_name(LEDGER)
    return ledger.exists() and digest_of(path) in ledger.read_bytes()


def digest_of(path: Path) -> bytes:
    """Return the SHA-256 digest of a file's contents, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()


def _require_folder(folder: Path) -> None:
    """Make a folder, and refuse it if no file can be created there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"cannot write to the folder {folder}: {error.strerror}") from None


def _same(first: Path, second: Path) -> bool:
    """Return whether two paths name one file, even if it does not exist yet."""
    if first.exists() and second.exists():
        return first.samefile(second)
    # Names that differ only in case are one file on most Macs and on Windows.
    first, second = (Path(os.path.realpath(path).casefold()) for path in (first, second))
    return first == second
