"""The prox-linear iteration on a user's data, in whitened coordinates with y of unit size."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from itercast.algorithms import Batch, prox_linear
from itercast.fit.whitening import Frame
from itercast.model import Problem, State
from itercast.model.checks import Array


@dataclass(frozen=True)
class Units:
    """From the data's own units to the run's."""

    x: Frame
    z: Frame
    y: float

    def apply(self, data: Batch, rows: Array | None = None, buffers: Any = (None, None)) -> Batch:
        """Those rows of the data, by default all. `buffers` are two arrays that may be reused for the result."""
        picked = np.arange(len(data.y)) if rows is None else rows
        return Batch(
            self.x.apply(data.X, picked, buffers[0]),
            self.z.apply(data.Z, picked, buffers[1]),
            data.y[picked].astype(float) / self.y,
        )

    def problem(self, sigma: float) -> Problem:
        """The recursion counts noise in all but two directions of each side, which matters when there are few."""
        return Problem(self.x.width + 2, min(sigma, 1e3), self.z.width + 2)


@dataclass
class Run:
    """The theory has a signal of norm 1. For one of norm S, its λ is this run's λ/S, and its σ is this run's σ/S."""

    units: Units
    mu: Array
    nu: Array
    m: int
    lams: list[Array] = field(default_factory=list)  # those of the predicted curve, a stretch at a time
    checks: list[tuple[int, float]] = field(default_factory=list)  # steps done, and the held-out loss there

    @property
    def signal(self) -> float:
        return max(float(np.linalg.norm(self.mu) * np.linalg.norm(self.nu)), 1e-3)

    def advance(self, rows: Batch, lams: Array) -> None:
        self.mu, self.nu = prox_linear.steps(self.mu, self.nu, rows, lams, self.m)

    def residual(self, batch: Batch) -> Array:
        return batch.y - (batch.X @ self.mu.astype(batch.X.dtype)) * (batch.Z @ self.nu.astype(batch.Z.dtype))  # type: ignore[no-any-return]

    def check(self, held_out: Batch) -> float:
        self.checks.append((sum(map(len, self.lams)), float(np.mean(self.residual(held_out) ** 2))))
        return self.checks[-1][1]

    def balance(self) -> None:
        """Give μ and ν the same norm. The matrix stays as it is."""
        ratio = math.sqrt((np.linalg.norm(self.mu) + 1e-300) / (np.linalg.norm(self.nu) + 1e-300))
        self.mu, self.nu = self.mu / ratio, self.nu * ratio

    def state_of(self, mu: Array, nu: Array) -> State:
        """Where an earlier iterate stood, taking the present one for the truth."""
        coordinates = []
        for vector, truth in ((mu, self.mu), (nu, self.nu)):
            direction = truth / (np.linalg.norm(truth) + 1e-300)
            along = vector @ direction
            coordinates += [along, np.linalg.norm(vector - along * direction)]
        return State(*np.array(coordinates) / math.sqrt(self.signal))
