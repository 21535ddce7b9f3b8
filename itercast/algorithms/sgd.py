"""Minibatch gradient descent."""

from dataclasses import dataclass
from typing import NamedTuple

from itercast.model import AbstractProblem, Minibatch, SteppedMethod
from itercast.model.fields import optional
from itercast.model.method import MAX_LAM
from itercast.support.checks import Array, number


class Moving(NamedTuple):
    theta: Array
    velocity: Array | float


@dataclass(frozen=True, eq=False, repr=False)
class SGD(SteppedMethod):
    """Minibatch gradient descent, with momentum β and weight decay ρ as PyTorch has them. From P = 0:

        P⁺ = βP + gradient + ρθ        θ⁺ = θ − P⁺/λ

    The gradient is that of the mean loss, which for least squares is half the mean squared error.

    m: the batch size.
    lam: the inverse learning rate λ, as a number or as one for each step.
    momentum: β, from 0 to 0.999.
    weight_decay: ρ.

    >>> print(SGD(m=16, lam=10, momentum=0.9))
    SGD, m = 16, λ = 10, momentum = 0.9
    """

    momentum: float = optional(0.0)
    weight_decay: float = optional(0.0)

    vectorised = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(momentum=number("momentum", self.momentum, 0, 0.999))
        self._set(weight_decay=number("weight_decay", self.weight_decay, 0, MAX_LAM))

    def begin(self, theta: Array) -> Moving:
        return Moving(theta, 0.0)

    def step(self, carried: Moving, batch: Minibatch, t: int) -> Moving:
        velocity = batch.gradient(carried.theta)
        if self.weight_decay:
            velocity = velocity + self.weight_decay * carried.theta
        if self.momentum:
            velocity = velocity + self.momentum * carried.velocity
        return Moving(carried.theta - velocity / self.lam_at(t), velocity)

    def iterate(self, carried: Moving) -> Array:
        return carried.theta

    def least_lam(self, problem: AbstractProblem) -> float:
        return problem.least_gradient_lam(self.m, self.momentum) + self.weight_decay

    def largest_rate(self, problem: AbstractProblem) -> float:
        return 1 / (1 / problem.largest_rate(self.m, self.momentum) + self.weight_decay / (2 + 2 * self.momentum))
