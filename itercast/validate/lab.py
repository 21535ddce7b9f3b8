"""The trials behind a check, kept from one stage to the next."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from itercast.compiled.lanes import WIDTH
from itercast.model import Quantity, Setting, checked_setting
from itercast.results.curves import labelled, spaced_steps
from itercast.simulate import Design, simulate
from itercast.simulate.sampler import SAMPLERS
from itercast.support.checks import Array
from itercast.support.parallel import one_blas_thread
from itercast.support.seeds import subseed

MOST_STEPS = 200  # a longer trajectory is judged at this many of its steps


def judged_steps(setting: Setting) -> Array:
    return spaced_steps(setting.steps, MOST_STEPS)


@dataclass(frozen=True)
class Runs:
    """Trials as plain arrays. `runs["name"]` is a quantity over (trial, step)."""

    step: Array
    values: Array  # (quantity, trial, step)
    diverged: Array
    quantities: tuple[Quantity, ...]  # with the squared error last

    @classmethod
    def of(cls, runs: xr.Dataset, quantities: tuple[Quantity, ...]) -> "Runs":
        values = np.array([runs[each.name].values for each in quantities])
        return cls(runs["step"].values, values, runs["diverged"].values, quantities)

    @classmethod
    def joined(cls, parts: list["Runs"]) -> "Runs":
        values = np.concatenate([part.values for part in parts], axis=1)
        return replace(parts[0], values=values, diverged=np.concatenate([part.diverged for part in parts]))

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.quantities]

    @property
    def sq_error(self) -> Array:
        return self["sq_error"]

    def __getitem__(self, name: str) -> Array:
        return self.values[self.names.index(name)]  # type: ignore[no-any-return]

    def first(self, n: int) -> "Runs":
        return replace(self, values=self.values[:, :n], diverged=self.diverged[:n])

    def dataset(self) -> xr.Dataset:
        variables = labelled(dict(zip(self.names, self.values, strict=True)), ("trial", "step"), self.quantities)
        return xr.Dataset({**variables, "diverged": ("trial", self.diverged)}, {"step": self.step})


@dataclass
class Lab:
    """What a claim runs its trials in. `thorough` says whether the user asked for more."""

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
        engine: str | None = None,
        design: Design | str = "gaussian",
    ) -> Runs:
        """The first n trials of a setting, recorded at the steps `keep`. Only new trials are simulated.

        By default they come from the reduced engine, if the setting has one.
        """
        setting = checked_setting(*setting)
        engine = engine or ("reduced" if SAMPLERS.find(setting) else "dense")
        step = judged_steps(setting) if keep is None else np.asarray(keep)
        key = setting.key, engine, design, step.tobytes()
        runs: Runs | None = self._kept.get(key)
        have = len(runs.diverged) if runs else 0
        if runs is None or have < n:
            first = have - have % WIDTH
            options: dict[str, Any] = {"workers": self.workers, "engine": engine, "design": design, "keep": step}
            seed = subseed(self.seed, repr(setting.problem), str(setting.method), repr(setting.start), engine)
            new = simulate(*setting, trials=n - first, first_trial=first, rng=seed, **options)
            self.engines.add(new.attrs["engine"])
            added = Runs.of(new, setting.problem.quantities)
            runs = self._kept[key] = Runs.joined([runs.first(first), added]) if runs else added
        return runs.first(n)

    def samples(self, name: str, n: int, draw: Callable[[int, np.random.Generator], Array]) -> Array:
        """The first n rows of any other experiment. `draw(count, rng)` gives that many new ones."""
        old: Array | None = self._kept.get(name)
        have = 0 if old is None else len(old)
        if have < n:
            with one_blas_thread():
                new = draw(n - have, np.random.default_rng(subseed(self.seed, name, have)))
            self._kept[name] = new if old is None else np.concatenate([old, new])
        return self._kept[name][:n]  # type: ignore[no-any-return]
