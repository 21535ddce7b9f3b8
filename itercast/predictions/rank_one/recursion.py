"""The four-dimensional recursions of prox-linear, SGD and alternating minimisation, behind one compiled function.

One set of kernels serves all three methods, so that comparing them compiles nothing three times.
"""

from typing import NamedTuple

import numpy as np

from itercast.algorithms import SGD, AltMin, ProxLinear
from itercast.compiled import expanded, inline, inner, kernel
from itercast.model import Method, Setting
from itercast.predictions.rank_one import alt_min, prox_linear, sgd
from itercast.predictions.rank_one.moments import Quadrature, quadrature
from itercast.predictions.rank_one.moves import apply_move
from itercast.predictions.theory import NEVER
from itercast.problems.geometry import Point, Sizes, sizes_of
from itercast.problems.starts import sq_error
from itercast.support.checks import Array

PROX_LINEAR, GRADIENT, ALTERNATING = range(3)
_METHOD_CODES: dict[type[Method], int] = {ProxLinear: PROX_LINEAR, SGD: GRADIENT, AltMin: ALTERNATING}


class Trajectory(NamedTuple):
    """A run of the recursion to compute, as kernels take it."""

    method: int
    batches: int  # One step uses so many batches.
    sizes: Sizes
    start: Point
    lam: Array
    merged: Array  # Step t takes merged[t] times m samples. The last entry holds for all later steps.
    rule: Quadrature
    stop: Array  # A long loop gives up once stop[0] is set.


def trajectory_of(setting: Setting, lam: Array, stop: Array = NEVER) -> Trajectory:
    """Return the setting with these values of λ, as kernels take it."""
    return Trajectory(
        method=_METHOD_CODES[type(setting.method)],
        batches=setting.method.batches,
        sizes=sizes_of(setting),
        start=setting.start.coordinates,
        lam=np.require(lam, float, ["C", "W"]),
        merged=np.ones(1),
        rule=quadrature(),
        stop=stop,
    )


def follow(trajectory: Trajectory) -> Array:
    """Return α, β, α̃, β̃ and the squared error, over (quantity, step). The error is infinite after an overflow."""
    path = np.empty((5, len(trajectory.lam) + 1))
    _fill_path(trajectory, path)
    return path


@kernel
def _fill_path(trajectory: Trajectory, path: Array) -> None:
    """Fill in the state and its squared error at each step."""
    state = trajectory.start
    for t in range(len(trajectory.lam) + 1):
        if trajectory.stop[0]:
            break
        if t:
            state = one_step(trajectory, state, trajectory.lam[t - 1], sizes_at(trajectory, t - 1))
        for i in range(4):
            path[i, t] = state[i]
        path[4, t] = error_of(state)


@expanded
def sizes_at(trajectory: Trajectory, t: int) -> Sizes:
    """Return the sizes with the batch size of step t, which may stand for several merged steps."""
    d, d_tilde, m, sigma = trajectory.sizes
    return Sizes(d, d_tilde, m * trajectory.merged[min(t, len(trajectory.merged) - 1)], sigma)


@expanded
def one_step(trajectory: Trajectory, state: Point, lam: float, sizes: Sizes) -> Point:
    """Return the state after all the batches of one step."""
    after = state
    for batch in range(trajectory.batches):
        after = advance(trajectory.method, after, lam, batch, sizes, trajectory.rule)
    return after


@inner
def advance(method: int, state: Point, lam: float, batch: int, sizes: Sizes, rule: Quadrature) -> Point:
    """Return the state after one batch, which is the step's first or, for alternating minimisation, its second."""
    if method == ALTERNATING:
        return alt_min.refit(state, batch, sizes, rule)
    move = sgd.mean_move(state, lam, sizes) if method == GRADIENT else prox_linear.solve(state, lam, sizes, rule)[0]
    return apply_move(state, move)


@inline
def error_of(state: Point) -> float:
    """Return a state's squared error, which is infinite once it has overflowed."""
    error: float = sq_error(state[0], state[1], state[2], state[3])
    return error if error < np.inf else np.inf
