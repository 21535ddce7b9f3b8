"""What the matrix-sensing methods share."""

from collections.abc import Iterator
from importlib import import_module
from typing import NamedTuple, Protocol, cast

import numpy as np

from itercast.model import Method
from itercast.model.checks import Array


class Batch(NamedTuple):
    """m samples: X is (…, m, d), Z is (…, m, d̃) and y is (…, m)."""

    X: Array
    Z: Array
    y: Array

    def part(self, rows: slice) -> "Batch":
        return Batch(self.X[rows], self.Z[rows], self.y[rows])


class Step(Protocol):
    """One step from (μ, ν), on as many fresh batches as it needs. Leading axes of the arrays are separate trials."""

    def __call__(self, mu: Array, nu: Array, batches: Iterator[Batch], lam: float) -> tuple[Array, Array]: ...


def step_of(method: Method) -> Step:
    return cast(Step, import_module(f"itercast.algorithms.{method.name}").step)


def times(matrix: Array, vector: Array) -> Array:
    """Mv, for each trial."""
    return (matrix @ vector[..., None])[..., 0]


def ridge_solve(gram: Array, target: Array, ridge: float) -> Array:
    """(gram + ridge·I)⁻¹ target, for each trial. It overwrites `gram`. A singular system gives NaN."""
    from scipy.linalg.lapack import dposv  # slow to import, and small batches do without it

    np.einsum("...ii->...i", gram)[...] += ridge
    out = np.empty_like(target)
    for trial in np.ndindex(target.shape[:-1]):
        _, solution, failed = dposv(gram[trial].T, target[trial], lower=True, overwrite_a=True)
        out[trial] = np.nan if failed else solution
    return out
