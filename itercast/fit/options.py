"""The options of a fit, once they have been checked."""

from dataclasses import dataclass
from typing import Literal

from itercast.support.checks import checked_int, number

MOST_RANK = 100


@dataclass(frozen=True)
class FitOptions:
    """What the user has asked of a fit. The docstring of `fit` describes the fields."""

    intercept: bool = False
    main_effects: bool = False
    rank: int | Literal["auto"] = 1
    ridge: float | Literal["auto"] = 0.0
    m: int | None = None
    lam: float | None = None
    sigma: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.rank != "auto":
            object.__setattr__(self, "rank", checked_int('rank, unless it is "auto",', self.rank, 1, MOST_RANK))
        if self.ridge != "auto":
            object.__setattr__(self, "ridge", number('ridge, unless it is "auto",', self.ridge, 0, 1e6))
        if self.m is not None:
            object.__setattr__(self, "m", checked_int("m", self.m, 1))
        if self.lam is not None:
            number("lam", self.lam, 1e-9, 1e15)
        if self.sigma is not None:
            number("sigma", self.sigma, 0, 1e150)
        if self.fixes_steps and not self.is_plain_product:
            raise ValueError("m and lam set prox-linear steps, which fit no intercept, main effects, rank or ridge")

    @property
    def adds_ones(self) -> bool:
        """Whether each side gets a last column of ones."""
        return bool(self.intercept or self.main_effects)

    @property
    def is_plain_product(self) -> bool:
        """Whether the model is just ⟨x, μ⟩⟨z, ν⟩, with no other term and no penalty."""
        return self.rank == 1 and not self.adds_ones and not self.ridge

    @property
    def fixes_steps(self) -> bool:
        """Whether the user has asked for prox-linear steps, by giving their batch size or their λ."""
        return self.m is not None or self.lam is not None

    def fewest_rows(self, columns: int) -> int:
        """Return the fewest rows that a fit accepts, for this many columns on both sides together."""
        if self.ridge:
            return 10
        components = 1 if self.rank == "auto" else self.rank
        return max(3 * columns * (components + self.main_effects), 30)
