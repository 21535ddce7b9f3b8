"""Assess a stream from its latest rows, and from what it has summed or noted of the others."""

from functools import partial

import numpy as np

from itercast.algorithms import Batch
from itercast.algorithms.bilinear import Block, Data
from itercast.fit.diagnostics import SLOW_STEPS, Diagnostics, is_significant
from itercast.fit.estimate import Estimate, assess, covariance_of
from itercast.fit.held_out import linear_residuals, r_squared
from itercast.fit.probes import looks_isotropic
from itercast.fit.rows import with_ones
from itercast.fit.sandwich import NOISELESS
from itercast.fit.stream_state import StreamState

_MOVED = 25.0  # Rows count as far from the first ones once a whitened coordinate has this mean square.


def assess_stream(state: StreamState, latest: Batch) -> Estimate:
    """Return the stream's current estimate, with diagnostics from its latest rows and its running sums."""
    model = state.model
    rng = np.random.default_rng(state.options.seed)
    if state.forget:
        latest = latest.part(slice(-int(max(1 / state.forget, 10 * model.size)), None))
    window = state.units.whiten(with_ones(latest) if state.options.adds_ones else latest, np.arange(len(latest.y)))
    theta = model.balanced(state.theta)
    data = Data.of(window)
    effective_rows = state.weight**2 / state.squared_weight
    is_isotropic = state.is_isotropic and looks_isotropic(model, theta, window, rng)
    diagnostics = assess(model, theta, data, window, effective_rows, is_isotropic, rng)
    concerns = list(state.outliers)
    if state.options.lam and state.rows / state.m < 1.5 * state.options.lam:
        concerns.append(SLOW_STEPS)
    has_moved = max(np.mean(side**2, axis=1).max() for side in (window.x, window.z)) > _MOVED
    if has_moved and not state.forget:
        concerns.append("the latest rows lie far from the first ones, so the error holds only for rows like them")
    if diagnostics and not state.options.lam and not model.ridge and diagnostics.variance > NOISELESS:
        if diagnostics.suboptimality > 3 * diagnostics.error_times_rows / effective_rows:
            concerns.append("the latest rows do not fit as the earlier ones did: if the signal drifts, raise forget")
        # If the rows had moved, the running sums would show only errors of extrapolation.
        if not state.forget and not has_moved:
            diagnostics = _with_history(diagnostics, state, latest, window)

    held = min(len(state.recent_residuals), len(window.y) // 5)
    fold = slice(-max(held, 50), None)
    loss, r2 = state.warm_up_scores
    if held >= 50:
        loss = float(np.mean(state.recent_residuals[fold] ** 2))
        r2 = r_squared(state.recent_residuals[fold], window.y[fold])
    return Estimate(
        columns=state.columns,
        units=state.units,
        model=model,
        theta=theta,
        rows=state.rows,
        effective_rows=effective_rows,
        sample=window._replace(rows=window.rows + state.rows - len(window.y)),
        is_isotropic=is_isotropic,
        diagnostics=diagnostics,
        concerns=concerns,
        held_out_loss=loss,
        held_out_r2=r2,
        linear_r2=lambda: r_squared(linear_residuals(window, [fold], model.ridge), window.y[fold]),
        covariance=partial(covariance_of, model, theta, data, effective_rows, is_isotropic, diagnostics),
        passes=1.0,
        m=state.m,
    )


def _with_history(diagnostics: Diagnostics, state: StreamState, latest: Batch, window: Block) -> Diagnostics:
    """Add the misfits that are too faint for the latest rows, but show over the whole stream."""
    slack = 1.5 if state.is_isotropic else 4.0  # These tests are not robust, so they need stronger evidence.
    found = _drift(diagnostics, state, latest, slack) | (
        _linear_misfits(state, window, slack) if state.residual_sums.rows else {}
    )
    error = diagnostics.error_times_rows / state.rows
    is_modelled = {"offset": state.options.intercept, "main effects": state.options.main_effects}
    found = {"drift" if is_modelled.get(name) else name: size for name, size in found.items()}
    return diagnostics._replace(
        misfits={name: size for name, size in found.items() if size > error} | diagnostics.misfits
    )


def _drift(diagnostics: Diagnostics, state: StreamState, latest: Batch, slack: float) -> dict[str, float]:
    """Test whether the predictions have moved by more than their error since the stream was about half as long."""
    earlier = [each for each in state.snapshots if each.rows < 0.7 * state.rows]
    if not earlier:
        return {}
    few = latest.part(slice(-1000, None))
    (rows, before) = earlier[-1]
    moved = (
        float(np.mean((state.coefficients.output(few.X, few.Z) - before.output(few.X, few.Z)) ** 2)) / state.units.y**2
    )
    chance = diagnostics.error_times_rows * (1 / rows - 1 / state.rows)
    if not is_significant(diagnostics.identified * moved / (slack * chance), diagnostics.identified):
        return {}
    # This is the mean square of a steady drift about its mean.
    return {"drift": (moved - chance) / (3 * (1 - rows / state.rows) ** 2)}


def _linear_misfits(state: StreamState, window: Block, slack: float) -> dict[str, float]:
    """Test the running sums of the residuals for an offset and for main effects."""
    residual_sums = state.residual_sums
    variance = state.residual_sums.squares / state.residual_sums.rows
    sides = (residual_sums.by_x, state.units.x, window.x), (residual_sums.by_z, state.units.z, window.z)
    centred = [
        np.asarray(sums) @ whitening.matrix - residual_sums.plain * rows.mean(axis=1) for sums, whitening, rows in sides
    ]
    misfits = {}
    for name, scores in {"offset": np.array([residual_sums.plain]), "main effects": np.concatenate(centred)}.items():
        statistic = float(scores @ scores) / (residual_sums.rows * variance)
        if is_significant(statistic / slack, len(scores)):
            misfits[name] = variance * (statistic - len(scores)) / residual_sums.rows
    return misfits
