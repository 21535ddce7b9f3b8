"""A bilinear model's coefficients, in the data's own units. They predict new rows, and they are what a fit saves."""

import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from itercast.data.arrays import require_finite
from itercast.data.encoding import INTERCEPT, CoefficientRow, Columns
from itercast.data.frames import TableLike, as_rows
from itercast.data.places import TABLES, format_of
from itercast.data.writing import replacing, write_csv
from itercast.support.checks import Array


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The model y ≈ offset + ⟨x, main_x⟩ + ⟨z, main_z⟩ + Σₖ ⟨x, μₖ⟩⟨z, νₖ⟩.

    `mu` and `nu` have a column for each component. With an offset, they have a last row for a constant 1.
    """

    x: Columns
    z: Columns
    mu: Array
    nu: Array
    offset: float | None = None
    main_x: Array | None = None
    main_z: Array | None = None

    @property
    def sides(self) -> list[Columns]:
        return [self.x, self.z]

    def predict(self, X: TableLike, Z: TableLike) -> Array:
        """Predict y for new rows. The columns of data frames are matched by name."""
        left, right = self.x.encode(as_rows(X)), self.z.encode(as_rows(Z))
        d, dt = len(self.x.names), len(self.z.names)
        if (left.shape[1], right.shape[1], len(left)) != (d, dt, len(right)):
            raise ValueError(f"X and Z must be N×{d} and N×{dt}, got {left.shape} and {right.shape}")
        with np.errstate(invalid="ignore"):
            y = self.output(left, right)
        if not np.isfinite(y).all():  # A value that is not finite spreads, so the rows are searched only now.
            require_finite("X", left)
            require_finite("Z", right)
        return y

    def prediction_table(self, X: TableLike, Z: TableLike) -> pd.DataFrame:
        """Return the predictions as a table with one column."""
        return pd.DataFrame({"predicted": self.predict(X, Z)})

    def output(self, X: Array, Z: Array) -> Array:
        """Predict y for rows that are already encoded as numbers, with their columns in the fit's order."""
        P, Q = X @ self.mu[: X.shape[1]], Z @ self.nu[: Z.shape[1]]
        if self.offset is None:
            return np.asarray(np.einsum("nk,nk->n", P, Q))
        y: Array = np.einsum("nk,nk->n", P + self.mu[-1], Q + self.nu[-1]) + self.offset
        for rows, effects in ((X, self.main_x), (Z, self.main_z)):
            if effects is not None:
                y += rows @ effects
        return y

    def table(self, errors: "Coefficients | None" = None) -> list[CoefficientRow]:
        """Return a row for each coefficient, with its standard error if `errors` holds those."""
        optional = {"level": self.x.categories or self.z.categories, "unit": self.x.times or self.z.times}
        table = [{name: cell for name, cell in row.items() if optional.get(name, True)} for row in self._rows()]
        for row, other in zip(table, errors._rows() if errors else [], strict=False):
            error = float(other["coefficient"] or 0)
            row["standard error"] = None if math.isnan(error) else error
        return table

    def save(self, path: str | PathLike[str], errors: "Coefficients | None" = None, **arrays: ArrayLike) -> None:
        """Write the table as CSV, or write a .npz file that holds the table's columns and these further arrays."""
        if format_of(Path(path), [*TABLES, ".npz"]) != ".npz":
            write_csv(pd.DataFrame(self.table(errors)), Path(path))
            return
        rows = self._rows()
        columns = {name: np.array(["" if row[name] is None else row[name] for row in rows]) for name in rows[0]}
        with replacing(Path(path)) as draft, draft.open("wb") as file:
            np.savez(file, **columns, **arrays)  # type: ignore[arg-type]

    def _rows(self) -> list[CoefficientRow]:
        """Return the vector, the column, the level, the unit and the value of each coefficient."""
        rank = self.mu.shape[1]
        vectors: list[tuple[str, Columns, Array | None]] = []
        for k in range(rank):
            number = str(k + 1) if rank > 1 else ""
            vectors += [(f"mu{number}", self.x, self.mu[:, k]), (f"nu{number}", self.z, self.nu[:, k])]
        vectors += [("main_x", self.x, self.main_x), ("main_z", self.z, self.main_z)]
        if self.offset is not None:
            vectors.append(("offset", Columns("", [], []), np.array([self.offset])))
        return [
            {"vector": vector, "column": name, "level": level, "unit": side.unit_of(name), "coefficient": value}
            for vector, side, values in vectors
            if values is not None
            for name, level, value in zip([*side.names, INTERCEPT], [*side.levels, None], values.tolist(), strict=False)
        ]
