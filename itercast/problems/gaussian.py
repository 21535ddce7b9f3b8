"""Problems whose samples have independent normal *views*, and whose output depends on a few projections of each.

In each view the iterate W is d × k and the truth W★ is d × k★. θ holds the columns of W, view after view, in the
covariance's eigenbasis. The output is f(u), where u holds the projections Wᵀx.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from itercast.model import SQ_ERROR, AbstractProblem, Quantity
from itercast.model.fields import described
from itercast.model.problem import Samples
from itercast.model.sampling import Sampling
from itercast.problems.data_sets import TRAIN_LOSS, DataSet, checked_sampling
from itercast.problems.designs import Design
from itercast.problems.outputs import Output
from itercast.problems.spectrum import Groups, Spectrum, read_spectrum
from itercast.problems.starts import COORDINATES, RandomStart, State, Vectors, start_from
from itercast.support.checks import Array

MOST_COLUMNS = 16  # of W or of W★
_START_DRAWS = 4096  # So many samples give the typical training loss at a start.


class Frame(NamedTuple):
    """Where a start stands in one view: W = W★M + D, and the projections on D are uncorrelated with the truth's."""

    groups: Groups
    M: Array  # k★ × k
    grams: Array  # for each group of eigenvalues, its share of the covariance of the projections on [W★ | D]

    def coordinates(self) -> Array:
        """As `GaussianProblem.quantities_at` takes them."""
        truths = len(self.M)
        total = self.grams.sum(axis=0)
        roots = roots_of(total).T
        roots[:, truths:] += roots[:, :truths] @ self.M
        return triangle_of(list(roots.T))


class Curvature(NamedTuple):
    """Of the loss at the truth, with φ the gradient of f and s the eigenvalues. It sets the safe step sizes."""

    mean: float  # E φ² ℓ″, for one projection
    top: float  # the Hessian's largest eigenvalue, or a bound on it
    bulk: float  # E[φ² ‖J‖²]ℓ″/E φ², with J a row of the Jacobian


