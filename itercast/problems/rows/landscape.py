"""The safe learning rates on a user's own table."""

import math

import numpy as np

from itercast.model.landscape import Landscape, landscape_of
from itercast.model.losses import SQUARED
from itercast.model.problem import Start
from itercast.problems.rows.problem import DataProblem

# These shares of the stability limit are fitted, and `python -m tools.calibrate_rows` measures them.
_SAFE_SHARE = 0.95
_SAFE_SHARE_WITH_UNSEEN_ROWS = 0.35  # This also serves the bilinear model, whose Hessian changes along the run.
_PROXIMAL_SHARE = 5.0
_LARGEST_BATCH = 256
_GUARD_DEVIATIONS = 3  # A pilot's guard lies this many standard deviations above the mean gradient's norm.


class RowsLandscape(Landscape[DataProblem]):
    """The landscape of a model on a table. For least squares, the stability limit is computed from all of its rows.

    Other losses have no known limit. Their gradients are bounded, so a large step costs accuracy but need not blow up.
    """

    remedy = "the columns are too large or too small, so give standardise=True (--standardise)"

    def usual_lam(self, m: int) -> float:
        if self._is_least_squares:
            return 4 / self.stability_limit(m, 0.0)
        (X,) = self.problem.table.training.sides
        return float(np.einsum("ij,ij->", X, X, dtype=float) / len(X)) or 1.0  # This bounds the Hessian's eigenvalues.

    def default_lam(self, m: int, least_safe: float) -> float:
        return super().default_lam(m, least_safe) if self._is_least_squares else self.usual_lam(m)

    def stability_limit(self, m: int, momentum: float) -> float:
        return 1 / self.problem.table.moments().critical_lam(m, momentum) if self._is_least_squares else math.inf

    def least_gradient_lam(self, m: int, momentum: float) -> float:
        knows_all_rows = self.problem.is_linear and not self.problem.pilot
        return 1 / self.stability_limit(m, momentum) / (_SAFE_SHARE if knows_all_rows else _SAFE_SHARE_WITH_UNSEEN_ROWS)

    def least_proximal_lam(self, m: int) -> float:
        return 1 / self.stability_limit(m, 0.0) / _PROXIMAL_SHARE

    @property
    def _is_least_squares(self) -> bool:
        return self.problem.loss_function == SQUARED

    def largest_batch(self) -> int:
        return _LARGEST_BATCH

    def in_users_terms(self, quantity: str, value: float) -> str | None:
        if quantity != "sq_error":
            return None
        least = self.problem.table.least_loss
        digits = 3 + int(np.clip(np.log10((least + 1e-300) / (value + 1e-300)), 0, 3))
        return f"Expected training MSE: {least + value:.{digits}g}. The least possible is {least:.{digits}g}."

    def guarding_clip(self, m: int, start: Start) -> float | None:
        """For a pilot, return a norm that its batches' gradients all but never reach, at the start or the solution."""
        problem = self.problem
        if not problem.pilot or problem.objective.name != "sq_error":
            return None
        samples = problem.table.samples
        theta = problem.first_theta(start)
        jacobian = problem.jacobian(theta, samples)
        misfit = problem.output(theta, samples) - samples[-1]
        largest_misfit = np.maximum(np.abs(misfit), np.abs(problem.table.moments().residual))
        norms = np.linalg.norm(jacobian, axis=1) * largest_misfit
        mean = np.linalg.norm(misfit @ jacobian) / len(misfit)
        bound = mean + _GUARD_DEVIATIONS * np.sqrt(np.mean(norms**2) / m) + norms.max() / m
        return float(f"{bound:.2g}") or None


landscape_of.register(DataProblem, RowsLandscape)
