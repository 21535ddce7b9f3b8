"""The result that `fit` returns, with its summary, its concerns and its figures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, Generic, TypeVar

import numpy as np

from itercast.data.encoding import INTERCEPT, Columns
from itercast.data.frames import TableLike
from itercast.fit.coefficients import Coefficients
from itercast.fit.diagnostics import MISFITS
from itercast.fit.estimate import Estimate
from itercast.fit.options import FitOptions
from itercast.fit.original_units import StandardErrors, coefficients_of, standard_errors_of
from itercast.fit.whitening import MOST_NARROW_COLUMNS, Whitening
from itercast.results import Panel, Result, Series
from itercast.support.checks import Array

_POINTS = 500  # A figure shows at most this many rows.

Value = TypeVar("Value")


class _Lazy(Generic[Value]):
    """A value that is computed when it is first asked for. A pickle holds it only if it has been."""

    def __init__(self, compute: Callable[[], Value]) -> None:
        self._compute: Callable[[], Value] | None = compute
        self.known = False

    def __call__(self) -> Value:
        if not self.known:
            if self._compute is None:
                raise ValueError("a pickled fit does not hold its rows, so ask for this before you pickle it")
            self._value = self._compute()
            self._compute = None
            self.known = True
        return self._value

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_compute": None}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Result):
    """A fitted bilinear model, in the data's own units. Only `matrix` is determined, not the scale or sign of μ and ν.

    sigma: the standard deviation of the noise.
    signal: the root mean square of the fitted values, about y's mean if there is an intercept.
    predicted_error: the mean squared error of `predict` against y without its noise, or None if the rows are too few.
    concerns: what the model leaves out, and why the error may be larger than predicted.
    held_out_r2: R² on rows that were left out of the fit.
    passes: how many times the rows were read.
    """

    coefficients: Coefficients
    sigma: float
    signal: float
    predicted_error: float | None
    concerns: list[str]
    held_out_r2: float
    ridge: float
    rows: int
    passes: float
    _linear_r2: _Lazy[float]
    _standard_errors: _Lazy[StandardErrors | None]

    @property
    def rank(self) -> int:
        """The number of components."""
        return int(self.coefficients.mu.shape[1])

    @property
    def mu(self) -> Array:
        """The coefficients of X: a vector at rank one, or else a column for each component. An intercept is last."""
        return self.coefficients.mu[:, 0] if self.rank == 1 else self.coefficients.mu

    @property
    def nu(self) -> Array:
        """The coefficients of Z, arranged as those in `mu` are."""
        return self.coefficients.nu[:, 0] if self.rank == 1 else self.coefficients.nu

    @property
    def matrix(self) -> Array:
        """The matrix Σₖ μₖνₖᵀ, which holds the coefficient of each product of a column of X and a column of Z."""
        return self.coefficients.mu @ self.coefficients.nu.T

    @property
    def offset(self) -> float | None:
        """The constant term, or None if the model has none."""
        return self.coefficients.offset

    @property
    def main_x(self) -> Array | None:
        """The linear effect of each column of X, or None without main effects."""
        return self.coefficients.main_x

    @property
    def main_z(self) -> Array | None:
        """The linear effect of each column of Z, or None if Z has no main effects of its own."""
        return self.coefficients.main_z

    @cached_property
    def names(self) -> tuple[list[str], list[str]]:
        """The labels of the entries of `mu`, and those of `nu`."""
        ones = [] if self.offset is None else [INTERCEPT]
        return self.coefficients.x.labels + ones, self.coefficients.z.labels + ones

    @property
    def linear_r2(self) -> float:
        """The held-out R² of a linear regression on the same columns."""
        return float(self._linear_r2())

    @property
    def standard_errors(self) -> StandardErrors | None:
        """The coefficients' standard errors, or None if the rows are too few."""
        return self._standard_errors()

    def predict(self, X: TableLike, Z: TableLike) -> Array:
        """Predict y for new rows. The columns of data frames are matched by name."""
        return self.coefficients.predict(X, Z)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the coefficients for `read_fit`: as a table, or with mu, nu and sigma if the name ends in .npz."""
        errors = _as_coefficients(self.coefficients, self._standard_errors)
        self.coefficients.save(path, errors, mu=self.mu, nu=self.nu, sigma=self.sigma)

    def headline(self) -> dict[str, Any]:
        return {
            "held-out R²": self.held_out_r2,
            "σ": self.sigma,
            "error": self.predicted_error,
            "concerns": len(self.concerns),
        }

    def details(self) -> dict[str, Any]:
        names = "mu", "nu", "offset", "main_x", "main_z", "rank", "ridge", "sigma", "signal", "predicted_error"
        more = "concerns", "held_out_r2", "rows", "passes"
        linear = self.linear_r2 if self._linear_r2.known else None
        return {name: getattr(self, name) for name in (*names, *more)} | {"linear_r2": linear}


def describe(estimate: Estimate, options: FitOptions) -> Fit:
    """Turn an estimate into the user's result. What is costly for wide rows is left until it is asked for."""
    model = estimate.model
    units = estimate.units
    diagnostics = estimate.diagnostics
    coefficients = coefficients_of(model, estimate.theta, units, estimate.columns)
    shown = estimate.sample.part(slice(0, None, 1 + len(estimate.sample.y) // 2000))
    shown = shown._replace(y=shown.y.astype(float))
    residual = shown.residual(*(factor.astype(shown.x.dtype) for factor in model.factors(estimate.theta)))
    signal = units.y * math.sqrt(np.mean((shown.y - residual) ** 2))
    noise = units.y * math.sqrt(diagnostics.variance if diagnostics else estimate.held_out_loss)
    error = None
    if diagnostics:
        error = units.y**2 * (
            diagnostics.error_times_rows / estimate.effective_rows
            + diagnostics.suboptimality
            + sum(diagnostics.misfits.values())
        )

    def standard_errors() -> StandardErrors | None:
        covariance = estimate.covariance()
        return covariance and standard_errors_of(model, estimate.theta, units, covariance)

    linear_r2 = _Lazy(estimate.linear_r2)
    errors = _Lazy(standard_errors)
    if max(len(each.names) for each in estimate.columns) <= MOST_NARROW_COLUMNS:
        linear_r2()
    if not diagnostics or diagnostics.covariance:
        errors()
    whitened = [not whitening.only_scales for whitening in (units.x, units.z)]
    fit = Fit(
        title="The fit",
        summary="",
        notes=_notes(estimate),
        table=coefficients.table(_as_coefficients(coefficients, errors)),
        figures=_panels(units.centre + units.y * shown.y, units.y * residual, shown.rows, coefficients, errors),
        settings=vars(options) | {"rank": model.rank, "ridge": model.ridge, "m": estimate.m, "whitened": whitened},
        coefficients=coefficients,
        sigma=noise if options.sigma is None else options.sigma,
        signal=signal,
        predicted_error=error,
        concerns=_concerns(estimate, options, signal, noise),
        held_out_r2=estimate.held_out_r2,
        ridge=model.ridge,
        rows=estimate.rows,
        passes=estimate.passes,
        _linear_r2=linear_r2,
        _standard_errors=errors,
    )
    return replace(fit, summary=_summary(fit, options, linear_r2.known))


def _concerns(estimate: Estimate, options: FitOptions, signal: float, noise: float) -> list[str]:
    """Return every reason to doubt the fit, as phrases that the summary joins."""
    diagnostics = estimate.diagnostics
    unit = estimate.units.y
    if diagnostics is None:
        return [*estimate.concerns, "there are too few rows to estimate the error, so go by the held-out R²"]
    concerns = [*estimate.concerns, *(MISFITS[name] for name in diagnostics.misfits)]
    by_chance = (
        (2 + 12 / math.sqrt(max(diagnostics.identified, 1))) * diagnostics.error_times_rows / estimate.effective_rows
    )
    if (signal / unit) ** 2 < by_chance:
        concerns.append("no signal stands out from the noise")
    if estimate.effective_rows < 5 * diagnostics.identified:
        concerns.append("there are fewer than 5 rows for each coefficient, so the error is a rough one")
    if options.sigma is not None and not 0.8 * noise - 1e-9 * unit <= options.sigma <= 1.25 * noise + 1e-9 * unit:
        concerns.append(f"the residuals have σ = {noise:.3g}, not the {options.sigma:g} that was given")
    return list(dict.fromkeys(concerns))


def _summary(fit: Fit, options: FitOptions, has_linear_r2: bool) -> str:
    """Return the sentences that printing a fit shows."""
    sentences = [f"From {fit.rows:,} rows: a signal of size {fit.signal:.3g}, in noise of σ = {fit.sigma:.3g}."]
    chosen = [f"a {name} of {getattr(fit, name):g}" for name in ("rank", "ridge") if getattr(options, name) == "auto"]
    if chosen:
        sentences.append(f"Held-out rows chose {' and '.join(chosen)}.")
    linear = f", against {fit.linear_r2:.3f} for a linear regression" if has_linear_r2 else ""
    sentences.append(f"The held-out R² is {fit.held_out_r2:.3f}{linear}.")
    if fit.predicted_error is not None:
        sentences.append(f"The predicted mean squared error is {fit.predicted_error:.3g}.")
    if fit.concerns:
        sentences.append(f"Take care: {'; '.join(fit.concerns)}.")
    return " ".join(sentences)


def _notes(estimate: Estimate) -> list[str]:
    """Return the notes on collinear columns and on held-out rows that are predicted poorly."""
    whitenings = estimate.units.x, estimate.units.z
    notes = [note for pair in zip(whitenings, estimate.columns, strict=True) if (note := _collinear_note(*pair))]
    if estimate.diagnostics and estimate.held_out_loss > 2 * estimate.diagnostics.variance + 1e-12:
        notes.append(
            "Held-out rows are predicted far worse than the fitted ones, as happens when some coefficients rest on a "
            'few rows. The predicted error is for the fitted rows. For new ones, try ridge="auto".'
        )
    return notes


def _collinear_note(whitening: Whitening, columns: Columns) -> str:
    """Return a note that names the zero or collinear columns of one side, or "" if there are none."""
    idle = [label for label, undetermined in zip(columns.labels, whitening.undetermined, strict=False) if undetermined]
    if not idle:
        return ""
    more = f" and {len(idle) - 12} more" if len(idle) > 12 else ""
    return (
        f"The columns {', '.join(idle[:12])}{more} of {columns.side} are zero or collinear, so the data cannot fix "
        "their coefficients. Those given are one choice among many that fit as well."
    )


def _as_coefficients(coefficients: Coefficients, lazy: _Lazy[StandardErrors | None]) -> Coefficients | None:
    """Return the standard errors in the shape of the coefficients, if they have been computed."""
    if not lazy.known or (errors := lazy()) is None:
        return None
    mu, nu = errors.mu.reshape(coefficients.mu.shape), errors.nu.reshape(coefficients.nu.shape)
    return replace(coefficients, mu=mu, nu=nu, offset=errors.offset, main_x=errors.main_x, main_z=errors.main_z)


def _panels(
    y: Array, residual: Array, rows: Array, coefficients: Coefficients, lazy: _Lazy[StandardErrors | None]
) -> Sequence[Panel]:
    """Return the figures: observed against fitted y, the residuals in order, and the first component."""
    few = slice(0, None, 1 + len(y) // _POINTS)
    fitted = (y - residual)[few]
    ends = [fitted.min(), fitted.max()]
    errors = _as_coefficients(coefficients, lazy)
    values = []
    for group, (label, name) in enumerate([("μ", "mu"), ("ν", "nu")]):
        vector = getattr(coefficients, name)[:, 0]
        reach = 1.96 * getattr(errors, name)[:, 0] if errors else np.nan
        place = np.arange(len(vector)) + 0.2 * group
        values.append(Series("points", label, place, vector, low=vector - reach, high=vector + reach, group=group))
    observed = [Series("points", "", fitted, y[few]), Series("guide", "", ends, ends, group=-1)]
    return [
        Panel("observed against fitted", "fitted y", "observed y", observed),
        Panel("residuals in order", "row", "residual", [Series("points", "", rows[few], residual[few])]),
        Panel(
            "coefficients" if coefficients.mu.shape[1] == 1 else "the strongest component", "column", "value", values
        ),
    ]
