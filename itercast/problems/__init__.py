"""The built-in problems, and the starts that they take."""

from itercast.problems import landscapes  # noqa: F401 (it registers the landscapes of the problems below)
from itercast.problems.index import IndexModel
from itercast.problems.kinds import kind_taking, problem_named
from itercast.problems.rows import DataProblem
from itercast.problems.sensing import Problem
from itercast.problems.spectrum import PowerLaw
from itercast.problems.starts import RandomStart, State, Vectors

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
