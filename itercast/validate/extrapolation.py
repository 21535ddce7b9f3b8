"""Extrapolate a gap between runs and theory, measured at a few sizes, to d = ∞.

A law a + b/d^exponent is fitted at each step and for each quantity. The preferred one is 1/d, for the logarithm of
mean/theory or else for the gap itself. Other exponents are fitted beside it, so that the choice of a law never decides
what the data cannot.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from itercast.support.checks import Array
from itercast.validate.statistics import Estimates, where

_EXPONENTS = 1, 1 / 2, 2, 2 / 3, 0.82, 0.58, 1.4  # They are in order of preference.
_CHALLENGERS = 1 / 2, 2  # For an agreement, the chosen law must fit better than these.
_SLOW_EXPONENTS = 0.42, 0.36, 0.3  # These occur at thresholds. They excuse a theory only if they lead to a gap of 0.
_MISFIT_LEVEL = 1e-3  # A law is rejected at this significance level, over all points together.


@dataclass(frozen=True)
class Gaps:
    """The relative gaps between the runs' mean and the theory, over (size, point, quantity)."""

    estimates: Estimates
    sizes: Array
    counts: Array  # This is the number of trials at each size.
    margin: float


@dataclass(frozen=True)
class Limit:
    """The gap at d = ∞, over (point, quantity)."""

    gap: Estimates  # This is the limit under the first law that fits.
    alternatives: list[Estimates]  # These are the limits under each other law, wherever that fits.
    fits: Array  # This says where any law fits.
    advantage: float  # The chosen law's χ² is this much lower than that of a challenger that would disagree.


class _Fit(NamedTuple):
    """One law, fitted at each point and for each quantity."""

    limit: Estimates
    fits: Array
    chi_square: Array  # This is the square of the worst residual, in standard errors.


def extrapolate(gaps: Gaps, is_relative: Array, exponent: float | None) -> Limit:
    """Return the limit of the gaps. Where they are relative, 1 + gap is a ratio. An `exponent` rules out all others."""
    logs = (gaps.estimates + 1.0).log()
    on_log_scale = is_relative & np.isfinite(logs.value).all(axis=0)
    of_logs = _fit(gaps, exponent or 1, where(on_log_scale, logs, gaps.estimates))
    of_logs = of_logs._replace(limit=where(on_log_scale, of_logs.limit.exp() - 1.0, of_logs.limit))
    by_exponent = {each: _fit(gaps, each) for each in ([exponent] if exponent else _EXPONENTS)}
    # A stated exponent is that of the gap itself, so the logarithm then comes second.
    laws = [*by_exponent.values(), of_logs] if exponent else [of_logs, *by_exponent.values()]
    chosen, _, chi_square = laws[0]
    for law in reversed(laws):
        chosen = where(law.fits, law.limit, chosen)
        chi_square = np.where(law.fits, law.chi_square, chi_square)
    alternatives = [where(law.fits, law.limit, chosen) for law in laws]
    advantages = [np.inf]
    if exponent is None:
        for law in (by_exponent[each] for each in _CHALLENGERS):
            contested = law.fits & (np.abs(law.limit.value) - gaps.margin > law.limit.half_width(0.025))
            excess = law.chi_square - chi_square
            advantages += [excess[points, i].mean() for i, points in enumerate(contested.T) if points.any()]
        for law in (_fit(gaps, each) for each in _SLOW_EXPONENTS):
            alternatives.append(where(law.fits, law.limit + gaps.margin * np.sign(chosen.value), chosen))
    fits = np.any([law.fits for law in laws], axis=0)
    return Limit(chosen, alternatives, np.asarray(fits), float(np.min(advantages)))


def exponent_that_agrees(gaps: Gaps, points: Array) -> float | None:
    """Return an exponent below 1 whose law fits the gaps at these points and takes them into the margin, if any does.

    Of several, it is the one whose limits lie nearest to 0. A gap that is not clearly shrinking has none.
    """
    first, last = gaps.estimates[0], gaps.estimates[-1]
    is_shrinking = np.abs(first.value) - np.abs(last.value) > 2 * (first - last).error
    if not points.any() or is_shrinking[points].mean() < 0.5:
        return None
    distances = {}
    for exponent in np.arange(5, 100) / 100:
        limit, fits, _ = _fit(gaps, exponent)
        if (fits & (np.abs(limit.value) < gaps.margin + 3 * limit.error))[points].all():
            distances[float(exponent)] = np.mean(limit.value[points] ** 2)
    return min(distances, key=distances.__getitem__, default=None)


def least_squares_weights(sizes: Array, counts: Array, exponent: float) -> tuple[Array, Array]:
    """Return the weights on the sizes' gaps that give the fitted limit, and the rows that give each size's residual."""
    root_precision = np.sqrt(counts * sizes / sizes[0])  # A run's variance usually falls as 1/d.
    design = np.column_stack([np.ones_like(sizes), (sizes[0] / sizes) ** exponent])
    solver = np.linalg.pinv(design * root_precision[:, None]) * root_precision
    return solver[0], np.eye(len(sizes)) - design @ solver


def _fit(gaps: Gaps, exponent: float, values: Estimates | None = None) -> _Fit:
    """Fit a + b/d^exponent to the gaps, or to other `values` at the same sizes."""
    values = values or gaps.estimates
    for_limit, for_residuals = least_squares_weights(gaps.sizes, gaps.counts, exponent)
    residuals = Estimates.stack([values.weighted_sum(row) for row in for_residuals])
    misfit = np.abs(residuals.value)
    tolerance = residuals.half_width(_MISFIT_LEVEL / (2 * misfit.size)) + gaps.margin / 50
    chi_square = ((misfit / (residuals.error + 1e-9)) ** 2).max(axis=0)
    return _Fit(values.weighted_sum(for_limit), np.asarray((misfit <= tolerance).all(axis=0)), chi_square)
