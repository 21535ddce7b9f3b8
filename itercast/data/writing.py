"""Write a file whole or not at all."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import pandas as pd

_LEDGER = ".itercast-written"  # the digests of files that itercast named and wrote in a folder


def require_folder(folder: Path) -> None:
    """Make the folder, or refuse now what would fail after the long work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"cannot write to the folder {folder}: {error.strerror}") from None


def require_file(path: Path, ours: bool = False) -> None:
    """With `ours`, for a name that the user did not choose: a file already there must be one that itercast wrote."""
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    require_folder(path.parent)
    ledger = path.with_name(_LEDGER)
    if ours and path.exists() and not (ledger.exists() and _digest(path) in ledger.read_bytes()):
        raise ValueError(f"{path} is not as itercast wrote it, so it was left alone: move it, or choose another place")


@contextmanager
def replacing(path: Path, ours: bool = False) -> Iterator[Path]:
    """A temporary file that takes the place of `path` once the block has finished with it."""
    require_file(path, ours)
    draft = path.with_name(f".itercast-{uuid4().hex}{path.suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if ours:
            with path.with_name(_LEDGER).open("ab") as ledger:
                ledger.write(_digest(draft) + b"\n")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def drafts_in(folder: Path) -> Iterator[Path]:
    """Those that `replacing` is writing, or that a killed process left."""
    return folder.glob(f".itercast-{'?' * 32}*")


def write_csv(frame: pd.DataFrame, path: Path, ours: bool = False) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    words = frame.select_dtypes(exclude=["number", "bool"]).map(as_text)
    with replacing(path, ours) as draft:
        frame.assign(**words).rename(columns=as_text).to_csv(draft, index=False)


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()
