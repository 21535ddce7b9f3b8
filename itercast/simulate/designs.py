"""Laws for the rows of X and Z. Each has mean zero, and variance one on average over the columns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from itercast.model.checks import Array, number, whole


@dataclass(frozen=True)
class Design:
    """Independent standard normal entries: the law that the predictions assume."""

    def transform(self, X: Array, normal: Callable[[], Array]) -> Array:
        """Turn standard normal rows into this design's. `normal()` draws a fresh array like X."""
        return X


@dataclass(frozen=True)
class Rademacher(Design):
    """Independent signs."""

    def transform(self, X: Array, normal: Callable[[], Array]) -> Array:
        return np.copysign(1.0, X)


@dataclass(frozen=True)
class StudentT(Design):
    """Independent entries from Student's t law."""

    dof: int = 5

    def __post_init__(self) -> None:
        object.__setattr__(self, "dof", whole("dof", self.dof, 3, 100))

    def transform(self, X: Array, normal: Callable[[], Array]) -> Array:
        return X * np.sqrt((self.dof - 2) / sum(normal() ** 2 for _ in range(self.dof)))  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Correlated(Design):
    """Gaussian rows whose covariance has eigenvalues ∝ 1/k^decay. The truth is random, so any basis serves."""

    decay: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "decay", number("decay", self.decay, 0, 10))

    def transform(self, X: Array, normal: Callable[[], Array]) -> Array:
        eigenvalues = np.arange(1.0, X.shape[-1] + 1) ** -self.decay
        return X * np.sqrt(eigenvalues / eigenvalues.mean())  # type: ignore[no-any-return]


DESIGNS = {"gaussian": Design(), "rademacher": Rademacher(), "student": StudentT(), "correlated": Correlated()}
