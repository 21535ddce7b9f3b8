"""The rows of a problem that comes from a file: one that a command names, or one that a saved plan was made on."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from itercast.data.reading import read_for_model
from itercast.problems.rows.preparation import PreparedColumns
from itercast.problems.rows.table import Given, Table, Validation
from itercast.problems.rows.targets import Targets
from itercast.support.checks import Array

FILE_KEYS = "x", "z", "y", "categories", "decimal", "encoding"
SIZES = "rows", "columns", "validation_rows"
NO_ROWS = "the rows are not stored with the plan: give them as problem=DataProblem(...), or --data FILE"


class SavedTable:
    """What a saved plan knows of its rows. That is enough to run on other rows, but a prediction needs the file."""

    def __init__(self, given: Given, settings: Mapping[str, Any]) -> None:
        prepared = settings["prepared"]
        self.given = given
        self.columns = PreparedColumns.from_description(prepared["sides"])
        self.targets = Targets.from_description(prepared["targets"])
        self.sizes: dict[str, int] = {name: settings[name] for name in SIZES if name in settings}
        self.is_weighted = bool(settings.get("weighted"))
        self.sha256: str = settings["sha256"]
        self.longest_row: float = prepared["longest_row"]
        self.spectral_start = np.array(prepared["spectral_start"] or [], float)
        self._source = prepared["options"]

    @cached_property
    def loaded(self) -> Table:
        """The planned rows, read from their file."""
        if "data" not in self._source:
            raise ValueError(NO_ROWS)
        X, y, Z = read_rows_like(self.columns, self.targets, self._source)
        given = self.given._replace(X=X, y=y, Z=Z, validation=validation_from(self.columns, self.targets, self._source))
        table = Table(given, self.columns, self.targets, rescale=False)
        if (table.sizes, table.sha256) != (self.sizes, self.sha256):
            raise ValueError(f"{self._source['data']} has changed since the plan was made on it: plan again")
        return table


def read_rows_like(columns: PreparedColumns, targets: Targets, source: Mapping[str, Any]) -> tuple[Any, Array, Any]:
    """Read X, y and Z (or None) for these columns, from the file and with the options that `source` gives."""
    options = {name: source[name] for name in FILE_KEYS if name in source and name != "categories"}
    options.setdefault("y", targets.names[0] if len(targets.names) == 1 else list(targets.names))
    are_words = any(isinstance(label, str | bool) for label in targets.classes)
    X, *Z, y = read_for_model(source["data"], [side.columns for side in columns.sides], labels=are_words, **options)
    return X, y, Z[0] if Z else None


def validation_from(columns: PreparedColumns, targets: Targets, source: Mapping[str, Any]) -> Validation:
    """Return the validation that `source` names: a share as it is, and the name of a file as that file's rows."""
    validation: float | str | None = source.get("validation")
    if not isinstance(validation, str):
        return validation
    return read_rows_like(columns, targets, {**source, "data": validation})[:2]
