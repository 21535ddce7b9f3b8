"""results.nc, which plain xarray opens. docs/studies.md describes the format."""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
import xarray as xr

from itercast.data.migrations import migrated
from itercast.data.places import is_stream, require_file
from itercast.data.writing import remember, replacing
from itercast.model import SQ_ERROR
from itercast.results.curves import versions
from itercast.studies.additions import carry_additions
from itercast.studies.cells import Cell, numerics
from itercast.studies.migrations import FORMAT, MIGRATIONS
from itercast.studies.study import Study
from itercast.studies.work import CURVES, Outcome
from itercast.validate.lab import MOST_STEPS

FILE_NAME = "results.nc"
_IN_MEMORY = 2**25  # bytes. A larger file stays on disk
_CHUNK = 32  # cells held in memory at a time


def write_results(path: Path, study: Study, cells: list[Cell], outcome_of: Callable[[Cell], Outcome]) -> None:
    with replacing(path) as draft:
        _write(draft, study, cells, outcome_of)
        if path.exists():
            with reading(path):
                carry_additions(path, draft)
        remember(draft)


def _write(path: Path, study: Study, cells: list[Cell], outcome_of: Callable[[Cell], Outcome]) -> None:
    points = min(max(cell.steps for cell in cells) + 1, MOST_STEPS)
    provenance = {
        "study": study.description(),
        "seed": study.seed,
        "versions": versions(),
        "numerics": numerics(),
    }
    quantities = {each.name: each for cell in cells for each in (SQ_ERROR, *cell.base.problem.quantities)}
    with _Sink(path) as sink, h5netcdf.File(sink, "w") as file:
        file.attrs.update(itercast_format=FORMAT, title=study.title, provenance=json.dumps(provenance))
        file.dimensions = {"cell": len(cells), "curve": len(CURVES), "point": points}
        options = {"chunks": (min(_CHUNK, len(cells)), len(CURVES), points), "fletcher32": True}
        arrays = [file.create_variable(name, ("cell", "curve", "point"), float, **options) for name in quantities]
        for array, quantity in zip(arrays, quantities.values(), strict=True):
            array.attrs.update(long_name=quantity.label, scale=quantity.scale)
        step = file.create_variable(
            "step", ("cell", "point"), np.int64, chunks=(min(_CHUNK, len(cells)), points), fletcher32=True
        )
        settings: list[dict[str, Any]] = []
        rows = []
        for first in range(0, len(cells), _CHUNK):
            chunk = cells[first : first + _CHUNK]
            steps = np.full((len(chunk), points), -1)
            curves = np.full((len(quantities), len(chunk), len(CURVES), points), np.nan)
            for i, (cell, outcome) in enumerate(zip(chunk, map(outcome_of, chunk), strict=True)):
                steps[i, : len(outcome.step)] = outcome.step
                for quantity, values in zip(cell.base.problem.quantities, outcome.curves, strict=False):
                    curves[list(quantities).index(quantity.name), i, :, : len(outcome.step)] = values
                settings.append(cell.columns())
                rows.append(settings[-1] | _results(cell, outcome))
            step[first : first + _CHUNK] = steps
            for array, values in zip(arrays, curves, strict=True):
                array[first : first + _CHUNK] = values
        _column(file, "curve", "curve", list(CURVES))
        _column(file, "cell", "cell", list(range(len(cells))))
        for name in dict.fromkeys(name for row in rows for name in row):
            _column(file, name, "cell", [row.get(name) for row in rows])
        names = [*dict.fromkeys(name for row in settings for name in row if name != "lam")]
        file.attrs.update(quantities=json.dumps(list(quantities)), settings=json.dumps(names))


def open_dataset(path: Path) -> xr.Dataset:
    """The curves are decoded when they are used, which should be inside `reading`.

    Given a path, xarray and HDF5 share one handle among all who open it, even after the file has been replaced.
    """
    with reading(path):
        source = io.BytesIO(path.read_bytes()) if path.stat().st_size <= _IN_MEMORY else path.open("rb")
        data = xr.open_dataset(source, engine="h5netcdf", cache=False, decode_timedelta=False)
        version = data.attrs.get("itercast_format")
    if version is None:
        raise ValueError(f"{path} does not hold itercast results")
    current = migrated(data, version, MIGRATIONS, str(path))
    if current is not data:
        current.set_close(data.close)
    return current


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ValueError(f"there is no file {path}") from None
    except Exception as error:  # HDF5 reports damage in many ways
        raise ValueError(f"{path} is damaged, or is not a results file ({error})") from None


def require_replaceable(path: Path) -> None:
    require_file(path)
    if is_stream(path):
        raise ValueError(f"cannot write {path}: results need an ordinary file")
    if path.exists():
        try:
            open_dataset(path).close()
        except ValueError as error:
            raise ValueError(f"{error}. It was left alone: move it, or choose another folder") from None


def _results(cell: Cell, outcome: Outcome) -> dict[str, Any]:
    final = outcome.curves[-1, :, -1] if len(outcome.step) else np.full(len(CURVES), np.nan)
    finals = {"final_predicted": final[CURVES.index("predicted")], "final_mean": final[CURVES.index("mean")]}
    return {"trials": cell.trials} | outcome.facts._asdict() | finals


def _column(file: Any, name: str, dimension: str, values: list[Any]) -> None:
    """None stands for a setting that a cell lacks."""
    if any(isinstance(value, str) for value in values):
        words = np.array(["" if value is None else str(value) for value in values], dtype=object)
        file.create_variable(name, (dimension,), h5py.string_dtype(), words)
    else:
        numbers = np.array([np.nan if value is None else value for value in values])
        file.create_variable(name, (dimension,), data=numbers, fletcher32=True)


class _Sink(io.FileIO):
    """HDF5 can crash when a write fails, so a full disk is hidden from it and raised once it has closed the file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self.error: OSError | None = None

    def write(self, data: Any, /) -> int:
        view = memoryview(data).cast("B")
        try:
            while view:
                view = view[super().write(view) :]
        except OSError as error:
            self.error = error
        return memoryview(data).nbytes

    def truncate(self, size: int | None = None, /) -> int:
        return 0 if self.error else super().truncate(size)

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)
        if self.error:
            raise self.error
