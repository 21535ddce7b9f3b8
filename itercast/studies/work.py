"""What workers run: predict, simulate and compare one cell, or simulate a part of it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from itercast.model.pairs import Entry
from itercast.predictions.theory import THEORIES, has_theory
from itercast.results.curves import summary_of
from itercast.simulate import simulate
from itercast.simulate.sampler import SAMPLERS
from itercast.studies.cells import Cell, numerics
from itercast.support.checks import Array, require_memory
from itercast.validate.decision import ERROR_RATE, decide
from itercast.validate.lab import Runs, judged_steps
from itercast.validate.trajectory import predicted, tracking

CURVES = "predicted", "predicted_q05", "predicted_q95", "mean", "median", "q05", "q95"


class Facts(NamedTuple):
    status: str
    summary: str
    notes: str = ""
    diverged: int = 0
    in_proven_range: int = 0


class Outcome(NamedTuple):
    facts: Facts
    step: Array
    curves: Array  # (quantity, curve, step), for the quantities of the cell's problem


@dataclass(frozen=True)
class Task:
    cell: Cell
    part: range  # of its trials
    threads: int
    # As the process that asks has them:
    numerics: str
    theories: list[Entry]
    samplers: list[Entry]

    def __str__(self) -> str:
        return str(self.cell)


def work(task: Task) -> Outcome | Runs:
    """Run some of a cell's trials, and judge them if they are all of it."""
    cell = task.cell
    part = task.part
    if numerics() != task.numerics:
        raise ValueError(
            "a worker has another version of itercast, NumPy, SciPy or numba: install the same ones everywhere"
        )
    THEORIES.adopt(task.theories)
    SAMPLERS.adopt(task.samplers)
    try:
        require_memory(cell.numbers(), f"{cell.trials:,} trials of {cell.steps:,} steps", "run fewer")
        setting = cell.setting()
        options: dict[str, Any] = {"engine": cell.options.engine, "design": cell.design, "keep": judged_steps(setting)}
        data = simulate(
            *setting, trials=len(part), first_trial=part.start, workers=task.threads, rng=cell.seed, **options
        )
        runs = Runs.of(data, setting.problem.quantities)
    except Exception as error:  # one bad cell must not stop the rest
        return failure(error)
    return judge(cell, runs) if len(part) == cell.trials else runs


def judge(cell: Cell, runs: Runs) -> Outcome:
    try:
        facts, theory = _verdict(cell, runs)
    except Exception as error:
        return failure(error)
    summary = summary_of(runs.dataset())
    missing = np.full(len(runs.step), np.nan)

    def curves(name: str) -> list[Array]:
        keys = name, f"{name}_low", f"{name}_high"
        return [*(theory[key].values if key in theory else missing for key in keys), *summary[name].values]

    return Outcome(facts, runs.step, np.array([curves(name) for name in runs.names]))


def failure(error: Exception) -> Outcome:
    reason = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
    return Outcome(Facts("failed", f"It could not be run: {reason}."), np.empty(0, int), np.empty((0, len(CURVES), 0)))


def _verdict(cell: Cell, runs: Runs) -> tuple[Facts, xr.Dataset]:
    setting = cell.setting()
    diverged = int(runs.diverged.sum())
    if not has_theory(setting):
        summary = (
            f"There is no theory to compare with. The median of {cell.trials:,} runs ends at a squared error of "
            f"{np.median(runs.sq_error[:, -1]):.3g}, and {diverged:,} diverged."
        )
        return Facts("simulated", summary, f"Setting: {setting}.", diverged), xr.Dataset()
    prediction = predicted(setting)
    evidence = tracking(prediction, runs, gaussian=cell.design == "gaussian", resolvable=True)
    verdict = decide("", lambda _: replace(evidence, panels=list), [cell.trials], ERROR_RATE, cell.options.seed)
    is_proven = int(prediction.theory.in_proven_range)
    return Facts(str(verdict.status), verdict.summary, " ".join(verdict.notes), diverged, is_proven), prediction.curves
