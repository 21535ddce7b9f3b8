"""Adam on fresh samples, simulated and predicted, each beside the plainest NumPy that does the same."""

from dataclasses import dataclass

import numpy as np
import pytest

from itercast import Adam, IndexModel, PowerLaw, Problem, State
from itercast.predictions import predict
from itercast.simulate import simulate

D, M, SIGMA, RATE = 200, 32, 0.1, 1e-3
START = State.from_overlap(0.7)


@dataclass(frozen=True, eq=False, repr=False)
class AdamInPython(Adam):
    """The same steps, which the sampler must treat as a user's own."""

    vectorised = True

    def update(self, gradient, state, theta, t):
        return super().update(gradient, state, theta, t)


def numpy_run(sides, steps):
    """Run Adam on linear regression, for one side, or on rank-one sensing, for two."""
    rng = np.random.default_rng(0)
    truth, w = rng.standard_normal((2, sides, D, 1)) / np.sqrt(D)
    mean, square = np.zeros((2, *w.shape))
    for t in range(1, steps + 1):
        X = rng.standard_normal((sides, M, D))
        u = X @ w
        residual = u.prod(axis=0) - (X @ truth).prod(axis=0) - SIGMA * rng.standard_normal((M, 1))
        gradient = X.mT @ (residual * u[::-1] if sides == 2 else residual) / M
        mean = 0.9 * mean + 0.1 * gradient
        square = 0.999 * square + 0.001 * gradient**2
        w = w - RATE / (1 - 0.9**t) * mean / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)


def numpy_theory(steps):
    """Follow linear regression with a deterministic second moment, which leaves out all of the theory's corrections."""
    s = PowerLaw(1).eigenvalues(D)
    error, velocity, v, ww, wp, pp = np.full(D, D**-0.5), *np.zeros((5, D))
    for t in range(1, steps + 1):
        second_moments = error**2 + ww
        noise = s * (s @ second_moments + SIGMA**2) / M
        v = 0.999 * v + 0.001 * (s**2 * second_moments + noise)
        gain = RATE * 0.1 / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        velocity = 0.9 * velocity + s * error
        pp = 0.81 * pp + 1.8 * s * wp + s**2 * ww + noise
        wp = 0.9 * wp + s * ww
        error = error - gain * velocity
        ww = ww - 2 * gain * wp + gain**2 * pp
        wp = wp - gain * pp


@pytest.mark.parametrize("kind", [Adam, AdamInPython])
@pytest.mark.parametrize(("problem", "sides"), [(IndexModel(D, sigma=SIGMA), 1), (Problem(D, SIGMA), 2)])
def bench_sampler(race, problem, sides, kind):
    what = f"{kind.title}, {'sensing' if sides == 2 else 'linear'}, d = {D}, m = {M}: a step of a run"
    setting = problem, kind(M, learning_rate=RATE), START, 500
    race(
        what,
        lambda: simulate(*setting, trials=80, rng=0, workers=1, keep=[500]),
        "NumPy loop",
        lambda: numpy_run(sides, 500),
        per=(80 * 500, 500),
        rounds=3,
    )


@pytest.mark.parametrize("spectrum", [None, 1])
def bench_theory(race, spectrum):
    setting = IndexModel(D, sigma=SIGMA, spectrum=spectrum), Adam(M, learning_rate=RATE), START, 50_000
    race(
        f"Adam, linear, d = {D}, {'1/j' if spectrum else 'flat'}: a step of the theory",
        lambda: predict(*setting),
        "NumPy, with no corrections",
        lambda: numpy_theory(2000),
        per=(50_000, 2000),
        rounds=3,
    )
