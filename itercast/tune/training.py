"""Carry out a saved plan on a file of rows."""

from pathlib import Path
from typing import Any

from itercast.problems import DataProblem
from itercast.tune.plan import read_plan, stored_settings


def planned_rows(plan: Path) -> Path | None:
    """The file that a plan was made on, if it is still there."""
    name = _stored_problem(plan).get("data")
    return Path(name) if name and Path(name).exists() else None


def coefficients_from(plan: Path, data: Path | None, seed: int, shuffle: bool) -> list[dict[str, Any]]:
    """A row for each coefficient. Columns are prepared as the planned rows were, or else as these are."""
    stored = _stored_problem(plan)
    given = DataProblem.from_settings(stored | {"data": data}) if data else None
    setting = read_plan(plan, None if planned_rows(plan) else given)
    assert isinstance(setting.problem, DataProblem)
    rows = given or setting.problem
    found = setting.run(rows.X, rows.y, rows.Z, rng=seed, shuffle=shuffle)
    sides = zip(setting.problem.table.preparations, [found] if rows.is_linear else found, strict=True)
    return [
        {"side": side.columns.side, "column": label, "coefficient": float(value)}
        for side, values in sides
        for label, value in zip(side.labels, values, strict=True)
    ]


def _stored_problem(plan: Path) -> dict[str, Any]:
    stored = dict(stored_settings(plan)["problem"])
    if stored.pop("name", None) != DataProblem.name:
        raise ValueError(f"{plan} is not a plan for rows: make one with itercast tune DATA --save")
    return stored
