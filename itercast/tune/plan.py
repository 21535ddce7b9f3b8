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

from itercast.data.places import format_of
from itercast.data.writing import replacing, write_csv
from itercast.model import Method, Problem, State, method_named
from itercast.model.results import Panel, Result
from itercast.predictions import predict
from itercast.tune.figures import plan_panels

FORMAT = 1


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Plan(Result):
    """Settings to run with. It unpacks into the first four arguments of the other functions: `simulate(*plan)`."""

    problem: Problem
    method: Method
    start: State
    steps: int
    samples: int
    seconds: float | None  # if a cost was given or measured
    sq_error: float  # where the median run is predicted to end
    limit: float  # Cramér–Rao's, for these samples
    formula: str  # for a constant or simple schedule
    pilots: int  # the simulated runs that the plan rests on, or 0 if the recursion can be trusted without
    runs: xr.Dataset | None  # the confirmation

    def __iter__(self) -> Any:
        return iter((self.problem, self.method, self.start, self.steps))

    @cached_property
    def prediction(self) -> xr.Dataset:
        """The predicted curves, with a 90% band for plans of up to 200,000 steps."""
        return predict(*self, band=0.9 if self.steps <= 200_000 else None)

    @cached_property
    def panels(self) -> Sequence[Panel]:
        return [*plan_panels(self.problem, self.method, self.start, self.prediction, self.runs), *self.figures]

    def details(self) -> dict[str, Any]:
        names = "steps", "samples", "seconds", "sq_error", "limit", "formula", "pilots"
        lam = getattr(self.method, "lam", None)
        return {"format": FORMAT, "m": self.method.m, "lam": lam} | {name: getattr(self, name) for name in names}

    def to_json(self, path: str | PathLike[str]) -> None:
        """`read_plan` and the command line's --plan read this file."""
        format_of(Path(path), [".json"])
        with replacing(Path(path)) as draft:
            draft.write_text(json.dumps(self.to_dict()), encoding="utf-8")

    def to_csv(self, path: str | PathLike[str]) -> None:
        """A row for each step: its number from 0, m, λ, and the predicted squared error after it."""
        after = predict(*self)["sq_error"].values[1:]
        columns = {
            "step": np.arange(self.steps),
            "m": self.method.m,
            "lam": self.method.schedule(self.steps),
            "sq_error_after": after,
        }
        write_csv(pd.DataFrame(columns), Path(path))


def read_plan(path: str | PathLike[str]) -> tuple[Problem, Method, State, int]:
    """The problem, method, start and steps of a saved plan: `simulate(*read_plan(path))`."""
    try:
        plan = json.loads(Path(path).read_bytes())
        if plan["format"] != FORMAT:
            raise ValueError(f"its format is {plan['format']}, so it needs a newer itercast")
        settings = plan["settings"]
        method = method_named(settings["method"]["name"]).of(plan["m"], plan["lam"])
        return Problem(**settings["problem"]), method, State(**settings["start"]), plan["steps"]
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a plan as itercast saves it ({error})") from None
