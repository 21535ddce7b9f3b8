"""The model that is fitted to training logs, and what it can be asked."""

import json
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from itercast.data.places import format_of
from itercast.data.reading import reading
from itercast.data.writing import replacing
from itercast.logs.checking import verdict_on
from itercast.logs.constants import CONSTANTS
from itercast.logs.figures import fit_panel, rates_panel
from itercast.logs.fitting import Fit, fit_runs
from itercast.logs.left_out import left_out_result, require_one_model
from itercast.logs.log import Log
from itercast.logs.plan import LogPlan, make_plan
from itercast.logs.planning import choose_schedule
from itercast.logs.rates import LearningRates, RateCurve, rate_curve
from itercast.logs.reading import Source, read_logs
from itercast.logs.runs import Run
from itercast.logs.screening import FEWEST_LOSSES, find_upturn, screen
from itercast.logs.storage import from_stored, to_stored
from itercast.logs.uncertainty import Curve, predicted_curve
from itercast.results import Panel, Result
from itercast.support.checks import number, probability, require_memory
from itercast.tune.fitted import FittedModel, Request
from itercast.validate.verdict import Verdict

MOST_LOGS = 500
MEASURED_REACH = 4  # The errors were measured on runs of up to this many times the longest log.
_SAME_RATE = 1.02  # Peaks within this ratio count as equal, since a sparse log misses the top of its warm-up.

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LogModel(Result, FittedModel):
    """A recursion that is fitted to training logs. `fit_logs` makes it, and `tune` plans with it."""

    runs: Sequence[Run]  # The parts of the logs that were fitted.
    fit: Fit
    loss_name: str
    is_validation: bool
    weight_decay: float | None  # As it acts, with any momentum. It is None if it was fitted.
    diverged_peak: float | None  # The smallest peak learning rate at which a run diverged.
    overfits_after: int | None  # The earliest step at which a validation loss turned upwards.

    @property
    def largest_peak(self) -> float:
        """The largest peak learning rate that trained well, and that is below any at which a run diverged."""
        peaks = [run.peak for run in self.runs]
        limit = math.inf if self.diverged_peak is None else self.diverged_peak / _SAME_RATE
        return max((peak for peak in peaks if peak < limit), default=min(peaks))

    @property
    def first_step(self) -> float:
        """The step from which the logs were fitted. Before it, a prediction is only a rough guide."""
        return float(min(run.steps[0] for run in self.runs))

    def predict(
        self, learning_rates: LearningRates, steps: int | None = None, *, band: float | None = 0.9
    ) -> xr.Dataset:
        """Predict the loss curve of a run.

        learning_rates: a rate for each step, or else a number or a schedule.
        steps: the run's length, which a number or a schedule needs.
        band: the share of runs that the band should hold, or None for no band.

        Returns a Dataset with `loss`, `loss_low` and `loss_high` over the steps from 0. Its attribute `notes` says
        where the run goes beyond what the logs can vouch for, and that is logged as a warning too.
        """
        band = None if band is None else probability("band", band)
        rates = rate_curve(learning_rates, steps)
        curves = self.dataset(rates, band)
        if curves.attrs["notes"]:
            logger.warning(curves.attrs["notes"])
        return curves

    def dataset(self, rates: RateCurve, band: float | None) -> xr.Dataset:
        """Return what `predict` does, for rates that have been checked."""
        require_memory(6.0 * rates.length, f"a curve of {rates.length:,} steps", "predict a shorter run")
        curve = self.curve(rates)
        step = np.arange(rates.length + 1)
        columns = {"loss": curve.losses}
        if band:
            columns["loss_low"], columns["loss_high"] = curve.band(band)
        labels = {"long_name": self.loss_name, "scale": "linear"}
        variables = {name: ("step", np.interp(step, curve.steps, each), labels) for name, each in columns.items()}
        attributes = {
            "settings": json.dumps({"band": band, "steps": rates.length, "logs": [run.name for run in self.runs]}),
            "objective": "loss",
            "notes": " ".join(self.cautions(rates.peak, rates.length)),
            "first_fitted_step": self.first_step,
        }
        return xr.Dataset(variables, {"step": step}, attributes)

    def curve(self, rates: RateCurve) -> Curve:
        """Return the predicted loss at a few hundred steps, between which it can be interpolated."""
        self.require_no_overfitting(rates.length)
        return predicted_curve(self.fit, rates.blocks(through=np.geomspace(1, rates.length, 300).round()))

    def require_no_overfitting(self, steps: int) -> None:
        """Refuse a run that goes past the step at which a log began to overfit."""
        if self.overfits_after is not None and steps > self.overfits_after:
            raise ValueError(
                f"the logs show overfitting after step {self.overfits_after:,}, so nothing is predicted for "
                f"{steps:,} steps. Ask for fewer steps, or make new logs with more data or more regularisation."
            )

    def plan(self, request: Request) -> LogPlan:
        under_way = None if request.resume is None else self.one_log(request.resume)
        model = self._with_run_under_way(under_way) if under_way else self
        choice = choose_schedule(model, request, under_way)
        return make_plan(model, choice, request, under_way.rates.length if under_way else 0)

    def _with_run_under_way(self, log: Log) -> "LogModel":
        """Return the model refitted with this run's losses too, unless it has them or they are too few."""
        whole = Run.from_log(log)
        upturn = find_upturn(whole)
        if log.diverged_at is not None or upturn:
            fault = f"its loss turns upwards after step {upturn.step:,}" if upturn else "it has diverged"
            raise ValueError(f"{log.name} cannot be continued, because {fault}. Give its log up to a sound checkpoint.")
        run = whole.keeping(whole.steps >= self.first_step)
        run = run.keeping(~run.spikes())
        if len(run.steps) < FEWEST_LOSSES or any(np.array_equal(run.losses[-3:], x.losses[-3:]) for x in self.runs):
            return self
        runs = [*self.runs, run]
        fit = fit_runs(runs, self.weight_decay, self.fit.constants)
        require_one_model(runs, fit, self.weight_decay)
        return replace(self, runs=runs, fit=fit)

    def check(self, log: Source) -> Verdict:
        """Say whether a run follows its prediction, and if it does not, where it left it.

        log: one run, finished or under way, as a `Log` or as anything that `read_logs` takes.

        Returns a `Verdict`, which is true only if the run agrees.
        """
        one = self.one_log(log)
        cautions = self.cautions(one.rates.peak, one.rates.length)
        last_step = math.inf if self.overfits_after is None else self.overfits_after
        return verdict_on(one, self.fit, self.first_step, last_step, cautions)

    def one_log(self, source: Source) -> Log:
        """Read the log of a single run, whose loss must be of the kind that was fitted."""
        log, *others = read_logs(source).values()
        if others:
            raise ValueError(f"give the log of one run, not of {len(others) + 1}: pick one from read_logs by its name")
        if len(log.steps) and log.is_validation != self.is_validation:
            raise ValueError(
                f"the model was fitted to {self.loss_name!r}, but {log.name} gives {log.loss_name!r}. "
                "Name the right column with loss_column or --loss-column."
            )
        return log

    def cautions(self, peak: float, steps: int) -> list[str]:
        """Say where a run with this peak learning rate and this length goes beyond what the logs can vouch for."""
        cautions = []
        smallest_peak = min(run.peak for run in self.runs)
        if peak > _SAME_RATE * self.largest_peak:
            cautions.append(
                f"The peak of {peak:.3g} is above {self.largest_peak:.3g}, the largest that trained well. The model "
                "knows nothing of instability, so the run may do far worse than predicted."
            )
        elif peak < smallest_peak / _SAME_RATE:
            cautions.append(
                f"The peak of {peak:.3g} is below {smallest_peak:.3g}, the smallest in the logs. The band was measured "
                "only for peaks within the range of the logs."
            )
        return cautions + self.length_cautions(steps)

    def length_cautions(self, steps: int) -> list[str]:
        """Say if a run of this length lies outside the range in which the model's errors were measured."""
        reach = steps / self.fit.units.steps
        if round(reach, 1) > MEASURED_REACH:
            return [
                f"The run is {reach:,.1f} times as long as the longest log. The model's errors were measured only up "
                f"to {MEASURED_REACH} times, so the band may be too narrow."
            ]
        if steps < self.first_step:
            return [f"The run ends before step {self.first_step:,.0f}, where the fit starts, so this is a rough guide."]
        return []

    @cached_property
    def left_out(self) -> Result:
        """How well each log is predicted by a fit to the others."""
        return left_out_result(self.runs, self.fit, self.weight_decay, self.loss_name)

    @property
    def panels(self) -> Sequence[Panel]:
        return [fit_panel(self.runs, self.fit, self.loss_name), rates_panel(self.runs)]

    def details(self) -> dict[str, Any]:
        names = "loss_name", "largest_peak", "diverged_peak", "overfits_after"
        return {name: getattr(self, name) for name in names} | {"misfit": self.fit.misfit}

    def to_json(self, path: str | PathLike[str]) -> None:
        """Save the model. `read_model` and the command line's --model read the file."""
        format_of(Path(path), [".json"])
        stored = to_stored({each.name: getattr(self, each.name) for each in fields(self)})
        with replacing(Path(path)) as draft:
            draft.write_text(json.dumps(stored), encoding="utf-8")


