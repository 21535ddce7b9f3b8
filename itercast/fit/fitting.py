"""The function `fit`, for rows that are all at hand."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from numpy.typing import ArrayLike

from itercast.algorithms import Batch
from itercast.data.encoding import Columns
from itercast.data.frames import TableLike
from itercast.fit.estimate import estimate
from itercast.fit.options import FitOptions
from itercast.fit.result import Fit, describe
from itercast.fit.rows import checked_batch
from itercast.support.seeds import Rng, as_seed

Names: TypeAlias = tuple[Sequence[str], Sequence[str]]


def fit(
    X: TableLike,
    Z: TableLike,
    y: ArrayLike,
    names: Names | None = None,
    *,
    intercept: bool = False,
    main_effects: bool = False,
    rank: int | Literal["auto"] = 1,
    ridge: float | Literal["auto"] = 0.0,
    m: int | None = None,
    lam: float | None = None,
    sigma: float | None = None,
    rng: Rng = None,
) -> Fit:
    """Fit y ≈ ⟨x, μ⟩⟨z, ν⟩ by least squares, estimate the fit's error, and test what the model leaves out.

    X, Z: N×d and N×d̃. A data frame's text columns are categories. Memory-mapped arrays are read in pieces.
    y: N numbers.
    names: of the columns of X and Z. Data frames bring their own.
    intercept: add a constant to each of the two factors, and an offset to y.
    main_effects: add a linear term in each column as well.
    rank: the number of products ⟨x, μₖ⟩⟨z, νₖ⟩ to sum, or "auto" to choose it on held-out rows.
    ridge: a penalty on ‖μ‖² + ‖ν‖², beside the mean squared residual, for standardised columns and y. Or "auto".
    m: the batch size of prox-linear steps, which are otherwise used only above 128 columns on a side.
    lam: a constant λ for those steps, for whitened rows and a signal of norm 1. No solver then finishes their work.
    sigma: the noise's standard deviation, in the units of y. The residuals are checked against it.
    rng: sets the order of the rows and the solver's starts.

    Returns a `Fit`.

    >>> import numpy as np
    >>> X, Z = np.random.default_rng(0).standard_normal((2, 500, 3))
    >>> print(f"{fit(X, Z, X[:, 0] * Z[:, 1], rng=0).held_out_r2:.3f}")
    1.000
    """
    options = FitOptions(intercept, main_effects, rank, ridge, m, lam, sigma, as_seed(rng))
    columns = columns_of(X, Z, names)
    return describe(estimate(encoded(columns, X, Z, y), columns, options), options)


def columns_of(X: TableLike, Z: TableLike, names: Names | None = None) -> tuple[Columns, Columns]:
    """Find the names, levels and times among the columns of X and of Z."""
    x_names, z_names = names or (None, None)
    return Columns.of("X", X, x_names), Columns.of("Z", Z, z_names)


def encoded(columns: tuple[Columns, Columns], X: TableLike, Z: TableLike, y: ArrayLike) -> Batch:
    """Return the rows as numbers. If X and Z are the same table, they stay one array."""
    left = columns[0].encode(X)
    same = X is Z and columns[0].labels == columns[1].labels
    return checked_batch(left, left if same else columns[1].encode(Z), y)
