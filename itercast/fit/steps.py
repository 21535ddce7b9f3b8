"""Fit the plain product by prox-linear steps, which on wide rows takes far fewer passes than a solver.

Steps with a small constant λ run until the held-out loss stops falling. That level gives the noise and the error, from
which the theory tunes a schedule for one pass over all the rows.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from itercast.algorithms import ProxLinear
from itercast.algorithms.bilinear import Block, spectral_pair
from itercast.algorithms.bilinear.start import top_singular_vectors, winsorised
from itercast.fit.options import FitOptions
from itercast.fit.probes import rows_to_probe
from itercast.fit.rows import Rows
from itercast.fit.run import ProxLinearRun
from itercast.fit.units import Units
from itercast.model import Setting
from itercast.model.method import MIN_LAM
from itercast.predictions.rank_one.greedy import RankOneObjective
from itercast.predictions.rank_one.theory import ProxLinearTheory
from itercast.problems import Problem, State
from itercast.progress import track
from itercast.results.curves import spaced_steps
from itercast.support.checks import Array, require_memory
from itercast.support.parallel import one_blas_thread

_MOST_CHECKS = 1000
_MOST_STEPS = 2**14
_CHEAP_NUMBERS = 5 * 10**7  # Up to this many numbers in X and Z, one more pass takes well under a second.


class Stepped(NamedTuple):
    """A finished run, with the rows that can assess it."""

    run: ProxLinearRun
    held_out: Block  # The run's last loss was measured on these rows, before it saw them.
    sample: Block  # These are further rows, in single precision.
    settled: bool  # It is false if the descent was cut short.


def fit_by_steps(rows: Rows, units: Units, options: FitOptions, rng: np.random.Generator) -> Stepped:
    """Start from the spectral estimate, descend until the loss stalls, and then average the noise away."""
    m = batch_size(rows.count, sum(rows.widths), options.m)
    width = sum(rows.widths)
    held = min(rows.count // 5, 2000 if width < 500 else 1024)
    for_start = max(6 * max(rows.widths), 4000)
    held_out = units.sample(rows, 0, held)
    sample = units.sample(
        rows, held, min(rows.count, held + max(for_start, rows_to_probe(rows.count, width))), np.float32
    )
    run = ProxLinearRun(units, *_spectral_start(rows, units, held_out, sample.part(slice(for_start)), rng), m)
    with one_blas_thread(), np.errstate(all="ignore"):  # A batch is too small to share between threads.
        position, settled = _descend(run, rows, held_out, min(held + for_start, rows.count), options)
        _averaging_pass(run, rows, held_out, position, options)
        if options.lam is None and rows.count * width <= _CHEAP_NUMBERS:
            _uniform_pass(run, rows)
    run.balance()
    return Stepped(run, held_out, sample, settled)


def batch_size(count: int, width: int, given: int | None) -> int:
    """Return the batch size, or check the one that was given.

    With few columns a large batch costs least for each row, and otherwise a small one. Either way, the steps must be
    enough for a schedule and few enough to tune.
    """
    large = min(256, count // 300)
    m = given or int(max(min(8, large), count / _MOST_STEPS, 1))
    if not given and width <= max(m, min(large / 2, 64)):
        m = max(m, large)
    if m > count // 2:
        raise ValueError(f"m must be at most half of the {count:,} rows, got {m:,}")
    require_memory(5.0 * m * width, f"a batch of m = {m:,}", "lower m")
    return m


def _spectral_start(
    rows: Rows, units: Units, held_out: Block, sample: Block, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return μ and ν from the top singular vectors of Σ y xzᵀ, scaled by a regression on the held-out rows."""
    held = len(held_out.y)
    used = len(sample.y)
    mu, nu = spectral_pair(sample, rng)
    slope, score = held_out.regress_on(mu, nu)
    if abs(score) < 8 and held + used < rows.count:  # The noise is strong, so every row is needed.
        pieces = (units.whiten(*piece) for piece in rows.shuffled(held, rows.count, 512))
        mu, nu = top_singular_vectors(sum(((x * winsorised(y)) @ z.T for x, z, y, _ in pieces), np.zeros(units.widths)))
        slope = held_out.regress_on(mu, nu)[0]
        used = rows.count - held
    # Noise of relative size v tilts each vector by about v/S², which shrinks the slope from S to S³/(S² + v).
    v = math.sqrt(len(mu) * len(nu)) / used
    root = math.sqrt(np.clip(abs(slope) + v / max(abs(slope), math.sqrt(v)), 0.02, 1))
    return math.copysign(root, slope) * mu, root * nu


