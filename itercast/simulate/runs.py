"""Run trials of a setting, on whichever engine suits it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from itercast.compiled.draws import key_of
from itercast.compiled.lanes import WIDTH
from itercast.model import AbstractProblem, Method, Setting, checked_setting
from itercast.model.entries import Entries
from itercast.model.problem import Start
from itercast.model.setting import Grid
from itercast.problems.designs import DESIGNS, Design
from itercast.results.curves import curves, labelled
from itercast.simulate.dense import DenseEngine
from itercast.simulate.sampler import SAMPLERS, AnySampler, Trials
from itercast.support.checks import (
    MAX_TRIALS,
    Array,
    UnconvergedError,
    checked_int,
    choose,
    fits_in_memory,
    one_of,
    require_memory,
)
from itercast.support.parallel import worker_count
from itercast.support.seeds import Rng, as_seed

ENGINES = "auto", "dense", "reduced"


def simulate(
    problem: AbstractProblem,
    method: Method,
    start: Start,
    steps: int,
    *,
    trials: int = 100,
    rng: Rng = None,
    workers: int | None = None,
    engine: str = "auto",
    design: Design | str = "gaussian",
    shuffle: bool = False,
    keep: ArrayLike | None = None,
    first_trial: int = 0,
    **grid: ArrayLike | None,
) -> xr.Dataset:
    """Run independent trials of a method.

    problem, method, start, steps: the setting. A start of None is the problem's usual one.
    trials: how many.
    rng: a seed or a NumPy generator. By default a fresh seed, which the result records.
    workers: threads, by default one for each core. Their number never changes the result.
    engine: "dense" runs the method's own step, "reduced" draws the same law more quickly, and "auto" takes the faster.
    design: the law of the features. Any but "gaussian" needs the dense engine.
    shuffle: go through a finite data set in shuffled epochs, as PyTorch's `DataLoader` does, and not with replacement.
    keep: the steps to record, in increasing order. By default, all.
    first_trial: the number of the first trial, a multiple of 8, to add trials to an earlier call with the same seed.
    grid: lists of values for fields of the method or the problem, as for `predict`. All use the same random numbers.

    Returns a Dataset with the problem's quantities, such as `sq_error`, over (`trial`, `step`), and `diverged` over
    `trial`. A trial that diverges stays in. Once it overflows, its objective is infinite.

    >>> from itercast import Problem, ProxLinear, State
    >>> runs = simulate(Problem(200, 0.1), ProxLinear(32, 10), State.from_overlap(0.9), 100, trials=50, rng=0)
    >>> runs.sq_error.shape
    (50, 101)
    """
    setting = checked_setting(problem, method, start, steps)
    seed = as_seed(rng)
    count = checked_int("trials", trials, 1, MAX_TRIALS)
    workers = worker_count(workers)
    first = checked_int("first_trial", first_trial, 0)
    if first % WIDTH:
        raise ValueError(f"first_trial must be a multiple of {WIDTH}, got {first}")
    cells = Grid(grid)
    quantities = setting.problem.quantities
    entries = Entries(setting.problem, setting.start)
    columns = setting.steps + 1 if keep is None else np.size(keep)
    numbers = (float(entries.count) * columns + 2) * count * (2 * cells.count - 1) + 2 * setting.steps
    require_memory(numbers, f"{count * int(cells.count):,} trials of {columns:,} steps", "run or keep fewer")
    kept = np.arange(setting.steps + 1) if keep is None else _checked_keep(keep, setting.steps)

    values = []
    diverged = []
    engines = []
    for cell in cells.settings(Setting(problem, method, start, steps)):
        if cell.problem.quantities != quantities or Entries(cell.problem, cell.start).shapes != entries.shapes:
            raise ValueError("the settings of a grid must have the same quantities")
        out = np.empty((entries.count, count, len(kept)))
        cell_trials = Trials(kept, key_of(seed), first, out, np.empty(count))
        engines.append(_run_on_best(drawn_from(cell, design, shuffle), cell_trials, engine, workers))
        values.append(entries.unstacked(cell_trials.out))
        diverged.append(cell_trials.peak > cell.divergence_level)

    arrays = {name: cells.stacked([each[name] for each in values]) for name in entries.shapes}
    variables = labelled(arrays, (*cells.axes, "trial", "step"), quantities)
    variables["diverged"] = (*cells.axes, "trial"), cells.stacked(diverged)
    used = ", ".join(sorted(set(engines)))
    settings = setting.description() | {"seed": seed, "engine": used, "design": repr(_design(design))}
    if shuffle:
        settings["shuffle"] = True
    runs = curves(variables, kept, settings, trial=pd.RangeIndex(first, first + count), **cells.axes)
    runs.attrs |= {"engine": used, "objective": setting.problem.objective.name}
    return runs


def final_values(setting: Setting, methods: Sequence[Method], trials: int, seed: int) -> Array:
    """Run each of these methods in place of the setting's own, on the same random numbers.

    Returns the problem's quantities after the last step, over (method, quantity, trial). They are NaN where a run
    diverged.
    """
    samplers = [_choose_engine(setting._replace(method=method), "auto") for method in methods]
    groups: dict[tuple[type, int], list[int]] = {}
    for index, sampler in enumerate(samplers):
        groups.setdefault((type(sampler), sampler.method.m), []).append(index)
    values = np.empty((len(methods), len(setting.problem.quantities), trials))
    for indices in groups.values():
        together = [methods[index] for index in indices]
        sampler = samplers[indices[0]]
        rows = sampler.final_values(together, trials, key_of(seed), worker_count(None))
        values[indices] = rows[:, sampler.entries.last_rows]
    return values


def seconds_per_trial(
    setting: Setting, engine: str = "auto", design: Design | str = "gaussian", methods: int = 1
) -> float:
    """Return a rough cost on one core of a trial of so many methods, by formula, so that budgets are repeatable."""
    return max(setting.steps, 1) * _choose_engine(drawn_from(setting, design), engine).seconds_together(methods)


def drawn_from(setting: Setting, design: Design | str, shuffle: bool = False) -> Setting:
    """Return the setting with its samples drawn from another design, or in shuffled epochs."""
    changes: dict[str, object] = {}
    if _design(design) != Design():
        changes["design"] = _design(design)
    if shuffle:
        changes["shuffle"] = True
    return setting._replace(problem=setting.problem.with_settings(**changes))


def _run_on_best(setting: Setting, trials: Trials, engine: str, workers: int) -> str:
    """Run the trials, on the dense engine if a quicker one fails to converge. Return the name of the engine used."""
    sampler = _choose_engine(setting, engine)
    try:
        sampler.fill(trials, workers)
    except UnconvergedError:
        if engine != "auto" or isinstance(sampler, DenseEngine) or not fits_in_memory(DenseEngine(setting).numbers()):
            raise
        sampler = DenseEngine(setting)
        sampler.fill(trials, workers)
    return "dense" if isinstance(sampler, DenseEngine) else "reduced"


def _choose_engine(setting: Setting, engine: str) -> AnySampler:
    """Return the engine that was asked for. For "auto" that is the quickest one that fits in memory."""
    one_of("engine", engine, ENGINES)
    dense = DenseEngine(setting)
    kind = None if engine == "dense" else SAMPLERS.find(setting)
    if kind is None and engine == "reduced":
        if getattr(setting.problem, "design", Design()) != Design():
            raise ValueError(f"the reduced engine is exact only for the Gaussian design, got {setting.problem!r}")
        raise ValueError(f"there is no reduced engine for {setting}: use the dense one")
    if kind is None:
        return dense
    reduced = kind(setting)
    is_better = dense.seconds() < reduced.seconds() or not fits_in_memory(reduced.numbers())
    return dense if engine == "auto" and is_better and fits_in_memory(dense.numbers()) else reduced


def _design(design: Design | str) -> Design:
    return design if isinstance(design, Design) else choose("design", design, DESIGNS)


def _checked_keep(keep: ArrayLike, steps: int) -> Array:
    kept = np.atleast_1d(keep)
    fits = kept.ndim == 1 and kept.size and kept.dtype.kind in "iu" and kept[0] >= 0 and kept[-1] <= steps
    if not fits or (kept[1:] <= kept[:-1]).any():
        raise ValueError(f"keep must list whole steps from 0 to {steps:,} in increasing order, got {keep!r}")
    return kept.astype(np.int64)
