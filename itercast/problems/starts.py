"""The starts of a run: a few overlaps with the truth, a random direction, zero, or vectors in full."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from itercast.algorithms.transforms import Numbers
from itercast.data.arrays import real_array, require_finite
from itercast.model.fields import described
from itercast.model.problem import Start
from itercast.support.checks import Array, number

COORDINATES = ("alpha", "beta", "alpha_tilde", "beta_tilde")
MAX_SCALE = 1e9  # This bounds σ and the start's norms, and its inverse bounds those norms from below.


def sq_error(alpha: Numbers, beta: Numbers, alpha_tilde: Numbers, beta_tilde: Numbers, size: Numbers = 1.0) -> Numbers:
    """Return ‖μνᵀ − μ★ν★ᵀ‖²_F for a truth whose norm is `size`, as a sum of squares that cannot cancel."""
    return (
        (alpha * alpha_tilde - size) ** 2
        + (alpha * beta_tilde) ** 2
        + (alpha_tilde * beta) ** 2
        + (beta * beta_tilde) ** 2
    )


@dataclass(frozen=True)
class State:
    """An iterate (μ, ν), described up to rotation by its overlaps with the truth.

    alpha: the overlap ⟨μ, μ★⟩ with the truth.
    beta: the length ‖μ − αμ★‖ of the part across the truth.
    alpha_tilde, beta_tilde: the same for ν. An `IndexModel` has no ν, and takes no notice of them.

    With several units or components, each has these numbers with respect to its own in the truth.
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
        """Return the start at which μ and ν are unit vectors, each with this cosine to the truth."""
        alpha = number("overlap", overlap, -1, 1)
        beta = math.sqrt((1 - alpha) * (1 + alpha))
        return cls(alpha, beta, alpha, beta)

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        """Return the start that is given by one overlap, or by its four coordinates."""
        if len(values) not in (1, 4):
            raise ValueError(f"a start is one overlap or the four numbers α, β, α̃, β̃, got {list(values)}")
        return cls(*values) if len(values) == 4 else cls.from_overlap(values[0])

    @property
    def coordinates(self) -> tuple[float, float, float, float]:
        """The numbers α, β, α̃ and β̃."""
        return self.alpha, self.beta, self.alpha_tilde, self.beta_tilde

    @property
    def norms(self) -> tuple[float, float]:
        """The norms of μ and ν."""
        return math.hypot(self.alpha, self.beta), math.hypot(self.alpha_tilde, self.beta_tilde)

    @property
    def sq_error(self) -> float:
        """The squared error of this start in rank-one sensing."""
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
    """A start at θ = 0, which is the usual one of an index model that can learn from there."""

    def description(self, whole: bool) -> None:
        return None

    def __str__(self) -> str:
        return "a start at zero"


@dataclass(frozen=True, eq=False, repr=False)
class Vectors:
    """A start that is given in full.

    iterate: (μ, ν) for a bilinear problem, or else one array. Several components or units are its columns.
    truth: the same for the truth, which may have any size. A `DataProblem` has its own, so leave it out there.

    >>> print(Vectors(iterate=[0.5, 0.5, 0], truth=[1, 0, 0]))
    a start given in full
    """

    # Whatever is given, these hold a tuple with one matrix for each side once the start is built.
    iterate: Any
    truth: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "iterate", _matrices("the iterate", self.iterate))
        if self.truth is not None:
            object.__setattr__(self, "truth", _matrices("the truth", self.truth))

    def require_sizes(self, sizes: Sequence[int]) -> None:
        """Raise ValueError unless the iterate and the truth have a matrix for each side, with so many rows."""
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


def start_from(stored: object) -> Start:
    """Return the start that a file or a command gives as an overlap, four coordinates, "random" or a dictionary."""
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
    """Check the vectors that a user gave, and return one matrix for each side. A pair of arrays is two sides."""
    is_sides = isinstance(given, tuple | list) and len(given) in (1, 2) and all(np.ndim(side) for side in given)
    matrices = []
    for side in given if is_sides else [given]:
        matrix = real_array(name, np.reshape(side, (-1, 1)) if np.ndim(side) == 1 else side, 2).astype(float)
        require_finite(name, matrix)
        matrix.flags.writeable = False
        matrices.append(matrix)
    return tuple(matrices)