def _descend(run: ProxLinearRun, rows: Rows, held_out: Block, position: int, options: FitOptions) -> tuple[int, bool]:
    """Take long steps until the held-out loss stops falling. Return the next position, and whether it did stop."""
    held = len(held_out.y)
    width = _matching_problem(run, 0).d_max
    signal = run.signal
    best = run.check(held_out)
    idle = 0
    for _ in range(_MOST_CHECKS):
        lam = options.lam or (0.75 + 2 * min(best / signal**2, 1e3)) * width / run.m
        steps = min(math.ceil(lam + max(2 * width, 30) / run.m), math.ceil(rows.count / run.m))
        run.lams.append(np.full(steps, lam * signal))
        _take_steps(run, rows, run.lams[-1], partial(_training_positions, rows.count, held, position), steps * run.m)
        position += steps * run.m
        loss = run.check(held_out)
        idle = 0 if loss < 0.93 * best else idle + 1
        best = min(best, loss)
        if idle == (2 if held > 1000 else 4):
            return position, True
    return position, False


def _averaging_pass(run: ProxLinearRun, rows: Rows, held_out: Block, position: int, options: FitOptions) -> None:
    """Make one pass with a tuned schedule, over the rows seen longest ago first and the held-out rows last."""
    held = len(held_out.y)
    steps = math.ceil(rows.count / run.m)

    def position_of(done: int, k: Array) -> Array:
        k = k + done
        return np.where(k < rows.count - held, _training_positions(rows.count, held, position, k), rows.count - 1 - k)

    run.balance()
    schedule = run.signal * (np.full(steps, options.lam) if options.lam else _tuned_schedule(run, steps, options.sigma))
    checked = spaced_steps((rows.count - held) // run.m, 12).tolist()
    for first, last in track(pairwise([*checked, steps]), len(checked), "Fitting"):
        run.lams.append(schedule[first:last])
        done = first * run.m
        _take_steps(run, rows, run.lams[-1], partial(position_of, done), min(last * run.m, rows.count) - done)
        if last < steps:
            run.check(held_out)


def _uniform_pass(run: ProxLinearRun, rows: Rows) -> None:
    """Make one more pass that weights all rows alike, which brings the result nearer to least squares."""
    lams = run.lams[-1][-1] + run.signal * np.arange(1, math.ceil(rows.count / run.m) + 1)
    _take_steps(run, rows, lams, lambda k: k, rows.count)


def _training_positions(count: int, held: int, position: int, k: Array) -> Array:
    """Return the positions that lie k after this one, cycling through the rows that are not held out."""
    return held + (position - held + k) % (count - held)  # type: ignore[no-any-return]


def _tuned_schedule(run: ProxLinearRun, steps: int, given_sigma: float | None) -> Array:
    """Return the theory's greedy schedule of λ from where the descent stalled. There the loss is σ² plus the error."""
    loss = max(run.losses[-1] / run.signal**2, 1e-20)
    lam = run.lams[-1][-1] / run.signal
    sigma = math.sqrt(loss / 2)
    for _ in range(3):
        problem = _matching_problem(run, sigma)
        settling = min(math.ceil(4 * lam + 20 * problem.d_max / run.m), 10**5)
        state = ProxLinearTheory(Setting(problem, ProxLinear(run.m, lam), State(1, 0, 1, 0), settling)).path()[:, -1]
        sigma *= math.sqrt(loss / (sigma**2 + state[4]))
    if given_sigma is not None:
        problem = _matching_problem(run, max(given_sigma / run.units.y / run.signal, 1e-10))
    least = ProxLinear.of(run.m).least_lam(problem)
    if run.m > problem.d_max:  # A batch then determines the step, so λ may be far smaller.
        least = max(least / 1000, MIN_LAM)
    setting = Setting(problem, ProxLinear(run.m, 1), State(*state[:4]), steps)
    return RankOneObjective(setting).greedy(least, fewest_blocks=1)


def _matching_problem(run: ProxLinearRun, sigma: float) -> Problem:
    """Return the theory's problem for this run. It adds the 2 dimensions whose noise the theory leaves out."""
    return Problem(run.units.x.width + 2, min(sigma, 1e3), run.units.z.width + 2)


def _take_steps(run: ProxLinearRun, rows: Rows, lams: Array, position_of: Callable[[Array], Array], count: int) -> None:
    """Take a step for each λ, on `count` rows in all. The kth of those rows is at `position_of(k)`."""
    group = max(run.rows_at_a_time(rows.data) // run.m, 1)
    for t in range(0, len(lams), group):
        numbers = rows.numbers(position_of(np.arange(t * run.m, min((t + group) * run.m, count))))
        rows.rows_read += len(numbers)
        run.advance(rows.data, numbers, lams[t : t + group])
        if run.diverged:  # A value that is not finite spreads, so the rows are searched only now.
            raise ValueError(
                f"the fit diverged. Either a given lam is too small, or a value is far out: {rows.largest(numbers)}"
            )
