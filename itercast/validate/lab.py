"""The trials behind a check, which are kept from one stage to the next."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from itercast.compiled.lanes import WIDTH
from itercast.model import SQ_ERROR, Quantity, Setting, checked_setting
from itercast.problems.designs import Design
from itercast.results.curves import array_name, labelled, spaced_steps, split_arrays
from itercast.simulate.runs import simulate
from itercast.simulate.sampler import SAMPLERS
from itercast.support.checks import Array
from itercast.support.parallel import one_blas_thread
from itercast.support.seeds import subseed

MOST_STEPS = 200  # A longer run is judged at this many of its steps.


def judged_steps(setting: Setting) -> Array:
    """Return the steps at which runs of this setting are compared with a theory."""
    return spaced_steps(setting.steps, MOST_STEPS)


def scalar_quantities(quantities: Iterable[Quantity], names: Iterable[Hashable]) -> tuple[Quantity, ...]:
    """Return those of the quantities that are among the names, with one for each named entry of an array."""
    held = [str(name) for name in names]
    return tuple(
        replace(quantity, name=name, label=quantity.label + name.removeprefix(quantity.name), dims=())
        for quantity in quantities
        for name in held
        if name == quantity.name or (array_name(name) == quantity.name and name.endswith("]"))
    )


@dataclass(frozen=True)
class Runs:
    """Trials as plain arrays. `runs["name"]` is one quantity over (trial, step)."""

    step: Array
    values: Array  # Its axes are the quantity, the trial and the step.
    diverged: Array
    quantities: tuple[Quantity, ...]  # The objective is last. An array has a quantity for each of its entries.

    @classmethod
    def of(cls, runs: xr.Dataset, quantities: tuple[Quantity, ...]) -> "Runs":
        """Take these quantities from what `simulate` returns."""
        runs = split_arrays(runs)
        quantities = scalar_quantities(quantities, runs)
        values = np.array([runs[each.name].values for each in quantities])
        return cls(runs["step"].values, values, runs["diverged"].values, quantities)

    @classmethod
    def joined(cls, parts: list["Runs"]) -> "Runs":
        """Return the trials of all the parts, in order."""
        values = np.concatenate([part.values for part in parts], axis=1)
        return replace(parts[0], values=values, diverged=np.concatenate([part.diverged for part in parts]))

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.quantities]

    @property
    def trials(self) -> int:
        return len(self.diverged)

    @property
    def objective(self) -> Array:
        """The values of the problem's objective, over (trial, step)."""
        return self[self.names[-1]]

    @property
    def sq_error(self) -> Array:
        """The squared errors, over (trial, step), for a problem that measures them."""
        return self[SQ_ERROR.name]

    def __getitem__(self, name: str) -> Array:
        return np.asarray(self.values[self.names.index(name)])

    def first(self, n: int) -> "Runs":
        """Return the first n trials."""
        return replace(self, values=self.values[:, :n], diverged=self.diverged[:n])

    def dataset(self) -> xr.Dataset:
        """Return the trials in the form that `simulate` gives them."""
        variables = labelled(dict(zip(self.names, self.values, strict=True)), ("trial", "step"), self.quantities)
        variables["diverged"] = "trial", self.diverged
        return xr.Dataset(variables, {"step": self.step}, {"objective": self.names[-1]})


@dataclass
class Lab:
    """Runs the trials of a claim, and keeps them so that a later stage adds only new ones.

    seed: fixes every trial.
    workers: the threads to use, by default one for each core.
    thorough: whether the user asked for the wider check.
    """

    seed: int
    workers: int | None = None
    thorough: bool = False
    engines: set[str] = field(default_factory=set)  # These are the engines that have run so far.
    _runs: dict[Hashable, Runs] = field(default_factory=dict)
    _samples: dict[str, Array] = field(default_factory=dict)

    def runs(
        self,
        setting: Setting,
        n: int,
        keep: ArrayLike | None = None,
        engine: str | None = None,
        design: Design | str = "gaussian",
    ) -> Runs:
        """Return the first n trials of a setting, recorded at the steps `keep`.

        By default they come from the reduced engine, if the setting has one.
        """
        setting = checked_setting(*setting)
        engine = engine or ("reduced" if SAMPLERS.find(setting) else "dense")
        step = judged_steps(setting) if keep is None else np.asarray(keep)
        key = setting.key, engine, design, step.tobytes()
        runs = self._runs.get(key)
        if runs is None or runs.trials < n:
            first = runs.trials - runs.trials % WIDTH if runs else 0
            seed = subseed(self.seed, repr(setting.problem), str(setting.method), repr(setting.start), engine)
            new = simulate(
                *setting,
                trials=n - first,
                first_trial=first,
                rng=seed,
                workers=self.workers,
                engine=engine,
                design=design,
                keep=step,
            )
            self.engines.add(new.attrs["engine"])
            added = Runs.of(new, setting.problem.quantities)
            runs = self._runs[key] = Runs.joined([runs.first(first), added]) if runs else added
        return runs.first(n)

    def samples(self, name: str, n: int, draw: Callable[[int, np.random.Generator], Array]) -> Array:
        """Return the first n results of any other experiment. `draw(count, rng)` gives that many new ones."""
        earlier = self._samples.get(name)
        count = 0 if earlier is None else len(earlier)
        if count < n:
            with one_blas_thread():
                new = draw(n - count, np.random.default_rng(subseed(self.seed, name, count)))
            self._samples[name] = new if earlier is None else np.concatenate([earlier, new])
        return self._samples[name][:n]
