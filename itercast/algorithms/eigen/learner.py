"""The base classes of the online eigenvector learners."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, TypedDict, Unpack

import numpy as np

from itercast.algorithms.eigen.history import History
from itercast.algorithms.eigen.matrix_functions import SOLVERS, Solver, apply_densely
from itercast.algorithms.eigen.rewards import Reward, checked, frobenius_norm, times
from itercast.algorithms.eigen.scale import RewardScale
from itercast.support.checks import Array, checked_int, number, one_of
from itercast.support.seeds import Rng, as_seed

MOST_D = 10**7


class LearnerOptions(TypedDict, total=False):
    """The keyword arguments of `Learner`."""

    bound: float
    eta: float | None
    rng: Rng


class PerturbedOptions(LearnerOptions, total=False):
    """The keyword arguments of `Perturbed`."""

    fresh_noise: bool
    solver: str


class Learner(ABC):
    """An online learner of a top eigenvector. Call `play` for a unit vector, and then `update` with the reward.

    d: the dimension.
    horizon: the number of rounds. With it, MMWU's default keeps to its regret bound whatever the rewards are.
    bound: rewards must be symmetric with eigenvalues in [0, bound].
    eta: a fixed learning rate, for rewards as they are given. The default follows their size, as `RewardScale` says.
    """

    name: ClassVar[str]
    title: ClassVar[str]

    def __init__(
        self, d: int, horizon: int | None = None, *, bound: float = 1.0, eta: float | None = None, rng: Rng = None
    ) -> None:
        self.d = checked_int("d", d, 2, MOST_D)
        self.horizon = None if horizon is None else checked_int("horizon", horizon, 1)
        self.bound = number("bound", bound, 1e-100, 1e100)
        self._eta = None if eta is None else number("eta", eta, 0, 1e100)
        self.rng = np.random.default_rng(as_seed(rng))
        self.history = History(self.d)
        self.rounds = 0
        self._scale = RewardScale(self.d, self.horizon)
        self._mixture: Array | None = None

    @property
    def T(self) -> int:
        """The horizon, or without one the number of the current round."""
        return self.horizon or self.rounds + 1

    @property
    def eta(self) -> float:
        """The learning rate of the current round."""
        return self._default_rate(self._scale.eta) if self._eta is None else self._eta

    def play(self) -> Array:
        """Return this round's unit vector."""
        Z = self._mixture = self._mix()
        z = Z[self._pick(np.vecdot(Z, Z)) if len(Z) > 1 else 0]
        return z / math.sqrt(z.dot(z))  # type: ignore[no-any-return]

    def update(self, reward: Reward) -> None:
        """Take in a reward: a d×d array, a SciPy sparse matrix, or `Factor(F)` for FFᵀ. A bad one changes nothing."""
        self._absorb(checked(reward, self.d, self.bound))
        self.rounds += 1

    def expected_gain(self, reward: Reward) -> float:
        """Return ⟨A, P⟩ for a reward A, where P is the mixture that the last play was drawn from."""
        if self._mixture is None:
            raise ValueError("there is no gain before the first play")
        return float(np.vdot(times(reward, self._mixture), self._mixture) / np.vdot(self._mixture, self._mixture))

    @abstractmethod
    def _mix(self) -> Array:
        """Return the rows that a play is drawn from, each with a chance in proportion to its squared length."""

    def _pick(self, weights: Array) -> int:
        """Draw an index, with chances in proportion to the weights."""
        cumulative = weights.cumsum()
        return int(cumulative.searchsorted(self.rng.random() * cumulative[-1], "right"))

    def _absorb(self, reward: Reward) -> None:
        """Learn from a reward that has been checked."""
        self.history.add(reward)
        self._scale.add(min(frobenius_norm(reward) / self.bound, 1.0))

    def _default_rate(self, unit_rate: float) -> float:
        """Return this learner's default η, given that of MMWU for rewards with a bound of 1."""
        return unit_rate / self.bound


class Perturbed(Learner):
    """A learner that plays f(S) applied to Gaussian noise, for a function f of the sum S of past rewards.

    fresh_noise: draw it anew each round. Noise drawn once is safe only if the rewards ignore the plays.
    solver: "auto", or else "krylov" or "dense" to force one way.
    """

    columns: ClassVar[int] = 1

    def __init__(
        self,
        d: int,
        horizon: int | None = None,
        *,
        fresh_noise: bool = True,
        solver: str = "auto",
        **options: Unpack[LearnerOptions],
    ) -> None:
        super().__init__(d, horizon, **options)
        self.solver = Solver(self.history, one_of("solver", solver, SOLVERS))
        self.fresh_noise = fresh_noise
        self.noise = np.empty((self.d, 0))

    @abstractmethod
    def filter(self, distance: Array, noise_squared_norms: Array) -> Array:
        """Return f, up to a factor, at eigenvalues this far below the top, where the noise has this squared length."""

    def noise_squared_norms(self, multiplicity: Array, rng: np.random.Generator) -> Array:
        """Draw the noise's squared length in eigenspaces of these dimensions."""
        return rng.chisquare(self.columns * multiplicity)

    def _mix(self) -> Array:
        if self.fresh_noise or not self.noise.size:
            self.noise = self.rng.standard_normal((self.d, self.columns))
        Z = self.solver.apply(self.filter, self.noise.T)
        return self._mix_densely(self.history.dense()) if Z is None else Z

    def _mix_densely(self, S: Array) -> Array:
        """Return the same as `_mix`, from a dense S."""
        return apply_densely(self.filter, self.noise.T, S)
