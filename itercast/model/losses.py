"""Convex losses ℓ(output, y) of a single sample. A loss knows no model and no method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from inspect import isabstract
from typing import Any, ClassVar, NamedTuple

import numpy as np

from itercast.model.fields import Named, described
from itercast.support.checks import Array, UnconvergedError, choose

HUBER_THRESHOLD = 1.0
_KINDS: dict[str, type["Loss"]] = {}
_MOST_ITERATIONS = 200
_TOLERANCE = 1e-10  # This is the accuracy of a proximal map, relative to the length of a gradient step.


class Loss(Named, ABC):
    """A convex loss. Subclass this, and write `value` and `gradient`.

    Each function takes arrays of outputs and of targets, with any leading axes, and treats each sample alone. If the
    model has several outputs, they lie along a last axis, and the loss of a sample is the sum over that axis.

    >>> class Pinball(Loss):
    ...     def value(self, output, y):
    ...         return np.maximum(0.9 * (y - output), 0.1 * (output - y))
    ...     def gradient(self, output, y):
    ...         return np.where(output < y, -0.9, 0.1)
    >>> Pinball().prox(np.array([0.0, 0.8]), np.ones(2), 0.5).round(6).tolist()
    [0.45, 1.0]
    """

    # A reported loss is this times `value`, so that it is on the scale of PyTorch's own losses.
    reported_scale: ClassVar[float] = 1.0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _KINDS[cls.name] = cls

    @abstractmethod
    def value(self, output: Array, y: Array) -> Array:
        """Return the loss of each output."""

    @abstractmethod
    def gradient(self, output: Array, y: Array) -> Array:
        """Return the derivative of the loss in each output."""

    def hessian(self, output: Array, y: Array) -> Array:
        """Return the second derivative of the loss in each output. By default it is a finite difference."""
        width = 1e-6 * (1 + np.abs(output))
        change = self.gradient(output + width, y) - self.gradient(output - width, y)
        return np.asarray(change / (2 * width))

    def prox(self, output: Array, y: Array, step: Array | float) -> Array:
        """Return the proximal map: the u that minimises ℓ(u, y) + (u − output)²/(2·step).

        By default it is found by Newton's method, which falls back on bisection wherever it would leave the bracket.
        """
        gradient_step = output - step * self.gradient(output, y)
        low = np.minimum(output, gradient_step)
        high = np.maximum(output, gradient_step)
        tolerance = _TOLERANCE * (high - low) + 4 * np.spacing(np.abs(output))
        u: Array = (low + high) / 2
        last_move = high - low
        for _ in range(_MOST_ITERATIONS):
            excess = u - output + step * self.gradient(u, y)
            low = np.where(excess <= 0, u, low)
            high = np.where(excess >= 0, u, high)
            is_unsettled = np.minimum(np.abs(excess), high - low) > tolerance
            if not is_unsettled.any():
                return u
            newton = u - excess / (1 + step * self.hessian(u, y))
            makes_progress = (low <= newton) & (newton <= high) & (np.abs(newton - u) < last_move / 2)
            following = np.where(makes_progress, newton, (low + high) / 2)
            last_move = np.abs(following - u)
            u = np.where(is_unsettled, following, u)
        raise UnconvergedError(f"the proximal map of {self.title} was not found: check that the loss is convex")

    def description(self, whole: bool = False) -> str | dict[str, Any]:
        """Return the loss as files store it: its name, with its settings if it has any."""
        own = {name: described(value, whole) for name, value in vars(self).items() if not name.startswith("_")}
        return {"name": self.name, **own} if own else self.name

    def settings(self, whole: bool = False) -> dict[str, Any]:
        return {"loss": self.description(whole)}


class LossShape(NamedTuple):
    """A built-in loss as kernels take it. Unless it is logistic, −ℓ′ = clip((y − output)/softness, ±cap)."""

    softness: float
    cap: float
    logistic: bool


class CompiledLoss(Loss):
    """A loss that the compiled theories, samplers and solvers know by its `shape`."""

    shape: ClassVar[LossShape]


class Squared(CompiledLoss):
    """Half the squared residual. It is reported as the whole squared residual, as by PyTorch's `MSELoss`."""

    shape = LossShape(1.0, math.inf, False)
    reported_scale = 2.0

    def value(self, output: Array, y: Array) -> Array:
        return np.asarray(np.square(output - y) / 2)

    def gradient(self, output: Array, y: Array) -> Array:
        return output - y

    def hessian(self, output: Array, y: Array) -> Array:
        return np.ones_like(output)

    def prox(self, output: Array, y: Array, step: Array | float) -> Array:
        return (output + step * y) / (1 + step)


