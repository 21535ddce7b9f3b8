"""Fit y ≈ ⟨x, μ⟩⟨z, ν⟩ with no hyperparameter given.

After a spectral start, long steps run until the held-out loss stops falling. That level gives the noise and the
error, from which `tune` plans one pass over all the rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from itercast.algorithms import Batch
from itercast.compiled.lanes import WIDTH, aligned
from itercast.fit.diagnosis import concerns_about
from itercast.fit.result import Fit, describe
from itercast.fit.rows import MOST_ROWS, Names, Rows, checked_batch
from itercast.fit.run import Run, Units
from itercast.fit.spectral import summed_pair, top_pair
from itercast.fit.whitening import frame_for
from itercast.model import ProxLinear, State
from itercast.model.checks import Array, number, require_memory, whole
from itercast.model.curves import spaced_steps
from itercast.model.parallel import one_blas_thread
from itercast.model.seeds import Rng, as_seed
from itercast.predictions.recursion import trajectory
from itercast.progress import track
from itercast.tune import tune

_MOST_HELD_OUT, _MOST_STEPS, _MOST_CHECKS = 2000, 2**14, 1000
_CHEAP = 5 * 10**7  # numbers in X and Z, up to which one more pass takes well under a second


@dataclass(frozen=True)
class Choices:
    """What the user has fixed."""

    m: int | None
    lam: float | None
    sigma: float | None
    seed: int

    def __post_init__(self) -> None:
        if self.m is not None:
            object.__setattr__(self, "m", whole("m", self.m, 1))
        if self.lam is not None:
            number("lam", self.lam, 1e-9, 1e15)
        if self.sigma is not None:
            number("sigma", self.sigma, 0, 1e150)


def fit(
    X: ArrayLike,
    Z: ArrayLike,
    y: ArrayLike,
    names: Names | None = None,
    *,
    m: int | None = None,
    lam: float | None = None,
    sigma: float | None = None,
    rng: Rng = None,
) -> Fit:
    """Estimate μ and ν from rows X (N×d), Z (N×d̃) and y (N). Memory-mapped arrays are read in pieces.

    names: of the columns of X and Z. Data frames bring their own.
    m: the batch size.
    lam: a constant λ, for whitened rows and a signal of norm 1, as everywhere in the theory.
    sigma: the noise's standard deviation, in the units of y.
    """
    return fit_and_run(checked_batch(X, Z, y), names or names_of(X, Z), Choices(m, lam, sigma, as_seed(rng)))[0]


def names_of(X: Any, Z: Any) -> Names:
    """A data frame's own, or else the columns' numbers."""
    x, z = ([*map(str, getattr(each, "columns", range(np.shape(each)[1])))] for each in (X, Z))
    return x, z


def fit_and_run(data: Batch, names: Names, choices: Choices) -> tuple[Fit, Run]:
    rng = np.random.default_rng(choices.seed)
    rows = Rows(data, rng)
    if tuple(map(len, names)) != rows.widths:
        raise ValueError(f"names must be two lists, of {rows.widths[0]} and {rows.widths[1]} column names")
    held, m = min(rows.count // 5, _MOST_HELD_OUT if sum(rows.widths) < 500 else 1024), _batch_size(rows, choices.m)
    units, held_out, sample = _prepare(rows, held, names)
    run, found = _start(rows, units, held_out, sample, m, rng)
    start = run.mu, run.nu
    with one_blas_thread(), np.errstate(all="ignore"):  # a batch is too small to share between threads
        position, settled = _descend(run, rows, held_out, held + len(sample.y), choices)
        _average(run, rows, held_out, position, choices)
        if choices.lam is None and rows.count * sum(rows.widths) <= _CHEAP:
            _polish(run, rows)
    some = np.array_split(rows.numbers(np.arange(min(rows.count, 4000))), 1 + sum(rows.widths) // 32)
    squares = np.concatenate([run.residual(units.apply(data, picked)) ** 2 for picked in some])
    noise = math.sqrt(squares.mean() / (1 - (len(run.mu) + len(run.nu) - 1) / rows.count))
    concerns = [
        *filter(None, [rows.outlier()]),
        *concerns_about(run, sample, held_out, rows.count, found, settled, rng),
    ]
    sigma = noise if choices.sigma is None else choices.sigma / units.y
    if not 0.8 * noise - 1e-9 <= sigma <= 1.25 * noise + 1e-9:
        concerns.append(f"the residuals have σ = {noise * units.y:.3g}, not the {choices.sigma:g} that was given")
    return describe(run, run.state_of(*start), sigma, rows, len(held_out.y), names, concerns, vars(choices)), run


def _batch_size(rows: Rows, given: int | None) -> int:
    """A small batch costs least for each row, unless the steps would be too few for a schedule or too many to plan."""
    width = sum(rows.widths)
    m = given or int(max(min(8, width - 1, rows.count / 300), rows.count / _MOST_STEPS, 1))
    m = max(m, min(256, rows.count // 2000)) if m >= width and not given else m  # Python takes such steps
    if m > rows.count // 2:
        raise ValueError(f"m must be at most half of the {rows.count:,} rows, got {m:,}")
    require_memory(5.0 * m * width, f"a batch of m = {m:,}", "lower m")
    return m


def _prepare(rows: Rows, held: int, names: Names) -> tuple[Units, Batch, Batch]:
    """The units, the held-out rows, and a sample of the others in single precision."""
    widest = max(rows.widths)
    stop = min(rows.count, held + max(6 * widest, 4000))
    require_memory(stop * sum(rows.widths) + 5.0 * widest**2, f"a fit with {widest:,} columns on a side", "use fewer")
    first = rows.take(np.arange(min(stop, max(2 * widest, held))))
    size = float(np.max(np.abs(first.y)) or np.max(np.abs(rows.data.y)))
    if not size:
        raise ValueError("y is all zeros, so there is nothing to fit")
    size *= float(np.sqrt(np.mean((first.y / size) ** 2)) or 1)
    units = Units(frame_for(rows, 0, first.X, names[0]), frame_for(rows, 1, first.Z, names[1]), size)
    first = units.apply(first)
    sample, filled = Batch(*(np.empty((stop - held, *part.shape[1:]), np.float32) for part in first)), 0
    for piece in chain([Batch(*(part[held:] for part in first))], map(units.apply, rows.pieces(len(first.y), stop))):
        for whole_part, part in zip(sample, piece, strict=True):
            whole_part[filled : filled + len(part)] = part
        filled += len(piece.y)
    return units, Batch(*(part[:held] for part in first)), sample


def _start(
    rows: Rows, units: Units, held_out: Batch, sample: Batch, m: int, rng: np.random.Generator
) -> tuple[Run, bool]:
    """The run at its spectral start, and whether that start explains any of the held-out y."""
    held, used = len(held_out.y), len(sample.y)
    pair = top_pair(sample, held_out, rng)
    if pair.score < 8 and held + used < rows.count:  # the noise is strong, so use every row
        pair, used = summed_pair(map(units.apply, rows.pieces(held, rows.count, 512)), held_out), rows.count - held
    # Noise of relative size v tilts each vector by about v/S², which shrinks the slope from S to S³/(S² + v).
    v = math.sqrt(len(pair.mu) * len(pair.nu)) / used
    root = math.sqrt(np.clip(abs(pair.slope) + v / max(abs(pair.slope), math.sqrt(v)), 0.02, 1))
    return Run(units, math.copysign(root, pair.slope) * pair.mu, root * pair.nu, m), pair.score > 3


def _descend(run: Run, rows: Rows, held_out: Batch, position: int, choices: Choices) -> tuple[int, bool]:
    """Take long steps until the held-out loss stops falling. Returns the next position, and whether it did stop."""
    held, width, signal = len(held_out.y), run.units.problem(0).d_max, run.signal
    best, idle = run.check(held_out), 0
    for _ in range(_MOST_CHECKS):
        lam = choices.lam or (0.75 + 2 * min(best / signal**2, 1e3)) * width / run.m
        steps = min(math.ceil(lam + max(2 * width, 30) / run.m), math.ceil(rows.count / run.m))
        run.lams.append(np.full(steps, lam * signal))
        _steps(run, rows, run.lams[-1], partial(_training, rows.count, held, position))
        position += steps * run.m
        loss = run.check(held_out)
        best, idle = min(best, loss), 0 if loss < 0.93 * best else idle + 1
        if idle == (2 if held > 1000 else 4):
            return position, True
    return position, False


def _average(run: Run, rows: Rows, held_out: Batch, position: int, choices: Choices) -> None:
    """One pass over every row, with the rows seen longest ago first and the held-out rows last."""
    held, steps = len(held_out.y), math.ceil(rows.count / run.m)
    run.balance()
    schedule = run.signal * (np.full(steps, choices.lam) if choices.lam else _planned(run, steps, choices.sigma))
    checked = spaced_steps((rows.count - held) // run.m, 12).tolist()
    for first, last in track(pairwise([*checked, steps]), len(checked), "Fitting"):

        def position_of(k: Array, done: int = first * run.m) -> Array:
            return np.where(
                k + done < rows.count - held, _training(rows.count, held, position + done, k), rows.count - 1 - k - done
            )

        run.lams.append(schedule[first:last])
        _steps(run, rows, run.lams[-1], position_of, rows.count - first * run.m)
        if last < steps:
            run.check(held_out)


def _training(count: int, held: int, position: int, k: Array) -> Array:
    """The positions k after this one, going round the rows that are not held out."""
    return held + (position - held + k) % (count - held)  # type: ignore[no-any-return]


def _polish(run: Run, rows: Rows) -> None:
    """One more pass that weights all rows alike, which brings the result nearer to least squares.

    It brings no new information, so its steps are left out of the predicted curve.
    """
    lams = run.lams[-1][-1] + run.signal * np.arange(1, math.ceil(rows.count / run.m) + 1)
    _steps(run, rows, lams, lambda k: k, rows.count)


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
    plan = tune(problem, State(*state[:4]), m=run.m, steps=steps, schedule="greedy", proven=run.m <= problem.d_max)
    return plan.method.schedule(steps)


def _steps(run: Run, rows: Rows, lams: Array, position_of: Callable[[Array], Array], most: int = MOST_ROWS) -> None:
    """A step for each λ. Row k of these steps, for k below `most`, is at `position_of(k)`."""
    group = max(2**17 // (run.m * sum(rows.widths)), 1)  # steps whose rows stay in cache together
    buffers = [aligned(group * run.m * d // WIDTH + 1).ravel()[: group * run.m * d].reshape(-1, d) for d in rows.widths]
    for t in range(0, len(lams), group):
        positions = position_of(np.arange(t * run.m, min((t + group) * run.m, len(lams) * run.m, most)))
        picked = rows.numbers(positions)
        run.advance(run.units.apply(rows.data, picked, buffers), lams[t : t + group])
        if not math.isfinite(run.mu @ run.mu):  # a value that is not finite spreads, so search the rows only now
            rows.take(positions)
            largest = np.max([np.abs(part[picked]).reshape(len(picked), -1).max(axis=1) for part in rows.data], axis=0)
            raise ValueError(
                f"row {picked[np.argmax(largest)]} holds {largest.max():.3g}, so far beyond the others that the fit "
                "overflowed"
            )
