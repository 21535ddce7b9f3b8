"""Assess a stream from its latest rows, and from what it has summed or noted of the others."""

from functools import partial

import numpy as np

from itercast.algorithms import Batch
from itercast.algorithms.bilinear import Block, Data
from itercast.fit.estimate import Estimate, assess, covariance_of
from itercast.fit.findings import SLOW_STEPS, Findings, stands_out
from itercast.fit.held_out import linear_residuals, r_squared
from itercast.fit.live import Live
from itercast.fit.probes import is_ordinary
from itercast.fit.rows import with_ones
from itercast.fit.sandwich import NOISELESS

_MOVED = 25.0  # the mean square of a direction, where that of the first rows was 1


def review(live: Live, latest: Batch) -> Estimate:
    model = live.model
    rng = np.random.default_rng(live.choices.seed)
    if live.forget:
        latest = latest.part(slice(-int(max(1 / live.forget, 10 * model.size)), None))
    window = live.units.white(with_ones(latest) if live.choices.adds_ones else latest, np.arange(len(latest.y)))
    theta = model.balanced(live.theta)
    data = Data.of(window)
    fitted = live.weight**2 / live.squared_weight
    ordinary = live.ordinary and is_ordinary(model, theta, window, rng)
    findings = assess(model, theta, data, window, fitted, ordinary, rng)
    concerns = list(live.outliers)
    if live.choices.lam and live.rows / live.m < 1.5 * live.choices.lam:
        concerns.append(SLOW_STEPS)
    has_moved = max(np.mean(side**2, axis=1).max() for side in (window.x, window.z)) > _MOVED
    if has_moved and not live.forget:
        concerns.append("the latest rows lie far from the first ones, so the error holds only for rows like them")
    if findings and not live.choices.lam and not model.ridge and findings.variance > NOISELESS:
        if findings.gap > 3 * findings.error_sum / fitted:
            concerns.append("the latest rows do not fit as the earlier ones did: if the signal drifts, raise forget")
        if not live.forget and not has_moved:  # what was summed on the way would be an error of extrapolation
            findings = _with_history(findings, live, latest, window)

    held = min(len(live.unseen), len(window.y) // 5)
    fold = slice(-max(held, 50), None)
    loss, r2 = live.first_scores
    if held >= 50:
        loss = float(np.mean(live.unseen[fold] ** 2))
        r2 = r_squared(live.unseen[fold], window.y[fold])
    return Estimate(
        columns=live.columns,
        units=live.units,
        model=model,
        theta=theta,
        rows=live.rows,
        fitted=fitted,
        sample=window._replace(rows=window.rows + live.rows - len(window.y)),
        ordinary=ordinary,
        findings=findings,
        concerns=concerns,
        held_out_loss=loss,
        held_out_r2=r2,
        linear_r2=lambda: r_squared(linear_residuals(window, [fold], model.ridge), window.y[fold]),
        covariance=partial(covariance_of, model, theta, data, fitted, ordinary, findings),
        passes=1.0,
        m=live.m,
    )


def _with_history(findings: Findings, live: Live, latest: Batch, window: Block) -> Findings:
    """With the misfits that are too faint for the latest rows, but show over the whole stream."""
    slack = 1.5 if live.ordinary else 4.0  # these tests are not robust, so they ask for more
    found = _drift(findings, live, latest, slack) | (_linear_misfits(live, window, slack) if live.totals.rows else {})
    error = findings.error_sum / live.rows
    fitted = {"offset": live.choices.intercept, "main effects": live.choices.main_effects}
    found = {"drift" if fitted.get(name) else name: size for name, size in found.items()}
    return findings._replace(misfits={name: size for name, size in found.items() if size > error} | findings.misfits)


def _drift(findings: Findings, live: Live, latest: Batch, slack: float) -> dict[str, float]:
    """Since the stream was half as long, its predictions should have moved by no more than their error."""
    earlier = [each for each in live.snapshots if each.rows < 0.7 * live.rows]
    if not earlier:
        return {}
    few = latest.part(slice(-1000, None))
    (rows, before) = earlier[-1]
    moved = (
        float(np.mean((live.coefficients.output(few.X, few.Z) - before.output(few.X, few.Z)) ** 2)) / live.units.y**2
    )
    chance = findings.error_sum * (1 / rows - 1 / live.rows)
    if not stands_out(findings.identified * moved / (slack * chance), findings.identified):
        return {}
    return {"drift": (moved - chance) / (3 * (1 - rows / live.rows) ** 2)}  # for a steady drift, about its mean


def _linear_misfits(live: Live, window: Block, slack: float) -> dict[str, float]:
    totals = live.totals
    variance = live.totals.squares / live.totals.rows
    sides = (totals.by_x, live.units.x, window.x), (totals.by_z, live.units.z, window.z)
    centred = [np.asarray(sums) @ frame.matrix - totals.plain * rows.mean(axis=1) for sums, frame, rows in sides]
    misfits = {}
    for name, scores in {"offset": np.array([totals.plain]), "main effects": np.concatenate(centred)}.items():
        statistic = float(scores @ scores) / (totals.rows * variance)
        if stands_out(statistic / slack, len(scores)):
            misfits[name] = variance * (statistic - len(scores)) / totals.rows
    return misfits
