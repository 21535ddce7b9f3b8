"""The sensing problem, and where an iterate stands in it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from itercast.model.checks import number, whole

COORDINATES = ("alpha", "beta", "alpha_tilde", "beta_tilde")
MAX_SCALE = 1e9  # of σ and of the start's norms; norms may be as small as its inverse


def sq_error(alpha: Any, beta: Any, alpha_tilde: Any, beta_tilde: Any) -> Any:
    """‖μνᵀ − μ★ν★ᵀ‖²_F as a sum of squares, since the expanded form cancels at 1e-16."""
    return (
        (alpha * alpha_tilde - 1) ** 2
        + (alpha * beta_tilde) ** 2
        + (alpha_tilde * beta) ** 2
        + (beta * beta_tilde) ** 2
    )


@dataclass(frozen=True, init=False)
class Problem:
    """y = ⟨x, μ★⟩⟨z, ν★⟩ + σε, with standard normal x ∈ ℝᵈ, z ∈ ℝ^d̃ and ε, and unit μ★ and ν★. By default d̃ = d."""

    d: int
    sigma: float
    d_tilde: int

    def __init__(self, d: int, sigma: float = 0.0, d_tilde: int | None = None) -> None:
        object.__setattr__(self, "d", whole("d", d, 3))
        object.__setattr__(self, "sigma", number("sigma", sigma, 0, MAX_SCALE))
        object.__setattr__(self, "d_tilde", self.d if d_tilde is None else whole("d_tilde", d_tilde, 3))

    @property
    def d_max(self) -> int:
        return max(self.d, self.d_tilde)

    @property
    def d_min(self) -> int:
        return min(self.d, self.d_tilde)

    def __str__(self) -> str:
        sides = f"d = {self.d:,}" + (f", d̃ = {self.d_tilde:,}" if self.d_tilde != self.d else "")
        return f"{sides}, σ = {self.sigma:g}"


@dataclass(frozen=True)
class State:
    """An iterate (μ, ν) up to rotation: α = ⟨μ, μ★⟩, β = ‖μ − αμ★‖, and the same with tildes for ν."""

    alpha: float
    beta: float
    alpha_tilde: float
    beta_tilde: float

    def __post_init__(self) -> None:
        for name in COORDINATES:
            low = 0 if name.startswith("beta") else -MAX_SCALE
            object.__setattr__(self, name, number(name, getattr(self, name), low, MAX_SCALE))
        for along, across in (COORDINATES[:2], COORDINATES[2:]):
            a, b = getattr(self, along), getattr(self, across)
            if math.hypot(a, b) < 1 / MAX_SCALE:
                raise ValueError(
                    f"the start is zero ({along} = {a:g}, {across} = {b:g}): its norm must be at least 1e-9"
                )

    @classmethod
    def from_overlap(cls, overlap: float) -> Self:
        """Two unit vectors, each with this cosine to the truth."""
        alpha = number("overlap", overlap, -1, 1)
        beta = math.sqrt((1 - alpha) * (1 + alpha))
        return cls(alpha, beta, alpha, beta)

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        """From one overlap, or from the four coordinates."""
        if len(values) not in (1, 4):
            raise ValueError(f"a start is one overlap or the four numbers α, β, α̃, β̃, got {list(values)}")
        return cls(*values) if len(values) == 4 else cls.from_overlap(values[0])

    @property
    def coordinates(self) -> tuple[float, float, float, float]:
        return self.alpha, self.beta, self.alpha_tilde, self.beta_tilde

    @property
    def norms(self) -> tuple[float, float]:
        return math.hypot(self.alpha, self.beta), math.hypot(self.alpha_tilde, self.beta_tilde)

    @property
    def sq_error(self) -> float:
        return float(sq_error(*self.coordinates))

    def __str__(self) -> str:
        return "start ({:.4g}, {:.4g}, {:.4g}, {:.4g})".format(*self.coordinates)
