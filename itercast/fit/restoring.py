"""From θ and its covariance to coefficients and standard errors in the data's own units."""

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from itercast.algorithms.bilinear import Model
from itercast.data.encoding import Columns
from itercast.fit.coefficients import Coefficients
from itercast.fit.findings import Covariance
from itercast.fit.units import Units
from itercast.support.checks import Array


@dataclass(frozen=True, eq=False)
class StandardErrors:
    """Shaped like the fit's fields of the same names. They are NaN where the data does not fix a coefficient."""

    matrix: Array
    mu: Array  # all NaN above rank one, where only the matrix is identified
    nu: Array
    offset: float | None
    main_x: Array | None
    main_z: Array | None


class _Restored(NamedTuple):
    """Each has a first axis for the direction in θ."""

    mu: Array  # (direction, component, column)
    nu: Array
    offset: Array
    main_x: Array
    main_z: Array


def coefficients_of(model: Model, theta: Array, units: Units, columns: tuple[Columns, Columns]) -> Coefficients:
    """Each μ's sign makes its largest entry positive, for columns scaled alike."""
    mu, nu, offset, main_x, main_z = (part[0] for part in _restored(model, units, theta[None]))
    largest = np.argmax(np.abs(mu / units.x.scale), axis=1)
    signs = np.copysign(1, mu[np.arange(model.rank), largest])
    return Coefficients(
        *columns,
        mu=mu.T * signs,
        nu=nu.T * signs,
        offset=float(offset) + units.centre if model.offset else None,
        main_x=main_x if model.main_effects[0] else None,
        main_z=main_z if model.main_effects[1] else None,
    )


def standard_errors_of(model: Model, theta: Array, units: Units, covariance: Covariance) -> StandardErrors:
    """Those of μ and ν hold the two to the same RMS, as `model.balanced` does."""
    invariant = model.invariant_directions(theta)
    free = covariance.unidentified - covariance.unidentified @ invariant.T @ invariant
    # A coefficient is not identified if it moves with a direction that the output does not see.
    weight = 100 * np.linalg.norm(covariance.root) / (np.linalg.norm(covariance.unidentified) + 1e-300)
    at = _restored(model, units, theta[None])
    variances, unfixed = (_variances(at, _restored(model, units, rows)) for rows in (covariance.root, weight * free))
    matrix, mu, nu, offset, main_x, main_z = (
        np.where(other > variance, np.nan, np.sqrt(variance.clip(0)))
        for variance, other in zip(variances, unfixed, strict=True)
    )
    x, z = units.x.undetermined, units.z.undetermined
    matrix[x] = matrix[:, z] = mu[:, x] = nu[:, z] = np.nan
    if model.rank > 1:
        mu[:] = nu[:] = np.nan
    return StandardErrors(
        matrix,
        mu[0] if model.rank == 1 else mu.T,
        nu[0] if model.rank == 1 else nu.T,
        offset=float(offset) if model.offset else None,
        main_x=np.where(x[:-1], np.nan, main_x) if model.main_effects[0] else None,
        main_z=np.where(z[:-1], np.nan, main_z) if model.main_effects[1] else None,
    )


def _restored(model: Model, units: Units, directions: Array) -> _Restored:
    """It is linear. A linear term's weight on the column of ones joins the offset."""
    frames = (units.x, units.z)
    linear = model.linear_terms
    U, V = (
        (frame.matrix @ change.reshape(-1, frame.width).T).T.reshape(*change.shape[:2], len(frame.scale))
        for frame, change in zip(frames, model.changes(directions), strict=True)
    )
    main_x, main_z = units.y * U[:, :linear].sum(axis=1), units.y * V[:, :linear].sum(axis=1)
    root = math.sqrt(units.y)
    offset = main_x[:, -1] + main_z[:, -1]
    return _Restored(root * U[:, linear:], root * V[:, linear:], offset, main_x[:, :-1], main_z[:, :-1])


def _variances(at: _Restored, changes: _Restored) -> list[Array]:
    """Of the matrix Σₖ μₖνₖᵀ, and then of each field."""
    mu, nu = at.mu[0], at.nu[0]
    matrix = np.zeros((mu.shape[1], nu.shape[1]))
    for j, k in product(range(len(mu)), repeat=2):
        matrix += np.outer(np.vecdot(changes.mu[:, j].T, changes.mu[:, k].T), nu[j] * nu[k])
        matrix += np.outer(mu[j] * mu[k], np.vecdot(changes.nu[:, j].T, changes.nu[:, k].T))
        matrix += 2 * np.outer(mu[k], nu[j]) * (changes.mu[:, j].T @ changes.nu[:, k])
    return [matrix, *((part**2).sum(axis=0) for part in changes)]
