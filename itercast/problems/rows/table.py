"""A user's rows once they are prepared and split for validation, and what is computed from them."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from itercast.data.arrays import real_array, require_finite
from itercast.model.fields import digest
from itercast.model.losses import SQUARED, Loss, Softmax, loss_from
from itercast.model.problem import Samples
from itercast.problems.rows.bilinear import Pairs, rescaled, solved
from itercast.problems.rows.moments import RowMoments
from itercast.problems.rows.preparation import PreparedColumns
from itercast.problems.rows.targets import Targets, may_be_labels
from itercast.support.checks import Array, number

Validation: TypeAlias = float | Sequence[ArrayLike] | None  # This is a share to hold out, (X, y) or (X, y, weights).
_LARGEST_SINGLE = 1e15  # The square of a larger target could overflow in single precision.


class Given(NamedTuple):
    """The arguments of a `DataProblem` that decide its table, as the user gave them."""

    X: Any
    y: Any
    Z: Any
    intercept: bool
    standardise: bool
    loss: str | Loss | None
    validation: Validation
    weights: ArrayLike | None


class Rows(NamedTuple):
    """Some rows as numbers: the training rows, or the validation rows."""

    sides: tuple[Array, ...]  # This is (X,), or (X, Z) for the bilinear model.
    y: Array
    weights: Array | None

    @property
    def samples(self) -> Samples:
        """The rows as a problem's functions take them: the sides, then any weights, and y last."""
        return (*self.sides, self.y) if self.weights is None else (*self.sides, self.weights, self.y)

    def taken(self, numbers: Array) -> "Rows":
        """Return the rows that have these numbers."""
        weights = None if self.weights is None else self.weights[numbers]
        return Rows(tuple(side[numbers] for side in self.sides), self.y[numbers], weights)

    def squared_lengths(self) -> Array:
        """Return each row's squared length times its weight, which bounds the curvature of that row's loss."""
        squares: Array = np.vecdot(self.sides[0], self.sides[0])
        return squares if self.weights is None else squares * self.weights

    def finished(self, which: str) -> "Rows":
        """Scale the weights to a mean of 1, and give every array the precision of the columns."""
        precision = self.sides[0].dtype
        if precision == np.float32 and np.abs(self.y).max() > _LARGEST_SINGLE:
            raise ValueError("y is too large for float32 columns: rescale it, or give the columns as float64")
        weights = self.weights
        if weights is not None:
            if not weights.any():
                raise ValueError(f"every one of the {which} rows has a weight of 0")
            relative = weights / weights.max()
            weights = (relative / relative.mean()).astype(precision)
        return Rows(self.sides, self.y.astype(precision, copy=False), weights)

    def classes_present(self, count: int) -> Array:
        """Return, for each of so many classes, whether a row of positive weight has it."""
        return np.bincount(self.y.ravel().astype(np.intp), self.weights, minlength=count) > 0


