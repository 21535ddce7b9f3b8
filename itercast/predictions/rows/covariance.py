"""Carry the error's mean and its whole covariance along a schedule.

The noise costs a pass over the rows, and changes slowly. So it is computed only at the ends of blocks of steps, which
are as long as keeps its change small.
"""

import math
from typing import NamedTuple

import numpy as np

from itercast.predictions.rows.blocks import advance
from itercast.predictions.rows.dynamics import GradientDynamics
from itercast.support.checks import Array

# These set the length of a block, as multiples of the change that is allowed in the logarithm of the noise.
_ERROR_CHANGE = 2.0
_LAM_CHANGE = 2.0
_DEPARTURE = 0.4
_MOST_FEEDBACK = 0.97  # This keeps the geometric series of the noise's feedback finite.
_LITTLE_FEEDBACK = 0.2  # Below this, the feedback within a block is not worth a pass over the rows.
_LEAST_SHARE_OF_TOLERANCE = 0.05  # However near the stability limit, blocks get no shorter than at this share.


class ErrorMoments(NamedTuple):
    """The mean and the variance of the squared error, at the end of each block of steps."""

    step: Array
    mean: Array
    variance: Array


def follow(dynamics: GradientDynamics, first: Array, lam: Array, tolerance: float, stop: Array) -> ErrorMoments:
    """Run the recursion from the error `first`, with these inverse learning rates.

    `tolerance` is the change in the logarithm of the noise to allow within a block. At 0, each block is one step.
    """
    moments = dynamics.moments
    momentum = dynamics.momentum
    d = len(first)
    mean = np.vstack([first, np.zeros(d)])
    C = np.zeros((4 if momentum else 1, d, d))
    gains = np.empty((2, *C.shape))
    lam_variation = np.cumsum(np.abs(np.diff(np.log(lam), prepend=np.log(lam[:1]))))
    recorded: list[tuple[int, float, float]] = [(0, first**2 @ moments.h, 0.0)]
    noise: Array | None = None
    block_length = 1.0
    t = 0
    while t < len(lam) and not stop[0] and recorded[-1][1] < 1e250:
        feedback = dynamics.feedback(lam[t])
        # Feedback magnifies what a block gets wrong.
        block_tolerance = tolerance * max(1 - feedback, _LEAST_SHARE_OF_TOLERANCE)
        end_of_steady_rate = int(
            np.searchsorted(lam_variation, lam_variation[t] + _LAM_CHANGE * block_tolerance, side="right")
        )
        count = min(int(block_length), end_of_steady_rate - t)
        rates = 1 / lam[t : t + count]
        steps = dynamics.steps(float(1 / rates.mean()) if np.ptp(rates) else lam[t])
        Q = dynamics.rotation
        if noise is None or (Q is not None and lam[t] != lam[t - 1]):
            noise = dynamics.noise(mean[0], C[0])

        rate_variation = (rates @ rates) * len(rates) / rates.sum() ** 2
        if Q is None:
            advance(steps, momentum, count, mean, C, gains)
        else:
            mean = mean @ Q
            C = Q.T @ C @ Q
            advance(steps, momentum, count, mean, C, gains)
            mean = mean @ Q.T
            C = Q @ C @ Q.T
        C += _covariance_added(gains[0], rate_variation * noise, Q)
        before = noise
        noise = dynamics.noise(mean[0], C[0])
        if count > 1:  # The noise changed during the block, and is taken to have done so linearly.
            ramp = gains[1] * (rate_variation / count)
            if feedback > _LITTLE_FEEDBACK:
                feedback_on_noise = (
                    dynamics.noise(mean[0], C[0] + _covariance_added(ramp[0], noise - before, Q)) - noise
                )
                noise = noise + _sum_noise_feedback(feedback_on_noise, noise - before, moments.roots)
            C += _covariance_added(ramp, noise - before, Q)
        t += count
        recorded.append((t, *_error_moments(moments.roots, mean[0], C[0])))
        changes = max(
            _log_change(np.sum(before.diagonal() / moments.h), np.sum(noise.diagonal() / moments.h)),
            _log_change(before.trace(), noise.trace()),
            _log_change(recorded[-2][1], recorded[-1][1]) / _ERROR_CHANGE,
            _departure_from_trend(recorded[-3:]) / _DEPARTURE,
        )
        block_length = max(
            min(1.5 * block_length, count * math.sqrt(tolerance * block_tolerance) / (changes + 1e-9)), 1.0
        )
    return ErrorMoments(*map(np.array, zip(*recorded, strict=True)))


def _covariance_added(gain: Array, noise: Array, Q: Array | None) -> Array:
    """Return the covariance that this noise adds, given the gains in the basis Q in which steps are diagonal."""
    return gain * noise if Q is None else Q @ (gain * (Q.T @ noise @ Q)) @ Q.T


def _sum_noise_feedback(feedback_on_noise: Array, change: Array, roots: Array) -> Array:
    """Return the whole effect of a change in the noise on the noise, given its first round.

    A change in the noise changes the error, and so the noise again. Those rounds are summed as a geometric series.
    """
    first, second = (each / np.outer(roots, roots) for each in (change, feedback_on_noise))
    ratio = np.vdot(second, second) / np.vdot(first, second) if np.vdot(first, second) > 0 else 0.0
    return feedback_on_noise / (1 - min(ratio, _MOST_FEEDBACK))


def _error_moments(roots: Array, mean: Array, covariance: Array) -> tuple[float, float]:
    """Return the mean of the squared error eᵀHe, and its variance if e is normal."""
    x = roots * mean
    white = covariance * np.outer(roots, roots)
    return x @ x + max(white.trace(), 0), max(2 * np.vdot(white, white) + 4 * x @ white @ x, 0)


def _log_change(before: float, after: float) -> float:
    """Return the size of a change on a log scale. Values that have sunk to zero do not change."""
    return abs(math.log((abs(after) + 1e-200) / (abs(before) + 1e-200))) if math.isfinite(after) else math.inf


def _departure_from_trend(recorded: list[tuple[int, float, float]]) -> float:
    """Return how far the last log error lies from the line through the two before it, as momentum makes it do."""
    if len(recorded) < 3 or not all(0 < error < math.inf for _, error, _ in recorded):
        return 0.0
    (t0, first, _), (t1, second, _), (t2, last, _) = recorded
    return abs(math.log(last / second) - math.log(second / first) * (t2 - t1) / (t1 - t0))
