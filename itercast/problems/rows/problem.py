"""The problem itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from itercast.algorithms import sensing
from itercast.algorithms.linear import times
from itercast.data.arrays import real_array
from itercast.data.reading import read_regression
from itercast.model import AbstractProblem
from itercast.model.fields import digest, optional
from itercast.model.problem import Samples
from itercast.problems.rows.bilinear import Pairs, rescaled, solved
from itercast.problems.rows.moments import RowMoments
from itercast.problems.rows.preparation import Preparation, checked_values
from itercast.problems.starts import Vectors, start_from
from itercast.support.checks import Array

MOST_COLUMNS = 2000
_FILE_KEYS = "x", "z", "y", "categories", "decimal", "encoding"
_SWITCHES = "intercept", "standardise", "pilot"
_FACTS = "rows", "columns", "sha256"  # stored beside a plan, for the reader

# Shares of the largest stable learning rate, fitted by `python -m tools.calibrate_rows`.
_SAFE = 0.95
_SAFE_UNSEEN = 0.35  # where longer rows may come, or the model is not linear
_PROXIMAL = 5.0
_MOST_BATCH = 256


@dataclass(frozen=True, eq=False, repr=False)
class DataProblem(AbstractProblem):
    """Least squares on these rows. Each step draws its batch from them with replacement.

    `sq_error` is the mean squared difference between the model's output and the least-squares solution's.

    X: N × d. A data frame's text columns are categories. Columns may be raw, constant or collinear.
    y: N numbers.
    Z: N × d̃, for the bilinear model y ≈ ⟨x, μ⟩⟨z, ν⟩.
    intercept: add a last column of ones to each side.
    standardise: step on columns of unit variance, which are centred too if there is an intercept.
    pilot: the rows are a sample of a larger stream, for which plans are meant.
    shuffle: as for `simulate`.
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
    shuffle: bool = optional(False)
    source: Mapping[str, Any] | None = optional(None)
    _table: Any = field(default=None, kw_only=True)  # `replace` hands it on, with all that has been computed

    name = "data"
    title = "least squares on rows"
    vectorised = True
    remedy = "the columns are too large or too small, so give standardise=True (--standardise)"

    def __post_init__(self) -> None:
        given = self.X, self.y, self.Z, self.intercept, self.standardise
        if self._table is None or any(a is not b for a, b in zip(given, self._table.given, strict=True)):
            sides = {"X": self.X} if self.Z is None else {"X": self.X, "Z": self.Z}
            preparations = [Preparation.of(*side, self.intercept, self.standardise) for side in sides.items()]
            self._set(_table=Table(given, preparations))

    @property
    def table(self) -> "Table":
        return self._table  # type: ignore[no-any-return]

    @property
    def is_linear(self) -> bool:
        return self.Z is None

    @property
    def dimension(self) -> int:
        return max(self.table.widths)

    def on_rows(self, X: Any, y: Any, Z: Any, shuffle: bool) -> "DataProblem":
        """Other rows of the same columns, prepared as these were."""
        if (Z is None) != self.is_linear:
            raise ValueError(f"Z must be {'left out' if self.is_linear else 'given'}, as it was for the plan")
        table = Table((X, y, Z, self.intercept, self.standardise), self.table.preparations)
        return replace(self, X=X, y=y, Z=Z, shuffle=shuffle, source=None, _table=table)

    def checked_start(self, start: Any) -> Vectors | None:
        if start is not None and (not isinstance(start, Vectors) or start.truth is not None):
            raise ValueError(f"a DataProblem's start is None, or Vectors with an iterate and no truth, got {start!r}")
        if start is not None:
            start.require_sizes(self.table.widths)
            if start.iterate[0].shape[1] > 1:
                raise ValueError(f"the iterate must have one column, got {start.iterate[0].shape[1]}")
        return start

    def first_theta(self, start: Vectors | None) -> Array:
        if start is not None:
            return np.concatenate(start.iterate)[:, 0]
        return np.zeros(self.dimension) if self.is_linear else self.table.pairs.spectral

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
        d = self.table.widths[0]
        return [] if self.is_linear else [slice(d), slice(d, None)]

    def numbers_per_sample(self, start: Any) -> float:
        return sum(self.table.widths)

    def usual_lam(self, m: int) -> float:
        return 4 / self.largest_rate(m, 0.0)

    def largest_rate(self, m: int, momentum: float) -> float:
        return 1 / self.table.moments().critical_lam(m, momentum)

    def least_gradient_lam(self, m: int, momentum: float) -> float:
        return 1 / self.largest_rate(m, momentum) / (_SAFE if self.is_linear and not self.pilot else _SAFE_UNSEEN)

    def least_proximal_lam(self, m: int) -> float:
        return 1 / self.largest_rate(m, 0.0) / _PROXIMAL

    def largest_batch(self) -> int:
        return _MOST_BATCH

    @classmethod
    def keys(cls) -> list[str]:
        return ["data", *_FILE_KEYS, *_SWITCHES, *_FACTS]

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "DataProblem":
        if unknown := settings.keys() - set(cls.keys()):
            raise ValueError(f"{cls.title} takes no {min(unknown)}")
        if "data" not in settings:
            raise ValueError("the rows are not stored with it: give them as problem=DataProblem(...), or --data FILE")
        options = {name: settings[name] for name in _FILE_KEYS if name in settings}
        source = {"data": str(Path(settings["data"]).resolve()), **options}
        switches = {name: bool(settings[name]) for name in _SWITCHES if name in settings}
        return cls(*read_regression(settings["data"], **options), source=source, **switches)

    def settings(self, whole: bool = False) -> dict[str, Any]:
        switches = {name: True for name in _SWITCHES if getattr(self, name)}
        facts = {"rows": len(self.table.y), "columns": sum(self.table.widths), "sha256": self.table.digest}
        return {"name": self.name, **(self.source or {}), **switches, **facts}

    def start_from(self, stored: Any) -> Any:
        return start_from(stored)

    def start_columns(self, start: Any) -> dict[str, Any]:
        return {"start": "vectors" if start else "zeros" if self.is_linear else "spectral"}

    def _factors(self, theta: Array, samples: Samples) -> list[Array]:
        return [
            times(side, theta[..., block]) for side, block in zip(samples, self.blocks() or [slice(None)], strict=False)
        ]

    def __repr__(self) -> str:
        return f"DataProblem({self}, {self.table.digest[:12]})"

    def __str__(self) -> str:
        model = "least squares" if self.is_linear else "the bilinear model"
        columns = " and ".join(f"{width:,}" for width in self.table.widths)
        return (
            f"{model} on {len(self.table.y):,} {'standardised ' if self.standardise else ''}rows of {columns} columns"
        )


class Table:
    """The prepared rows, and what is computed from them on first use."""

    def __init__(self, given: tuple[Any, ...], preparations: list[Preparation]) -> None:
        self.given = given
        self.preparations = preparations
        X, y, Z, *_ = given
        self.widths = [len(each.labels) for each in preparations]
        if sum(self.widths) > MOST_COLUMNS:
            raise ValueError(f"a DataProblem takes at most {MOST_COLUMNS:,} columns, got {sum(self.widths):,}")
        sides = [each.apply(side) for each, side in zip(preparations, (X, Z), strict=False)]
        self.y = checked_values("y", real_array("y", y, 1))
        self.samples = *sides, self.y
        counts = [len(array) for array in self.samples]
        if len(set(counts)) > 1:
            raise ValueError(f"the columns and y must have the same number of rows, got {counts}")
        self.size = float(np.sqrt(np.mean(self.y**2)))
        self._moments: dict[float, RowMoments] = {}

    @cached_property
    def digest(self) -> str:
        return digest(np.array(self.widths), *self.samples)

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
