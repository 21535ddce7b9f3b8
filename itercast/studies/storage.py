"""Write results.nc, which plain xarray opens. docs/studies.md describes the format."""

import io
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np

from itercast.data.places import is_stream, require_file
from itercast.data.writing import remember, replacing
from itercast.model import Quantity
from itercast.results.curves import versions
from itercast.studies.additions import copy_user_additions
from itercast.studies.cells import Cell, Scalar, numerics
from itercast.studies.migrations import FORMAT
from itercast.studies.opening import open_dataset, reading
from itercast.studies.study import Study
from itercast.studies.work import CURVES, CellResult
from itercast.validate.lab import MOST_STEPS

FILE_NAME = "results.nc"
_CHUNK = 32  # This many cells are held in memory at a time.
_FOLLOW_FROM_SCHEDULE = "lam", "learning_rate"  # These columns are not listed among the settings.


def write_results(path: Path, study: Study, cells: list[Cell], result_of: Callable[[Cell], CellResult]) -> None:
    """Write the results of all the cells, and keep what the user has added to an earlier file in that place."""
    with replacing(path) as draft:
        with _FileThatDefersErrors(draft) as sink, h5netcdf.File(sink, "w") as file:
            _write(file, study, cells, result_of)
        if path.exists():
            with reading(path):
                copy_user_additions(path, draft)
        remember(draft)


def require_replaceable(path: Path) -> None:
    """Raise ValueError unless results can be written there, without destroying a file that is not ours."""
    require_file(path)
    if is_stream(path):
        raise ValueError(f"cannot write {path}: results need an ordinary file")
    if path.exists():
        try:
            open_dataset(path)
        except ValueError as error:
            raise ValueError(f"{error}. It was left alone: move it, or choose another folder") from None


def _write(file: h5netcdf.File, study: Study, cells: list[Cell], result_of: Callable[[Cell], CellResult]) -> None:
    provenance = {"study": study.description(), "seed": study.seed, "versions": versions(), "numerics": numerics()}
    file.attrs.update(itercast_format=FORMAT, title=study.title, provenance=json.dumps(provenance))
    points = min(max(cell.steps for cell in cells) + 1, MOST_STEPS)
    file.dimensions = {"cell": len(cells), "curve": len(CURVES), "point": points}
    curves = _CurveWriter(file, len(cells), points)
    curves.declare(cell.base.problem.objective for cell in cells)
    outcomes: list[dict[str, Scalar]] = []
    for first in range(0, len(cells), _CHUNK):
        chunk = cells[first : first + _CHUNK]
        results = [result_of(cell) for cell in chunk]
        curves.write(first, results)
        outcomes += map(_outcome_columns, chunk, results)

    # A setting gives way to a quantity of the same name, such as "loss".
    settings = [
        {f"{name}_setting" if name in curves.names else name: value for name, value in cell.columns().items()}
        for cell in cells
    ]
    _write_column(file, "curve", "curve", CURVES)
    _write_column(file, "cell", "cell", range(len(cells)))
    for rows in settings, outcomes:
        for name in dict.fromkeys(name for row in rows for name in row):
            _write_column(file, name, "cell", [row.get(name) for row in rows])
    setting_names = dict.fromkeys(name for row in settings for name in row if name not in _FOLLOW_FROM_SCHEDULE)
    file.attrs.update(quantities=json.dumps(curves.names), settings=json.dumps(list(setting_names)))


class _CurveWriter:
    """Writes the cells' steps and curves, a chunk of cells at a time. A quantity that a cell lacks is NaN there."""

    def __init__(self, file: h5netcdf.File, cells: int, points: int) -> None:
        self.names: list[str] = []
        self._file = file
        self._points = points
        self._chunk = min(_CHUNK, cells)
        file.create_variable("step", ("cell", "point"), np.int64, chunks=(self._chunk, points), fletcher32=True)

    def declare(self, quantities: Iterable[Quantity]) -> None:
        """Create a variable for each of these quantities that has none yet."""
        for quantity in quantities:
            if quantity.name not in self.names:
                self.names.append(quantity.name)
                options = {"chunks": (self._chunk, len(CURVES), self._points), "fletcher32": True, "fillvalue": np.nan}
                variable = self._file.create_variable(quantity.name, ("cell", "curve", "point"), float, **options)
                variable.attrs.update(long_name=quantity.label, scale=quantity.scale)

    def write(self, first: int, results: list[CellResult]) -> None:
        """Write the results of the cells from number `first` on."""
        self.declare(quantity for result in results for quantity in result.quantities)
        steps = np.full((len(results), self._points), -1)
        curves = {name: np.full((len(results), len(CURVES), self._points), np.nan) for name in self.names}
        for i, result in enumerate(results):
            steps[i, : len(result.step)] = result.step
            for quantity, values in zip(result.quantities, result.curves, strict=True):
                curves[quantity.name][i, :, : len(result.step)] = values
        for name, values in {"step": steps, **curves}.items():
            self._file[name][first : first + len(results)] = values


def _outcome_columns(cell: Cell, result: CellResult) -> dict[str, Scalar]:
    """Return the columns of the study's table that say how a cell came out."""
    final = result.curves[-1, :, -1] if len(result.step) else np.full(len(CURVES), np.nan)
    return {
        "trials": cell.trials,
        **result.verdict._asdict(),
        "objective": cell.base.problem.objective.name,
        "final_predicted": final[CURVES.index("predicted")],
        "final_mean": final[CURVES.index("mean")],
    }


def _write_column(file: h5netcdf.File, name: str, dimension: str, values: Sequence[Scalar | None]) -> None:
    """Write a variable of numbers, or of text if any value is text. None stands for a setting that a cell lacks."""
    if any(isinstance(value, str) for value in values):
        words = np.array(["" if value is None else str(value) for value in values], dtype=object)
        file.create_variable(name, (dimension,), h5py.string_dtype(), words)
    else:
        numbers = np.array([np.nan if value is None else value for value in values])
        file.create_variable(name, (dimension,), data=numbers, fletcher32=True)


class _FileThatDefersErrors(io.FileIO):
    """A file that raises a failed write only when it is closed, since HDF5 can crash if it learns of a full disk."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self.error: OSError | None = None

    def write(self, data: Any, /) -> int:
        unwritten = memoryview(data).cast("B")
        try:
            while unwritten:
                unwritten = unwritten[super().write(unwritten) :]
        except OSError as error:
            self.error = error
        return memoryview(data).nbytes

    def truncate(self, size: int | None = None, /) -> int:
        return 0 if self.error else super().truncate(size)

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)
        if self.error:
            raise self.error
