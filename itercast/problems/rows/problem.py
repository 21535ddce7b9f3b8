"""Least squares on a user's own table."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from itercast.algorithms import sensing
from itercast.algorithms.linear import times
from itercast.data.arrays import real_array
from itercast.data.reading import read_for_model, read_regression
from itercast.model import AbstractProblem
from itercast.model.fields import digest, opt_in, optional
from itercast.model.problem import Samples
from itercast.model.sampling import Sampling
from itercast.problems.rows.bilinear import Pairs, rescaled, solved
from itercast.problems.rows.moments import RowMoments
from itercast.problems.rows.preparation import PreparedColumns, PreparedStart, checked_values
from itercast.problems.starts import Vectors, start_from
from itercast.support.checks import Array

_SELECTIONS = "x", "z", "categories"
_FILE_KEYS = "x", "z", "y", "categories", "decimal", "encoding"
_SWITCHES = "intercept", "standardise", "pilot", "shuffle", "drop_last"
_FACTS = "rows", "columns", "sha256"  # These identify the rows, which are never stored.

_NO_ROWS = "the rows are not stored with the plan: give them as problem=DataProblem(...), or --data FILE"


@dataclass(frozen=True, eq=False, repr=False)
class DataProblem(AbstractProblem):
    """Least squares on these rows. Each step draws its batch from them with replacement.

    `sq_error` is the mean squared difference between the model's output and the least-squares solution's.

    X: N × d. A data frame's text columns are categories. Columns may be raw, constant or collinear.
    y: N numbers.
    Z: N × d̃, for the bilinear model y ≈ ⟨x, μ⟩⟨z, ν⟩.
    intercept: add a last column of ones to each side.
    standardise: step on columns of unit variance, which are centred too if there is an intercept. A start's `Vectors`
        and the coefficients that a plan returns are still in the units of the columns as they were given.
    pilot: the rows are a sample of a larger stream, for which plans are meant.
    shuffle: go through the rows in shuffled epochs, as PyTorch's `DataLoader(shuffle=True)` does.
    drop_last: leave out the short last batch of each shuffled epoch.
    source: the file that the rows came from, which a saved plan then names.

    >>> print(DataProblem([[1, 0], [0, 1], [1, 1]], [1, 2, 4], intercept=True))
    least squares on 3 rows of 3 columns
    """

    X: Any
    y: Any
    Z: Any = None
    intercept: bool = optional(False)
    standardise: bool = optional(False)
    pilot: bool = optional(False)
    shuffle: bool = opt_in(False)
    drop_last: bool = opt_in(False)
    source: Mapping[str, Any] | None = optional(None)
    _table: Any = field(default=None, kw_only=True)  # A Table or a SavedTable, which `replace` hands on.

    name = "data"
    title = "least squares on rows"
    vectorised = True

    def __post_init__(self) -> None:
        given = self.X, self.y, self.Z, self.intercept, self.standardise
        if self._table is None or any(a is not b for a, b in zip(given, self._table.given, strict=True)):
            columns = PreparedColumns.of(self.X, self.Z, self.intercept)
            matrices = columns.encode(self.X, self.Z)
            self._set(_table=Table(given, columns.standardised_on(matrices) if self.standardise else columns, matrices))

    @property
    def table(self) -> "Table":
        """Return the prepared rows. The problem of a saved plan reads its file now, and fails if that has changed."""
        return self._table.loaded if isinstance(self._table, SavedTable) else self._table

    @property
    def columns(self) -> PreparedColumns:
        """Return the columns, levels and scales. They are known even where the rows are not at hand."""
        return self._table.columns  # type: ignore[no-any-return]

    @property
    def is_linear(self) -> bool:
        return len(self.columns.sides) == 1

    @property
    def dimension(self) -> int:
        return max(self.columns.widths)

    def on_rows(self, X: Any, y: Any, Z: Any, shuffle: bool) -> "DataProblem":
        """Return the problem on other rows with the same columns, which are prepared as these were."""
        matrices = self.columns.encode(X, Z)
        table = Table((X, y, Z, self.intercept, self.standardise), self.columns.extended_to(matrices), matrices)
        return replace(self, X=X, y=y, Z=Z, shuffle=shuffle, source=None, _table=table)

    def read_more(self, path: str | Path | None, **options: str | None) -> tuple[Any, Array, Any]:
        """Read X, y and Z (or None) from a file with this problem's columns, by default the file that it came from.

        `options` are x, z, y, decimal and encoding. Those that are left out or None are as for the problem's own file.
        """
        source = {"y": self._table.target, **(self.source or {})}
        source |= {name: value for name, value in {"data": path, **options}.items() if value is not None}
        if "data" not in source:
            raise ValueError("the plan was made on rows in memory, so give a file of rows")
        return _read_with(self.columns, source)

    def checked_start(self, start: Any) -> PreparedStart | None:
        if start is None:
            return None
        if not isinstance(start, Vectors) or start.truth is not None:
            raise ValueError(f"a DataProblem's start is None, or Vectors with an iterate and no truth, got {start!r}")
        return self.columns.prepared_start(start)

    def first_theta(self, start: Vectors | None) -> Array:
        """Return the first iterate, as coefficients of the prepared columns."""
        if start is None:
            return np.zeros(self.dimension) if self.is_linear else self._table.spectral_start
        prepared = start if isinstance(start, PreparedStart) else self.columns.prepared_start(start)
        return np.concatenate(prepared.iterate)[:, 0]

    def begin(self, start: Any, rng: Any) -> tuple[Array, "Order"]:
        theta = self.first_theta(start)
        return rng.each(lambda _: theta), Order(len(self.table.y), self.shuffle)

    def draw(self, truth: "Order", count: int, rng: Any) -> Samples:
        rows = rng.each(lambda generator: truth.next(count, generator))
        return tuple(array[rows] for array in self.table.samples)

    def output(self, theta: Array, samples: Samples) -> Array:
        return np.prod(self._factors(theta, samples), axis=0)  # type: ignore[no-any-return]

    def jacobian(self, theta: Array, samples: Samples) -> Array:
        if self.is_linear:
            return samples[0]
        G, Gt = self._factors(theta, samples)
        return np.concatenate([Gt[..., None] * samples[0], G[..., None] * samples[1]], axis=-1)

    def measure(self, theta: Array, truth: Any) -> Mapping[str, Any]:
        if self.is_linear:
            moments = self.table.moments()
            return {"sq_error": (theta @ moments.basis - moments.solution) ** 2 @ moments.h}
        X, Z, y = self.table.samples
        flat = theta.reshape(-1, theta.shape[-1])
        pieces = np.array_split(flat, 1 + len(flat) * len(y) // 2**20)
        misfits = ((each[:, : X.shape[1]] @ X.T) * (each[:, X.shape[1] :] @ Z.T) - self.table.fitted for each in pieces)
        return {
            "sq_error": np.concatenate([np.vecdot(each, each) for each in misfits]).reshape(theta.shape[:-1]) / len(y)
        }

    def for_start(self, start: Any) -> "DataProblem":
        return self

    def at_start(self, start: Any) -> Mapping[str, Any]:
        return self.measure(self.first_theta(start), None)

    def is_random(self, start: Any) -> bool:
        return False

    @property
    def measures_slowly(self) -> bool:
        return True

    @property
    def noise(self) -> float:
        """y's own size, so that a run from the solution has room to scatter before it counts as diverged."""
        return self.table.size

    def ridge_step(self, theta: Array, samples: Samples, lam: float) -> Array | None:
        return None if self.is_linear else sensing.step(theta, samples[0], samples[1], samples[2], lam)

    def blocks(self) -> list[slice]:
        d = self.columns.widths[0]
        return [] if self.is_linear else [slice(d), slice(d, None)]

    def numbers_per_sample(self, start: Any) -> float:
        return sum(self.columns.widths)

    @property
    def sampling(self) -> Sampling:
        return Sampling(self._table.row_count, self.shuffle, self.drop_last)

    def rows(self, truth: Any, numbers: Array) -> Samples:
        return tuple(array[numbers] for array in self.table.samples)

    @classmethod
    def keys(cls) -> list[str]:
        return ["data", *_FILE_KEYS, *_SWITCHES, *_FACTS, "prepared"]

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "DataProblem":
        if unknown := settings.keys() - set(cls.keys()):
            raise ValueError(f"{cls.title} takes no {min(unknown)}")
        source = {name: settings[name] for name in ("data", *_FILE_KEYS) if name in settings}
        if "data" in source:
            source["data"] = str(Path(source["data"]).resolve())
        switches = {name: bool(settings[name]) for name in _SWITCHES if name in settings}
        if _keeps_saved_columns(settings):
            return cls._from_saved(settings, source, switches)
        if "data" not in source:
            raise ValueError(_NO_ROWS)
        options = {name: source[name] for name in _FILE_KEYS if name in source}
        return cls(*read_regression(settings["data"], **options), source=source, **switches)

    @classmethod
    def _from_saved(
        cls, settings: Mapping[str, Any], source: Mapping[str, Any], switches: Mapping[str, bool]
    ) -> "DataProblem":
        """Return a saved plan's problem without reading its rows, or that problem on the file that overrides them."""
        given = None, None, None, switches.get("intercept", False), switches.get("standardise", False)
        problem = cls(None, None, source=source or None, _table=SavedTable(given, settings), **switches)
        if not _overridden(settings):
            return problem
        return replace(problem.on_rows(*problem.read_more(None), shuffle=False), source=source)

    def settings(self, whole: bool = False) -> dict[str, Any]:
        """Describe the problem. The `whole` description, which a plan saves, can prepare new rows without these."""
        options = {**(self.source or {}), **{name: True for name in _SWITCHES if getattr(self, name)}}
        settings = {"name": self.name, **options, **self._table.facts}
        if whole:
            settings["prepared"] = {
                "options": options,
                "sides": self.columns.description(),
                "target": self._table.target,
                "spectral_start": None if self.is_linear else self._table.spectral_start.tolist(),
            }
        return settings

    def start_from(self, stored: Any) -> Any:
        start = start_from(stored)
        if isinstance(stored, dict) and stored.get("units") == "prepared":  # Plans of format 2 stored it so.
            return Vectors(self.columns.to_original(np.concatenate(start.iterate)[:, 0]))
        return start

    def start_columns(self, start: Any) -> dict[str, Any]:
        return {"start": "vectors" if start else "zeros" if self.is_linear else "spectral"}

    def _factors(self, theta: Array, samples: Samples) -> list[Array]:
        return [
            times(side, theta[..., block]) for side, block in zip(samples, self.blocks() or [slice(None)], strict=False)
        ]

    def __repr__(self) -> str:
        return f"DataProblem({self}, {self._table.facts['sha256'][:12]})"

    def __str__(self) -> str:
        model = "least squares" if self.is_linear else "the bilinear model"
        rows = f"{self._table.row_count:,} {'standardised ' if self.standardise else ''}rows"
        return f"{model} on {rows} of {' and '.join(f'{width:,}' for width in self.columns.widths)} columns"


