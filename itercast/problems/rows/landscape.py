"""The safe learning rates on a user's own table."""

import math
from collections.abc import Mapping

import numpy as np

from itercast.model.landscape import Landscape, landscape_of
from itercast.model.losses import SQUARED
from itercast.model.problem import SQ_ERROR, Start
from itercast.problems.rows.measuring import TRAIN_LOSS, VALIDATION_ACCURACY, VALIDATION_LOSS
from itercast.problems.rows.problem import DataProblem

# These shares of the stability limit are fitted, and `python -m tools.calibrate_rows` measures them.
_SAFE_SHARE = 0.95
_SAFE_SHARE_WITH_UNSEEN_ROWS = 0.35  # This also serves the bilinear model, whose Hessian changes along the run.
_PROXIMAL_SHARE = 5.0
_LARGEST_BATCH = 256
_UNEVEN = 100.0  # Columns whose sizes differ by more than this factor get a note.
_LOSS_PRECISION = 0.007  # A loss is mostly noise that no run removes, so 2% matters, and this is a third of that.
_NEGLIGIBLE_CROSS_ENTROPY = 0.01  # The right class then gets a probability of about 99%.
_SHORT_RUNS = 10  # A linear model trains for far fewer steps than the networks that Adam's usual rate is meant for.
_GUARD_DEVIATIONS = 3  # A pilot's guard lies this many standard deviations above the mean gradient's norm.


class RowsLandscape(Landscape[DataProblem]):
    """The landscape of a model on a table. For least squares, the stability limit is computed from all of its rows.

    Other losses have no known limit. Their gradients are bounded, so a large step costs accuracy but need not blow up.
    """

    remedy = "the columns are too large or too small, so give standardise=True (--standardise)"

    def __init__(self, problem: DataProblem) -> None:
        super().__init__(problem)
        self.is_judged_by_training_loss = not problem.has_validation
        if problem.objective != SQ_ERROR:
            self.usual_method = "adam"

    def rule_of_thumb_lam(self, m: int) -> float:
        if self._is_least_squares:
            return 4 / self.stability_limit(m, 0.0)
        return self.problem.table.mean_squared_length  # This bounds the Hessian's eigenvalues.

    def default_lam(self, m: int, least_safe: float) -> float:
        return super().default_lam(m, least_safe) if self._is_least_squares else self.rule_of_thumb_lam(m)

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
        return min(_LARGEST_BATCH, len(self.problem.table.y)) if self.problem.shuffle else _LARGEST_BATCH

    def in_users_terms(self, quantity: str, value: float) -> str | None:
        if quantity != SQ_ERROR.name:
            return None
        least = self.problem.table.least_loss
        digits = 3 + int(np.clip(np.log10((least + 1e-300) / (value + 1e-300)), 0, 3))
        return (
            f"Expected training MSE: {least + value:.{digits}g} (the mean over runs). The least possible is "
            f"{least:.{digits}g}, and the difference of {value:.3g} is called the squared error."
        )

    def notes_on_outcome(self, quantity: str, values: Mapping[str, float]) -> list[str]:
        notes = []
        if VALIDATION_ACCURACY.name in values and quantity != VALIDATION_ACCURACY.name:
            notes.append(f"The expected validation accuracy is {values[VALIDATION_ACCURACY.name]:.1%}.")
        if quantity in (VALIDATION_LOSS.name, VALIDATION_ACCURACY.name):
            notes.append(
                "These validation rows chose the plan, so the figure is not a test score, and new rows may do worse."
            )
        if self.problem.held_out is not None:
            notes.append(
                "The steps are counted for the training rows alone, without those held out for validation. In Python, "
                "plan.problem.held_out marks the rows that were held out."
            )
        if self._is_negligible(VALIDATION_LOSS.name, values):
            notes.append(
                "The classes of the validation rows are separable, so these rows cannot show overconfidence. The plan "
                "stops once their loss is negligible. Only more rows would tell better plans from worse."
            )
        elif not self.problem.has_validation and self._is_negligible(TRAIN_LOSS.name, values):
            notes.append(
                "The training rows' classes are separable, so their loss falls for ever as the coefficients grow, and "
                'such a model is overconfident. Give validation= (--validation) and weight_decay="auto" instead.'
            )
        if (unevenness := self.problem.table.unevenness) > _UNEVEN:
            notes.append(
                f"The largest column is {unevenness:.2g} times the smallest, and small ones are learned slowly. "
                "standardise=True (--standardise) usually ends far lower."
            )
        return notes

    def _is_negligible(self, quantity: str, values: Mapping[str, float]) -> bool:
        return 0 <= values.get(quantity, math.inf) < self.negligible_value(quantity)

    def precision(self, quantity: str) -> float:
        return super().precision(quantity) if quantity == SQ_ERROR.name else _LOSS_PRECISION

    def negligible_value(self, quantity: str) -> float:
        is_cross_entropy = self.problem.targets.is_classification and quantity != VALIDATION_ACCURACY.name
        return _NEGLIGIBLE_CROSS_ENTROPY if is_cross_entropy else 0.0

    def coefficient_size(self) -> float:
        table = self.problem.table
        entry_size = math.sqrt(table.mean_squared_length / self.problem.dimension)
        return _SHORT_RUNS * (table.target_rms or 1.0) / entry_size

    def guarding_clip(self, m: int, start: Start) -> float | None:
        """For a pilot, return a norm that its batches' gradients all but never reach, at the start or the solution."""
        problem = self.problem
        if not problem.pilot:
            return None
        rows = problem.table.training
        theta = problem.first_theta(start)
        slopes = problem.loss_slopes(problem.output(theta, rows.samples), rows.samples, trial_axes=0)
        slopes = np.linalg.norm(slopes.reshape(len(rows.y), -1), axis=1) * len(rows.y)
        if problem.objective == SQ_ERROR:
            roots = 1.0 if rows.weights is None else np.sqrt(rows.weights)
            slopes = np.maximum(slopes, roots * np.abs(problem.table.moments().residual))
        features = rows.sides[0] if problem.is_linear else problem.jacobian(theta, rows.samples)
        norms = np.linalg.norm(features, axis=1) * slopes
        mean = np.linalg.norm(problem.gradient(theta, rows.samples))
        bound = mean + _GUARD_DEVIATIONS * np.sqrt(np.mean(norms**2) / m) + norms.max() / m
        return float(f"{bound:.2g}") or None


landscape_of.register(DataProblem, RowsLandscape)
