"""Methods that scale each coordinate of the gradient, so that the learning rate is the length of its step."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from itercast.algorithms.gradient_method import GradientMethod
from itercast.algorithms.transforms import Momentum, ScaleByAdam, Sign, Transform, WeightDecay
from itercast.model import AbstractProblem
from itercast.model.fields import optional
from itercast.model.landscape import landscape_of
from itercast.model.method import TorchOptimizer
from itercast.model.rates import MAX_LAM
from itercast.schedules import LARGEST_RATE
from itercast.support.checks import number

_SIGN_EPS = 1e-18  # The square of this still fits in float32.
_USUAL_RATE = 1e-3  # This is PyTorch's default for Adam.


@dataclass(frozen=True, eq=False, repr=False)
class Adam(GradientMethod):
    """Adam with decoupled weight decay, which is PyTorch's `AdamW`.

    m: the batch size.
    learning_rate: a number, one for each step, or a schedule.
    betas: the decay rates of the moving averages of the gradient and of its square.
    eps: is added to the root of the second average.
    weight_decay: each step also shrinks θ by learning_rate·weight_decay of itself. Unlike PyTorch's, it defaults to 0.
    clip, average: as for `GradientMethod`.

    >>> from itercast.schedules import cosine
    >>> print(Adam(m=32, learning_rate=cosine(1e-3, warmup=100), weight_decay=0.01))
    Adam, m = 32, learning rate = cosine(0.001, warmup=100), weight decay = 0.01
    """

    betas: tuple[float, float] = optional((0.9, 0.999))
    eps: float = optional(1e-8)
    weight_decay: float = optional(0.0)

    vectorised = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.shape(self.betas) != (2,):
            raise ValueError(f"betas must be a pair of numbers, such as (0.9, 0.999), got {self.betas!r}")
        self._set(betas=tuple(number("each of betas", beta, 0, 1 - 1e-9) for beta in self.betas))
        self._set(eps=number("eps", self.eps, 1e-300, 1e300))
        self._set(weight_decay=number("weight_decay", self.weight_decay, 0, MAX_LAM))

    def transforms(self) -> list[Transform]:
        decay = [WeightDecay(self.weight_decay)] if self.weight_decay else []
        return [ScaleByAdam(self.betas, self.eps), *decay]

    def in_pytorch(self, loss_scale: float) -> TorchOptimizer:
        eps = self.eps * loss_scale
        return self._as_torch("AdamW", loss_scale, betas=self.betas, eps=eps, weight_decay=self.weight_decay)

    def with_default_rate(self, problem: AbstractProblem) -> Self:
        return self.with_settings(learning_rate=_default_learning_rate(problem))


@dataclass(frozen=True, eq=False, repr=False)
class SignSGD(GradientMethod):
    """Gradient descent that moves each coordinate by the learning rate, against the sign of its gradient.

    m: the batch size.
    learning_rate: a number, one for each step, or a schedule.
    momentum: take the sign of a velocity with this momentum. That method is also called Signum.
    weight_decay: decoupled, as for `Adam`.
    clip, average: as for `GradientMethod`.

    >>> print(SignSGD(m=32, learning_rate=1e-3))
    signSGD, m = 32, learning rate = 0.001
    """

    momentum: float = optional(0.0)
    weight_decay: float = optional(0.0)

    title = "signSGD"
    vectorised = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(momentum=number("momentum", self.momentum, 0, 0.999))
        self._set(weight_decay=number("weight_decay", self.weight_decay, 0, MAX_LAM))

    def transforms(self) -> list[Transform]:
        momentum = [Momentum(self.momentum)] if self.momentum else []
        decay = [WeightDecay(self.weight_decay)] if self.weight_decay else []
        return [*momentum, Sign(), *decay]

    def in_pytorch(self, loss_scale: float) -> TorchOptimizer | None:
        """Return AdamW without its moving averages, whose step is g/(|g| + eps). That cannot have momentum."""
        if self.momentum:
            return None
        return self._as_torch("AdamW", loss_scale, betas=(0.0, 0.0), eps=_SIGN_EPS, weight_decay=self.weight_decay)

    def with_default_rate(self, problem: AbstractProblem) -> Self:
        return self.with_settings(learning_rate=_default_learning_rate(problem))


def _default_learning_rate(problem: AbstractProblem) -> float:
    return float(np.clip(_USUAL_RATE * landscape_of(problem).coefficient_size(), 1 / MAX_LAM, LARGEST_RATE))
