"""What a plan offers to a training loop in PyTorch."""

import logging
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from itercast.model import AbstractProblem, Method, SteppedMethod
from itercast.model.method import TorchOptimizer
from itercast.model.on_columns import ModelOfColumns
from itercast.model.problem import Start
from itercast.support.checks import Array

if TYPE_CHECKING:
    import torch

    from itercast.tune.pytorch import Parameters


def scheduler_for(optimizer: "torch.optim.Optimizer", learning_rates: Array) -> "torch.optim.lr_scheduler.LRScheduler":
    """Return a scheduler that gives an optimizer these learning rates, one for each step."""
    from itercast.tune.pytorch import PlanScheduler

    return PlanScheduler(optimizer, learning_rates)


class TorchExport:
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
        return self._columns("transform").layer_inputs(X)

    def targets(self, y: ArrayLike) -> Array:
        """Return y as PyTorch's loss takes it: class numbers for the softmax loss, and otherwise a float32 matrix."""
        return self._columns("targets").layer_targets(y)

    @property
    def classes(self) -> tuple[str | float, ...]:
        """A classifier's labels, ordered by class index."""
        return self._columns("classes").classes

    def model(self) -> "torch.nn.Linear":
        """Return a linear layer for the transformed columns. It holds the plan's start, which by default is zero."""
        from itercast.tune.pytorch import make_linear_layer

        return make_linear_layer(self._columns("model").layer_weight(self.start))

    def optimizer(self, parameters: "Parameters") -> "torch.optim.Optimizer":
        """Return PyTorch's `SGD` or `AdamW` with the plan's settings, for these parameters or parameter groups.

        If the plan has a `clip`, the optimizer clips the gradients itself before each step.
        """
        from itercast.tune.pytorch import make_optimizer, parameter_values

        wanted = self._in_pytorch()
        optimizer = make_optimizer(wanted, parameters, float(self.learning_rates.max()))
        notes = self._notes_on(parameter_values(optimizer)) if isinstance(self.problem, ModelOfColumns) else []
        if wanted.average:
            notes.append(
                "The plan is for a moving average of the iterates, which the optimizer does not keep. Use "
                f"AveragedModel with get_ema_multi_avg_fn({wanted.average:g}), and update it before training and at "
                "each step."
            )
        for note in notes:
            logging.getLogger(__name__).warning("%s", note)
        return optimizer

    def scheduler(self, optimizer: "torch.optim.Optimizer") -> "torch.optim.lr_scheduler.LRScheduler":
        """Return a scheduler that gives this optimizer the plan's learning rates. Step it after every batch.

        The first parameter group gets the plan's rate, and the others keep their ratios to it. To resume from a
        checkpoint, make the scheduler again and load its `state_dict`.
        """
        factor = 1.0 if self._loss_scale == 1 else self._in_pytorch().rate_factor
        return scheduler_for(optimizer, self.learning_rates * factor)

    @property
    def _loss_scale(self) -> float:
        """The ratio of the loss in the user's loop to the one that the plan's rates are for."""
        return self.problem.loss_scale if isinstance(self.problem, ModelOfColumns) else 1.0

    def _in_pytorch(self) -> TorchOptimizer:
        wanted = self.method.in_pytorch(self._loss_scale) if "in_pytorch" in vars(type(self.method)) else None
        if wanted is None:
            raise ValueError(f"PyTorch has no optimizer for {self.method}: plan for method=SGD or method=Adam")
        return wanted

    def _columns(self, what: str) -> ModelOfColumns:
        if not isinstance(self.problem, ModelOfColumns):
            raise ValueError(f"only a plan for a model on rows has {what}, and this is for {self.problem}")
        return self.problem

    def _notes_on(self, values: Array) -> list[str]:
        """Say how a model with these parameters differs from the one that was planned for."""
        start = self._columns("a start").layer_weight(self.start).ravel()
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
        return notes
