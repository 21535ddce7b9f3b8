"""Test anyone's recursion: is the gap to the runs a finite-size effect, or does it stay as d grows?"""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from itercast.progress import showing
from itercast.support.checks import Array, checked_int, number, probability, require_memory
from itercast.support.parallel import worker_count
from itercast.support.pools import open_pool
from itercast.support.seeds import Rng, as_seed
from itercast.validate.allocation import FEWEST, allocation, counts_for
from itercast.validate.axes import Axis, checked_positions, resampled
from itercast.validate.decision import ERROR_RATE, decide, stages
from itercast.validate.evidence import Evidence
from itercast.validate.experiment import Experiment
from itercast.validate.journal import Journal
from itercast.validate.limits import Budget, Hypothesis, LimitTest
from itercast.validate.user_trials import TheoryFunction, TrialFunction, TrialRunner, predicted_curve
from itercast.validate.verdict import Verdict

MARGIN = 0.025
TITLE = "The theory against the runs"
USUAL_TRIALS = 2**14  # By default, a check may always spend the cost of this many trials at every size.
MOST_TRIALS = 2**20  # It goes on as far as this, where that would decide the verdict.
_EXTENDED_SECONDS = 300  # Going on must not take more than this much of one core's time.
_CHEAP_SECONDS = 1e-3  # If a trial at the largest size is quicker than this, all sizes count as costing the same.
_FIRST_IF_CHEAP = 128


