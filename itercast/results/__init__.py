"""The shapes that results come in: Datasets of curves, and sentences with the data of their figures."""

from itercast.results.result import Panel, Result, Series

__all__ = ["Panel", "Result", "Series"]