class Huber(CompiledLoss):
    """Huber's loss, which is half the squared residual up to a residual of 1, and grows linearly from there."""

    shape = LossShape(1.0, HUBER_THRESHOLD, False)

    def value(self, output: Array, y: Array) -> Array:
        slope = self.gradient(output, y)
        return np.asarray(slope * (output - y - slope / 2))

    def gradient(self, output: Array, y: Array) -> Array:
        return np.asarray(np.clip(output - y, -HUBER_THRESHOLD, HUBER_THRESHOLD))

    def hessian(self, output: Array, y: Array) -> Array:
        return np.where(np.abs(output - y) <= HUBER_THRESHOLD, 1.0, 0.0)

    def prox(self, output: Array, y: Array, step: Array | float) -> Array:
        return np.asarray(output - step * np.clip((output - y) / (1 + step), -HUBER_THRESHOLD, HUBER_THRESHOLD))


class Absolute(CompiledLoss):
    """The absolute value of the residual."""

    shape = LossShape(0.0, 1.0, False)

    def value(self, output: Array, y: Array) -> Array:
        return np.asarray(np.abs(output - y))

    def gradient(self, output: Array, y: Array) -> Array:
        return np.asarray(np.sign(output - y))

    def hessian(self, output: Array, y: Array) -> Array:
        return np.zeros_like(output)

    def prox(self, output: Array, y: Array, step: Array | float) -> Array:
        return np.asarray(output - np.clip(output - y, -step, step))


class Logistic(CompiledLoss):
    """The cross-entropy of a log-odds. A positive y is one class, so the labels may be 0 and 1, or −1 and 1."""

    shape = LossShape(1.0, 1.0, True)

    def value(self, output: Array, y: Array) -> Array:
        return np.logaddexp(0, np.where(y > 0, -output, output))

    def gradient(self, output: Array, y: Array) -> Array:
        return np.asarray((1 + np.tanh(output / 2)) / 2 - (y > 0))

    def hessian(self, output: Array, y: Array) -> Array:
        return np.asarray((1 - np.tanh(output / 2) ** 2) / 4)


class Softmax(Loss):
    """The cross-entropy of one logit for each class. y holds each sample's class number, on a last axis of length 1."""

    def value(self, output: Array, y: Array) -> Array:
        shifted = output - output.max(axis=-1, keepdims=True)
        own = np.take_along_axis(shifted, np.broadcast_to(y.astype(np.intp), (*output.shape[:-1], 1)), axis=-1)
        losses: Array = np.log(np.exp(shifted).sum(axis=-1, keepdims=True)) - own
        return losses

    def gradient(self, output: Array, y: Array) -> Array:
        slopes: Array = self.probabilities(output) - _is_own_class(output, y)
        return slopes

    def hessian(self, output: Array, y: Array) -> Array:
        """Return the diagonal of the Hessian, which is diag(p) − ppᵀ for the probabilities p."""
        p = self.probabilities(output)
        return np.asarray(p * (1 - p))

    def prox(self, output: Array, y: Array, step: Array | float) -> Array:
        """Return the proximal map, for a step that is the same in all of a sample's outputs.

        It is z − step·p, where z = output + step·indicator, and p are the probabilities at the result. Then
        step·p = ω(z + c) for Wright's function ω and one number c. The sum of those is convex and increasing in c, so
        Newton's method finds c from above.
        """
        from scipy.special import wrightomega  # It is slow to import.

        step = np.maximum(step, 1e-300)
        z: Array = output + step * _is_own_class(output, y)
        shifted = z - z.max(axis=-1, keepdims=True)
        c = step + np.log(step)
        for _ in range(_MOST_ITERATIONS):
            moves: Array = wrightomega(shifted + c)
            excess = moves.sum(axis=-1, keepdims=True) - step
            if not np.any(excess > _TOLERANCE * step):
                return np.asarray(z - moves)
            c = c - excess / np.sum(moves / (1 + moves), axis=-1, keepdims=True)
        raise UnconvergedError("the proximal map of the softmax loss was not found")

    @staticmethod
    def probabilities(output: Array) -> Array:
        """Return the probability of each class."""
        odds: Array = np.exp(output - output.max(axis=-1, keepdims=True))
        odds /= odds.sum(axis=-1, keepdims=True)
        return odds


def _is_own_class(output: Array, y: Array) -> Array:
    indicators: Array = y == np.arange(output.shape[-1])
    return indicators


SQUARED = Squared()
LOSSES: dict[str, CompiledLoss] = {loss.name: loss for loss in (SQUARED, Huber(), Absolute(), Logistic())}


def loss_from(given: str | Loss | type[Loss] | Mapping[str, Any]) -> Loss:
    """Return the loss that is given as itself, by its class or name, or as `Loss.description` stores it."""
    if isinstance(given, Loss):
        return given
    if isinstance(given, type) and issubclass(given, Loss):
        return given()
    settings = dict(given) if isinstance(given, Mapping) else {"name": given}
    kinds = {name: kind for name, kind in _KINDS.items() if not isabstract(kind)}
    kind = choose("loss", str(settings.pop("name", None)).lower(), kinds)
    try:
        return kind(**settings)
    except TypeError as error:
        raise ValueError(f"the loss {kind.name} cannot be made from {settings}: {error}") from None
