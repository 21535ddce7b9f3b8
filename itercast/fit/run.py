"""Take prox-linear steps on a user's rows."""

import math
from dataclasses import dataclass, field

import numpy as np

from itercast.algorithms import Batch, sensing
from itercast.algorithms.bilinear import Block
from itercast.algorithms.small_batches import ScaledRows
from itercast.fit.rows import copy_rows
from itercast.fit.units import Units
from itercast.fit.whitening import Whitening
from itercast.support.checks import Array


@dataclass
class ProxLinearRun:
    """The iterate of a fit by prox-linear steps, in the working units, and the run's history.

    The theory is for a signal of norm 1. With a signal of norm S, the theory's λ and σ are this run's divided by S.
    """

    units: Units
    mu: Array
    nu: Array
    m: int
    lams: list[Array] = field(default_factory=list)  # Each array holds the λ of some consecutive steps.
    losses: list[float] = field(default_factory=list)  # These are the held-out losses, one for each check.
    rows_may_hold_outlier: bool = False  # It turns true once the steps meet a very large value.

    @property
    def theta(self) -> Array:
        return np.concatenate([self.mu, self.nu])

    @property
    def signal(self) -> float:
        """The norm of the current estimate μνᵀ, kept away from zero."""
        return max(math.sqrt(self.mu @ self.mu) * math.sqrt(self.nu @ self.nu), 1e-3)

    @property
    def diverged(self) -> bool:
        """Whether the iterate is NaN, or far longer than any estimate for a y of unit size."""
        return not self.mu @ self.mu + self.nu @ self.nu < 1e12

    @property
    def unsearched_sides(self) -> tuple[int, ...]:
        """The sides that may still hide an outlier. The steps watch for one only in columns that are not mixed."""
        whitenings = enumerate((self.units.x, self.units.z))
        return tuple(side for side, whitening in whitenings if self.rows_may_hold_outlier or not whitening.only_scales)

    def rows_at_a_time(self, data: Batch) -> int:
        """Return how many rows to pass to `advance`, so that the copies made of them stay in cache."""
        sides = (self.units.x, data.X), (self.units.z, data.Z)
        copied = sum(X.shape[1] for whitening, X in sides if not _reads_in_place(whitening, X))
        return max(2**16 // (copied + 16), 256)

    def advance(self, data: Batch, rows: Array, lams: Array) -> None:
        """Take a step for each λ, on consecutive batches of these rows. The data is in the user's units."""
        x, z = _side(self.units.x, data.X, rows), _side(self.units.z, data.Z, rows)
        y = data.y[rows].astype(float, copy=False) / self.units.y
        stepped = sensing.steps(self.theta, x, z, y, lams, self.m)
        self.mu, self.nu = stepped.theta[: len(self.mu)], stepped.theta[len(self.mu) :]
        self.rows_may_hold_outlier |= stepped.rows_may_hold_outlier

    def check(self, held_out: Block) -> float:
        """Record and return the mean squared residual on the held-out rows."""
        residual = held_out.residual(self.mu[None], self.nu[None])
        self.losses.append(float(residual @ residual) / len(residual))
        return self.losses[-1]

    def balance(self) -> None:
        """Give μ and ν the same norm. The matrix stays as it is."""
        ratio = math.sqrt((np.linalg.norm(self.mu) + 1e-300) / (np.linalg.norm(self.nu) + 1e-300))
        self.mu, self.nu = self.mu / ratio, self.nu * ratio


def _reads_in_place(whitening: Whitening, X: Array) -> bool:
    """Return whether the compiled steps can read this array as it is, with no copy."""
    return whitening.only_scales and X.dtype == float and X.flags.c_contiguous


def _side(whitening: Whitening, X: Array, rows: Array) -> ScaledRows:
    """Return these rows of X in the form that the compiled steps take."""
    if _reads_in_place(whitening, X):
        return X, rows, whitening.scale
    return sensing.as_scaled_rows(
        copy_rows(X, rows) * whitening.scale if whitening.only_scales else copy_rows(X, rows) @ whitening.matrix
    )
