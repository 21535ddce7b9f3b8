"""The plan that `tune` returns for a model of training logs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd
import xarray as xr

from itercast.data.writing import write_csv
from itercast.logs.figures import curve_series
from itercast.logs.forecaster import Candidate
from itercast.logs.planning import Choice
from itercast.logs.rates import RateCurve
from itercast.logs.uncertainty import Curve
from itercast.model import AbstractProblem, Method
from itercast.model.problem import Start
from itercast.results import Panel, Series
from itercast.schedules import Schedule
from itercast.support.checks import Array
from itercast.tune.fitted import PlannedRates, Request
from itercast.tune.plan import FORMAT, Plan

if TYPE_CHECKING:
    import torch

    from itercast.logs.model import LogModel

_AT_EDGE = 0.9  # A peak of at least this share of the largest allowed is held back by it.
_NEXT_PEAK = 3  # The next run to make has a peak this many times beyond the edge.


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LogPlan(Plan):
    """A learning rate schedule for a model that is known only by its logs. It has no problem or method to simulate.

    peak: the largest learning rate of the steps that remain.
    band: the range that holds the last loss of 90% of runs.
    nearest: the usual schedule that is predicted to end lowest. For a run under way, it gives the steps that remain.
    """

    problem: AbstractProblem = field(init=False)
    method: Method = field(init=False)
    start: Start = field(init=False)
    samples: int = field(init=False)
    fitted: "LogModel"
    rates: PlannedRates
    peak: float
    band: tuple[float, float]
    nearest: Schedule

    @property
    def setting(self) -> NoReturn:
        raise ValueError("a plan from logs cannot be simulated: train with plan.scheduler or plan.learning_rates")

    @property
    def steps_done(self) -> int:
        """The steps that the run had taken when it was planned."""
        return self.rates.steps_done

    @property
    def learning_rates(self) -> Array:
        """The learning rate of each step from 0, including any steps that are already done."""
        return self.rates.learning_rates

    @property
    def largest_safe_rate(self) -> float:
        """The largest peak that trained well in the logs."""
        return self.fitted.largest_peak

    def scheduler(self, optimizer: "torch.optim.Optimizer") -> "torch.optim.lr_scheduler.LRScheduler":
        """Return a scheduler that gives this optimizer the rates of the steps that remain."""
        return self.rates.scheduler(optimizer)

    def optimizer(self, parameters: Any) -> NoReturn:
        raise ValueError("logs do not say which optimiser made them: make the same one, and give it to plan.scheduler")

    @cached_property
    def prediction(self) -> xr.Dataset:
        """The expected loss at each step, with a 90% band."""
        return self.fitted.dataset(RateCurve(self.rates.knot_steps, self.rates.knot_rates), 0.9)

    @cached_property
    def panels(self) -> Sequence[Panel]:
        return self.figures

    def headline(self) -> dict[str, Any]:
        facts = {"steps": self.steps, "peak learning rate": self.peak, self.fitted.loss_name: self.expected}
        return facts | {"90% band": "{:.5g} to {:.5g}".format(*self.band), "nearest usual schedule": str(self.nearest)}

    def details(self) -> dict[str, Any]:
        names = "steps", "steps_done", "objective", "expected", "band", "statistic", "evidence", "peak", "formula"
        facts = {name: getattr(self, name) for name in names} | {"nearest": str(self.nearest)}
        return facts | {"format": FORMAT, "rates": self.rates.description()}

    def to_csv(self, path: str | PathLike[str]) -> None:
        """Save a row for each step that remains: its number, its learning rate, and the expected loss after it."""
        columns = {"step": np.arange(self.steps), "learning_rate": self.learning_rates}
        columns |= {f"{name}_after": curve.values[1:] for name, curve in self.prediction.items()}
        write_csv(pd.DataFrame(columns).iloc[self.steps_done :], Path(path))


def make_plan(model: "LogModel", choice: Choice, request: Request, steps_done: int) -> LogPlan:
    """Return the plan for the chosen schedule, with what the usual schedules reach and with its cautions."""
    best = choice.best
    steps = best.rates.length
    curves = {name: model.curve(each.rates) for name, each in choice.usual.items()}
    curve = model.curve(best.rates)
    low, high = (float(edge[-1]) for edge in curve.band(0.9))
    nearest = best if best.schedule else min(choice.usual.values(), key=lambda each: each.loss)
    assert nearest.schedule is not None

    def row(name: str, candidate: Candidate, its_curve: Curve) -> dict[str, Any]:
        loss = float(its_curve.losses[-1])
        above = round(loss - curve.losses[-1], 4 - int(np.floor(np.log10(model.fit.units.span))))
        return {"schedule": name, "peak": candidate.peak, model.loss_name: loss, "above the plan": float(above)}

    rows = [row(str(each.schedule), each, curves[name]) for name, each in choice.usual.items() if each is not best]
    expectation = f"Expected {model.loss_name}: {curve.losses[-1]:.5g}, with a 90% band from {low:.5g} to {high:.5g}."
    notes = [
        *([] if best.schedule else [f"The nearest usual schedule is {nearest.schedule}."]),
        *([f"Each schedule here is for the {steps - steps_done:,} steps that remain."] if steps_done else []),
        *_edge_notes(model, best, steps_done),
        *model.length_cautions(steps),
        "These figures come from a model that was fitted to the logs. Most of its error is common to all schedules.",
    ]
    return LogPlan(
        title="The plan",
        summary=f"{_instructions(best, request, steps_done)} {expectation}",
        notes=notes,
        table=[row(str(best.schedule or "the plan"), best, curve), *rows],
        figures=_panels(model, choice, curve, curves),
        settings={**model.settings, **request._asdict(), "resume": bool(steps_done)},
        steps=steps,
        objective="loss",
        expected=float(curve.losses[-1]),
        statistic="median",
        evidence="logs",
        formula=str(best.schedule or ""),
        fitted=model,
        rates=PlannedRates(steps, best.rates.steps, best.rates.rates, steps_done),
        peak=best.peak,
        band=(low, high),
        nearest=nearest.schedule,
    )


def _instructions(best: Candidate, request: Request, steps_done: int) -> str:
    """Say how long to train, and how the learning rate goes."""
    steps = best.rates.length
    length = f"Train for {steps:,} steps"
    if steps_done:
        length = f"Go on from step {steps_done:,} to step {steps:,}"
    if request.target is not None:
        chance = f" with a probability of {request.probability:g}" if request.probability else ""
        length = f"To reach {request.target:g}{chance}, {length[0].lower()}{length[1:]}"
    if best.schedule:
        return f"{length}, with {best.schedule}."
    start = f"Warm up for {best.warmup:,} steps to" if best.warmup else "Start at"
    after_warmup = best.rates.steps >= steps_done + best.warmup
    knots, rates = best.rates.steps[after_warmup], best.rates.rates[after_warmup]
    halved = ""
    if rates[-1] < best.peak / 2:
        halved = f" to half of that by step {np.interp(-best.peak / 2, -rates, knots):,.0f}, and"
    return f"{length}. {start} a peak learning rate of {best.peak:.3g}. It falls{halved} to {rates[-1]:.2g} at the end."


def _edge_notes(model: "LogModel", best: Candidate, steps_done: int) -> list[str]:
    """Name the run to make next, if the plan's peak lies at an edge of those that were tried."""
    smallest, largest = min(run.peak for run in model.runs), model.largest_peak
    if steps_done and not best.warmup:  # The run's own rate sets this peak.
        return []
    if best.peak >= _AT_EDGE * largest:
        cause = "is at the largest that trained well, and a larger one may do better"
        next_peak = min(_NEXT_PEAK * largest, np.sqrt(largest * max(model.diverged_peak or np.inf, largest)))
    elif best.peak <= smallest / _AT_EDGE:
        cause = f"is near or below {smallest:.3g}, the smallest that was tried, where the logs say little"
        next_peak = min(smallest / _NEXT_PEAK, best.peak)
    else:
        return []
    warmup = round(np.median([run.warmup for run in model.runs]))
    next_run = f"linear({next_peak:.2g}, warmup={warmup}) for {model.fit.units.steps:,.0f} steps"
    return [f"The peak {cause}. The run to make next is {next_run}."]


def _panels(model: "LogModel", choice: Choice, curve: Curve, usual_curves: dict[str, Curve]) -> list[Panel]:
    first_step = min(model.first_step, curve.steps[-1] / 2)
    losses = curve_series(curve, first_step, "the plan")
    rates = [Series("line", "the plan", choice.best.rates.steps, choice.best.rates.rates)]
    for group, (name, candidate) in enumerate(choice.usual.items(), 1):
        label = name.replace("_", "–").replace("warmup", "warm-up")
        shown = usual_curves[name].since(first_step)
        losses.append(Series("theory", label, shown.steps, shown.losses, group=group))
        rates.append(Series("theory", label, candidate.rates.steps, candidate.rates.rates, group=group))
    return [
        Panel("the predicted loss", "step", model.loss_name, losses),
        Panel("the schedule", "step", "learning rate", rates),
    ]
