"""Carry out a saved plan on a file of rows."""

from pathlib import Path
from typing import Any

from itercast.data.cells import level_of
from itercast.data.encoding import CoefficientRow
from itercast.problems import DataProblem
from itercast.support.checks import Array
from itercast.tune.plan import read_plan, stored_settings
from itercast.tune.running import PlannedSetting


def planned_rows(plan: Path) -> Path | None:
    """Return the file that a plan was made on, if it is still there."""
    name = _stored_problem(plan).get("data")
    return Path(name) if name and Path(name).exists() else None


def coefficients_from(
    plan: Path, data: Path | None, seed: int, shuffle: bool, **options: str | None
) -> list[CoefficientRow]:
    """Run a saved plan on a file, and return a row for each coefficient. `options` say how to read the file."""
    stored = _stored_problem(plan)
    substitute = None
    if "prepared" not in stored and data and not planned_rows(plan):
        # A plan of format 2 whose file is gone has only these rows to take its columns and scales from.
        given = {name: value for name, value in options.items() if value is not None}
        substitute = DataProblem.from_settings(stored | given | {"data": data})
    setting = read_plan(plan, substitute)
    assert isinstance(setting, PlannedSetting)  # `stored_settings` has refused a plan from logs.
    assert isinstance(setting.problem, DataProblem)
    found = setting.problem.settings()
    if not substitute and any(found[name] != stored[name] for name in ("rows", "columns")):
        raise ValueError(f"{stored['data']} has changed, and this older plan takes its scales from there: plan again")
    coefficients = setting.run(*setting.problem.read_more(data, **options), rng=seed, shuffle=shuffle)
    return coefficient_table(setting.problem, coefficients)


def coefficient_table(problem: DataProblem, coefficients: Array | tuple[Array, ...]) -> list[CoefficientRow]:
    """Return a row for each of a run's coefficients, in the form that `read_fit` reads.

    A classifier, or a model with several outputs, has a block of rows for each output. They name the output and the
    loss. The one output of a logistic model is the log-odds of its class against the `reference` class.
    """
    targets = problem.targets
    if isinstance(coefficients, tuple) or (targets.outputs == 1 and not targets.is_classification):
        return problem.columns.table(coefficients)
    outputs = [*map(level_of, targets.classes)] or [*targets.names]
    shared: CoefficientRow = {"loss": targets.loss.name}
    if len(outputs) > targets.outputs:
        shared["reference"] = outputs.pop(0)
    by_output = coefficients.reshape(len(coefficients), -1).T
    return [
        row | {"output": output} | shared
        for output, vector in zip(outputs, by_output, strict=True)
        for row in problem.columns.table(vector)
    ]


def _stored_problem(plan: Path) -> dict[str, Any]:
    """Return the description of a saved plan's problem, as JSON held it, and refuse a plan that is not for rows."""
    stored = dict(stored_settings(plan)["problem"])
    if stored.pop("name", None) != DataProblem.name:
        raise ValueError(f"{plan} is not a plan for rows: make one with itercast tune DATA --save")
    return stored
