"""The answer to `tune`."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from itercast.data.writing import replacing, write_csv
from itercast.model import Method, Problem, State, method_named
from itercast.model.curves import settings_of, spaced_steps
from itercast.model.results import Panel, Result
from itercast.predictions import predict
from itercast.predictions.bounds import cramer_rao
from itercast.simulate import simulate
from itercast.tune.figures import plan_panels, trade_off
from itercast.tune.goal import Goal, Option

FORMAT = 1


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Plan(Result):
    """Settings to run with. It unpacks into the first four arguments of the other functions: `simulate(*plan)`."""

    problem: Problem
    method: Method
    start: State
    steps: int
    samples: int
    seconds: float | None  # if a cost was given or measured
    sq_error: float  # predicted, at the end
    limit: float  # Cramér–Rao's, for these samples
    formula: str  # for a constant or simple schedule
    runs: xr.Dataset | None  # the confirmation

    def __iter__(self) -> Any:
        return iter((self.problem, self.method, self.start, self.steps))

    @cached_property
    def prediction(self) -> xr.Dataset:
        """The predicted curves, with a 90% band for plans of up to 200,000 steps."""
        return predict(*self, band=0.9 if self.steps <= 200_000 else None)

    @cached_property
    def panels(self) -> Sequence[Panel]:
        return [*plan_panels(self.problem, self.method, self.start, self.prediction, self.runs), *self.figures]

    def details(self) -> dict[str, Any]:
        names = "steps", "samples", "seconds", "sq_error", "limit", "formula"
        lam = getattr(self.method, "lam", None)
        return {"format": FORMAT, "m": self.method.m, "lam": lam} | {name: getattr(self, name) for name in names}

    def to_json(self, path: str | PathLike[str]) -> None:
        """`read_plan` and the command line's --plan read this file."""
        with replacing(Path(path)) as draft:
            draft.write_text(json.dumps(self.to_dict()), encoding="utf-8")

    def to_csv(self, path: str | PathLike[str]) -> None:
        """A row for each step: its number from 0, m, λ, and the predicted squared error after it."""
        after = predict(*self)["sq_error"].values[1:]
        columns = {
            "step": np.arange(self.steps),
            "m": self.method.m,
            "lam": self.method.schedule(self.steps),
            "sq_error_after": after,
        }
        write_csv(pd.DataFrame(columns), Path(path))


def read_plan(path: str | PathLike[str]) -> tuple[Problem, Method, State, int]:
    """The problem, method, start and steps of a saved plan: `simulate(*read_plan(path))`."""
    try:
        plan = json.loads(Path(path).read_bytes())
        if plan["format"] != FORMAT:
            raise ValueError(f"its format is {plan['format']}, so it needs a newer itercast")
        settings = plan["settings"]
        method = method_named(settings["method"]["name"]).of(plan["m"], plan["lam"])
        return Problem(**settings["problem"]), method, State(**settings["start"]), plan["steps"]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a plan as itercast saves it ({error})") from None


def make_plan(
    goal: Goal,
    options: list[Option],
    chosen: int,
    target: float | None,
    probability: float | None,
    price: Callable[[int], float] | None,
    trials: int,
    seed: int,
) -> Plan:
    (problem, start, _), option = goal.scenarios[0], options[chosen]
    seconds = option.steps * price(option.method.m) if price else None
    limit, setting = cramer_rao(problem, option.samples), (problem, option.method, start, option.steps)
    notes = [f"Problem: {problem}, {start}."]
    if probability:
        notes.append(f"With probability {probability:g}, a run ends at {option.worst:.3g} or less.")
    if probability and probability > 0.95:
        notes.append("The band is less accurate so far out in its tail, so confirm this probability by simulation.")
    if option.errors[0] > 0.9:
        notes.append("This is no better than guessing zero: the start has too little overlap for so small a budget.")
    if min(problem.d, problem.d_tilde) < 50:
        notes.append(
            "The prediction is a limit of large d, and is too hopeful at this size, so confirm it by simulation."
        )
    if len(goal.scenarios) > 1:
        notes.append(
            f"Over the ranges given, the predicted error lies between {min(option.errors):.3g} and "
            f"{max(option.errors):.3g}."
        )
    if not option.method.in_proven_range(problem, option.steps):
        notes.append("The plan leaves the proven range, so confirm it by simulation.")
    runs = simulate(*setting, trials=trials, rng=seed, keep=spaced_steps(option.steps, 200)) if trials else None
    plan = Plan(
        title="The plan",
        summary=_advice(option, limit, seconds),
        notes=notes,
        problem=problem,
        method=option.method,
        start=start,
        steps=option.steps,
        samples=option.samples,
        seconds=seconds,
        sq_error=option.errors[0],
        limit=limit,
        formula=option.formula,
        runs=runs,
        table=[_row(each, price, target) for each in options if len(options) > 1],
        figures=trade_off(options, chosen, target),
        settings=settings_of(*setting) | {"schedule": goal.schedule, "target": target, "probability": probability},
    )
    if runs is None:
        return plan
    return replace(
        plan, notes=[*notes, _confirmation(runs, plan.sq_error, target)], settings={**plan.settings, "seed": seed}
    )


def _advice(option: Option, limit: float, seconds: float | None) -> str:
    method, lam = option.method, option.method.schedule(option.steps)
    schedule = option.formula or f"the plan's schedule, in which λ goes from {lam[0]:.3g} to {lam[-1]:.4g}"
    time = f", about {seconds:.2g} s" if seconds else ""
    ratio = (
        f", {option.errors[0] / limit:.2f} times the Cramér–Rao limit" if option.errors[0] > 0.95 * limit > 0 else ""
    )
    return (
        f"Run {method.title} with m = {method.m:,} for {option.steps:,} steps ({option.samples:,} "
        f"samples{time}){f' and {schedule}' if method.has_lam else ''}: the predicted squared error is "
        f"{option.errors[0]:.3g}{ratio}."
    )


def _row(option: Option, price: Callable[[int], float] | None, target: float | None) -> dict[str, Any]:
    row = {"m": option.method.m, "steps": option.steps, "samples": option.samples, "squared error": option.worst}
    row |= {"seconds": option.steps * price(option.method.m)} if price else {}
    return row | ({"reaches target": option.worst <= target} if target else {})


def _confirmation(runs: xr.Dataset, predicted: float, target: float | None) -> str:
    final = runs["sq_error"].values[:, -1]
    reached = f", and {np.mean(final <= target):.1%} reach the target" if target else ""
    return (
        f"In {len(final):,} simulated runs the median squared error is {np.median(final):.3g}, against "
        f"{predicted:.3g} predicted{reached}. {int(runs['diverged'].sum()):,} diverged."
    )
