"""Take the steps of a chain of built-in transforms inside a compiled loop, with the arithmetic of `transforms`."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from itercast.algorithms import transforms
from itercast.algorithms.gradient_method import GradientMethod
from itercast.algorithms.transforms import Clip, Momentum, ScaleByAdam, Sign, Transform, WeightDecay
from itercast.compiled import inner
from itercast.compiled.loops import dot, scale
from itercast.model.pairs import defining_class
from itercast.support.checks import Array

CLIP, WEIGHT_DECAY, MOMENTUM, SIGN, ADAM = range(5)
_CODES: dict[type[Transform], int] = {
    Clip: CLIP,
    WeightDecay: WEIGHT_DECAY,
    Momentum: MOMENTUM,
    Sign: SIGN,
    ScaleByAdam: ADAM,
}
_STATE_VECTORS = {MOMENTUM: 1, ADAM: 2}
_STEP_FUNCTIONS = "begin", "init", "update", "descend", "step", "iterate"


class CompiledChain(NamedTuple):
    """A gradient method as kernels take it."""

    codes: Array  # These name the transforms, in the order in which they act.
    settings: Array  # Row i holds the numbers in the fields of transform i.
    average: float  # This is the decay of the average of the iterates, or 0 if there is none.
    state_vectors: int  # The transforms keep so many vectors between steps. All of them start at zero.


def compiled_chain(method: GradientMethod) -> CompiledChain | None:
    """Return the method as kernels take it, or None if any part of its step is a user's own Python code."""
    chain = [*([] if method.clip is None else [Clip(method.clip)]), *method.transforms()]
    if _has_own_step(type(method)) or any(type(transform) not in _CODES for transform in chain):
        return None
    codes = [_CODES[type(transform)] for transform in chain]
    settings = np.zeros((len(chain), 3))
    for row, transform in zip(settings, chain, strict=True):
        numbers = (
            [*transform.betas, transform.eps] if isinstance(transform, ScaleByAdam) else [*vars(transform).values()]
        )
        row[: len(numbers)] = numbers
    state_vectors = sum(_STATE_VECTORS.get(code, 0) for code in codes)
    return CompiledChain(np.array(codes, np.int64), settings, method.average or 0.0, state_vectors)


@cache
def _has_own_step(kind: type) -> bool:
    return any(defining_class(kind, name) is not GradientMethod for name in _STEP_FUNCTIONS)


@inner
def descend(
    chain: CompiledChain, gradient: Array, theta: Array, average: Array, state: Array, rate: float, t: int
) -> None:
    """Take step t in place, as `GradientMethod.descend` does. The gradient is overwritten by the step's direction.

    `state` has `chain.state_vectors` rows. The `average` of the iterates is left alone if the method keeps none. The
    arithmetic has the precision of θ.
    """
    number = theta.dtype.type
    size = len(theta)
    row = 0
    for part in range(len(chain.codes)):
        code = chain.codes[part]
        setting = number(chain.settings[part, 0])
        if code == CLIP:
            norm = math.sqrt(dot(gradient, gradient, size))
            scale(number(transforms.clipping_factor(norm, chain.settings[part, 0])), gradient)
        elif code == WEIGHT_DECAY:
            for j in range(size):
                gradient[j] = transforms.with_weight_decay(gradient[j], theta[j], setting)
        elif code == MOMENTUM:
            _accumulate_velocity(setting, gradient, state[row])
            row += 1
        elif code == SIGN:
            for j in range(size):
                gradient[j] = np.sign(gradient[j])
        else:
            _scale_by_adam(chain.settings[part], t, gradient, state[row], state[row + 1])
            row += 2
    for j in range(size):
        theta[j] -= number(rate) * gradient[j]
    if chain.average:
        for j in range(size):
            average[j] = transforms.moving_average(average[j], theta[j], number(chain.average))


@inner
def _accumulate_velocity(momentum: float, gradient: Array, velocity: Array) -> None:
    for j in range(len(gradient)):
        gradient[j] = velocity[j] = transforms.with_momentum(gradient[j], velocity[j], momentum)


@inner
def _scale_by_adam(settings: Array, t: int, gradient: Array, means: Array, squares: Array) -> None:
    number = gradient.dtype.type
    betas = number(settings[0]), number(settings[1])
    eps = max(number(settings[2]), np.finfo(gradient.dtype).tiny)
    of_mean, of_square = transforms.adam_corrections((settings[0], settings[1]), t)
    corrections = number(of_mean), number(of_square)
    for j in range(len(gradient)):
        mean = transforms.moving_average(means[j], gradient[j], betas[0])
        square = transforms.moving_average(squares[j], gradient[j] * gradient[j], betas[1])
        means[j] = mean
        squares[j] = square
        gradient[j] = transforms.adam_direction(mean, square, corrections, eps)
