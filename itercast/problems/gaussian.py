"""Problems with normal features, whose output depends on a few projections of them.

A sample has one independent feature vector x for each *side* of the model: an side model has one side, and matrix
sensing has two. On each side the iterate W is d × k and the truth W★ is d × k★, and the *projections* of a sample are
u = Wᵀx and u★ = W★ᵀx. θ holds the columns of W, side after side, in the eigenbasis of the features' covariance Σ.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from itercast.model import SQ_ERROR, AbstractProblem, Quantity
from itercast.model.fields import described
from itercast.model.problem import Rng, Samples, Start
from itercast.model.sampling import Sampling
from itercast.problems.data_sets import TRAIN_LOSS, DataSet, checked_sampling
from itercast.problems.designs import Design
from itercast.problems.outputs import CompiledModel
from itercast.problems.spectrum import Groups, Spectrum, read_spectrum
from itercast.problems.starts import COORDINATES, RandomStart, State, Vectors, start_from
from itercast.support.checks import Array

MOST_COLUMNS = 16  # W and W★ can each have so many columns.
_SIDES = ("", ""), ("_tilde", "\u0303")  # These mark a side's quantities in names and in labels.
_START_DRAWS = 4096  # So many samples give the typical training loss at a start.


class StartMoments(NamedTuple):
    """The second moments of a start on one side, where W = W★M + D and Dᵀx is uncorrelated with W★ᵀx."""

    groups: Groups
    coefficients: Array  # This is M, which is k★ × k.
    covariances: Array  # Each group of eigenvalues adds so much to the covariance of [W★ | D]ᵀx.

    def coordinates(self) -> Array:
        """Return the triangular factor R of Σ^½[W★ | W] = QR."""
        truths = len(self.coefficients)
        roots = roots_of(self.covariances.sum(axis=0)).T
        roots[:, truths:] += roots[:, :truths] @ self.coefficients
        return triangle_of(list(roots.T))


class Curvature(NamedTuple):
    """The curvature of the loss at the truth, which sets the safe learning rates.

    Below, φ is the derivative of the output in one projection, and J is a row of the Jacobian.
    """

    mean: float  # This is E[φ²ℓ″], the Hessian's eigenvalue in a direction of unit variance.
    top: float  # This is the Hessian's largest eigenvalue, or a bound on it.
    noise_gain: float  # This is E[φ²‖J‖²ℓ″]/E[φ²], which says how much gradient noise an error causes.


class GaussianProblem(AbstractProblem):
    """The base of `Problem` and `IndexModel`, which differ in how the output depends on the projections."""

    vectorised = True
    sigma: float
    design: Design
    n: int | None
    shuffle: bool
    drop_last: bool

    @property
    @abstractmethod
    def spectra(self) -> tuple[Spectrum, ...]:
        """The covariance of the features on each side."""

    @property
    @abstractmethod
    def widths(self) -> tuple[int, int]:
        """The numbers k★ and k of columns in the truth and in the iterate."""

    @property
    @abstractmethod
    def compiled(self) -> CompiledModel:
        """The link, the loss and the noise, as kernels take them."""

    @property
    @abstractmethod
    def curvature(self) -> Curvature:
        """The curvature of the loss at the truth."""

    @abstractmethod
    def outputs_of(self, u: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        """Return the output, and its gradient on each side, from each side's projections of shape (…, k, m)."""

    @abstractmethod
    def quantities_at(self, coordinates: Sequence[Array]) -> Mapping[str, Array]:
        """Return the quantities of an iterate, from the triangular factor R of Σ^½[W★ | W] = QR on each side."""

    @property
    def degree(self) -> int | None:
        """The degree of the output as a polynomial in one projection, or None if it is not a polynomial."""
        return 1

    @property
    def has_kinks(self) -> bool:
        """Whether the output's gradient jumps anywhere."""
        return False

    def detail(self, norm: float) -> int:
        """Return how often a quadrature rule's nodes must double to resolve the output on projections of this size."""
        return 0

    @property
    def has_saddle(self) -> bool:
        """Whether the mean gradient has no part towards the truth at a start with no overlap."""
        return True

    @property
    def is_even(self) -> bool:
        """Whether −θ gives the same output as θ."""
        return True

    @property
    def is_odd(self) -> bool:
        """Whether −θ gives the negative of the output of θ."""
        return False

    def observed(self, signal: Array, rng: Rng) -> Array:
        """Draw the targets y, given the truth's output."""
        return signal + self.sigma * rng.standard_normal(signal.shape[-1:])  # type: ignore[no-any-return]

    @property
    def objective(self) -> Quantity:
        return SQ_ERROR

    @property
    def sampling(self) -> Sampling:
        return checked_sampling(self.n, self.shuffle, self.drop_last)

    @property
    def data_set_quantities(self) -> tuple[Quantity, ...]:
        """The quantities that only a finite data set has."""
        return () if self.n is None else (TRAIN_LOSS,)

    def overlap_quantities(self, column: str) -> tuple[Quantity, ...]:
        """Describe the overlap matrices of each side, whose axes are named after what a column of W is called."""
        quantities = []
        for suffix, tilde in _SIDES[: len(self.spectra)]:
            quantities += [
                Quantity(f"truth_overlap{suffix}", f"R{tilde}", "linear", dims=(column, f"true_{column}")),
                Quantity(f"self_overlap{suffix}", f"Q{tilde}", "linear", dims=(column, f"other_{column}")),
            ]
        return tuple(quantities)

    def overlaps_at(self, coordinates: Sequence[Array]) -> dict[str, Array]:
        """Return the overlap matrices WᵀΣW★ and WᵀΣW of each side, from any factor of the projections' covariance."""
        truths = self.widths[0]
        overlaps = {}
        for (suffix, _), factor in zip(_SIDES, coordinates, strict=False):
            products = np.einsum("...ia,...ib->...ab", factor[..., truths:], factor)
            overlaps[f"truth_overlap{suffix}"] = products[..., :truths]
            overlaps[f"self_overlap{suffix}"] = products[..., truths:]
        return overlaps

    @property
    def dimension(self) -> int:
        return max(spectrum.d for spectrum in self.spectra)

    @property
    def is_flat(self) -> bool:
        """Whether the features on every side are standard normal."""
        return all(spectrum.is_flat for spectrum in self.spectra)

    @property
    def effective_size(self) -> float:
        """The smallest effective dimension (Σs)²/Σs² of a side, where s are its eigenvalues."""
        return min(spectrum.effective_size for spectrum in self.spectra)

    def checked_start(self, start: Start) -> State | Vectors | RandomStart:
        if start is None:
            return State.from_overlap(0.9)
        if not isinstance(start, State | Vectors | RandomStart):
            raise ValueError(f"start must be a State, Vectors or a RandomStart, got {start!r}")
        if isinstance(start, Vectors):
            if start.truth is None:
                raise ValueError("Vectors must give the truth too, unless the problem is a DataProblem")
            start.require_sizes([spectrum.d for spectrum in self.spectra])
        return start

    def begin(self, start: Start, rng: Rng) -> tuple[Array, list[Array] | DataSet]:
        """Return the first θ, and W★ᵀ of shape (…, k★, d) for each side. With `n`, the truth comes with a data set."""
        pairs = [self._first_vectors(side, start, rng) for side in range(len(self.spectra))]
        iterates = [iterate.reshape(*iterate.shape[:-2], -1) for _, iterate in pairs]
        theta = np.concatenate(iterates, axis=-1)
        truths = [truth for truth, _ in pairs]
        return theta, truths if self.n is None else DataSet(truths, self.draw(truths, self.n, rng))

    def rows(self, truth: DataSet, numbers: Array) -> Samples:
        return truth.rows(numbers)

    def draw(self, truth: list[Array], count: int, rng: Rng) -> Samples:
        features = []
        for spectrum in self.spectra:
            normal = partial(rng.standard_normal, (count, spectrum.d))
            rows = self.design.transform(normal(), normal)
            if not spectrum.is_flat:
                rows *= spectrum.roots
            features.append(rows)
        signal, _ = self.outputs_of([_projections(*pair) for pair in zip(truth, features, strict=True)])
        return *features, self.observed(signal, rng)

    def output(self, theta: Array, samples: Samples) -> Array:
        return self._output_and_slopes(theta, samples)[0]

    def jacobian(self, theta: Array, samples: Samples) -> Array:
        slopes = self._output_and_slopes(theta, samples)[1]
        parts = [
            phi[..., a, :, None] * X for phi, X in zip(slopes, samples, strict=False) for a in range(phi.shape[-2])
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def gradient(self, theta: Array, samples: Samples) -> Array:
        output, slopes = self._output_and_slopes(theta, samples)
        weights = self.loss_function.gradient(output, samples[-1])[..., None, :] / output.shape[-1]
        parts = [((phi * weights) @ X).reshape(*theta.shape[:-1], -1) for phi, X in zip(slopes, samples, strict=False)]
        return np.concatenate(parts, axis=-1)

    def measure(self, theta: Array, truth: list[Array] | DataSet) -> Mapping[str, Array]:
        if isinstance(truth, DataSet):
            return {**self.measure(theta, truth.truth), TRAIN_LOSS.name: self._train_loss(theta, truth.samples)}
        triangles = []
        for spectrum, true_vectors, iterate in zip(self.spectra, truth, self.matrices(theta), strict=True):
            columns = [*np.moveaxis(true_vectors, -2, 0), *np.moveaxis(iterate, -2, 0)]
            triangles.append(triangle_of(columns if spectrum.is_flat else [spectrum.roots * each for each in columns]))
        return self.quantities_at(triangles)

    def at_start(self, start: Start) -> Mapping[str, Array | float]:
        coordinates = [moments.coordinates() for moments in self.start_moments(start, math.inf)]
        typical_loss = {} if self.n is None else {TRAIN_LOSS.name: self._fresh_loss(coordinates)}
        return {**self.quantities_at(coordinates), **typical_loss}

    def is_random(self, start: Start) -> bool:
        return isinstance(start, RandomStart) or self.n is not None

    def matrices(self, theta: Array) -> list[Array]:
        """Split θ into the matrix Wᵀ of each side."""
        matrices = []
        first = 0
        width = self.widths[1]
        for spectrum in self.spectra:
            matrices.append(
                theta[..., first : first + width * spectrum.d].reshape(*theta.shape[:-1], width, spectrum.d)
            )
            first += width * spectrum.d
        return matrices

    def start_moments(self, start: Start, ratio: float) -> list[StartMoments]:
        """Return the second moments of a start on each side, with eigenvalues within this ratio grouped.

        A random start is represented by a typical one that has no overlap with the truth.
        """
        return [self._start_moments(side, start, ratio) for side in range(len(self.spectra))]

    def numbers_per_sample(self, start: Start) -> float:
        return self.widths[1] * sum(spectrum.d for spectrum in self.spectra)

    def numbers_per_trial(self) -> float:
        return (self.n or 0) * (8.0 + sum(spectrum.d for spectrum in self.spectra))

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> AbstractProblem:
        """Build the problem from stored settings, in which a spectrum may be the name of a file that holds it."""
        files = {name: path for name, path in settings.items() if name.startswith("spectrum") and isinstance(path, str)}
        return super().from_settings({**settings, **{name: read_spectrum(path) for name, path in files.items()}})

    def start_from(self, stored: object) -> Start:
        return start_from(stored)

    def start_columns(self, start: Start) -> dict[str, Any]:
        if isinstance(start, State):
            return {f"start_{name}": value for name, value in zip(COORDINATES, start.coordinates, strict=True)}
        return {"start": "vectors" if isinstance(start, Vectors) else described(start) or "zeros"}

    def _output_and_slopes(self, theta: Array, samples: Samples) -> tuple[Array, Sequence[Array]]:
        """Return the output on these samples, and its gradient in the projections of each side."""
        return self.outputs_of([_projections(*pair) for pair in zip(self.matrices(theta), samples, strict=False)])

    def _train_loss(self, theta: Array, samples: Samples) -> Array:
        """Return the mean loss over a whole data set. Any first axis of steps in θ is taken in one matrix product."""
        trial_axes = samples[-1].ndim - 1
        steps = theta.reshape(-1, *theta.shape[theta.ndim - 1 - trial_axes :])
        projections = []
        for matrix, X in zip(self.matrices(np.moveaxis(steps, 0, -2)), samples, strict=False):
            flat = matrix.reshape(*matrix.shape[:trial_axes], -1, X.shape[-1]) @ X.mT
            projections.append(flat.reshape(*matrix.shape[:-1], -1))
        losses = self.loss_function.value(self.outputs_of(projections)[0], samples[-1][..., None, :])
        means = np.moveaxis(losses.mean(axis=-1), -1, 0).reshape(theta.shape[:-1])
        return np.asarray(self.loss_function.reported_scale * means)

    def _fresh_loss(self, coordinates: Sequence[Array]) -> float:
        """Return the mean loss over some fixed fresh samples, for an iterate with these coordinates."""
        rng = np.random.default_rng(0)
        truths = self.widths[0]
        projections = [R.T @ rng.standard_normal((len(R), _START_DRAWS)) for R in coordinates]
        signal, _ = self.outputs_of([each[:truths] for each in projections])
        output, _ = self.outputs_of([each[truths:] for each in projections])
        losses = self.loss_function.value(output, self.observed(signal, rng))
        return float(self.loss_function.reported_scale * losses.mean())

    def _overlaps_of(self, side: int, start: State | RandomStart) -> tuple[Array, float]:
        """Return M and the length of each column of D, where W = W★M + D, for a start that is not given in full."""
        if not isinstance(start, State):
            return np.zeros(self.widths), 1.0 if isinstance(start, RandomStart) else 0.0
        alpha, beta = start.coordinates[2 * side : 2 * side + 2]
        return alpha * np.eye(*self.widths), beta

    def _start_moments(self, side: int, start: Start, ratio: float) -> StartMoments:
        """Return the second moments of a start on one side."""
        spectrum = self.spectra[side]
        truths, width = self.widths
        groups = spectrum.groups(ratio)
        if isinstance(start, Vectors):
            truth, iterate = (
                spectrum.roots[:, None] * spectrum.rotated(each[side]) for each in (start.truth, start.iterate)
            )
            M = np.linalg.lstsq(truth, iterate)[0]
            return StartMoments(groups, M, groups.grams(np.hstack([truth, iterate - truth @ M])))
        M, beta = self._overlaps_of(side, start)
        lengths = np.r_[np.ones(truths), np.full(width, beta)]
        return StartMoments(groups, M, spectrum.pattern_grams(truths, width, ratio) * np.outer(lengths, lengths))

    def _first_vectors(self, side: int, start: Start, rng: Rng) -> tuple[Array, Array]:
        """Return W★ᵀ and the first Wᵀ of one side. With a flat spectrum, the truth lies in a random direction."""
        spectrum = self.spectra[side]
        truths, width = self.widths
        normal = rng.standard_normal((truths + width, spectrum.d))
        trials = normal.shape[:-2]
        if isinstance(start, Vectors):
            truth, iterate = (spectrum.rotated(each[side]).T for each in (start.truth, start.iterate))
            return np.tile(truth, (*trials, 1, 1)), np.tile(iterate, (*trials, 1, 1))
        if spectrum.is_flat:
            orthonormal, triangle = np.linalg.qr(normal.mT)
            signs = np.sign(np.diagonal(triangle, axis1=-2, axis2=-1))  # The signs that QR gives are not random.
            basis = orthonormal.mT * signs[..., None]
        else:
            basis = np.tile(spectrum.patterns(truths, width).T, (*trials, 1, 1))
        truth = basis[..., :truths, :].copy()
        if isinstance(start, RandomStart):
            iterate = rng.standard_normal((width, spectrum.d))
            return truth, iterate / np.linalg.norm(spectrum.roots * iterate, axis=-1, keepdims=True)
        M, beta = self._overlaps_of(side, start)
        return truth, M.T @ truth + beta * basis[..., truths:, :]


def triangle_of(columns: list[Array]) -> Array:
    """Return the R of these columns' QR decomposition, by Gram–Schmidt. Their leading axes broadcast."""
    shape = np.broadcast_shapes(*(column.shape[:-1] for column in columns))
    R = np.zeros((*shape, len(columns), len(columns)))
    units: list[Array] = []
    for j, column in enumerate(columns):
        for i, unit in enumerate(units):
            R[..., i, j] = along = np.vecdot(column, unit)
            column = column - along[..., None] * unit
        R[..., j, j] = length = np.sqrt(np.vecdot(column, column))
        if j + 1 < len(columns):
            units.append(column / (length[..., None] + 1e-300))
    return R


def roots_of(grams: Array) -> Array:
    """Return a factor L with LLᵀ = G for each Gram matrix G, with the longest column first.

    The rows are rescaled before the decomposition, so a tiny variance keeps its digits beside a large one.
    """
    sizes = np.sqrt(np.einsum("...ii->...i", grams))[..., None] + 1e-150
    values, vectors = np.linalg.eigh(grams / sizes / sizes.mT)
    return (sizes * vectors * np.sqrt(values.clip(0))[..., None, :])[..., ::-1]  # type: ignore[no-any-return]


def _projections(matrix: Array, rows: Array) -> Array:
    """Return the projections of each row on each vector in the matrix, with the samples along the last axis."""
    return (rows @ matrix.mT).mT
