"""Low-rank matrix sensing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from itercast.algorithms import sensing
from itercast.algorithms.linear import times
from itercast.model import SQ_ERROR, Quantity
from itercast.model.fields import opt_in, optional
from itercast.model.losses import SQUARED
from itercast.model.problem import Samples, Start
from itercast.problems.data_sets import sampling_in_words
from itercast.problems.designs import Design
from itercast.problems.gaussian import MOST_COLUMNS, Curvature, GaussianProblem
from itercast.problems.outputs import IDENTITY, CompiledModel
from itercast.problems.spectrum import Spectrum, size_of
from itercast.problems.starts import COORDINATES, MAX_SCALE, State, Vectors, sq_error
from itercast.support.checks import Array, checked_int, number

RANK_ONE_QUANTITIES = (
    Quantity("alpha", "α", "linear", COORDINATES[:2]),
    Quantity("beta", "β", "square", COORDINATES[:2]),
    Quantity("alpha_tilde", "α̃", "linear", COORDINATES[2:]),
    Quantity("beta_tilde", "β̃", "square", COORDINATES[2:]),
    SQ_ERROR,
)


@dataclass(frozen=True, eq=False, repr=False)
class Problem(GaussianProblem):
    """Matrix sensing: y = Σₐ ⟨x, μ★ₐ⟩⟨z, ν★ₐ⟩ + σε, with independent normal x ∈ ℝᵈ, z ∈ ℝ^d̃ and ε.

    d: the length of x. It may be left out if the spectrum shows it.
    sigma: the standard deviation σ of the noise.
    d_tilde: the length d̃ of z, which by default is d.
    spectrum: the covariance of x, as eigenvalues, a matrix or a `PowerLaw`. By default x is standard normal.
    spectrum_tilde: the covariance of z. By default it is that of x, if that is a power law or d̃ = d.
    rank: the rank of the truth. Each ⟨x, μ★ₐ⟩ and ⟨z, ν★ₐ⟩ has unit variance, unless `Vectors` gives the truth.
    iterate_rank: the rank of the matrix that is learned, which by default is the same.
    design: the law of the rows, as for `simulate`.
    n: the size of a data set, which each trial draws once and then reuses. By default every sample is fresh.
    shuffle: go through the n samples in shuffled epochs, and not with replacement. Then m = n is a full batch.
    drop_last: leave out the short last batch of each shuffled epoch.

    >>> print(Problem(d=200, sigma=0.1, spectrum=1, rank=2))
    d = 200, σ = 0.1, spectrum 1/j^1, rank 2
    """

    d: int = None  # type: ignore[assignment]
    sigma: float = 0.0
    d_tilde: int = None  # type: ignore[assignment]
    spectrum: Any = optional(None)
    spectrum_tilde: Any = optional(None)
    rank: int = optional(1)
    iterate_rank: int | None = optional(None)
    design: Design = optional(Design())
    n: int | None = opt_in(None)
    shuffle: bool = opt_in(False)
    drop_last: bool = opt_in(False)

    name = "sensing"
    title = "matrix sensing"

    def __post_init__(self) -> None:
        self._remember_as_given("d", "d_tilde", "iterate_rank")
        d = checked_int("d", size_of(self.spectrum) if self.d is None else self.d, 3)
        d_tilde = size_of(self.spectrum_tilde) or d if self.d_tilde is None else self.d_tilde
        self._set(d=d, sigma=number("sigma", self.sigma, 0, MAX_SCALE), d_tilde=checked_int("d_tilde", d_tilde, 3))
        for name, size in (("spectrum", self.d), ("spectrum_tilde", self.d_tilde)):
            if getattr(self, name) is not None:
                self._set(**{name: Spectrum.of(name, getattr(self, name), size)})
        self._set(n=self.sampling.rows)
        most = min(MOST_COLUMNS, self.d_min // 2)
        self._set(rank=checked_int("rank", self.rank, 1, most))
        if self.iterate_rank is not None:
            width = checked_int("iterate_rank", self.iterate_rank, 1, most)
            self._set(iterate_rank=None if width == self.rank else width)

    @cached_property
    def spectra(self) -> tuple[Spectrum, ...]:
        first = self.spectrum or Spectrum(self.d)
        shared = self.d_tilde == self.d or not isinstance(first.source, np.ndarray)
        return first, self.spectrum_tilde or Spectrum.of("spectrum", first if shared else None, self.d_tilde)

    @property
    def widths(self) -> tuple[int, int]:
        return self.rank, self.iterate_rank or self.rank

    @cached_property
    def is_rank_one(self) -> bool:
        """Whether both the truth and the iterate have rank one."""
        return self.widths == (1, 1)

    @property
    def d_max(self) -> int:
        """The length of the longer feature vector."""
        return max(self.d, self.d_tilde)

    @property
    def d_min(self) -> int:
        """The length of the shorter feature vector."""
        return min(self.d, self.d_tilde)

    @property
    def quantities(self) -> tuple[Quantity, ...]:
        overlaps = RANK_ONE_QUANTITIES[:-1] if self.is_rank_one else self.overlap_quantities("component")
        return *overlaps, *self.data_set_quantities, SQ_ERROR

    @property
    def measures_slowly(self) -> bool:
        return self.n is not None

    @property
    def compiled(self) -> CompiledModel:
        return CompiledModel(IDENTITY, SQUARED.shape, self.sigma, 0.0, 0.0)

    @cached_property
    def curvature(self) -> Curvature:
        trace = max(spectrum.trace for spectrum in self.spectra)
        return Curvature(1.0, sum(spectrum.top for spectrum in self.spectra), (2 * self.widths[1] + 2) * trace)

    def outputs_of(self, u: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        products = u[0] * u[1]
        return products[..., 0, :] if products.shape[-2] == 1 else products.sum(axis=-2), u[::-1]

    def quantities_at(self, coordinates: Sequence[Array]) -> Mapping[str, Array]:
        R, R_tilde = coordinates
        if self.is_rank_one:
            state = R[..., 0, 1], R[..., 1, 1], R_tilde[..., 0, 1], R_tilde[..., 1, 1]
            return dict(
                zip(COORDINATES, state, strict=True), sq_error=sq_error(*state, R[..., 0, 0] * R_tilde[..., 0, 0])
            )
        signs = np.where(np.arange(R.shape[-1]) < self.rank, -1.0, 1.0)
        difference = np.einsum("...ia,...ja->...ij", R * signs, R_tilde)
        return self.overlaps_at(coordinates) | {"sq_error": np.sum(difference**2, axis=(-2, -1))}

    def at_start(self, start: Start) -> Mapping[str, Any]:
        if self.is_rank_one and isinstance(start, State) and self.n is None:
            return vars(start) | {"sq_error": start.sq_error}
        return super().at_start(start)

    def for_start(self, start: Start) -> "Problem":
        """Return the problem with the ranks that a start which is given in full has."""
        if isinstance(start, Vectors) and (start.truth[0].shape[1], start.iterate[0].shape[1]) != self.widths:
            return self.with_settings(rank=start.truth[0].shape[1], iterate_rank=start.iterate[0].shape[1])
        return self

    def ridge_step(self, theta: Array, samples: Samples, lam: float) -> Array | None:
        """Take a prox-linear step without forming the Jacobian, or return None if the rank is above one."""
        X, Z, y = samples
        return sensing.step(theta, X, Z, y, lam) if self.is_rank_one else None

    def blocks(self) -> list[slice]:
        """Return the parts of θ that alternating minimisation refits in turn, which are μ and ν."""
        return [slice(self.d), slice(self.d, None)] if self.is_rank_one else []

    def block_jacobian(self, theta: Array, samples: Samples, index: int) -> Array:
        """Return the derivatives of the output in μ, for an index of 0, or in ν."""
        other = 1 - index
        return times(samples[other], theta[..., self.blocks()[other]])[..., None] * samples[index]

    def least_error(self, samples: Any) -> Any:
        """Return the Cramér–Rao limit, or 0 with a spectrum, where a biased estimate can do far better."""
        parameters = self.rank * (self.d + self.d_tilde - self.rank) if self.is_flat and self.n is None else 0
        return self.sigma**2 * parameters / samples

    def settings(self, whole: bool = False) -> dict[str, Any]:
        """Return the settings without the name, since a stored problem that has no name is this one."""
        return {name: value for name, value in super().settings(whole).items() if name != "name"}

    def __str__(self) -> str:
        parts = [f"d = {self.d:,}"]
        if self.d_tilde != self.d:
            parts.append(f"d̃ = {self.d_tilde:,}")
        parts.append(f"σ = {self.sigma:g}")
        if not self.is_flat:
            parts.append(f"spectrum {' and '.join(dict.fromkeys(map(str, self.spectra)))}")
        if not self.is_rank_one:
            parts.append(f"rank {self.rank}" + (f" fitted with {self.iterate_rank}" if self.iterate_rank else ""))
        return ", ".join(parts + sampling_in_words(self.sampling))
