"""A user's problem whose objective is not `sq_error`, with a signed quantity and an array, and theories of it."""

from dataclasses import dataclass

import numpy as np

from itercast import SGD, AbstractProblem, Quantity
from itercast.predictions import Recursion, theory_for


@dataclass(frozen=True)
class Regression(AbstractProblem):
    """Linear regression from θ = 0. `slip` plants a mistake in its theory."""

    d: int
    sigma: float = 0.3
    slip: str = ""

    tracked = (
        Quantity("risk", "excess risk"),
        Quantity("overlap", "overlap / 50", "linear"),
        Quantity("halves", "overlap by halves", "linear"),
    )
    vectorised = True

    def begin(self, start, rng):
        truth = 0 * rng.standard_normal(self.d) + self.d**-0.5
        return 0 * truth, truth

    def draw(self, truth, count, rng):
        X = rng.standard_normal((count, self.d))
        return X, np.vecdot(X, truth[..., None, :]) + self.sigma * rng.standard_normal(count)

    def output(self, theta, samples):
        return np.vecdot(samples[0], theta[..., None, :])

    def jacobian(self, theta, samples):
        return samples[0]

    def measure(self, theta, truth):
        halves = (theta * truth).reshape(*theta.shape[:-1], 2, -1).sum(axis=-1)
        return {"risk": np.sum((theta - truth) ** 2, axis=-1), "overlap": halves.sum(axis=-1) / 50, "halves": halves}


@theory_for(Regression, SGD)
class RegressionTheory(Recursion):
    margin = 0.08

    def begin(self, start):
        return 1.0, 0.0

    def advance(self, state, t):
        (risk, overlap), problem, rate = state, self.problem, self.method.learning_rate_at(t)
        directions = problem.d + (0 if problem.slip == "large d" else 1)
        noise = (directions * risk + problem.d * problem.sigma**2) / self.method.m
        risk = (1 - rate) ** 2 * risk + rate**2 * noise * (1.3 if problem.slip == "noise" else 1)
        return np.nan if problem.slip == "NaN risk" and t == 2 else risk, overlap + rate * (1 - overlap)

    def observe(self, state):
        (risk, overlap), slip = state, self.problem.slip
        name = "overlpa" if slip == "spelling" else "overlap"
        factor = {"sign": -1, "NaN overlap": np.nan}.get(slip, 1)
        values = {
            "risk": risk,
            name: factor * overlap / 50,
            "halves": overlap * np.array([0.5, 0.7 if slip == "entry" else 0.5]),
        }
        return {"risk": risk} if slip == "risk only" else values
