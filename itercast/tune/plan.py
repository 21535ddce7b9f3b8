"""The answer to `tune`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from itercast.algorithms import method_named
from itercast.data.migrations import migrated
from itercast.data.places import format_of
from itercast.data.writing import replacing, write_csv
from itercast.model import AbstractProblem, Method, checked_setting
from itercast.predictions import predict
from itercast.predictions.theory import theory_of
from itercast.problems import DataProblem, problem_named
from itercast.results import Panel, Result
from itercast.support.checks import Array
from itercast.support.seeds import Rng
from itercast.tune.figures import plan_panels
from itercast.tune.running import PlannedSetting

_MOST_BAND_STEPS = 200_000


def _with_whole_setting(plan: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had one problem, and kept a long schedule only at its top level."""
    settings = plan["settings"]
    method = settings["method"] | {"m": plan["m"]} | ({} if plan["lam"] is None else {"lam": plan["lam"]})
    return plan | {"settings": settings | {"method": method, "steps": plan["steps"]}}


def _with_start_units(plan: dict[str, Any]) -> dict[str, Any]:
    """Mark a table's start as coefficients of the prepared columns, which it was in format 2.

    Format 2 did not store a table's columns and scales either, so they are still found from the file that it names.
    """
    settings = plan["settings"]
    if settings["problem"].get("name") != DataProblem.name or settings["start"] is None:
        return plan
    return plan | {"settings": settings | {"start": settings["start"] | {"units": "prepared"}}}


MIGRATIONS = {1: _with_whole_setting, 2: _with_start_units}
FORMAT = len(MIGRATIONS) + 1


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Plan(Result):
    """Settings to run with. It unpacks into the first four arguments of the other functions: `simulate(*plan)`."""

    problem: AbstractProblem
    method: Method
    start: Any
    steps: int
    samples: int
    seconds: float | None  # if a cost was given or measured
    sq_error: float  # where the median run is predicted to end, or on real rows the mean
    limit: float  # Cramér–Rao's, for these samples, or 0
    formula: str  # for a constant or simple schedule
    pilots: int  # the simulated runs that the plan rests on or was checked by
    runs: xr.Dataset | None  # the confirmation

    @property
    def setting(self) -> PlannedSetting:
        return PlannedSetting(self.problem, self.method, self.start, self.steps).promising(self.sq_error)

    def __iter__(self) -> Any:
        return iter(self.setting)

    @property
    def learning_rates(self) -> Array:
        """1/λ for each step. For least squares they are for the loss ½·MSE."""
        return self.setting.learning_rates

    @property
    def largest_safe_rate(self) -> float:
        """The constant learning rate beyond which the method blows up. It is infinite if there is none."""
        return self.method.largest_rate(self.problem)

    @cached_property
    def prediction(self) -> xr.Dataset:
        """The predicted curves, with a 90% band if the theory has one and the steps are 200,000 or fewer."""
        has_band = theory_of(self.setting).band_source and self.steps <= _MOST_BAND_STEPS
        return predict(*self, band=0.9 if has_band else None)

    @cached_property
    def panels(self) -> Sequence[Panel]:
        return [*plan_panels(self.setting, self.prediction, self.runs), *self.figures]

    def run(self, X: Any, y: Any, Z: Any = None, *, rng: Rng = None, shuffle: bool = False) -> Any:
        """Carry out a plan for a `DataProblem`, on its own rows or on others with the same columns.

        X, y, Z: as for `DataProblem`.
        rng: picks the rows.
        shuffle: go through them in shuffled epochs, and not with replacement.

        Returns the coefficients of the columns as they were given, with any intercept last: one array, or (μ, ν).
        A run that diverges is an error, and one that ends far above the promise is logged as a warning.
        """
        return self.setting.run(X, y, Z, rng=rng, shuffle=shuffle)

    def headline(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"method": self.method.title, "m": self.method.m, "steps": self.steps}
        facts |= {"samples": self.samples, "squared error": self.sq_error}
        if self.method.has_schedule:
            facts |= {"first rate": self.learning_rates[0], "last rate": self.learning_rates[-1]}
        return facts | ({"largest safe rate": self.largest_safe_rate} if self.largest_safe_rate < np.inf else {})

    def details(self) -> dict[str, Any]:
        names = "steps", "samples", "seconds", "sq_error", "limit", "formula", "pilots", "largest_safe_rate"
        whole = self.setting.description(whole=True)
        stored = {"format": FORMAT, "settings": {**self.settings, **whole}}
        return stored | {"m": self.method.m, "lam": whole["method"].get("lam")} | {x: getattr(self, x) for x in names}

    def to_json(self, path: str | PathLike[str]) -> None:
        """`read_plan` and the command line's --plan read this file."""
        format_of(Path(path), [".json"])
        with replacing(Path(path)) as draft:
            draft.write_text(json.dumps(self.to_dict()), encoding="utf-8")

    def to_csv(self, path: str | PathLike[str]) -> None:
        """A row for each step: its number from 0, m, λ, and the predicted squared error after it. Rows add the rate."""
        columns = {
            "step": np.arange(self.steps),
            "m": self.method.m,
            "lam": self.setting.schedule,
            "sq_error_after": predict(*self)["sq_error"].values[1:],
        }
        if isinstance(self.problem, DataProblem):
            columns["learning_rate"] = self.learning_rates
        write_csv(pd.DataFrame(columns), Path(path))


def read_plan(path: str | PathLike[str], problem: AbstractProblem | None = None) -> PlannedSetting:
    """Read a plan that `Plan.to_json` or `itercast tune --save` wrote.

    path: its file.
    problem: to use in place of the stored one. A plan for a table holds its columns, levels and scales, so it can
        `run` anywhere. It holds no rows, so to predict or simulate it needs its unchanged file, or this.

    Returns its `Setting`, which unpacks into the problem, the method, the start and the steps. It also has the plan's
    `learning_rates` and `run`.

    >>> from itercast import Problem
    >>> from itercast.tune import tune
    >>> tune(Problem(200, 0.1), m=32, steps=100).to_json("plan.json")
    >>> read_plan("plan.json").steps
    100
    """
    plan = _stored_plan(path)
    settings = plan["settings"]
    try:
        fields = dict(settings["problem"])
        problem = problem or problem_named(fields.pop("name", "sensing")).from_settings(fields)
        fields = dict(settings["method"])
        method = method_named(fields.pop("name")).of(**fields)
        start = problem.start_from(settings["start"])
        return PlannedSetting(*checked_setting(problem, method, start, settings["steps"])).promising(
            float(plan["sq_error"])
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a plan as itercast saves it ({error})") from None
    except ValueError as error:
        raise ValueError(f"{path} cannot be used: {error}") from None


def stored_settings(path: str | PathLike[str]) -> dict[str, Any]:
    """Return a saved plan's problem, method, start and steps, in JSON's types and today's format."""
    return dict(_stored_plan(path)["settings"])


def _stored_plan(path: str | PathLike[str]) -> dict[str, Any]:
    try:
        plan = json.loads(Path(path).read_bytes())
        plan = migrated(plan, plan["format"], MIGRATIONS, "it")
        return {**plan, "settings": dict(plan["settings"])}
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a plan as itercast saves it ({error})") from None
