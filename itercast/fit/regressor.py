"""A scikit-learn estimator that wraps `fit` and `StreamingFit`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from itercast.data.frames import TableLike, as_pandas
from itercast.data.reading import Rows
from itercast.fit.fitting import columns_of
from itercast.fit.options import FitOptions
from itercast.fit.result import Fit
from itercast.fit.stream import StreamingFit
from itercast.support.checks import Array, checked_int

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.exceptions import NotFittedError
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError("BilinearRegressor needs scikit-learn 1.6 or later: install itercast's sklearn extra") from error


class BilinearRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn regressor for y ≈ ⟨x, μ⟩⟨z, ν⟩, where x and z are two sets of one table's columns.

    x, z: the columns of each side, by name or by position. By default every column is on both.
    intercept, main_effects, rank: as for `fit`. Here there is an intercept by default.
    ridge: as for `fit`. By default there is none, unless the rows given to `fit` are too few to do without.
    forget: as for `StreamingFit`.
    random_state: a seed or a `numpy.random.RandomState`.

    Once fitted it has `result_`, the `Fit`, with its coefficients, its error and its concerns.
    """

    def __init__(
        self,
        x: Sequence[str | int] | None = None,
        z: Sequence[str | int] | None = None,
        *,
        intercept: bool = True,
        main_effects: bool = False,
        rank: int | Literal["auto"] = 1,
        ridge: float | Literal["auto"] | None = None,
        forget: float = 0.0,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.x = x
        self.z = z
        self.intercept = intercept
        self.main_effects = main_effects
        self.rank = rank
        self.ridge = ridge
        self.forget = forget
        self.random_state = random_state

    def fit(self, X: TableLike, y: ArrayLike) -> Self:
        """Fit afresh to these rows. `partial_fit` can go on from here."""
        with self._unfitted_on_failure():
            self._start(X, _target(y, fewest=2), is_complete=True)
            self.stream_.result()
        return self

    def partial_fit(self, X: TableLike, y: ArrayLike) -> Self:
        """Take in more rows, with the parameters that the first rows were given under."""
        if hasattr(self, "stream_"):
            self.stream_.update(*self._sides(self._checked(X, reset=False)), _target(y))
        else:
            with self._unfitted_on_failure():
                self._start(X, _target(y), is_complete=False)
        return self

    def predict(self, X: TableLike) -> Array:
        """Predict y for these rows."""
        check_is_fitted(self, "stream_")
        return self.stream_.predict(*self._sides(self._checked(X, reset=False)))

    @property
    def result_(self) -> Fit:
        """Return the fit so far. While the rows are too few for one, the attribute does not exist."""
        check_is_fitted(self, "stream_")
        try:
            return self.stream_.result()
        except ValueError as error:
            raise NotFittedError(str(error)) from None

    @contextmanager
    def _unfitted_on_failure(self) -> Iterator[None]:
        """If the block fails, remove the attributes by which scikit-learn would take the estimator for fitted."""
        try:
            yield
        except BaseException:
            for name in "stream_", "n_features_in_", "feature_names_in_":
                with suppress(AttributeError):
                    delattr(self, name)
            raise

    def _start(self, X: TableLike, y: Array, is_complete: bool) -> None:
        """Open a stream with these rows. If they are all that there are, too few of them get a ridge by default."""
        table = self._checked(X, reset=True)
        self._positions = self._find(table, "x", self.x), self._find(table, "z", self.z)
        left, right = self._sides(table)
        ridge = self.ridge or 0.0
        if self.ridge is None and is_complete:
            width = sum(len(columns.names) for columns in columns_of(left, right))
            needed = FitOptions(self.intercept, self.main_effects, self.rank).fewest_rows(width)
            ridge = "auto" if len(left) < needed else 0.0
        seed = self.random_state
        stream = StreamingFit(
            intercept=self.intercept,
            main_effects=self.main_effects,
            rank=self.rank,
            ridge=ridge,
            forget=self.forget,
            rng=int(seed) if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31),
        )
        stream.update(left, right, y)
        self.stream_ = stream

    def _checked(self, X: TableLike, reset: bool) -> Rows:
        """Return X as a data frame or an array, after scikit-learn has recorded or compared its columns."""
        given = as_pandas(X)
        table = given if isinstance(given, pd.DataFrame) else check_array(given, estimator=self)
        validate_data(self, given, reset=reset, skip_check_array=True)
        return table

    def _sides(self, table: Rows) -> tuple[Rows, Rows]:
        """Return the columns that were chosen for each side when fitting began."""
        indexer = table.iloc if isinstance(table, pd.DataFrame) else table
        left, right = (table if positions is None else indexer[:, positions] for positions in self._positions)
        return left, right

    def _find(self, table: Rows, side: str, wanted: Sequence[str | int] | slice | int | None) -> list[int] | None:
        """Return the positions of the columns that are wanted for one side, or None for all of them."""
        if wanted is None:
            return None
        names = [*getattr(self, "feature_names_in_", [])]
        if isinstance(wanted, slice):
            wanted = range(table.shape[1])[wanted]
        positions = []
        for column in [wanted] if isinstance(wanted, str | int) else wanted:
            if isinstance(column, str) and column not in names:
                raise ValueError(f"{side} asks for the column {column!r}, but the table has {names[:12] or 'no names'}")
            width = table.shape[1]
            positions.append(names.index(column) if column in names else checked_int(side, column, -width, width - 1))
        return positions


def _target(y: ArrayLike | None, fewest: int = 1) -> Array:
    """Return y as a vector of at least `fewest` numbers, with the errors that scikit-learn expects."""
    if y is None:
        raise ValueError("BilinearRegressor requires y to be passed, but the target y is None")
    y = check_array(y, ensure_2d=False, ensure_min_samples=fewest, input_name="y")
    return column_or_1d(y, warn=True)  # type: ignore[no-any-return]
