"""One cell of a study: its setting, the key that its result is stored under, and what it will cost."""

import hashlib
import json
import math
import sys
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

from itercast.compiled.lanes import WIDTH
from itercast.model import Method, Setting, checked_setting
from itercast.model.fields import described, outline_in_words
from itercast.predictions.theory import THEORIES
from itercast.results.curves import versions
from itercast.simulate.runs import seconds_per_trial
from itercast.simulate.sampler import SAMPLERS
from itercast.studies.rates import CellRate
from itercast.support.seeds import subseed
from itercast.tune import tune
from itercast.validate.lab import MOST_STEPS

Scalar: TypeAlias = int | float | str

_PART_SECONDS = 2.0  # A cell is split into parts of about this much work.
_LISTED_FIRST = "d", "d_tilde", "sigma"


class SharedOptions(NamedTuple):
    """What all the cells of a study share."""

    trials: int
    engine: str
    seed: int
    nonce: str  # This differs on each run, and stands in for the source of a class that has no file.


@dataclass(frozen=True)
class Cell:
    """One combination of a study's values."""

    base: Setting  # Its learning rate is a placeholder, and it has not been checked.
    rate: CellRate
    design: str
    options: SharedOptions
    ratios: dict[str, float]  # These are the keys, such as m_over_d, that some of the settings were derived from.

    @property
    def trials(self) -> int:
        return self.options.trials

    @property
    def steps(self) -> int:
        return self.base.steps

    @cached_property
    def key(self) -> str:
        """The name of the stored result. It covers the code as well as the settings, so nothing stale is reused."""
        problem, method, *_ = self.base
        servers = THEORIES.for_kinds(self.base) + SAMPLERS.for_kinds(self.base)
        classes = [
            base
            for kind in (type(problem), type(method), type(problem.loss_function), *servers)
            for base in kind.__mro__
        ]
        modules = dict.fromkeys(each.__module__ for each in classes if _is_users_own(each))
        code = [_digest_of_source(module) or self.options.nonce for module in modules]
        return hashlib.sha256(f"{self._identity(self.trials)}{numerics()}{code}".encode()).hexdigest()[:32]

    @property
    def seed(self) -> int:
        """The seed of the cell's trials. It does not depend on their number, so more trials add to the first ones."""
        return subseed(self.options.seed, self._identity(trials=0))

    def columns(self) -> dict[str, Scalar]:
        """Return the cell's settings as numbers and words, for a row of the study's table."""
        problem, method, start, steps = self.base
        values: dict[str, object] = {"method": method.name, "design": self.design, "problem": problem.name}
        values |= self._problem_settings() | self._method_settings()
        values = {name: value for name, value in values.items() if name not in ("name", "lam")}
        values |= {**self.rate.columns(), "steps": steps, **problem.start_columns(start), **self.ratios}
        return {name: _as_scalar(value) for name, value in values.items()}

    def __str__(self) -> str:
        problem, method, *_ = self.base
        return f"{method.name} at {problem}, m = {method.m:,}, schedule {self.rate}"

    def setting(self, tuned: bool = True) -> Setting:
        """Return the checked setting. Without `tuned`, the rule of thumb stands in for a schedule yet to be found."""
        problem, method, start, steps = self.base
        if self.rate.form == "tuned" and tuned:
            method = _tuned_method(_ByKey(self.key, self))
        elif self.rate.form in ("tuned", "usual", "none"):
            method = method.with_default_rate(problem)
        else:
            method = self.rate.given_to(method, steps)
        return checked_setting(problem, method, start, steps)

    def seconds(self) -> float:
        """Return a rough cost on one core, which is 0 for a cell that cannot run."""
        try:
            each = seconds_per_trial(self.setting(tuned=False), self.options.engine, self.design)
        except ValueError:
            return 0.0
        return 0.02 + self.trials * each + 1e-5 * min(self.steps, 10**5)

    def numbers(self) -> float:
        """Return roughly how many doubles are held in memory while the cell is judged."""
        return 15.0 * self.trials * min(self.steps + 1, MOST_STEPS) + 30 * self.steps

    def parts(self) -> list[range]:
        """Split the trials into ranges that workers can run apart. The split depends on the cell alone."""
        count = min(max(self.seconds() // _PART_SECONDS, 1), 1024)
        size = WIDTH * math.ceil(self.trials / WIDTH / count)
        return [range(first, min(first + size, self.trials)) for first in range(0, self.trials, size)]

    def _problem_settings(self) -> dict[str, object]:
        settings = self.base.problem.settings()
        return {name: settings[name] for name in _LISTED_FIRST if name in settings} | settings

    def _method_settings(self) -> dict[str, object]:
        return {name: value for name, value in self.base.method.settings().items() if name != "name"}

    def _identity(self, trials: int) -> str:
        """Return a text that holds all of the cell's settings. Its form is fixed, since seeds are derived from it."""
        start = described(self.base.start)
        values: dict[str, object] = {"method": self.base.method.name, "design": self.design}
        values |= self._problem_settings()
        values["start"] = tuple(start.values()) if isinstance(start, dict) else start
        values |= self._method_settings()
        values["learning_rate" if self.rate.form == "learning_rate" else "lam"] = (
            "usual" if self.rate.form == "usual" else self.rate.value
        )
        values |= {"steps": self.steps, "trials": trials, "engine": self.options.engine, "seed": self.options.seed}
        return f"Cell({', '.join(f'{name}={value!r}' for name, value in values.items())})"


@dataclass(frozen=True)
class _ByKey:
    """A cell that a cache can look up by its key."""

    key: str
    cell: Cell = field(compare=False)


@lru_cache(2)  # The parts of one cell share its plan.
def _tuned_method(keyed: _ByKey) -> Method:
    """Return the method with the schedule that `tune` finds. The cell's batch size may lie beyond a proven range."""
    cell = keyed.cell
    problem, method, start, steps = cell.base
    theory = THEORIES.find(cell.base)
    proven = method.m <= method.batch_range(problem)[1] or not (theory and theory.is_theorem)
    return tune(problem, start, m=method.m, steps=steps, schedule=cell.rate.value, method=method, proven=proven).method


@cache
def numerics() -> str:
    """Return a digest of all the code in itercast, and the versions of the libraries, that a cell's numbers rest on."""
    package = Path(__file__).parents[1]
    unused = {"cli", "reports", "fit", "eigen", "definitions"}
    files = [file for file in sorted(package.rglob("*.py")) if unused.isdisjoint(file.relative_to(package).parts)]
    libraries = json.dumps([versions()[name] for name in ("numpy", "scipy", "numba")])
    text = libraries + "".join(file.read_text(encoding="utf-8") for file in files)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _is_users_own(kind: type) -> bool:
    """Return whether a class comes from outside itercast and Python's own library."""
    return kind.__module__.partition(".")[0] not in {"itercast", *sys.stdlib_module_names}


@cache
def _digest_of_source(module: str) -> str | None:
    """Return a digest of a module's file. A notebook has none, so cells that use its classes are never reused."""
    file = getattr(sys.modules.get(module), "__file__", None)
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if file and Path(file).is_file() else None


def _as_scalar(value: object) -> Scalar:
    """Return a setting as one number or text. A long list is described, with a digest that tells it from others."""
    if isinstance(value, int | float | str):
        return int(value) if isinstance(value, bool) else value
    if value is None:
        return "none"
    text = json.dumps(value, ensure_ascii=False)
    if len(text) <= 60:
        return text
    return f"{outline_in_words(value) or 'listed'} (digest {hashlib.sha256(text.encode()).hexdigest()[:6]})"
