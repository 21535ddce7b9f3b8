"""Convert θ and its covariance to coefficients and standard errors in the data's own units."""

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from itercast.algorithms.bilinear import Model
from itercast.data.encoding import Columns
from itercast.fit.coefficients import Coefficients
from itercast.fit.diagnostics import Covariance
from itercast.fit.units import Units
from itercast.support.checks import Array


@dataclass(frozen=True, eq=False)
class StandardErrors:
    """The standard errors of the fit's fields of the same names. They are NaN where the data does not fix one."""

    matrix: Array
    mu: Array  # Above rank one it is all NaN, since only the matrix is identified.
    nu: Array
    offset: float | None
    main_x: Array | None
    main_z: Array | None


class _Terms(NamedTuple):
    """The model's terms in the data's units. Each has a first axis for the direction in θ that it comes from."""

    mu: Array  # Its axes are the direction, the component and the column.
    nu: Array
    offset: Array
    main_x: Array
    main_z: Array


def coefficients_of(model: Model, theta: Array, units: Units, columns: tuple[Columns, Columns]) -> Coefficients:
    """Return the coefficients at θ. Each μ has the sign that makes its most important entry positive."""
    mu, nu, offset, main_x, main_z = (part[0] for part in _in_original_units(model, units, theta[None]))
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
    """Return the standard errors by the delta method. Those of μ and ν keep the two factors equally large."""
    invariant = model.invariant_directions(theta)
    free = covariance.unidentified - covariance.unidentified @ invariant.T @ invariant
    # A coefficient is not identified if it moves with a direction that the output does not see.
    weight = 100 * np.linalg.norm(covariance.root) / (np.linalg.norm(covariance.unidentified) + 1e-300)
    at = _in_original_units(model, units, theta[None])
    variances, unfixed = (
        _variances(at, _in_original_units(model, units, rows)) for rows in (covariance.root, weight * free)
    )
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


def _in_original_units(model: Model, units: Units, directions: Array) -> _Terms:
    """Map directions in θ linearly to the data's units. A linear term's weight on the ones joins the offset."""
    whitenings = (units.x, units.z)
    linear = model.linear_terms
    U, V = (
        (whitening.matrix @ change.reshape(-1, whitening.width).T).T.reshape(*change.shape[:2], len(whitening.scale))
        for whitening, change in zip(whitenings, model.changes(directions), strict=True)
    )
    main_x, main_z = units.y * U[:, :linear].sum(axis=1), units.y * V[:, :linear].sum(axis=1)
    root = math.sqrt(units.y)
    offset = main_x[:, -1] + main_z[:, -1]
    return _Terms(root * U[:, linear:], root * V[:, linear:], offset, main_x[:, :-1], main_z[:, :-1])


def _variances(at: _Terms, changes: _Terms) -> list[Array]:
    """Return the variances of the matrix Σₖ μₖνₖᵀ, and then of each term, from independent changes to the terms."""
    mu, nu = at.mu[0], at.nu[0]
    matrix = np.zeros((mu.shape[1], nu.shape[1]))
    for j, k in product(range(len(mu)), repeat=2):
        matrix += np.outer(np.vecdot(changes.mu[:, j].T, changes.mu[:, k].T), nu[j] * nu[k])
        matrix += np.outer(mu[j] * mu[k], np.vecdot(changes.nu[:, j].T, changes.nu[:, k].T))
        matrix += 2 * np.outer(mu[k], nu[j]) * (changes.mu[:, j].T @ changes.nu[:, k])
    return [matrix, *((part**2).sum(axis=0) for part in changes)]
