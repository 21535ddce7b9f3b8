"""Where a run starts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from itercast.data.arrays import real_array, require_finite
from itercast.model.fields import described
from itercast.support.checks import Array, number

COORDINATES = ("alpha", "beta", "alpha_tilde", "beta_tilde")
MAX_SCALE = 1e9  # of σ and of the start's norms; norms may be as small as its inverse


def sq_error(alpha: Any, beta: Any, alpha_tilde: Any, beta_tilde: Any, size: Any = 1.0) -> Any:
    """‖μνᵀ − μ★ν★ᵀ‖²_F for a truth of this size, as a sum of squares, since the expanded form cancels at 1e-16."""
    return (
        (alpha * alpha_tilde - size) ** 2
        + (alpha * beta_tilde) ** 2
        + (alpha_tilde * beta) ** 2
        + (beta * beta_tilde) ** 2
    )


@dataclass(frozen=True)
class State:
    """An iterate (μ, ν) up to rotation. With several components or units, each stands so to its own in the truth.

    alpha: ⟨μ, μ★⟩.
    beta: ‖μ − αμ★‖.
    alpha_tilde, beta_tilde: the same for ν. An `IndexModel` has no ν, and takes no notice of them.

    With a spectrum, lengths and angles are those of the projections ⟨x, μ⟩. docs/models.md has the vectors.

    >>> State.from_overlap(0.6)
    State(alpha=0.6, beta=0.8, alpha_tilde=0.6, beta_tilde=0.8)
    """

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


@dataclass(frozen=True)
class RandomStart:
    """A start in a random direction, drawn afresh for each trial. Each of its projections has unit variance.

    >>> print(RandomStart())
    a random start
    """

    def description(self, whole: bool) -> str:
        return "random"

    def __str__(self) -> str:
        return "a random start"


@dataclass(frozen=True)
class ZeroStart:
    """The usual start of an index model that can learn from there."""

    def description(self, whole: bool) -> None:
        return None

    def __str__(self) -> str:
        return "a start at zero"


@dataclass(frozen=True, eq=False, repr=False)
class Vectors:
    """A start in full.

    iterate: (μ, ν) for a bilinear problem, or else one array. Several components or units are its columns.
    truth: the same for the truth, which may have any size. A `DataProblem` has its own, so leave it out there.

    >>> print(Vectors(iterate=[0.5, 0.5, 0], truth=[1, 0, 0]))
    a start given in full
    """

    iterate: Any
    truth: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "iterate", _matrices("the iterate", self.iterate))
        if self.truth is not None:
            object.__setattr__(self, "truth", _matrices("the truth", self.truth))

    def require_sizes(self, sizes: Sequence[int]) -> None:
        for name, matrices in (("iterate", self.iterate), ("truth", self.truth or self.iterate)):
            shapes = [matrix.shape for matrix in matrices]
            if [rows for rows, _ in shapes] != list(sizes) or len({columns for _, columns in shapes}) > 1:
                form = "a pair of arrays with as many columns, and" if len(sizes) > 1 else "one array with"
                raise ValueError(
                    f"the {name} must be {form} {' and '.join(map(str, sizes))} rows, got the shapes {shapes}"
                )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vectors) and described(self) == described(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"Vectors({described(self)})"

    def __str__(self) -> str:
        return "a start given in full"


def start_from(stored: Any) -> Any:
    """From an overlap, four coordinates, "random", or what `described` makes of a start."""
    if isinstance(stored, dict) and "iterate" in stored:
        return Vectors(*(stored.get(name) and tuple(stored[name]) for name in ("iterate", "truth")))
    if isinstance(stored, dict):
        return State(**stored)
    if isinstance(stored, str) and stored.lower() == "random":
        return RandomStart()
    if isinstance(stored, list | tuple):
        return State.of(stored)
    return (
        State.from_overlap(number("a start's overlap", stored, -1, 1))
        if isinstance(stored, int | float | str)
        else stored
    )


def _matrices(name: str, given: Any) -> tuple[Array, ...]:
    """One for each side. A tuple of arrays, or a list of two, holds the sides."""
    is_sides = isinstance(given, tuple | list) and len(given) in (1, 2) and all(np.ndim(side) for side in given)
    matrices = []
    for side in given if is_sides else [given]:
        matrix = real_array(name, np.reshape(side, (-1, 1)) if np.ndim(side) == 1 else side, 2).astype(float)
        require_finite(name, matrix)
        matrix.flags.writeable = False
        matrices.append(matrix)
    return tuple(matrices)
