"""Solve the mean-field equations once, on one set of draws. They are causal, so the solution goes forwards in time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from itercast.predictions.reuse.blocks import Blocks
from itercast.predictions.reuse.cohorts import JITTER
from itercast.predictions.reuse.samples import Batch, Rows, SampleProcess
from itercast.predictions.reuse.weights import WeightProcess
from itercast.support.checks import Array, UnconvergedError

_MOST_ITERATIONS = 100
_ANDERSON_DEPTH = 8
_DIVERGED = 1e30


class Moments(NamedTuple):
    """One step's row of the covariance C and of the response R, for each side."""

    covariance: Array
    response: Array


class Solution(NamedTuple):
    """What one solution gives at the edges of the blocks. From where it diverges, the numbers are NaN."""

    overlaps: Array  # (step, side): this is E[u·u★] for a fresh sample,
    variances: Array  # (step, side): and this is E[u²].
    train_loss: Array  # It is found only at the blocks' `measured_edges`.


def solve(
    samples: SampleProcess, weights: Sequence[WeightProcess], blocks: Blocks, tolerance: float | None, stop: Array
) -> Solution:
    """Advance both processes together. A `tolerance` asks for prox-linear steps, each of which is a fixed point."""
    steps = len(blocks.rates)
    overlaps, variances = np.full((2, steps + 1, len(weights)), np.nan)
    solution = Solution(overlaps, variances, np.full(steps + 1, np.nan))
    is_measured = blocks.measured_edges
    moments = Moments(np.array([side.first_moments[1] for side in weights]), np.zeros((len(weights), 0)))
    for t in range(steps + 1):
        if stop[0] or not np.abs(moments.covariance).max() < _DIVERGED:
            break
        overlaps[t] = moments.covariance[:, 0]
        variances[t] = moments.covariance[:, -1]
        samples.arrive(t, *moments, everyone=is_measured[t])
        if is_measured[t]:
            solution.train_loss[t] = samples.train_loss(moments.covariance)
        if t == steps:
            break
        batch = samples.batch(t)
        if tolerance is None:
            moments = _advance(weights, t, samples.gradient_step(batch))
        else:
            moments = _proximal_step(samples, weights, batch, moments, tolerance)
    return solution


def _advance(weights: Sequence[WeightProcess], t: int, rows: Rows) -> Moments:
    advanced = [side.advance(t, *own) for side, *own in zip(weights, *rows, strict=True)]
    return Moments(*map(np.array, zip(*advanced, strict=True)))


def _proximal_step(
    samples: SampleProcess, weights: Sequence[WeightProcess], batch: Batch, last: Moments, tolerance: float
) -> Moments:
    """Find the moments after a prox-linear step, whose gradients depend on those very moments.

    The iteration starts from a step that does not move, and is sped up by Anderson's mixing.
    """
    t = batch.step
    unmoved = np.hstack([last.covariance, last.covariance[:, -1:]])
    if t:
        response = np.hstack([last.response[:, :1], last.response])
    else:
        response = _advance(weights, 0, Rows(np.zeros_like(unmoved), np.zeros((len(weights), 1)))).response
    truth_variances = np.array([side.first_moments[0, 0] for side in weights])
    variance = last.covariance[:, -1] + truth_variances
    off_truth = np.abs(last.covariance[:, -1] - last.covariance[:, 0] ** 2 / truth_variances)

    guess = np.hstack([unmoved, response])
    images: list[Array] = []
    gaps: list[Array] = []
    for _ in range(_MOST_ITERATIONS):
        covariance, response = map(np.ascontiguousarray, np.hsplit(guess, [t + 3]))
        moments = _advance(weights, t, samples.proximal_step(batch, covariance, response))
        images.append(np.hstack(moments))
        if not np.isfinite(images[-1]).all():
            return moments
        gaps.append(images[-1] - guess)
        gaps[-1][:, t + 2] -= 2 * gaps[-1][:, t + 1]  # This turns the gap in C(t + 1, t + 1) into that of the move's.

        move = np.abs(moments.covariance[:, -1] - 2 * moments.covariance[:, -2] + last.covariance[:, -1])
        square = (move + 0.01 * off_truth + JITTER * variance)[:, None]
        scale = np.empty_like(guess)
        scale[:, : t + 2] = np.sqrt(square * variance[:, None])
        scale[:, t + 2 : t + 3] = square
        scale[:, t + 3 :] = np.abs(moments.response).max(axis=1, keepdims=True)
        if np.abs(gaps[-1] / scale).max() < tolerance:
            return moments
        guess = _anderson_mix(np.array(images[-_ANDERSON_DEPTH:]), np.array(gaps[-_ANDERSON_DEPTH:]) / scale)
    raise UnconvergedError("the theory's equations for a prox-linear step did not settle: raise λ")


def _anderson_mix(images: Array, gaps: Array) -> Array:
    """Return the affine combination of the images whose combined gap is least."""
    if len(images) == 1:
        return np.asarray(images[0])
    flat = gaps.reshape(len(gaps), -1)
    shares = np.linalg.lstsq((flat[-1] - flat[:-1]).T, flat[-1], rcond=1e-8)[0]
    return np.asarray(images[-1] + np.tensordot(shares, images[:-1] - images[-1], 1))
