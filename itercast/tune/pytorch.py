"""A plan's method and schedule as PyTorch's own objects. No other module imports PyTorch."""

import logging
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from itercast.model.method import TorchOptimizer
from itercast.support.checks import Array

try:
    import torch
    from torch.optim import Optimizer
    from torch.optim.lr_scheduler import LRScheduler
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("handing a plan to PyTorch needs it installed: pip install 'itercast[torch]'") from error

Parameters: TypeAlias = Iterable[torch.Tensor] | Iterable[dict[str, Any]]


def make_optimizer(wanted: TorchOptimizer, parameters: Parameters, peak: float) -> Optimizer:
    """Return the optimizer, set to the plan's peak learning rate."""
    optimizer: Optimizer = getattr(torch.optim, wanted.name)(parameters, peak * wanted.rate_factor, **wanted.settings)
    if wanted.clip is not None:
        optimizer.register_step_pre_hook(partial(_clip_before_step, wanted.clip))
    return optimizer


def make_linear_layer(weight: Array) -> torch.nn.Linear:
    """Return a layer without a bias that holds this matrix, in PyTorch's default precision."""
    layer = torch.nn.Linear(weight.shape[1], len(weight), bias=False)
    with torch.no_grad():
        layer.weight.copy_(torch.from_numpy(weight))
    return layer


def parameter_values(optimizer: Optimizer) -> Array:
    """Return all of an optimizer's parameters as one vector."""
    return np.concatenate([each.detach().cpu().double().numpy().ravel() for each in _parameters_of(optimizer)])


class PlanScheduler(LRScheduler):  # type: ignore[misc]
    """Sets an optimizer's learning rate to that of each step of a plan. Call `step` after each of the optimizer's.

    The first parameter group with a positive rate gets the plan's, and each other one keeps its ratio to that one.
    """

    def __init__(self, optimizer: Optimizer, rates: Array) -> None:
        self._rates = rates
        super().__init__(optimizer)

    def get_lr(self) -> list[float | torch.Tensor]:
        """Return each group's learning rate. After the plan's last step, that step's rate stays."""
        if self.last_epoch == len(self._rates) + 1:
            logging.getLogger(__name__).warning(
                "Training has gone past the plan's %s steps, and stays at its last learning rate. The plan holds only "
                "for its own batch size, number of rows and epochs.",
                f"{len(self._rates):,}",
            )
        rate = float(self._rates[min(self.last_epoch, len(self._rates) - 1)])
        reference = next((initial for initial in self.base_lrs if initial > 0), None)
        return [rate if reference is None else rate * float(initial / reference) for initial in self.base_lrs]

    def state_dict(self) -> dict[str, Any]:
        """Return the place in the plan. The rates stay out, so that `torch.load` accepts it with its defaults."""
        return {name: value for name, value in super().state_dict().items() if name != "_rates"}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to a saved place, and set the optimizer's rates for it, whichever of the two was restored first."""
        super().load_state_dict(dict(state_dict))
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate


def _clip_before_step(
    clip: float, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """Clip the gradients. If the step was given a closure that computes them, clip once that has run."""
    closure: Callable[[], object] | None = kwargs.get("closure") or (args[1] if len(args) > 1 else None)
    if closure is None:
        torch.nn.utils.clip_grad_norm_(_parameters_of(optimizer), clip)
        return None

    def clipped() -> object:
        loss = closure()
        torch.nn.utils.clip_grad_norm_(_parameters_of(optimizer), clip)
        return loss

    return args[:1], kwargs | {"closure": clipped}


def _parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
