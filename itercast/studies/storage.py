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

from itercast.data.places import is_stream, require_file
from itercast.data.writing import remember, replacing
from itercast.model.curves import QUANTITIES, versions
from itercast.model.problem import COORDINATES
from itercast.studies.additions import carry_additions
from itercast.studies.cells import CURVES, Cell, Outcome, numerics
from itercast.studies.study import Study
from itercast.validate.lab import MOST_STEPS

FORMAT = 1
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
        "study": study.model_dump(exclude_unset=True),
        "seed": study.seed,
        "versions": versions(),
        "numerics": numerics(),
    }
    with _Sink(path) as sink, h5netcdf.File(sink, "w") as file:
        file.attrs.update(itercast_format=FORMAT, title=study.title, provenance=json.dumps(provenance))
        file.dimensions = {"cell": len(cells), "curve": len(CURVES), "point": points}
        options = {"chunks": (min(_CHUNK, len(cells)), len(CURVES), points), "fletcher32": True}
        arrays = [file.create_variable(name, ("cell", "curve", "point"), float, **options) for name in QUANTITIES]
        step = file.create_variable(
            "step", ("cell", "point"), np.int64, chunks=(min(_CHUNK, len(cells)), points), fletcher32=True
        )
        rows = []
        for first in range(0, len(cells), _CHUNK):
            chunk = cells[first : first + _CHUNK]
            steps = np.full((len(chunk), points), -1)
            curves = np.full((len(QUANTITIES), len(chunk), len(CURVES), points), np.nan)
            for i, (cell, outcome) in enumerate(zip(chunk, map(outcome_of, chunk), strict=True)):
                steps[i, : len(outcome.step)], curves[:, i, :, : len(outcome.step)] = outcome.step, outcome.curves
                rows.append(_row(cell, outcome))
            step[first : first + _CHUNK] = steps
            for array, values in zip(arrays, curves, strict=True):
                array[first : first + _CHUNK] = values
        _column(file, "curve", "curve", list(CURVES))
        _column(file, "cell", "cell", list(range(len(cells))))
        for name in rows[0]:
            _column(file, name, "cell", [row[name] for row in rows])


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
    if version != FORMAT:
        raise ValueError(f"{path} has format {version}, and this itercast reads up to {FORMAT}: upgrade itercast")
    return data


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


def _row(cell: Cell, outcome: Outcome) -> dict[str, Any]:
    sizes = {
        name: getattr(cell, name) for name in ("method", "design", "d", "d_tilde", "sigma", "m", "steps", "trials")
    }
    final = outcome.curves[-1, :, -1] if len(outcome.step) else np.full(len(CURVES), np.nan)
    return {
        **sizes,
        "lam": cell.lam if isinstance(cell.lam, float) else np.nan,
        "schedule": cell.lam_in_words,
        **{f"start_{name}": x for name, x in zip(COORDINATES, cell.start, strict=True)},
        **outcome.facts,
        "final_predicted": final[CURVES.index("predicted")],
        "final_mean": final[CURVES.index("mean")],
    }


def _column(file: Any, name: str, dimension: str, values: list[Any]) -> None:
    if isinstance(values[0], str):
        file.create_variable(name, (dimension,), h5py.string_dtype(), np.array(values, dtype=object))
    else:
        file.create_variable(name, (dimension,), data=np.array(values), fletcher32=True)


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
