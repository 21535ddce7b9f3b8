"""One cell of a study: its setting, what names it, and what it will cost."""

import hashlib
import json
import math
import sys
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from itercast.compiled.lanes import WIDTH
from itercast.model import Method, Setting, checked_setting
from itercast.model.fields import described
from itercast.predictions.theory import THEORIES, theory_of
from itercast.results.curves import versions
from itercast.simulate.runs import seconds_per_trial
from itercast.simulate.sampler import SAMPLERS
from itercast.support.seeds import subseed
from itercast.tune import tune
from itercast.tune.schedules import Ramp
from itercast.validate.lab import MOST_STEPS

_PART_SECONDS = 2.0
_FIRST = "d", "d_tilde", "sigma"  # of a problem's settings


class Options(NamedTuple):
    """What all the cells of a study share."""

    trials: int
    engine: str
    seed: int
    occasion: str  # differs each time that the study is laid out


@dataclass(frozen=True)
class Cell:
    base: Setting  # with any λ, and not yet checked
    schedule: Any  # a number, a list, a table of first, slope and after, the name of a tuned one, or None
    design: str
    options: Options

    @property
    def trials(self) -> int:
        return self.options.trials

    @property
    def steps(self) -> int:
        return self.base.steps

    @cached_property
    def key(self) -> str:
        """Names the stored result. It covers the code as well as the settings, so nothing stale is ever reused."""
        kinds = type(self.base.problem), type(self.base.method), THEORIES.find(self.base), SAMPLERS.find(self.base)
        code = [_source_of(kind.__module__) or self.options.occasion for kind in kinds if kind and _is_users(kind)]
        return hashlib.sha256(f"{self._identity(self.trials)}{numerics()}{code}".encode()).hexdigest()[:32]

    @property
    def seed(self) -> int:
        """It does not depend on the number of trials, so more of them add to the first."""
        return subseed(self.options.seed, self._identity(trials=0))

    def columns(self) -> dict[str, Any]:
        """Its settings, as numbers and words."""
        problem, method = self._settings()
        problem = {"problem": self.base.problem.name} | problem
        method = {name: value for name, value in method.items() if name != "lam"}
        constant = self.schedule if isinstance(self.schedule, float) else math.nan
        length = {"lam": constant, "schedule": self.schedule_in_words, "steps": self.steps}
        start = self.base.problem.start_columns(self.base.start)
        values = {"method": self.base.method.name, "design": self.design} | problem | method | length | start
        return {name: _scalar(value) for name, value in values.items() if name != "name"}

    @property
    def schedule_in_words(self) -> str:
        if isinstance(self.schedule, dict):
            return str(Ramp(**self.schedule))
        if isinstance(self.schedule, float):
            return f"{self.schedule:.4g}"
        return "listed" if isinstance(self.schedule, list) else self.schedule or "none"

    def __str__(self) -> str:
        problem = self.base.problem
        method = self.base.method
        return f"{method.name} at {problem}, m = {method.m:,}, λ = {self.schedule_in_words}"

    def setting(self, tuned: bool = True) -> Setting:
        """Without `tuned`, the rule of thumb stands in for a schedule that takes time to find."""
        return checked_setting(*self.base._replace(method=self._method(tuned)))

    def seconds(self) -> float:
        """Roughly, on one core. A cell that cannot run takes none."""
        try:
            each = seconds_per_trial(self.setting(tuned=False), self.options.engine, self.design)
        except ValueError:
            return 0.0
        return 0.02 + self.trials * each + 1e-5 * min(self.steps, 10**5)

    def numbers(self) -> float:
        """The doubles held while it is judged."""
        return 15.0 * self.trials * min(self.steps + 1, MOST_STEPS) + 30 * self.steps

    def parts(self) -> list[range]:
        """Its trials, in ranges. The split depends on the cell alone."""
        size = WIDTH * math.ceil(self.trials / WIDTH / min(max(self.seconds() // _PART_SECONDS, 1), 1024))
        return [range(first, min(first + size, self.trials)) for first in range(0, self.trials, size)]

    def _method(self, tuned: bool) -> Method:
        method = self.base.method
        if isinstance(self.schedule, dict):
            return method.scheduled(Ramp(**self.schedule).at(np.arange(self.steps)))
        if not isinstance(self.schedule, str):
            return method.scheduled(self.schedule)
        if self.schedule == "usual" or not tuned:
            return method.usual(self.base.problem)
        return _tuned(_Keyed(self.key, self))

    def _settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        problem = self.base.problem.settings()
        method = self.base.method.settings()
        del method["name"]
        return {name: problem[name] for name in _FIRST if name in problem} | problem, method

    def _identity(self, trials: int) -> str:
        problem, method = self._settings()
        start = described(self.base.start)
        values = {"method": self.base.method.name, "design": self.design} | problem
        values |= {"start": tuple(start.values()) if isinstance(start, dict) else start} | method
        values |= {"lam": self.schedule, "steps": self.steps, "trials": trials}
        values |= {"engine": self.options.engine, "seed": self.options.seed}
        return f"Cell({', '.join(f'{name}={value!r}' for name, value in values.items())})"


@dataclass(frozen=True)
class _Keyed:
    key: str
    cell: Cell = field(compare=False)


@lru_cache(2)  # the parts of a cell share it
def _tuned(keyed: _Keyed) -> Method:
    problem, method, start, steps = keyed.cell.base
    proven = method.m <= method.batch_range(problem)[1] or not theory_of(keyed.cell.base).is_theorem
    return tune(
        problem, start, m=method.m, steps=steps, schedule=keyed.cell.schedule, method=method, proven=proven
    ).method


@cache
def numerics() -> str:
    """A digest of everything in itercast that a cell's numbers depend on."""
    package = Path(__file__).parents[1]
    unused = {"cli", "reports", "fit", "eigen", "definitions"}
    files = [file for file in sorted(package.rglob("*.py")) if unused.isdisjoint(file.relative_to(package).parts)]
    libraries = json.dumps([versions()[name] for name in ("numpy", "scipy", "numba")])
    text = libraries + "".join(file.read_text(encoding="utf-8") for file in files)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _is_users(kind: type) -> bool:
    return not kind.__module__.startswith("itercast.")


@cache
def _source_of(module: str) -> str | None:
    """A digest of its file. A notebook has none, so cells that use its classes are never reused."""
    file = getattr(sys.modules.get(module), "__file__", None)
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if file and Path(file).is_file() else None


def _scalar(value: Any) -> Any:
    if isinstance(value, list | dict):
        return f"listed ({hashlib.sha256(json.dumps(value).encode()).hexdigest()[:6]})"
    return "none" if value is None else int(value) if isinstance(value, bool) else value
