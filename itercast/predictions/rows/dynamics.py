"""What one step of each method does to the error's mean ē and covariance Σ. docs/mathematics.md has the formulas."""

from typing import NamedTuple

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.problems.rows.moments import RowMoments
from itercast.support.checks import Array, UnconvergedError

_TOLERANCE = 3e-3
_MOST_ITERATIONS = 500


class DiagonalSteps(NamedTuple):
    """What a step does in each of the directions in which it is diagonal, as `blocks.advance` takes it."""

    rate: Array
    curvature: Array
    drive: Array  # This is the constant part of the mean gradient.


class GradientDynamics:
    """The exact dynamics of SGD, whose noise is that of the mean of m independent gradients."""

    rotation: Array | None = None  # This takes the directions of `steps` to H's eigenbasis, if they differ.

    def __init__(self, moments: RowMoments, method: SGD | ProxLinear) -> None:
        self.moments = moments
        self.m: int = method.m
        self.decay: float = method.weight_decay
        self.momentum = method.momentum if isinstance(method, SGD) else 0.0

    def feedback(self, lam: float) -> float:
        """Return about what share of the noise is caused by earlier noise. At a share of 1, runs blow up."""
        return self.moments.critical_lam(self.m, self.momentum) / lam

    def steps(self, lam: float) -> DiagonalSteps:
        """Return the rate, the curvature and the drive of a step with this λ, in each direction."""
        h = self.moments.h
        return DiagonalSteps(np.full(len(h), 1 / lam), h + self.decay, self.decay * self.moments.solution)

    def noise(self, mean: Array, covariance: Array) -> Array:
        """Return the covariance of a batch's gradient, for an error with this mean and covariance."""
        h = self.moments.h
        square = np.outer(h, h) * (covariance + np.outer(mean, mean))
        return (self.moments.noise(mean, covariance) - square) / self.m  # type: ignore[no-any-return]


class ProximalDynamics(GradientDynamics):
    """The dynamics of prox-linear, which are exact for m = 1.

    In a larger batch, each row is taken to meet the mean effect of the other m − 1, whose resolvent is R. Weight decay
    ρ is a shrinking of θ, followed by a step with λ + ρ.
    """

    def __init__(self, moments: RowMoments, method: SGD | ProxLinear) -> None:
        super().__init__(moments, method)
        self._kappa = 1 - 1 / self.m
        self._lam = np.nan
        self._V = moments.h
        self._Q = np.eye(len(moments.h))
        self._D = np.full(1, np.inf)
        self._last_noise = np.zeros((len(moments.h),) * 2)  # This is the covariance that the last step added.

    def steps(self, lam: float) -> DiagonalSteps:
        if lam + self.decay != self._lam:
            self._V = np.minimum(self._V, lam + self.decay) if self.m == 1 else self._V  # Then R = 1/λ.
            self._lam = lam + self.decay
            self._solve()
        self.rotation = self._Q
        R = self._rates()
        V = self._V
        shrink = (1 - R * V) * self.decay / self._lam / R
        return DiagonalSteps(R, V + shrink, shrink * (self.moments.solution @ self._Q) - self._g @ self._Q)

    def noise(self, mean: Array, covariance: Array) -> Array:
        """Return the covariance of a batch's damped gradient.

        A row meets the error that the other rows leave. That includes their noise, so it is found by iteration.
        """
        moments = self.moments
        kappa = self._kappa
        R = self._matrix(self._resolvent())
        V = self._matrix(self._V)
        share_of_others = self._matrix(self._rates() * (1 - self._lam * self._resolvent() / self.m))
        kept = 1 - self.decay / self._lam
        mean = kept * mean - (1 - kept) * moments.solution
        mean_met = mean + share_of_others @ (self._g - V @ mean)
        propagator = kept * (np.eye(len(mean)) - share_of_others @ V)
        carried = propagator @ covariance @ propagator.T
        squared_residuals = (moments.residual - moments.rows @ mean_met) ** 2
        negative_gradient = self._g - V @ mean_met
        for _ in range(_MOST_ITERATIONS):
            covariance_met = carried + kappa * self._last_noise
            second = moments.weighted((squared_residuals + moments.lengths(covariance_met)) / self._D**2)
            noise = (second - np.outer(negative_gradient, negative_gradient) - V @ covariance_met @ V) / self.m
            before = self._last_noise
            self._last_noise = R @ noise @ R
            change = kappa * abs((self._last_noise - before).diagonal() @ moments.h)
            if not change > 10 * _TOLERANCE * (np.mean(squared_residuals) + covariance_met.diagonal() @ moments.h):
                return noise  # type: ignore[no-any-return]
        raise UnconvergedError("the theory's equations did not settle: raise λ")

    def feedback(self, lam: float) -> float:
        return 0.0  # A proximal step damps the long rows that would feed the noise back.

    def _rates(self) -> Array:
        """Return the effective learning rate in each eigendirection of V."""
        return 1 / (self._lam + self._V * (1 - self._lam * self._resolvent() / self.m))

    def _resolvent(self) -> Array:
        """Return the root R of R = 1/(λ + κV/(1 − RV/m)), which is also exact when all the rows are alike."""
        total = self._lam + self._V
        return 2 / (total + np.sqrt(np.maximum(total**2 - 4 * self._lam * self._V / self.m, 0)))

    def _matrix(self, values: Array) -> Array:
        """Return the matrix that has these eigenvalues in the eigenbasis of V."""
        return (self._Q * values) @ self._Q.T

    def _solve(self) -> None:
        """Solve for the rows' damping D = 1 + aᵀRa/m, V = E[aaᵀ/D] and R, starting from their last values."""
        moments = self.moments
        for _ in range(_MOST_ITERATIONS):
            D = 1 + moments.lengths(self._matrix(self._resolvent())).clip(0) / self.m
            is_settled = np.mean(np.abs(self._D / D - 1)) < _TOLERANCE
            if is_settled:
                return
            self._D = D
            values, self._Q = np.linalg.eigh(moments.weighted(1 / D))
            self._V = values.clip(0)
            self._g: Array = (moments.residual / D) @ moments.rows / len(D)
        raise UnconvergedError("the theory's equations did not settle: raise λ")
