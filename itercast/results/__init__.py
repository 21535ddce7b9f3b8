"""The forms that results take: Datasets of curves, and sentences with the data of their figures."""

from itercast.results.figures import Panel, Series
from itercast.results.result import Result

__all__ = ["Panel", "Result", "Series"]
