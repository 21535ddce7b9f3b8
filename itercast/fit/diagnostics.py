"""What the residuals say about a fit: its noise, its error, and the misfits, which are effects that it leaves out."""

from typing import NamedTuple

from scipy.special import chdtri

from itercast.support.checks import Array

LEVEL = 1e-3  # This is the significance level of each test.
SLOW_STEPS = "lam is too large for the steps to get away from their start"
MISFITS = {
    "offset": "y has an offset, which intercept=True (--intercept) fits",
    "main effects": "y has main effects, which main_effects=True (--main-effects) fits",
    "component": 'the signal has another component, which a higher rank, or rank="auto" (--rank auto), fits',
    "nonlinearity": "y is not linear in the fitted value, so consider a transform of y",
    "drift": "the signal drifts with the order of the rows, which forget= in a StreamingFit follows",
}


class Covariance(NamedTuple):
    """The covariance of the parameters θ. Each field has one direction in θ in each row."""

    root: Array  # The outer products of its rows sum to the covariance.
    unidentified: Array  # The output does not change in these directions.


class Diagnostics(NamedTuple):
    """The outcome of assessing a fit, in its working units. Errors are mean squares over the rows.

    variance: the variance of the noise.
    error_times_rows: the statistical error of the output, times the number of rows that the fit rests on.
    suboptimality: how far the loss is above that of least squares, or 0 if that is not significant.
    misfits: the mean square of each significant misfit, under its key in `MISFITS`.
    identified: the number of coefficients that the rows determine.
    outlier: a row that moves the fit by far more than its error.
    """

    variance: float
    error_times_rows: float
    suboptimality: float
    misfits: dict[str, float]
    identified: int
    covariance: Covariance | None = None
    outlier: int | None = None


def is_significant(statistic: float, freedom: float) -> bool:
    """Return whether a statistic is too large for a χ² with these degrees of freedom."""
    return freedom > 0 and bool(statistic > chdtri(freedom, LEVEL))


def suboptimality_from(newton_gain: float, error_times_rows: float, identified: int, share: float) -> float:
    """Return the part of a Newton step's gain gᵀH⁻¹g that chance does not explain, or 0 if it is not significant.

    The gain was measured on this `share` of the rows that were fitted.
    """
    chance = error_times_rows * (1 - share)
    return newton_gain - chance if is_significant(identified * newton_gain / (chance + 1e-300), identified) else 0.0
