"""Finished cells and parts of cells, a file each, so that a study can resume. They are a cache, not the record."""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from itercast.data.writing import drafts_in, replacing
from itercast.studies.cells import Cell
from itercast.studies.work import CURVES, Facts, Outcome
from itercast.support.checks import Array
from itercast.validate.lab import Runs


class Checkpoints:
    """A file is a line with its checksum, a line of JSON, and an array of little-endian doubles."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "cells"

    def save(self, cell: Cell, outcome: Outcome) -> None:
        """It takes the place of the cell's parts."""
        _write(self._path(cell), [outcome.facts, outcome.step.tolist()], outcome.curves)
        for part in cell.parts():
            self._path(cell, part).unlink(missing_ok=True)

    def load(self, cell: Cell) -> Outcome | None:
        """None if it is missing or damaged."""
        if not (stored := _read(self._path(cell))):
            return None
        (facts, step), curves = stored
        return Outcome(Facts(*facts), np.array(step), curves.reshape(-1, len(CURVES), len(step)))

    def save_part(self, cell: Cell, part: range, runs: Runs) -> None:
        _write(self._path(cell, part), [runs.step.tolist(), runs.diverged.tolist()], runs.values)

    def load_part(self, cell: Cell, part: range) -> Runs | None:
        if not (stored := _read(self._path(cell, part))):
            return None
        (step, diverged), values = stored
        quantities = cell.base.problem.quantities
        return Runs(np.array(step), values.reshape(len(quantities), len(part), -1), np.array(diverged), quantities)

    def sweep(self) -> None:
        """Delete the drafts that killed runs left, once they are too old to be a live run's."""
        for draft in [*drafts_in(self.folder), *drafts_in(self.folder.parent)]:
            with suppress(FileNotFoundError):
                if draft.stat().st_mtime < time.time() - 86_400:
                    draft.unlink()

    def _path(self, cell: Cell, part: range | None = None) -> Path:
        return self.folder / (f"{cell.key}.cell" if part is None else f"{cell.key}-{part.start}.part")


def _write(path: Path, header: Any, values: Array) -> None:
    body = json.dumps(header).encode() + b"\n" + values.astype("<f8").tobytes()
    with replacing(path) as draft:
        draft.write_bytes(_checksum(body) + b"\n" + body)


def _read(path: Path) -> tuple[Any, Array] | None:
    try:
        checksum, _, body = path.read_bytes().partition(b"\n")
    except FileNotFoundError:
        return None
    if checksum != _checksum(body):
        return None
    header, _, values = body.partition(b"\n")
    return json.loads(header), np.frombuffer(values, "<f8")


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
