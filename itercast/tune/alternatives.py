"""The batch sizes and other settings that `tune` chooses among, and the choice itself."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import TypeAlias

import numpy as np

from itercast.algorithms.kinds import method_named
from itercast.model import Method
from itercast.model.landscape import USUAL_PRECISION, landscape_of
from itercast.progress import track
from itercast.support.checks import checked_int
from itercast.tune.budget import MOST_STEPS, Budget
from itercast.tune.goal import Goal
from itercast.tune.options import Option, best_within, cheapest_reaching

BatchSizes: TypeAlias = int | Sequence[int] | None
Spending: TypeAlias = Callable[[Option], float]  # It gives what a plan for a target should use least of.

_MOST_SIZES = 16  # A range of batch sizes is tried at no more than this many,
_MOST_SIZES_WITHOUT_THEOREM = 8  # or at this many where each takes longer to tune.
_USUAL_LARGEST_BATCH = 256
_MOST_SETTINGS = 1000
_PAIRED_RUNS = 48  # Every check makes so many runs, if it can afford to.
_TIE = 0.4  # Among options within this share of the goal's precision of the best, the one with the fewest steps wins.
_PATIENCE = 3  # A range is tried from its largest size down, until this many in a row have gained next to nothing.


def methods_from(method: type[Method] | Method | str, search: Mapping[str, Sequence[object]]) -> list[Method]:
    """Return the method with each combination of the settings to search. Its m and learning rate are chosen later."""
    kind = method_named(method) if isinstance(method, str) else method
    if unknown := search.keys() & {"m", "lam", "learning_rate"}:
        raise ValueError(f"search cannot list {min(unknown)}: give batch sizes as m=, and the learning rate is tuned")
    for name, values in search.items():
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise ValueError(f"search must give a list of one or more values for {name}, got {values!r}")
    if (count := math.prod(map(len, search.values()))) > _MOST_SETTINGS:
        raise ValueError(f"search lists {count:,} combinations, over the limit of {_MOST_SETTINGS:,}")
    combinations = [dict(zip(search, values, strict=True)) for values in product(*search.values())]
    if isinstance(kind, type) and issubclass(kind, Method):
        return [kind.of(1, **settings) for settings in combinations]
    if not isinstance(kind, Method):
        raise ValueError(f"method must be a method, its class or its name, got {method!r}")
    return [kind.scheduled(1.0).with_settings(**settings) for settings in combinations]


def tune_each(goal: Goal, budget: Budget, methods: list[Method], m: BatchSizes, spending: Spending) -> list[Option]:
    """Tune each method at each batch size, just as if it had been asked for alone."""
    sizes = _affordable_sizes(goal, budget, methods[0], _batch_sizes(goal, budget, methods[0], m))
    is_range = m is None or (isinstance(m, range) and len(m) > len(sizes))
    options: dict[int, list[Option]] = {index: [] for index in range(len(methods))}
    alternatives = list(product(options, reversed(sizes)))
    for index, size in track(alternatives, len(alternatives), "Planning"):
        if is_range and _has_levelled_off(goal, options[index], spending):
            continue
        method = methods[index].resized(size)
        steps = int(min(budget.steps_allowed(method), MOST_STEPS))
        options[index].append((best_within if goal.target is None else cheapest_reaching)(goal, method, steps))
    return [option for each in options.values() for option in reversed(each)]


def best_of(goal: Goal, options: list[Option], spending: Spending) -> Option:
    """Return the best option. Among those that are about as good, that is the one with the fewest steps."""
    ranks = [_rank(goal, option, spending) for option in options]
    if min(ranks) == math.inf:
        return min(options, key=lambda option: float(goal.score(option.bound)))
    tied = [
        (option.steps, rank, option)
        for option, rank in zip(options, ranks, strict=True)
        if rank <= min(ranks) + _tie(goal)
    ]
    return min(tied, key=lambda each: (*each[:2], float(goal.score(each[2].bound))))[2]


def shorter_runs(goal: Goal, best: Option) -> list[Option]:
    """Tune the best option again for half as many steps, and so on, and return the runs that lose next to nothing.

    Once a data set has been learned, further steps only overfit it, or are spent at needlessly small learning rates.
    """
    if goal.target is not None or not landscape_of(goal.problem).is_limited_by_data:
        return []
    runs = [best]
    while (steps := runs[-1].steps // 2) and runs[-1].samples > (goal.problem.sampling.rows or 0):
        shorter = best_within(goal, best.method.scheduled(1.0), steps)
        if not _paired_score(goal, shorter) <= min(_paired_score(goal, each) for each in runs) + _tie(goal) / 4:
            break
        runs.append(shorter)
    return runs[1:]


def _paired_score(goal: Goal, option: Option) -> float:
    """Return an option's score by its first check's runs, if it had any. All options' runs share their data sets."""
    runs = option.forecasts[0].runs
    if runs is None or len(goal.scenarios) > 1:
        return option.score
    return float(goal.score(runs[:_PAIRED_RUNS].mean()))


