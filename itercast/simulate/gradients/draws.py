"""Draw the gradient of a batch of normal features from its exact law, at a cost of O(d + m).

Write a side's features as X = GΣ^½, with G standard normal, and factor Σ^½[W★ | W] = QR. The batch's losses depend on G
only through g = GQ, which has few columns. If a holds the derivatives of the mean loss in the projections, the gradient
is Xᵀa = Σ^½(Qgᵀa + (I − QQᵀ)Gᵀa). In the second term G is independent of a, so Gᵀa can be replaced by a fresh normal
matrix whose rows have the covariance aᵀa.
"""

import math
from typing import NamedTuple

import numpy as np

from itercast.compiled import inline, inner
from itercast.compiled.draws import fill_normal
from itercast.compiled.lanes import WIDTH, aligned, as_rows
from itercast.compiled.loops import add_multiple, dot, scale, square_root
from itercast.problems.gaussian import GaussianProblem
from itercast.problems.outputs import CompiledModel, evaluate
from itercast.problems.targets import MOST_NORMALS, fill_loss_slopes, fill_targets, normals_per_target
from itercast.support.checks import Array

# A column that loses all but this share of its squared length to a projection is projected again, for accuracy.
_CANCELLATION = 1e-6
_SIGNAL, _OUTPUT, _TARGET, _LOSS_SLOPE = range(4)  # These are the rows of `Workspace.batch`.


class Model(NamedTuple):
    """A problem and a batch size, as the kernels take them."""

    output: CompiledModel
    m: int
    truths: int  # The truth has so many columns on each side,
    width: int  # and the iterate so many.
    sizes: Array  # This holds each side's dimension.
    roots: Array  # This holds the square roots of the eigenvalues, over (side, coordinate).

    @classmethod
    def of(cls, problem: GaussianProblem, m: int) -> "Model":
        """Lay out the problem for batches of m samples."""
        roots = np.zeros((len(problem.spectra), problem.dimension))
        for row, spectrum in zip(roots, problem.spectra, strict=True):
            row[: spectrum.d] = spectrum.roots
        return cls(problem.compiled, m, *problem.widths, np.array([spectrum.d for spectrum in problem.spectra]), roots)


