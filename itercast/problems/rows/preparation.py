"""The map from a user's columns to the prepared ones that a method steps on, and between the coefficients of the two.

Preparing expands each category into indicators, standardises the columns if that is asked for, and appends a column
of ones for an intercept. The map is fixed by the rows that a plan is made on, and a saved plan carries it.

Coefficients have a row for each column. If the model has several outputs, they have a column for each output.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from itercast.data.arrays import require_finite
from itercast.data.encoding import INTERCEPT, CoefficientRow, Columns
from itercast.data.frames import TableLike, as_pandas
from itercast.data.scaling import ColumnMoments, Standardisation, blocks_of
from itercast.model.fields import described
from itercast.problems.starts import Vectors
from itercast.support.checks import Array

MOST_COLUMNS = 8192
_LARGEST = 1e60  # The fourth power of a larger value could overflow.

UserCoefficients: TypeAlias = Array | tuple[Array, ...]  # This is one array, or (μ, ν) for the bilinear model.


@dataclass(frozen=True, eq=False)
class PreparedSide:
    """How the columns of one side, X or Z, are prepared. Without a `standardisation` they keep their units."""

    columns: Columns
    intercept: bool
    standardisation: Standardisation | None = None

    @property
    def labels(self) -> list[str]:
        """The label of each prepared column."""
        return [*self.columns.labels, INTERCEPT] if self.intercept else self.columns.labels

    @property
    def unscaled(self) -> Array:
        """Return the positions of the columns that have no scale, because they were constant in the planned rows."""
        return np.flatnonzero(self.standardisation.scale == 0) if self.standardisation else np.empty(0, int)

    def encode(self, given: TableLike) -> Array:
        """Return a checked copy of the rows as numbers, with indicators for categories and any column of ones."""
        X = self.columns.encode_copy(_as_table(given), with_ones=self.intercept)
        _require_moderate(self.columns.side, X)
        return X

    def standardised_on(self, X: Array) -> Self:
        """Take each column's centre and scale from these encoded rows."""
        moments = ColumnMoments.of(self.columns.side, X[:, : len(self.columns.names)])
        return replace(self, standardisation=moments.standardisation(centred=self.intercept))

    def extended_to(self, X: Array) -> Self:
        """Take a centre and a scale from these encoded rows for each column that has no scale yet.

        The scale is the largest deviation, and not the standard deviation. The plan's learning rates did not allow for
        the column, and a rare flag of unit variance would make a few rows long enough for the run to diverge.
        """
        unscaled = self.unscaled
        if not self.standardisation or not unscaled.size:
            return self
        found = ColumnMoments.of(self.columns.side, X[:, unscaled]).standardisation(centred=self.intercept)
        centre, scale = map(np.copy, self.standardisation)
        centre[unscaled] = found.centre
        scale[unscaled] = np.where(found.scale > 0, np.abs(X[:, unscaled] - found.centre).max(axis=0), 0)
        return replace(self, standardisation=Standardisation(centre, scale))

    def require_scales_for(self, X: Array) -> None:
        """Refuse encoded rows in which a column without a scale has left its constant value."""
        if self.standardisation:
            unscaled = self.unscaled
            tolerance = 1e-6 if X.dtype == np.float32 else 1e-9
            moved = ~np.isclose(X[:, unscaled], self.standardisation.centre[unscaled], rtol=tolerance, atol=0).all(
                axis=0
            )
            if moved.any():
                raise ValueError(
                    f"the plan has no scale for {self.listed(unscaled[moved])}, which was constant in the rows that it "
                    "was made on: plan on rows in which it varies"
                )

    def prepare(self, X: Array) -> Array:
        """Standardise encoded rows in place, and return them."""
        if self.standardisation:
            centre, inverse_scale = self.standardisation.centre, self.standardisation.inverse_scale
            for block in blocks_of(X[:, : len(centre)]):
                block[:] = (block - centre) * inverse_scale
        return X

    def to_original(self, theta: Array) -> Array:
        """Convert coefficients of the prepared columns to those of the user's columns that give the same output."""
        if not self.standardisation:
            return theta
        slopes = (theta[: len(self.columns.names)].T * self.standardisation.inverse_scale).T
        if not self.intercept:
            return slopes
        return np.concatenate([slopes, [theta[-1] - self.standardisation.centre @ slopes]])

    def to_prepared(self, coefficients: Array) -> Array:
        """Convert coefficients of the user's columns to those of the prepared columns that give the same output."""
        if not self.standardisation:
            return coefficients
        centre, scale = self.standardisation
        slopes = coefficients[: len(scale)]
        scaled = (slopes.T * scale).T
        return np.concatenate([scaled, [coefficients[-1] + centre @ slopes]]) if self.intercept else scaled

    def learned(self, theta: Array, prepared: Array, start: Array) -> tuple[Array, list[str]]:
        """Return the user's coefficients after a run on these prepared rows, and notes on those that it cannot fix.

        The rows say nothing about a level that none of them has, or about a constant column beside an intercept, so
        the run leaves arbitrary values there. They are replaced, without changing the output on these rows. A
        constant column keeps its coefficient in `start`, and an absent level moves with the mean of its category.
        """
        d = len(self.columns.names)
        mean, std, _ = ColumnMoments.of(self.columns.side, prepared)
        mean = mean[:d]
        if self.standardisation:
            mean = self.standardisation.centre + self.standardisation.scale * mean
        is_level = np.array([level is not None for level in self.columns.levels])
        is_absent = is_level & (std[:d] == 0) & (mean < 0.5)
        is_idle = ~is_level & (std[:d] == 0) & (self.intercept | (mean == 0))
        change = self.columns.with_absent_levels_averaged(self.to_original(theta) - start, np.where(is_absent, 0, mean))
        idle = np.flatnonzero(is_idle)
        if self.intercept:
            change[-1] += mean[idle] @ change[idle]
        change[idle] = 0
        notes = []
        if is_absent.any():
            absent = self.listed(np.flatnonzero(is_absent))
            notes.append(f"No row has {absent}. A level that was not seen follows the mean of those that were.")
        if idle.size:
            notes.append(
                f"Nothing was learned about {self.listed(idle)}: a constant column keeps its first coefficient."
            )
        return start + change, notes

    def listed(self, positions: Array) -> str:
        """Name some of this side's columns for a message."""
        labels = self.labels
        shown = ", ".join(str(j) if self.columns.by_position else repr(labels[j]) for j in positions[:8])
        more = f" and {len(positions) - 8} more" if len(positions) > 8 else ""
        kind = f"column{'s' * (len(positions) > 1)} " if self.columns.by_position else ""
        return f"{kind}{shown}{more} in {self.columns.side}"


