"""Carry a gap that was measured at a few sizes on to d = ∞.

Each law is a + b/d^power, fitted at each step and for each quantity. The usual one is 1/d, for the logarithm of the
ratio or else for the gap itself. The others keep it from deciding what the data cannot.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from itercast.model.checks import Array
from itercast.validate.statistics import Estimates

_POWERS = 1, 1 / 2, 2, 2 / 3, 0.82, 0.58, 1.4  # in order of preference
_CHALLENGERS = 2, 3  # among the laws, the two that an agreement has to outdo: 1/√d and 1/d²
_MISFIT = 1e-3  # the level, over all cells together, at which a law is set aside


@dataclass(frozen=True)
class Limit:
    """Arrays are over (step, quantity)."""

    gap: Estimates  # under the first law that fits
    rivals: list[Estimates]  # under each other law, where that fits
    fits: Array  # whether any does
    lead: float  # in χ², of the chosen law over a challenger that would put the gap outside the margin


def extrapolate(gaps: Estimates, sizes: Array, sign: Array, margin: float) -> Limit:
    """`gaps` are relative, over (size, step, quantity). `sign` is the prediction's, or 0 where it is too faint."""
    logs = (gaps / sign + 1.0).log() / sign
    logs = _where(np.isfinite(logs.value).all(axis=0), logs, gaps)
    laws = [_fit(logs, sizes, 1, margin), *(_fit(gaps, sizes, power, margin) for power in _POWERS)]
    chosen, _, misfit = laws[0]
    for limit, fits, chi2 in reversed(laws):
        chosen, misfit = _where(fits, limit, chosen), np.where(fits, chi2, misfit)
    leads = [np.inf]
    for limit, fits, chi2 in (laws[i] for i in _CHALLENGERS):
        contested = fits & (np.abs(limit.value) - margin > limit.reach(0.025))
        leads += [(chi2 - misfit)[column, i].mean() for i, column in enumerate(contested.T) if column.any()]
    rivals = [_where(fits, limit, chosen) for limit, fits, _ in laws]
    return Limit(chosen, rivals, np.array(np.any([fits for _, fits, _ in laws], axis=0)), float(np.min(leads)))


def _fit(gaps: Estimates, sizes: Array, power: float, margin: float) -> tuple[Estimates, Any, Array]:
    """The intercept, whether the law fits, and the square of its worst residual in standard errors."""
    root = np.sqrt(sizes / sizes[0])  # a run's variance usually falls as 1/d, so this weights the sizes
    design = np.column_stack([np.ones_like(sizes), (sizes[0] / sizes) ** power])
    solve = np.linalg.pinv(design * root[:, None]) * root
    residuals = Estimates.stack([gaps.combine(row) for row in np.eye(len(sizes)) - design @ solve])
    size = np.abs(residuals.value)
    fits = (size <= residuals.reach(_MISFIT / (2 * size.size)) + margin / 50).all(axis=0)
    return gaps.combine(solve[0]), fits, ((size / (residuals.error + 1e-9)) ** 2).max(axis=0)


def _where(mask: Any, a: Estimates, b: Estimates) -> Estimates:
    return Estimates(np.where(mask, a.value, b.value), np.where(mask, a.error, b.error), np.where(mask, a.dof, b.dof))
