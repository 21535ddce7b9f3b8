"""The recursion as a control problem: choose each λ to minimise the final error.

A forward sweep picks each λ to minimise the next error plus a linear correction. With no correction that is the greedy
schedule. A backward sweep finds the correction that turns the next error's gradient into the final error's, so a fixed
point of the two obeys Pontryagin's condition for the whole schedule.

On long plans, k steps at a large λ are taken as one step of km samples at λ/k. That only guides the search: the error
that a plan reports comes from the recursion itself.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from itercast.compiled import bind, inline, inner
from itercast.model import Method, Problem, State
from itercast.model.checks import Array
from itercast.model.geometry import Point, Sizes
from itercast.model.methods import MAX_LAM
from itercast.predictions.recursion import Course, course_of, error_of, one_step, theory_of

_MERGED_LAM = 200  # merging stops short of a smaller λ than this
_NO_CORRECTION = np.array([[np.inf, 0, 0, 0, 0]])


class Sweep(NamedTuple):
    """`course.out` has a row for each block: its first step, and the state there."""

    course: Course
    steps: int
    longest: int  # of a block, in steps
    least_lam: float  # 0 to follow `course.lam` and not choose it
    corrections: Array  # a row for each block: its last step, and the weights on α, β², α̃ and β̃²


class Steering:
    """Sweeps for one setting. The method's own λ is not used."""

    def __init__(self, problem: Problem, method: Method, start: State, steps: int, fewest_blocks: int = 4000) -> None:
        self._course = course_of(problem, method, start, np.empty(0), np.empty((steps + 1, 5)))
        self._advance, self.steps, self._blocks = theory_of(method).advance, steps, 0
        self._longest = steps // fewest_blocks

    def final_error(self, lam: Array) -> float:
        """Of a schedule, or of a constant λ given as an array of one."""
        return self._forward(lam, 0.0, _NO_CORRECTION)

    def choose(self, least_lam: float, corrections: Array = _NO_CORRECTION) -> tuple[Array, float]:
        """A schedule, and its final error."""
        lam = np.empty(self.steps)
        return lam, self._forward(lam, least_lam, corrections)

    def corrections(self, lam: Array) -> Array:
        """Those that the trajectory of this schedule calls for."""
        self.final_error(lam)
        out = np.empty((self._blocks, 5))
        bind(_backward, self._advance)(self._sweep(lam, 0.0, out))
        return out

    def _forward(self, lam: Array, least_lam: float, corrections: Array) -> float:
        self._blocks, error = bind(_forward, self._advance)(self._sweep(lam, least_lam, corrections))
        return float(error)

    def _sweep(self, lam: Array, least_lam: float, corrections: Array) -> Sweep:
        return Sweep(self._course._replace(lam=lam), self.steps, self._longest, least_lam, corrections)


