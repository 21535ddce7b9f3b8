"""The safe learning rates and the hard starts of the problems with normal features."""

import math
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from itercast.model.landscape import Landscape, StartAssessment, landscape_of
from itercast.model.problem import Start
from itercast.problems.gaussian import GaussianProblem
from itercast.problems.index import IndexModel
from itercast.problems.reuse_limits import lam_with_reuse
from itercast.problems.sensing import Problem
from itercast.problems.starts import RandomStart, State

Family = TypeVar("Family", bound=GaussianProblem, covariant=True)
_RANDOM_START = "runs from a random start set off at random times"
_SADDLE_ERROR = 0.5  # The zero matrix has a squared error of 1, so a run that ends above this has not left it.


class GaussianLandscape(Landscape[Family], Generic[Family]):
    """The landscape near the truth, which follows from the Hessian there and from the variance of its estimate."""

    def rule_of_thumb_lam(self, m: int) -> float:
        return self._hessian_trace() / m * (1 + self.problem.noise**2)

    def least_proximal_lam(self, m: int) -> float:
        return (1 + self.problem.sigma) * self._hessian_trace() / m / 2

    def least_gradient_lam(self, m: int, momentum: float) -> float:
        """Noise moves the iterate to where a nonlinear model is more curved, so the safe range narrows with σ."""
        return (1 + self.problem.sigma) * self._noiseless_lam(m, momentum)

    @property
    def is_limited_by_data(self) -> bool:  # type: ignore[override]
        return self.problem.n is not None

    def largest_batch(self) -> int:
        return self.problem.n or super().largest_batch()

    def with_overlap(self, start: Start, overlap: float) -> State:
        if not isinstance(start, State):
            raise ValueError(f"only a State has an overlap to vary, got {start}")
        norm, norm_tilde = start.norms
        unit = State.from_overlap(overlap)
        return State(norm * unit.alpha, norm * unit.beta, norm_tilde * unit.alpha, norm_tilde * unit.beta)

    def _noiseless_lam(self, m: int, momentum: float) -> float:
        """Return the λ at which the second moment turns unstable near the truth, with room for rare runs.

        With a few strong directions, single runs blow up before the second moment does. The factors for that are
        fitted, by `python -m tools.calibrate_models`.
        """
        _, top, noise_gain = self.problem.curvature
        if not self.problem.is_flat:
            noise_gain = 2 * noise_gain + 16 * top
        return lam_with_reuse(
            self.problem, m, momentum, lambda size: (top / (1 + momentum) + noise_gain / (size * (1 - momentum))) / 2
        )

    def _hessian_trace(self) -> float:
        problem = self.problem
        return problem.curvature.mean * problem.widths[1] * max(spectrum.trace for spectrum in problem.spectra)


class SensingLandscape(GaussianLandscape[Problem]):
    """The landscape of matrix sensing, which has a saddle point at zero and grows steeper with the iterate's norm."""

    def default_lam(self, m: int, least_safe: float) -> float:
        is_plain = self.problem.is_rank_one and self.problem.is_flat
        return max(self.rule_of_thumb_lam(m), least_safe) if is_plain else super().default_lam(m, least_safe)

    def assess(self, start: Start) -> StartAssessment:
        if isinstance(start, RandomStart):
            return StartAssessment(flaw=_RANDOM_START, saddle_error=_SADDLE_ERROR)
        if not isinstance(start, State):
            return StartAssessment()
        return StartAssessment(math.prod(start.norms), self._flaw_in(start), _SADDLE_ERROR * self.problem.rank)

    def _flaw_in(self, start: State) -> str | None:
        """Say why runs from this start scatter widely, if they do."""
        norm, norm_tilde = start.norms
        overlap = (start.alpha / norm + start.alpha_tilde / norm_tilde) / 2
        if max(norm, norm_tilde) > 3 * min(norm, norm_tilde):
            return f"the start's norms, {norm:.3g} and {norm_tilde:.3g}, are far from equal"
        if not 1 / 4 < norm * norm_tilde < 4:
            return f"the start's norm, {math.sqrt(norm * norm_tilde):.3g}, is far from the truth's norm of 1"
        if start.alpha * start.alpha_tilde < 0:
            return "the start's two sides have opposite signs, so runs leave a saddle at random times"
        if abs(overlap) < 3 / math.sqrt(self.problem.d):
            return "the start has too little overlap with the truth, so runs set off at random times"
        return None


class IndexLandscape(GaussianLandscape[IndexModel]):
    """The landscape of an index model. Only a polynomial link of degree two or more grows steeper without bound."""

    def least_gradient_lam(self, m: int, momentum: float) -> float:
        if not self._is_linear:
            return super().least_gradient_lam(m, momentum)
        return max(self._noiseless_lam(m, momentum), 1 / self.stability_limit(m, momentum))

    def stability_limit(self, m: int, momentum: float) -> float:
        if self._is_linear:
            groups = self.problem.spectra[0].groups(1)
            scale = self.problem.curvature.mean * self.problem.widths[1]
            limit = partial(_linear_stability_limit, scale * groups.values, groups.counts, momentum=momentum)
            return 1 / lam_with_reuse(self.problem, m, momentum, lambda size: 1 / limit(size))
        if self.problem.degree is None:
            return 1 / self._noiseless_lam(m, momentum)
        return super().stability_limit(m, momentum)

    def assess(self, start: Start) -> StartAssessment:
        if not (isinstance(start, RandomStart) and self.problem.has_saddle):
            return StartAssessment()
        link = self.problem.link
        variance = link.mean(lambda u, value, slope: value**2) - link.mean(lambda u, value, slope: value) ** 2
        return StartAssessment(flaw=_RANDOM_START, saddle_error=variance / 2)

    @property
    def _is_linear(self) -> bool:
        return self.problem.degree == 1


def _linear_stability_limit(eigenvalues: np.ndarray, counts: np.ndarray, m: float, momentum: float) -> float:
    """Return the exact learning rate at which the mean squared error of linear regression starts to grow.

    The variances along the Hessian's eigenvectors follow a linear map, which is diagonal apart from a term of rank
    one. Its largest eigenvalue solves a secular equation. With a flat spectrum and no momentum the limit is
    2m/(m + d + 1).
    """
    from scipy.optimize import brentq  # This is slow to import.

    diagonal = eigenvalues * (1 / m + (1 - momentum) / (1 + momentum)) / 2
    weights = counts * eigenvalues / (2 * m)
    gaps = diagonal.max() - diagonal

    def secular(excess: float) -> float:
        return float(np.sum(weights / (excess + gaps))) - 1

    excess = brentq(secular, weights[np.argmin(gaps)] / 2, 2 * weights.sum(), xtol=1e-300, rtol=1e-12)
    return float((1 - momentum) / (diagonal.max() + excess))


landscape_of.register(Problem, SensingLandscape)
landscape_of.register(IndexModel, IndexLandscape)
