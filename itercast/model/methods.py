"""The methods' settings. A method's `name` is also the name of its file in algorithms, predictions and simulate."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from itercast.model.checks import Array, choose, number, whole
from itercast.model.problem import Problem

MIN_LAM, MAX_LAM = 1e-15, 1e18


@dataclass(frozen=True, eq=False)
class Method(ABC):
    """A method that draws fresh batches of m samples."""

    m: int

    name: ClassVar[str]
    title: ClassVar[str]
    batches: ClassVar[int] = 1  # in one step
    has_lam: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "m", whole("m", self.m, 1))

    @classmethod
    def of(cls, m: int, lam: ArrayLike | None) -> Self:
        """Any method from the same two settings. One that has no λ takes no notice of it."""
        return cls(m)

    @classmethod
    def usual(cls, problem: Problem, m: int) -> Self:
        """With the rule of thumb λ = d(1 + σ²)/m, raised if need be to the proven range."""
        m = whole("m", m, 1)
        return cls.of(m, min(max(problem.d_max * (1 + problem.sigma**2) / m, cls.least_lam(problem, m)), MAX_LAM))

    @classmethod
    def batch_range(cls, problem: Problem) -> tuple[int, int]:
        """The least and the greatest m of the proven range."""
        return 1, problem.d_max

    @classmethod
    def least_lam(cls, problem: Problem, m: int) -> float:
        """The least λ of the proven range."""
        return 0.0

    @classmethod
    def lowest_lam(cls, problem: Problem, m: int, proven: bool) -> float:
        """How low a search for λ may go, inside the proven range or not."""
        return max(cls.least_lam(problem, m) / (1 if proven else 1000), MIN_LAM)

    @abstractmethod
    def schedule(self, steps: int) -> Array:
        """λ for each step."""

    def check(self, problem: Problem, steps: int) -> None:
        """Raise unless the method can run this many steps of this problem."""
        self.schedule(steps)

    def in_proven_range(self, problem: Problem, steps: int) -> bool:
        low, high = self.batch_range(problem)
        lam = self.schedule(steps)
        return bool(low <= self.m <= high and lam.min(initial=np.inf) >= self.least_lam(problem, self.m))

    def settings(self) -> dict[str, Any]:
        return {"name": self.name, "m": self.m}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Method) and self.settings() == other.settings()

    def __hash__(self) -> int:
        return hash(str(self.settings()))

    def __str__(self) -> str:
        return f"{self.title}, m = {self.m:,}"


@dataclass(frozen=True, eq=False, init=False)
class SteppedMethod(Method):
    """A method with an inverse step size λ: a number, or one for each step."""

    lam: float | Array

    has_lam = True

    def __init__(self, m: int, lam: ArrayLike) -> None:
        super().__init__(m)
        object.__setattr__(self, "lam", _checked_lam(lam))

    @classmethod
    def of(cls, m: int, lam: Any) -> Self:
        return cls(m, lam)

    def schedule(self, steps: int) -> Array:
        if np.ndim(self.lam) and np.size(self.lam) != steps:
            raise ValueError(f"lam holds {np.size(self.lam):,} values but steps is {steps:,}: give one for each step")
        return np.broadcast_to(self.lam, steps)

    def settings(self) -> dict[str, Any]:
        lam = np.asarray(self.lam)
        if lam.size > 1000:
            return super().settings() | {"lam": {"steps": lam.size, "sha256": hashlib.sha256(lam.data).hexdigest()}}
        return super().settings() | {"lam": lam.tolist()}

    def __str__(self) -> str:
        if isinstance(self.lam, np.ndarray):
            return f"{super().__str__()}, λ from {self.lam[0]:.4g} to {self.lam[-1]:.4g}"
        return f"{super().__str__()}, λ = {self.lam:.4g}"


class ProxLinear(SteppedMethod):
    """The stochastic prox-linear method: θ⁺ = θ + Aᵀ(AAᵀ + λmI)⁻¹r.

    The theorem is for m ≤ d and λ ≥ C(1 + σ)d/m, and leaves C open. The "proven range" takes C = ½, our own choice.
    """

    name, title = "prox_linear", "prox-linear"

    @classmethod
    def least_lam(cls, problem: Problem, m: int) -> float:
        return (1 + problem.sigma) * problem.d_max / (2 * m)


class SGD(SteppedMethod):
    """Minibatch gradient descent: θ⁺ = θ + Aᵀr/(λm). Its range is where it is stable near a balanced truth."""

    name, title = "sgd", "SGD"

    @classmethod
    def least_lam(cls, problem: Problem, m: int) -> float:
        return (1 + problem.sigma) * (1 + 2 * problem.d_max / m)


class AltMin(Method):
    """Alternating minimisation: least squares for μ on one batch, then for ν on another. It needs m > d."""

    name, title = "alt_min", "alternating minimisation"
    batches = 2

    @classmethod
    def batch_range(cls, problem: Problem) -> tuple[int, int]:
        return 2 * problem.d_max, 10**15

    def schedule(self, steps: int) -> Array:
        return np.broadcast_to(0.0, steps)

    def check(self, problem: Problem, steps: int) -> None:
        if self.m <= problem.d_max:
            raise ValueError(f"alternating minimisation needs m > d, got m = {self.m:,} and d = {problem.d_max:,}")


METHODS: dict[str, type[Method]] = {method.name: method for method in (ProxLinear, SGD, AltMin)}


def method_named(name: str) -> type[Method]:
    return choose("method", name.lower().replace("-", "_"), METHODS)


def _checked_lam(lam: Any) -> float | Array:
    values = np.array(lam)
    if values.ndim == 0:
        return number("lam", values.item(), MIN_LAM, MAX_LAM)
    if values.ndim > 1 or values.size == 0 or values.dtype.kind not in "iuf":
        raise ValueError(f"lam must be a number or a list of numbers, got shape {values.shape} of {values.dtype}")
    worst = np.argmin((values >= MIN_LAM) & (values <= MAX_LAM))
    number(f"lam[{worst}]", values[worst], MIN_LAM, MAX_LAM)
    values = values.astype(float, copy=False)
    values.flags.writeable = False
    return values
