"""What a worker does: simulate a cell or a part of it, and compare a whole cell with its prediction."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from itercast.model import Quantity
from itercast.model.pairs import Entry
from itercast.predictions.theory import THEORIES, has_theory
from itercast.results.curves import STATISTICS, summary_of
from itercast.simulate.runs import simulate
from itercast.simulate.sampler import SAMPLERS
from itercast.studies.cells import Cell, numerics
from itercast.support.checks import Array, require_memory
from itercast.validate.decision import ERROR_RATE, decide
from itercast.validate.lab import Runs, judged_steps
from itercast.validate.prediction import predicted
from itercast.validate.trajectory import tracking, with_small_size_advice

PREDICTED_CURVES = {
    "predicted": "",
    "predicted_q05": "_low",
    "predicted_q95": "_high",
}  # `predict` uses these suffixes.
CURVES = *PREDICTED_CURVES, *STATISTICS


class CellVerdict(NamedTuple):
    """A cell's verdict, as the study's table holds it."""

    status: str
    summary: str
    notes: str = ""
    diverged: int = 0
    in_proven_range: int = 0


class CellResult(NamedTuple):
    """All that is stored of a finished cell. One that has failed has no steps and no quantities."""

    verdict: CellVerdict
    step: Array
    quantities: tuple[Quantity, ...]  # The objective is last.
    curves: Array  # Its axes are the quantity, the curve and the step.


@dataclass(frozen=True)
class CellPart:
    """Some or all of a cell's trials, with what a worker must know of the process that asks for them."""

    cell: Cell
    trials: range
    threads: int
    numerics: str
    theories: list[Entry]
    samplers: list[Entry]

    def __str__(self) -> str:
        return str(self.cell)


def work(part: CellPart) -> CellResult | Runs:
    """Run the part's trials. If they are all of the cell's, judge them too."""
    cell = part.cell
    if numerics() != part.numerics:
        raise ValueError(
            "a worker has another version of itercast, NumPy, SciPy or numba: install the same ones everywhere"
        )
    THEORIES.adopt(part.theories)
    SAMPLERS.adopt(part.samplers)
    try:
        require_memory(cell.numbers(), f"{cell.trials:,} trials of {cell.steps:,} steps", "run fewer")
        setting = cell.setting()
        data = simulate(
            *setting,
            trials=len(part.trials),
            first_trial=part.trials.start,
            workers=part.threads,
            rng=cell.seed,
            engine=cell.options.engine,
            design=cell.design,
            keep=judged_steps(setting),
        )
        runs = Runs.of(data, setting.problem.quantities)
    except Exception as error:  # One bad cell must not stop the rest.
        return failure(error)
    return judge(cell, runs) if runs.trials == cell.trials else runs


def judge(cell: Cell, runs: Runs) -> CellResult:
    """Compare all of a cell's runs with its prediction, and reduce both to the curves that are stored."""
    try:
        verdict, theory = _verdict_and_prediction(cell, runs)
    except Exception as error:
        return failure(error)
    summary = summary_of(runs.dataset())
    missing = np.full(len(runs.step), np.nan)

    def curves(name: str) -> list[Array]:
        keys = (name + suffix for suffix in PREDICTED_CURVES.values())
        return [*(theory[key].values if key in theory else missing for key in keys), *summary[name].values]

    return CellResult(verdict, runs.step, runs.quantities, np.array([curves(name) for name in runs.names]))


def failure(error: Exception) -> CellResult:
    """Return the result of a cell that this error has stopped."""
    reason = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
    verdict = CellVerdict("failed", f"It could not be run: {reason}.")
    return CellResult(verdict, np.empty(0, int), (), np.empty((0, len(CURVES), 0)))


def _verdict_and_prediction(cell: Cell, runs: Runs) -> tuple[CellVerdict, xr.Dataset]:
    """Judge the runs. A cell with no theory is "simulated", and its prediction is empty."""
    setting = cell.setting()
    diverged = int(runs.diverged.sum())
    if not has_theory(setting):
        summary = (
            f"There is no theory to compare with. In the median of {cell.trials:,} runs, the final "
            f"{runs.quantities[-1].label} is {np.median(runs.objective[:, -1]):.3g}, and {diverged:,} diverged."
        )
        return CellVerdict("simulated", summary, f"Setting: {setting}.", diverged), xr.Dataset()
    prediction = predicted(setting)
    evidence = tracking(prediction, runs, gaussian=cell.design == "gaussian", resolvable=True)
    verdict = decide("", lambda _: replace(evidence, panels=list), [cell.trials], ERROR_RATE, cell.options.seed)
    verdict = with_small_size_advice(verdict, prediction)
    is_proven = int(prediction.theory.in_proven_range)
    notes = " ".join(verdict.notes)
    return CellVerdict(str(verdict.status), verdict.summary, notes, diverged, is_proven), prediction.curves
