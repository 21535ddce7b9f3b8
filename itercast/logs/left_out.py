"""Predict each log from a fit to the others, which shows how far the model can be trusted."""

from collections.abc import Iterator, Sequence

from itercast.logs.figures import run_panel
from itercast.logs.fitting import Fit, fit_runs
from itercast.logs.runs import Run
from itercast.logs.screening import has_decay
from itercast.logs.uncertainty import predicted_curve
from itercast.results import Result

_MOST_FITS = 8  # With more logs than this, several are left out at once.


def fits_without(runs: Sequence[Run], fit: Fit, weight_decay: float | None) -> Iterator[tuple[list[Run], Fit]]:
    """Yield some runs that are left out, with the fit to the rest, until each run has been left out once."""
    count = min(len(runs), _MOST_FITS)
    for fold in range(count if count > 1 else 0):
        others = [run for place, run in enumerate(runs) if place % count != fold]
        yield [*runs[fold::count]], fit_runs(others, weight_decay, fit.constants)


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
    error = sum(abs(row["last loss"] - row["predicted"]) for row in rows) / len(rows)  # type: ignore[operator]
    held = sum(row["low"] <= row["last loss"] <= row["high"] for row in rows)  # type: ignore[operator,misc]
    summary = (
        f"When a log is left out of the fit, its last loss is predicted with a mean error of {error:.2g}. "
        f"The 90% band, from low to high, holds {held} of the {len(rows)}."
    )
    return Result(title=title, summary=summary, notes=notes, table=rows, figures=panels[:_MOST_FITS])
