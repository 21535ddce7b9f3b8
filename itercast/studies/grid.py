"""Expand the keys of a study into its cells."""

import math
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from itercast.model import AbstractProblem, Method, Setting, SteppedMethod
from itercast.model.fields import field_names, setting_fields
from itercast.model.problem import Start
from itercast.problems.kinds import kind_taking
from itercast.studies.cells import Cell, SharedOptions
from itercast.studies.keys import BATCH_SIZES, LENGTHS, RATES, RATIOS, STARTS, StudyKeys
from itercast.studies.rates import CellRate
from itercast.support.checks import MAX_STEPS, checked_int

Kind: TypeAlias = type[AbstractProblem] | AbstractProblem | type[Method] | Method


class _Choice(NamedTuple):
    """One value on an axis, with the key that gave it."""

    key: str
    value: Any


class MethodGrid:
    """The cells of one of a study's methods."""

    def __init__(self, keys: StudyKeys, method: type[Method] | Method) -> None:
        self.keys = keys
        self.method = method
        self.other_keys = keys.model_extra or {}  # These are settings of the problem or of a method.
        problem_keys = [*self.other_keys, *(["n"] if keys.n_over_d else [])]
        self.problem_kinds = keys.problem or [kind_taking(problem_keys)]

    def known_keys(self) -> list[str]:
        """Return the settings that the method or one of the problems takes."""
        return [key for kind in (*self.problem_kinds, self.method) for key in _keys_of(kind)]

    def count(self) -> int:
        """Return the number of cells, without building any."""
        problems = sum(math.prod(map(len, self._own_axes(kind))) for kind in self.problem_kinds)
        axes = [*self._own_axes(self.method), *self._run_axes()]
        return problems * len(self.keys.design) * math.prod(map(len, axes))

    def check(self) -> None:
        """Raise ValueError if a method, a problem or a start cannot be built."""
        for (problem, _), start, _ in product(self.problems, self._run_axes()[0], self.methods[:1]):
            _checked_start(problem, start)

    @cached_property
    def problems(self) -> list[tuple[AbstractProblem, dict[str, Any]]]:
        """Each problem, with the values of the keys that it was built from."""
        return [(_problem(kind, values), values) for kind in self.problem_kinds for values in self._combinations(kind)]

    @cached_property
    def methods(self) -> list[Method]:
        """The method with each combination of its own settings. Its batch size and learning rate are placeholders."""
        kind = self.method
        combinations = self._combinations(kind)
        built = [kind.of(1, **each) if isinstance(kind, type) else kind.with_settings(**each) for each in combinations]
        return [method.scheduled(1.0) for method in built]

    def cells(self, options: SharedOptions) -> Iterator[Cell]:
        """Yield a cell for every combination of values."""
        combinations = product(self.methods, self.keys.design, self.problems, *self._run_axes())
        for method, design, (problem, problem_keys), start_choice, batch_size, rate, length in combinations:
            start = _checked_start(problem, start_choice)
            method = method.resized(_batch_size(problem, batch_size))
            steps = _steps(problem, method, length)
            base = Setting(problem.for_start(start), method, start, steps)
            ratios = {key: value for key, value in (*problem_keys.items(), batch_size, rate, length) if key in RATIOS}
            yield Cell(base, _rate(problem, method, rate).for_steps(steps), design, options, ratios)

    def _combinations(self, kind: Kind) -> Iterator[dict[str, Any]]:
        return (dict(choices) for choices in product(*self._own_axes(kind)))

    def _own_axes(self, kind: Kind) -> list[list[_Choice]]:
        """Return an axis for each given setting of this problem or method, in the order of its fields, with σ last."""
        defaults = {each.name: each.default for each in setting_fields(kind)}
        axes = []
        for key in sorted(_keys_of(kind), key=lambda key: key == "sigma"):
            given = _values_of(key, self.other_keys[key], defaults.get(key, "")) if key in self.other_keys else []
            axis = [_Choice(key, value) for value in given] + (self._choices(["n_over_d"]) if key == "n" else [])
            axes += [axis] if axis else []
        if self.keys.n_over_d and kind in self.problem_kinds and "n" not in _keys_of(kind):
            raise ValueError(f"n_over_d needs a problem with a setting n, and {kind.title} has none")
        return axes

    def _run_axes(self) -> list[list[_Choice]]:
        """Return the starts, batch sizes, rates and lengths. A method that is an instance supplies what is missing."""
        method = self.method
        batch_sizes, rates, lengths = map(self._choices, (BATCH_SIZES, RATES, LENGTHS))
        if isinstance(method, Method):
            batch_sizes = batch_sizes or [_Choice("m", method.m)]
        if isinstance(method, SteppedMethod):
            rates = rates or [_Choice("learning_rate", method.learning_rate)]
        if not batch_sizes:
            raise ValueError("give m or m_over_d")
        if not lengths:
            raise ValueError("give steps or samples_over_d, or for a finite data set epochs")
        starts = self._choices(STARTS) or [_Choice("start", None)]
        return [starts, batch_sizes, rates or [_Choice("usual", None)], lengths]

    def _choices(self, keys: Collection[str]) -> list[_Choice]:
        return [_Choice(key, value) for key in keys for value in getattr(self.keys, key)]


