"""Test a setting's theory in the limit of large d, by running the same setting at several sizes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from itercast.model import Quantity, Setting
from itercast.model.fields import field_names
from itercast.problems.designs import Design
from itercast.results.curves import array_name
from itercast.simulate.runs import seconds_per_trial, simulate
from itercast.support.checks import Array
from itercast.support.pools import ThisProcess
from itercast.validate.axes import Axis
from itercast.validate.decision import decide
from itercast.validate.experiment import Experiment
from itercast.validate.journal import Journal
from itercast.validate.lab import Lab, Runs, judged_steps, scalar_quantities
from itercast.validate.prediction import Prediction, predicted
from itercast.validate.theory import MOST_TRIALS, Stages, checked_sizes, hypothesis_of
from itercast.validate.user_trials import TrialRunner, checked_curve
from itercast.validate.verdict import Verdict

Sizes: TypeAlias = Sequence[int] | Mapping[int, Mapping[str, object]]

_GROW_WITH_D = "d_tilde", "n"  # These settings of a problem keep their ratio to d.
_BUDGET_SECONDS = 60
_BATCH = 1024


def settings_at(sizes: Sizes, setting: Setting) -> dict[int, Setting]:
    """Return the setting at each size, in increasing order. A mapping gives each size's other changes itself."""
    if "d" not in field_names(setting.problem):
        raise ValueError(f"sizes needs a problem with a setting d, and {setting.problem.title} has none")
    if isinstance(sizes, Mapping):
        return {d: _changed(setting, {"d": d, **sizes[d]}) for d in checked_sizes(sizes)}
    return {d: _changed(setting, _scaled_settings(setting, d)) for d in checked_sizes(np.ravel(sizes))}


def _scaled_settings(setting: Setting, d: int) -> dict[str, object]:
    """Return the changes that carry a setting to size d, with the same number of samples for each dimension.

    The batch size keeps its ratio to d. A batch of one sample stays so, and takes more steps at a lower learning rate.
    """
    problem, method, _, steps = setting
    factor = d / getattr(problem, "d", problem.dimension)
    changes: dict[str, object] = {"d": d}
    for name in _GROW_WITH_D:
        if name in field_names(problem) and getattr(problem, name):
            changes[name] = max(round(getattr(problem, name) * factor), 1)
    if method.m > 1 or not method.has_schedule:
        return changes | {"m": max(round(method.m * factor), 1)}
    new_steps = max(round(steps * factor), 1)
    lam = setting.schedule[np.arange(new_steps) * steps // new_steps] * factor
    return changes | {"steps": new_steps, "learning_rate": 1 / (lam if np.ptp(lam) else lam[0])}


def _changed(setting: Setting, changes: Mapping[str, object]) -> Setting:
    """Return the setting with these values of its problem, its method or its `steps`."""
    others = dict(changes)
    return setting._replace(steps=others.pop("steps", setting.steps)).varied(others)  # type: ignore[arg-type]


@dataclass
class SizeComparison:
    """The same setting at several sizes, compared at the same shares of its run."""

    settings: dict[int, Setting]
    lab: Lab
    engine: str
    design: Design | str

    def __post_init__(self) -> None:
        shortest = min(self.settings.values(), key=lambda setting: setting.steps)
        self.axis = Axis("step", judged_steps(shortest), judged_steps(shortest))
        self.steps = {
            d: np.round(self.axis.steps * (setting.steps / shortest.steps)).astype(int)
            for d, setting in self.settings.items()
        }
        self.predictions = {d: predicted(setting, self.steps[d]) for d, setting in self.settings.items()}
        self.largest = max(self.settings)
        curves = self.predictions[self.largest].curves
        if any(str(name).endswith("_geometric") for name in curves):
            raise ValueError("sizes needs a theory of the mean, and from this start the theory is of the median run")
        *others, objective = scalar_quantities(shortest.problem.quantities, curves)
        self.quantities = objective, *others

    def verdict(self, margin: float, exponent: float | None, max_trials: int | None, error_rate: float) -> Verdict:
        """Return the verdict on whether the runs' means tend to the theory as d grows."""
        sizes = list(self.settings)
        curves = [checked_curve(self._curves(self.predictions[d]), f"the theory at d = {d}") for d in sizes]
        hypothesis = hypothesis_of(sizes, curves, self.axis, [each.name for each in self.quantities], margin, exponent)
        positions = dict.fromkeys(sizes, self.axis.points)
        runner = TrialRunner(self._trials, self.lab.seed, True, positions, self.axis.points, len(self.quantities))
        experiment = Experiment(runner, sizes, _BATCH, ThisProcess(), Journal(None), math.inf)
        seconds = {d: seconds_per_trial(setting, self.engine, self.design) for d, setting in self.settings.items()}
        affordable = int(np.clip(_BUDGET_SECONDS / sum(seconds.values()), 64, MOST_TRIALS))
        stages = Stages(experiment, hypothesis, seconds.__getitem__, max_trials or affordable)
        verdict = decide("The theory against the runs, as d → ∞", stages.look, stages.levels, error_rate, self.lab.seed)
        return replace(verdict, notes=[*self._notes(), *verdict.notes])

    def _curves(self, prediction: Prediction) -> Array:
        """Return the predicted quantities over (step, quantity)."""
        return np.stack([_as_judged(each, prediction.curves[each.name].values) for each in self.quantities], axis=-1)

    def _trials(self, d: int, rng: np.random.Generator, count: int) -> Array:
        """Simulate so many trials at size d, and return them over (trial, step, quantity)."""
        setting = self.settings[d]
        data = simulate(
            *setting,
            trials=count,
            rng=rng,
            workers=self.lab.workers,
            engine=self.engine,
            design=self.design,
            keep=self.steps[d],
        )
        self.lab.engines.add(data.attrs["engine"])
        runs = Runs.of(data, setting.problem.quantities)
        values = np.stack([_as_judged(each, runs[each.name]) for each in self.quantities], axis=-1)
        return np.where(np.isnan(values), np.inf, values)  # A run's other quantities are NaN once it has overflowed.

    def _notes(self) -> list[str]:
        notes = [f"Settings: {'; '.join(map(str, self.settings.values()))}."]
        if len({setting.steps for setting in self.settings.values()}) > 1:
            notes.append("Steps are counted as in the shortest run, and the others are judged at the same shares.")
        judged = {array_name(each.name) for each in self.quantities}
        problem = self.settings[self.largest].problem
        if left_out := [each.name for each in problem.quantities if each.name not in judged]:
            notes.append(f"Not judged, since the theory does not give them: {', '.join(left_out)}.")
        return notes


@np.errstate(over="ignore")
def _as_judged(quantity: Quantity, values: Array) -> Array:
    """Square the values of a quantity whose scale is "square", and keep their sign."""
    return values * np.abs(values) if quantity.scale == "square" else values