class Table:
    """The prepared rows of a `DataProblem`.

    held_out: whether each of the given rows went to validation, if a share of them did.
    """

    def __init__(self, given: Given, columns: PreparedColumns, targets: Targets, rescale: bool) -> None:
        """Prepare the rows. Without `rescale`, the columns keep the scales that they have, as for a plan's."""
        self.given = given
        self.targets = targets
        self.is_weighted = given.weights is not None
        rows = _encoded(columns, targets, given.X, given.y, given.Z, given.weights)
        self.held_out = _held_out(rows.y, given.validation, by_class=bool(targets.classes))
        if given.standardise:
            unprepared = rows.sides if self.held_out is None else rows.taken(~self.held_out).sides
            columns = columns.standardised_on(unprepared) if rescale else columns.extended_to(unprepared)
        self.columns = columns
        training, validation = self._split(rows._replace(sides=tuple(columns.prepare(rows.sides))))
        self.training = training.finished("training")
        self.validation = validation and validation.finished("validation")
        self.notes = self._notes_on_classes() if targets.classes else self._notes_on_numbers()
        self._moments: dict[float, RowMoments] = {}

    @classmethod
    def of(cls, given: Given) -> Self:
        """Find the columns, the scales and the classes from the rows themselves."""
        validation_y = _checked_tuple(given.validation)[1] if isinstance(given.validation, tuple | list) else None
        targets = Targets.of(given.y, validation_y, None if given.loss is None else loss_from(given.loss))
        is_plain = targets.loss == SQUARED and targets.outputs == 1
        if given.Z is not None and not (is_plain and given.validation is None and given.weights is None):
            raise ValueError("the bilinear model takes only the squared loss of one y, with no weights or validation")
        return cls(given, PreparedColumns.of(given.X, given.Z, given.intercept), targets, rescale=True)

    @property
    def samples(self) -> Samples:
        """The training rows, as a problem's functions take them."""
        return self.training.samples

    @property
    def y(self) -> Array:
        """The training rows' targets."""
        return self.training.y

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The numbers of training rows and of columns, and that of validation rows if there are any."""
        sizes = {"rows": len(self.y), "columns": sum(self.columns.widths)}
        return sizes | {"validation_rows": len(self.validation.y)} if self.validation else sizes

    @cached_property
    def sha256(self) -> str:
        """A digest of the prepared rows."""
        validation = self.validation.samples if self.validation else ()
        return digest(np.array(self.columns.widths), *self.samples, *validation)

    @cached_property
    def target_rms(self) -> float:
        """The root mean square of y, or 1 for labels."""
        return 1.0 if self.targets.is_classification else math.sqrt(np.mean(np.square(self.y, dtype=float)))

    @cached_property
    def longest_row(self) -> float:
        """The largest of the training rows' `squared_lengths`."""
        return float(self.training.squared_lengths().max())

    @cached_property
    def mean_squared_length(self) -> float:
        """The training rows' mean squared length."""
        return float(self._column_squares.sum()) or 1.0

    @property
    def unevenness(self) -> float:
        """The largest column's root mean square over the smallest's. Columns of zeros do not count."""
        squares = self._column_squares
        return float(np.sqrt(squares.max() / squares[squares > 0].min(initial=np.inf)))

    @cached_property
    def _column_squares(self) -> Array:
        sums = [np.einsum("ij,ij->j", side, side, dtype=float) for side in self.training.sides]
        return np.concatenate([each / len(self.y) for each in sums])

    # Least squares.

    def moments(self, imbalance: float = 0.0) -> RowMoments:
        """Return the moments of least squares on the training rows. With several outputs, they are the first one's.

        For the bilinear model they are those of its Jacobian's rows, at the solution that has this ‖μ‖² − ‖ν‖².
        """
        if imbalance not in self._moments:
            is_linear = len(self.training.sides) == 1
            self._moments[imbalance] = RowMoments(*(self.weighted() if is_linear else self._linearised(imbalance)))
        return self._moments[imbalance]

    def weighted(self) -> tuple[Array, Array]:
        """Return the rows on which plain least squares is the weighted least squares of these, in double precision."""
        (X,), y, weights = self.training
        X, y = np.asarray(X, float), np.asarray(y.reshape(len(y), -1)[:, 0], float)
        if weights is None:
            return X, y
        roots = np.sqrt(weights, dtype=float)
        return roots[:, None] * X, roots * y

    @cached_property
    def least_loss(self) -> float:
        """The least possible mean squared residual."""
        return float(np.mean(self.moments().residual ** 2))

    # The bilinear model.

    @cached_property
    def pairs(self) -> Pairs:
        """The bilinear model's solution and its spectral start."""
        return solved(*(np.asarray(array, float) for array in self.samples))

    @property
    def spectral_start(self) -> Array:
        """The bilinear model's usual start."""
        return self.pairs.spectral

    @cached_property
    def fitted(self) -> Array:
        """The output of the bilinear model's solution on each row."""
        X, Z = self.training.sides
        mu, nu = np.split(self.pairs.solution, [X.shape[1]])
        output: Array = (X @ mu) * (Z @ nu)
        return output

    def _linearised(self, imbalance: float) -> tuple[Array, Array]:
        """Return the Jacobian J at the solution θ, and y + output. Since Jθ is twice the output, θ solves those too."""
        X, Z = self.training.sides
        d = X.shape[1]
        theta = rescaled(self.pairs.solution[:d], self.pairs.solution[d:], imbalance)
        return np.hstack([(Z @ theta[d:])[:, None] * X, (X @ theta[:d])[:, None] * Z]), self.y + self.fitted

    # Validation rows and notes.

    def _split(self, rows: Rows) -> tuple[Rows, Rows | None]:
        """Return the training rows, and the validation rows if there are any."""
        if self.held_out is not None:
            return rows.taken(~self.held_out), rows.taken(self.held_out)
        if self.given.validation is None:
            return rows, None
        X, y, weights = _checked_tuple(self.given.validation)
        try:
            validation = _encoded(self.columns, self.targets, X, y, None, weights)
        except ValueError as error:
            raise ValueError(f"in the validation rows, {error}") from None
        (prepared,) = self.columns.prepare(validation.sides)
        return rows, validation._replace(sides=(prepared.astype(rows.sides[0].dtype, copy=False),))

    def _notes_on_classes(self) -> list[str]:
        """Name the classes that one side of the split lacks. Refuse training rows that have only one."""
        count = len(self.targets.classes)
        trained = self.training.classes_present(count)
        counted = "" if self.training.weights is None else " of positive weight"
        if trained.sum() < 2:
            only = self.targets.listed(np.flatnonzero(trained))
            raise ValueError(f"a classifier needs two classes or more, and the training rows{counted} have only {only}")
        notes = []
        if not trained.all():
            notes.append(
                f"No training row{counted} has {self.targets.listed(np.flatnonzero(~trained))}, so the model cannot "
                "learn to predict it. It keeps its output, and any validation rows that have it count in the loss."
            )
        if self.validation and not (validated := self.validation.classes_present(count)).all():
            notes.append(
                f"No validation row has {self.targets.listed(np.flatnonzero(~validated))}, so the validation loss "
                "does not show how well that is learned."
            )
        return notes

    def _notes_on_numbers(self) -> list[str]:
        if self.given.loss is not None or len(self.training.sides) > 1 or not may_be_labels(self.y):
            return []
        count = len(np.unique(self.y))
        loss = "logistic" if count == 2 else Softmax.name
        return [
            f"y takes only {count} whole-number values, and is fitted by least squares. If they are labels of classes, "
            f'give loss="{loss}" (--loss {loss}). If not, loss="squared" drops this note.'
        ]


