"""From the option that was chosen to a plan, with its advice and its warnings."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from itercast.model import Setting, SteppedMethod
from itercast.model.fields import field_names, given_fields
from itercast.model.landscape import landscape_of
from itercast.model.setting import start_in_words
from itercast.predictions.theory import theory_of
from itercast.results.curves import spaced_steps
from itercast.simulate import simulate
from itercast.support.checks import Array
from itercast.tune.figures import trade_off
from itercast.tune.forecast import cause_of_scatter
from itercast.tune.goal import Goal, Option
from itercast.tune.plan import Plan


def make_plan(
    goal: Goal, options: list[Option], chosen: int, price: Callable[[int], float] | None, trials: int, seed: int
) -> Plan:
    target = goal.target
    probability = goal.probability
    option = options[chosen]
    setting = goal.scenarios[0].setting(option.method, option.steps)
    problem = setting.problem
    start = setting.start
    theory = theory_of(setting)
    seconds = option.steps * price(option.method.m) if price else None
    limit = problem.least_error(option.samples)
    notes = [f"Problem: {problem}, {start_in_words(start)}."]
    if target and option.worst > target:
        notes.append(
            f"The recursion reaches the target of {target:g}, but at this size the median run stops short of it, at "
            f"{option.worst:.3g}. No plan within the budget was found to do better."
        )
    if probability:
        notes.append(f"With probability {probability:g}, a run ends at {option.worst:.3g} or less.")
    if option.pilots is not None and option.confirmed:
        notes.append(
            f"The theory has no noise term, so {len(option.pilots):,} simulated runs checked the plan. Their mean "
            f"squared error is {option.pilots.mean():.3g}, and none diverged."
        )
    elif option.pilots is not None:
        notes.append(_pilot_note(option.pilots, setting))
    elif not option.trusted:
        notes.append("The plan is unchecked: the theory has no noise term, and even a few runs would take too long.")
    elif probability and probability > 0.95:
        notes.append("The band is less accurate so far out in its tail, so confirm this probability by simulation.")
    if option.errors[0] > 1.8 * landscape_of(problem).assess(start).saddle_error:
        notes.append("This is no better than guessing zero: the budget is too small for this start.")
    if len(goal.scenarios) > 1:
        notes.append(
            f"Over the ranges given, the predicted error lies between {min(option.errors):.3g} and "
            f"{max(option.errors):.3g}."
        )
    if not option.method.in_safe_range(problem, option.steps) and theory.is_theorem:
        notes.append("The plan leaves the proven range, so confirm it by simulation.")
    notes += [] if theory.is_theorem else theory.plan_notes()
    with_momentum = any(getattr(each.method, "momentum", 0) for each in options)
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
        table=[_row(each, price, target, with_momentum) for each in options if len(options) > 1],
        figures=trade_off(options, chosen, target),
        settings=setting.description() | {"schedule": goal.schedule, "target": target, "probability": probability},
    )
    if runs is None:
        return plan
    return replace(
        plan,
        notes=[*notes, _confirmation(runs, plan.sq_error, target, theory.gives_mean)],
        settings={**plan.settings, "seed": seed},
    )


def _pilot_note(final: Array, setting: Setting) -> str:
    low, high = np.quantile(final, [0.05, 0.95], method="nearest")
    diverged = np.count_nonzero(final > setting.divergence_level)
    return (
        f"The recursion alone cannot be trusted here, and nothing about this plan is proven: "
        f"{cause_of_scatter(setting.problem, setting.start)}. So the plan rests on {len(final):,} simulated runs. "
        f"Their median squared error is {np.median(final):.3g}, 90% end between {low:.3g} and {high:.3g}, and "
        f"{diverged:,} diverged."
    )


def _advice(option: Option, limit: float, seconds: float | None) -> str:
    method = option.method
    lam = option.method.schedule(option.steps)
    schedule = option.formula or f"the plan's schedule, in which λ goes from {lam[0]:.3g} to {lam[-1]:.4g}"
    time = f", about {seconds:.2g} s" if seconds else ""
    error = option.errors[0]
    others = {name: value for name, value in given_fields(method).items() if name not in field_names(SteppedMethod)}
    how = "".join(f", {name.replace('_', ' ')} {value}" for name, value in others.items())
    how += f" and {schedule}" if method.has_schedule else ""
    ratio = f", {error / limit:.2f} times the Cramér–Rao limit" if error > 0.95 * limit > 0 else ""
    return (
        f"Run {method.title} with m = {method.m:,} for {option.steps:,} steps ({option.samples:,} samples{time}){how}: "
        f"the predicted squared error is {error:.3g}{ratio}."
    )


def _row(
    option: Option, price: Callable[[int], float] | None, target: float | None, with_momentum: bool
) -> dict[str, Any]:
    row = {"m": option.method.m, "steps": option.steps, "samples": option.samples, "squared error": option.worst}
    row |= {"momentum": option.method.momentum} if with_momentum else {}  # type: ignore[attr-defined]
    row |= {"seconds": option.steps * price(option.method.m)} if price else {}
    return row | ({"reaches target": option.worst <= target} if target else {})


def _confirmation(runs: xr.Dataset, predicted: float, target: float | None, is_mean: bool) -> str:
    final = runs["sq_error"].values[:, -1]
    typical = (
        f"mean squared error is {final.mean():.3g}" if is_mean else f"median squared error is {np.median(final):.3g}"
    )
    reached = f", and {np.mean(final <= target):.1%} reach the target" if target else ""
    return (
        f"In {len(final):,} simulated runs the {typical}, against "
        f"{predicted:.3g} predicted{reached}. {int(runs['diverged'].sum()):,} diverged."
    )
