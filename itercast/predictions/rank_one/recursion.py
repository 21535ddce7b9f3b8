"""Run any method's recursion.

A method's file supplies two compiled functions of (state, λ, batch, sizes, work), where `batch` counts the batches
within a step. `advance` returns the next state. `noise` fills `work.mean` and `work.covariance`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from itercast.compiled import bind, inline
from itercast.model import Setting
from itercast.predictions.rank_one.saddle import Work, workspace
from itercast.problems.geometry import Point, Sizes, sizes_of
from itercast.problems.starts import sq_error
from itercast.support.checks import Array


class Equations(NamedTuple):
    """One method's."""

    advance: Callable[..., Any]
    noise: Callable[..., Any]


class Course(NamedTuple):
    """A trajectory to compute, as kernels take it."""

    sizes: Sizes
    start: Point
    lam: Array
    merged: Array  # how many times m samples each step takes. The last entry holds from there on
    batches: int
    work: Work
    out: Array
    stop: Array  # a long loop gives up once stop[0] is set


def course_of(setting: Setting, lam: Array, out: Array, stop: Array | None = None) -> Course:
    return Course(
        sizes=sizes_of(setting),
        start=setting.start.coordinates,
        lam=np.require(lam, float, ["C", "W"]),
        merged=np.ones(1),
        batches=setting.method.batches,
        work=workspace(),
        out=out,
        stop=np.zeros(1, dtype=bool) if stop is None else stop,
    )


def follow(equations: Equations, course: Course) -> None:
    """Fill the rows of `course.out` with α, β, α̃, β̃ and the squared error, which is infinite after an overflow."""
    bind(_trajectory, equations.advance)(course)


@inline
def sizes_at(course: Course, t: int) -> Sizes:
    d, dt, m, sigma = course.sizes
    return Sizes(d, dt, m * course.merged[min(t, len(course.merged) - 1)], sigma)


@inline
def one_step(advance: Any, state: Point, lam: float, sizes: Sizes, course: Course) -> Point:
    for batch in range(course.batches):
        state = advance(state, lam, batch, sizes, course.work)
    return state


@inline
def error_of(state: Point) -> float:
    error: float = sq_error(state[0], state[1], state[2], state[3])
    return error if error < np.inf else np.inf


def _trajectory(advance: Any) -> Any:
    def loop(course: Course) -> None:
        state = course.start
        for t in range(len(course.lam) + 1):
            if course.stop[0]:
                break
            if t:
                state = one_step(advance, state, course.lam[t - 1], sizes_at(course, t - 1), course)
            for i in range(4):
                course.out[i, t] = state[i]
            course.out[4, t] = error_of(state)

    return loop
