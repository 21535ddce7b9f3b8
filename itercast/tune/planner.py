"""The entry point of the tuner, which checks what the user asked for and returns a plan."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import TypeAlias

import numpy as np

from itercast.model import AbstractProblem, Method
from itercast.model.fields import field_names
from itercast.model.landscape import landscape_of
from itercast.model.problem import Start
from itercast.support.checks import checked_int, choose, number, one_of
from itercast.support.seeds import Rng, as_seed
from itercast.tune.advice import confirmed, make_plan
from itercast.tune.alternatives import BatchSizes, Spending, best_of, methods_from, shorter_runs, tune_each
from itercast.tune.budget import Budget
from itercast.tune.fitted import FittedModel, Request
from itercast.tune.goal import Goal, Scenario
from itercast.tune.plan import Plan
from itercast.tune.refusals import require_acceptable
from itercast.tune.schedules import SCHEDULES

Range: TypeAlias = tuple[float, float]
_MOMENTA = 0.0, 0.5, 0.8, 0.9, 0.95, 0.98  # Each remembers gradients about twice as long as the one before.


def tune(
    problem: AbstractProblem | FittedModel,
    start: Start = None,
    *,
    m: BatchSizes = None,
    samples: int | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    probability: float | None = None,
    minimise: str | None = None,
    cost: Callable[[int], float] | None = None,
    objective: str | None = None,
    schedule: str = "free",
    method: type[Method] | Method | str | None = None,
    search: Mapping[str, Sequence[object]] | None = None,
    momentum: float | Sequence[float] | bool | str | None = None,
    weight_decay: float | str | None = None,
    sigma_range: Range | None = None,
    overlap_range: Range | None = None,
    proven: bool = True,
    confirm: int = 0,
    rng: Rng = None,
    resume: object = None,
) -> Plan:
    """Choose a learning rate schedule, a batch size and any other settings of a method, for a budget or a target.

    Schedules are compared by the method's theory if it has one that is quicker than runs, and otherwise by runs. Fresh
    runs then check the winner, unless the theory is known to hold or runs would take too long. The plan says which.

    problem, start: as for `predict`. A model from `fit_logs` may stand for both, as docs/logs.md describes.
    m: a batch size, or a list or a range to choose from. By default it is chosen from the safe range.
    samples, steps, seconds: a budget. The plan has the best objective within it.
    epochs: a budget of passes through a finite data set, which are shuffled.
    target: a value of the objective. The plan is the cheapest that gets there, and any budget is a limit.
    probability: reach the target with this probability, and not just in the typical run.
    minimise: "samples", "steps" or "seconds", for a target. By default seconds if there is a `cost`, or else samples.
    cost: seconds for one step, as a function of m. Where it is needed and not given, it is measured on this machine.
    objective: the name of the quantity to improve. By default it is the problem's own, such as `sq_error`.
    schedule: "free", "simple" (constant, then falling as 1/t), "constant" or "greedy".
    method: a class or its name, or a method whose settings other than m and the learning rate are kept.
        By default it is prox-linear, or Adam for a classifier or for rows with a validation loss.
    search: lists of values to choose from for other settings of the method, such as `{"clip": [0.5, 1, 2]}`.
    momentum: a number, a list to choose from, or "auto".
    weight_decay: a number, or "auto" to choose it together with the schedule, for a method that takes one.
    sigma_range, overlap_range: (low, high). The plan must hold up wherever σ and the start's overlap lie in them.
    proven: keep m and the learning rate in the proven range, or in the safe range where nothing is proven.
    confirm: also simulate this many trials of the plan, or 1,000 for True, and keep them as `plan.runs`.
    rng: seeds those trials. The plan itself is the same on every call.
    resume: for a model from `fit_logs`, the log of a run that is under way. The plan is for the rest of it.

    Returns a `Plan`.

    >>> from itercast import Problem, State
    >>> plan = tune(Problem(200, 0.1), State.from_overlap(0.9), m=32, samples=32_000)
    >>> plan.steps, round(plan.expected, 5), plan.evidence
    (1000, 0.00015, 'theory')
    """
    if isinstance(problem, FittedModel):
        return problem.plan(Request.among(locals(), tune.__kwdefaults__ or {}))
    if resume is not None:
        raise ValueError("resume needs a model from fit_logs in place of the problem")
    if not isinstance(problem, AbstractProblem):
        raise ValueError(f"tune takes a problem first, such as Problem(200) or a DataProblem, got {problem!r}")
    if epochs is not None:
        problem = _in_shuffled_epochs(problem)
    scenarios = _scenarios(problem, problem.checked_start(start), objective, sigma_range, overlap_range)
    problem, start = scenarios[0]
    method = method or ("sgd" if momentum else landscape_of(problem).usual_method)
    methods = methods_from(method, _settings_to_search(search, momentum, weight_decay))
    budget = Budget(problem, start, samples, steps, epochs, seconds, cost)
    if not budget.is_given and target is None:
        raise ValueError("give a budget (samples, steps, epochs or seconds), a target, or both")
    if target is None and (probability is not None or minimise is not None):
        raise ValueError("probability and minimise need a target")
    quantity = next(each for each in problem.quantities if each.name == (objective or problem.objective.name))
    least_target = 1e-24 if quantity.scale != "linear" else -1e100
    goal = Goal(
        scenarios=scenarios,
        quantity=quantity,
        schedule=one_of("schedule", schedule, SCHEDULES),
        proven=proven,
        target=None if target is None else number("target", target, least_target, 1e100),
        probability=None if probability is None else number("probability", probability, 0.5, 0.9999),
        chooses_decay=weight_decay == "auto",
    )
    if goal.chooses_decay and landscape_of(problem).is_judged_by_training_loss:
        raise ValueError(
            'weight_decay="auto" needs validation rows, since the training loss is always lowest without decay: give '
            "the problem validation=0.2 (--validation 0.2)"
        )
    minimise = minimise or ("seconds" if cost else "samples")
    spending = _spending(minimise, budget)
    trials = 1000 if confirm is True else checked_int("confirm", confirm or 0, 0)
    seed = as_seed(rng) if trials else 0

    options = tune_each(goal, budget, methods, m, spending)
    best = best_of(goal, options, spending)
    if shorter := shorter_runs(goal, best):
        options, best = options + shorter, shorter[-1]
    require_acceptable(goal, best)
    is_timed = cost is not None or seconds is not None or minimise == "seconds"
    plan = make_plan(goal, best, options, budget.step_seconds if is_timed else None)
    return confirmed(plan, goal, trials, seed) if trials else plan


def _in_shuffled_epochs(problem: AbstractProblem) -> AbstractProblem:
    if problem.sampling.rows is None:
        raise ValueError(f"epochs need a finite data set, and {problem} draws fresh samples: give steps or samples")
    return problem if problem.sampling.shuffle else problem.with_settings(shuffle=True)


def _settings_to_search(
    search: Mapping[str, Sequence[object]] | None,
    momentum: float | Sequence[float] | bool | str | None,
    weight_decay: float | str | None,
) -> dict[str, Sequence[object]]:
    """Join the arguments `momentum` and `weight_decay` to the other settings that are to be searched."""
    if not isinstance(search, Mapping | None):
        raise ValueError(f'search must be a dictionary of lists, such as {{"clip": [1, 2]}}, got {search!r}')
    named: dict[str, Sequence[object]] = {}
    if momentum is not None and momentum is not False:
        named["momentum"] = _MOMENTA if momentum is True or str(momentum) == "auto" else np.ravel(momentum).tolist()
    if weight_decay is not None:
        named["weight_decay"] = [0.0 if weight_decay == "auto" else weight_decay]
    if twice := named.keys() & set(search or ()):
        raise ValueError(f"{min(twice)} is given both by itself and in search")
    return {**(search or {}), **named}


def _spending(minimise: str, budget: Budget) -> Spending:
    """Return the function that gives how much an option spends of what is to be minimised."""
    ways: dict[str, Spending] = {
        "samples": lambda option: option.samples,
        "steps": lambda option: option.steps,
        "seconds": lambda option: option.steps * budget.step_seconds(option.method),
    }
    return choose("thing to minimise", minimise, ways)


def _scenarios(
    problem: AbstractProblem,
    start: Start,
    objective: str | None,
    sigma_range: Range | None,
    overlap_range: Range | None,
) -> tuple[Scenario, ...]:
    """Return the user's problem and start, and then those at the corners of the ranges."""
    sigmas = _ends("sigma_range", sigma_range)
    overlaps = _ends("overlap_range", overlap_range)
    if sigmas and "sigma" not in field_names(problem):
        raise ValueError(f"{problem.title} has no sigma to vary")
    problems = [problem.with_settings(sigma=sigma) for sigma in sigmas] or [problem]
    starts = [landscape_of(problem).with_overlap(start, overlap) for overlap in overlaps] or [start]
    if overlaps and math.prod(overlaps) <= 0:
        raise ValueError(f"overlap_range must not reach 0, from where no plan makes progress, got {overlap_range}")
    corners = list(product(problems, starts)) if sigmas or overlaps else []
    cases = [(problem, start), *(corner for corner in corners if corner != (problem, start))]
    return tuple(Scenario(each.for_start(first).recording(objective, first), first) for each, first in cases)


def _ends(name: str, given: Range | None) -> list[float]:
    if given is not None and np.shape(given) != (2,):
        raise ValueError(f"{name} must be a pair (low, high), got {given!r}")
    return [] if given is None else list(given)
