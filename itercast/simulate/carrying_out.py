"""The interface of a plan's one real run on a user's rows. A kind of problem that has such a run registers it."""

from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from itercast.model import AbstractProblem, Setting
from itercast.support.checks import Array


class UserRows(NamedTuple):
    """The rows to run on, as the user gave them."""

    X: Any
    y: Any
    Z: Any
    weights: ArrayLike | None


class Trained(NamedTuple):
    """The outcome of one run on a user's rows."""

    coefficients: Array | tuple[Array, ...]  # They are in the user's units.
    loss: float  # This is the training loss at the end.
    excess: float  # For least squares, this much of the loss is surely more than the solution would leave.
    target_rms: float
    notes: list[str]  # They name the columns, levels and classes that the plan's rows or these rows say nothing about.


@singledispatch
def train(
    planned: AbstractProblem, setting: Setting, rows: UserRows, rng: np.random.Generator, shuffle: bool
) -> Trained:
    """Run a plan's setting, whose problem is `planned`, once on these rows."""
    raise ValueError(f"only a plan for a DataProblem can be run on rows, and this is for {planned}")
