"""A folder of finished trials, from which a check resumes."""

import io
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np

from itercast.data.writing import replacing
from itercast.support.checks import Array


class Notes(TypedDict, total=False):
    """What a check must remember to go on as it began."""

    seed: int
    batch: int
    power: int  # A trial's cost grows as this power of d, or it is −1 if all trials are cheap.
    seconds: dict[str, float]  # This is the time of one trial, by size.


class Journal:
    """The notes and the finished trials of one check. With no folder, it keeps nothing on disk."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.notes: Notes = {}
        if folder and (file := folder / "check.json").exists():
            try:
                self.notes.update(json.loads(file.read_bytes())["itercast"])
            except (ValueError, LookupError, TypeError):
                raise ValueError(f"{file} is damaged, or is not itercast's: choose another folder") from None

    def note(self, **notes: Unpack[Notes]) -> None:
        """Store these notes."""
        self.notes.update(notes)
        if self.folder:
            with replacing(self.folder / "check.json") as draft:
                draft.write_text(json.dumps({"itercast": self.notes}), encoding="utf-8")

    def require(self, **notes: Unpack[Notes]) -> None:
        """Store these notes, or raise ValueError if the folder holds others of the same names."""
        for name, value in notes.items():
            if self.notes.get(name) not in (None, value):
                raise ValueError(f"{self.folder} holds trials with another {name}: choose another folder, or delete it")
        self.note(**notes)

    def save(self, d: int, first: int, values: Array) -> None:
        """Store trials of size d, whose numbers begin at `first`."""
        if self.folder:
            with replacing(self.folder / f"trials-{d}-{first}.npz") as draft:
                np.savez(draft, values=values)

    def trials(self, d: int) -> Iterator[tuple[int, Array]]:
        """Yield each file's first trial number and its values. A damaged file is skipped, so its trials run again."""
        for file in self.folder.glob(f"trials-{d}-*.npz") if self.folder else []:
            try:
                values = np.load(io.BytesIO(file.read_bytes()), allow_pickle=False)["values"]
                yield int(file.stem.rpartition("-")[2]), values
            except (ValueError, LookupError, EOFError, zipfile.BadZipFile):
                continue
