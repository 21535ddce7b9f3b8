"""Two cases of the general theory that have closed forms. The tests check each against general code."""

from functools import cached_property

import numpy as np

from itercast.algorithms import SGD, ProxLinear
from itercast.model import Setting
from itercast.model.losses import SQUARED
from itercast.predictions.projections import rank_one
from itercast.predictions.projections.arguments import noisy_counts, require_settled
from itercast.predictions.projections.linear_regression import exact_means
from itercast.predictions.projections.loss_means import noise_variance
from itercast.predictions.projections.recursion import Steps
from itercast.predictions.projections.theory import GROUPING, ProjectionTheory
from itercast.predictions.rank_one.moments import quadrature
from itercast.predictions.theory import NEVER, Curves, theory_for
from itercast.problems import IndexModel, Problem
from itercast.problems.gaussian import StartMoments
from itercast.problems.starts import COORDINATES
from itercast.support.checks import Array

_MOST_UNGROUPED = 500  # Up to this d, a closed form can afford an entry for each eigenvalue.
_FINE_GROUPING = 1.01  # Beyond it, this ratio changes the mean of linear regression by about 10⁻⁴.


@theory_for(Problem, SGD, ProxLinear)
class SpectrumTheory(ProjectionTheory):
    """A fast path for rank-one sensing with a spectrum, a truth of unit size, and no momentum or weight decay."""

    levels = 1

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        theory = cls(setting)
        is_plain = not theory.momentum and not theory.method.weight_decay
        if not (super().covers(setting) and is_plain and theory.problem.widths == (1, 1)):
            return False
        sides = [(start.coefficients[0, 0], start.covariances.sum(axis=0)) for start in theory.starts]
        return all(abs(total[0, 0] - 1) < 1e-12 and alpha**2 + total[1, 1] > 0 for alpha, total in sides)

    @cached_property
    def starts(self) -> list[StartMoments]:
        ratio = 1 if self.problem.dimension <= _MOST_UNGROUPED else GROUPING
        return self.problem.start_moments(self.setting.start, ratio)

    def follow(self, starts: list[StartMoments], steps: Steps, level: int, stop: Array = NEVER) -> Curves:
        def side(start: StartMoments) -> rank_one.Side:
            t2, a, b = (start.covariances[:, i, j].copy() for i, j in ((0, 0), (0, 1), (1, 1)))
            return rank_one.Side(start.groups.values, noisy_counts(start), t2, a, b, r=np.empty(len(a)))

        first, second = starts
        alphas = float(first.coefficients[0, 0]), float(second.coefficients[0, 0])
        sides = side(first), side(second)
        run = rank_one.Run(sides, alphas, self.problem.sigma, steps.lam, steps.m, self.is_proximal, quadrature())
        out = np.full((6, len(steps.lam) + 1), np.nan)
        require_settled(rank_one.follow(run, out, stop), self.setting)
        curves = dict(zip((*COORDINATES, "sq_error", "noise"), out, strict=True))
        return curves | {"sq_error": np.fmin(curves["sq_error"], np.inf)}

    def search_seconds(self, starts: list[StartMoments]) -> float:
        return 1e-6

    def usual_margins(self, descent: Array) -> Array:
        """Allow 5% over three e-foldings at an effective dimension of 20. The growth from there is fitted."""
        for_few_directions = 0.05 * max(20 / self.problem.effective_size, 1) ** 0.75 * np.maximum(descent / 3, 1)
        d = min(spectrum.d for spectrum in self.problem.spectra)
        return np.asarray(np.maximum(for_few_directions, 0.02 + (4 + 3 * descent) / d))


@theory_for(IndexModel, SGD)
class LinearRegressionTheory(ProjectionTheory):
    """The exact mean of SGD on least squares with one linear unit, with any spectrum, momentum and weight decay."""

    levels = 1

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        problem = cls(setting).problem
        is_least_squares = problem.degree == 1 and problem.widths == (1, 1) and problem.loss_function == SQUARED
        return super().covers(setting) and is_least_squares

    @cached_property
    def starts(self) -> list[StartMoments]:
        ratio = 1 if self.problem.dimension <= _MOST_UNGROUPED else _FINE_GROUPING
        return self.problem.start_moments(self.setting.start, ratio)

    def follow(self, starts: list[StartMoments], steps: Steps, level: int, stop: Array = NEVER) -> Curves:
        curves = exact_means(starts[0], self._slope, noise_variance(self.problem.compiled), steps, stop)
        # β is given the margin that it would have if it were all noise.
        return curves | {"sq_error": np.fmin(curves["sq_error"], np.inf), "noise": curves["beta"] ** 2}

    def search_seconds(self, starts: list[StartMoments]) -> float:
        return 1e-7

    @cached_property
    def further_margins(self) -> Array:
        """Neither noise nor a saddle point can move an exact mean."""
        return np.zeros(self.steps + 1)

    def caveats(self) -> list[str]:
        return ["This is the exact mean of the runs' squared error. If a few runs carry it, most will end below it."]

    @cached_property
    def _slope(self) -> float:
        assert isinstance(self.problem, IndexModel)
        return float(self.problem.link.apply(np.zeros(1))[1][0])
