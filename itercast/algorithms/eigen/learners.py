"""The six learners. S is the sum of the past rewards, with top eigenvalue λ₁, and η★ = √(8 ln d / T).

In the defaults, T counts a round by the squared size of its reward, as `RewardScale` says.
"""

import math
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from itercast.algorithms.eigen.learner import Learner, LearnerOptions, Perturbed, PerturbedOptions
from itercast.algorithms.eigen.resolvent import resolvent_power
from itercast.algorithms.eigen.rewards import Factor, Reward, times
from itercast.algorithms.eigen.spectra import Spectrum, top_eigenpair
from itercast.compiled import kernel
from itercast.compiled.loops import norm, scale
from itercast.data.arrays import real_array
from itercast.support.checks import Array, checked_int, number
from itercast.support.seeds import Rng

__all__ = ["FTCL", "FTPL", "LEARNERS", "MMWU", "Factor", "FollowTheLeader", "Learner", "Oja", "Sketch"]

MOST_EXACT_D = 10_000


class FollowTheLeader(Learner):
    """The learner that plays the top eigenvector of S. Its regret can be linear in T."""

    name = "leader"
    title = "follow the leader"

    def _mix(self) -> Array:
        if self.history.solves_directly:
            return top_eigenpair(self.history.dense())[1][None]
        guess = self.rng.standard_normal(self.d)
        if self._mixture is not None:  # A pure warm start would miss a new leader orthogonal to the old one.
            guess = self._mixture[0] + 0.01 / math.sqrt(self.d) * guess
        return self.history.top(guess / math.sqrt(guess @ guess))[1][None]


class MMWU(Learner):
    """Matrix multiplicative weights, which plays an eigenvector of S with probability ∝ exp(ηλⱼ), for η = η★.

    Regret is at most ln d/η + ηT/8. Each round takes a full eigendecomposition.
    """

    name = "mmwu"
    title = "MMWU"
    _spectrum: Spectrum  # This is the eigendecomposition of S at the last play.
    _root_weights = np.empty(0)  # These are the square roots of its eigenvectors' weights.

    def __init__(self, d: int, horizon: int | None = None, **options: Unpack[LearnerOptions]) -> None:
        super().__init__(d, horizon, **options)
        if self.d > MOST_EXACT_D:
            raise ValueError(
                f"MMWU decomposes a d×d matrix, so d is limited to {MOST_EXACT_D:,}, got {self.d:,}: use Sketch or FTCL"
            )

    def filter(self, distance: Array, noise_squared_norms: Array) -> Array:
        """Return the square root of the weight of an eigenvector whose eigenvalue is this far below the top."""
        return np.exp(-self.eta / 2 * distance)

    def noise_squared_norms(self, multiplicity: Array, rng: np.random.Generator) -> Array:
        """Return the dimensions of eigenspaces, which weigh them here as the noise does in a `Perturbed` learner."""
        return multiplicity

    def play(self) -> Array:
        """Return this round's eigenvector. The others are never formed."""
        self._mixture = None
        self._spectrum = Spectrum(self.history.dense())
        values = self._spectrum.values
        self._root_weights = self.filter(values[-1] - values, values)
        chosen = np.zeros((1, self.d))
        chosen[0, self._pick(self._root_weights**2)] = 1
        return self._spectrum.from_eigenbasis(chosen)[0]  # type: ignore[no-any-return]

    def expected_gain(self, reward: Reward) -> float:
        self._mixture = self._mix() if self._root_weights.size else None
        return super().expected_gain(reward)

    def _mix(self) -> Array:
        return self._spectrum.from_eigenbasis(np.diag(self._root_weights))


class Sketch(Perturbed):
    """The rank-one sketch of MMWU by Carmon, Duchi, Sidford and Tian, which plays v ∝ exp(ηS/2)x, for η = η★."""

    name = "sketch"
    title = "sketch"

    def filter(self, distance: Array, noise_squared_norms: Array) -> Array:
        return np.exp(-self.eta / 2 * distance)


