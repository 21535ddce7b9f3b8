from dataclasses import dataclass

import numpy as np
import pytest

from itercast import SGD, AbstractProblem, Quantity
from itercast.predictions import Recursion, predict, theory_for
from itercast.simulate import simulate


@dataclass(frozen=True)
class Mean(AbstractProblem):
    """Estimate the mean of y, which is 1, by the sum of θ's two entries."""

    tracked = (Quantity("theta", "θ", "linear"), Quantity("outer", "θθᵀ", "linear", dims=("row", "column")))

    def begin(self, start, rng):
        return np.array([0.0, 0.5]), None

    def draw(self, truth, count, rng):
        return np.ones((count, 2)), np.ones(count)

    def output(self, theta, samples):
        return samples[0] @ theta

    def jacobian(self, theta, samples):
        return samples[0]

    def measure(self, theta, truth):
        return {"theta": theta, "outer": np.outer(theta, theta), "sq_error": (theta.sum() - 1) ** 2}


@theory_for(Mean, SGD)
class MeanTheory(Recursion):
    def begin(self, start):
        return np.array([0.0, 0.5])

    def advance(self, theta, t):
        return theta - (theta.sum() - 1) * self.method.learning_rate_at(t)

    def observe(self, theta):
        return self.problem.measure(theta, None)


def test_arrays_keep_their_axes_in_runs_and_in_predictions():
    setting = Mean(), SGD(2, 10), None, 3
    runs = simulate(*setting, trials=2, lam=[4, 10], rng=0)
    theory = predict(*setting, lam=[4, 10])
    assert runs.theta.dims == ("lam", "trial", "step", "theta_0")
    assert theory.outer.dims == ("lam", "step", "row", "column")
    assert runs.theta.sel(lam=10, trial=1, step=1).values == pytest.approx([0.05, 0.55])
    for name in ("theta", "outer", "sq_error"):
        np.testing.assert_allclose(runs[name].isel(trial=1), theory[name])
