"""Write a file whole or not at all."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import pandas as pd

from itercast.data.places import LEDGER, TABLES, descriptor_of, digest_of, format_of, is_stream, require_file, target_of


@contextmanager
def replacing(path: Path, ours: bool = False) -> Iterator[Path]:
    """Yield a temporary file that takes the place of `path` once the block has finished with it.

    A link is followed, and an old file's mode is kept. A pipe or a device is written into. With `ours`, as for
    `require_file`, the file is remembered as itercast's own.
    """
    require_file(path, ours)
    if is_stream(path):
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, path.name)
            _pour(Path(folder, path.name), path)
        return
    target = target_of(path)
    draft = target.with_name(f".itercast-{uuid4().hex}{path.suffix}")
    try:
        if target.exists():
            draft.touch()
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if ours:
            remember(draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def remember(draft: Path) -> None:
    """Note in its folder that itercast wrote a file with these contents."""
    with draft.with_name(LEDGER).open("ab") as ledger:
        ledger.write(digest_of(draft) + b"\n")


def drafts_in(folder: Path) -> Iterator[Path]:
    """Yield the temporary files that `replacing` is writing in a folder, or that a killed process left there."""
    return folder.glob(f".itercast-{'?' * 32}*")


def write_csv(frame: pd.DataFrame, path: Path, ours: bool = False) -> None:
    """Write a table that is safe to open in a spreadsheet. A name that ends in .tsv gets tabs."""
    separator = "\t" if format_of(path, TABLES) == ".tsv" else ","
    with replacing(path, ours) as draft:
        without_formulas(frame).to_csv(draft, sep=separator, index=False)


def without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    Text that already starts with one gets another, so that a reader can take one off wherever it finds it.
    """

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@", "'")) else cell

    words = frame.select_dtypes(exclude=["number", "bool"]).map(as_text)
    return frame.assign(**words).rename(columns=as_text)


def _pour(draft: Path, stream: Path) -> None:
    """Copy a finished file into a pipe, a device or standard output."""
    sys.stdout.flush()
    descriptor = descriptor_of(stream)
    with draft.open("rb") as source, open(descriptor or stream, "wb", closefd=descriptor is None) as sink:
        shutil.copyfileobj(source, sink)
