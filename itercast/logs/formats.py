"""Turn each kind of log file into tables. A table has a column for each thing that was logged.

A loss that was logged as NaN becomes infinite, so that it differs from a gap, where nothing was logged.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from itercast.data.tables import Table
from itercast.support.checks import Array, require_memory

_JSON = ".json", ".jsonl", ".ndjson"
_TABLES = ".csv", ".tsv", ".csv.gz", ".parquet"
_EVENTS = "*tfevents*"
_TRAINER_STATE = "trainer_state.json"


class LogTable(NamedTuple):
    """The contents of one file or data frame. Columns are converted only when they are asked for."""

    names: Sequence[str]
    numbers: Callable[[str], Array]
    cells: Callable[[str], pd.Series]
    notes: tuple[str, ...] = ()


def log_files(path: Path) -> list[Path]:
    """Return the file itself, or the logs in a folder. A TensorBoard run is returned as its folder."""
    if not path.is_dir():
        return [path]
    if (path / _TRAINER_STATE).exists():
        return [path / _TRAINER_STATE]
    if checkpoints := [*path.glob(f"checkpoint-*/{_TRAINER_STATE}")]:
        return [max(checkpoints, key=lambda file: (len(file.parent.name), file.parent.name))]
    if any(path.glob(_EVENTS)) or any(path.glob(f"train/{_EVENTS}")):
        return [path]
    inside = sorted(each for each in path.iterdir() if not each.name.startswith("."))
    logs = (each for each in inside if each.is_dir() or each.name.lower().endswith((*_TABLES, *_JSON[1:])))
    return [file for each in logs if not (each.is_dir() and each.is_symlink()) for file in log_files(each)]


def read_table(path: Path, decimal: str | None, encoding: str) -> LogTable:
    if path.is_dir() or path.match(_EVENTS):
        return _read_tensorboard(path)
    with path.open("rb") as file:
        starts_like_json = file.read(64).lstrip(b"\xef\xbb\xbf \r\n").startswith((b"{", b"[{"))
    if starts_like_json or path.suffix.lower() in _JSON:
        return _read_json(path, encoding)
    return _read_csv(path, decimal, encoding)


def frame_table(frame: pd.DataFrame, notes: tuple[str, ...] = ()) -> LogTable:
    """Return the table of a data frame, whose index counts as a column if it has a name."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    names = [str(name) for name in frame.columns]

    def cells(name: str) -> pd.Series:
        return frame.iloc[:, names.index(name)]

    def numbers(name: str) -> Array:
        values = pd.to_numeric(cells(name), errors="coerce").to_numpy(float, na_value=np.nan)
        return _with_logged_nans(values, cells(name))

    return LogTable(names, numbers, cells, notes)


def records_table(records: Sequence[Any], notes: tuple[str, ...] = ()) -> LogTable:
    """Return the table of a list of dictionaries. A dictionary inside one gives columns such as val/loss."""
    if not records or not all(isinstance(record, dict) for record in records):
        raise ValueError('it should hold a list of records such as {"step": 100, "lr": 0.001, "loss": 2.5}')
    frame = pd.DataFrame(records)
    firsts = (column.dropna().iloc[:1] for _, column in frame.select_dtypes(object, exclude="str").items())
    if any(isinstance(cell, dict) for first in firsts for cell in first):
        frame = pd.json_normalize(records, sep="/")
    return frame_table(frame, notes)


def _read_csv(path: Path, decimal: str | None, encoding: str) -> LogTable:
    table = Table(path, decimal, encoding, header=True)

    def cells(name: str) -> pd.Series:
        return table.frame[table.names.index(name)]

    def numbers(name: str) -> Array:
        if cells(name).dtype.kind in "iuf":
            return np.asarray(cells(name), float)
        return _with_logged_nans(table.values([table.names.index(name)])[:, 0], cells(name))

    return LogTable(table.names, numbers, cells)


def _with_logged_nans(values: Array, cells: pd.Series) -> Array:
    if cells.dtype.kind in "iuf":
        return values
    unread = np.flatnonzero(np.isnan(values) & cells.notna().to_numpy())
    is_nan = cells.iloc[unread].astype(str).str.strip().str.lower().isin(["nan", "-nan"]).to_numpy()
    values = values.copy()
    values[unread[is_nan]] = np.inf
    return values


def _read_json(path: Path, encoding: str) -> LogTable:
    """Read Hugging Face's trainer_state.json, a list of records, a list for each column, or a record on each line."""
    require_memory(2 * path.stat().st_size, "reading it", "save it as CSV, or log fewer steps")
    text = path.read_text(encoding=encoding)
    try:
        document = _parse_json(text)
    except json.JSONDecodeError:
        return _read_json_lines(text)
    if isinstance(document, Mapping) and "log_history" in document:
        # The Trainer's last record repeats the last step, with the mean loss of the whole run.
        return records_table([record for record in document["log_history"] if "train_runtime" not in record])
    if isinstance(document, Mapping) and all(isinstance(column, list) for column in document.values()):
        return frame_table(pd.DataFrame(document))
    return records_table(document if isinstance(document, list) else [document])


def _read_json_lines(text: str) -> LogTable:
    lines = text.rstrip().split("\n")
    notes: tuple[str, ...] = ()
    if len(lines) > 1 and not lines[-1].endswith("}"):
        notes = (f"Line {len(lines):,} is unfinished, and was not read.",)
        lines.pop()
    try:
        records = _parse_json("[" + ",\n".join(line if line.strip() else "{}" for line in lines) + "]")
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno} is not JSON: {error.msg}") from None
    return records_table(records, notes)


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=lambda _: np.inf)
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None


def _read_tensorboard(path: Path) -> LogTable:
    """Read one run's events. Keras puts those of training and of validation in folders of their own."""
    folders = {f"{name}/": path / name for name in ("train", "validation") if (path / name).is_dir()}
    rows = [row for prefix, source in {"": path, **folders}.items() for row in _scalars(source, prefix)]
    if not rows:
        raise ValueError("it holds no scalars that TensorBoard can read")
    return frame_table(pd.DataFrame(rows, columns=["step", "tag", "value"]).fillna(np.inf))


def _scalars(path: Path, prefix: str) -> Iterator[tuple[int, str, float]]:
    try:
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise ValueError("TensorBoard's files need its reader: pip install 'itercast[tensorboard]'") from None
    for file in sorted(path.glob(_EVENTS)) if path.is_dir() else [path]:
        for event in EventFileLoader(str(file)).Load():
            for value in event.summary.value:
                if value.HasField("tensor") and not value.tensor.tensor_shape.dim:
                    scalar = make_ndarray(value.tensor)
                    if scalar.dtype.kind in "iuf":
                        yield event.step, prefix + value.tag, float(scalar)
