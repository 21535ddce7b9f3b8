"""The map from a user's y to the numbers that a loss takes. It also chooses the loss, where the user names none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from itercast.data.arrays import real_array
from itercast.data.cells import as_levels, holds_words, level_of
from itercast.data.frames import as_pandas, place_of
from itercast.model.losses import SQUARED, Logistic, Loss, Softmax, loss_from
from itercast.problems.rows.preparation import checked_values
from itercast.support.checks import Array

Label: TypeAlias = str | int | float | bool
_FEW_VALUES = 20  # Whole numbers with no more different values than this may be labels of classes.


@dataclass(frozen=True, eq=False)
class Targets:
    """What a model predicts, and the loss that it is trained by. A saved plan carries this.

    names: the names of y's columns.
    classes: the labels in the order of the softmax loss's outputs. For the logistic loss, the output is the log-odds
        of the second. There are none if y holds numbers, or a column of 0 and 1 for each of several labels.
    """

    loss: Loss
    names: tuple[str, ...]
    classes: tuple[Label, ...] = ()

    @classmethod
    def of(cls, y: ArrayLike, validation_y: ArrayLike | None, loss: Loss | None) -> Self:
        """Find the classes, from both sides of a split. Without a loss, text means classes and numbers do not."""
        y = as_pandas(y)
        frame = _as_frame("y", y)
        has_names = isinstance(y, pd.DataFrame) or isinstance(getattr(y, "name", None), str)
        names = tuple(map(str, frame.columns)) if has_names else _default_names(frame.shape[1])
        if frame.shape[1] > 1:
            if isinstance(loss, Softmax):
                raise ValueError(f"the softmax loss takes one label for each row, and y has {frame.shape[1]} columns")
            return cls(loss or SQUARED, names)
        labels = frame.iloc[:, 0]
        if not (isinstance(loss, Logistic | Softmax) or (loss is None and _is_text(labels))):
            return cls(loss or SQUARED, names)
        sides = [labels] if validation_y is None else [labels, _as_frame("the validation y", validation_y).iloc[:, 0]]
        classes = _classes_in(sides)
        if isinstance(loss, Logistic) and len(classes) > 2:
            raise ValueError(f'the logistic loss takes two classes, and y has {len(classes):,}: give loss="softmax"')
        return cls(loss or (Logistic() if len(classes) == 2 else Softmax()), names, classes)

    @property
    def outputs(self) -> int:
        """The number of the model's outputs."""
        return len(self.classes) if isinstance(self.loss, Softmax) else len(self.names)

    @property
    def is_classification(self) -> bool:
        """Whether the targets are labels, so that there is an accuracy."""
        return isinstance(self.loss, Logistic | Softmax)

    @property
    def reported_scale(self) -> float:
        """The ratio of PyTorch's loss to the one that methods minimise, which sums over outputs and halves a square."""
        return self.loss.reported_scale / len(self.names)

    def encode(self, y: ArrayLike, name: str = "y") -> Array:
        """Return y as numbers: a vector for a model with one output, and otherwise a matrix. Classes count from 0."""
        y = as_pandas(y)
        frame = _as_frame(name, y)
        if isinstance(y, pd.DataFrame) and len(self.names) > 1 and set(map(str, y.columns)) == set(self.names):
            frame = frame.rename(columns=str)[list(self.names)]
        if frame.shape[1] != len(self.names):
            raise ValueError(f"{name} must have {len(self.names):,} column(s), got {frame.shape[1]:,}")
        if self.classes:
            numbers = self._class_numbers(name, frame.iloc[:, 0])[:, None]
        else:
            numbers = np.column_stack([_numbers(name, column) for _, column in frame.items()])
        numbers = checked_values(name, numbers[:, 0] if self.outputs == 1 else numbers)
        if self.is_classification and not self.classes and not np.isin(numbers, (-1, 0, 1)).all():
            raise ValueError(f"with several columns and the logistic loss, {name} must hold only 0 and 1")
        return numbers

    def listed(self, numbers: Array) -> str:
        """Name the classes with these numbers, for a message."""
        shown = ", ".join(repr(self.classes[number]) for number in numbers[:8])
        more = f" and {len(numbers) - 8} more" if len(numbers) > 8 else ""
        return f"the class{'es' * (len(numbers) > 1)} {shown}{more}"

    def description(self) -> dict[str, Any]:
        """Describe the targets in JSON's types."""
        return {"loss": self.loss.description(whole=True), "names": list(self.names), "classes": list(self.classes)}

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> Self:
        """Rebuild what `description` described."""
        return cls(loss_from(description["loss"]), tuple(description["names"]), tuple(description["classes"]))

    def _class_numbers(self, name: str, labels: pd.Series) -> Array:
        """Match labels to classes by their text, so that 3, 3.0 and "3" are one class wherever they were read from."""
        codes, distinct = pd.factorize(labels)
        _require_no_gap(name, codes < 0)
        known = pd.Index([*map(level_of, self.classes)])
        numbers: Array = known.get_indexer([*map(level_of, distinct)])[codes]
        if (numbers < 0).any():
            row = int(np.argmin(numbers))
            raise ValueError(
                f"{name} holds {_plain(labels.iloc[row])!r} at {place_of(labels, row)}, a class that the plan "
                "lacks: plan on rows that include it"
            )
        return numbers


