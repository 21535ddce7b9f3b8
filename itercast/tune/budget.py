"""What a run may spend, and what a step costs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from itercast.model import AbstractProblem, Method
from itercast.model.problem import Start
from itercast.support.checks import checked_int, number
from itercast.tune.cost import measure_cost

MOST_STEPS = 10**7


@dataclass
class Budget:
    """The limits on a run of this problem, as `tune` takes them. None stands for no limit."""

    problem: AbstractProblem
    start: Start
    samples: int | None
    steps: int | None
    epochs: int | None
    seconds: float | None
    cost: Callable[[int], float] | None
    _step_seconds: dict[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.samples = None if self.samples is None else checked_int("samples", self.samples, 1, 10**18)
        self.steps = None if self.steps is None else checked_int("steps", self.steps, 1, MOST_STEPS)
        self.epochs = None if self.epochs is None else checked_int("epochs", self.epochs, 1, MOST_STEPS)
        self.seconds = None if self.seconds is None else number("seconds", self.seconds, 1e-12, 1e12)

    @property
    def is_given(self) -> bool:
        """Whether there is any limit at all."""
        return bool(self.samples or self.steps or self.epochs or self.seconds)

    def step_seconds(self, method: Method) -> float:
        """Return the time of one step, by the user's `cost` or else as measured on this machine."""
        if self.cost:
            return number(f"cost({method.m})", self.cost(method.m), 1e-15, 1e9)
        if method.m not in self._step_seconds:
            self._step_seconds[method.m] = measure_cost(self.problem, method, self.start)
        return self._step_seconds[method.m]

    def steps_allowed(self, method: Method) -> float:
        """Return the most steps of this method that fit within every limit. It is infinite if there is none."""
        sampling = self.problem.sampling
        return min(
            self.steps or math.inf,
            sampling.batches_within(method.m, self.samples) // method.batches if self.samples else math.inf,
            self.epochs * len(sampling.epoch(method.m)) // method.batches if self.epochs else math.inf,
            self.seconds // self.step_seconds(method) if self.seconds else math.inf,
        )
