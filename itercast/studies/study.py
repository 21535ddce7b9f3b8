"""A study file, and the cells that it stands for."""

import math
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Annotated, Any
from uuid import uuid4

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from itercast.algorithms import method_named
from itercast.model import AbstractProblem, Method, Setting
from itercast.model.fields import described, field_names
from itercast.model.rates import Rates
from itercast.problems import kind_taking, problem_named
from itercast.problems.designs import DESIGNS
from itercast.simulate.runs import ENGINES
from itercast.studies.cells import Cell, Options
from itercast.support.checks import MAX_STEPS, number, one_of, whole
from itercast.tune.schedules import SCHEDULES, Ramp

MOST_CELLS = 100_000
_FILE_KEYS = "data", "spectrum", "spectrum_tilde"  # a name in one of these is read from beside the study's file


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
        return np.asarray(Rates.from_lam(value).lam).tolist()
    return _named("schedule", SCHEDULES)(value)


def _starts(value: Any) -> list[Any]:
    """A list of plain numbers is one start."""
    is_one = not isinstance(value, list) or all(isinstance(item, int | float) for item in value)
    return [value] if is_one else value


def _kind(base: type, named: Callable[[str], Any]) -> Callable[[Any], Any]:
    """A name, or from Python a class or an instance."""
    return lambda value: (
        value if isinstance(value, base) or (isinstance(value, type) and issubclass(value, base)) else named(str(value))
    )


_positive = partial(number, "it", low=1e-15, high=1e15)


class Study(BaseModel):
    """A grid of settings, in which every combination of the listed values is a cell.

    keys: as in a study's file, which docs/studies.md describes. Any setting of the problem or the method is one.

    >>> len(Study(d=[100, 400], sigma=0.1, m=[8, 32], steps=50).cells())
    4
    """

    model_config = ConfigDict(frozen=True, extra="allow")

    title: str = "Study"
    seed: Annotated[int, Field(ge=0, strict=True)] = 0
    trials: Annotated[int, BeforeValidator(partial(whole, "it", low=32, high=10**6))] = 512
    engine: Annotated[str, AfterValidator(_named("engine", ENGINES))] = "auto"
    problem: Annotated[list[Any], _axis(_kind(AbstractProblem, problem_named))] = []
    method: Annotated[list[Any], _axis(_kind(Method, method_named))] = [method_named("prox_linear")]
    design: Annotated[list[str], _axis(_named("design", DESIGNS))] = ["gaussian"]
    m: Annotated[list[int], _axis(partial(whole, "it", low=1))] = []
    m_over_d: Annotated[list[float], _axis(_positive)] = []
    lam: Annotated[list[float], _axis(_positive)] = []
    lam_m_over_d: Annotated[list[float], _axis(_positive)] = []
    schedule: Annotated[list[Any], _axis(_schedule)] = []
    overlap: Annotated[list[float], _axis(partial(number, "it", low=-1, high=1))] = []
    start: Annotated[list[Any], BeforeValidator(_starts)] = []
    steps: Annotated[list[int], _axis(partial(whole, "it", low=1, high=MAX_STEPS))] = []
    samples_over_d: Annotated[list[float], _axis(_positive)] = []

    @model_validator(mode="before")
    @classmethod
    def _plain_keys(cls, given: dict[str, Any]) -> dict[str, Any]:
        known = {key.lower().replace("-", "_"): value for key, value in given.items()}
        if len(known) < len(given):
            raise ValueError("a key is given twice, in different spellings")
        return known

    @model_validator(mode="after")
    def _complete(self) -> "Study":
        known = [
            *type(self).model_fields,
            *(key for each in (*self._problem_kinds, *self.method) for key in _keys(each)),
        ]
        for key, values in self._others.items():
            one_of("key", key, dict.fromkeys(known))
            if not values:
                raise ValueError(f"{key}: the list is empty")
        for first, second in (("m", "m_over_d"), ("steps", "samples_over_d")):
            if not getattr(self, first) + getattr(self, second):
                raise ValueError(f"give {first} or {second}")
        axes = self._problem_kinds, self.method, self.design, *self._others.values(), *self._axes()
        if (count := math.prod(map(len, axes))) > MOST_CELLS:
            raise ValueError(f"the grid has {count:,} cells, over the limit of {MOST_CELLS:,}")
        for problem, start, _ in product(self._problems, self._axes()[0], self._methods[:1]):
            _start_of(problem, start)
        return self

    def cells(self) -> list[Cell]:
        """In the grid's order, without repeats."""
        return list({cell.key: cell for cell in self._cells()}.values())

    def description(self) -> dict[str, Any]:
        """The keys that were given, in JSON's types."""
        given = {name: getattr(self, name) for name in type(self).model_fields if name in self.model_fields_set}
        for name in given.keys() & {"problem", "method"}:
            given[name] = [each.name if _is_class(each) else each.settings() for each in given[name]]
        others = {key: described(values) for key, values in self._others.items()}
        return given | others | ({"start": described(self.start)} if self.start else {})

    @property
    def _others(self) -> dict[str, list[Any]]:
        """The settings of the problem and of the method."""
        return {key: value if isinstance(value, list) else [value] for key, value in (self.model_extra or {}).items()}

    @property
    def _problem_kinds(self) -> list[Any]:
        return self.problem or [kind_taking(self._others)]

    @cached_property
    def _problems(self) -> list[AbstractProblem]:
        pairs = ((kind, values) for kind in self._problem_kinds for values in self._combinations(kind))
        return [kind.from_settings(values) if _is_class(kind) else replace(kind, **values) for kind, values in pairs]

    @cached_property
    def _methods(self) -> list[Method]:
        """With any m and λ."""
        pairs = ((kind, values) for kind in self.method for values in self._combinations(kind))
        return [kind.of(1, **values) if _is_class(kind) else replace(kind, **values) for kind, values in pairs]

    def _combinations(self, kind: Any) -> Iterator[dict[str, Any]]:
        keys = sorted(self._others.keys() & set(_keys(kind)), key=lambda key: (key == "sigma", _keys(kind).index(key)))
        return (dict(zip(keys, values, strict=True)) for values in product(*(self._others[key] for key in keys)))

    def _axes(self) -> list[list[tuple[str, Any]]]:
        def either(*names: str) -> list[tuple[str, Any]]:
            return [(name, value) for name in names for value in getattr(self, name)]

        starts = either("overlap", "start") or [("start", None)]
        schedules = either("lam", "lam_m_over_d", "schedule") or [("schedule", "usual")]
        return [starts, either("m", "m_over_d"), schedules, either("steps", "samples_over_d")]

    def _cells(self) -> Iterator[Cell]:
        options = Options(self.trials, self.engine, self.seed, occasion=uuid4().hex)
        for method, design, problem, *values in product(self._methods, self.design, self._problems, *self._axes()):
            start, (m_key, m), (schedule_key, schedule), (steps_key, steps) = values
            start = _start_of(problem, start)
            d = getattr(problem, "d", problem.dimension)
            if m_key == "m_over_d":
                m = whole("m_over_d × d", max(1, round(m * d)), 1)
            if schedule_key == "lam_m_over_d":
                schedule = schedule * d / m
            if steps_key == "samples_over_d":
                steps = max(math.ceil(round(steps * d / (m * method.batches), 6)), 1)
                steps = whole("the steps that samples_over_d makes", steps, 1, MAX_STEPS)
            base = Setting(problem.for_start(start), method.scheduled(1.0).resized(m), start, steps)
            yield Cell(base, schedule if method.has_schedule else None, design, options)


