"""Test anyone's recursion: is the gap to the runs a finite-size effect, or does it stay as d grows?"""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from itercast.progress import showing
from itercast.support.checks import Array, number, probability, require_memory, whole
from itercast.support.parallel import worker_count
from itercast.support.pools import dask_pool, local_pool
from itercast.support.seeds import Rng, as_seed
from itercast.validate.allocation import FEWEST, allocation, counts_for
from itercast.validate.axes import Axis, checked_positions, resampled
from itercast.validate.decision import ERROR_RATE, decide, stages
from itercast.validate.evidence import Evidence
from itercast.validate.experiment import Experiment
from itercast.validate.journal import Journal
from itercast.validate.limits import Limits, Question
from itercast.validate.user_trials import Theory, Trial, Trials, predicted_curve
from itercast.validate.verdict import Verdict

MARGIN = 0.025
TITLE = "The theory against the runs"
_CHEAP = 1e-3  # seconds for a trial at the largest size, below which all sizes count as costing the same
_FIRST_IF_CHEAP = 128


def check_theory(
    theory: Theory,
    trial: Trial,
    sizes: Sequence[int] = (50, 100, 200),
    *,
    rng: Rng = None,
    names: Sequence[str] | None = None,
    axis: Callable[[int], ArrayLike] | None = None,
    exponent: float | None = None,
    batch: int | None = None,
    margin: float = MARGIN,
    max_trials: int = 16_384,
    seconds: float | None = None,
    cost: Callable[[int], float] | None = None,
    error_rate: float = ERROR_RATE,
    workers: int | None = 1,
    scheduler: str | None = None,
    folder: str | PathLike[str] | None = None,
    progress: bool = False,
    title: str = TITLE,
) -> Verdict:
    """Test that the mean of the runs tends to the theory as d grows.

    At each step and for each quantity, the gap is extrapolated to d = ∞.

    theory, trial: `theory(d)` and `trial(d, rng)` each return an array of shape (steps + 1, quantities).
    sizes: the values of d, which must span a factor of 2 or more.
    rng: a seed or a NumPy generator. By default a fresh seed, which the result records.
    names: of the quantities.
    axis: where the steps grow with d, a function of d that gives each step's place on a common axis, such as t/d.
    exponent: the gap falls as d^−exponent, if you know that. Otherwise several laws are weighed, with 1/d first.
    batch: call `trial(d, rng, count)`, with a count of at most this, for an array with a first axis of trials.
    margin: the gap that is allowed in the limit, over the prediction's size.
    max_trials: at any one size. Their cost doubles until the verdict is decided.
    seconds: start no trial after this long.
    cost: of a trial, as a function of d, in any unit. By default it is measured, as the nearest whole power of d.
    error_rate: bounds the chance of a false "agrees", and that of a false "disagrees".
    workers: processes to run trials in. Their number never changes the result.
    scheduler: the address of a Dask scheduler, to use its workers instead.
    folder: keep finished trials there, so that the same call resumes after an interruption.
    progress: show a bar on standard error.
    title: for the report.

    Returns a `Verdict`, whose `settings["trials"]` counts those at each size.

    >>> print(check_theory(lambda d: [1.0], lambda d, rng: [rng.chisquare(d) / d], rng=0).status)
    agrees
    """
    deadline = math.inf if seconds is None else time.monotonic() + number("seconds", seconds, 1e-3, 1e9)
    dims = checked_sizes(np.ravel(sizes))
    most = whole("max_trials", max_trials, FEWEST)
    workers = worker_count(workers)
    error_rate = probability("error_rate", error_rate)
    batch = None if batch is None else whole("batch", batch, 1)
    curves = [predicted_curve(theory, d) for d in dims]
    positions, common = _positions(axis, dims, curves)
    on_points = [resampled(curve, positions[d], common.points) for d, curve in zip(dims, curves, strict=True)]
    question = question_of(dims, on_points, common, names, margin, exponent)
    require_memory(
        6.0 * (batch or 256) * workers * curves[-1].size, f"trials of shape {curves[-1].shape}", "return fewer steps"
    )

    journal = Journal(None if folder is None else Path(folder))
    seed = journal.get("seed") if rng is None and journal.get("seed") is not None else as_seed(rng)
    journal.require("seed", seed)
    journal.require("batch", batch or 0)
    trials = Trials(trial, seed, batch is not None, positions, common.points, len(question.names))
    with showing(progress), dask_pool(scheduler, str) if scheduler else nullcontext(local_pool(workers)) as pool:
        experiment = Experiment(trials, dims, batch, pool, journal, deadline)
        experiment.require_same_trial()
        copies = bool(workers > 1 or scheduler) and experiment.ignores_rng()
        return _staged(experiment, question, *_costs(experiment, cost), most, copies, title, error_rate)


