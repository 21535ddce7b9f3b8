"""The tuner's interface to a model that is fitted to training logs, and the rates of a plan from one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from itercast.support.checks import MAX_STEPS, Array, checked_int
from itercast.tune.handover import scheduler_for

if TYPE_CHECKING:
    import torch

    from itercast.tune.plan import Plan


class Request(NamedTuple):
    """The arguments of `tune` that a fitted model takes."""

    steps: int | None
    target: float | None
    probability: float | None
    schedule: str
    resume: Any  # This is the log of a run that is under way, in any form that the model can read.

    @classmethod
    def among(cls, arguments: Mapping[str, Any], defaults: Mapping[str, Any]) -> "Request":
        """Pick the request out of `tune`'s arguments, and refuse any other that differs from its default."""
        for name in arguments.keys() - {"problem", *cls._fields}:
            if arguments[name] is not defaults.get(name):
                raise ValueError(f"{name} does not apply to a model of logs, which takes {', '.join(cls._fields)}")
        return cls(*(arguments[name] for name in cls._fields))


class FittedModel(ABC):
    """A model that forecasts a loss from the learning rates alone. `tune` takes one in place of a problem."""

    @abstractmethod
    def plan(self, request: Request) -> "Plan":
        """Return the plan that `tune` gives for this request."""


@dataclass(frozen=True, eq=False)
class PlannedRates:
    """The learning rates of a whole run, given at some of its steps and linear between them."""

    steps: int
    knot_steps: Array
    knot_rates: Array
    steps_done: int = 0  # A plan that continues a run starts at this step.

    @classmethod
    def from_description(cls, steps: int, knot_steps: Any, knot_rates: Any, steps_done: int) -> "PlannedRates":
        """Return the rates that `description` stored."""
        knots = np.array([knot_steps, knot_rates], dtype=float)
        if not (knots.ndim == 2 and knots.size and np.isfinite(knots).all() and knots.min() >= 0):
            raise ValueError("its learning rates must be finite numbers that are not negative")
        steps = checked_int("steps", steps, 1, MAX_STEPS)
        return cls(steps, knots[0], knots[1], checked_int("steps_done", steps_done, 0, steps - 1))

    def description(self) -> dict[str, Any]:
        """Return the fields, as a saved plan holds them."""
        knots = {"knot_steps": self.knot_steps, "knot_rates": self.knot_rates}
        return {"steps": self.steps, "steps_done": self.steps_done, **knots}

    @cached_property
    def learning_rates(self) -> Array:
        """The learning rate of each step from 0, including any steps that are already done."""
        return np.interp(np.arange(self.steps), self.knot_steps, self.knot_rates)

    def scheduler(self, optimizer: "torch.optim.Optimizer") -> "torch.optim.lr_scheduler.LRScheduler":
        """Return a scheduler that gives this optimizer the rates of the steps that remain. Step it after every batch.

        The first parameter group gets the plan's rate, and the others keep their ratios to it. To resume from a
        checkpoint, make the scheduler again and load its `state_dict`.
        """
        return scheduler_for(optimizer, self.learning_rates[self.steps_done :])
