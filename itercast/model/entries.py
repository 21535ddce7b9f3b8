"""Engines record a problem's quantities as the rows of one array. A quantity that is an array has a row per entry."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from itercast.model.problem import AbstractProblem, Start
from itercast.support.checks import Array


def stacked_quantities(problem: AbstractProblem, values: Mapping[str, ArrayLike], who: str) -> Array:
    """Stack the quantities' entries in the problem's order. The objective is made infinite where it has overflowed.

    Each value has the axes of the objective, such as trials and steps, and then any of its own.
    """
    names = [quantity.name for quantity in problem.quantities]
    if not isinstance(values, Mapping) or set(names) - set(values):
        raise ValueError(f"{who} must give a dictionary with {names}, got {str(values)[:80]}")
    arrays = [np.asarray(values[name], float) for name in names]
    shared = arrays[-1].shape
    rows: list[Array] = []
    for name, array in zip(names, arrays, strict=True):
        if array.shape[: len(shared)] != shared:
            raise ValueError(f"{who} gave {name} the shape {array.shape}, which must begin with {shared}")
        rows += [array[..., *index] for index in np.ndindex(array.shape[len(shared) :])]
    stacked = np.array(rows)
    stacked[-1] = np.fmin(stacked[-1], np.inf)
    return stacked


class Entries:
    """The rows that each of a problem's quantities takes up. Their shapes are those that they have at the start."""

    def __init__(self, problem: AbstractProblem, start: Start) -> None:
        first = problem.at_start(start)
        self.shapes = {each.name: np.shape(first.get(each.name, 0.0)) for each in problem.quantities}
        if shape := self.shapes[problem.objective.name]:
            raise ValueError(f"the objective {problem.objective.name} must be one number, but it has the shape {shape}")
        self._ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
        self.count = int(self._ends[-1])

    @property
    def last_rows(self) -> Array:
        """The last row of each quantity, which for a number is its only one."""
        return np.asarray(self._ends - 1)

    def unstacked(self, stacked: Array) -> dict[str, Array]:
        """Undo `stacked_quantities`."""
        return {
            name: np.moveaxis(rows, 0, -1).reshape(*stacked.shape[1:], *shape)
            for (name, shape), rows in zip(self.shapes.items(), np.split(stacked, self._ends[:-1]), strict=True)
        }
