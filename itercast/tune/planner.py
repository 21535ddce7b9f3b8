"""From what the user wants to a plan."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from itercast.model import Method, Problem, ProxLinear, State, method_named
from itercast.model.checks import choose, number, one_of, whole
from itercast.model.seeds import Rng, as_seed
from itercast.predictions.bounds import cramer_rao
from itercast.progress import track
from itercast.tune.advice import make_plan
from itercast.tune.cost import measure_cost
from itercast.tune.forecast import cause_of_scatter, flaw_in
from itercast.tune.goal import MOST_STEPS, Goal, Option
from itercast.tune.pilots import PilotSearch
from itercast.tune.plan import Plan
from itercast.tune.schedules import SCHEDULES, Scenario

Cost: TypeAlias = Callable[[int], float]
Range: TypeAlias = tuple[float, float]
_MOST_SIZES = 16  # taken from a range of m
_TIE = 1.02  # among batch sizes this close to the best, the one with the fewest steps wins


def tune(
    problem: Problem,
    start: State,
    *,
    m: int | Sequence[int] | None = None,
    samples: int | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    probability: float | None = None,
    minimise: str | None = None,
    cost: Cost | None = None,
    schedule: str = "free",
    method: type[Method] | str = ProxLinear,
    sigma_range: Range | None = None,
    overlap_range: Range | None = None,
    proven: bool = True,
    confirm: int = 0,
    rng: Rng = None,
) -> Plan:
    """Choose λ, and m, from predicted curves. Where those cannot be trusted, pilot runs of the exact sampler help.

    With a budget of `samples`, `steps` or `seconds`, the plan has the least squared error within it. With a `target`
    squared error, it is the cheapest that gets there, and any budget is a limit.

    m: a batch size, a list or a range to choose from. By default, the proven range.
    probability: reach the target with this probability, and not just in the median run.
    minimise: "samples", "steps" or "seconds", for a target. By default seconds if there is a `cost`, or else samples.
    cost: seconds for one step, as a function of m. Where it is needed and not given, it is measured on this machine.
    schedule: "free", "simple" (constant, then growing), "constant" or "greedy".
    sigma_range, overlap_range: (low, high). The plan must hold up wherever σ and the start's overlap lie in them.
    proven: keep m and λ in the proven range.
    confirm: simulate this many trials of the plan, or 1,000 for True, seeded by `rng`.
    """
    kind = method_named(method) if isinstance(method, str) else method
    if not (isinstance(problem, Problem) and isinstance(start, State) and isinstance(kind, type)):
        raise ValueError(
            f"tune takes a Problem, a State and a method's class, got {problem!r}, {start!r} and {method!r}"
        )
    one_of("schedule", schedule, SCHEDULES)
    if samples is None and steps is None and seconds is None and target is None:
        raise ValueError("give a budget (samples, steps or seconds), a target squared error, or both")
    if target is None and (probability is not None or minimise is not None):
        raise ValueError("probability and minimise need a target")
    samples = None if samples is None else whole("samples", samples, 1, 10**18)
    steps = None if steps is None else whole("steps", steps, 1, MOST_STEPS)
    seconds = None if seconds is None else number("seconds", seconds, 1e-12, 1e12)
    target = None if target is None else number("target", target, 1e-24, 1e12)
    probability = None if probability is None else number("probability", probability, 0.5, 0.9999)
    trials, seed = 1000 if confirm is True else whole("confirm", confirm or 0, 0), as_seed(rng) if confirm else 0
    goal = Goal(_scenarios(problem, start, sigma_range, overlap_range), kind, schedule, proven, target, probability)

    minimise = minimise or ("seconds" if cost else "samples")
    timed = cost is not None or seconds is not None or minimise == "seconds"

    @cache
    def price(size: int) -> float:
        return number(f"cost({size})", cost(size), 1e-15, 1e9) if cost else measure_cost(problem, kind.of(size, 1))

    measures: dict[str, Callable[[Option], float]] = {
        "samples": lambda option: option.samples,
        "steps": lambda option: option.steps,
        "seconds": lambda option: option.steps * price(option.method.m),
    }
    measure = choose("thing to minimise", minimise, measures) if target else lambda option: option.worst

    def affordable(size: int) -> float:
        return min(
            steps or math.inf,
            samples // (size * kind.batches) if samples else math.inf,
            seconds // price(size) if seconds else math.inf,
        )

    def solve(goal: Goal, size: int) -> Option:
        most = int(min(affordable(size), MOST_STEPS))
        return goal.reaching(size, target, most) if target else goal.within(size, most)

    needed = cramer_rao(problem, 1) / target if target else 0
    sizes = _usable(_batch_sizes(m, goal, samples, needed), affordable, has_target=target is not None)
    # The greedy schedule is nearly the best and far quicker to find, so it picks m.
    scout = replace(goal, schedule="greedy") if len(sizes) > 1 and schedule != "constant" else goal
    options = [solve(scout, size) for size in track(sizes, len(sizes), "Planning")]
    chosen = _pick(options, measure, target)
    if scout != goal:
        options[chosen] = solve(goal, sizes[chosen])
    best = options[chosen]
    if best.stuck or not best.trusted:  # real runs may do worse, or get away from a saddle where the recursion stays
        scaled = goal if target else goal.scaled(best.method.m, best.steps)
        best = PilotSearch(scaled, sizes, affordable, measure).improve(best)
        if best.errors != options[chosen].errors:
            options, chosen = [best], 0  # the others rest on the recursion alone
        options[chosen] = best
    if not math.isfinite(best.worst):
        raise ValueError(_no_plan(goal))
    if target and best.worst > target and not goal.nearly_met_by(best):
        raise ValueError(_out_of_reach(goal, best, target))
    return make_plan(goal, options, chosen, price if timed else None, trials, seed)


def _scenarios(
    problem: Problem, start: State, sigma_range: Range | None, overlap_range: Range | None
) -> tuple[Scenario, ...]:
    def ends(name: str, values: Any) -> list[float]:
        if values is None:
            return []
        if np.shape(values) != (2,):
            raise ValueError(f"{name} must be a pair (low, high), got {values!r}")
        return list(values)

    L, Lt = start.norms
    problems = [replace(problem, sigma=x) for x in ends("sigma_range", sigma_range)] or [problem]
    units = [State.from_overlap(x) for x in ends("overlap_range", overlap_range)]
    if units and units[0].alpha * units[1].alpha <= 0:
        raise ValueError(f"overlap_range must not reach 0, from where no plan makes progress, got {overlap_range}")
    starts = [State(L * x.alpha, L * x.beta, Lt * x.alpha, Lt * x.beta) for x in units] or [start]
    return tuple(dict.fromkeys([Scenario(problem, start), *(Scenario(*pair) for pair in product(problems, starts))]))


def _batch_sizes(m: Any, goal: Goal, samples: int | None, needed: float) -> list[int]:
    low, high = goal.kind.batch_range(goal.problem)
    if m is None:
        m = range(low, int(min(high, max(samples or 4 * needed, 8 * goal.problem.d_max))) + 1)
    if isinstance(m, range) and len(m) > _MOST_SIZES and m[0] > 0 < m.step:
        spread = np.geomspace(m[0], m[-1], _MOST_SIZES)
        if samples:  # prefer sizes that leave no samples over
            spread = samples / goal.kind.batches / np.ceil(samples / goal.kind.batches / spread)
        m = [m[max(int((x - m[0]) / m.step + 1e-9), 0)] for x in spread]
    sizes = sorted({whole("m", size, 1) for size in np.ravel(m)})
    inside = [size for size in sizes if low <= size <= high or not goal.proven]
    if not inside:
        raise ValueError(
            f"no m in {sizes} lies in the proven range, {low:,} to {high:,}: choose another, or leave that range"
        )
    for size in inside:
        goal.kind.of(size, 1).check(goal.problem, 1)
    return inside


def _usable(sizes: list[int], affordable: Callable[[int], float], has_target: bool) -> list[int]:
    usable = [size for size in sizes if affordable(size) >= 1 and (has_target or affordable(size) <= MOST_STEPS)]
    if not usable and affordable(sizes[0]) < 1:
        raise ValueError(f"the budget does not cover one step at m = {sizes[0]:,}")
    if not usable:
        raise ValueError(
            f"the budget makes {affordable(sizes[-1]):,.0f} steps at m = {sizes[-1]:,}, over the limit of "
            f"{MOST_STEPS:,}: raise m"
        )
    return usable


def _pick(options: list[Option], measure: Callable[[Option], float], target: float | None) -> int:
    reaching = [i for i, option in enumerate(options) if target is None or option.worst <= target]
    if not reaching:
        return int(np.argmin([option.worst for option in options]))
    best = min(measure(options[i]) for i in reaching)
    tied = [i for i in reaching if measure(options[i]) <= _TIE * best]
    return min(tied, key=lambda i: (options[i].steps, options[i].worst))


def _no_plan(goal: Goal) -> str:
    problem, start, _ = goal.scenarios[0]
    return (
        f"no plan was found: {cause_of_scatter(problem, start)}. For each schedule that was tried, the runs diverge or "
        "the recursion cannot be trusted and pilot runs would take too long. Give another start, or a smaller budget"
    )


def _out_of_reach(goal: Goal, best: Option, target: float) -> str:
    probability = goal.probability
    problem = max((each.problem for each in goal.scenarios), key=lambda each: each.sigma)
    limit, chance = cramer_rao(problem, best.samples), f" with probability {probability:g}" if probability else ""
    message = (
        f"a squared error of {target:g} is out of reach: the best plan found gets to {best.worst:.3g}{chance}, with "
        f"{best.samples:,} samples in {best.steps:,} steps of m = {best.method.m:,}."
    )
    if target < limit:
        needed = cramer_rao(problem, 1) / target
        return (
            f"{message} The Cramér–Rao limit for so many samples is {limit:.3g}, and the target needs at least "
            f"{needed:.3g}."
        )
    if not goal.kind.has_lam:
        return f"{message} The error of {goal.kind.title} settles at a level that only a larger m lowers."
    if best.steps == MOST_STEPS:
        message += f" Plans are limited to {MOST_STEPS:,} steps, so raise m."
    if flaw := flaw_in(problem, goal.scenarios[0].start):
        message += f" What holds it back is that {flaw}."
    if best.stuck and best.pilots is None and flaw:
        message += " Pilot runs found no bolder schedule, or would take too long to check one."
    return message