class Workspace(NamedTuple):
    """The memory of one thread. The axes of samples and of coordinates are padded to whole rows of lanes."""

    basis: Array  # This is Qᵀ, over (side, column, coordinate).
    triangle: Array  # This is R, over (side, row, column).
    normal_lanes: Array  # The next two arrays lie in this memory, so that one call fills both.
    g: Array  # This is gᵀ, over (side, column, sample).
    target_normals: Array
    noise_lanes: Array
    noise: Array  # This is the same memory, over (column, coordinate).
    projections: Array  # These lie over (side, column, sample),
    slopes: Array  # as do the derivatives in them.
    batch: Array
    covariance: Array

    @classmethod
    def of(cls, model: Model) -> "Workspace":
        """Allocate the memory that this model needs."""
        sides = len(model.sizes)
        columns = model.truths + model.width
        samples = WIDTH * math.ceil(model.m / WIDTH)
        coordinates = WIDTH * math.ceil(model.sizes.max() / WIDTH)
        normal_lanes = aligned((sides * columns + MOST_NORMALS) * samples // WIDTH)
        normals = normal_lanes.reshape(-1, samples)
        noise_lanes = aligned(model.width, coordinates // WIDTH)
        return cls(
            basis=aligned(sides, columns, coordinates // WIDTH).reshape(sides, columns, coordinates),
            triangle=np.zeros((sides, columns, columns)),
            normal_lanes=normal_lanes,
            g=normals[: sides * columns].reshape(sides, columns, samples),
            target_normals=normals[sides * columns :],
            noise_lanes=noise_lanes,
            noise=noise_lanes.reshape(model.width, coordinates),
            projections=np.zeros((sides, columns, samples)),
            slopes=np.zeros((sides, columns, samples)),
            batch=np.zeros((4, samples)),
            covariance=np.zeros((model.width, model.width)),
        )


@inner
def factor(model: Model, work: Workspace, vector: Array, first: int, count: int) -> None:
    """Compute `count` columns of Q and R on each side, from column `first` on. The vector is laid out as θ is."""
    offset = 0
    for side in range(len(model.sizes)):
        size = model.sizes[side]
        roots = model.roots[side]
        for column in range(first, first + count):
            source = vector[offset : offset + size]
            unit = work.basis[side, column, :size]
            for j in range(size):
                unit[j] = roots[j] * source[j]
            _orthonormalise(work.basis[side], column, size, work.triangle[side])
            offset += size


@inline
def _orthonormalise(basis: Array, column: int, size: int, triangle: Array) -> None:
    """Take one step of the Gram–Schmidt process. A column that depends on the earlier ones becomes zero."""
    unit = basis[column, :size]
    for row in range(column):
        triangle[row, column] = 0.0
    for _ in range(3):
        removed = 0.0
        for row in range(column):
            along = dot(basis[row], unit, size)
            add_multiple(-along, basis[row], unit)
            triangle[row, column] += along
            removed += along * along
        left = dot(unit, unit, size)
        triangle[column, column] = math.sqrt(left)
        if left > _CANCELLATION * removed:
            scale(1 / math.sqrt(left), unit)
            return
    scale(0.0, unit)


@inner
def draw_gradient(model: Model, work: Workspace, stream: Array, gradient: Array) -> None:
    """Draw the gradient of a fresh batch's mean loss, at the truth and the iterate that were factored last."""
    _draw_slopes(model, work, stream)
    offset = 0
    for side in range(len(model.sizes)):
        size = model.sizes[side]
        slopes = work.slopes[side]
        for a in range(model.width):
            fill_normal(as_rows(stream), as_rows(work.noise_lanes)[a, : (size + WIDTH - 1) // WIDTH])
            for b in range(a + 1):
                work.covariance[a, b] = dot(slopes[a], slopes[b], model.m)
        square_root(work.covariance, model.width, 1e-14)
        for a in range(model.width):
            _assemble(model, work, side, a, gradient[offset : offset + size])
            offset += size


@inline
def _draw_slopes(model: Model, work: Workspace, stream: Array) -> None:
    """Draw the batch's projections and targets, and find the derivatives of its mean loss in the projections."""
    sides, columns, samples = work.g.shape
    rows_in_use = sides * columns + normals_per_target(model.output)
    fill_normal(as_rows(stream), as_rows(work.normal_lanes)[: rows_in_use * samples // WIDTH])
    for side in range(sides):
        for column in range(columns):
            projections = work.projections[side, column]
            _fill_multiple(work.triangle[side, 0, column], work.g[side, 0], projections)
            for row in range(1, column + 1):
                add_multiple(work.triangle[side, row, column], work.g[side, row], projections)
    batch = work.batch
    evaluate(model.output.link, work.projections, 0, model.truths, batch[_SIGNAL], work.slopes)
    evaluate(model.output.link, work.projections, model.truths, model.width, batch[_OUTPUT], work.slopes)
    fill_targets(model.output, batch[_SIGNAL], work.target_normals, batch[_TARGET])
    fill_loss_slopes(model.output.loss, batch[_OUTPUT], batch[_TARGET], batch[_LOSS_SLOPE])
    for side in range(sides):
        for a in range(model.width):
            for n in range(samples):
                work.slopes[side, a, n] *= batch[_LOSS_SLOPE, n] * (1 / model.m)


@inline
def _assemble(model: Model, work: Workspace, side: int, a: int, gradient: Array) -> None:
    """Fill in the gradient in column a of one side: fresh noise, with its part along Q replaced by Qgᵀa."""
    size = len(gradient)
    _fill_multiple(work.covariance[a, 0], work.noise[0], gradient)
    for b in range(1, a + 1):
        add_multiple(work.covariance[a, b], work.noise[b], gradient)
    for column in range(work.basis.shape[1]):
        unit = work.basis[side, column]
        along = dot(work.g[side, column], work.slopes[side, a], model.m)
        add_multiple(along - dot(unit, gradient, size), unit, gradient)
    roots = model.roots[side]
    for j in range(size):
        gradient[j] *= roots[j]


@inline
def _fill_multiple(multiplier: float, x: Array, out: Array) -> None:
    for j in range(len(out)):
        out[j] = multiplier * x[j]
