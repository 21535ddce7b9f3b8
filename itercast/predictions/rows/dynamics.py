"""What one step of each method does to the error's mean ē and covariance Σ. docs/mathematics.md has the formulas."""

from typing import Any, NamedTuple

import numpy as np

from itercast.problems.rows.moments import RowMoments
from itercast.support.checks import Array, UnconvergedError

_TOLERANCE = 3e-3
_MOST_ITERATIONS = 500


class Steps(NamedTuple):
    """In the directions in which a step is diagonal, as `blocks.advance` takes them."""

    rate: Array
    curvature: Array
    drive: Array


class GradientDynamics:
    """Exact: the noise is that of the mean of m independent gradients."""

    rotation: Array | None = None  # from the directions of `steps` to H's eigenbasis, if they differ

    def __init__(self, moments: RowMoments, method: Any) -> None:
        self.moments = moments
        self.m: int = method.m
        self.decay: float = method.weight_decay
        self.momentum: float = getattr(method, "momentum", 0.0)

    def feedback(self, lam: float) -> float:
        """About what share of the noise comes from the error that the noise itself has made. At 1, runs blow up."""
        return self.moments.critical_lam(self.m, self.momentum) / lam

    def steps(self, lam: float) -> Steps:
        h = self.moments.h
        return Steps(np.full(len(h), 1 / lam), h + self.decay, self.decay * self.moments.solution)

    def noise(self, mean: Array, covariance: Array) -> Array:
        """The covariance of the input to the next step."""
        h = self.moments.h
        square = np.outer(h, h) * (covariance + np.outer(mean, mean))
        return (self.moments.noise(mean, covariance) - square) / self.m  # type: ignore[no-any-return]


class ProximalDynamics(GradientDynamics):
    """Exact for m = 1. Otherwise a row is taken to meet the mean effect of the other m − 1, whose resolvent is R.

    Weight decay is a shrinking of θ, and then a step with λ + ρ.
    """

    def __init__(self, moments: RowMoments, method: Any) -> None:
        super().__init__(moments, method)
        self._kappa = 1 - 1 / self.m
        self._lam = np.nan
        self._V = moments.h
        self._Q = np.eye(len(moments.h))
        self._D: Any = None
        self._own = np.zeros((len(moments.h),) * 2)  # the covariance of the last step's own noise

    def steps(self, lam: float) -> Steps:
        if lam + self.decay != self._lam:
            self._V = np.minimum(self._V, lam + self.decay) if self.m == 1 else self._V  # then V < λ, and R = 1/λ
            self._lam = lam + self.decay
            self._solve()
        self.rotation = self._Q
        R = self._rates()
        V = self._V
        shrink = (1 - R * V) * self.decay / self._lam / R
        return Steps(R, V + shrink, shrink * (self.moments.solution @ self._Q) - self._g @ self._Q)

    def noise(self, mean: Array, covariance: Array) -> Array:
        """A row meets the error c that the others leave. That holds their noise, so it is found by iteration."""
        moments = self.moments
        kappa = self._kappa
        R = self._matrix(self._resolvent())
        V = self._matrix(self._V)
        others = self._matrix(self._rates() * (1 - self._lam * self._resolvent() / self.m))  # their share of the move
        kept = 1 - self.decay / self._lam
        mean = kept * mean - (1 - kept) * moments.solution
        met = mean + others @ (self._g - V @ mean)
        passed = kept * (np.eye(len(mean)) - others @ V)
        carried = passed @ covariance @ passed.T
        misfit = (moments.residual - moments.rows @ met) ** 2
        pull = self._g - V @ met
        for _ in range(_MOST_ITERATIONS):
            spread = carried + kappa * self._own
            second = moments.weighted((misfit + moments.lengths(spread)) / self._D**2)
            noise = (second - np.outer(pull, pull) - V @ spread @ V) / self.m
            before = self._own
            self._own = R @ noise @ R
            change = kappa * abs((self._own - before).diagonal() @ moments.h)
            if not change > 10 * _TOLERANCE * (np.mean(misfit) + spread.diagonal() @ moments.h):
                return noise  # type: ignore[no-any-return]
        raise UnconvergedError("the theory's equations did not settle: raise λ")

    def feedback(self, lam: float) -> float:
        return 0.0  # long rows are damped

    def _rates(self) -> Array:
        return 1 / (self._lam + self._V * (1 - self._lam * self._resolvent() / self.m))

    def _resolvent(self) -> Array:
        """The root of R = 1/(λ + κV/(1 − RV/m)), which is exact for rows that are all alike too."""
        total = self._lam + self._V
        return 2 / (total + np.sqrt(np.maximum(total**2 - 4 * self._lam * self._V / self.m, 0)))

    def _matrix(self, values: Array) -> Array:
        return (self._Q * values) @ self._Q.T

    def _solve(self) -> None:
        """For D = 1 + aᵀRa/m, V = E[aaᵀ/D] and R, from their last values."""
        moments = self.moments
        for _ in range(_MOST_ITERATIONS):
            D = 1 + moments.lengths(self._matrix(self._resolvent())).clip(0) / self.m
            is_settled = self._D is not None and np.mean(np.abs(self._D / D - 1)) < _TOLERANCE
            if is_settled:
                return
            self._D = D
            values, self._Q = np.linalg.eigh(moments.weighted(1 / D))
            self._V = values.clip(0)
            self._g: Array = (moments.residual / D) @ moments.rows / len(D)
        raise UnconvergedError("the theory's equations did not settle: raise λ")
