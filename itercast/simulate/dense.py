"""The dense engine: the real iteration on real vectors, with the truth in a random direction. The ground truth."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from itercast.algorithms import Batch, step_of
from itercast.algorithms.sensing import times
from itercast.compiled import kernel
from itercast.compiled.lanes import WIDTH, aligned, as_rows
from itercast.model import sq_error
from itercast.model.checks import Array, require_memory
from itercast.simulate.draws import fill_normal, open_stream
from itercast.simulate.trials import Trials

_BLOCK = 2**16  # numbers drawn at a time: enough to hide NumPy's overhead, few enough to stay in cache


def seconds(trials: Trials) -> float:
    """A rough cost of one step of one trial, for choosing an engine."""
    small, large = sorted((trials.sizes.m, trials.sizes.d + trials.sizes.dt))
    return 1e-9 * trials.method.batches * (500 + small * large * (2 + 0.03 * small) + small**2 * (4 + 0.03 * small))


def numbers(trials: Trials) -> float:
    """The doubles that one worker holds."""
    return 5 * (trials.sizes.m + 2) * (trials.sizes.d + trials.sizes.dt)


def prepare(trials: Trials, workers: int) -> tuple[Callable[[range, Array], None], int]:
    """A function that runs a range of the trials, and the number that a range's start must be a multiple of."""
    what = f"the dense engine at m = {trials.method.m:,} and d = {trials.problem.d_max:,}"
    require_memory(workers * numbers(trials), what, "lower m or d, or use the reduced engine")
    block = max(1, int(5 * _BLOCK // numbers(trials)))

    def run(part: range, stop: Array) -> None:
        with np.errstate(all="ignore"):  # overflow is a result here, and `peak` marks it
            for first in part[::block]:
                _run_block(trials, range(first, min(first + block, part.stop)), stop)

    return run, 1


def _run_block(trials: Trials, block: range, stop: Array) -> None:
    normal = _Normals(trials.key, trials.first + block.start, len(block))
    start, step = trials.start, step_of(trials.method)
    mu_star, mu = _truth_and_start(normal(2, trials.problem.d), start.alpha, start.beta)
    nu_star, nu = _truth_and_start(normal(2, trials.problem.d_tilde), start.alpha_tilde, start.beta_tilde)
    batches = _batches(trials, mu_star, nu_star, normal)
    out, peak = trials.out[:, block.start : block.stop], trials.peak[block.start : block.stop]
    peak[:] = start.sq_error
    out[:, :, 0] = np.array([*start.coordinates, start.sq_error])[:, None]
    # Iterates are measured a stretch at a time, since one call on many costs little more than a call on one.
    stretch = max(1, _BLOCK // (mu.size + nu.size))
    for done in range(0, len(trials.lam), stretch):
        iterates = []
        for lam in trials.lam[done : done + stretch]:
            if stop[0]:
                return
            mu, nu = step(mu, nu, batches, lam)
            iterates.append((mu, nu))
        mus, nus = zip(*iterates, strict=True)
        state = (*_measure(np.array(mus), mu_star), *_measure(np.array(nus), nu_star))
        error = np.fmin(sq_error(*state), np.inf)
        np.maximum(peak, error.max(axis=0), out=peak)
        columns = slice(*np.searchsorted(trials.kept, [done + 1, done + len(iterates) + 1]))
        out[:, :, columns] = np.array([*state, error])[:, trials.kept[columns] - done - 1].mT


def _truth_and_start(normal: Array, alpha: float, beta: float) -> tuple[Array, Array]:
    frame, triangle = np.linalg.qr(normal.mT)
    frame = frame * np.sign(np.diagonal(triangle, axis1=1, axis2=2))[:, None]  # QR's own signs are not random
    return frame[..., 0], alpha * frame[..., 0] + beta * frame[..., 1]


def _measure(iterates: Array, truth: Array) -> tuple[Array, Array]:
    alpha = np.vecdot(iterates, truth)
    across = iterates - alpha[..., None] * truth
    return alpha, np.sqrt(np.vecdot(across, across))


def _batches(trials: Trials, mu_star: Array, nu_star: Array, normal: "_Normals") -> Iterator[Batch]:
    m, problem = trials.method.m, trials.problem
    ahead = int(np.clip(5 * _BLOCK // numbers(trials) // 16, 1, max(len(trials.lam), 1)))  # batches drawn at once

    def rows(d: int) -> Array:
        return trials.design.transform(normal(ahead, m, d), lambda: normal(ahead, m, d)).swapaxes(0, 1)

    while True:
        X, Z = rows(problem.d), rows(problem.d_tilde)
        y = times(X, mu_star) * times(Z, nu_star) + problem.sigma * normal(ahead, m).swapaxes(0, 1)
        yield from map(Batch, X, Z, y)


class _Normals:
    """Standard normal arrays with a leading axis of trials, each trial from a stream of its own."""

    def __init__(self, key: Array, first: int, count: int) -> None:
        self.streams = aligned(count, 4)
        _open_streams(self.streams, key, first)

    def __call__(self, *shape: int) -> Array:
        size = math.prod(shape)
        memory = aligned(len(self.streams), -(-size // WIDTH))
        _fill(self.streams, memory)
        return memory.reshape(len(memory), -1)[:, :size].reshape(-1, *shape)


@kernel
def _open_streams(streams: Array, key: Array, first: int) -> None:
    for trial in range(len(streams)):
        open_stream(as_rows(streams)[trial], key, first + trial)


@kernel
def _fill(streams: Array, out: Array) -> None:
    for trial in range(len(streams)):
        fill_normal(as_rows(streams)[trial], as_rows(out)[trial])