@dataclass(frozen=True, eq=False, repr=False)
class PreparedStart(Vectors):
    """A start whose `iterate` holds coefficients of the prepared columns. It is saved as it was `given`."""

    given: Vectors | None = None

    def description(self, whole: bool) -> object:
        return described(self.given, whole)


@dataclass(frozen=True, eq=False)
class PreparedColumns:
    """How a table's columns are prepared: one side for a linear model, and two for the bilinear one."""

    sides: tuple[PreparedSide, ...]

    @classmethod
    def of(cls, X: TableLike, Z: "TableLike | None", intercept: bool) -> Self:
        """Find the names and levels of the columns. `standardised_on` adds their scales."""
        given = {"X": X} if Z is None else {"X": X, "Z": Z}
        columns = cls(tuple(PreparedSide(Columns.of(side, _as_table(rows)), intercept) for side, rows in given.items()))
        if (count := sum(len(side.columns.names) for side in columns.sides)) > MOST_COLUMNS:
            raise ValueError(f"a DataProblem takes at most {MOST_COLUMNS:,} columns, got {count:,}")
        return columns

    @property
    def widths(self) -> list[int]:
        """Return the number of prepared columns on each side."""
        return [len(side.columns.names) + side.intercept for side in self.sides]

    # Rows.

    def transform(self, X: TableLike, Z: "TableLike | None" = None) -> list[Array]:
        """Return each side's prepared columns for new rows. The map is the same in every call."""
        matrices = self.encode(X, Z)
        for side, matrix in zip(self.sides, matrices, strict=True):
            side.require_scales_for(matrix)
        return self.prepare(matrices)

    def encode(self, X: TableLike, Z: "TableLike | None") -> list[Array]:
        """Return a copy of each side's rows, in the user's units. The methods below take these `matrices`."""
        given = [X] if Z is None else [X, Z]
        if len(given) != len(self.sides):
            raise ValueError(f"Z must be {'given' if Z is None else 'left out'}, as it was for the plan")
        return [side.encode(rows) for side, rows in zip(self.sides, given, strict=True)]

    def standardised_on(self, matrices: Sequence[Array]) -> Self:
        """Take every column's centre and scale from these rows."""
        return type(self)(tuple(map(PreparedSide.standardised_on, self.sides, matrices)))

    def extended_to(self, matrices: Sequence[Array]) -> Self:
        """Take scales from these rows for the columns that were constant in the planned ones."""
        return type(self)(tuple(map(PreparedSide.extended_to, self.sides, matrices)))

    def prepare(self, matrices: Sequence[Array]) -> list[Array]:
        """Standardise each side's encoded rows in place, and return them."""
        return [*map(PreparedSide.prepare, self.sides, matrices)]

    def notes_on_extension(self, planned: "PreparedColumns") -> list[str]:
        """Name the columns that got a scale from `extended_to`."""
        return [
            f"The plan was made on rows that did not vary in {side.listed(added)}. The run learned from these rows' "
            "values, but a plan made on such rows would learn faster."
            for side, before in zip(self.sides, planned.sides, strict=True)
            if (added := np.setdiff1d(before.unscaled, side.unscaled)).size
        ]

    # Coefficients.

    def to_original(self, theta: Array) -> UserCoefficients:
        """Convert an iterate to coefficients of the user's columns, with any intercept last on each side."""
        return _one_or_pair([*map(PreparedSide.to_original, self.sides, self._split(theta))])

    def prepared_start(self, start: Vectors, outputs: int = 1) -> PreparedStart:
        """Convert a start in the user's units to coefficients of the prepared columns."""
        given = start.given if isinstance(start, PreparedStart) and start.given else start
        given.require_sizes(self.widths)
        if (found := given.iterate[0].shape[1]) != outputs:
            wanted = "one column" if outputs == 1 else f"a column for each of the {outputs} outputs"
            raise ValueError(f"the iterate must have {wanted}, got {found}")
        iterate = tuple(map(PreparedSide.to_prepared, self.sides, given.iterate))
        return PreparedStart(iterate, given=given)

    def learned(
        self, theta: Array, prepared: Sequence[Array], start: PreparedStart | None
    ) -> tuple[UserCoefficients, list[str]]:
        """Return the user's coefficients after a run on these prepared rows, and notes on those that it cannot fix."""
        first = np.zeros(theta.shape)
        if start and start.given:
            first = np.concatenate(start.given.iterate).reshape(theta.shape)
        sides = [*map(PreparedSide.learned, self.sides, self._split(theta), prepared, self._split(first))]
        return _one_or_pair([vector for vector, _ in sides]), [note for _, notes in sides for note in notes]

    def table(self, coefficients: UserCoefficients) -> list[CoefficientRow]:
        """Return a row for each of the user's coefficients for one output, in the form that `read_fit` reads."""
        vectors = coefficients if isinstance(coefficients, tuple) else (coefficients,)
        has_times = any(side.columns.times for side in self.sides)
        table = []
        for side, vector in zip(self.sides, vectors, strict=True):
            for label, level, value in zip(side.labels, [*side.columns.levels, None], vector.tolist(), strict=False):
                row: CoefficientRow = {"side": side.columns.side, "column": label, "coefficient": value, "level": level}
                if has_times:
                    row["unit"] = side.columns.unit_of(label)
                table.append(row)
        return table

    def _split(self, theta: Array) -> list[Array]:
        return np.split(theta, self.widths[:-1])

    # Files.

    def description(self) -> list[dict[str, Any]]:
        """Describe each side in JSON's types."""
        return [
            {"columns": asdict(side.columns), "intercept": bool(side.intercept)}
            | ({name: x.tolist() for name, x in side.standardisation._asdict().items()} if side.standardisation else {})
            for side in self.sides
        ]

    @classmethod
    def from_description(cls, description: Sequence[Mapping[str, Any]]) -> Self:
        """Rebuild what `description` described."""
        sides = []
        for stored in description:
            columns = Columns(**stored["columns"])
            arrays = [np.array(stored[name], float) for name in Standardisation._fields if "scale" in stored]
            if any(each.shape != (len(columns.names),) or not np.isfinite(each).all() for each in arrays):
                raise ValueError(f"it needs one finite centre and scale for each column of {columns.side}")
            sides.append(PreparedSide(columns, stored["intercept"], Standardisation(*arrays) if arrays else None))
        return cls(tuple(sides))


def checked_values(name: str, values: Array) -> Array:
    """Return a checked copy, so that a later change to the user's array cannot make stored moments stale."""
    values = np.array(values, float, order="C")
    _require_moderate(name, values)
    return values


def _require_moderate(name: str, values: Array) -> None:
    """Refuse values that are not finite, or are so large that their moments could overflow."""
    largest = max(float(values.max()), -float(values.min()))
    if not largest <= _LARGEST:
        require_finite(name, values)
        raise ValueError(f"{name} holds a value of size {largest:.3g}, over the limit of {_LARGEST:g}: rescale it")


def _one_or_pair(vectors: list[Array]) -> UserCoefficients:
    return vectors[0] if len(vectors) == 1 else tuple(vectors)


def _as_table(given: TableLike) -> TableLike:
    """Take a vector as a single column. A series of text or times keeps its name."""
    table = as_pandas(given)
    if isinstance(table, pd.Series) and table.dtype.kind not in "biuf":
        return table.to_frame(0 if table.name is None else table.name)
    if isinstance(table, pd.DataFrame):
        return table
    array = np.asanyarray(table)
    return array[:, None] if array.ndim == 1 else array
