"""Finished cells, a small file each, so that a study can resume. They are a cache: results.nc is the record."""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from itercast.data.writing import drafts_in, replacing
from itercast.model.curves import QUANTITIES
from itercast.studies.cells import CURVES, Cell, Outcome


class Checkpoints:
    """A file is a line with its checksum, a line of JSON, and the curves as little-endian doubles."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "cells"

    def save(self, cell: Cell, outcome: Outcome) -> None:
        header = json.dumps([outcome.facts, outcome.step.tolist()]).encode()
        body = header + b"\n" + outcome.curves.astype("<f8").tobytes()
        with replacing(self._path(cell)) as draft:
            draft.write_bytes(_checksum(body) + b"\n" + body)

    def load(self, cell: Cell) -> Outcome | None:
        """None if it is missing or damaged."""
        if not self._path(cell).exists():
            return None
        checksum, _, body = self._path(cell).read_bytes().partition(b"\n")
        if checksum != _checksum(body):
            return None
        header, _, curves = body.partition(b"\n")
        facts, step = json.loads(header)
        return Outcome(facts, np.array(step), np.frombuffer(curves, "<f8").reshape(len(QUANTITIES), len(CURVES), -1))

    def sweep(self) -> None:
        """Delete the drafts that killed runs left, once they are too old to be a live run's."""
        for draft in [*drafts_in(self.folder), *drafts_in(self.folder.parent)]:
            with suppress(FileNotFoundError):
                if draft.stat().st_mtime < time.time() - 86_400:
                    draft.unlink()

    def _path(self, cell: Cell) -> Path:
        return self.folder / f"{cell.key}.cell"


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
