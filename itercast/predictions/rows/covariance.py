"""Carry the error's mean and its whole covariance along a schedule.

The noise costs a pass over the rows, and changes slowly. So it is computed only at the ends of blocks of steps, which
are as long as keeps its change small.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from itercast.predictions.rows.blocks import advance
from itercast.predictions.rows.dynamics import GradientDynamics
from itercast.support.checks import Array

_ERROR_CHANGE = 2.0  # in a block, over the noise's
_LAM_CHANGE = 2.0
_BEND = 0.4
_MOST_ECHO = 0.97
_LITTLE_FEEDBACK = 0.2
_LEAST_CARE = 0.05


class Marks(NamedTuple):
    """The squared error's mean and variance, at the ends of the blocks."""

    step: Array
    mean: Array
    variance: Array


def follow(dynamics: GradientDynamics, first: Array, lam: Array, tolerance: float, stop: Array) -> Marks:
    """From the error `first`. `tolerance` is the change of ln(noise) to aim at in a block. At 0 each is one step."""
    moments = dynamics.moments
    momentum = dynamics.momentum
    d = len(first)
    mean = np.vstack([first, np.zeros(d)])
    C = np.zeros((4 if momentum else 1, d, d))
    gains = np.empty((2, *C.shape))
    variation = np.cumsum(np.abs(np.diff(np.log(lam), prepend=np.log(lam[:1]))))
    marks = [(0, first**2 @ moments.h, 0.0)]
    noise: Array | None = None
    wanted = 1.0
    t = 0
    while t < len(lam) and not stop[0] and marks[-1][1] < 1e250:
        feedback = dynamics.feedback(lam[t])
        care = tolerance * max(1 - feedback, _LEAST_CARE)  # feedback magnifies what a block gets wrong
        steady = int(np.searchsorted(variation, variation[t] + _LAM_CHANGE * care, side="right"))
        count = min(int(wanted), steady - t)
        rates = 1 / lam[t : t + count]
        steps = dynamics.steps(float(1 / rates.mean()) if np.ptp(rates) else lam[t])
        Q = dynamics.rotation
        if noise is None or (Q is not None and lam[t] != lam[t - 1]):
            noise = dynamics.noise(mean[0], C[0])

        uneven = (rates @ rates) * len(rates) / rates.sum() ** 2
        if Q is None:
            advance(tuple(steps), momentum, count, mean, C, gains)  # type: ignore[arg-type]
        else:
            mean = mean @ Q
            C = Q.T @ C @ Q
            advance(tuple(steps), momentum, count, mean, C, gains)  # type: ignore[arg-type]
            mean = mean @ Q.T
            C = Q @ C @ Q.T
        C += _added(gains[0], uneven * noise, Q)
        before = noise
        noise = dynamics.noise(mean[0], C[0])
        if count > 1:  # the steps met the noise as it changed
            ramp = gains[1] * (uneven / count)
            if feedback > _LITTLE_FEEDBACK:
                echo = dynamics.noise(mean[0], C[0] + _added(ramp[0], noise - before, Q)) - noise
                noise = noise + _with_all_echoes(echo, noise - before, moments.roots)
            C += _added(ramp, noise - before, Q)
        t += count
        marks.append((t, *_error(moments.roots, mean[0], C[0])))
        changes = max(
            _change(before.diagonal() @ (1 / moments.h), noise.diagonal() @ (1 / moments.h)),
            _change(before.trace(), noise.trace()),
            _change(marks[-2][1], marks[-1][1]) / _ERROR_CHANGE,
            _bend(marks[-3:]) / _BEND,
        )
        wanted = max(min(1.5 * wanted, count * math.sqrt(tolerance * care) / (changes + 1e-9)), 1.0)
    return Marks(*map(np.array, zip(*marks, strict=True)))


def _added(gain: Array, noise: Array, Q: Array | None) -> Array:
    return gain * noise if Q is None else Q @ (gain * (Q.T @ noise @ Q)) @ Q.T


def _with_all_echoes(echo: Array, change: Array, roots: Array) -> Array:
    """A change in the noise changes the error, and so the noise again. The echoes are taken as a geometric series."""
    first, second = (each / np.outer(roots, roots) for each in (change, echo))
    ratio = np.vdot(second, second) / np.vdot(first, second) if np.vdot(first, second) > 0 else 0.0
    return echo / (1 - min(ratio, _MOST_ECHO))


def _error(roots: Array, mean: Array, covariance: Array) -> tuple[float, float]:
    """The mean of eᵀHe, and its variance if e is normal."""
    x = roots * mean
    white = covariance * np.outer(roots, roots)
    return x @ x + max(white.trace(), 0), max(2 * np.vdot(white, white) + 4 * x @ white @ x, 0)


def _change(before: Any, after: Any) -> float:
    """On the log scale. Values that have sunk to rounding do not change."""
    return abs(math.log((abs(after) + 1e-200) / (abs(before) + 1e-200))) if math.isfinite(after) else math.inf


def _bend(marks: list[tuple[int, Any, Any]]) -> float:
    """How far ln(error) has ended from the line through the two marks before. Momentum makes it swing."""
    if len(marks) < 3 or not all(0 < error < math.inf for _, error, _ in marks):
        return 0.0
    (t0, first, _), (t1, second, _), (t2, last, _) = marks
    return abs(math.log(last / second) - math.log(second / first) * (t2 - t1) / (t1 - t0))
