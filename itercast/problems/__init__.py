"""The built-in problems, and the starts that they take."""

from collections.abc import Collection
from inspect import isabstract

from itercast.model.problem import KINDS, AbstractProblem
from itercast.problems import landscapes  # noqa: F401 (it registers the landscapes of the problems below)
from itercast.problems.index import IndexModel
from itercast.problems.rows import DataProblem
from itercast.problems.sensing import Problem
from itercast.problems.spectrum import PowerLaw
from itercast.problems.starts import RandomStart, State, Vectors
from itercast.support.checks import choose

__all__ = [
    "DataProblem",
    "IndexModel",
    "PowerLaw",
    "Problem",
    "RandomStart",
    "State",
    "Vectors",
    "kind_taking",
    "problem_named",
]

_BUILT_IN: tuple[type[AbstractProblem], ...] = Problem, IndexModel, DataProblem


def kind_taking(keys: Collection[str]) -> type[AbstractProblem]:
    """Return the built-in kind of problem that takes the most of these settings, or the first of those that tie."""
    return max(_BUILT_IN, key=lambda kind: len(set(keys) & set(kind.keys())))


def problem_named(name: str) -> type[AbstractProblem]:
    """Return the kind of problem with this name, which is built in or has been defined since."""
    kinds = {known: kind for known, kind in KINDS.items() if not isabstract(kind)}
    return choose("problem", name.lower().replace("-", "_"), kinds)
