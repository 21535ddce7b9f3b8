"""What an engine is asked to do, and where it puts the answer."""

from dataclasses import dataclass

from itercast.model import Method, Problem, State
from itercast.model.checks import Array
from itercast.model.geometry import Sizes, sizes_of
from itercast.simulate.designs import Design


class UnconvergedError(ValueError):
    """A solve missed its tolerance. Its result is never returned."""


@dataclass(frozen=True)
class Trials:
    problem: Problem
    method: Method
    start: State
    design: Design
    lam: Array  # one for each step
    kept: Array  # the steps to record
    key: Array  # with a trial's number, this fixes its random numbers
    first: int  # the number of the first trial
    out: Array  # (quantity, trial, kept step)
    peak: Array  # each trial's largest squared error, over all steps

    @property
    def sizes(self) -> Sizes:
        return sizes_of(self.problem, self.method)

    @property
    def alone(self) -> bool:
        return self.first == 0 and len(self.peak) == 1
