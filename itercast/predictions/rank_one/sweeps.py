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
from itercast.model import Setting
from itercast.model.method import MAX_LAM
from itercast.predictions.rank_one.recursion import Course, Equations, course_of, error_of, one_step
from itercast.predictions.steering import Steering
from itercast.problems.geometry import Point, Sizes
from itercast.support.checks import Array

_MERGED_LAM = 200  # merging stops short of a smaller λ than this
_ROUNDING = 1e-26  # below this squared error, rounding would choose λ
_NO_CORRECTION = np.array([[np.inf, 0, 0, 0, 0]])


class Sweep(NamedTuple):
    """`course.out` has a row for each block: its first step, and the state there."""

    course: Course
    steps: int
    longest: int  # of a block, in steps
    least_lam: float  # 0 to follow `course.lam` and not choose it
    corrections: Array  # a row for each block: its last step, and the weights on α, β², α̃ and β̃²


class Sweeps(Steering):
    has_sweeps = True

    def __init__(self, setting: Setting, equations: Equations, fewest_blocks: int = 4000) -> None:
        super().__init__(setting)
        self._course = course_of(setting, np.empty(0), np.empty((setting.steps + 1, 5)))
        self._advance = equations.advance
        self._blocks = 0  # in the last forward sweep
        self._longest = setting.steps // fewest_blocks

    def final_error(self, lam: Array) -> float:
        return self._forward(lam, 0.0, _NO_CORRECTION)

    def greedy(self, least_lam: float) -> tuple[Array, float]:
        return self._choose(least_lam, _NO_CORRECTION)

    def improved(self, lam: Array, error: float, least_lam: float) -> tuple[Array, float]:
        """Alternate backward and forward sweeps. One that does not help is tried again closer to the last that did."""
        used = np.zeros((1, 5))
        for _ in range(12 if error < np.inf else 0):
            wanted = self._corrections(lam)
            before = used[np.minimum(np.searchsorted(used[:, 0], wanted[:, 0]), len(used) - 1)]
            for share in (1, 0.4, 0.1):
                trying = np.column_stack([wanted[:, 0], (before + share * np.nan_to_num(wanted - before))[:, 1:]])
                new_lam, new_error = self._choose(least_lam, trying)
                if new_error < 1.0001 * error:
                    break
            gain = 1 - new_error / max(error, 1e-300)
            if gain > 0:
                lam = new_lam
                error = new_error
                used = trying
            if not gain > 2e-3 or error < _ROUNDING:
                break
        return lam, error

    def _choose(self, least_lam: float, corrections: Array) -> tuple[Array, float]:
        lam = np.empty(self.setting.steps)
        return lam, self._forward(lam, least_lam, corrections)

    def _corrections(self, lam: Array) -> Array:
        """Those that the trajectory of this schedule calls for."""
        self.final_error(lam)
        out = np.empty((self._blocks, 5))
        bind(_backward, self._advance)(self._sweep(lam, 0.0, out))
        return out

    def _forward(self, lam: Array, least_lam: float, corrections: Array) -> float:
        self._blocks, error = bind(_forward, self._advance)(self._sweep(lam, least_lam, corrections))
        return float(error)

    def _sweep(self, lam: Array, least_lam: float, corrections: Array) -> Sweep:
        return Sweep(self._course._replace(lam=lam), self.setting.steps, self._longest, least_lam, corrections)


def _forward(advance: Any) -> Any:
    def loop(sweep: Sweep) -> tuple[int, float]:
        course = sweep.course
        state = course.start
        lam = 2 * sweep.least_lam
        t = block = row = 0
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
                if error_of(state) > _ROUNDING:
                    lam = _best_lam(advance, state, lam, k, sweep.least_lam, sweep.corrections[row], course)
                for i in range(t, t + k):
                    course.lam[i] = lam
            else:
                lam = course.lam[min(t + k // 2, last)]
            before = state
            state = _merged(advance, state, lam, k, course)
            constant = last == 0 and not sweep.least_lam
            settled = constant and abs(error_of(state) - error_of(before)) <= 1e-14 * error_of(state)
            t = sweep.steps if settled else t + k
            block = block + 1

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
        before = lam
        lam = min(max(lam / (1 + min(max(change, -0.5), 1.0)), least), MAX_LAM)
        if abs(lam - before) < 2 * width * before:
            break
    return lam


def _backward(advance: Any) -> Any:
    def loop(sweep: Sweep) -> None:
        course = sweep.course
        rows = sweep.corrections
        costate = _gradient(_stored(course, len(rows)))
        for block in range(len(rows) - 1, -1, -1):
            after = _stored(course, block + 1)
            t = int(course.out[block, 0])
            end = int(course.out[block + 1, 0])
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
        x[0] + h if i == 0 else x[0],
        math.sqrt(x[1] ** 2 + h) if i == 1 else x[1],
        x[2] + h if i == 2 else x[2],
        math.sqrt(x[3] ** 2 + h) if i == 3 else x[3],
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
