"""The base of every method that needs nothing from a batch but its gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from itercast.algorithms.transforms import Clip, Transform, TransformState, moving_average
from itercast.model import AbstractProblem, Minibatch, SteppedMethod
from itercast.model.fields import opt_in
from itercast.model.landscape import landscape_of
from itercast.model.method import TorchOptimizer
from itercast.model.problem import Start
from itercast.support.checks import Array, number


class GradientState(NamedTuple):
    """What a gradient method carries from one step to the next."""

    theta: Array
    state: TransformState
    average: Array  # This is the moving average of the iterates, or θ itself if there is none.


@dataclass(frozen=True, eq=False, repr=False)
class GradientMethod(SteppedMethod):
    """A method that steps by θ ← θ − learning_rate·direction, where the direction is made from gradients alone.

    Subclass this as a frozen dataclass. Either list the `transforms` that make the direction, or write `init` and
    `update` yourself. θ and the gradient may have a first axis of trials if you set `vectorised = True`.

    m: the batch size.
    learning_rate, lam: as for `SteppedMethod`.
    clip: shorten each batch's gradient to at most this norm, before anything else is done with it.
    average: measure an exponential moving average of the iterates, which keeps this share of itself at each step.
    """

    clip: float | None = opt_in(None)
    average: float | None = opt_in(None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clip is not None:
            self._set(clip=number("clip", self.clip, 1e-150, 1e150))
        if self.average is not None:
            self._set(average=number("average", self.average, 0, 1 - 1e-9) or None)

    def transforms(self) -> Sequence[Transform]:
        """Return the parts that turn a gradient into a direction, in the order in which they act."""
        return ()

    def init(self, theta: Array) -> TransformState:
        """Return the state before the first step."""
        return [transform.init(theta) for transform in self._chain]

    def update(self, gradient: Array, state: TransformState, theta: Array, t: int) -> tuple[Array, TransformState]:
        """Return the direction of step t, and the next state."""
        next_states = []
        for transform, own_state in zip(self._chain, state, strict=True):
            gradient, next_state = transform.update(gradient, own_state, theta, t)
            next_states.append(next_state)
        return gradient, next_states

    def begin(self, theta: Array) -> GradientState:
        return GradientState(theta, self.init(theta), theta)

    def step(self, carried: GradientState, batch: Minibatch, t: int) -> GradientState:
        return self.descend(carried, batch.gradient(carried.theta), t)

    def descend(self, carried: GradientState, gradient: Array, t: int) -> GradientState:
        """Take step t with this gradient, wherever it came from."""
        if self.clip is not None:
            gradient, _ = Clip(self.clip).update(gradient, None, carried.theta, t)
        direction, state = self.update(gradient, carried.state, carried.theta, t)
        theta = carried.theta - direction / self.lam_at(t)
        average = theta if self.average is None else moving_average(carried.average, theta, self.average)
        return GradientState(theta, state, average)

    def iterate(self, carried: GradientState) -> Array:
        return carried.average

    def guarded(self, problem: AbstractProblem, start: Start) -> Self:
        if self.clip is not None:
            return self
        clip = landscape_of(problem).guarding_clip(self.m, start)
        return self if clip is None else self.with_settings(clip=clip)

    def _as_torch(self, name: str, loss_scale: float, rate_factor: float = 1.0, **settings: object) -> TorchOptimizer:
        """Return this optimizer of PyTorch's, together with the method's clipping and averaging."""
        return TorchOptimizer(name, settings, rate_factor, self.clip and self.clip * loss_scale, self.average)

    @cached_property
    def _chain(self) -> Sequence[Transform]:
        return self.transforms()
