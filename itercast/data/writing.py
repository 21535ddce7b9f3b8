"""Write a file whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import pandas as pd


def require_folder(folder: Path) -> None:
    """Make the folder, or refuse now what would fail after the long work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"cannot write to the folder {folder}: {error.strerror}") from None


def require_file(path: Path) -> None:
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    require_folder(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file that takes the place of `path` once the block has finished with it."""
    require_file(path)
    draft = path.with_name(f".itercast-{uuid4().hex}{path.suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    words = frame.select_dtypes(exclude=["number", "bool"]).map(as_text)
    with replacing(path) as draft:
        frame.assign(**words).rename(columns=as_text).to_csv(draft, index=False)