def checked_sizes(sizes: Iterable[int]) -> list[int]:
    dims = sorted({whole("each size", d, 1) for d in sizes})
    if len(dims) < 2 or dims[-1] < 2 * dims[0]:
        raise ValueError(f"sizes must span a factor of 2 or more, to show whether the gap shrinks, got {dims}")
    return dims


def question_of(
    dims: list[int], curves: list[Array], axis: Axis, names: Sequence[str] | None, margin: float, exponent: float | None
) -> Question:
    if len(widths := {curve.shape[1] for curve in curves}) > 1:
        raise ValueError(f"the theory has {min(widths)} quantities at one size and {max(widths)} at another")
    count = widths.pop()
    labels = [f"quantity {i}" for i in range(count)] if names is None else [*map(str, np.ravel(names))]
    if len(labels) != count:
        raise ValueError(f"names has {len(labels)} entries, but the theory has {count} quantities")
    exponent = None if exponent is None else number("exponent", exponent, 0.05, 4)
    return Question(np.array(dims, float), np.array(curves), axis, labels, number("margin", margin, 1e-9, 1), exponent)


def _positions(
    axis: Callable[[int], ArrayLike] | None, dims: list[int], curves: list[Array]
) -> tuple[dict[int, Array], Axis]:
    lengths = dict(zip(dims, map(len, curves), strict=True))
    if axis is not None:
        positions = {d: checked_positions(f"axis({d})", axis(d), length) for d, length in lengths.items()}
        return positions, Axis.shared_by("time", [*positions.values()])
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the theory's steps vary with d, as {lengths}: give an axis, such as lambda d: steps(d) / d")
    common = Axis.of_steps(len(curves[0]))
    return dict.fromkeys(dims, common.points), common


def _costs(experiment: Experiment, cost: Callable[[int], float] | None) -> tuple[Array, int]:
    """Those of a trial at each size, and the trials to begin with. Rounding to a power of d lets a seed repeat them."""
    sizes = np.array(experiment.sizes, float)
    journal = experiment.journal
    if cost is not None:
        return np.array([number(f"cost({d})", cost(d), 1e-100, 1e100) for d in experiment.sizes]), FEWEST
    if journal.get("power") is None:
        experiment.measure_costs(FEWEST)
        first, *_, last = experiment.seconds
        if not math.isfinite(first + last):  # the time ran out, or those trials were stored
            return sizes**2, FEWEST
        power = math.log(last / first) / math.log(sizes[-1] / sizes[0])
        journal.note("power", -1 if last < _CHEAP else int(np.clip(round(power), 0, 4)))
    power = journal.get("power")
    return sizes ** max(power, 0), _FIRST_IF_CHEAP if power < 0 else FEWEST


def _staged(
    experiment: Experiment,
    question: Question,
    costs: Array,
    first: int,
    most: int,
    copies: bool,
    title: str,
    error_rate: float,
) -> Verdict:
    """Stage n costs as much as n trials at every size would. It spends that where the last stage was left wanting."""
    levels = stages(first, most)
    asked = np.zeros(len(costs))
    needs_law = False
    if experiment.batch:
        experiment.run_up_to(np.full(len(costs), FEWEST))

    def look(n: int) -> Evidence:
        nonlocal asked, needs_law
        proportions = allocation(question.sizes, costs, question.exponent or 1, needs_law and len(costs) > 2)
        asked = counts_for(n * costs.sum(), proportions, costs, asked, most)
        experiment.run_up_to(asked)
        if experiment.counts.min() < 3:
            doubt = f"the time ran out with {experiment.counts.tolist()} trials at the sizes, so allow more seconds"
            return Evidence([], "", list, doubt=doubt, trials=max(int(experiment.counts.max()), 1), final=True)
        limits = Limits(question, experiment.samples, n == levels[-1] or experiment.out_of_time, copies)
        needs_law = limits.needs_law
        evidence = limits.evidence()
        notes = [*evidence.notes, "The time ran out."] if experiment.out_of_time else evidence.notes
        return replace(evidence, notes=notes, settings={**evidence.settings, "costs": (costs / costs[0]).tolist()})

    return decide(title, look, levels, error_rate, experiment.trials.seed)