def read_model(path: str | PathLike[str]) -> LogModel:
    """Read a model that `LogModel.to_json` or the command line's --save-model wrote.

    path: its file.

    Returns the `LogModel`, which predicts exactly what it did when it was saved.

    >>> from itercast.logs import example_logs
    >>> fit_logs(example_logs()).to_json("model.json")
    >>> read_model("model.json").loss_name
    'val_loss'
    """
    with reading(path) as file:
        try:
            return LogModel(**from_stored(json.loads(file.read_bytes())))
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"it is not a model as itercast saves it ({error})") from None


def fit_logs(logs: Source, *, weight_decay: float | None = None, momentum: float | None = None) -> LogModel:
    """Fit a model of the loss to the logs of a few runs, which differ only in their learning rates and lengths.

    logs: a dict or a list of logs from `read_logs`, or anything that it takes.
    weight_decay: the optimiser's, as PyTorch's AdamW or SGD takes it. By default it is estimated from the logs.
    momentum: that of SGD, under which a weight decay acts 1 / (1 − momentum) times as strongly. Leave it out for Adam.

    Returns a `LogModel`. Logs that cannot support one are refused, with the cause and with what to run.

    >>> from itercast.logs import example_logs
    >>> model = fit_logs(example_logs(), weight_decay=0.1)
    >>> float(model.predict("cosine(0.01, warmup=50)", 4000)["loss"][-1].round(1))
    1.9
    """
    momentum = number("momentum", momentum or 0, 0, 0.9999)
    acting_decay = None if weight_decay is None else number("weight_decay", weight_decay, 0, 1e6) / (1 - momentum)
    read = [*read_logs(logs).values()]
    if len(read) > MOST_LOGS:
        raise ValueError(f"there are {len(read):,} runs, and the limit is {MOST_LOGS}. A handful is enough.")
    runs, diverged_peak, overfits_after, findings = screen(read)
    fit = fit_runs(runs, acting_decay, CONSTANTS)
    require_one_model(runs, fit, acting_decay)

    first = next(log for log in read if log.name == runs[0].name)
    notes = [*dict.fromkeys(note for log in read for note in log.notes), _decay_note(weight_decay, momentum), *findings]
    if overfits_after is not None:
        notes.append(f"Nothing is predicted past step {overfits_after:,}.")
    if not first.is_validation:
        notes.append("This seems to be a training loss, which is noisier than a validation loss and hides overfitting.")
    error = fit.mean_error(runs)
    return LogModel(
        title="A model fitted to training logs",
        summary=(
            f"A recursion was fitted to {len(runs)} log{'s' * (len(runs) > 1)} of up to {fit.units.steps:,.0f} steps, "
            f"and follows {first.loss_name!r} with a mean error of {error:.2g}. It is an empirical fit, not a theory."
        ),
        notes=notes,
        settings={"logs": [log.name for log in read], "weight_decay": weight_decay, "momentum": momentum},
        runs=runs,
        fit=fit,
        loss_name=first.loss_name,
        is_validation=first.is_validation,
        weight_decay=acting_decay,
        diverged_peak=diverged_peak,
        overfits_after=overfits_after,
    )


def _decay_note(weight_decay: float | None, momentum: float) -> str:
    if weight_decay is None:
        return "No weight decay was given, so its effect was estimated from the logs."
    optimiser = f"SGD with a momentum of {momentum:g}" if momentum else "AdamW, or SGD without momentum"
    return f"The weight decay was taken to be {weight_decay:g}, as in {optimiser}."
