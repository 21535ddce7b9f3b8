"""The stochastic prox-linear method."""

from dataclasses import dataclass

from itercast.algorithms.dual import dual_move
from itercast.algorithms.linear import ridge_move, times
from itercast.model import AbstractProblem, Minibatch, SteppedMethod
from itercast.model.fields import optional
from itercast.model.losses import SQUARED
from itercast.model.method import MAX_LAM
from itercast.support.checks import Array, number


@dataclass(frozen=True, eq=False, repr=False)
class ProxLinear(SteppedMethod):
    """The stochastic prox-linear method. Each step minimises the batch's loss with the model made linear at θ:

        Δ = argmin mean ℓ(output + JΔ, y) + (λ/2)‖Δ‖² + (ρ/2)‖θ + Δ‖²

    For the squared loss and ρ = 0, that is Δ = Jᵀ(JJᵀ + λmI)⁻¹(y − output). On rank-one sensing, Lou, Verchand and
    Pananjady prove its recursion for m ≤ d and λ ≥ C(1 + σ)d/m. They leave C open, and itercast takes ½.

    m: the batch size.
    lam: the inverse step size λ, as a number or as one for each step.
    weight_decay: ρ.

    >>> print(ProxLinear(m=32, lam=10))
    prox-linear, m = 32, λ = 10
    """

    weight_decay: float = optional(0.0)

    title = "prox-linear"
    vectorised = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(weight_decay=number("weight_decay", self.weight_decay, 0, MAX_LAM))

    def step(self, theta: Array, batch: Minibatch, t: int) -> Array:
        lam = self.lam_at(t) + self.weight_decay
        if not self.weight_decay and (stepped := batch.problem.ridge_step(theta, batch.samples, lam)) is not None:
            return stepped
        shrink = -self.weight_decay / lam * theta  # the two penalties are one, about θ + shrink
        J = batch.jacobian(theta)
        output = batch.output(theta) + times(J, shrink)
        loss = batch.problem.loss_function
        if loss == SQUARED:
            return theta + shrink + ridge_move(J, batch.y - output, lam * self.m)
        return theta + shrink + dual_move(J, output, batch.y, lam * self.m, loss)

    def least_lam(self, problem: AbstractProblem) -> float:
        return problem.least_proximal_lam(self.m)
