"""Regression or classification on a user's own table."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from itercast.algorithms import sensing
from itercast.algorithms.linear import times
from itercast.data.reading import read_regression
from itercast.model import AbstractProblem
from itercast.model.fields import opt_in, optional
from itercast.model.losses import SQUARED, Logistic, Loss, Softmax, loss_from
from itercast.model.on_columns import ModelOfColumns
from itercast.model.problem import SQ_ERROR, Quantity, Rng, Samples, Truth
from itercast.model.sampling import Sampling
from itercast.problems.rows.measuring import TRAIN_LOSS, VALIDATION_ACCURACY, VALIDATION_LOSS, measured
from itercast.problems.rows.preparation import PreparedColumns, PreparedStart
from itercast.problems.rows.saved import FILE_KEYS, NO_ROWS, SIZES, SavedTable, read_rows_like, validation_from
from itercast.problems.rows.table import Given, Table, Validation
from itercast.problems.rows.targets import Targets
from itercast.problems.starts import Vectors, start_from
from itercast.support.checks import Array

_SWITCHES = "intercept", "standardise", "pilot", "shuffle", "drop_last"
_DECIDING_COLUMNS = "x", "z", "categories", "intercept", "standardise", "loss"  # A change to one prepares them anew.
_DECIDING_ROWS = "data", "validation", *FILE_KEYS


@dataclass(frozen=True, eq=False, repr=False)
class DataProblem(AbstractProblem, ModelOfColumns):
    """A linear model on your own rows, for regression or classification. Batches are drawn with replacement.

    Results have `train_loss`, on the scale of PyTorch's losses. With validation rows they also have `validation_loss`,
    which is then the objective, and for a classifier `validation_accuracy`. For least squares on one y without
    validation rows, the objective is `sq_error`: the mean squared difference from the least-squares solution's output.

    X: N × d. A data frame's text columns are categories. Columns may be raw, constant or collinear.
    y: N numbers or labels, or N × k numbers for a model with k outputs.
    Z: N × d̃, for the bilinear model y ≈ ⟨x, μ⟩⟨z, ν⟩.
    loss: "squared", "huber", "absolute", "logistic", "softmax" or a `Loss`. By default it is the squared loss for
        numbers. For text labels it is the logistic loss if there are two classes, and otherwise the softmax loss.
    validation: rows to judge by, as (X, y) or (X, y, weights), or a share of these rows to hold out, such as 0.2.
    weights: one for each row's loss. They are scaled to a mean of 1.
    intercept: add a last column of ones to each side.
    standardise: step on columns of unit variance, which are centred too if there is an intercept. A start's `Vectors`
        and the coefficients that a plan returns are still in the units of the columns as they were given.
    pilot: the rows are a sample of a larger stream, for which plans are meant.
    shuffle: go through the rows in shuffled epochs, as PyTorch's `DataLoader(shuffle=True)` does.
    drop_last: leave out the short last batch of each shuffled epoch.
    source: the file that the rows came from, which a saved plan then names.

    >>> print(DataProblem([[1, 0], [0, 1], [1, 1]], [1, 2, 4], intercept=True))
    least squares on 3 rows of 3 columns
    >>> print(DataProblem([[1], [2], [3], [4]], ["cat", "dog", "cat", "dog"], intercept=True, validation=0.5))
    logistic regression on 2 rows of 2 columns, with 2 validation rows
    """

    X: Any
    y: Any
    Z: Any = None
    loss: str | Loss | None = optional(None)
    validation: Validation = optional(None)
    weights: ArrayLike | None = optional(None)
    intercept: bool = optional(False)
    standardise: bool = optional(False)
    pilot: bool = optional(False)
    shuffle: bool = opt_in(False)
    drop_last: bool = opt_in(False)
    source: Mapping[str, Any] | None = optional(None)
    _table: Table | SavedTable = field(default=None, kw_only=True)  # type: ignore[assignment]

    name = "data"
    title = "a problem on rows"
    vectorised = True

    def __post_init__(self) -> None:
        """Prepare the rows, unless `replace` has handed on a table that was made from the same arguments."""
        given = Given(*(getattr(self, name) for name in Given._fields))
        if self._table is None or any(a is not b for a, b in zip(given, self._table.given, strict=True)):
            self._set(_table=Table.of(given))
            for note in self.table.notes:
                logging.getLogger(__name__).warning("%s", note)

    # What is known of the rows. All but `table` is known for a saved plan too, without its file.

    @property
    def table(self) -> Table:
        """The prepared rows. The problem of a saved plan reads its file now, and fails if that has changed."""
        return self._table.loaded if isinstance(self._table, SavedTable) else self._table

    @property
    def columns(self) -> PreparedColumns:
        """The columns, their levels and their scales."""
        return self._table.columns

    @property
    def targets(self) -> Targets:
        """The loss, the classes and the names of the outputs."""
        return self._table.targets

    @property
    def held_out(self) -> Array | None:
        """Whether each of the given rows is a validation row, if `validation` is a share."""
        return self.table.held_out

    @property
    def is_linear(self) -> bool:
        """Whether the model is linear, and not bilinear."""
        return len(self.columns.sides) == 1

    @property
    def has_validation(self) -> bool:
        """Whether there are validation rows."""
        return "validation_rows" in self._table.sizes

    @property
    def is_weighted(self) -> bool:
        """Whether the rows have weights."""
        return self._table.is_weighted

    @property
    def longest_row(self) -> float:
        """The largest squared length of a prepared training row, times its weight."""
        return self._table.longest_row

    @property
    def loss_function(self) -> Loss:
        return self.targets.loss

    @property
    def objective(self) -> Quantity:
        if self.has_validation:
            return VALIDATION_LOSS
        return SQ_ERROR if self.loss_function == SQUARED and self.targets.outputs == 1 else TRAIN_LOSS

    @property
    def quantities(self) -> tuple[Quantity, ...]:
        accuracy = [VALIDATION_ACCURACY] if self.has_validation and self.targets.is_classification else []
        return tuple(dict.fromkeys([TRAIN_LOSS, *accuracy, self.objective]))

    @property
    def sampling(self) -> Sampling:
        return Sampling(self._table.sizes["rows"], self.shuffle, self.drop_last)

    @property
    def notes(self) -> list[str]:
        return list(self.table.notes)

    @property
    def dimension(self) -> int:
        return max(self.columns.widths)

    @property
    def noise(self) -> float:
        """The size of y itself, so that a run from the solution has room to scatter before it counts as diverged."""
        return self.table.target_rms

    def numbers_per_sample(self, start: Vectors | None) -> float:
        return sum(self.columns.widths) * self.targets.outputs**2

    # The model. With several outputs, θ holds the first output's coefficients, then the second's, and so on.

    def begin(self, start: Vectors | None, rng: Rng) -> tuple[Array, None]:
        theta = self.first_theta(start)
        return rng.each(lambda _: theta), None

    def draw(self, truth: Truth, count: int, rng: Rng) -> Samples:
        return self.rows(truth, rng.each(lambda generator: generator.integers(len(self.table.y), size=count)))

    def rows(self, truth: Truth, numbers: Array) -> Samples:
        return self.table.training.taken(numbers).samples

    def output(self, theta: Array, samples: Samples) -> Array:
        if not self.is_linear:
            G, Gt = self._factors(theta, samples)
            return G * Gt
        if self.targets.outputs == 1:
            return times(samples[0], theta)
        return samples[0] @ theta.reshape(*theta.shape[:-1], self.targets.outputs, -1).mT

    def jacobian(self, theta: Array, samples: Samples) -> Array:
        if not self.is_linear:
            G, Gt = self._factors(theta, samples)
            return np.concatenate([Gt[..., None] * samples[0], G[..., None] * samples[1]], axis=-1)
        if self.targets.outputs == 1:
            return np.asarray(samples[0], float)
        by_output = np.eye(self.targets.outputs)[:, :, None] * samples[0][..., None, None, :]
        return by_output.reshape(*by_output.shape[:-2], -1)

    def gradient(self, theta: Array, samples: Samples) -> Array:
        if self.targets.outputs == 1:
            return super().gradient(theta, samples)
        slopes = self.loss_slopes(self.output(theta, samples), samples, trial_axes=theta.ndim - 1)
        return (slopes.mT @ samples[0]).reshape(theta.shape)

    def sample_weights(self, samples: Samples) -> Array | None:
        if not self.is_weighted:
            return None
        return samples[-2] if self.targets.outputs == 1 else samples[-2][..., None]

    def measure(self, theta: Array, truth: Truth) -> Mapping[str, Array]:
        return measured(self.table, theta, with_sq_error=self.objective == SQ_ERROR)

    @property
    def measures_slowly(self) -> bool:
        return True

    def ridge_step(self, theta: Array, samples: Samples, lam: float) -> Array | None:
        """Return the bilinear model's prox-linear step, which has a quick way of its own."""
        if self.is_linear:
            return None
        X, Z, y = (np.asarray(array, float) for array in samples)
        return sensing.step(theta, X, Z, y, lam)

    def blocks(self) -> list[slice]:
        """Return the parts of θ in each of which the bilinear model is linear."""
        d = self.columns.widths[0]
        return [] if self.is_linear else [slice(d), slice(d, None)]

    def _factors(self, theta: Array, samples: Samples) -> tuple[Array, Array]:
        """Return the bilinear model's ⟨x, μ⟩ and ⟨z, ν⟩ on each sample."""
        of_mu, of_nu = self.blocks()
        return times(samples[0], theta[..., of_mu]), times(samples[1], theta[..., of_nu])

    # Starts.

    def checked_start(self, start: object) -> PreparedStart | None:
        if start is None:
            return None
        if not isinstance(start, Vectors) or start.truth is not None:
            raise ValueError(f"a DataProblem's start is None, or Vectors with an iterate and no truth, got {start!r}")
        return self.columns.prepared_start(start, self.targets.outputs)

    def first_theta(self, start: Vectors | None) -> Array:
        """Return the first iterate, as coefficients of the prepared columns."""
        if start is None:
            return np.zeros(self.dimension * self.targets.outputs) if self.is_linear else self._table.spectral_start
        prepared = (
            start if isinstance(start, PreparedStart) else self.columns.prepared_start(start, self.targets.outputs)
        )
        return np.concatenate(prepared.iterate).T.ravel()

    def for_start(self, start: Vectors | None) -> "DataProblem":
        return self

    def at_start(self, start: Vectors | None) -> Mapping[str, Array]:
        return self.measure(self.first_theta(start), None)

    def is_random(self, start: Vectors | None) -> bool:
        return False

    def start_from(self, stored: Any) -> Any:
        start = start_from(stored)
        if isinstance(stored, dict) and stored.get("units") == "prepared":  # Plans of format 2 stored it so.
            return Vectors(self.columns.to_original(np.concatenate(start.iterate)[:, 0]))
        return start

    def start_columns(self, start: Vectors | None) -> dict[str, Any]:
        return {"start": "vectors" if start else "zeros" if self.is_linear else "spectral"}

    # The model as a layer in a user's own training loop.

    def layer_inputs(self, X: ArrayLike) -> Array:
        self._require_linear()
        columns = self.columns
        # A column that was constant in training has no effect, but in a pilot it may be one that should be learned.
        (prepared,) = columns.transform(X) if self.pilot else columns.prepare(columns.encode(X, None))
        return prepared.astype(np.float32, copy=False)

    def layer_targets(self, y: ArrayLike) -> Array:
        numbers = self.targets.encode(y)
        if self.classes and self.targets.outputs > 1:
            return numbers[:, 0].astype(np.int64)
        return numbers.reshape(len(numbers), -1).astype(np.float32)

    def layer_weight(self, start: Vectors | None) -> Array:
        self._require_linear()
        return self.first_theta(start).reshape(self.targets.outputs, -1)

    @property
    def classes(self) -> tuple[str | float, ...]:
        return self.targets.classes

    @property
    def loss_scale(self) -> float:
        return self.targets.reported_scale

    def _require_linear(self) -> None:
        if not self.is_linear:
            raise ValueError("the bilinear model is not a linear layer: use plan.run, or plan.learning_rates")

    # Other rows, and files.

    def on_rows(
        self, X: Any, y: Any, Z: Any, weights: ArrayLike | None = None, validation: Validation = None
    ) -> "DataProblem":
        """Return the problem on other rows with the same columns and classes, which are prepared as these were."""
        given = Given(X, y, Z, self.intercept, self.standardise, self.loss_function, validation, weights)
        table = Table(given, self.columns, self.targets, rescale=False)
        return replace(self, **given._asdict(), source=None, _table=table)

    def read_more(self, path: str | Path | None, **options: str | None) -> tuple[Any, Array, Any]:
        """Read X, y and Z (or None) from a file with this problem's columns, by default the file that it came from.

        `options` are x, z, y, decimal and encoding. Those that are left out or None are as for the problem's own file.
        """
        changes = {name: value for name, value in {"data": path, **options}.items() if value is not None}
        source = {**(self.source or {}), **changes}
        if "data" not in source:
            raise ValueError("the plan was made on rows in memory, so give a file of rows")
        return read_rows_like(self.columns, self.targets, source)

    @classmethod
    def keys(cls) -> list[str]:
        return [*_DECIDING_ROWS, "loss", *_SWITCHES, *SIZES, "weighted", "sha256", "prepared"]

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "DataProblem":
        if unknown := settings.keys() - set(cls.keys()):
            raise ValueError(f"{cls.title} takes no {min(unknown)}")
        source = {name: settings[name] for name in _DECIDING_ROWS if name in settings}
        for name in ("data", "validation"):
            if isinstance(source.get(name), str | Path):
                source[name] = str(Path(source[name]).resolve())
        switches: dict[str, Any] = {name: bool(settings[name]) for name in _SWITCHES if name in settings}
        if settings.get("prepared") and not _overridden(settings, _DECIDING_COLUMNS):
            return cls._from_saved(settings, source, switches)
        if "data" not in source:
            raise ValueError(NO_ROWS)
        loss = loss_from(settings["loss"]) if "loss" in settings else None
        options = {name: source[name] for name in FILE_KEYS if name in source}
        X, y, Z = read_regression(settings["data"], labels=isinstance(loss, Logistic | Softmax), **options)
        validation = source.get("validation")
        if isinstance(validation, str):
            validation = validation_from(PreparedColumns.of(X, Z, False), Targets.of(y, None, loss), source)
        return cls(X, y, Z, loss=loss, validation=validation, source=source, **switches)

    @classmethod
    def _from_saved(
        cls, settings: Mapping[str, Any], source: Mapping[str, Any], switches: Mapping[str, Any]
    ) -> "DataProblem":
        """Return a saved plan's problem without reading its rows, or that problem on the file that overrides them."""
        intercept, standardise = (switches.get(name, False) for name in ("intercept", "standardise"))
        loss = loss_from(settings["prepared"]["targets"]["loss"])
        given = Given(None, None, None, intercept, standardise, loss, None, None)
        table = SavedTable(given, settings)
        problem = cls(**(given._asdict() | dict(switches)), source=source or None, _table=table)
        if not _overridden(settings, _DECIDING_ROWS):
            return problem
        validation = validation_from(table.columns, table.targets, source)
        return replace(problem.on_rows(*problem.read_more(None), validation=validation), source=source)

    def settings(self, whole: bool = False) -> dict[str, Any]:
        """Describe the problem. The `whole` description, which a plan saves, can prepare new rows without these."""
        options = {**(self.source or {}), **{name: True for name in _SWITCHES if getattr(self, name)}}
        if self.loss_function != SQUARED:
            options["loss"] = self.loss_function.description(whole)
        if self.is_weighted:
            options["weighted"] = True
        if isinstance(self.validation, float):
            options["validation"] = self.validation
        settings = {"name": self.name, **options, **self._table.sizes, "sha256": self._table.sha256}
        if whole:
            settings["prepared"] = {
                "options": options,
                "sides": self.columns.description(),
                "targets": self.targets.description(),
                "longest_row": self.longest_row,
                "spectral_start": None if self.is_linear else self._table.spectral_start.tolist(),
            }
        return settings

    def __repr__(self) -> str:
        return f"DataProblem({self}, {self._table.sha256[:12]})"

    def __str__(self) -> str:
        sizes = self._table.sizes
        loss = self.loss_function
        model = "least squares" if loss == SQUARED else f"{loss.name.replace('_', ' ')} regression"
        kind = "weighted " * self.is_weighted + "standardised " * self.standardise
        widths = " and ".join(f"{width:,}" for width in self.columns.widths)
        extras = []
        if self.targets.outputs > 1:
            extras.append(f"{self.targets.outputs:,} {'classes' if self.targets.classes else 'outputs'}")
        if self.has_validation:
            extras.append(f"{sizes['validation_rows']:,} validation rows")
        described = f"{model if self.is_linear else 'the bilinear model'} on {sizes['rows']:,} {kind}rows"
        return f"{described} of {widths} columns{', with ' * bool(extras)}{' and '.join(extras)}"


def _overridden(settings: Mapping[str, Any], names: tuple[str, ...]) -> bool:
    """Return whether a command has given any of these options of a saved plan another value."""
    saved = settings["prepared"]["options"]
    return any(settings.get(name) != saved.get(name) for name in names)
