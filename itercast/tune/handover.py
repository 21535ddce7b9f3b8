"""What a plan offers to a training loop in PyTorch."""

import logging
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from itercast.model import AbstractProblem, Method, SteppedMethod
from itercast.model.problem import Start
from itercast.problems import DataProblem
from itercast.support.checks import Array

if TYPE_CHECKING:
    import torch

    from itercast.tune.pytorch import Parameters


def scheduler_for(optimizer: "torch.optim.Optimizer", learning_rates: Array) -> "torch.optim.lr_scheduler.LRScheduler":
    """Return a scheduler that gives an optimizer these learning rates, one for each step."""
    from itercast.tune.pytorch import PlanScheduler

    return PlanScheduler(optimizer, learning_rates)


class HandOver:
    """The part of a plan, new or read from a file, that sets up its run in PyTorch.

    The optimizer and the scheduler are right for PyTorch's own losses with their default mean, such as `MSELoss`,
    `BCEWithLogitsLoss` and `CrossEntropyLoss`. They convert the plan's rates, decay and clipping to that scale.
    """

    problem: AbstractProblem
    method: Method
    start: Start
    steps: int

    @property
    def learning_rates(self) -> Array:
        """The learning rate of each step. For least squares they are for the loss ½·MSE, summed over any outputs."""
        if not isinstance(self.method, SteppedMethod):
            raise ValueError(f"{self.method.title} has no learning rate")
        return np.array(self.method.learning_rates(self.steps))

    def transform(self, X: ArrayLike) -> Array:
        """Return rows as the columns that the learning rates are meant for, in float32.

        Categories become indicators, and the columns are standardised as the training rows were. With an intercept,
        the last column holds ones, so the model needs no bias of its own.
        """
        problem = self._linear_problem("transform")
        columns = problem.columns
        # A column that was constant in training has no effect, but in a pilot it may be one that should be learned.
        (prepared,) = columns.transform(X) if problem.pilot else columns.prepare(columns.encode(X, None))
        return prepared.astype(np.float32, copy=False)

    def targets(self, y: ArrayLike) -> Array:
        """Return y as PyTorch's loss takes it: class numbers for the softmax loss, and otherwise a float32 matrix."""
        targets = self._linear_problem("targets").targets
        numbers = targets.encode(y)
        if targets.classes and targets.outputs > 1:
            return numbers[:, 0].astype(np.int64)
        return numbers.reshape(len(numbers), -1).astype(np.float32)

    @property
    def classes(self) -> tuple[str | float, ...]:
        """A classifier's labels, in the order of their numbers."""
        return self._linear_problem("classes").targets.classes

    def model(self) -> "torch.nn.Linear":
        """Return a linear layer for the transformed columns. It holds the plan's start, which by default is zero."""
        from itercast.tune.pytorch import make_linear_layer

        problem = self._linear_problem("model")
        return make_linear_layer(problem.first_theta(self.start).reshape(problem.targets.outputs, -1))

    def optimizer(self, parameters: "Parameters") -> "torch.optim.Optimizer":
        """Return PyTorch's `SGD` or `AdamW` with the plan's settings, for these parameters or parameter groups.

        If the plan has a `clip`, the optimizer clips the gradients itself before each step.
        """
        from itercast.tune.pytorch import make_optimizer, parameter_values

        optimizer = make_optimizer(self.method, parameters, float(self.learning_rates.max()), self._loss_scale)
        for note in self._notes_on(parameter_values(optimizer)) if isinstance(self.problem, DataProblem) else []:
            logging.getLogger(__name__).warning("%s", note)
        return optimizer

    def scheduler(self, optimizer: "torch.optim.Optimizer") -> "torch.optim.lr_scheduler.LRScheduler":
        """Return a scheduler that gives this optimizer the plan's learning rates. Step it after every batch.

        The first parameter group gets the plan's rate, and the others keep their ratios to it. To resume from a
        checkpoint, make the scheduler again and load its `state_dict`.
        """
        from itercast.tune.pytorch import rate_factor

        return scheduler_for(optimizer, self.learning_rates * rate_factor(self.method, self._loss_scale))

    @property
    def _loss_scale(self) -> float:
        """The ratio of the loss in the user's loop to the one that the plan's rates are for."""
        return self.problem.targets.reported_scale if isinstance(self.problem, DataProblem) else 1.0

    def _linear_problem(self, what: str) -> DataProblem:
        if not (isinstance(self.problem, DataProblem) and self.problem.is_linear):
            raise ValueError(f"only a plan for a linear model on rows has {what}, and this is for {self.problem}")
        return self.problem

    def _notes_on(self, values: Array) -> list[str]:
        """Say how a model with these parameters, or its loop, would differ from the runs that were planned."""
        problem = cast(DataProblem, self.problem)
        start = problem.first_theta(self.start)
        notes = []
        if len(values) != len(start):
            notes.append(
                f"The plan is for {len(start):,} parameters, and this model has {len(values):,}. Any intercept is a "
                "column of plan.transform(X), so the layer needs bias=False, as plan.model() has."
            )
        elif not np.allclose(np.sort(values), np.sort(start), rtol=1e-2, atol=0):
            notes.append(
                "These parameters are not at the plan's start, which by default is zero, so the run may not end where "
                "expected. plan.model() gives a layer that starts there. This does not matter when you resume a run."
            )
        if average := getattr(self.method, "average", None):
            notes.append(
                f"The plan is for a moving average of the iterates, which the optimizer does not keep. Use "
                f"AveragedModel with get_ema_multi_avg_fn({average:g}), and update it before training and at each step."
            )
        return notes
