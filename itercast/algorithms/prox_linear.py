"""The stochastic prox-linear method."""

import math
from dataclasses import dataclass

import numpy as np

from itercast.algorithms.linear import times
from itercast.algorithms.proximal import proximal_move
from itercast.model import AbstractProblem, Minibatch, SteppedMethod
from itercast.model.fields import optional
from itercast.model.landscape import landscape_of
from itercast.model.pairs import defining_class
from itercast.model.rates import MAX_LAM
from itercast.support.checks import Array, number


@dataclass(frozen=True, eq=False, repr=False)
class ProxLinear(SteppedMethod):
    """The stochastic prox-linear method. Each step minimises the batch's loss with the model made linear at θ:

        Δ = argmin mean ℓ(output + JΔ, y) + (λ/2)‖Δ‖² + (ρ/2)‖θ + Δ‖²

    For the squared loss and ρ = 0, that is Δ = Jᵀ(JJᵀ + λmI)⁻¹(y − output). On rank-one sensing, Lou, Verchand and
    Pananjady prove its recursion for m ≤ d and λ ≥ C(1 + σ)d/m. They leave C open, and itercast takes ½.

    m: the batch size.
    lam: the inverse step size λ, as a number or as one for each step. Or give `learning_rate`, which is 1/λ.
    weight_decay: ρ.

    >>> print(ProxLinear(m=32, lam=10))
    prox-linear, m = 32, λ = 10
    """

    weight_decay: float = optional(0.0)

    title = "prox-linear"
    is_known_by_lam = True
    vectorised = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(weight_decay=number("weight_decay", self.weight_decay, 0, MAX_LAM))

    def step(self, theta: Array, batch: Minibatch, t: int) -> Array:
        lam = self.lam_at(t) + self.weight_decay
        if lam == math.inf:
            return theta
        problem = batch.problem
        own_step = getattr(problem, "ridge_step", None)  # A problem may have a quicker way to a least-squares step.
        if own_step and not self.weight_decay and (stepped := own_step(theta, batch.samples, lam)) is not None:
            return np.asarray(stepped)
        if t == 0:
            _require_named_loss(theta, batch)
        shrinkage = -self.weight_decay / lam * theta  # The two penalties are one penalty, centred on θ + shrinkage.
        output = batch.output(theta)
        J = batch.jacobian(theta).reshape(*theta.shape[:-1], -1, theta.shape[-1])
        output = output + times(J, shrinkage).reshape(output.shape)
        weights = problem.sample_weights(batch.samples)
        return theta + shrinkage + proximal_move(J, output, batch.y, weights, lam, problem.loss_function)

    def least_lam(self, problem: AbstractProblem) -> float:
        return landscape_of(problem).least_proximal_lam(self.m)


def _require_named_loss(theta: Array, batch: Minibatch) -> None:
    """Refuse a problem whose own `gradient` is not that of the loss that it names, which prox-linear would minimise."""
    problem = batch.problem
    if defining_class(type(problem), "gradient") is AbstractProblem:
        return
    own = batch.gradient(theta)
    of_named_loss = AbstractProblem.gradient(problem, theta, batch.samples)
    if np.linalg.norm(own - of_named_loss) > 1e-4 * np.linalg.norm(own) + 1e-12 * np.linalg.norm(theta):
        raise ValueError(
            f"{type(problem).__name__}.gradient is not the gradient of the {problem.loss_function.name} loss, which "
            'prox-linear would minimise. Name the loss in the problem, as in loss = "logistic", or give it a Loss'
        )
