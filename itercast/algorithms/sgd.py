"""Stochastic gradient descent."""

from dataclasses import dataclass

from itercast.algorithms.gradient_method import GradientMethod
from itercast.algorithms.transforms import Momentum, Transform, WeightDecay
from itercast.model import AbstractProblem
from itercast.model.fields import optional
from itercast.model.landscape import landscape_of
from itercast.model.method import TorchOptimizer
from itercast.model.rates import MAX_LAM
from itercast.support.checks import number


@dataclass(frozen=True, eq=False, repr=False)
class SGD(GradientMethod):
    """Minibatch gradient descent, with momentum β and weight decay ρ as PyTorch has them. From a velocity P = 0:

        P ← βP + gradient + ρθ        θ ← θ − learning_rate·P

    The gradient is that of the mean loss, which for least squares is half the mean squared error.

    m: the batch size.
    learning_rate: a number, one for each step, or a schedule. Or give its inverse, `lam`.
    momentum: β, from 0 to 0.999.
    weight_decay: ρ.
    clip, average: as for `GradientMethod`.

    >>> print(SGD(m=16, learning_rate=0.1, momentum=0.9))
    SGD, m = 16, learning rate = 0.1, momentum = 0.9
    """

    momentum: float = optional(0.0)
    weight_decay: float = optional(0.0)

    vectorised = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(momentum=number("momentum", self.momentum, 0, 0.999))
        self._set(weight_decay=number("weight_decay", self.weight_decay, 0, MAX_LAM))

    def transforms(self) -> list[Transform]:
        decay = [WeightDecay(self.weight_decay)] if self.weight_decay else []
        momentum = [Momentum(self.momentum)] if self.momentum else []
        return [*decay, *momentum]

    def in_pytorch(self, loss_scale: float) -> TorchOptimizer:
        decay = self.weight_decay * loss_scale
        return self._as_torch("SGD", loss_scale, 1 / loss_scale, momentum=self.momentum, weight_decay=decay)

    def least_lam(self, problem: AbstractProblem) -> float:
        return landscape_of(problem).least_gradient_lam(self.m, self.momentum) + self.weight_decay

    def largest_rate(self, problem: AbstractProblem) -> float:
        without_decay = landscape_of(problem).stability_limit(self.m, self.momentum)
        if not self.weight_decay:
            return without_decay
        return 1 / (1 / without_decay + self.weight_decay / (2 + 2 * self.momentum))
