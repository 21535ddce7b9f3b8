"""From what the user wants to a plan."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from itercast.algorithms import ProxLinear, method_named
from itercast.model import AbstractProblem, Method
from itercast.model.fields import field_names
from itercast.model.landscape import landscape_of
from itercast.progress import track
from itercast.support.checks import choose, number, one_of, whole
from itercast.support.seeds import Rng, as_seed
from itercast.tune.advice import make_plan
from itercast.tune.confirmation import confirmed, on_target
from itercast.tune.cost import measure_cost
from itercast.tune.goal import MOST_STEPS, Goal, Option
from itercast.tune.pilots import PilotSearch
from itercast.tune.plan import Plan
from itercast.tune.refusals import no_plan, out_of_reach
from itercast.tune.schedules import SCHEDULES, Scenario

Cost: TypeAlias = Callable[[int], float]
Range: TypeAlias = tuple[float, float]
_MOST_SIZES = 16  # taken from a range of m
_MOMENTA = 0.0, 0.5, 0.8, 0.9, 0.95, 0.98
_UNPROVEN = 1e-3  # of the least λ of the proven range, when the user lets a plan leave it
_TIE = 1.02  # among batch sizes this close to the best, the one with the fewest steps wins


def tune(
    problem: AbstractProblem,
    start: Any = None,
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
    method: type[Method] | Method | str = ProxLinear,
    momentum: float | Sequence[float] | bool | str | None = None,
    weight_decay: float | None = None,
    sigma_range: Range | None = None,
    overlap_range: Range | None = None,
    proven: bool = True,
    confirm: int = 0,
    rng: Rng = None,
) -> Plan:
    """Choose λ, and m, from predicted curves. Where those cannot be trusted alone, simulated runs help.

    problem, start: as for `predict`.
    m: a batch size, or a list or a range to choose from. By default, the safe range.
    samples, steps, seconds: a budget. The plan has the least squared error within it.
    target: a squared error. The plan is the cheapest that gets there, and any budget is a limit.
    probability: reach the target with this probability, and not just in the typical run.
    minimise: "samples", "steps" or "seconds", for a target. By default seconds if there is a `cost`, or else samples.
    cost: seconds for one step, as a function of m. Where it is needed and not given, it is measured on this machine.
    schedule: "free", "simple" (constant, then growing), "constant" or "greedy".
    method: a class or its name, or a method whose settings other than m and λ are kept.
    momentum: for SGD, a number, a list to choose from, or "auto".
    weight_decay: for SGD or prox-linear.
    sigma_range, overlap_range: (low, high). The plan must hold up wherever σ and the start's overlap lie in them.
    proven: keep m and λ in the proven range, or in the safe range where nothing is proven.
    confirm: simulate this many trials of the plan, or 1,000 for True.
    rng: seeds those trials.

    Returns a `Plan`.

    >>> from itercast import Problem, State
    >>> plan = tune(Problem(200, 0.1), State.from_overlap(0.9), m=32, samples=32_000)
    >>> plan.steps, round(plan.sq_error, 5)
    (1000, 0.00015)
    """
    if not isinstance(problem, AbstractProblem):
        raise ValueError(f"tune takes a Problem, a State and a method's class, got {problem!r} for the first")
    start = problem.checked_start(start)
    problem = problem.for_start(start)
    methods = _methods(method, momentum, weight_decay)
    method = methods[0]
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
    trials = 1000 if confirm is True else whole("confirm", confirm or 0, 0)
    seed = as_seed(rng) if confirm else 0
    scenarios = _scenarios(problem, start, sigma_range, overlap_range)
    goal = Goal(scenarios, method, schedule, 1.0 if proven else _UNPROVEN, target, probability)

    minimise = minimise or ("seconds" if cost else "samples")
    timed = cost is not None or seconds is not None or minimise == "seconds"

    @cache
    def price(size: int) -> float:
        return (
            number(f"cost({size})", cost(size), 1e-15, 1e9)
            if cost
            else measure_cost(problem, goal.method.resized(size), start)
        )

    measures: dict[str, Callable[[Option], float]] = {
        "samples": lambda option: option.samples,
        "steps": lambda option: option.steps,
        "seconds": lambda option: option.steps * price(option.method.m),
    }
    measure = choose("thing to minimise", minimise, measures) if target else lambda option: option.worst

    def affordable(size: int) -> float:
        return min(
            steps or math.inf,
            samples // (size * goal.method.batches) if samples else math.inf,
            seconds // price(size) if seconds else math.inf,
        )

    def solve(goal: Goal, size: int) -> Option:
        most = int(min(affordable(size), MOST_STEPS))
        return goal.reaching(size, target, most) if target else goal.within(size, most)

    def with_evidence(goal: Goal, option: Option) -> Option:
        """Real runs may do worse than a theory says, or get away from a saddle where it stays."""
        if option.trusted and not goal.is_stuck(option):
            return option
        if not goal.theory.has_scatter and not probability and not goal.is_stuck(option):
            for caution in (1, 2, 4) if goal.method.has_schedule else (1,):
                careful = replace(goal, caution=max(goal.caution, caution)) if caution > 1 else goal
                safer = solve(careful, option.method.m) if caution > 1 else option
                if math.isfinite(safer.worst) and (checked := confirmed(goal, safer)):
                    return on_target(careful, checked, int(min(affordable(option.method.m), MOST_STEPS)))
        scaled = goal if target else goal.scaled(option.method.m, option.steps)
        return PilotSearch(scaled, sizes, affordable, measure).improve(option)

    needed = problem.least_error(1) / target if target else 0
    sizes = _usable(_batch_sizes(m, goal, proven, samples, needed), affordable, has_target=target is not None)
    candidates = list(product(methods, sizes))
    scout = replace(goal, schedule="rough") if len(candidates) > 1 and schedule != "constant" else goal
    options = [
        solve(replace(scout, method=each), size) for each, size in track(candidates, len(candidates), "Planning")
    ]
    chosen = _pick(options, measure, target)
    final = replace(goal, method=candidates[chosen][0])
    if scout.schedule != schedule:
        options[chosen] = solve(final, candidates[chosen][1])
    best = with_evidence(final, options[chosen])
    if best.errors != options[chosen].errors:  # the others rest on the theory alone
        options = [best]
        chosen = 0
    options[chosen] = best
    if not math.isfinite(best.worst):
        raise ValueError(no_plan(final))
    if target and best.worst > target and not final.nearly_met_by(best):
        raise ValueError(out_of_reach(final, best, target))
    return make_plan(final, options, chosen, price if timed else None, trials, seed)


def _methods(method: Any, momentum: Any, weight_decay: float | None) -> list[Method]:
    """Those to choose from, apart from their m and λ."""
    kind = method_named(method) if isinstance(method, str) else method
    if isinstance(kind, type) and issubclass(kind, Method):
        method = kind.of(1)
    if not isinstance(method, Method):
        raise ValueError(f"tune takes a Problem, a State and a method's class, got {method!r} for the last")
    choices: dict[str, Any] = {}
    if momentum is not None and momentum is not False:
        choices["momentum"] = _MOMENTA if momentum is True or str(momentum) == "auto" else np.ravel(momentum).tolist()
    if weight_decay is not None:
        choices["weight_decay"] = [weight_decay]
    if unknown := choices.keys() - set(field_names(method)):
        raise ValueError(f"{method.title} takes no {min(unknown)}")
    combinations = (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
    return [replace(method.scheduled(1.0), **changes) for changes in combinations]


def _scenarios(
    problem: AbstractProblem, start: Any, sigma_range: Range | None, overlap_range: Range | None
) -> tuple[Scenario, ...]:
    def ends(name: str, values: Any) -> list[float]:
        if values is None:
            return []
        if np.shape(values) != (2,):
            raise ValueError(f"{name} must be a pair (low, high), got {values!r}")
        return list(values)

    sigmas = ends("sigma_range", sigma_range)
    overlaps = ends("overlap_range", overlap_range)
    if not sigmas and not overlaps:
        return (Scenario(problem, start),)
    if sigmas and "sigma" not in field_names(problem):
        raise ValueError(f"{problem.title} has no sigma to vary")
    problems = [replace(problem, sigma=sigma) for sigma in sigmas] or [problem]  # type: ignore[type-var]
    starts = [landscape_of(problem).with_overlap(start, overlap) for overlap in overlaps] or [start]
    if overlaps and overlaps[0] * overlaps[1] <= 0:
        raise ValueError(f"overlap_range must not reach 0, from where no plan makes progress, got {overlap_range}")
    return tuple(dict.fromkeys([Scenario(problem, start), *(Scenario(*pair) for pair in product(problems, starts))]))


def _batch_sizes(m: Any, goal: Goal, proven: bool, samples: int | None, needed: float) -> list[int]:
    low, high = goal.method.batch_range(goal.problem)
    theory = goal.theory
    if m is None:
        useful = max(samples or 4 * needed, 8 * goal.problem.dimension) if theory.is_theorem else samples or high
        m = range(low, int(min(high, useful)) + 1)
    most = _MOST_SIZES if theory.is_theorem else _MOST_SIZES // 2
    if isinstance(m, range) and len(m) > most and m[0] > 0 < m.step:
        spread = np.geomspace(m[0], m[-1], most)
        if samples:  # prefer sizes that leave no samples over
            spread = samples / goal.method.batches / np.ceil(samples / goal.method.batches / spread)
        m = [m[max(int((x - m[0]) / m.step + 1e-9), 0)] for x in spread]
    sizes = sorted({whole("m", size, 1) for size in np.ravel(m)})
    inside = [size for size in sizes if low <= size <= high or not (proven and theory.is_theorem)]
    if not inside:
        raise ValueError(
            f"no m in {sizes} lies in the proven range, {low:,} to {high:,}: choose another, or leave that range"
        )
    for size in inside:
        goal.method.resized(size).check(goal.problem, 1)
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