def _keys_of(kind: Kind) -> list[str]:
    """Return the settings that a study can give to this class or instance."""
    return kind.keys() if isinstance(kind, type) and issubclass(kind, AbstractProblem) else field_names(kind)


def _values_of(key: str, given: object, default: object) -> list[object]:
    """Return the values of a problem's or a method's setting, whose default shows what one value looks like.

    A setting that is a tuple, such as `betas`, takes a flat list as one value. TOML has no None, so "none" stands in.
    """
    if isinstance(given, list) and not given:
        raise ValueError(f"{key}: the list is empty")
    values = given if isinstance(given, list) else [given]
    if isinstance(default, tuple):
        is_one = not any(isinstance(item, list | tuple) for item in values)
        return [tuple(values)] if is_one else [tuple(item) if isinstance(item, list) else item for item in values]
    return [None if default is None and is_none(value) else value for value in values]


def is_none(value: object) -> bool:
    return isinstance(value, str) and value.lower() == "none"


def _problem(kind: type[AbstractProblem] | AbstractProblem, values: dict[str, Any]) -> AbstractProblem:
    """Build a problem of this class from these settings, or change them in this instance."""
    if "n_over_d" in values:
        d = checked_int("with n_over_d, d", values.get("d", getattr(kind, "d", None)), 1)
        values = dict(values)
        values["n"] = max(round(values.pop("n_over_d") * d), 1)
    return kind.from_settings(values) if isinstance(kind, type) else kind.with_settings(**values)


def _checked_start(problem: AbstractProblem, start: _Choice) -> Start:
    try:
        return problem.checked_start(None if start.value is None else problem.start_from(start.value))
    except ValueError as error:
        hint = ". For one number each, use overlap" if isinstance(start.value, list) else ""
        raise ValueError(f"{start.key}: {error}{hint}") from None


def _dimension(problem: AbstractProblem) -> int:
    return getattr(problem, "d", problem.dimension)


def _rows(problem: AbstractProblem, key: str) -> int:
    """Return the size of the problem's data set, which this key needs."""
    if problem.sampling.rows is None:
        raise ValueError(f"{key} needs a finite data set, and {problem} draws fresh samples")
    return problem.sampling.rows


def _batch_size(problem: AbstractProblem, choice: _Choice) -> int:
    key, value = choice
    if key != "m":
        value = max(round(value * (_dimension(problem) if key == "m_over_d" else _rows(problem, key))), 1)
    return checked_int(f"the batch size that {key} makes", value, 1)


def _steps(problem: AbstractProblem, method: Method, choice: _Choice) -> int:
    """Return the length of a run in steps. An epoch is a pass through the data set, or as many samples as that has."""
    key, value = choice
    if key == "samples_over_d":
        value *= _dimension(problem) / (method.m * method.batches)
    elif key == "epochs":
        sampling = problem.sampling
        value *= (
            len(sampling.epoch(method.m)) if sampling.shuffle else _rows(problem, key) / method.m
        ) / method.batches
    return checked_int(f"the steps that {key} makes", max(math.ceil(round(value, 6)), 1), 1, MAX_STEPS)


def _rate(problem: AbstractProblem, method: Method, choice: _Choice) -> CellRate:
    match choice.key if method.has_schedule else None:
        case "lam":
            return CellRate("lam", choice.value)
        case "lam_m_over_d":
            return CellRate("lam", choice.value * _dimension(problem) / method.m)
        case "learning_rate":
            return CellRate.from_learning_rate(choice.value)
        case "schedule":
            return CellRate.from_schedule(choice.value)
        case "usual":
            return CellRate("usual")
    return CellRate("none")
