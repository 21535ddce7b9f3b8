"""Find a kind of problem by its name, or by the settings that it takes."""

from collections.abc import Collection
from inspect import isabstract

from itercast.model.problem import KINDS, AbstractProblem
from itercast.problems.index import IndexModel
from itercast.problems.rows import DataProblem
from itercast.problems.sensing import Problem
from itercast.support.checks import choose

_BUILT_IN: tuple[type[AbstractProblem], ...] = Problem, IndexModel, DataProblem


def kind_taking(keys: Collection[str]) -> type[AbstractProblem]:
    """Return the built-in kind of problem that takes the most of these settings, or the first of those that tie."""
    return max(_BUILT_IN, key=lambda kind: len(set(keys) & set(kind.keys())))


def problem_named(name: str) -> type[AbstractProblem]:
    """Return the built-in kind of problem with this name, or one whose class has been defined since."""
    kinds = {known: kind for known, kind in KINDS.items() if not isabstract(kind)}
    return choose("problem", name.lower().replace("-", "_"), kinds)
