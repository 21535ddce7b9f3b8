"""The plan that `tune` returns, and the file that stores it."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from itercast.algorithms.kinds import method_named
from itercast.data.migrations import migrated
from itercast.data.places import format_of
from itercast.data.writing import replacing, write_csv
from itercast.model import AbstractProblem, Method, checked_setting
from itercast.model.problem import Start
from itercast.problems.kinds import problem_named
from itercast.results import Panel, Result
from itercast.support.seeds import Rng
from itercast.tune.curves import expected_curves
from itercast.tune.figures import plan_panels
from itercast.tune.fitted import PlannedRates
from itercast.tune.forecast import Evidence
from itercast.tune.handover import TorchExport
from itercast.tune.running import PlannedSetting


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
    if settings["problem"].get("name") != "data" or settings["start"] is None:
        return plan
    return plan | {"settings": settings | {"start": settings["start"] | {"units": "prepared"}}}


MIGRATIONS = {1: _with_whole_setting, 2: _with_start_units}
FORMAT = len(MIGRATIONS) + 1


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Plan(Result, TorchExport):
    """Settings to run with. A plan unpacks into the first four arguments of other functions, as in `simulate(*plan)`.

    problem, method, start, steps: the setting. The method holds the batch size, the schedule and any other choices.
    samples: how many a run uses.
    seconds: how long a run takes, if a cost was given or measured.
    objective: the name of the quantity that was tuned.
    expected: its value at the end of a run.
    statistic: whether that is the "mean" over runs, as on a finite data set, or the "median" run's.
    evidence: where that value comes from, which is "theory", "runs" or "logs".
    sq_error: the same statistic of the squared error, or NaN if the problem has none.
    limit: the Cramér–Rao limit for so many samples, or 0 if none is known.
    formula: a constant or simple schedule as text.
    pilots: the number of fresh simulated runs that the plan rests on or was checked by.
    runs: those that `confirm` asked for.
    """

    problem: AbstractProblem
    method: Method
    start: Start
    steps: int
    samples: int
    seconds: float | None = None
    objective: str
    expected: float
    statistic: Literal["mean", "median"]
    evidence: Evidence
    sq_error: float = math.nan
    limit: float = 0.0
    formula: str = ""
    pilots: int = 0
    runs: xr.Dataset | None = None

    @property
    def setting(self) -> PlannedSetting:
        """The problem, the method, the start and the steps."""
        return PlannedSetting(self.problem, self.method, self.start, self.steps).promising(self.sq_error)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.setting)

    @property
    def largest_safe_rate(self) -> float:
        """The constant learning rate beyond which the method blows up. It is infinite if there is none."""
        return self.method.largest_rate(self.problem)

    @cached_property
    def prediction(self) -> xr.Dataset:
        """The expected curves with a 90% band, from the theory if there is one and otherwise from runs."""
        return expected_curves(self.setting, self.objective, self.statistic)

    @cached_property
    def panels(self) -> Sequence[Panel]:
        return [*plan_panels(self.setting, self.objective, self.prediction, self.runs), *self.figures]

    def run(
        self, X: Any, y: Any, Z: Any = None, *, weights: ArrayLike | None = None, rng: Rng = None, shuffle: bool = False
    ) -> Any:
        """Carry out a plan for a `DataProblem`, on its own rows or on others with the same columns.

        X, y, Z, weights: as for `DataProblem`. The run takes the plan's number of steps, and holds no rows out.
        rng: picks the rows.
        shuffle: go through them in shuffled epochs, and not with replacement.

        Returns the coefficients of the columns as they were given, with any intercept last: one array, or (μ, ν).
        With several outputs or the softmax loss, the array has a column for each.
        A run that diverges is an error, and one that ends far above the promise is logged as a warning.
        """
        return self.setting.run(X, y, Z, weights=weights, rng=rng, shuffle=shuffle)

    def headline(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"method": self.method.title, "m": self.method.m, "steps": self.steps}
        facts |= {"samples": self.samples, self._label: self.expected}
        if self.method.has_schedule:
            facts |= {"first rate": self.learning_rates[0], "last rate": self.learning_rates[-1]}
        return facts | ({"largest safe rate": self.largest_safe_rate} if self.largest_safe_rate < np.inf else {})

    @property
    def _label(self) -> str:
        return next(each.label for each in self.problem.quantities if each.name == self.objective)

    def details(self) -> dict[str, Any]:
        names = ["steps", "samples", "seconds", "objective", "expected", "statistic", "evidence", "sq_error", "limit"]
        names += ["formula", "pilots", "largest_safe_rate"]
        whole = self.setting.description(whole=True)
        stored = {"format": FORMAT, "settings": {**self.settings, **whole}}
        return stored | {"m": self.method.m, "lam": whole["method"].get("lam")} | {x: getattr(self, x) for x in names}

    def to_json(self, path: str | PathLike[str]) -> None:
        """Save the plan as JSON, which `read_plan` and the command line's --plan read."""
        format_of(Path(path), [".json"])
        with replacing(Path(path)) as draft:
            draft.write_text(json.dumps(self.to_dict()), encoding="utf-8")

    def to_csv(self, path: str | PathLike[str]) -> None:
        """Save a row for each step: its number from 0, m, λ, the expected objective after it and the learning rate."""
        curve = expected_curves(self.setting, self.objective, self.statistic, has_band=False)[self.objective]
        columns = {
            "step": np.arange(self.steps),
            "m": self.method.m,
            "lam": self.setting.schedule,
            f"{self.objective}_after": np.interp(np.arange(1, self.steps + 1), curve["step"], curve),
        }
        if self.method.has_schedule:
            columns["learning_rate"] = self.learning_rates
        write_csv(pd.DataFrame(columns), Path(path))


