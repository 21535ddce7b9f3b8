"""Distributions of the features. Each has a mean of zero, and a variance of one on average over the columns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from itercast.problems.spectrum import PowerLaw
from itercast.support.checks import Array, checked_int, number


@dataclass(frozen=True)
class Design:
    """The usual design, with independent standard normal entries, which every theory assumes."""

    def transform(self, X: Array, normal: Callable[[], Array]) -> Array:
        """Turn standard normal rows into this design's. `normal()` draws a fresh array like X."""
        return X


@dataclass(frozen=True)
class Rademacher(Design):
    """A design whose entries are independent random signs.

    >>> Rademacher()
    Rademacher()
    """

    def transform(self, X: Array, normal: Callable[[], Array]) -> Array:
        return np.copysign(1.0, X)


@dataclass(frozen=True)
class StudentT(Design):
    """A design whose entries are independent, and follow Student's t distribution.

    dof: its degrees of freedom, from 3 to 100.

    >>> StudentT(dof=4)
    StudentT(dof=4)
    """

    dof: int = 5

    def __post_init__(self) -> None:
        object.__setattr__(self, "dof", checked_int("dof", self.dof, 3, 100))

    def transform(self, X: Array, normal: Callable[[], Array]) -> Array:
        return X * np.sqrt((self.dof - 2) / sum(normal() ** 2 for _ in range(self.dof)))  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Correlated(Design):
    """A design with normal rows, whose covariance has eigenvalues ∝ 1/k^decay.

    Errors are still plain distances. For the error of the output, and a theory, give the problem a spectrum.

    decay: the exponent, from 0 to 10.

    >>> Correlated(decay=2)
    Correlated(decay=2.0)
    """

    decay: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "decay", number("decay", self.decay, 0, 10))

    def transform(self, X: Array, normal: Callable[[], Array]) -> Array:
        return X * np.sqrt(PowerLaw(self.decay).eigenvalues(X.shape[-1]))


DESIGNS = {"gaussian": Design(), "rademacher": Rademacher(), "student": StudentT(), "correlated": Correlated()}
