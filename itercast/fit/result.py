"""The answer to `fit`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from itercast.data.encoding import INTERCEPT, Columns
from itercast.fit.choices import Choices
from itercast.fit.coefficients import Coefficients
from itercast.fit.estimate import Estimate
from itercast.fit.findings import MISFITS
from itercast.fit.restoring import StandardErrors, coefficients_of, standard_errors_of
from itercast.fit.whitening import NARROW, Frame
from itercast.results import Panel, Result, Series
from itercast.support.checks import Array

_POINTS = 500


class _Later:
    """A value that is computed when it is first asked for. A pickle holds it only if it has been."""

    def __init__(self, compute: Callable[[], Any]) -> None:
        self._compute: Callable[[], Any] | None = compute
        self._value: Any = _Later

    @property
    def known(self) -> bool:
        return self._value is not _Later

    def __call__(self) -> Any:
        if not self.known:
            if self._compute is None:
                raise ValueError("a pickled fit does not hold its rows, so ask for this before you pickle it")
            self._value = self._compute()
            self._compute = None
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        return {"_compute": None, "_value": self._value}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Result):
    """Everything is in the data's own units. Only `matrix` is determined, not the scale or sign of μ and ν."""

    coefficients: Coefficients
    sigma: float
    signal: float  # the RMS of the fitted values, about y's mean if there is an intercept
    predicted_error: float | None  # the mean squared error of `predict` against noiseless y. None if rows are too few
    concerns: list[str]  # what the model leaves out, or why the error may be larger
    held_out_r2: float
    ridge: float
    rows: int
    passes: float  # rows read, over rows
    _linear_r2: _Later
    _standard_errors: _Later

    @property
    def rank(self) -> int:
        return int(self.coefficients.mu.shape[1])

    @property
    def mu(self) -> Array:
        """A vector at rank one, and otherwise a column for each component. An intercept comes last."""
        return self.coefficients.mu[:, 0] if self.rank == 1 else self.coefficients.mu

    @property
    def nu(self) -> Array:
        return self.coefficients.nu[:, 0] if self.rank == 1 else self.coefficients.nu

    @property
    def matrix(self) -> Array:
        """Σₖ μₖνₖᵀ: the coefficient of each product of a column of X and a column of Z."""
        return self.coefficients.mu @ self.coefficients.nu.T

    @property
    def offset(self) -> float | None:
        return self.coefficients.offset

    @property
    def main_x(self) -> Array | None:
        return self.coefficients.main_x

    @property
    def main_z(self) -> Array | None:
        return self.coefficients.main_z

    @cached_property
    def names(self) -> tuple[list[str], list[str]]:
        """Of the entries of `mu` and of `nu`."""
        ones = [] if self.offset is None else [INTERCEPT]
        return self.coefficients.x.labels + ones, self.coefficients.z.labels + ones

    @property
    def linear_r2(self) -> float:
        """The held-out R² of a linear regression on the same columns."""
        return float(self._linear_r2())

    @property
    def standard_errors(self) -> StandardErrors | None:
        """None if the rows are too few."""
        return self._standard_errors()  # type: ignore[no-any-return]

    def predict(self, X: ArrayLike, Z: ArrayLike) -> Array:
        """y for new rows. The columns of data frames are matched by name."""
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