def _overridden(settings: Mapping[str, Any]) -> set[str]:
    """Return the options of a saved plan's table that a command has since given other values."""
    saved = settings["prepared"]["options"]
    return {name for name in ("data", *_FILE_KEYS, "intercept", "standardise") if settings.get(name) != saved.get(name)}


def _keeps_saved_columns(settings: Mapping[str, Any]) -> bool:
    """Return whether the settings come from a saved plan, with no option that asks for other columns or scales."""
    return bool(settings.get("prepared")) and not _overridden(settings) & {*_SELECTIONS, "intercept", "standardise"}


def _read_with(columns: PreparedColumns, source: Mapping[str, Any]) -> tuple[Any, Array, Any]:
    """Read X, y and Z (or None) for these columns, from the file and with the options that `source` gives."""
    options = {name: source[name] for name in _FILE_KEYS if name in source and name != "categories"}
    X, *Z, y = read_for_model(source["data"], [side.columns for side in columns.sides], **options)
    return X, y, Z[0] if Z else None


class SavedTable:
    """What a saved plan knows of its rows. That is enough to run on other rows, but a prediction needs the file."""

    def __init__(self, given: tuple[Any, ...], settings: Mapping[str, Any]) -> None:
        prepared = settings["prepared"]
        self.given = given
        self.columns = PreparedColumns.from_description(prepared["sides"])
        self.facts = {name: settings[name] for name in _FACTS}
        self.row_count: int = settings["rows"]
        self.target: str = prepared["target"]
        self.spectral_start = np.array(prepared["spectral_start"] or [], float)
        self._source = {"y": self.target, **prepared["options"]}

    @cached_property
    def loaded(self) -> "Table":
        """Read the planned rows from their file."""
        if "data" not in self._source:
            raise ValueError(_NO_ROWS)
        X, y, Z = _read_with(self.columns, self._source)
        table = Table((X, y, Z, *self.given[3:]), self.columns, self.columns.encode(X, Z))
        if table.facts != self.facts:
            raise ValueError(f"{self._source['data']} has changed since the plan was made on it: plan again")
        return table


