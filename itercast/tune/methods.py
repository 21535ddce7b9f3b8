"""Every method side by side, at equal samples."""

from typing import Any

import numpy as np

from itercast.algorithms import SGD, AltMin, ProxLinear
from itercast.model import AbstractProblem, Setting
from itercast.model.landscape import landscape_of
from itercast.model.setting import start_in_words
from itercast.predictions.curves import predict
from itercast.predictions.theory import has_theory
from itercast.progress import track
from itercast.results import Panel, Result, Series
from itercast.results.curves import spaced_steps
from itercast.simulate.runs import simulate
from itercast.support.checks import Array, whole
from itercast.support.seeds import Rng, as_seed, subseed
from itercast.tune.planner import tune


def compare_methods(
    problem: AbstractProblem, start: Any = None, *, m: int, samples: int, trials: int = 32, rng: Rng = None
) -> Result:
    """Tune each method for the same samples, and scan a constant λ for those that have one. Runs check both.

    A method that cannot use batches of m gets the batch size that suits it best. A λ counts as converging when the
    error ends below half the start's.

    problem, start: as for `predict`.
    m: the batch size.
    samples: for each method.
    trials: for each check.
    rng: a seed or a NumPy generator. By default a fresh seed, which the result records.

    Returns a result with a table and two figures.

    >>> from itercast import Problem
    >>> [row["method"] for row in compare_methods(Problem(30, 0.1), m=16, samples=2000, rng=0).table]
    ['prox-linear', 'SGD', 'alternating minimisation']
    """
    start = problem.checked_start(start)
    problem = problem.for_start(start)
    half = problem.at_start(start)["sq_error"] / 2
    seed = as_seed(rng)
    m = whole("m", m, 1)
    trials = whole("trials", trials, 1)
    lams = (
        landscape_of(problem).usual_lam(m)
        / (1 + problem.noise**2)
        * np.geomspace(1 / 32, 2 * max(samples / problem.dimension, 16), 40)
    )
    curves: list[Series] = []
    scans: list[Series] = []
    table = []
    notes = [f"Problem: {problem}, {start_in_words(start)}."]
    methods = [kind.of(m) for kind in (ProxLinear, SGD, AltMin)]
    methods = [each for each in methods if has_theory(Setting(problem, each, start, 1))] or methods
    for group, kind in enumerate(track(methods, len(methods), "Comparing methods")):
        low, high = kind.batch_range(problem)
        if samples < low * kind.batches:
            notes.append(f"There are too few samples for one step of {kind.title}.")
            continue
        plan = tune(problem, start, m=m if low <= m <= high else None, samples=samples, method=kind)
        shown = spaced_steps(plan.steps, 200)
        size = plan.method.m * kind.batches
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
        if kind.has_schedule:
            predicted, observed = _scan(Setting(problem, kind, start, samples // m), lams, trials, seed)
            row |= {
                "converges for λ": _span(lams, predicted < half),
                "in the runs": _span(lams, observed < half),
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
    if problem.least_error(1):
        drawn = np.geomspace(samples / 100, samples)
        curves.append(Series("guide", "Cramér–Rao limit", drawn, problem.least_error(drawn), group=-1))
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


def _scan(base: Setting, lams: Array, trials: int, seed: int) -> Array:
    """The predicted and the median final error for each λ, infinite where it diverged."""
    finals = []
    for lam in lams:
        setting = base._replace(method=base.method.scheduled(lam))
        both = (
            predict(*setting),
            simulate(*setting, trials=trials, rng=subseed(seed, base.method.name, lam), keep=[base.steps]),
        )
        finals.append([np.median(np.where(each["diverged"], np.inf, each["sq_error"][..., -1])) for each in both])
    return np.transpose(finals)


def _span(lams: Array, holds: Array) -> str:
    if not holds.any():
        return "none"
    least, most = lams[holds][[0, -1]]
    return f"{float(f'{most:.3g}'):g} or less" if holds[0] else f"{least:.3g} to {float(f'{most:.3g}'):g}"
