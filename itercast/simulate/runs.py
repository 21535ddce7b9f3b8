"""One interface to both engines."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from itercast.compiled.lanes import WIDTH
from itercast.model import Method, Problem, State
from itercast.model.checks import MAX_TRIALS, Array, choose, fits_in_memory, one_of, require_memory, whole
from itercast.model.curves import QUANTITIES, checked_steps, curves, divergence_level, settings_of
from itercast.model.parallel import in_threads, one_blas_thread, worker_count
from itercast.model.seeds import Rng, as_seed
from itercast.simulate import dense, reduced
from itercast.simulate.designs import DESIGNS, Design
from itercast.simulate.draws import key_of
from itercast.simulate.trials import Trials, UnconvergedError

ENGINES = {"dense": dense, "reduced": reduced}
_TASK_SECONDS = 0.005


def simulate(
    problem: Problem,
    method: Method,
    start: State,
    steps: int,
    *,
    trials: int = 100,
    rng: Rng = None,
    workers: int | None = None,
    engine: str = "auto",
    design: Design | str = "gaussian",
    keep: ArrayLike | None = None,
    first_trial: int = 0,
) -> xr.Dataset:
    """Run independent trials of a method.

    Returns `alpha`, `beta`, `alpha_tilde`, `beta_tilde` and `sq_error` over (`trial`, `step`), and `diverged` over
    `trial`. A trial that diverges stays in; once it overflows, its `sq_error` is infinite.

    workers: threads, by default one for each core. Their number never changes the result.
    engine: "dense" runs the real iteration, "reduced" draws the same law at a cost free of d, "auto" takes the faster.
    design: the law of the rows of X and Z. Any but "gaussian" needs the dense engine.
    keep: the steps to record, in increasing order. By default, all.
    first_trial: the number of the first trial, a multiple of 8, to add trials to an earlier call with the same seed.
    """
    steps, seed = checked_steps(problem, method, start, steps), as_seed(rng)
    count, workers = whole("trials", trials, 1, MAX_TRIALS), worker_count(workers)
    first = whole("first_trial", first_trial, 0)
    if first % WIDTH:
        raise ValueError(f"first_trial must be a multiple of {WIDTH}, got {first}")
    columns = steps + 1 if keep is None else np.size(keep)
    require_memory(
        (5.0 * columns + 2) * count + 2 * steps, f"{count:,} trials of {columns:,} steps", "run or keep fewer"
    )
    kept = np.arange(steps + 1) if keep is None else _checked_keep(keep, steps)
    lam, out, peak = method.schedule(steps).copy(), np.empty((5, count, len(kept))), np.empty(count)
    job = Trials(problem, method, start, _design(design), lam, kept, key_of(seed), first, out, peak)

    chosen = _choose_engine(job, engine)
    try:
        _run(job, chosen, workers)
    except UnconvergedError:
        if engine != "auto" or not fits_in_memory(dense.numbers(job)):
            raise
        _run(job, chosen := "dense", workers)

    variables: dict[str, Any] = {
        name: (("trial", "step"), values) for name, values in zip(QUANTITIES, out, strict=True)
    }
    variables["diverged"] = ("trial", peak > divergence_level(problem, start))
    settings = settings_of(problem, method, start, steps) | {"seed": seed, "engine": chosen, "design": repr(job.design)}
    runs = curves(variables, kept, settings, trial=pd.RangeIndex(first, first + count))
    runs.attrs["engine"] = chosen
    return runs


def seconds_per_trial(
    problem: Problem, method: Method, start: State, steps: int, engine: str = "auto", design: Design | str = "gaussian"
) -> float:
    """A rough cost on one core, from a formula and not a clock, so that budgets set by it are repeatable."""
    nothing = np.empty(0)
    job = Trials(problem, method, start, _design(design), method.schedule(steps), nothing, nothing, 0, nothing, nothing)
    return float(max(steps, 1) * ENGINES[_choose_engine(job, engine)].seconds(job))


def _run(job: Trials, engine: str, workers: int) -> None:
    count = len(job.peak)
    run, multiple = ENGINES[engine].prepare(job, min(workers, count))
    seconds = max(len(job.lam), 1) * ENGINES[engine].seconds(job)
    size = max(_TASK_SECONDS / seconds, count / (64 * workers))
    size = multiple * int(np.ceil(size / multiple))
    with one_blas_thread():
        in_threads(run, count, size, workers, "Simulating", brief=count * seconds < _TASK_SECONDS)


def _choose_engine(job: Trials, engine: str) -> str:
    one_of("engine", engine, ["auto", *ENGINES])
    if job.design != Design():
        if engine == "reduced":
            raise ValueError(f"the reduced engine is exact only for the Gaussian design, got {job.design}")
        return "dense"
    if engine != "auto":
        return engine
    return "dense" if dense.seconds(job) < reduced.seconds(job) and fits_in_memory(dense.numbers(job)) else "reduced"


def _design(design: Design | str) -> Design:
    return design if isinstance(design, Design) else choose("design", design, DESIGNS)


def _checked_keep(keep: ArrayLike, steps: int) -> Array:
    kept = np.atleast_1d(keep)
    fits = kept.ndim == 1 and kept.size and kept.dtype.kind in "iu" and kept[0] >= 0 and kept[-1] <= steps
    if not fits or (kept[1:] <= kept[:-1]).any():
        raise ValueError(f"keep must list whole steps from 0 to {steps:,} in increasing order, got {keep!r}")
    return kept.astype(np.int64)
