"""The prox-linear iteration on a user's rows."""

import math
from dataclasses import dataclass, field

import numpy as np

from itercast.algorithms import Batch, sensing
from itercast.algorithms.bilinear import Block
from itercast.algorithms.small_batches import Side
from itercast.fit.rows import picked
from itercast.fit.units import Units
from itercast.fit.whitening import Frame
from itercast.support.checks import Array


@dataclass
class Run:
    """The theory has a signal of norm 1. For one of norm S, its λ is this run's λ/S, and its σ is this run's σ/S."""

    units: Units
    mu: Array
    nu: Array
    m: int
    lams: list[Array] = field(default_factory=list)  # a stretch at a time
    losses: list[float] = field(default_factory=list)  # on the held-out rows, at each check
    may_hold_outlier: bool = False  # or else the steps have seen that no value so far is far out

    @property
    def theta(self) -> Array:
        return np.concatenate([self.mu, self.nu])

    @property
    def signal(self) -> float:
        return max(math.sqrt(self.mu @ self.mu) * math.sqrt(self.nu @ self.nu), 1e-3)

    @property
    def diverged(self) -> bool:
        """y has unit size, so no estimate is anywhere near this long. NaN counts."""
        return not self.mu @ self.mu + self.nu @ self.nu < 1e12

    @property
    def unsearched_sides(self) -> tuple[int, ...]:
        """Those that may hold a far value. The steps watch for one only in columns that they read as they are."""
        frames = enumerate((self.units.x, self.units.z))
        return tuple(side for side, frame in frames if self.may_hold_outlier or not frame.only_scales)

    def rows_at_a_time(self, data: Batch) -> int:
        """Few enough that the copies made of them stay in cache."""
        sides = (self.units.x, data.X), (self.units.z, data.Z)
        copied = sum(X.shape[1] for frame, X in sides if not _reads_in_place(frame, X))
        return max(2**16 // (copied + 16), 256)

    def advance(self, data: Batch, rows: Array, lams: Array) -> None:
        """Step through these rows of data that is in its own units."""
        x, z = _side(self.units.x, data.X, rows), _side(self.units.z, data.Z, rows)
        y = data.y[rows].astype(float, copy=False) / self.units.y
        stepped = sensing.steps(self.theta, x, z, y, lams, self.m)
        self.mu, self.nu = stepped.theta[: len(self.mu)], stepped.theta[len(self.mu) :]
        self.may_hold_outlier |= stepped.may_hold_outlier

    def check(self, held_out: Block) -> float:
        residual = held_out.residual(self.mu[None], self.nu[None])
        self.losses.append(float(residual @ residual) / len(residual))
        return self.losses[-1]

    def balance(self) -> None:
        """Give μ and ν the same norm. The matrix stays as it is."""
        ratio = math.sqrt((np.linalg.norm(self.mu) + 1e-300) / (np.linalg.norm(self.nu) + 1e-300))
        self.mu, self.nu = self.mu / ratio, self.nu * ratio


def _reads_in_place(frame: Frame, X: Array) -> bool:
    return frame.only_scales and X.dtype == float and X.flags.c_contiguous


def _side(frame: Frame, X: Array, rows: Array) -> Side:
    """These rows of X, as the steps take them."""
    if _reads_in_place(frame, X):
        return X, rows, frame.scale
    return sensing.as_side(picked(X, rows) * frame.scale if frame.only_scales else picked(X, rows) @ frame.matrix)