def describe(estimate: Estimate, choices: Choices) -> Fit:
    """What is costly on wide rows is left until it is asked for."""
    model = estimate.model
    units = estimate.units
    findings = estimate.findings
    coefficients = coefficients_of(model, estimate.theta, units, estimate.columns)
    shown = estimate.sample.part(slice(0, None, 1 + len(estimate.sample.y) // 2000))
    shown = shown._replace(y=shown.y.astype(float))
    residual = shown.residual(*(factor.astype(shown.x.dtype) for factor in model.factors(estimate.theta)))
    signal = units.y * math.sqrt(np.mean((shown.y - residual) ** 2))
    noise = units.y * math.sqrt(findings.variance if findings else estimate.held_out_loss)
    error = None
    if findings:
        error = units.y**2 * (findings.error_sum / estimate.fitted + findings.gap + sum(findings.misfits.values()))

    def standard_errors() -> StandardErrors | None:
        covariance = estimate.covariance()
        return covariance and standard_errors_of(model, estimate.theta, units, covariance)

    linear_r2 = _Later(estimate.linear_r2)
    errors = _Later(standard_errors)
    if max(len(each.names) for each in estimate.columns) <= NARROW:
        linear_r2()
    if not findings or findings.covariance:
        errors()
    whitened = [not frame.only_scales for frame in (units.x, units.z)]
    fit = Fit(
        title="The fit",
        summary="",
        notes=_notes(estimate),
        table=coefficients.table(_as_coefficients(coefficients, errors)),
        figures=_panels(units.centre + units.y * shown.y, units.y * residual, shown.rows, coefficients, errors),
        settings=vars(choices) | {"rank": model.rank, "ridge": model.ridge, "m": estimate.m, "whitened": whitened},
        coefficients=coefficients,
        sigma=noise if choices.sigma is None else choices.sigma,
        signal=signal,
        predicted_error=error,
        concerns=_concerns(estimate, choices, signal, noise),
        held_out_r2=estimate.held_out_r2,
        ridge=model.ridge,
        rows=estimate.rows,
        passes=estimate.passes,
        _linear_r2=linear_r2,
        _standard_errors=errors,
    )
    return replace(fit, summary=_summary(fit, choices, linear_r2.known))


def _concerns(estimate: Estimate, choices: Choices, signal: float, noise: float) -> list[str]:
    findings = estimate.findings
    unit = estimate.units.y
    if findings is None:
        return [*estimate.concerns, "there are too few rows to estimate the error, so go by the held-out R²"]
    concerns = [*estimate.concerns, *(MISFITS[name] for name in findings.misfits)]
    by_chance = (2 + 12 / math.sqrt(max(findings.identified, 1))) * findings.error_sum / estimate.fitted
    if (signal / unit) ** 2 < by_chance:
        concerns.append("no signal stands out from the noise")
    if estimate.fitted < 5 * findings.identified:
        concerns.append("there are fewer than 5 rows for each coefficient, so the error is a rough one")
    if choices.sigma is not None and not 0.8 * noise - 1e-9 * unit <= choices.sigma <= 1.25 * noise + 1e-9 * unit:
        concerns.append(f"the residuals have σ = {noise:.3g}, not the {choices.sigma:g} that was given")
    return list(dict.fromkeys(concerns))


def _summary(fit: Fit, choices: Choices, has_linear_r2: bool) -> str:
    sentences = [f"From {fit.rows:,} rows: a signal of size {fit.signal:.3g}, in noise of σ = {fit.sigma:.3g}."]
    chosen = [f"a {name} of {getattr(fit, name):g}" for name in ("rank", "ridge") if getattr(choices, name) == "auto"]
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
    frames = estimate.units.x, estimate.units.z
    notes = [note for pair in zip(frames, estimate.columns, strict=True) if (note := _collinear_note(*pair))]
    if estimate.findings and estimate.held_out_loss > 2 * estimate.findings.variance + 1e-12:
        notes.append(
            "Held-out rows are predicted far worse than the fitted ones, as happens when some coefficients rest on a "
            'few rows. The predicted error is for the fitted rows. For new ones, try ridge="auto".'
        )
    return notes


def _collinear_note(frame: Frame, columns: Columns) -> str:
    idle = [label for label, undetermined in zip(columns.labels, frame.undetermined, strict=False) if undetermined]
    if not idle:
        return ""
    more = f" and {len(idle) - 12} more" if len(idle) > 12 else ""
    return (
        f"The columns {', '.join(idle[:12])}{more} of {columns.side} are zero or collinear, so the data cannot fix "
        "their coefficients. Those given are one choice among many that fit as well."
    )


def _as_coefficients(coefficients: Coefficients, later: _Later) -> Coefficients | None:
    """The standard errors in the shape of the coefficients, if they are at hand."""
    if not later.known or (errors := later()) is None:
        return None
    mu, nu = errors.mu.reshape(coefficients.mu.shape), errors.nu.reshape(coefficients.nu.shape)
    return replace(coefficients, mu=mu, nu=nu, offset=errors.offset, main_x=errors.main_x, main_z=errors.main_z)


def _panels(y: Array, residual: Array, rows: Array, coefficients: Coefficients, later: _Later) -> Sequence[Panel]:
    few = slice(0, None, 1 + len(y) // _POINTS)
    fitted = (y - residual)[few]
    ends = [fitted.min(), fitted.max()]
    errors = _as_coefficients(coefficients, later)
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