def check_theory(
    theory: TheoryFunction,
    trial: TrialFunction,
    sizes: Sequence[int] = (50, 100, 200),
    *,
    rng: Rng = None,
    names: Sequence[str] | None = None,
    axis: Callable[[int], ArrayLike] | None = None,
    exponent: float | None = None,
    batch: int | None = None,
    margin: float = MARGIN,
    max_trials: int | None = None,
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

    At each step and for each quantity, the gap between the two is extrapolated to d = ∞. The verdict agrees only if
    every one of those limits is shown to lie within the margin.

    theory, trial: `theory(d)` and `trial(d, rng)` each return an array of shape (steps + 1, quantities).
    sizes: the values of d, which must span a factor of 2 or more.
    rng: a seed or a NumPy generator. By default a fresh seed, which the result records.
    names: of the quantities.
    axis: where the steps grow with d, a function of d that gives each step's place on a common axis, such as t/d.
    exponent: the gap falls as d^−exponent, if you know that. Otherwise several laws are weighed, with 1/d first.
    batch: call `trial(d, rng, count)`, with a count of at most this, for an array with a first axis of trials.
    margin: the gap that is allowed in the limit, over the prediction's size.
    max_trials: the most at any one size. Their cost doubles until the verdict is decided. By default the budget is
        16,384 at each size, and up to 64 times that if it would decide the verdict within five minutes of one core.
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
    max_trials = None if max_trials is None else checked_int("max_trials", max_trials, FEWEST)
    workers = worker_count(workers)
    error_rate = probability("error_rate", error_rate)
    batch = None if batch is None else checked_int("batch", batch, 1)
    curves = [predicted_curve(theory, d) for d in dims]
    positions, common = _positions(axis, dims, curves)
    on_points = [resampled(curve, positions[d], common.points) for d, curve in zip(dims, curves, strict=True)]
    hypothesis = hypothesis_of(dims, on_points, common, names, margin, exponent)
    require_memory(
        6.0 * (batch or 256) * workers * curves[-1].size, f"trials of shape {curves[-1].shape}", "return fewer steps"
    )

    journal = Journal(None if folder is None else Path(folder))
    seed = as_seed(journal.notes.get("seed") if rng is None else rng)
    journal.require(seed=seed, batch=batch or 0)
    runner = TrialRunner(trial, seed, batch is not None, positions, common.points, len(hypothesis.names))
    with showing(progress), open_pool(workers, scheduler) as pool:
        experiment = Experiment(runner, dims, batch, pool, journal, deadline)
        experiment.require_same_trial()
        may_copy_trials = bool(workers > 1 or scheduler) and experiment.ignores_rng()
        staged = Stages(experiment, hypothesis, cost, max_trials, may_copy_trials)
        return decide(title, staged.look, staged.levels, error_rate, seed)


def checked_sizes(sizes: Iterable[int]) -> list[int]:
    """Return the distinct sizes in increasing order, or raise ValueError if they lie too close to extrapolate from."""
    dims = sorted({checked_int("each size", d, 1) for d in sizes})
    if len(dims) < 2 or dims[-1] < 2 * dims[0]:
        raise ValueError(f"sizes must span a factor of 2 or more, to show whether the gap shrinks, got {dims}")
    return dims


def hypothesis_of(
    dims: list[int], curves: list[Array], axis: Axis, names: Sequence[str] | None, margin: float, exponent: float | None
) -> Hypothesis:
    """Check the user's arguments, and return the hypothesis that the runs tend to these curves."""
    if len(widths := {curve.shape[1] for curve in curves}) > 1:
        raise ValueError(f"the theory has {min(widths)} quantities at one size and {max(widths)} at another")
    count = widths.pop()
    labels = [f"quantity {i}" for i in range(count)] if names is None else [*map(str, np.ravel(names))]
    if len(labels) != count:
        raise ValueError(f"names has {len(labels)} entries, but the theory has {count} quantities")
    exponent = None if exponent is None else number("exponent", exponent, 0.05, 4)
    margin = number("margin", margin, 1e-9, 1)
    return Hypothesis(np.array(dims, float), np.array(curves), axis, labels, margin, exponent)


def _positions(
    axis: Callable[[int], ArrayLike] | None, dims: list[int], curves: list[Array]
) -> tuple[dict[int, Array], Axis]:
    """Return the place of each size's steps on the user's axis, and the points that all the sizes share."""
    lengths = dict(zip(dims, map(len, curves), strict=True))
    if axis is not None:
        positions = {d: checked_positions(f"axis({d})", axis(d), length) for d, length in lengths.items()}
        return positions, Axis.shared_by("time", [*positions.values()])
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the theory's steps vary with d, as {lengths}: give an axis, such as lambda d: steps(d) / d")
    common = Axis.of_steps(len(curves[0]))
    return dict.fromkeys(dims, common.points), common


class Stages:
    """The stages of a check. Level n costs as much as n trials at every size, and is spent where it helps the most."""

    def __init__(
        self,
        experiment: Experiment,
        hypothesis: Hypothesis,
        cost: Callable[[int], float] | None,
        max_trials: int | None,
        may_copy_trials: bool = False,
    ) -> None:
        self.experiment = experiment
        self.hypothesis = hypothesis
        self.may_copy_trials = may_copy_trials
        self.costs, first_level = _costs_and_first_level(experiment, cost)
        self.usual_level = max_trials or USUAL_TRIALS
        self.levels = stages(first_level, max_trials or MOST_TRIALS)
        self.counts = np.zeros(len(self.costs))
        self.depends_on_law = False
        if experiment.batch:
            experiment.run_up_to(np.full(len(self.costs), FEWEST))

    def look(self, level: int) -> Evidence:
        """Run the trials of this level, and return the evidence from all trials so far."""
        experiment = self.experiment
        sizes = self.hypothesis.sizes
        for_residuals = self.depends_on_law and len(sizes) > 2
        proportions = allocation(sizes, self.costs, self.hypothesis.exponent or 1, for_residuals)
        self.counts = counts_for(level * self.costs.sum(), proportions, self.costs, self.counts, self.levels[-1])
        experiment.run_up_to(self.counts)
        if experiment.counts.min() < 3:
            doubt = f"the time ran out with {experiment.counts.tolist()} trials at the sizes, so allow more seconds"
            return Evidence([], "", doubt=doubt, trials=max(int(experiment.counts.max()), 1), final=True)
        is_out_of_time = experiment.is_out_of_time
        budget = Budget() if is_out_of_time else self._budget_after(level)
        test = LimitTest(self.hypothesis, list(experiment.samples.values()), budget, self.may_copy_trials)
        self.depends_on_law = test.depends_on_law
        evidence = test.evidence()
        notes = [*evidence.notes, "The time ran out."] if is_out_of_time else evidence.notes
        relative_costs = (self.costs / self.costs[0]).tolist()
        return replace(evidence, notes=notes, settings={**evidence.settings, "costs": relative_costs})

    def _budget_after(self, level: int) -> Budget:
        """Return what is left of the budget once this level has been run."""
        seconds_so_far = float(self.counts @ np.array(list(self.experiment.seconds.values())))
        affordable = max(level * _EXTENDED_SECONDS / seconds_so_far, self.usual_level, level)
        last_level = max(each for each in self.levels if each <= affordable)
        return Budget(last_level / level, level >= self.usual_level)


def _costs_and_first_level(experiment: Experiment, cost: Callable[[int], float] | None) -> tuple[Array, int]:
    """Return the relative cost of a trial at each size, and the level to begin at.

    Measured costs are rounded to a whole power of d, so that a seed nearly always runs the same trials.
    """
    sizes = np.array(experiment.sizes, float)
    journal = experiment.journal
    if cost is not None:
        return np.array([number(f"cost({d})", cost(d), 1e-100, 1e100) for d in experiment.sizes]), FEWEST
    if "power" not in journal.notes:
        experiment.measure_costs(FEWEST)
        smallest, *_, largest = experiment.seconds.values()
        if not math.isfinite(smallest + largest):  # The time ran out, or those trials were stored.
            return sizes**2, FEWEST
        measured_power = math.log(largest / smallest) / math.log(sizes[-1] / sizes[0])
        journal.note(power=-1 if largest < _CHEAP_SECONDS else int(np.clip(round(measured_power), 0, 4)))
    power = journal.notes["power"]
    return sizes ** max(power, 0), _FIRST_IF_CHEAP if power < 0 else FEWEST