class FTPL(Perturbed):
    """Follow the perturbed leader, which plays the top eigenvector of S + cxxᵀ, for c = √(T/d). Regret is O(√(Td)).

    That vector is (μI − S)⁻¹x, for the μ > λ₁ at which c·xᵀ(μI − S)⁻¹x = 1.
    """

    name = "ftpl"
    title = "FTPL"

    def __init__(
        self, d: int, horizon: int | None = None, *, c: float | None = None, **options: Unpack[PerturbedOptions]
    ) -> None:
        if "eta" in options:
            raise ValueError("FTPL has no eta: its parameter is the size c of the perturbation")
        super().__init__(d, horizon, **options)
        self._c = None if c is None else number("c", c, 0, 1e100)

    @property
    def c(self) -> float:
        """The size of the perturbation in the current round."""
        return self.bound * math.sqrt(self._scale.rounds / self.d) if self._c is None else self._c

    def filter(self, distance: Array, noise_squared_norms: Array) -> Array:
        return resolvent_power(distance, self.c * noise_squared_norms, 1, 1)

    def _mix_densely(self, S: Array) -> Array:
        return top_eigenpair(S + self.c * self.noise * self.noise.T)[1][None]


class FTCL(Perturbed):
    """Follow the compressed leader, by Allen-Zhu and Li: MMWU's regret at the price of a few products with S.

    With a d×3 normal u, it finds the c > ηλ₁ at which Z = (cI − ηS)^(−q/2)u/√3 has ‖Z‖ = 1, and plays column j with
    probability ‖zⱼ‖². By default q = 2⌈ln(dT)/2⌉ and η = η★/q.
    """

    name = "ftcl"
    title = "FTCL"
    columns = 3

    def __init__(
        self, d: int, horizon: int | None = None, *, q: int | None = None, **options: Unpack[PerturbedOptions]
    ) -> None:
        super().__init__(d, horizon, **options)
        self._q = None if q is None else checked_int("q", q, 1, 1000)

    @property
    def q(self) -> int:
        """The power of the resolvent in the current round."""
        return self._q or 2 * math.ceil(math.log(self.d * self.T) / 2)

    def filter(self, distance: Array, noise_squared_norms: Array) -> Array:
        return resolvent_power(self.eta * distance, noise_squared_norms / 3, self.q, self.q / 2)

    def _default_rate(self, unit_rate: float) -> float:
        return super()._default_rate(unit_rate) / self.q


class Oja(Learner):
    """Oja's rule, which plays w and then moves it to w + ηAw, normalised. It keeps nothing but w.

    By default η = 1/√Σ‖Aw‖², summed over the rounds so far, so the rewards' scale does not matter. They need no upper
    bound, but one that is given is checked.
    """

    name = "oja"
    title = "Oja's rule"

    def __init__(
        self,
        d: int,
        horizon: int | None = None,
        *,
        bound: float | None = None,
        start: ArrayLike | None = None,
        eta: float | None = None,
        rng: Rng = None,
    ) -> None:
        super().__init__(d, horizon, bound=1 if bound is None else bound, eta=eta, rng=rng)
        self.bound = math.inf if bound is None else self.bound
        w = self.rng.standard_normal(self.d) if start is None else real_array("start", start, 1).astype(float)
        if w.shape != (self.d,) or not 0 < np.linalg.norm(w) < np.inf:
            raise ValueError(f"start must be a finite, non-zero vector of length {self.d}")
        self._w = w[None] / np.linalg.norm(w)
        self._gradient_norm = 1e-300  # This is √Σ‖Aw‖², over the rounds so far.

    @property
    def eta(self) -> float:
        return 1 / self._gradient_norm if self._eta is None else self._eta

    def play(self) -> Array:
        self._mixture = self._mix()
        return self._w[0].copy()  # type: ignore[no-any-return]

    def _mix(self) -> Array:
        return self._w

    def _absorb(self, reward: Reward) -> None:
        next_w = times(reward, self._w)
        gradient_norm = _oja_step(self._w, math.nan if self._eta is None else self._eta, self._gradient_norm, next_w)
        if not gradient_norm < math.inf:
            raise ValueError("the reward is so large that the step overflows: scale it")
        self._w = next_w
        self._gradient_norm = gradient_norm


@kernel
def _oja_step(w: Array, eta: float, gradient_norm: float, out: Array) -> float:
    """Take a step of Oja's rule from the single row w. `out` holds Aw at first, and the next w in the end.

    An `eta` of NaN stands for the default. Returns `gradient_norm` with this step's gradient added in quadrature, or
    infinity if the step has overflowed.
    """
    row = out[0]
    gradient_norm = math.hypot(gradient_norm, norm(row))
    eta = 1 / gradient_norm if math.isnan(eta) else eta
    for k in range(len(row)):
        row[k] = w[0, k] + eta * row[k]
    length = norm(row)
    scale(1 / length, row)
    return gradient_norm if length < math.inf else math.inf


LEARNERS: dict[str, type[Learner]] = {each.name: each for each in (MMWU, FTCL, Sketch, FTPL, Oja, FollowTheLeader)}