def _is_class(kind: Any) -> bool:
    return isinstance(kind, type)


def _keys(kind: Any) -> list[str]:
    is_problem_class = isinstance(kind, type) and issubclass(kind, AbstractProblem)
    return kind.keys() if is_problem_class else field_names(kind)


def _start_of(problem: AbstractProblem, given: tuple[str, Any]) -> Any:
    key, value = given
    try:
        return problem.checked_start(None if value is None else problem.start_from(value))
    except ValueError as error:
        hint = ". For one number each, use overlap" if isinstance(value, list) else ""
        raise ValueError(f"{key}: {error}{hint}") from None


def read_study(path: str | PathLike[str]) -> Study:
    """Read a study.

    path: its TOML file.

    Returns the `Study`.

    >>> _ = Path("study.toml").write_text("d = 100\\nm = [8, 32]\\nsteps = 50")
    >>> read_study("study.toml").m
    [8, 32]
    """
    try:
        given = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        files = {key: _beside(Path(path), value) for key, value in given.items() if key.lower() in _FILE_KEYS}
        return Study.model_validate(given | files)
    except ValidationError as error:
        faults = (
            ": ".join([*map(str, each["loc"][:1]), each["msg"].removeprefix("Value error, ")])
            for each in error.errors()
        )
        raise ValueError(f"{path}: {'; '.join(faults)}") from None
    except (ValueError, OSError) as error:
        raise ValueError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _beside(study: Path, value: Any) -> Any:
    if isinstance(value, list):
        return [_beside(study, item) for item in value]
    return str(study.parent / value) if isinstance(value, str) else value
