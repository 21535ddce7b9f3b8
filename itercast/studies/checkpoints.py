"""Keep finished cells and parts of cells, a file each, so that a study can resume. They are a cache, not the record."""

import hashlib
import json
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from itercast.data.writing import drafts_in, replacing
from itercast.model import Quantity
from itercast.studies.cells import Cell
from itercast.studies.work import CURVES, CellResult, CellVerdict
from itercast.support.checks import Array
from itercast.validate.lab import Runs

_DRAFT_LIFETIME = 86_400  # A draft that is older than this many seconds cannot belong to a run in progress.


class Checkpoints:
    """The folder of finished work. Each file is a line with its checksum, a line of JSON, and an array of doubles."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "cells"

    def save(self, cell: Cell, result: CellResult) -> None:
        """Store a finished cell in place of its parts."""
        _write(self._path(cell), result.step, result.quantities, result.verdict, result.curves)
        for trials in cell.parts():
            self._path(cell, trials).unlink(missing_ok=True)

    def load(self, cell: Cell) -> CellResult | None:
        """Return a finished cell, or None if its file is missing or damaged."""
        if not (stored := _read(self._path(cell))):
            return None
        step, quantities, verdict, curves = stored
        return CellResult(CellVerdict(*verdict), step, quantities, curves.reshape(-1, len(CURVES), len(step)))

    def save_part(self, cell: Cell, trials: range, runs: Runs) -> None:
        """Store some of a cell's trials."""
        _write(self._path(cell, trials), runs.step, runs.quantities, runs.diverged.tolist(), runs.values)

    def load_part(self, cell: Cell, trials: range) -> Runs | None:
        """Return some of a cell's trials, or None if their file is missing or damaged."""
        if not (stored := _read(self._path(cell, trials))):
            return None
        step, quantities, diverged, values = stored
        return Runs(step, values.reshape(len(quantities), len(trials), -1), np.array(diverged), quantities)

    def delete_old_drafts(self) -> None:
        """Delete the half-written files that killed runs have left."""
        for draft in [*drafts_in(self.folder), *drafts_in(self.folder.parent)]:
            with suppress(FileNotFoundError):
                if draft.stat().st_mtime < time.time() - _DRAFT_LIFETIME:
                    draft.unlink()

    def _path(self, cell: Cell, trials: range | None = None) -> Path:
        return self.folder / (f"{cell.key}.cell" if trials is None else f"{cell.key}-{trials.start}.part")


def _write(path: Path, step: Array, quantities: tuple[Quantity, ...], facts: object, values: Array) -> None:
    """Write a checkpoint whole or not at all. `facts` is anything in JSON's types."""
    header = [step.tolist(), [asdict(each) for each in quantities], facts]
    body = json.dumps(header).encode() + b"\n" + values.astype("<f8").tobytes()
    with replacing(path) as draft:
        draft.write_bytes(_checksum(body) + b"\n" + body)


def _read(path: Path) -> tuple[Array, tuple[Quantity, ...], Any, Array] | None:
    """Return what `_write` was given, with the values flat, or None if the file is missing or damaged."""
    try:
        checksum, _, body = path.read_bytes().partition(b"\n")
    except FileNotFoundError:
        return None
    if checksum != _checksum(body):
        return None
    header, _, values = body.partition(b"\n")
    step, fields, facts = json.loads(header)
    quantities = tuple(Quantity(**each | {"norm": tuple(each["norm"]), "dims": ()}) for each in fields)
    return np.array(step), quantities, facts, np.frombuffer(values, "<f8")


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
