"""From a user's columns to the model's: text becomes indicators, and data frames are matched by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from itercast.data.arrays import real_array
from itercast.data.tables import as_levels, is_words
from itercast.support.checks import Array, require_memory

INTERCEPT = "(intercept)"
MOST_LEVELS = 1000


@dataclass(frozen=True)
class Columns:
    """The columns of one side of a model, X or Z, after each category has been expanded into indicators.

    names: the user's column that each one comes from.
    levels: the level that each one indicates, or None for a column of numbers.
    by_position: whether the columns came from an array, so that they have numbers in place of names.
    """

    side: str
    names: Sequence[str]
    levels: Sequence[str | None]
    by_position: bool = False

    @classmethod
    def of(cls, side: str, given: Any, names: Sequence[str] | None = None) -> "Columns":
        """A data frame's names are its own, and an array's are the columns' numbers."""
        is_frame = isinstance(given, pd.DataFrame)
        width = given.shape[1] if is_frame else real_array(side, given, 2).shape[1]
        by_position = names is None and not hasattr(given, "columns")
        if names is None:
            names = [*map(str, getattr(given, "columns", range(width)))]
        if len(names) != width:
            raise ValueError(f"names must be two lists, and the one for {side} must hold {width} column names")
        levels: list[Any] = [[None]] * width
        for j, dtype in enumerate(given.dtypes if is_frame else []):
            if dtype.kind == "O":
                levels[j] = _levels(f"the column {names[j]!r} of {side}", given.iloc[:, j])
        repeated = [name for name, each in zip(names, levels, strict=True) for _ in each]
        return cls(side, repeated, [level for each in levels for level in each], by_position)

    @cached_property
    def sources(self) -> list[str]:
        """The names of the user's columns."""
        return list(dict.fromkeys(self.names)) if self.categories else list(self.names)

    @cached_property
    def categories(self) -> dict[str, list[int]]:
        """Where each one's indicators stand."""
        places: dict[str, list[int]] = {}
        for j, (name, level) in enumerate(zip(self.names, self.levels, strict=True)):
            if level is not None:
                places.setdefault(name, []).append(j)
        return places

    @property
    def are_numbered(self) -> bool:
        """Return whether the names are just 0, 1, 2 and so on, as those of an array or an unnamed data frame are."""
        return self.sources == [*map(str, range(len(self.sources)))]

    @property
    def labels(self) -> list[str]:
        pairs = zip(self.names, self.levels, strict=True)
        return [name if level is None else f"{name}={level}" for name, level in pairs]

    def encode(self, given: Any) -> Array:
        """As numbers. An array, which may be memory-mapped, is not copied."""
        given = self._in_order(given)
        if not self.categories:
            return real_array(self.side, given, 2)
        frame = pd.DataFrame(given)
        if frame.shape[1] != len(self.sources):
            raise ValueError(f"{self.side} must have the {len(self.sources)} columns of the fit, got {frame.shape[1]}")
        require_memory(len(frame) * len(self.names), f"the indicators of {self.side}", "use fewer levels")
        parts = [self._encode_column(name, frame.iloc[:, j]) for j, name in enumerate(self.sources)]
        return np.hstack(parts)

    def references(self, X: Array, has_constant: bool) -> list[int]:
        """The indicators to leave out, lest they sum to a constant twice: each category's commonest level."""
        commonest = [places[int(np.argmax(X[:, places].sum(axis=0)))] for places in self.categories.values()]
        return commonest if has_constant else commonest[1:]

    def with_absent_levels_averaged(self, coefficients: Array, shares: Array) -> Array:
        """Give each level that no row has the mean coefficient of its category's rows.

        `shares` holds each column's mean, which for an indicator is the share of the rows that have its level.
        """
        filled = coefficients.copy()
        for places in map(np.array, self.categories.values()):
            filled[places[shares[places] == 0]] = shares[places] @ coefficients[places] / shares[places].sum()
        return filled

    def _in_order(self, given: Any) -> Any:
        if not hasattr(given, "columns") or self.by_position or [*map(str, given.columns)] == self.sources:
            return given
        labels = {str(label): label for label in given.columns}
        if missing := [name for name in self.sources if name not in labels]:
            raise ValueError(f"{self.side} lacks the columns {missing[:8]} that the fit was made with")
        return given[[labels[name] for name in self.sources]]

    def _encode_column(self, name: str, values: pd.Series) -> Array:
        if name not in self.categories:
            return real_array(f"{self.side}[{name!r}]", values, 1)[:, None].astype(float)
        levels = [self.levels[j] for j in self.categories[name]]
        codes = pd.Index(levels).get_indexer(as_levels(values))
        if (codes < 0).any():
            row = int(np.argmin(codes))
            what = (
                "is empty" if pd.isna(values.iloc[row]) else f"holds {values.iloc[row]!r}, a level that the fit lacks,"
            )
            raise ValueError(f"the column {name!r} of {self.side} {what} at row {row} (counting from 0)")
        return codes[:, None] == np.arange(len(levels))  # type: ignore[no-any-return]


def _levels(what: str, values: pd.Series) -> list[Any]:
    if isinstance(values.dtype, pd.CategoricalDtype):
        levels = as_levels(pd.Series(values.cat.categories)).tolist()
    elif is_words(values):
        levels = sorted(as_levels(values).dropna().unique())
    else:
        return [None]
    are_names = len(levels) == len(values) == values.nunique() >= 10
    if are_names or len(levels) > min(MOST_LEVELS, max(len(values) // 2, 50)):
        raise ValueError(
            f"{what} has {len(levels):,} levels in {len(values):,} rows, like a name or a date: leave it out"
        )
    return list(dict.fromkeys(levels))
