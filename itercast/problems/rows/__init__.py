"""Least squares on a user's own rows."""

from itercast.problems.rows import landscape  # noqa: F401 (it registers the landscape of a table)
from itercast.problems.rows.problem import DataProblem

__all__ = ["DataProblem"]
