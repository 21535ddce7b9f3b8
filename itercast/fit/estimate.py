"""Fit y ≈ ⟨x, μ⟩⟨z, ν⟩ with no hyperparameter given: start, descend, average, and then check the model."""

import math

import numpy as np
from numpy.typing import ArrayLike

from itercast.algorithms import Batch
from itercast.fit.diagnosis import concerns_about
from itercast.fit.passes import average, descend, polish
from itercast.fit.result import Fit, describe
from itercast.fit.rows import Names, Rows, by_rows, checked_batch, names_of
from itercast.fit.run import Choices, Run
from itercast.fit.start import prepare, spectral_start
from itercast.model.checks import require_memory
from itercast.model.parallel import one_blas_thread
from itercast.model.seeds import Rng, as_seed

_MOST_STEPS = 2**14
_CHEAP = 5 * 10**7  # numbers in X and Z, up to which one more pass takes well under a second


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
    choices, data = Choices(m, lam, sigma, as_seed(rng)), checked_batch(X, Z, y)
    return fit_and_run(Batch(by_rows(X, data.X), by_rows(Z, data.Z), data.y), names or names_of(X, Z), choices)[0]


def fit_and_run(data: Batch, names: Names, choices: Choices) -> tuple[Fit, Run]:
    rng = np.random.default_rng(choices.seed)
    rows = Rows(data, rng)
    if tuple(map(len, names)) != rows.widths:
        raise ValueError(f"names must be two lists, of {rows.widths[0]} and {rows.widths[1]} column names")
    m = _batch_size(rows, choices.m)
    units, held_out, sample = prepare(rows, names)
    run, found = spectral_start(rows, units, held_out, sample, m, rng)
    start = run.mu, run.nu
    with one_blas_thread(), np.errstate(all="ignore"):  # a batch is too small to share between threads
        position, settled = descend(run, rows, held_out, len(held_out.y) + len(sample.y), choices)
        average(run, rows, held_out, position, choices)
        if choices.lam is None and rows.count * sum(rows.widths) <= _CHEAP:
            polish(run, rows)
    noise, concerns = _noise(run, rows), concerns_about(run, rows, sample, held_out, found, settled, rng)
    sigma = noise if choices.sigma is None else choices.sigma / units.y
    if not 0.8 * noise - 1e-9 <= sigma <= 1.25 * noise + 1e-9:
        concerns.append(f"the residuals have σ = {noise * units.y:.3g}, not the {choices.sigma:g} that was given")
    # The start's error is judged by how far the run moved, and it moves a share 1 − exp(−Σ 1/λ) of the way.
    if choices.lam and sum(map(len, run.lams)) < 1.5 * choices.lam:
        concerns.append("lam is too large for the steps to get away from their start")
    return describe(run, run.state_of(*start), sigma, rows, len(held_out.y), names, concerns, vars(choices)), run


def _batch_size(rows: Rows, given: int | None) -> int:
    """With few columns a large batch costs least for each row, and otherwise a small one.

    Either way, the steps must be enough for a schedule and few enough to plan.
    """
    width, large = sum(rows.widths), min(256, rows.count // 300)
    m = given or int(max(min(8, large), rows.count / _MOST_STEPS, 1))
    if not given and width <= max(m, min(large / 2, 64)):
        m = max(m, large)
    if m > rows.count // 2:
        raise ValueError(f"m must be at most half of the {rows.count:,} rows, got {m:,}")
    require_memory(5.0 * m * width, f"a batch of m = {m:,}", "lower m")
    return m


def _noise(run: Run, rows: Rows) -> float:
    """σ in the run's units, from the residuals of rows that the fit has seen."""
    residuals = np.concatenate([run.raw_residual(piece) for piece in rows.pieces(0, min(rows.count, 4000))])
    return math.sqrt(np.mean(residuals**2) / (1 - (len(run.mu) + len(run.nu) - 1) / rows.count))
