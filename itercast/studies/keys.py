"""The keys of a study, each checked on its own."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from itercast.algorithms.kinds import method_named
from itercast.model import AbstractProblem, Method
from itercast.model.problem import Start
from itercast.problems.designs import DESIGNS
from itercast.problems.kinds import problem_named
from itercast.simulate.runs import ENGINES
from itercast.studies.rates import CellRate
from itercast.support.checks import MAX_STEPS, checked_int, number, one_of

# The keys in each of these groups are different ways to give one setting, so their values add up to one axis.
STARTS = "overlap", "start"
BATCH_SIZES = "m", "m_over_d", "m_over_n"
RATES = "lam", "lam_m_over_d", "learning_rate", "schedule"
LENGTHS = "steps", "samples_over_d", "epochs"
DATA_SIZES = "n", "n_over_d"
# Each of these keys gives a setting relative to others.
RATIOS = {
    "n_over_d": "n", "m_over_d": "m", "m_over_n": "m", "lam_m_over_d": "lam", "samples_over_d": "steps",
    "epochs": "steps",
}  # fmt: skip
_WHOLE_STUDY = "title", "seed", "trials", "engine", "method"


def _listed(value: object) -> list[Any]:
    """Return the values of a key, which may be given as one value or as several."""
    values = value.tolist() if isinstance(value, np.ndarray) else list(value) if isinstance(value, range) else value
    if values == []:
        raise ValueError("the list is empty")
    return values if isinstance(values, list) else [values]


def _each(check: Callable[[Any], object]) -> BeforeValidator:
    """Return a validator that takes one value or a list, and passes each through `check`."""
    return BeforeValidator(lambda given: [check(value) for value in _listed(given)])


def _name_among(what: str, options: Collection[str]) -> Callable[[object], str]:
    return lambda value: one_of(what, str(value).lower(), options)


def _as_starts(value: object) -> list[Start]:
    """Return the values of the key `start`. A list of plain numbers is a single start."""
    is_several = isinstance(value, list) and not all(isinstance(item, int | float) for item in value)
    return _listed(value) if is_several else [value]


def _as_problem(value: object) -> object:
    """Check a value of the key `problem`: a name, or from Python a class or an instance."""
    is_problem = issubclass(value if isinstance(value, type) else type(value), AbstractProblem)
    return value if is_problem else problem_named(str(value))


def _as_method(value: object) -> object:
    """Check a value of the key `method`: a name, a table with a name and keys of its own, a class or an instance."""
    if isinstance(value, dict):
        table = _with_plain_keys(value)
        if "name" not in table or table.keys() & set(_WHOLE_STUDY):
            raise ValueError(f"a method's table needs a name, and cannot set {', '.join(_WHOLE_STUDY)}")
        return table | {"name": _as_method(table["name"])}
    is_method = issubclass(value if isinstance(value, type) else type(value), Method)
    return value if is_method else method_named(str(value))


def _passing(check: Callable[[Any], object]) -> Callable[[object], object]:
    """Return a function that lets a value through unchanged, once `check` has accepted it."""

    def validate(value: object) -> object:
        check(value)
        return value

    return validate


def _with_plain_keys(given: Mapping[str, Any]) -> dict[str, Any]:
    """Spell the keys in lower case and with underscores."""
    plain = {key.lower().replace("-", "_"): value for key, value in given.items()}
    if len(plain) < len(given):
        raise ValueError("a key is given twice, in different spellings")
    return plain


_Ratios = Annotated[list[float], _each(partial(number, "it", low=1e-15, high=1e15))]


class StudyKeys(BaseModel):
    """A study's keys. Those that are not declared here are settings of the problem or of the method."""

    model_config = ConfigDict(frozen=True, extra="allow")

    title: str = "Study"
    seed: Annotated[int, Field(ge=0, strict=True)] = 0
    trials: Annotated[int, BeforeValidator(partial(checked_int, "it", low=32, high=10**6))] = 512
    engine: Annotated[str, AfterValidator(_name_among("engine", ENGINES))] = "auto"
    problem: Annotated[list[Any], _each(_as_problem)] = []
    method: Annotated[list[Any], _each(_as_method)] = [method_named("prox_linear")]
    design: Annotated[list[str], _each(_name_among("design", DESIGNS))] = ["gaussian"]
    n_over_d: _Ratios = []
    m: Annotated[list[int], _each(partial(checked_int, "it", low=1))] = []
    m_over_d: _Ratios = []
    m_over_n: _Ratios = []
    lam: _Ratios = []
    lam_m_over_d: _Ratios = []
    learning_rate: Annotated[list[Any], _each(_passing(CellRate.from_learning_rate))] = []
    schedule: Annotated[list[Any], _each(_passing(CellRate.from_schedule))] = []
    overlap: Annotated[list[float], _each(partial(number, "it", low=-1, high=1))] = []
    start: Annotated[list[Any], BeforeValidator(_as_starts)] = []
    steps: Annotated[list[int], _each(partial(checked_int, "it", low=1, high=MAX_STEPS))] = []
    samples_over_d: _Ratios = []
    epochs: _Ratios = []

    @model_validator(mode="before")
    @classmethod
    def _normalise_keys(cls, given: dict[str, Any]) -> dict[str, Any]:
        return _with_plain_keys(given)

    def given(self) -> dict[str, Any]:
        """Return the keys that were given, with their checked values."""
        declared = {name: getattr(self, name) for name in type(self).model_fields if name in self.model_fields_set}
        return declared | (self.model_extra or {})
