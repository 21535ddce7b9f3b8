"""What the residuals say about a fit."""

from typing import NamedTuple

from scipy.special import chdtri

from itercast.support.checks import Array

LEVEL = 1e-3  # of each test
SLOW_STEPS = "lam is too large for the steps to get away from their start"
MISFITS = {
    "offset": "y has an offset, which intercept=True (--intercept) fits",
    "main effects": "y has main effects, which main_effects=True (--main-effects) fits",
    "component": 'the signal has another component, which a higher rank, or rank="auto" (--rank auto), fits',
    "bend": "y is not linear in the fitted value, so consider a transform of y",
    "drift": "the signal drifts with the order of the rows, which forget= in a StreamingFit follows",
}


class Covariance(NamedTuple):
    """Of θ. Both have a row for each direction."""

    root: Array  # the outer products of its rows sum to the covariance
    unidentified: Array  # the directions in which the output does not change


class Findings(NamedTuple):
    """In the fit's own units. Errors are mean squares over the rows."""

    variance: float  # of the noise
    error_sum: float  # the sandwich's error, times the number of rows that the fit rests on
    gap: float  # from least squares, where that stands out
    misfits: dict[str, float]  # by the keys of MISFITS
    identified: int  # the number of coefficients that the rows determine
    covariance: Covariance | None = None
    outlier: int | None = None  # a row that moves the fit by far more than its error


def stands_out(statistic: float, freedom: float) -> bool:
    """Whether it is too large for a χ² with these degrees of freedom."""
    return freedom > 0 and bool(statistic > chdtri(freedom, LEVEL))


def gap_from(slope: float, error_sum: float, identified: int, share: float) -> float:
    """The part of gᵀH⁻¹g that chance does not explain, on rows that are this share of those that were fitted."""
    chance = error_sum * (1 - share)
    return slope - chance if stands_out(identified * slope / (chance + 1e-300), identified) else 0.0
