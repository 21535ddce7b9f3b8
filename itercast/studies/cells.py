"""One cell of a study: predict, simulate, compare. This is what workers run."""

import hashlib
import json
import math
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from itercast.compiled.lanes import WIDTH
from itercast.model import Method, Problem, State, method_named
from itercast.model.checks import Array, require_memory
from itercast.model.curves import QUANTITIES, checked_steps, summary_of, versions
from itercast.model.seeds import subseed
from itercast.simulate import seconds_per_trial, simulate
from itercast.tune import tune
from itercast.tune.schedules import Ramp
from itercast.validate.decision import ERROR_RATE, decide
from itercast.validate.lab import MOST_STEPS, Runs, Setting
from itercast.validate.trajectory import predicted, tracking

CURVES = "predicted", "predicted_q05", "predicted_q95", "mean", "median", "q05", "q95"
_PART_SECONDS = 2.0


class Outcome(NamedTuple):
    facts: dict[str, Any]  # status, summary, notes, diverged, in_proven_range
    step: Array
    curves: Array  # (quantity, curve, step)


@dataclass(frozen=True)
class Cell:
    method: str
    design: str
    d: int
    d_tilde: int
    sigma: float
    start: tuple[float, ...]
    m: int
    lam: Any  # a number, a list, a table of first, slope and after, the name of a tuned schedule, or None
    steps: int
    trials: int
    engine: str
    seed: int

    @cached_property
    def key(self) -> str:
        """Names the stored result. It covers the code as well as the settings, so nothing stale is ever reused."""
        return hashlib.sha256(f"{self!r}{numerics()}".encode()).hexdigest()[:32]

    @property
    def lam_in_words(self) -> str:
        if isinstance(self.lam, dict):
            return str(Ramp(**self.lam))
        if isinstance(self.lam, float):
            return f"{self.lam:.4g}"
        return "listed" if isinstance(self.lam, list) else self.lam or "none"

    def __str__(self) -> str:
        return f"{self.method} at d = {self.d:,}, σ = {self.sigma:g}, m = {self.m:,}, λ = {self.lam_in_words}"

    def setting(self, tuned: bool = True) -> Setting:
        """Without `tuned`, the rule of thumb stands in for a schedule that takes time to find."""
        problem, start = Problem(self.d, self.sigma, self.d_tilde), State(*self.start)
        method = self._method(problem, start, tuned)
        return Setting(problem, method, start, checked_steps(problem, method, start, self.steps))

    def seconds(self) -> float:
        """Roughly, on one core. A cell that cannot run takes none."""
        try:
            problem, method, start, steps = self.setting(tuned=False)
            each = seconds_per_trial(problem, method, start, steps, self.engine, self.design)
        except ValueError:
            return 0.0
        return 0.02 + self.trials * each + 1e-5 * min(steps, 10**5)

    def numbers(self) -> float:
        """The doubles held while it is judged."""
        return 15.0 * self.trials * min(self.steps + 1, MOST_STEPS) + 30 * self.steps

    def parts(self) -> list[range]:
        """Its trials, in ranges. The split depends on the cell alone."""
        size = WIDTH * math.ceil(self.trials / WIDTH / min(max(self.seconds() // _PART_SECONDS, 1), 1024))
        return [range(first, min(first + size, self.trials)) for first in range(0, self.trials, size)]

    def _method(self, problem: Problem, start: State, tuned: bool) -> Method:
        kind = method_named(self.method)
        if isinstance(self.lam, dict):
            return kind.of(self.m, Ramp(**self.lam).lam(self.steps))
        if not isinstance(self.lam, str):
            return kind.of(self.m, self.lam)
        if self.lam == "usual" or not tuned:
            return kind.usual(problem, self.m)
        return _tuned(problem, start, kind, self.m, self.steps, self.lam)


@lru_cache(2)  # the parts of a cell share it
def _tuned(problem: Problem, start: State, kind: type[Method], m: int, steps: int, schedule: str) -> Method:
    return tune(problem, start, m=m, steps=steps, schedule=schedule, method=kind, proven=m <= problem.d_max).method


@cache
def numerics() -> str:
    """A digest of everything but the settings that a cell's numbers depend on."""
    package, unused = Path(__file__).parents[1], {"cli", "reports", "fit", "data", "eigen", "definitions"}
    files = [file for file in sorted(package.rglob("*.py")) if unused.isdisjoint(file.relative_to(package).parts)]
    libraries = json.dumps([versions()[name] for name in ("numpy", "scipy", "numba")])
    text = libraries + "".join(file.read_text(encoding="utf-8") for file in files)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Task:
    cell: Cell
    part: range  # of its trials
    numerics: str  # as the process that asks has them
    threads: int


def work(task: Task) -> Outcome | Runs:
    """Run some of a cell's trials, and judge them if they are all of it."""
    cell, part = task.cell, task.part
    if numerics() != task.numerics:
        raise ValueError(
            "a worker has another version of itercast, NumPy, SciPy or numba: install the same ones everywhere"
        )
    try:
        require_memory(cell.numbers(), f"{cell.trials:,} trials of {cell.steps:,} steps", "run fewer")
        setting, seed = cell.setting(), subseed(cell.seed, repr(replace(cell, trials=0)))
        options: dict[str, Any] = {"engine": cell.engine, "design": cell.design, "keep": setting.kept, "rng": seed}
        runs = Runs.of(simulate(*setting, trials=len(part), first_trial=part.start, workers=task.threads, **options))
    except Exception as error:  # one bad cell must not stop the rest
        return failure(error)
    return judge(cell, runs) if len(part) == cell.trials else runs


def judge(cell: Cell, runs: Runs) -> Outcome:
    try:
        setting = cell.setting()
        theory, _ = prediction = predicted(setting)
        evidence = tracking(setting, prediction, runs, gaussian=cell.design == "gaussian", resolvable=True)
        verdict = decide("", lambda _: replace(evidence, panels=list), [cell.trials], ERROR_RATE, cell.seed)
    except Exception as error:
        return failure(error)
    summary, missing = summary_of(runs.dataset()), np.full(len(runs.step), np.nan)

    def curves(name: str) -> list[Array]:
        predictions = (
            theory[key].values if key in theory else missing for key in (name, f"{name}_low", f"{name}_high")
        )
        return [*predictions, *summary[name].values]

    facts = {"status": str(verdict.status), "summary": verdict.summary, "notes": " ".join(verdict.notes)}
    counts = {"diverged": int(runs.diverged.sum()), "in_proven_range": int(theory["in_proven_range"])}
    return Outcome({**facts, **counts}, runs.step, np.array([curves(name) for name in QUANTITIES]))


def failure(error: Exception) -> Outcome:
    reason = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
    facts = {
        "status": "failed",
        "summary": f"It could not be run: {reason}.",
        "notes": "",
        "diverged": 0,
        "in_proven_range": 0,
    }
    return Outcome(facts, np.empty(0, dtype=int), np.empty((len(QUANTITIES), len(CURVES), 0)))