def _tie(goal: Goal) -> float:
    """Return the difference of ranks that does not matter. It is 2% of a cost, or of an error that falls far."""
    return _TIE * (goal.precision if goal.target is None else USUAL_PRECISION)


def _rank(goal: Goal, option: Option, spending: Spending) -> float:
    """Return the logarithm of what an option is judged by. It is infinite if the option misses the target."""
    if goal.target is None:
        return float(goal.score(option.bound))
    return math.log(spending(option)) if goal.shortfall(option.bound) <= 0 else math.inf


def _has_levelled_off(goal: Goal, options: list[Option], spending: Spending) -> bool:
    """Return whether the last few options, at ever smaller batch sizes, have gained next to nothing."""
    if len(options) <= _PATIENCE or any(goal.is_at_saddle(option.expected) for option in options[-_PATIENCE:]):
        return False
    ranks = [_rank(goal, option, spending) for option in options]
    return min(ranks[:-_PATIENCE]) < min(ranks[-_PATIENCE:]) + _tie(goal) / 4


def _batch_sizes(goal: Goal, budget: Budget, method: Method, m: BatchSizes) -> list[int]:
    """Return the batch sizes to try, in increasing order. By default they are spread over the safe range."""
    problem = goal.problem
    low, high = method.batch_range(problem)
    theory = goal.theory(method.resized(low))
    is_theorem = theory is not None and theory.is_theorem
    if m is None:
        needed = problem.least_error(1) / goal.target if goal.target else 0
        useful = budget.samples or max(4 * needed, 8 * problem.dimension, _USUAL_LARGEST_BATCH)
        m = range(low, int(np.clip(useful, low, high)) + 1)
    most = _MOST_SIZES if is_theorem else _MOST_SIZES_WITHOUT_THEOREM
    if isinstance(m, range) and len(m) > most and m[0] > 0 < m.step:
        spaced = np.geomspace(m[0], m[-1], most)
        if budget.samples:  # Prefer sizes that leave no samples over.
            spaced = budget.samples / method.batches / np.ceil(budget.samples / method.batches / spaced)
        m = [m[max(int((size - m[0]) / m.step + 1e-9), 0)] for size in spaced]
    sizes = sorted({checked_int("m", size, 1) for size in np.ravel(m)})
    if not sizes:
        raise ValueError("m must hold at least one batch size")
    inside = [size for size in sizes if low <= size <= high or not (goal.proven and is_theorem)]
    if not inside:
        raise ValueError(
            f"no m in {sizes} lies in the proven range, {low:,} to {high:,}: choose another, or leave that range"
        )
    for size in inside:
        problem.sampling.epoch(size)
        method.resized(size).check(problem, 1)
    return inside


def _affordable_sizes(goal: Goal, budget: Budget, method: Method, sizes: list[int]) -> list[int]:
    """Return the sizes at which the budget makes at least one step, and no more steps than a plan can hold."""
    allowed = {size: budget.steps_allowed(method.resized(size)) for size in sizes}
    usable = [size for size in sizes if allowed[size] >= 1 and (goal.target is not None or allowed[size] <= MOST_STEPS)]
    if usable:
        return usable
    if allowed[sizes[0]] < 1:
        raise ValueError(f"the budget does not cover one step at m = {sizes[0]:,}")
    raise ValueError(
        f"the budget makes {allowed[sizes[-1]]:,.0f} steps at m = {sizes[-1]:,}, over the limit of {MOST_STEPS:,}: "
        "raise m"
    )
