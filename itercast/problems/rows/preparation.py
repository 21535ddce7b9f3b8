"""From a user's columns to those that the method steps on, and from its coefficients back."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from itercast.data.arrays import require_finite
from itercast.data.encoding import INTERCEPT, Columns
from itercast.support.checks import Array, require_memory

_LARGEST = 1e60  # of a value, so that its fourth power does not overflow


@dataclass(frozen=True)
class Preparation:
    """Of one side. Text becomes indicators, and a column of ones comes last."""

    columns: Columns
    intercept: bool
    centre: Array | None = None
    scale: Array | None = None

    @classmethod
    def of(cls, side: str, given: Any, intercept: bool, standardise: bool) -> "Preparation":
        """Without an intercept, centring would change the model, so the columns are only scaled."""
        plain = cls(Columns.of(side, _as_table(given)), intercept=False)
        if not standardise:
            return cls(plain.columns, intercept)
        X = plain.apply(given)
        centre = X.mean(axis=0) if intercept else np.zeros(X.shape[1])
        scale = np.sqrt(np.mean((X - centre) ** 2, axis=0))
        is_constant = scale <= 1e-14 * np.abs(centre)
        return cls(plain.columns, intercept, centre, np.where(is_constant, np.inf, scale))

    @property
    def labels(self) -> list[str]:
        return [*self.columns.labels, INTERCEPT] if self.intercept else self.columns.labels

    def apply(self, given: Any) -> Array:
        X = self.columns.encode(_as_table(given))
        side = self.columns.side
        if X.shape[1] != len(self.columns.labels):
            raise ValueError(f"{side} must have {len(self.columns.labels):,} columns, got {X.shape[1]:,}")
        require_memory(4.0 * X.size, f"{side}, with its working copies,", "plan on a sample of the rows, as a pilot")
        X = checked_values(side, X)
        if self.scale is not None:
            X = (X - self.centre) / self.scale
        return np.column_stack([X, np.ones(len(X))]) if self.intercept else X

    def restored(self, theta: Array) -> Array:
        """Coefficients for the user's own columns."""
        if self.scale is None or self.centre is None:
            return theta
        slopes = theta[: len(self.scale)] / self.scale
        return np.append(slopes, theta[-1] - slopes @ self.centre) if self.intercept else slopes


def checked_values(name: str, values: Array) -> Array:
    """A copy, so that a later change to the user's array cannot make stored moments stale."""
    values = np.array(values, float, order="C")
    require_finite(name, values)
    if (largest := max(values.max(), -values.min())) > _LARGEST:
        raise ValueError(f"{name} holds a value of size {largest:.3g}, over the limit of {_LARGEST:g}: rescale it")
    return values


def _as_table(given: Any) -> Any:
    return np.reshape(np.asarray(given), (-1, 1)) if np.ndim(given) == 1 else given