def _forward(advance: Any) -> Any:
    def loop(sweep: Sweep) -> tuple[int, float]:
        course = sweep.course
        state, lam, t, block, row = course.start, 2 * sweep.least_lam, 0, 0, 0
        while True:
            course.out[block, 0] = t
            for i in range(4):
                course.out[block, i + 1] = state[i]
            if t == sweep.steps or error_of(state) == np.inf:
                for i in range(t, sweep.steps if sweep.least_lam else 0):
                    course.lam[i] = lam
                return block, error_of(state)
            last = len(course.lam) - 1
            lam = lam if sweep.least_lam else course.lam[min(t, last)]
            k = max(1, min(int(lam / _MERGED_LAM), sweep.longest, sweep.steps - t))
            if sweep.least_lam:
                while sweep.corrections[row, 0] <= t and row + 1 < len(sweep.corrections):
                    row += 1
                if error_of(state) > 1e-26:  # below that, rounding would choose
                    lam = _best_lam(advance, state, lam, k, sweep.least_lam, sweep.corrections[row], course)
                for i in range(t, t + k):
                    course.lam[i] = lam
            else:
                lam = course.lam[min(t + k // 2, last)]
            before, state = state, _merged(advance, state, lam, k, course)
            constant = last == 0 and not sweep.least_lam
            settled = constant and abs(error_of(state) - error_of(before)) <= 1e-14 * error_of(state)
            t, block = sweep.steps if settled else t + k, block + 1

    return loop


@inner
def _best_lam(advance: Any, state: Point, lam: float, k: int, least: float, weights: Array, course: Course) -> float:
    """Newton's method in the step size 1/λ, in which the objective is nearly a parabola."""
    width = 0.01
    for _ in range(60):
        shorter = _objective(_merged(advance, state, lam / (1 - width), k, course), state, weights)
        middle = _objective(_merged(advance, state, lam, k, course), state, weights)
        longer = _objective(_merged(advance, state, lam / (1 + width), k, course), state, weights)
        bend = longer + shorter - 2 * middle
        change = width * (shorter - longer) / (2 * bend) if bend > 0 else 1.0 if longer < shorter else -0.5
        before, lam = lam, min(max(lam / (1 + min(max(change, -0.5), 1.0)), least), MAX_LAM)
        if abs(lam - before) < 2 * width * before:
            break
    return lam


def _backward(advance: Any) -> Any:
    def loop(sweep: Sweep) -> None:
        course, rows = sweep.course, sweep.corrections
        costate = _gradient(_stored(course, len(rows)))
        for block in range(len(rows) - 1, -1, -1):
            after, t, end = _stored(course, block + 1), int(course.out[block, 0]), int(course.out[block + 1, 0])
            slope = _gradient(after)
            scale = (slope[1] + slope[3]) / (abs(costate[1]) + abs(costate[3]))
            for i in range(4):
                rows[block, i + 1] = scale * costate[i] - slope[i]
            rows[block, 0] = end
            job = _stored(course, block), after, course.lam[(t + end) // 2], end - t, costate, scale
            costate = (
                _pull(advance, 0, job, course),
                _pull(advance, 1, job, course),
                _pull(advance, 2, job, course),
                _pull(advance, 3, job, course),
            )

    return loop


@inner
def _pull(advance: Any, i: int, job: Any, course: Course) -> float:
    """Entry i of the costate one block earlier, by a finite difference in α, β², α̃ or β̃²."""
    x, after, lam, k, costate, scale = job
    size = max(error_of(x), error_of(after))
    h = 1e-5 * (size if i % 2 else math.sqrt(size))
    nudged = (
        x[0] + h * (i == 0),
        math.sqrt(x[1] ** 2 + h * (i == 1)),
        x[2] + h * (i == 2),
        math.sqrt(x[3] ** 2 + h * (i == 3)),
    )
    return float(scale * _change(_merged(advance, nudged, lam, k, course), after, costate) / h)


@inner
def _merged(advance: Any, state: Point, lam: float, k: int, course: Course) -> Point:
    d, dt, m, sigma = course.sizes
    return one_step(advance, state, lam / k, Sizes(d, dt, m * k, sigma), course)


@inline
def _objective(after: Point, before: Point, row: Array) -> float:
    return error_of(after) + _change(after, before, (row[1], row[2], row[3], row[4]))


@inline
def _change(x: Point, y: Point, w: Point) -> float:
    """w · (x − y), in α, β², α̃ and β̃²."""
    return float(
        w[0] * (x[0] - y[0]) + w[1] * (x[1] ** 2 - y[1] ** 2) + w[2] * (x[2] - y[2]) + w[3] * (x[3] ** 2 - y[3] ** 2)
    )


@inline
def _gradient(state: Point) -> Point:
    """Of the squared error, in α, β², α̃ and β̃²."""
    alpha, beta, alphat, betat = state
    e = alpha * alphat - 1
    return (
        2 * (e * alphat + alpha * betat**2),
        alphat**2 + betat**2,
        2 * (e * alpha + alphat * beta**2),
        alpha**2 + beta**2,
    )


@inline
def _stored(course: Course, block: int) -> Point:
    row = course.out[block]
    return row[1], row[2], row[3], row[4]
