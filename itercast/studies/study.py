"""A study, and how it is read from its file."""

import tomllib
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic import ValidationError, model_validator

from itercast.model import AbstractProblem, Method
from itercast.model.fields import described
from itercast.studies.cells import Cell, SharedOptions
from itercast.studies.grid import MethodGrid, is_none
from itercast.studies.keys import BATCH_SIZES, DATA_SIZES, LENGTHS, RATES, STARTS, StudyKeys
from itercast.support.checks import one_of

MOST_CELLS = 100_000
_FILE_KEYS = "data", "validation", "spectrum", "spectrum_tilde"  # Their files are found from the study's folder.


class Study(StudyKeys):
    """A grid of settings, in which every combination of the listed values is a cell.

    keys: as in a study's file, which docs/studies.md describes. Any setting of the problem or the method is one.

    >>> len(Study(d=[100, 400], sigma=0.1, m=[8, 32], steps=50).cells())
    4
    """

    @model_validator(mode="after")
    def _check_grid(self) -> "Study":
        """Refuse unknown keys, missing keys and a grid that is too large, before any cell is built."""
        grids = self._grids
        known = [*type(self).model_fields, *(key for grid in grids for key in grid.known_keys())]
        for key in (key for grid in grids for key in grid.other_keys):
            one_of("key", key, dict.fromkeys(known))
        if (count := sum(grid.count() for grid in grids)) > MOST_CELLS:
            raise ValueError(f"the grid has {count:,} cells, over the limit of {MOST_CELLS:,}")
        for grid in grids:
            grid.check()
        return self

    def cells(self) -> list[Cell]:
        """Return the cells in the grid's order, without repeats."""
        options = SharedOptions(self.trials, self.engine, self.seed, nonce=uuid4().hex)
        return list({cell.key: cell for grid in self._grids for cell in grid.cells(options)}.values())

    def description(self) -> dict[str, Any]:
        """Return the keys that were given, in JSON's types."""
        return {key: _described(value) for key, value in self.given().items()}

    @cached_property
    def _grids(self) -> list[MethodGrid]:
        """The grid of each method. One that is given as a table has its own keys in place of the study's."""
        grids = []
        for method in self.method:
            if not isinstance(method, dict):
                grids.append(MethodGrid(self, method))
                continue
            own = {key: value for key, value in method.items() if key != "name"}
            groups = [group for group in (STARTS, BATCH_SIZES, RATES, LENGTHS, DATA_SIZES) if own.keys() & {*group}]
            replaced = {key for group in groups for key in group}
            shared = {key: value for key, value in self.given().items() if key not in replaced}
            grids.append(
                MethodGrid(StudyKeys.model_validate(shared | own | {"method": method["name"]}), method["name"])
            )
        return grids


def _described(value: object) -> object:
    """Return a key's value in JSON's types. A class of problem, method or loss is given by its name."""
    if isinstance(value, dict):
        return {key: _described(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_described(item) for item in value]
    if isinstance(value, type):
        return getattr(value, "name", value.__name__)
    return value.settings() if isinstance(value, AbstractProblem | Method) else described(value)


def read_study(path: str | PathLike[str]) -> Study:
    """Read a study from its file.

    path: the TOML file.

    Returns the `Study`.

    >>> _ = Path("study.toml").write_text("d = 100\\nm = [8, 32]\\nsteps = 50")
    >>> read_study("study.toml").m
    [8, 32]
    """
    try:
        given = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        return Study.model_validate(_with_files_found(given, Path(path).parent))
    except ValidationError as error:
        faults = (
            ": ".join([*map(str, each["loc"][:1]), each["msg"].removeprefix("Value error, ")])
            for each in error.errors()
        )
        raise ValueError(f"{path}: {'; '.join(faults)}") from None
    except (ValueError, OSError) as error:
        raise ValueError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _with_files_found(value: object, folder: Path, key: str = "") -> object:
    """Make the name of each file that the study mentions relative to its folder."""
    if isinstance(value, dict):
        return {name: _with_files_found(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_files_found(item, folder, key) for item in value]
    names_file = isinstance(value, str) and key.lower().replace("-", "_") in _FILE_KEYS and not is_none(value)
    return str(folder / str(value)) if names_file else value
