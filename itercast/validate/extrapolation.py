"""Carry a gap that was measured at a few sizes on to d = ∞.

Each law is a + b/d^power, fitted at each step and for each quantity. The usual one is 1/d, for the logarithm of the
ratio or else for the gap itself. The others keep it from deciding what the data cannot.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from itercast.support.checks import Array
from itercast.validate.statistics import Estimates, where

_POWERS = 1, 1 / 2, 2, 2 / 3, 0.82, 0.58, 1.4  # in order of preference
_CHALLENGERS = 1 / 2, 2  # the laws that an agreement has to outdo
_SLOW_POWERS = 0.42, 0.36, 0.3  # met at thresholds. They can only excuse a theory, and only one that is exactly right
_MISFIT = 1e-3  # the level, over all cells together, at which a law is set aside


@dataclass(frozen=True)
class Limit:
    """Arrays are over (step, quantity)."""

    gap: Estimates  # under the first law that fits
    rivals: list[Estimates]  # under each other law, where that fits
    fits: Array  # whether any does
    lead: float  # in χ², of the chosen law over a challenger that would put the gap outside the margin


class _Law(NamedTuple):
    limit: Estimates
    fits: Array
    misfit: Array  # the square of its worst residual, in standard errors


def extrapolate(
    gaps: Estimates, sizes: Array, counts: Array, relative: Array, binding: Array, margin: float, power: float | None
) -> Limit:
    """`gaps` are over (size, step, quantity), from `counts` trials. Where they are `relative`, 1 + gap is a ratio.

    Only the `binding` cells have a say in `lead`. With a `power`, no other law is considered.
    """
    logs = (gaps + 1.0).log()
    logged = relative & np.isfinite(logs.value).all(axis=0)
    usual = _fit(where(logged, logs, gaps), sizes, counts, power or 1, margin)
    usual = usual._replace(limit=where(logged, usual.limit.exp() - 1.0, usual.limit))
    laws = {each: _fit(gaps, sizes, counts, each, margin) for each in ([power] if power else _POWERS)}
    chosen, _, misfit = usual
    for law in reversed([usual, *laws.values()]):
        chosen = where(law.fits, law.limit, chosen)
        misfit = np.where(law.fits, law.misfit, misfit)
    rivals = [where(law.fits, law.limit, chosen) for law in (usual, *laws.values())]
    fits = np.any([law.fits for law in (usual, *laws.values())], axis=0)
    leads = [np.inf]
    if power is None:
        for law in (laws[each] for each in _CHALLENGERS):
            contested = binding & law.fits & (np.abs(law.limit.value) - margin > law.limit.reach(0.025))
            leads += [(law.misfit - misfit)[column, i].mean() for i, column in enumerate(contested.T) if column.any()]
        for law in (_fit(gaps, sizes, counts, each, margin) for each in _SLOW_POWERS):
            rivals.append(where(law.fits, law.limit - -margin * np.sign(chosen.value), chosen))
    return Limit(chosen, rivals, np.array(fits), float(np.min(leads)))


def solution(sizes: Array, counts: Array, power: float) -> tuple[Array, Array]:
    """Weighted least squares: the weights on the sizes that give the limit, and a row for each size's residual."""
    root = np.sqrt(counts * sizes / sizes[0])  # a run's variance usually falls as 1/d
    design = np.column_stack([np.ones_like(sizes), (sizes[0] / sizes) ** power])
    solve = np.linalg.pinv(design * root[:, None]) * root
    return solve[0], np.eye(len(sizes)) - design @ solve


def _fit(gaps: Estimates, sizes: Array, counts: Array, power: float, margin: float) -> _Law:
    limit, rows = solution(sizes, counts, power)
    residuals = Estimates.stack([gaps.combine(row) for row in rows])
    size = np.abs(residuals.value)
    fits = (size <= residuals.reach(_MISFIT / (2 * size.size)) + margin / 50).all(axis=0)
    return _Law(gaps.combine(limit), np.asarray(fits), ((size / (residuals.error + 1e-9)) ** 2).max(axis=0))
