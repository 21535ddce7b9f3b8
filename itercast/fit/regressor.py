"""`fit` and `StreamingFit` as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from itercast.fit.choices import Choices
from itercast.fit.result import Fit
from itercast.fit.stream import StreamingFit
from itercast.fit.whole import columns_of
from itercast.support.checks import Array, whole

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError("BilinearRegressor needs scikit-learn 1.6 or later: install itercast's sklearn extra") from error


class BilinearRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """y ≈ ⟨x, μ⟩⟨z, ν⟩, where x and z are two sets of one table's columns.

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
        random_state: Any = 0,
    ) -> None:
        self.x = x
        self.z = z
        self.intercept = intercept
        self.main_effects = main_effects
        self.rank = rank
        self.ridge = ridge
        self.forget = forget
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Start afresh from these rows. `partial_fit` can go on from here."""
        self._start(X, _target(y, fewest=2), complete=True)
        self.stream_.result()
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Take in more rows."""
        if hasattr(self, "stream_"):
            self.stream_.update(*self._sides(X, reset=False), _target(y))
        else:
            self._start(X, _target(y), complete=False)
        return self

    def predict(self, X: ArrayLike) -> Array:
        """y for these rows."""
        check_is_fitted(self, "stream_")
        return self.stream_.predict(*self._sides(X, reset=False))

    @property
    def result_(self) -> Fit:
        check_is_fitted(self, "stream_")
        return self.stream_.result()

    def _start(self, X: ArrayLike, y: ArrayLike, complete: bool) -> None:
        left, right = self._sides(X, reset=True)
        ridge = self.ridge or 0.0
        if self.ridge is None and complete:
            width = sum(len(columns.names) for columns in columns_of(left, right))
            needed = Choices(self.intercept, self.main_effects, self.rank).fewest_rows(width)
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

    def _sides(self, X: Any, reset: bool) -> tuple[Any, Any]:
        table = X if isinstance(X, pd.DataFrame) else check_array(X, estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        left = self._side(table, "x", self.x)
        return left, left if self.x is None and self.z is None else self._side(table, "z", self.z)

    def _side(self, table: Any, side: str, wanted: Any) -> Any:
        if wanted is None:
            return table
        names = [*getattr(self, "feature_names_in_", [])]
        if isinstance(wanted, slice):
            wanted = range(table.shape[1])[wanted]
        positions = []
        for column in [wanted] if isinstance(wanted, str | int) else wanted:
            if isinstance(column, str) and column not in names:
                raise ValueError(f"{side} asks for the column {column!r}, but the table has {names[:12] or 'no names'}")
            width = table.shape[1]
            positions.append(names.index(column) if column in names else whole(side, column, -width, width - 1))
        return table.iloc[:, positions] if isinstance(table, pd.DataFrame) else table[:, positions]


def _target(y: Any, fewest: int = 1) -> Array:
    if y is None:
        raise ValueError("BilinearRegressor requires y to be passed, but the target y is None")
    y = check_array(y, ensure_2d=False, ensure_min_samples=fewest, input_name="y")
    return column_or_1d(y, warn=True)  # type: ignore[no-any-return]