class GaussianProblem(AbstractProblem):
    vectorised = True
    sigma: float
    design: Design
    n: int | None
    shuffle: bool
    drop_last: bool

    @property
    @abstractmethod
    def views(self) -> tuple[Spectrum, ...]: ...

    @property
    @abstractmethod
    def widths(self) -> tuple[int, int]:
        """k★ and k."""

    @property
    @abstractmethod
    def compiled(self) -> Output:
        """f, its gradient and how y is drawn, as kernels take them."""

    @property
    @abstractmethod
    def curvature(self) -> Curvature: ...

    @abstractmethod
    def outputs_of(self, u: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        """f and its gradient in each view, from projections of shape (…, k, m)."""

    @abstractmethod
    def quantities_at(self, coordinates: Sequence[Array]) -> Mapping[str, Array]:
        """From the triangular R of Σ^½[W★ | W] = QR in each view."""

    @property
    def degree(self) -> int | None:
        """Of f in any one projection, if it is a polynomial."""
        return 1

    @property
    def has_kinks(self) -> bool:
        return False

    def detail(self, norm: float) -> int:
        """How many times a rule's nodes must double to resolve f, on projections of this size."""
        return 0

    @property
    def has_saddle(self) -> bool:
        return True

    @property
    def is_even(self) -> bool:
        """Whether −θ gives the same output."""
        return True

    @property
    def is_odd(self) -> bool:
        return False

    def observed(self, signal: Array, rng: Any) -> Array:
        """y, given the truth's output."""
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

    @property
    def dimension(self) -> int:
        return max(view.d for view in self.views)

    @property
    def is_flat(self) -> bool:
        return all(view.is_flat for view in self.views)

    @property
    def effective_size(self) -> float:
        return min(view.effective_size for view in self.views)

    def checked_start(self, start: Any) -> State | Vectors | RandomStart:
        if start is None:
            return State.from_overlap(0.9)
        if not isinstance(start, State | Vectors | RandomStart):
            raise ValueError(f"start must be a State, Vectors or a RandomStart, got {start!r}")
        if isinstance(start, Vectors):
            if start.truth is None:
                raise ValueError("Vectors must give the truth too, unless the problem is a DataProblem")
            start.require_sizes([view.d for view in self.views])
        return start

    def begin(self, start: Any, rng: Any) -> tuple[Array, list[Array] | DataSet]:
        """The truth is a matrix of shape (…, k★, d) for each view. With `n`, it comes with the trial's data set."""
        pairs = [self._vectors(index, start, rng) for index in range(len(self.views))]
        iterates = [iterate.reshape(*iterate.shape[:-2], -1) for _, iterate in pairs]
        theta = np.concatenate(iterates, axis=-1)
        truths = [truth for truth, _ in pairs]
        return theta, truths if self.n is None else DataSet(truths, self.draw(truths, self.n, rng))

    def rows(self, truth: DataSet, numbers: Array) -> Samples:
        return truth.rows(numbers)

    def draw(self, truth: list[Array], count: int, rng: Any) -> Samples:
        features = []
        for view in self.views:
            normal = partial(rng.standard_normal, (count, view.d))
            rows = self.design.transform(normal(), normal)
            if not view.is_flat:
                rows *= view.roots
            features.append(rows)
        signal, _ = self.outputs_of([_projections(*pair) for pair in zip(truth, features, strict=True)])
        return *features, self.observed(signal, rng)

    def output(self, theta: Array, samples: Samples) -> Array:
        return self._linearised(theta, samples)[0]

    def jacobian(self, theta: Array, samples: Samples) -> Array:
        slopes = self._linearised(theta, samples)[1]
        parts = [
            phi[..., a, :, None] * X for phi, X in zip(slopes, samples, strict=False) for a in range(phi.shape[-2])
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def gradient(self, theta: Array, samples: Samples) -> Array:
        output, slopes = self._linearised(theta, samples)
        weights = self.loss_function.gradient(output, samples[-1])[..., None, :] / output.shape[-1]
        parts = [((phi * weights) @ X).reshape(*theta.shape[:-1], -1) for phi, X in zip(slopes, samples, strict=False)]
        return np.concatenate(parts, axis=-1)

    def measure(self, theta: Array, truth: list[Array] | DataSet) -> Mapping[str, Array]:
        if isinstance(truth, DataSet):
            return {**self.measure(theta, truth.truth), TRAIN_LOSS.name: self._train_loss(theta, truth.samples)}
        triangles = []
        for view, own, iterate in zip(self.views, truth, self.matrices(theta), strict=True):
            columns = [*np.moveaxis(own, -2, 0), *np.moveaxis(iterate, -2, 0)]
            triangles.append(triangle_of(columns if view.is_flat else [view.roots * each for each in columns]))
        return self.quantities_at(triangles)

    def at_start(self, start: Any) -> Mapping[str, Any]:
        coordinates = [frame.coordinates() for frame in self.frames(start, math.inf)]
        typical_loss = {} if self.n is None else {TRAIN_LOSS.name: self._fresh_loss(coordinates)}
        return {**self.quantities_at(coordinates), **typical_loss}

    def is_random(self, start: Any) -> bool:
        return isinstance(start, RandomStart) or self.n is not None

    def matrices(self, theta: Array) -> list[Array]:
        """Wᵀ in each view."""
        matrices = []
        first = 0
        width = self.widths[1]
        for view in self.views:
            matrices.append(theta[..., first : first + width * view.d].reshape(*theta.shape[:-1], width, view.d))
            first += width * view.d
        return matrices

    def frames(self, start: Any, ratio: float) -> list[Frame]:
        """With eigenvalues grouped by this ratio. A random start is given by its mean, with no overlap."""
        return [self._frame(index, start, ratio) for index in range(len(self.views))]

    def numbers_per_sample(self, start: Any) -> float:
        return self.widths[1] * sum(view.d for view in self.views)

    def numbers_per_trial(self) -> float:
        return (self.n or 0) * (8.0 + sum(view.d for view in self.views))

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> AbstractProblem:
        """A spectrum may be the name of a file that holds its eigenvalues or its covariance matrix."""
        files = {name: path for name, path in settings.items() if name.startswith("spectrum") and isinstance(path, str)}
        return super().from_settings({**settings, **{name: read_spectrum(path) for name, path in files.items()}})

    def start_from(self, stored: Any) -> Any:
        return start_from(stored)

    def start_columns(self, start: Any) -> dict[str, Any]:
        if isinstance(start, State):
            return {f"start_{name}": value for name, value in zip(COORDINATES, start.coordinates, strict=True)}
        return {"start": "vectors" if isinstance(start, Vectors) else described(start) or "zeros"}

    def _linearised(self, theta: Array, samples: Samples) -> tuple[Array, Sequence[Array]]:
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
        return self.loss_function.reported_scale * means

    def _fresh_loss(self, coordinates: Sequence[Array]) -> float:
        """Return the mean loss over some fixed fresh samples, for an iterate with these coordinates."""
        rng = np.random.default_rng(0)
        truths = self.widths[0]
        projections = [R.T @ rng.standard_normal((len(R), _START_DRAWS)) for R in coordinates]
        signal, _ = self.outputs_of([each[:truths] for each in projections])
        output, _ = self.outputs_of([each[truths:] for each in projections])
        losses = self.loss_function.value(output, self.observed(signal, rng))
        return float(self.loss_function.reported_scale * losses.mean())

    def _placed(self, index: int, start: State | RandomStart) -> tuple[Array, float]:
        """M, and the length of each column of D."""
        if not isinstance(start, State):
            return np.zeros(self.widths), 1.0 if isinstance(start, RandomStart) else 0.0
        alpha, beta = start.coordinates[2 * index : 2 * index + 2]
        return alpha * np.eye(*self.widths), beta

    def _frame(self, index: int, start: Any, ratio: float) -> Frame:
        view = self.views[index]
        (truths, width) = self.widths
        groups = view.groups(ratio)
        if isinstance(start, Vectors):
            truth, iterate = (view.roots[:, None] * view.rotated(side[index]) for side in (start.truth, start.iterate))
            M = np.linalg.lstsq(truth, iterate)[0]
            return Frame(groups, M, groups.grams(np.hstack([truth, iterate - truth @ M])))
        M, beta = self._placed(index, start)
        lengths = np.r_[np.ones(truths), np.full(width, beta)]
        return Frame(groups, M, view.pattern_grams(truths, width, ratio) * np.outer(lengths, lengths))

    def _vectors(self, index: int, start: Any, rng: Any) -> tuple[Array, Array]:
        """W★ᵀ and Wᵀ. Without a spectrum, the truth lies in a random direction."""
        view = self.views[index]
        (truths, width) = self.widths
        normal = rng.standard_normal((truths + width, view.d))
        trials = normal.shape[:-2]
        if isinstance(start, Vectors):
            truth, iterate = (view.rotated(side[index]).T for side in (start.truth, start.iterate))
            return np.tile(truth, (*trials, 1, 1)), np.tile(iterate, (*trials, 1, 1))
        if view.is_flat:
            frame, triangle = np.linalg.qr(normal.mT)
            signs = np.sign(np.diagonal(triangle, axis1=-2, axis2=-1))  # QR's own are not random
            basis = frame.mT * signs[..., None]
        else:
            basis = np.tile(view.patterns(truths, width).T, (*trials, 1, 1))
        truth = basis[..., :truths, :].copy()
        if isinstance(start, RandomStart):
            iterate = rng.standard_normal((width, view.d))
            return truth, iterate / np.linalg.norm(view.roots * iterate, axis=-1, keepdims=True)
        M, beta = self._placed(index, start)
        return truth, M.T @ truth + beta * basis[..., truths:, :]


def triangle_of(columns: list[Array]) -> Array:
    """The R of a QR decomposition, by Gram and Schmidt. The columns' leading axes broadcast."""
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
    """Matrices L with LLᵀ = gram and the strongest column first, which are right however unequal its rows' sizes."""
    sizes = np.sqrt(np.einsum("...ii->...i", grams))[..., None] + 1e-150
    values, vectors = np.linalg.eigh(grams / sizes / sizes.mT)
    return (sizes * vectors * np.sqrt(values.clip(0))[..., None, :])[..., ::-1]  # type: ignore[no-any-return]


def _projections(matrix: Array, rows: Array) -> Array:
    return (rows @ matrix.mT).mT
