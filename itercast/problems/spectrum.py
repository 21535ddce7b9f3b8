"""The covariance of normal features. SGD and prox-linear commute with rotations, so only its eigenvalues matter."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from itercast.data import read_rows
from itercast.data.arrays import real_array, require_finite
from itercast.model.fields import described
from itercast.support.checks import Array, number, require_memory

_FAINTEST = 1e-14  # All eigenvalues below this share of the largest form one group.
_ROUNDING = 1e-10  # A matrix's eigenvalues below this share of the largest are taken as zero.


@dataclass(frozen=True)
class PowerLaw:
    """A spectrum with eigenvalues ∝ 1/j^decay for j = 1, …, d, and a mean of 1. A plain number stands for this.

    decay: the exponent, from 0 to 10.

    >>> PowerLaw(1).eigenvalues(2).round(2)
    array([1.33, 0.67])
    """

    decay: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "decay", number("decay", self.decay, 0, 10))

    def eigenvalues(self, d: int) -> Array:
        """Return the d eigenvalues, largest first."""
        require_memory(20.0 * d, f"a spectrum of {d:,} eigenvalues", "lower d")
        values = np.arange(1.0, d + 1) ** -self.decay
        return values / values.mean()  # type: ignore[no-any-return]


class Groups(NamedTuple):
    """A spectrum in which eigenvalues that are nearly equal are treated as equal."""

    values: Array  # These are the groups' mean eigenvalues.
    counts: Array  # Each group holds so many eigenvalues.
    members: Array | None  # This gives each eigenvalue's group, unless the spectrum is flat.

    def grams(self, columns: Array) -> Array:
        """Return, for each group, the Gram matrix of the entries that these columns have in that group."""
        if self.members is None:
            return (columns.T @ columns)[None]
        width = columns.shape[1]
        grams = np.empty((len(self.values), width, width))
        for a, b in zip(*np.triu_indices(width), strict=True):
            grams[:, a, b] = grams[:, b, a] = np.bincount(self.members, columns[:, a] * columns[:, b])
        return grams


class Spectrum:
    """The covariance of one feature vector. It keeps what it computes, so only a first prediction costs O(d)."""

    def __init__(self, d: int, source: PowerLaw | Array | None = None) -> None:
        """Take a power law, eigenvalues or a covariance matrix as the source, or None for the identity."""
        self.d = d
        self.source = source
        self._groups: dict[float, Groups] = {}
        self._pattern_grams: dict[tuple[int, int, float], Array] = {}

    @classmethod
    def of(cls, name: str, given: "GivenSpectrum", d: int) -> "Spectrum":
        """Check what a user gave as the setting `name`, and return it as the spectrum of d features."""
        if isinstance(given, Spectrum):
            return given if given.d == d else cls.of(name, given.source, d)
        if isinstance(given, Real):
            given = PowerLaw(float(given))
        if given is None or isinstance(given, PowerLaw):
            return cls(d, None if given == PowerLaw(0) else given)
        require_memory(5.0 * np.size(given), name, "give its eigenvalues, or fewer of them")
        source = real_array(name, given, 2 if np.ndim(given) == 2 and np.shape(given)[1] > 1 else 1).astype(float)
        require_finite(name, source)
        if set(source.shape) != {d}:
            raise ValueError(f"{name} must hold {d:,} eigenvalues or be {d:,} × {d:,}, got shape {source.shape}")
        if source.ndim == 2 and np.abs(source - source.T).max() > 1e-6 * np.abs(source).max():
            raise ValueError(f"{name} is not symmetric, so it is not a covariance matrix")
        if source.ndim == 1:
            source = _without_rounding(source)
        spectrum = cls(d, None if source.ndim == 1 and (source == 1).all() else source)
        if spectrum.values.min() < 0 or not 1e-100 < spectrum.values.max() < 1e100:
            low, high = spectrum.values.min(), spectrum.values.max()
            raise ValueError(f"{name} must have eigenvalues of 0 or more, and not all 0, got {low:.3g} to {high:.3g}")
        return spectrum

    @property
    def is_flat(self) -> bool:
        """Whether the covariance is the identity."""
        return self.source is None

    @cached_property
    def values(self) -> Array:
        """The eigenvalues."""
        if self.source is None:
            return np.ones(self.d)
        if isinstance(self.source, PowerLaw):
            return self.source.eigenvalues(self.d)
        return self.source if self.source.ndim == 1 else self._decomposition[0]

    @cached_property
    def roots(self) -> Array:
        """The square roots of the eigenvalues."""
        return np.sqrt(self.values)

    @cached_property
    def trace(self) -> float:
        """The sum of the eigenvalues."""
        return float(self.d if self.is_flat else self.values.sum())

    @cached_property
    def top(self) -> float:
        """The largest eigenvalue."""
        return float(1 if self.is_flat else self.values.max())

    @cached_property
    def effective_size(self) -> float:
        """The effective dimension (Σs)²/Σs², which takes the place of d in the gap between runs and theory."""
        return float(self.d if self.is_flat else 1 / np.sum((self.values / self.trace) ** 2))

    @property
    def eigenvectors(self) -> Array | None:
        """The eigenvectors, as columns, if the spectrum was given as a covariance matrix."""
        return self._decomposition[1] if isinstance(self.source, np.ndarray) and self.source.ndim == 2 else None

    @cached_property
    def is_diagonal(self) -> bool:
        """Whether the features are uncorrelated in the user's own coordinates."""
        matrix = self.source
        if not isinstance(matrix, np.ndarray) or matrix.ndim == 1:
            return True
        return bool(np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()))

    def rotated(self, columns: Array) -> Array:
        """Take vectors from the user's coordinates into the eigenbasis."""
        return self._decomposition[1].T @ columns if np.ndim(self.source) == 2 else columns  # type: ignore[arg-type]

    def groups(self, ratio: float) -> Groups:
        """Group the eigenvalues that lie within this ratio of each other. At a ratio of 1, only equal ones do."""
        if self.is_flat:
            return Groups(np.ones(1), np.array([float(self.d)]), None)
        if ratio not in self._groups:
            levels = (
                np.log(np.maximum(self.values / self.top, _FAINTEST)) // math.log(ratio) if ratio > 1 else self.values
            )
            _, members, counts = np.unique(-levels, return_inverse=True, return_counts=True)
            self._groups[ratio] = Groups(np.bincount(members, self.values) / counts, counts.astype(float), members)
        return self._groups[ratio]

    def patterns(self, truths: int, others: int) -> Array:
        """Return the fixed vectors that a `State` stands for, as columns that are orthonormal under the covariance.

        The first `truths` are the truth's, and the others make up the rest of a start. They begin as patterns of signs,
        with (1, 1, …) first for the truth and (−1, 1, …) first for the rest.
        """
        numbers = np.r_[2 * np.arange(truths), 2 * np.arange(others) + 1]
        signs = 1.0 - 2 * (np.bitwise_count(np.arange(1, self.d + 1)[:, None] & numbers) % 2)
        triangle = np.asarray(np.linalg.qr(self.roots[:, None] * signs, mode="r"))
        if len(triangle) < len(numbers) or np.abs(triangle.diagonal()).min() < 1e-7 * math.sqrt(self.trace):
            raise ValueError("the spectrum has too few directions for this start: give it in full, as Vectors")
        return signs @ np.linalg.inv(triangle * np.sign(triangle.diagonal())[:, None])  # type: ignore[no-any-return]

    def pattern_grams(self, truths: int, others: int, ratio: float) -> Array:
        """Return what each group of eigenvalues adds to the covariance of the projections on the `patterns`."""
        if self.is_flat:
            return np.eye(truths + others)[None]
        key = truths, others, ratio
        if key not in self._pattern_grams:
            self._pattern_grams[key] = self.groups(ratio).grams(self.roots[:, None] * self.patterns(truths, others))
        return self._pattern_grams[key]

    def description(self, whole: bool) -> object:
        """Return the spectrum in JSON's types. A long array is replaced by its digest, unless it is wanted `whole`."""
        if isinstance(self.source, PowerLaw):
            return self.source.decay
        return described(self.source, whole) if whole else self._short_description

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spectrum) and (self.d, self.description(False)) == (other.d, other.description(False))

    def __hash__(self) -> int:
        return hash(self.d)

    def __repr__(self) -> str:
        return repr(self.source if isinstance(self.source, PowerLaw) else self._short_description)

    def __str__(self) -> str:
        if isinstance(self.source, PowerLaw):
            return f"1/j^{self.source.decay:g}"
        return "flat" if self.is_flat else f"{self.values.max():.3g} to {self.values.min():.3g}"

    @cached_property
    def _short_description(self) -> object:
        return described(self.source)

    @cached_property
    def _decomposition(self) -> tuple[Array, Array]:
        """The eigenvalues of a covariance matrix, largest first, and its eigenvectors."""
        values, vectors = np.linalg.eigh(self.source)  # type: ignore[arg-type]
        values[np.abs(values) < _ROUNDING * np.abs(values).max()] = 0
        return _without_rounding(values[::-1]), vectors[:, ::-1]


GivenSpectrum: TypeAlias = Spectrum | PowerLaw | ArrayLike | None


def _without_rounding(values: Array) -> Array:
    """Set to zero the slightly negative eigenvalues that rounding gives a singular covariance."""
    return np.where((values < 0) & (values > -1e-5 * values.max()), 0.0, values)


def size_of(spectrum: GivenSpectrum) -> int | None:
    """Return the number of features that a user's spectrum shows, or None if it would suit any number."""
    if isinstance(spectrum, Spectrum):
        return spectrum.d
    is_array = spectrum is not None and not isinstance(spectrum, PowerLaw) and np.ndim(spectrum)
    return len(spectrum) if is_array else None  # type: ignore[arg-type]


def read_spectrum(path: str) -> Array:
    """Read a file that holds a row or a column of eigenvalues, or a covariance matrix."""
    return np.squeeze(read_rows(path)[0])
