"""Least squares on a user's own rows."""

from itercast.problems.rows.problem import DataProblem

__all__ = ["DataProblem"]