def _encoded(columns: PreparedColumns, targets: Targets, X: Any, y: Any, Z: Any, weights: ArrayLike | None) -> Rows:
    """Return the rows as checked numbers, still in the user's units."""
    rows = Rows(tuple(columns.encode(X, Z)), targets.encode(y), None if weights is None else _checked_weights(weights))
    counts = [len(array) for array in rows.samples]
    if len(set(counts)) > 1:
        parts = "the columns and y" if weights is None else "the columns, the weights and y"
        raise ValueError(f"{parts} must have the same number of rows, got {counts}")
    return rows


def _checked_weights(given: ArrayLike) -> Array:
    weights = real_array("weights", given, 1).astype(float)
    require_finite("weights", weights)
    if (weights < 0).any():
        row = int(np.argmax(weights < 0))
        raise ValueError(f"weights holds {weights[row]:g} at row {row} (counting from 0), and none may be negative")
    return weights


def _checked_tuple(validation: Validation) -> tuple[Any, Any, Any]:
    """Return the validation rows as X, y and their weights or None."""
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise ValueError("validation must be (X, y), (X, y, weights) or a share of the rows such as 0.2")
    return validation[0], validation[1], validation[2] if len(validation) == 3 else None


def _held_out(y: Array, validation: Validation, by_class: bool) -> Array | None:
    """Return whether each row is held out, if `validation` is a share. The same rows always give the same split.

    Each class gives up that share of its rows. It keeps at least one, and gives up at least one if it has two.
    """
    if validation is None or isinstance(validation, tuple | list):
        return None
    if not np.isscalar(validation):
        _checked_tuple(validation)
    share = number("validation, as a share of the rows,", validation, 1e-9, 0.99)
    groups = y.ravel().astype(np.intp) if by_class else np.zeros(len(y), np.intp)
    counts = np.bincount(groups)
    wanted = np.minimum(np.maximum(np.rint(share * counts), 1), counts - 1)
    shuffled = np.random.default_rng(0).permutation(len(y))
    order = shuffled[np.argsort(groups[shuffled], kind="stable")]
    place_in_group = np.arange(len(y)) - np.repeat(np.cumsum(counts) - counts, counts)
    held_out = np.zeros(len(y), bool)
    held_out[order] = place_in_group < np.repeat(wanted, counts)
    if not held_out.any():
        raise ValueError(f"{len(y):,} row(s) are too few to hold any out for validation")
    return held_out
