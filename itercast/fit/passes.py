"""The steps of a fit.

Long steps run until the held-out loss stops falling. That level gives the noise and the error, from which one pass
over all the rows is planned.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from itercast.algorithms import Batch
from itercast.fit.rows import Rows
from itercast.fit.run import Choices, Run
from itercast.model import ProxLinear, State
from itercast.model.checks import Array
from itercast.model.curves import spaced_steps
from itercast.predictions.recursion import trajectory
from itercast.progress import track

_MOST_CHECKS = 1000


def descend(run: Run, rows: Rows, held_out: Batch, position: int, choices: Choices) -> tuple[int, bool]:
    """Take long steps until the held-out loss stops falling. Returns the next position, and whether it did stop."""
    held, width, signal = len(held_out.y), run.units.problem(0).d_max, run.signal
    best, idle = run.check(held_out), 0
    for _ in range(_MOST_CHECKS):
        lam = choices.lam or (0.75 + 2 * min(best / signal**2, 1e3)) * width / run.m
        steps = min(math.ceil(lam + max(2 * width, 30) / run.m), math.ceil(rows.count / run.m))
        run.lams.append(np.full(steps, lam * signal))
        _steps(run, rows, run.lams[-1], partial(_training, rows.count, held, position), steps * run.m)
        position += steps * run.m
        loss = run.check(held_out)
        best, idle = min(best, loss), 0 if loss < 0.93 * best else idle + 1
        if idle == (2 if held > 1000 else 4):
            return position, True
    return position, False


def average(run: Run, rows: Rows, held_out: Batch, position: int, choices: Choices) -> None:
    """One pass over every row, with the rows seen longest ago first and the held-out rows last."""
    held, steps = len(held_out.y), math.ceil(rows.count / run.m)

    def position_of(done: int, k: Array) -> Array:
        k = k + done
        return np.where(k < rows.count - held, _training(rows.count, held, position, k), rows.count - 1 - k)

    run.balance()
    schedule = run.signal * (np.full(steps, choices.lam) if choices.lam else _planned(run, steps, choices.sigma))
    checked = spaced_steps((rows.count - held) // run.m, 12).tolist()
    for first, last in track(pairwise([*checked, steps]), len(checked), "Fitting"):
        run.lams.append(schedule[first:last])
        done = first * run.m
        _steps(run, rows, run.lams[-1], partial(position_of, done), min(last * run.m, rows.count) - done)
        if last < steps:
            run.check(held_out)


def polish(run: Run, rows: Rows) -> None:
    """One more pass that weights all rows alike, which brings the result nearer to least squares.

    It brings no new information, so its steps are left out of the predicted curve.
    """
    lams = run.lams[-1][-1] + run.signal * np.arange(1, math.ceil(rows.count / run.m) + 1)
    _steps(run, rows, lams, lambda k: k, rows.count)


def _training(count: int, held: int, position: int, k: Array) -> Array:
    """The positions k after this one, going round the rows that are not held out."""
    return held + (position - held + k) % (count - held)  # type: ignore[no-any-return]


def _planned(run: Run, steps: int, given_sigma: float | None) -> Array:
    """The tuned schedule from the level where the descent stalled. There the loss is σ² plus the error."""
    loss, lam = max(run.checks[-1][1] / run.signal**2, 1e-20), run.lams[-1][-1] / run.signal
    sigma = math.sqrt(loss / 2)
    for _ in range(3):
        problem = run.units.problem(sigma)
        settling = min(math.ceil(4 * lam + 20 * problem.d_max / run.m), 10**5)
        state = trajectory(problem, ProxLinear(run.m, lam), State(1, 0, 1, 0), settling)[:, -1]
        sigma *= math.sqrt(loss / (sigma**2 + state[4]))
    if given_sigma is not None:
        problem = run.units.problem(max(given_sigma / run.units.y / run.signal, 1e-10))
    return run.plan(problem, State(*state[:4]), steps)


def _steps(run: Run, rows: Rows, lams: Array, position_of: Callable[[Array], Array], count: int) -> None:
    """A step for each λ, on `count` rows in all. Row k of these is at `position_of(k)`."""
    group = max(run.units.rows_at_a_time(rows.data) // run.m, 1)
    for t in range(0, len(lams), group):
        positions = position_of(np.arange(t * run.m, min((t + group) * run.m, count)))
        run.advance(rows.data, rows.numbers(positions), lams[t : t + group])
        if run.diverged:  # a value that is not finite spreads, so search the rows only now
            raise ValueError(
                f"the fit diverged. Either a given lam is too small, or a value is far out: {rows.largest(positions)}"
            )
