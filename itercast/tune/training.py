"""Carry out a saved plan on a file of rows."""

from pathlib import Path
from typing import Any

from itercast.problems import DataProblem
from itercast.tune.plan import read_plan, stored_settings


def planned_rows(plan: Path) -> Path | None:
    """The file that a plan was made on, if it is still there."""
    name = _stored_problem(plan).get("data")
    return Path(name) if name and Path(name).exists() else None


def coefficients_from(
    plan: Path, data: Path | None, seed: int, shuffle: bool, **options: str | None
) -> list[dict[str, Any]]:
    """Run a saved plan on a file, and return a row for each coefficient. `options` say how to read the file."""
    stored = _stored_problem(plan)
    substitute = None
    if "prepared" not in stored and data and not planned_rows(plan):
        # A plan of format 2 whose file is gone has only these rows to take its columns and scales from.
        given = {name: value for name, value in options.items() if value is not None}
        substitute = DataProblem.from_settings(stored | given | {"data": data})
    setting = read_plan(plan, substitute)
    assert isinstance(setting.problem, DataProblem)
    found = setting.problem.settings()
    if not substitute and any(found[name] != stored[name] for name in ("rows", "columns")):
        raise ValueError(f"{stored['data']} has changed, and this older plan takes its scales from there: plan again")
    coefficients = setting.run(*setting.problem.read_more(data, **options), rng=seed, shuffle=shuffle)
    return setting.problem.columns.table(coefficients)


def _stored_problem(plan: Path) -> dict[str, Any]:
    stored = dict(stored_settings(plan)["problem"])
    if stored.pop("name", None) != DataProblem.name:
        raise ValueError(f"{plan} is not a plan for rows: make one with itercast tune DATA --save")
    return stored
