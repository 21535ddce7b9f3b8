"""The prox-linear iteration on a user's data, in whitened coordinates with y of unit size."""

import math
from dataclasses import dataclass, field

import numpy as np

from itercast.algorithms import Batch, prox_linear
from itercast.fit.whitening import Frame
from itercast.model import Problem, ProxLinear, State
from itercast.model.checks import Array, number, whole
from itercast.predictions.steering import Steering


@dataclass(frozen=True)
class Choices:
    """What the user has fixed."""

    m: int | None
    lam: float | None
    sigma: float | None
    seed: int

    def __post_init__(self) -> None:
        if self.m is not None:
            object.__setattr__(self, "m", whole("m", self.m, 1))
        if self.lam is not None:
            number("lam", self.lam, 1e-9, 1e15)
        if self.sigma is not None:
            number("sigma", self.sigma, 0, 1e150)


@dataclass(frozen=True)
class Units:
    """From the data's own units to the run's."""

    x: Frame
    z: Frame
    y: float

    def apply(self, data: Batch) -> Batch:
        return Batch(self.x.apply(data.X), self.z.apply(data.Z), data.y / self.y)

    def rows_at_a_time(self, data: Batch) -> int:
        """Few enough that the copies made of them stay in cache."""
        copied = sum(X.shape[1] for frame, X in ((self.x, data.X), (self.z, data.Z)) if not frame.reads_in_place(X))
        return max(2**16 // (copied + 16), 256)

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
    tame: bool = True  # whether the steps have vouched that no value so far is far out

    @property
    def signal(self) -> float:
        return max(math.sqrt(self.mu @ self.mu) * math.sqrt(self.nu @ self.nu), 1e-3)

    @property
    def diverged(self) -> bool:
        """y has unit size, so no estimate is anywhere near this long. NaN counts."""
        return not self.mu @ self.mu + self.nu @ self.nu < 1e12

    def plan(self, problem: Problem, state: State, steps: int) -> Array:
        """The greedy schedule, in the theory's units. No proven bound holds λ up once m is above d."""
        least = ProxLinear.lowest_lam(problem, self.m, proven=self.m <= problem.d_max)
        return Steering(problem, ProxLinear(self.m, 1), state, steps, fewest_blocks=1).choose(least)[0]

    def advance(self, data: Batch, rows: Array, lams: Array) -> None:
        """Step through these rows of data that is in its own units."""
        x, z = self.units.x.side(data.X, rows), self.units.z.side(data.Z, rows)
        y = data.y[rows].astype(float, copy=False) / self.units.y
        self.mu, self.nu, tame = prox_linear.steps(self.mu, self.nu, x, z, y, lams, self.m)
        self.tame &= tame

    def residual(self, batch: Batch) -> Array:
        """Of rows in the run's units."""
        return batch.y - (batch.X @ self.mu) * (batch.Z @ self.nu)  # type: ignore[no-any-return]

    def raw_residual(self, data: Batch) -> Array:
        """In the run's units, of rows that are in their own."""
        x, z, size = self.units.x, self.units.z, self.units.y
        return data.y / size - (data.X @ x.restore(self.mu)) * (data.Z @ z.restore(self.nu))  # type: ignore[no-any-return]

    def check(self, held_out: Batch) -> float:
        residual = self.residual(held_out)
        self.checks.append((sum(map(len, self.lams)), float(residual @ residual) / len(residual)))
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
