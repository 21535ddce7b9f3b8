"""The trials behind a check, kept from one stage to the next."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from itercast.model import Method, Problem, State
from itercast.model.checks import Array
from itercast.model.curves import QUANTITIES, spaced_steps
from itercast.model.parallel import one_blas_thread
from itercast.model.seeds import subseed
from itercast.simulate import Design, simulate

MOST_STEPS = 200  # a longer trajectory is judged at this many of its steps


@dataclass(frozen=True)
class Setting:
    """What `predict` and `simulate` take first. Unpack it with a star."""

    problem: Problem
    method: Method
    start: State
    steps: int

    def __iter__(self) -> Any:
        return iter((self.problem, self.method, self.start, self.steps))

    def __str__(self) -> str:
        return f"{self.problem}, {self.method}, {self.start}, {self.steps:,} step{'s' * (self.steps != 1)}"

    @property
    def kept(self) -> Array:
        return spaced_steps(self.steps, MOST_STEPS)


@dataclass(frozen=True)
class Runs:
    step: Array
    values: Array  # (quantity, trial, step), with the quantities of QUANTITIES
    diverged: Array
    names: tuple[str, ...] = QUANTITIES  # those that were recorded. The others are NaN

    @classmethod
    def of(cls, runs: xr.Dataset) -> "Runs":
        return cls(runs["step"].values, np.array([runs[name].values for name in QUANTITIES]), runs["diverged"].values)

    @classmethod
    def joined(cls, parts: list["Runs"]) -> "Runs":
        values = np.concatenate([part.values for part in parts], axis=1)
        return cls(parts[0].step, values, np.concatenate([part.diverged for part in parts]))

    @property
    def sq_error(self) -> Array:
        return self.values[-1]  # type: ignore[no-any-return]

    def dataset(self) -> xr.Dataset:
        variables = {name: (("trial", "step"), values) for name, values in zip(QUANTITIES, self.values, strict=True)}
        return xr.Dataset({**variables, "diverged": ("trial", self.diverged)}, {"step": self.step})


@dataclass
class Lab:
    seed: int
    workers: int | None = None
    thorough: bool = False
    engines: set[str] = field(default_factory=set)  # those that have run
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    def runs(
        self,
        setting: Setting,
        n: int,
        keep: Array | None = None,
        engine: str = "reduced",
        design: Design | str = "gaussian",
    ) -> Runs:
        """The first n trials of a setting, recorded at the steps `keep`. Only new trials are simulated."""
        step = setting.kept if keep is None else keep
        key = setting, engine, design, step.tobytes()
        old = self._kept.get(key) or Runs(step, np.empty((5, 0, len(step))), np.empty(0, dtype=bool))
        if len(old.diverged) < n:
            options: dict[str, Any] = {"workers": self.workers, "engine": engine, "design": design, "keep": step}
            seed = subseed(self.seed, repr(setting.problem), str(setting.method), repr(setting.start), engine)
            have, (problem, method, start, steps) = len(old.diverged), setting
            new = simulate(problem, method, start, steps, trials=n - have, first_trial=have, rng=seed, **options)
            self.engines.add(new.attrs["engine"])
            self._kept[key] = old = Runs.joined([old, Runs.of(new)])
        return Runs(step, old.values[:, :n], old.diverged[:n])

    def samples(self, name: str, n: int, draw: Callable[[int, np.random.Generator], Array]) -> Array:
        """The first n rows of any other experiment. `draw(count, rng)` gives that many new ones."""
        old: Array | None = self._kept.get(name)
        have = 0 if old is None else len(old)
        if have < n:
            with one_blas_thread():
                new = draw(n - have, np.random.default_rng(subseed(self.seed, name, have)))
            self._kept[name] = new if old is None else np.concatenate([old, new])
        return self._kept[name][:n]  # type: ignore[no-any-return]