def read_plan(path: str | PathLike[str], problem: AbstractProblem | None = None) -> PlannedSetting | PlannedRates:
    """Read a plan that `Plan.to_json` or `itercast tune --save` wrote.

    path: its file.
    problem: to use in place of the stored one. A plan for a table holds its columns, levels and scales, so it can
        `run` anywhere. It holds no rows, so to predict or simulate it needs its unchanged file, or this.

    Returns its `Setting`, which unpacks into the problem, the method, the start and the steps. It also has the plan's
    `learning_rates` and `run`. A plan from logs has only `steps`, `learning_rates` and `scheduler`.

    >>> from itercast import Problem
    >>> from itercast.tune import tune
    >>> tune(Problem(200, 0.1), m=32, steps=100).to_json("plan.json")
    >>> read_plan("plan.json").steps
    100
    """
    plan = _stored_plan(path)
    settings = plan["settings"]
    try:
        if plan.get("evidence") == "logs":
            return PlannedRates.from_description(**plan["rates"])
        fields = dict(settings["problem"])
        problem = problem or problem_named(fields.pop("name", "sensing")).from_settings(fields)
        fields = dict(settings["method"])
        method = method_named(fields.pop("name")).of(**fields)
        start = problem.start_from(settings["start"])
        setting = PlannedSetting(*checked_setting(problem, method, start, settings["steps"]))
        return setting.promising(math.inf if plan["sq_error"] is None else float(plan["sq_error"]))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a plan as itercast saves it ({error})") from None
    except ValueError as error:
        raise ValueError(f"{path} cannot be used: {error}") from None


def stored_settings(path: str | PathLike[str]) -> dict[str, Any]:
    """Return a saved plan's problem, method, start and steps, in JSON's types and today's format."""
    plan = _stored_plan(path)
    if plan.get("evidence") == "logs":
        raise ValueError(f"{path} is a plan from training logs, so it holds learning rates but no problem to run")
    return dict(plan["settings"])


def _stored_plan(path: str | PathLike[str]) -> dict[str, Any]:
    try:
        plan = json.loads(Path(path).read_bytes())
        plan = migrated(plan, plan["format"], MIGRATIONS, "it")
        return {**plan, "settings": dict(plan["settings"])}
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a plan as itercast saves it ({error})") from None
