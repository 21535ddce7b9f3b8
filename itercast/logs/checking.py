"""The verdict on whether one run follows its prediction."""

from collections.abc import Sequence

from itercast.logs.departures import find_departure
from itercast.logs.figures import run_panel
from itercast.logs.fitting import Fit
from itercast.logs.log import Log
from itercast.logs.runs import Run
from itercast.logs.screening import FEWEST_LOSSES, find_upturn
from itercast.logs.uncertainty import predicted_curve
from itercast.validate.verdict import Departure, Status, Verdict


def verdict_on(log: Log, fit: Fit, first_step: float, last_step: float, cautions: Sequence[str]) -> Verdict:
    """Judge the losses from `first_step` to `last_step`, the stretch that the fit describes."""
    whole = Run.from_log(log)
    run = whole.keeping((whole.steps >= first_step) & (whole.steps <= last_step))
    spikes = run.spikes()
    run = run.keeping(~spikes)
    has_enough = len(run.steps) >= FEWEST_LOSSES
    departure = _divergence(log) or (find_departure(fit, run) if has_enough else None) or _upturn(whole, log)
    curve = predicted_curve(fit, run.blocks)
    if departure:
        status, summary = Status.DISAGREES, departure.message
    elif has_enough:
        status, summary = Status.AGREES, f"The loss follows its prediction up to step {run.length:,}."
    else:
        status = Status.INCONCLUSIVE
        summary = (
            f"The log has {len(run.steps)} losses after its warm-up and step {first_step:,.0f}, where the prediction "
            f"starts, and {FEWEST_LOSSES} are needed. Check it again when it has run for longer."
        )
    table = []
    if len(run.steps):
        last = run.places[-1]
        low, high = (edge[last] for edge in curve.band(0.9))
        summary += (
            f" At step {run.length:,} it is {run.losses[-1]:.5g}, and the prediction is {curve.losses[last]:.5g} "
            f"(90% band: {low:.5g} to {high:.5g})."
        )
        table = [
            {"step": run.length, "loss": run.losses[-1], "predicted": curve.losses[last], "low": low, "high": high}
        ]
    spike_notes = [f"Spikes that passed were not judged: {spikes.sum()}."] if spikes.any() else []
    return Verdict(
        title=f"The log “{log.name}” against its prediction",
        summary=summary,
        status=status,
        trials=1,
        departure=departure,
        notes=[*cautions, *spike_notes, *log.notes],
        figures=[run_panel(log.name, whole, curve, first_step, log.loss_name, departure)],
        table=table,
        settings={"log": log.name, "loss": log.loss_name, "seed": None},
    )


def _divergence(log: Log) -> Departure | None:
    if log.diverged_at is None:
        return None
    message = f"The run diverged: from step {log.diverged_at:,} its loss is not a number."
    return Departure("loss", log.diverged_at, float("inf"), message)


def _upturn(run: Run, log: Log) -> Departure | None:
    if (upturn := find_upturn(run)) is None:
        return None
    cause = "overfits" if log.is_validation and not upturn.is_sudden else "is unstable"
    message = f"The run {cause}: its loss turns upwards after step {upturn.step:,}."
    return Departure("loss", upturn.step, float(run.losses[-1] - run.losses.min()), message)
