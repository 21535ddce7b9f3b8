"""A folder of finished trials, from which a check resumes."""

import io
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from itercast.data.writing import replacing
from itercast.support.checks import Array


class Journal:
    """With no folder it keeps nothing."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._notes: dict[str, Any] = {}
        if folder and (file := folder / "check.json").exists():
            try:
                self._notes = dict(json.loads(file.read_bytes())["itercast"])
            except (ValueError, LookupError, TypeError):
                raise ValueError(f"{file} is damaged, or is not itercast's: choose another folder") from None

    def get(self, name: str) -> Any:
        return self._notes.get(name)

    def note(self, name: str, value: Any) -> None:
        self._notes[name] = value
        if self.folder:
            with replacing(self.folder / "check.json") as draft:
                draft.write_text(json.dumps({"itercast": self._notes}), encoding="utf-8")

    def require(self, name: str, value: Any) -> None:
        """Note it, unless the folder holds another."""
        if self.get(name) not in (None, value):
            raise ValueError(f"{self.folder} holds trials with another {name}: choose another folder, or delete it")
        self.note(name, value)

    def save(self, d: int, first: int, values: Array) -> None:
        if self.folder:
            with replacing(self.folder / f"trials-{d}-{first}.npz") as draft:
                np.savez(draft, values=values)

    def trials(self, d: int) -> Iterator[tuple[int, Array]]:
        """Each file's first trial and values. A damaged one is passed over, so its trials run again."""
        for file in self.folder.glob(f"trials-{d}-*.npz") if self.folder else []:
            try:
                values = np.load(io.BytesIO(file.read_bytes()), allow_pickle=False)["values"]
                yield int(file.stem.rpartition("-")[2]), values
            except (ValueError, LookupError, EOFError, zipfile.BadZipFile):
                continue
