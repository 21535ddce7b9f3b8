"""Predict each log from a fit to the others, which shows how far to trust the model and which log is the odd one."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from itercast.logs.figures import run_panel
from itercast.logs.fitting import Fit, fit_runs
from itercast.logs.runs import Run
from itercast.logs.screening import has_decay
from itercast.logs.uncertainty import predicted_curve
from itercast.results import Result

_MOST_FITS = 8  # With more logs than this, several are left out at once.
_LARGEST_MISFIT = 2.5  # Logs of one model have given up to 1.5.
_LARGEST_GAP = 0.15  # This is between two runs' mean late residuals, in spans. Logs of one model have given up to 0.11.


def fits_without(runs: Sequence[Run], fit: Fit, weight_decay: float | None) -> Iterator[tuple[list[Run], Fit]]:
    """Yield some runs that are left out, with the fit to the rest, until each run has been left out once."""
    count = min(len(runs), _MOST_FITS)
    for fold in range(count if count > 1 else 0):
        others = [run for place, run in enumerate(runs) if place % count != fold]
        yield [*runs[fold::count]], fit_runs(others, weight_decay, fit.constants)


def require_one_model(runs: Sequence[Run], fit: Fit, weight_decay: float | None) -> None:
    """Refuse logs that no one recursion follows. Name the odd one, if the others agree without it."""
    if _disagreement(runs, fit) <= 1:
        return
    cause = f"the fit misses them by {fit.mean_error(runs):.2g} on average"
    if len(runs) == 1:
        raise ValueError(
            f"the recursion cannot follow the losses of {runs[0].name}: {cause}. It cannot show a plateau before a "
            "sudden fall, or a change of batch size or data. Give runs in which only the learning rate changes."
        )
    remaining = {
        ", ".join(run.name for run in left_out): _disagreement([run for run in runs if run not in left_out], other_fit)
        for left_out, other_fit in fits_without(runs, fit, weight_decay)
    }
    odd = min(remaining, key=remaining.__getitem__)
    culprit = f" Without {odd}, the others agree." if len(runs) > 2 and remaining[odd] <= 1 else ""
    raise ValueError(
        f"the logs do not seem to belong to one model: {cause}.{culprit} Give runs that share their network, data, "
        "batch size and optimiser, and differ only in their learning rates and lengths."
    )


def _disagreement(runs: Sequence[Run], fit: Fit) -> float:
    """Return how badly the fit misses these runs, where 1 is the most that is accepted."""
    late_offsets = [np.mean(fit.residuals(run)[len(run.steps) // 2 :]) for run in runs]
    return max(fit.misfit / _LARGEST_MISFIT, float(np.ptp(late_offsets)) / fit.units.span / _LARGEST_GAP)


def left_out_result(runs: Sequence[Run], fit: Fit, weight_decay: float | None, loss_name: str) -> Result:
    title = "Each log, predicted from the others"
    rows, panels, notes = [], [], []
    for left_out, other_fit in fits_without(runs, fit, weight_decay):
        if not any(has_decay(run) for run in runs if run not in left_out):
            notes.append(f"{left_out[0].name} has the only decay, so the others cannot be expected to predict it.")
        for run in left_out:
            curve = predicted_curve(other_fit, run.blocks)
            last = run.places[-1]
            low, high = (float(edge[last]) for edge in curve.band(0.9))
            losses = {"last loss": float(run.losses[-1]), "predicted": float(curve.losses[last])}
            rows.append({"log": run.name, "peak": run.peak, "step": run.length, **losses, "low": low, "high": high})
            panels.append(run_panel(f"{run.name}, left out", run, curve, run.steps[0], loss_name))
    if not rows:
        return Result(title=title, summary="There is only one log, so none can be left out. A second would test it.")
    frame = pd.DataFrame(rows)
    error = (frame["last loss"] - frame["predicted"]).abs().mean()
    held = frame["last loss"].between(frame["low"], frame["high"]).sum()
    summary = (
        f"When a log is left out of the fit, its last loss is predicted with a mean error of {error:.2g}. "
        f"The 90% band, from low to high, holds {held} of the {len(rows)}."
    )
    return Result(title=title, summary=summary, notes=notes, table=rows, figures=panels[:_MOST_FITS])
