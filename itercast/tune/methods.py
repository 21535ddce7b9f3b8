"""Every method side by side, at equal samples."""

from typing import Any

import numpy as np

from itercast.model import METHODS, Method, Problem, State
from itercast.model.checks import Array, whole
from itercast.model.curves import spaced_steps
from itercast.model.results import Panel, Result, Series
from itercast.model.seeds import Rng, as_seed, subseed
from itercast.predictions import predict
from itercast.predictions.bounds import cramer_rao
from itercast.progress import track
from itercast.simulate import simulate
from itercast.tune.planner import tune


def compare_methods(
    problem: Problem, start: State, *, m: int, samples: int, trials: int = 32, rng: Rng = None
) -> Result:
    """Tune each method for the same samples, and scan a constant λ for those that have one. Runs check both.

    A method that cannot use batches of m gets the batch size that suits it best. A λ counts as converging when the
    error ends below half the start's.
    """
    seed, m, trials = as_seed(rng), whole("m", m, 1), whole("trials", trials, 1)
    lams = problem.d_max / m * np.geomspace(1 / 32, 2 * max(samples / problem.d_max, 16), 40)
    curves: list[Series] = []
    scans: list[Series] = []
    table, notes = [], [f"Problem: {problem}, {start}."]
    for group, kind in enumerate(track(METHODS.values(), len(METHODS), "Comparing methods")):
        low, high = kind.batch_range(problem)
        if samples < low * kind.batches:
            notes.append(f"There are too few samples for one step of {kind.title}.")
            continue
        plan = tune(problem, start, m=m if low <= m <= high else None, samples=samples, method=kind)
        shown, size = spaced_steps(plan.steps, 200), plan.method.m * kind.batches
        medians = np.median(
            simulate(*plan, trials=trials, rng=subseed(seed, kind.name), keep=shown)["sq_error"], axis=0
        )
        few = slice(None, None, 1 + len(shown) // 16)
        curves += [
            Series("line", kind.title, shown * size, predict(*plan)["sq_error"].values[shown], group=group),
            Series("points", "", shown[few] * size, medians[few], group=group),
        ]
        row: dict[str, Any] = {
            "method": kind.title,
            "m": plan.method.m,
            "steps": plan.steps,
            "predicted": plan.sq_error,
            "median run": medians[-1],
        }
        row |= {"converges for λ": "no λ", "in the runs": "no λ"}
        if kind.has_lam:
            predicted, observed = _scan(problem, kind.of(m, 1), start, samples // m, lams, trials, seed)
            row |= {
                "converges for λ": _span(lams, predicted < start.sq_error / 2),
                "in the runs": _span(lams, observed < start.sq_error / 2),
            }
            scans += [
                Series("line", kind.title, lams, predicted, group=group),
                Series("points", "", lams, observed, group=group),
            ]
            if np.isinf(predicted).any() or np.isinf(observed).any():
                notes.append(
                    f"With a constant λ, {kind.title} diverges for λ of {_span(lams, np.isinf(predicted))} in the "
                    f"prediction, and {_span(lams, np.isinf(observed))} in most runs. Its curve stops there."
                )
        table.append(row)
    if problem.sigma:
        drawn = np.geomspace(samples / 100, samples)
        curves.append(Series("guide", "Cramér–Rao limit", drawn, cramer_rao(problem, drawn), group=-1))
    panels = [
        Panel("each method, tuned", "samples", "squared error", curves, "y"),
        Panel(f"a constant λ at m = {m:,}", "λ", "final squared error", scans, "xy"),
    ]
    ranking = ", ".join(
        f"{row['predicted']:.3g} for {row['method']}" for row in sorted(table, key=lambda row: row["predicted"])
    )
    return Result(
        title="The methods at equal samples",
        summary=f"From {samples:,} samples, the tuned squared error is {ranking}.",
        notes=[
            *notes,
            f"Lines are predictions, and marks are medians of {trials:,} runs. The scan starts at λ = {lams[0]:.3g}.",
        ],
        figures=panels,
        table=table,
        settings={"m": m, "samples": samples, "trials": trials, "seed": seed},
    )


def _scan(problem: Problem, method: Method, start: State, steps: int, lams: Array, trials: int, seed: int) -> Array:
    """The predicted and the median final error for each λ, infinite where it diverged."""
    finals = []
    for lam in lams:
        setting = problem, method.of(method.m, lam), start, steps
        both = predict(*setting), simulate(*setting, trials=trials, rng=subseed(seed, method.name, lam), keep=[steps])
        finals.append([np.median(np.where(each["diverged"], np.inf, each["sq_error"][..., -1])) for each in both])
    return np.transpose(finals)


def _span(lams: Array, holds: Array) -> str:
    if not holds.any():
        return "none"
    least, most = lams[holds][[0, -1]]
    return f"{float(f'{most:.3g}'):g} or less" if holds[0] else f"{least:.3g} to {float(f'{most:.3g}'):g}"
