"""The parts that gradient methods are chained from. Each turns a gradient into the next part's input.

The arithmetic of each part is one small function that works on NumPy arrays and inside compiled loops alike, so that
every engine takes the same steps.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from itercast.compiled import inline
from itercast.support.checks import Array

Numbers: TypeAlias = Any  # This is a number, a NumPy array, or the lanes of a compiled loop.
TransformState: TypeAlias = Any


@inline
def clipping_factor(norm: Numbers, clip: float) -> Numbers:
    """Return the factor that shortens a gradient of this norm to a norm of at most `clip`."""
    return clip / np.maximum(norm, clip)


@inline
def with_weight_decay(gradient: Numbers, theta: Numbers, weight_decay: float) -> Numbers:
    """Add the gradient of the penalty (weight_decay/2)·‖θ‖²."""
    return gradient + weight_decay * theta


@inline
def with_momentum(gradient: Numbers, velocity: Numbers, momentum: float) -> Numbers:
    """Return the next velocity of heavy-ball momentum, as PyTorch's SGD has it."""
    return gradient + momentum * velocity


@inline
def moving_average(average: Numbers, value: Numbers, decay: float) -> Numbers:
    """Return an exponential moving average after it has taken in one more value."""
    return value + decay * (average - value)


@inline
def adam_direction(mean: Numbers, square: Numbers, corrections: tuple[float, float], eps: float) -> Numbers:
    """Return Adam's step for a learning rate of 1, from its two moving averages and their bias corrections."""
    return mean * corrections[0] / (np.sqrt(square * corrections[1]) + eps)


@inline
def adam_corrections(betas: tuple[float, float], t: int) -> tuple[float, float]:
    """Return the factors that remove the bias of Adam's two averages at step t, which counts from 0."""
    return 1 / (1 - betas[0] ** (t + 1)), 1 / (1 - betas[1] ** (t + 1))


class Transform(ABC):
    """One part of a gradient method. θ and the gradient may have a first axis of trials."""

    def init(self, theta: Array) -> TransformState:
        """Return the state before the first step."""
        return None

    @abstractmethod
    def update(self, gradient: Array, state: TransformState, theta: Array, t: int) -> tuple[Array, TransformState]:
        """Return the transformed gradient at step t, and the next state."""


@dataclass(frozen=True)
class Clip(Transform):
    """Shorten the gradient wherever its norm exceeds `clip`."""

    clip: float

    def update(self, gradient: Array, state: None, theta: Array, t: int) -> tuple[Array, None]:
        norm = np.sqrt(np.vecdot(gradient, gradient))[..., None]
        return gradient * clipping_factor(norm, self.clip), None


@dataclass(frozen=True)
class WeightDecay(Transform):
    """Add weight_decay·θ. Before a scaling this is an L2 penalty, and after one it is decoupled weight decay."""

    weight_decay: float

    def update(self, gradient: Array, state: None, theta: Array, t: int) -> tuple[Array, None]:
        return with_weight_decay(gradient, theta, self.weight_decay), None


@dataclass(frozen=True)
class Momentum(Transform):
    """Replace the gradient by a velocity that accumulates it."""

    momentum: float

    def init(self, theta: Array) -> Array:
        return np.zeros_like(theta)

    def update(self, gradient: Array, state: Array, theta: Array, t: int) -> tuple[Array, Array]:
        velocity = with_momentum(gradient, state, self.momentum)
        return velocity, velocity


@dataclass(frozen=True)
class Sign(Transform):
    """Keep only the sign of each coordinate."""

    def update(self, gradient: Array, state: None, theta: Array, t: int) -> tuple[Array, None]:
        return np.sign(gradient), None


class AdamMoments(NamedTuple):
    """The moving averages of the gradient and of its square."""

    mean: Array
    square: Array


@dataclass(frozen=True)
class ScaleByAdam(Transform):
    """Divide the gradient's moving average by the root of its square's, coordinate by coordinate."""

    betas: tuple[float, float]
    eps: float

    def init(self, theta: Array) -> AdamMoments:
        return AdamMoments(np.zeros_like(theta), np.zeros_like(theta))

    def update(self, gradient: Array, state: AdamMoments, theta: Array, t: int) -> tuple[Array, AdamMoments]:
        mean = moving_average(state.mean, gradient, self.betas[0])
        square = moving_average(state.square, gradient * gradient, self.betas[1])
        direction = adam_direction(mean, square, adam_corrections(self.betas, t), self.eps)
        return direction, AdamMoments(mean, square)
