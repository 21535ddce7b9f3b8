"""The interface through which a plan hands a model of a user's own columns to a training loop."""

from abc import ABC, abstractmethod

from numpy.typing import ArrayLike

from itercast.model.problem import Start
from itercast.support.checks import Array


class ModelOfColumns(ABC):
    """A problem whose model is a linear layer on a user's columns. Its plans can set up that layer and its inputs."""

    @abstractmethod
    def layer_inputs(self, X: ArrayLike) -> Array:
        """Return rows as the columns that methods step on."""

    @abstractmethod
    def layer_targets(self, y: ArrayLike) -> Array:
        """Return y as PyTorch's own loss takes it."""

    @abstractmethod
    def layer_weight(self, start: Start) -> Array:
        """Return the layer's weight before the first step, with a row for each output."""

    @property
    @abstractmethod
    def classes(self) -> tuple[str | float, ...]:
        """A classifier's labels, in the order of their numbers."""

    @property
    @abstractmethod
    def loss_scale(self) -> float:
        """The ratio of PyTorch's own loss to the one that methods minimise."""
