"""Turn the option that was chosen into a plan, with its advice and its warnings."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from itercast.model import Method, SteppedMethod
from itercast.model.fields import field_names, given_fields
from itercast.model.landscape import USUAL_PRECISION, landscape_of
from itercast.model.method import values_in_words
from itercast.model.setting import start_in_words
from itercast.predictions.theory import has_theory, theory_of
from itercast.results.curves import spaced_steps
from itercast.simulate.runs import simulate
from itercast.tune.figures import trade_off
from itercast.tune.forecast import Forecast
from itercast.tune.goal import Goal
from itercast.tune.options import Option
from itercast.tune.plan import Plan
from itercast.tune.savings import savings_notes

_CLEAR_GAP = 0.15  # This is three standard errors of a check, so a smaller gap from the theory may be chance.
StepSeconds = Callable[[Method], float] | None


def make_plan(goal: Goal, best: Option, options: list[Option], step_seconds: StepSeconds) -> Plan:
    """Return the plan for the best option, with a table of all the options if there are several."""
    setting = goal.scenarios[0].setting(best.method, best.steps)
    forecast = best.forecasts[0]
    seconds = best.steps * step_seconds(best.method) if step_seconds else None
    limit = goal.problem.least_error(best.samples) if goal.quantity == goal.problem.objective else 0.0
    theory = theory_of(setting) if has_theory(setting) else None
    notes = [
        f"Problem: {setting.problem}, {start_in_words(setting.start)}.",
        *setting.problem.notes,
        *_outcome_notes(goal, best),
        _evidence_note(goal, forecast),
        *landscape_of(goal.problem).notes_on_outcome(goal.quantity.name, forecast.others),
        *savings_notes(goal, best),
        *_range_notes(goal, best, is_theorem=theory is not None and theory.is_theorem),
        *(theory.plan_notes() if theory and not theory.is_theorem else []),
    ]
    asked = {"schedule": goal.schedule, "target": goal.target, "probability": goal.probability}
    return Plan(
        title="The plan",
        summary=f"{_instructions(goal, best, seconds)} {_expectation(goal, forecast.expected, limit)}",
        notes=notes,
        problem=setting.problem,
        method=best.method,
        start=setting.start,
        steps=best.steps,
        samples=best.samples,
        seconds=seconds,
        objective=goal.quantity.name,
        expected=forecast.expected,
        statistic=goal.statistic,
        evidence=forecast.evidence,
        sq_error={**forecast.others, goal.quantity.name: forecast.expected}.get("sq_error", math.nan),
        limit=limit,
        formula=best.formula,
        pilots=0 if forecast.runs is None else len(forecast.runs),
        table=_table(goal, options, step_seconds),
        figures=trade_off(goal, best, options),
        settings=setting.description() | asked,
    )


def confirmed(plan: Plan, goal: Goal, trials: int, seed: int) -> Plan:
    """Return the plan with so many simulated runs of it, and a note on how they ended."""
    runs = simulate(*plan, trials=trials, rng=seed, keep=spaced_steps(plan.steps, 200))
    final = runs[plan.objective].values[:, -1]
    measured = final.mean() if plan.statistic == "mean" else np.median(final)
    reached = ""
    if goal.target is not None:
        reached = f", and {np.mean(goal.score(final) <= goal.score(goal.target)):.1%} reach the target"
    note = (
        f"In {trials:,} simulated runs the {plan.statistic} {goal.quantity.label} is {measured:.3g}, against "
        f"{plan.expected:.3g} predicted{reached}. {int(runs['diverged'].sum()):,} diverged."
    )
    return replace(plan, runs=runs, notes=[*plan.notes, note], settings={**plan.settings, "seed": seed})


def _instructions(goal: Goal, option: Option, seconds: float | None) -> str:
    """Say how to run the method: its batch size, its length, its other settings and its learning rate."""
    method = option.method
    time = f", about {seconds:.2g} s" if seconds else ""
    others = {name: value for name, value in given_fields(method).items() if name not in field_names(SteppedMethod)}
    how = "".join(f", {name.replace('_', ' ')} {_briefly(value)}" for name, value in others.items())
    length = f"{_length(goal, option)} ({option.samples:,} samples{time})"
    run = f"Run {method.title} for {length}, with a batch size of m = {method.m:,}{how}."
    if not method.has_schedule:
        return run
    if option.formula:
        return f"{run} Use {option.formula.removesuffix('.')}{'' if option.formula.endswith('…') else '.'}"
    lam = method.schedule(option.steps)
    inverse = f", which is λ {values_in_words(lam)}" if method.is_known_by_lam else ""
    return f"{run} The learning rate goes {values_in_words(1 / lam)}{inverse}."


def _length(goal: Goal, option: Option) -> str:
    """Give the number of steps, and that of shuffled epochs if it is whole."""
    sampling = goal.problem.sampling
    epochs, further = divmod(option.steps * option.method.batches, len(sampling.epoch(option.method.m)))
    in_epochs = f" in {epochs:,} shuffled epoch{'s' * (epochs > 1)}" if sampling.shuffle and not further else ""
    return f"{option.steps:,} steps{in_epochs}"


def _expectation(goal: Goal, expected: float, limit: float) -> str:
    """Say where runs are expected to end."""
    typical = "the mean over runs" if goal.statistic == "mean" else "the median run"
    ratio = f", which is {expected / limit:.2f} times the Cramér–Rao limit" if expected > 0.95 * limit > 0 else ""
    digits = 3 if goal.precision >= USUAL_PRECISION else 4
    plain = f"Expected {goal.quantity.label}: {expected:.{digits}g} ({typical}){ratio}."
    return landscape_of(goal.problem).in_users_terms(goal.quantity.name, expected) or plain


def _outcome_notes(goal: Goal, option: Option) -> list[str]:
    """Say how the plan stands to the target and to any ranges."""
    notes = []
    if goal.target is not None and goal.shortfall(option.bound) > 0:
        notes.append(
            f"The theory reaches the target of {goal.target:g}, but at this size the {goal.statistic} run stops short "
            f"of it, at {option.bound:.3g}. No plan within the budget was found to do better."
        )
    if goal.probability:
        side = "more" if goal.quantity.maximise else "less"
        notes.append(f"With probability {goal.probability:g}, a run ends at {option.bound:.3g} or {side}.")
    if goal.is_at_saddle(option.expected / 1.8):
        notes.append("This is no better than guessing zero: the budget is too small for this start.")
    if len(goal.scenarios) > 1:
        values = [each.expected for each in option.forecasts]
        notes.append(f"Over the ranges given, that lies between {min(values):.3g} and {max(values):.3g}.")
    return notes


def _evidence_note(goal: Goal, forecast: Forecast) -> str:
    """Say what the expected value rests on."""
    flaw = goal.start_assessment.flaw
    if forecast.is_unchecked:
        doubt = f" Runs may differ from it, since {flaw}." if flaw else ""
        return f"The figure comes from the theory and is unchecked, since even a few runs would take too long.{doubt}"
    if forecast.runs is None:
        reason = "gives the mean of the runs" if goal.statistic == "mean" else "shows that runs scatter little here"
        far_out = goal.probability and goal.probability > 0.95
        advice = " Its band is less accurate so far out, so confirm the probability by simulation." if far_out else ""
        return f"The figure comes from the theory, which {reason}, so no runs were needed.{advice}"
    ordered = forecast.runs[np.argsort(goal.score(forecast.runs))]
    good, bad = np.nan_to_num(ordered[[len(ordered) // 20, -1 - len(ordered) // 20]], nan=math.inf, posinf=math.inf)
    count = f"{len(ordered):,} simulated runs"
    ending = (
        f"90% of them end between {min(good, bad):.3g} and {max(good, bad):.3g}, and {forecast.diverged:,} diverged."
    )
    if forecast.evidence == "theory":
        return f"The figure comes from the theory, and {count} bear it out. {ending}"
    if math.isnan(forecast.predicted):
        return f"There is no theory for this setting, so the plan was found by runs, and rests on {count}. {ending}"
    if abs(goal.score(forecast.expected) - goal.score(forecast.predicted)) < _CLEAR_GAP:
        return f"The figure is that of {count}, and the theory gives {forecast.predicted:.3g}. {ending}"
    cause = f", since {flaw}" if flaw else ""
    return (
        f"The theory gives {forecast.predicted:.3g}, but runs differ from it{cause}. So the plan rests on {count}, and "
        f"nothing about it is proven. {ending}"
    )


def _range_notes(goal: Goal, option: Option, is_theorem: bool) -> list[str]:
    """Say if the plan leaves the proven range, or if the edge of the safe range holds it back."""
    method = option.method
    if not goal.proven or not method.has_schedule:
        is_outside = is_theorem and not method.in_safe_range(goal.problem, option.steps)
        return ["The plan leaves the proven range, so confirm it by simulation."] if is_outside else []
    peak = 1 / method.schedule(option.steps).min()
    if peak < 0.97 / goal.least_lam(method):
        return []
    return [
        f"The peak learning rate, {peak:.3g}, is held at the edge of the {'proven' if is_theorem else 'safe'} range. "
        "A larger one may do better: proven=False (--unproven) lifts the bound."
    ]


def _table(goal: Goal, options: list[Option], step_seconds: StepSeconds) -> list[dict[str, object]]:
    """Return a row for each option, with the settings in which they differ."""
    if len(options) == 1:
        return []
    names = [name for name in field_names(options[0].method) if name not in field_names(SteppedMethod)]
    varied = [name for name in names if len({repr(getattr(each.method, name)) for each in options}) > 1]
    rows = []
    for option in options:
        row: dict[str, object] = {"m": option.method.m, "steps": option.steps, "samples": option.samples}
        row[goal.quantity.label] = option.bound
        row |= {name: getattr(option.method, name) for name in varied}
        if step_seconds:
            row["seconds"] = option.steps * step_seconds(option.method)
        if goal.target is not None:
            row["reaches target"] = goal.shortfall(option.bound) <= 0
        rows.append(row)
    return rows


def _briefly(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
