"""A study file, and the cells that it stands for."""

import math
import tomllib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from itercast.model import Problem, ProxLinear, State, method_named
from itercast.model.checks import MAX_STEPS, number, one_of, whole
from itercast.simulate.designs import DESIGNS
from itercast.studies.cells import Cell
from itercast.tune.schedules import SCHEDULES, Ramp

MOST_CELLS = 100_000


def _axis(check: Callable[[Any], Any]) -> Any:
    """One value or a list of them, each passed through `check`."""

    def each(value: Any) -> list[Any]:
        if value == []:
            raise ValueError("the list is empty")
        return [check(item) for item in (value if isinstance(value, list) else [value])]

    return BeforeValidator(each)


def _named(what: str, options: Any) -> Callable[[Any], str]:
    return lambda value: one_of(what, str(value).lower(), options)


def _schedule(value: Any) -> Any:
    if isinstance(value, dict):
        given = {one_of("key", key, Ramp._fields): number(key, item, 0, 1e12) for key, item in value.items()}
        return {"first": number("first", given.get("first"), 1e-15, 1e12), "slope": 1.0, "after": 0.0} | given
    if isinstance(value, list):
        return ProxLinear(1, value).schedule(len(value)).tolist()
    return _named("schedule", SCHEDULES)(value)


def _starts(value: Any) -> list[Any]:
    rows = value if isinstance(value, list) and value and isinstance(value[0], list) else [value]
    if not all(isinstance(row, list) and len(row) == 4 for row in rows):
        raise ValueError(f"it takes [α, β, α̃, β̃] or a list of those, got {value}. For one number each, use overlap")
    return [State(*row).coordinates for row in rows]


_positive = partial(number, "it", low=1e-15, high=1e15)


class Study(BaseModel):
    """Every combination of the listed values is a cell. docs/studies.md describes the keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    title: str = "Study"
    seed: Annotated[int, Field(ge=0, strict=True)] = 0
    trials: Annotated[int, BeforeValidator(partial(whole, "it", low=32, high=10**6))] = 512
    engine: Annotated[str, AfterValidator(_named("engine", ["auto", "dense", "reduced"]))] = "auto"
    method: Annotated[list[str], _axis(lambda name: method_named(str(name)).name)] = ["prox_linear"]
    design: Annotated[list[str], _axis(_named("design", DESIGNS))] = ["gaussian"]
    d: Annotated[list[int], _axis(lambda d: Problem(d).d)]
    d_tilde: Annotated[list[int], _axis(lambda d: Problem(d).d)] = []
    sigma: Annotated[list[float], _axis(lambda sigma: Problem(3, sigma).sigma)] = [0.0]
    m: Annotated[list[int], _axis(partial(whole, "it", low=1))] = []
    m_over_d: Annotated[list[float], _axis(_positive)] = []
    lam: Annotated[list[float], _axis(_positive)] = []
    lam_m_over_d: Annotated[list[float], _axis(_positive)] = []
    schedule: Annotated[list[Any], _axis(_schedule)] = []
    overlap: Annotated[list[float], _axis(lambda overlap: State.from_overlap(overlap).alpha)] = []
    start: Annotated[list[Any], BeforeValidator(_starts)] = []
    steps: Annotated[list[int], _axis(partial(whole, "it", low=1, high=MAX_STEPS))] = []
    samples_over_d: Annotated[list[float], _axis(_positive)] = []

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: dict[str, Any]) -> dict[str, Any]:
        known = {one_of("key", key.lower().replace("-", "_"), cls.model_fields): value for key, value in given.items()}
        if len(known) < len(given):
            raise ValueError("a key is given twice, in different spellings")
        return known

    @model_validator(mode="after")
    def _complete(self) -> "Study":
        for first, second in (("m", "m_over_d"), ("steps", "samples_over_d")):
            if not getattr(self, first) + getattr(self, second):
                raise ValueError(f"give {first} or {second}")
        if (count := math.prod(map(len, self._axes()))) > MOST_CELLS:
            raise ValueError(f"the grid has {count:,} cells, over the limit of {MOST_CELLS:,}")
        return self

    def cells(self) -> list[Cell]:
        """In the grid's order, without repeats."""
        return list({cell.key: cell for cell in self._cells()}.values())

    def _axes(self) -> list[list[Any]]:
        def either(*names: str) -> list[tuple[str, Any]]:
            return [(name, value) for name in names for value in getattr(self, name)]

        starts = [State.from_overlap(x).coordinates for x in self.overlap or [0.9] * (not self.start)] + self.start
        lams = either("lam", "lam_m_over_d", "schedule") or [("schedule", "usual")]
        problems: list[list[Any]] = [self.method, self.design, self.d, [*self.d_tilde] or [None], self.sigma]
        return [*problems, starts, either("m", "m_over_d"), lams, either("steps", "samples_over_d")]

    def _cells(self) -> Iterator[Cell]:
        for values in product(*self._axes()):
            method, design, d, d_tilde, sigma, start, (m_key, m), (lam_key, lam), (steps_key, steps) = values
            kind = method_named(method)
            m = m if m_key == "m" else whole("m_over_d × d", max(1, round(m * d)), 1)
            lam = None if not kind.has_lam else lam * d / m if lam_key == "lam_m_over_d" else lam
            steps = steps if steps_key == "steps" else math.ceil(round(steps * d / (m * kind.batches), 6))
            steps = whole("the steps that samples_over_d makes", max(steps, 1), 1, MAX_STEPS)
            yield Cell(
                method, design, d, d_tilde or d, sigma, start, m, lam, steps, self.trials, self.engine, self.seed
            )


def read_study(path: str | PathLike[str]) -> Study:
    try:
        return Study.model_validate(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        faults = (
            ": ".join([*map(str, each["loc"][:1]), each["msg"].removeprefix("Value error, ")])
            for each in error.errors()
        )
        raise ValueError(f"{path}: {'; '.join(faults)}") from None
    except (ValueError, OSError) as error:
        raise ValueError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