class Table:
    """The prepared rows, and what is computed from them on first use."""

    def __init__(self, given: tuple[Any, ...], columns: PreparedColumns, matrices: list[Array]) -> None:
        self.given = given
        self.columns = columns
        self.widths = columns.widths
        y = given[1]
        self.target = y.name if isinstance(getattr(y, "name", None), str) and y.name else "y"
        sides = columns.prepare(matrices)
        self.y = checked_values("y", real_array("y", y, 1))
        self.samples = *sides, self.y
        counts = [len(array) for array in self.samples]
        if len(set(counts)) > 1:
            raise ValueError(f"the columns and y must have the same number of rows, got {counts}")
        self.size = float(np.sqrt(np.mean(self.y**2)))
        self._moments: dict[float, RowMoments] = {}

    @property
    def row_count(self) -> int:
        return len(self.y)

    @cached_property
    def facts(self) -> dict[str, int | str]:
        """Return the table's size and a digest of its prepared rows."""
        sha256 = digest(np.array(self.widths), *self.samples)
        return {"rows": self.row_count, "columns": sum(self.widths), "sha256": sha256}

    @property
    def spectral_start(self) -> Array:
        return self.pairs.spectral

    @property
    def unevenness(self) -> float:
        """The largest column's root mean square over the smallest's. Columns of zeros do not count."""
        squares = np.concatenate([np.einsum("ij,ij->j", side, side) for side in self.samples[:-1]])
        return float(np.sqrt(squares.max() / squares[squares > 0].min()))

    @cached_property
    def pairs(self) -> Pairs:
        return solved(*self.samples)

    @cached_property
    def fitted(self) -> Array:
        """The bilinear solution's output."""
        X, Z, _ = self.samples
        mu, nu = np.split(self.pairs.solution, [self.widths[0]])
        return (X @ mu) * (Z @ nu)  # type: ignore[no-any-return]

    def moments(self, imbalance: float = 0.0) -> RowMoments:
        """For the bilinear model, of its Jacobian's rows at the solution that has this ‖μ‖² − ‖ν‖²."""
        if imbalance not in self._moments:
            self._moments[imbalance] = RowMoments(*self._linearised(imbalance))
        return self._moments[imbalance]

    def _linearised(self, imbalance: float) -> tuple[Array, Array]:
        """J(μ, ν) is twice the output, so the solution is also that of least squares on J with y + output."""
        if len(self.widths) == 1:
            return self.samples[0], self.y
        X, Z, y = self.samples
        d = self.widths[0]
        theta = rescaled(self.pairs.solution[:d], self.pairs.solution[d:], imbalance)
        return np.hstack([(Z @ theta[d:])[:, None] * X, (X @ theta[:d])[:, None] * Z]), y + self.fitted


class Order:
    """Which rows come next, for each of some generators."""

    def __init__(self, rows: int, shuffle: bool) -> None:
        self._rows = rows
        self._shuffle = shuffle
        self._left: dict[int, Array] = {}  # of each generator's epoch

    def next(self, count: int, generator: np.random.Generator) -> Array:
        if not self._shuffle:
            return generator.integers(self._rows, size=count, dtype=np.uint32)
        left = self._left.get(id(generator), np.empty(0, np.uint32))
        epochs = [
            generator.permutation(self._rows).astype(np.uint32) for _ in range(-((len(left) - count) // self._rows))
        ]
        order = np.concatenate([left, *epochs]) if epochs else left
        self._left[id(generator)] = order[count:]
        return order[:count]