def may_be_labels(y: Array) -> bool:
    """Return whether these targets are whole numbers with few different values, each of which comes several times."""
    if y.ndim > 1 or (y[:100] % 1).any():
        return False
    distinct = pd.unique(y)
    return 2 <= len(distinct) <= min(_FEW_VALUES, len(y) // 5) and not (distinct % 1).any()


def _as_frame(name: str, y: ArrayLike) -> pd.DataFrame:
    """Return y with a column for each target."""
    if np.ma.is_masked(y):
        real_array(name, y, np.ndim(y))  # This refuses it, and names the first masked entry.
    y = as_pandas(y)
    values = y if isinstance(y, pd.Series | pd.DataFrame | pd.Categorical) else np.asarray(y)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"{name} must be a non-empty vector or matrix, got shape {values.shape}")
    return pd.DataFrame(values)


def _default_names(count: int) -> tuple[str, ...]:
    return ("y",) if count == 1 else tuple(f"y{number}" for number in range(count))


def _is_text(labels: pd.Series) -> bool:
    """Return whether the labels are categories or words, or else a few whole numbers that are all written as text."""
    if labels.dtype.kind != "O":
        return False
    if isinstance(labels.dtype, pd.CategoricalDtype) or holds_words(labels):
        return True
    is_written = pd.api.types.infer_dtype(labels) == "string"
    return is_written and labels.nunique() <= _FEW_VALUES and bool(labels.str.fullmatch(r"[-+]?\d+").all())


def _classes_in(sides: Sequence[pd.Series]) -> tuple[Label, ...]:
    """Return the labels that occur, in sorted order, or in the order of their categories."""
    distinct = pd.concat([side.dropna().drop_duplicates() for side in sides], ignore_index=True)
    distinct = distinct[~as_levels(distinct).duplicated()]
    try:
        distinct = distinct.sort_values()
    except TypeError:  # Numbers and words cannot be compared, so they are sorted as text.
        distinct = distinct.sort_values(key=lambda labels: labels.map(str))
    rows = sum(map(len, sides))
    if len(distinct) > max(rows // 2, _FEW_VALUES):
        raise ValueError(f"y has {len(distinct):,} different values in {rows:,} rows, too many for labels of classes")
    if len(distinct) < 2:
        raise ValueError(f"a classifier needs two classes or more, and y holds only {[*map(_plain, distinct)]}")
    return tuple(map(_plain, distinct))


def _plain(label: object) -> Label:
    """Return a label in one of JSON's types."""
    value = label.item() if isinstance(label, np.generic) else label
    return value if isinstance(value, str | int | float) else str(value)


def _numbers(name: str, column: pd.Series) -> Array:
    """Return a column as numbers, or name its first cell that is not one."""
    if column.dtype.kind != "O":
        return real_array(name, column, 1)
    _require_no_gap(name, column.isna().to_numpy())
    numbers: Array = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float)
    if np.isnan(numbers).any():
        row = int(np.argmax(np.isnan(numbers)))
        raise ValueError(
            f"{name} holds {_plain(column.iloc[row])!r} at row {row} (counting from 0), which is not a number. Correct "
            'it, or give loss="softmax" if y holds labels of classes'
        )
    return numbers


def _require_no_gap(name: str, is_missing: Array) -> None:
    if is_missing.any():
        raise ValueError(f"{name} has no value at row {np.argmax(is_missing)} (counting from 0)")
