"""From the option that was chosen to a plan, with its advice and its warnings."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from itercast.model import Problem, State
from itercast.model.checks import Array
from itercast.model.curves import divergence_level, settings_of, spaced_steps
from itercast.predictions.bounds import cramer_rao
from itercast.simulate import simulate
from itercast.tune.figures import trade_off
from itercast.tune.forecast import cause_of_scatter
from itercast.tune.goal import Goal, Option
from itercast.tune.plan import Plan


def make_plan(
    goal: Goal, options: list[Option], chosen: int, price: Callable[[int], float] | None, trials: int, seed: int
) -> Plan:
    target, probability = goal.target, goal.probability
    (problem, start, _), option = goal.scenarios[0], options[chosen]
    seconds = option.steps * price(option.method.m) if price else None
    limit, setting = cramer_rao(problem, option.samples), (problem, option.method, start, option.steps)
    notes = [f"Problem: {problem}, {start}."]
    if target and option.worst > target:
        notes.append(
            f"The recursion reaches the target of {target:g}, but at this size the median run stops short of it, at "
            f"{option.worst:.3g}. No plan within the budget was found to do better."
        )
    if probability:
        notes.append(f"With probability {probability:g}, a run ends at {option.worst:.3g} or less.")
    if option.pilots is not None:
        notes.append(_pilot_note(option.pilots, problem, start))
    elif probability and probability > 0.95:
        notes.append("The band is less accurate so far out in its tail, so confirm this probability by simulation.")
    if option.errors[0] > 0.9:
        notes.append("This is no better than guessing zero: the budget is too small for this start.")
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
        pilots=0 if option.pilots is None else len(option.pilots),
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


def _pilot_note(final: Array, problem: Problem, start: State) -> str:
    low, high = np.quantile(final, [0.05, 0.95], method="nearest")
    diverged = np.count_nonzero(final > divergence_level(problem, start))
    return (
        f"The recursion alone cannot be trusted here, and nothing about this plan is proven: "
        f"{cause_of_scatter(problem, start)}. So the plan rests on {len(final):,} simulated runs. Their median squared "
        f"error is {np.median(final):.3g}, 90% end between {low:.3g} and {high:.3g}, and {diverged:,} diverged."
    )


def _advice(option: Option, limit: float, seconds: float | None) -> str:
    method, lam = option.method, option.method.schedule(option.steps)
    schedule = option.formula or f"the plan's schedule, in which λ goes from {lam[0]:.3g} to {lam[-1]:.4g}"
    time = f", about {seconds:.2g} s" if seconds else ""
    error, how = option.errors[0], f" and {schedule}" if method.has_lam else ""
    ratio = f", {error / limit:.2f} times the Cramér–Rao limit" if error > 0.95 * limit > 0 else ""
    return (
        f"Run {method.title} with m = {method.m:,} for {option.steps:,} steps ({option.samples:,} samples{time}){how}: "
        f"the predicted squared error is {error:.3g}{ratio}."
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
