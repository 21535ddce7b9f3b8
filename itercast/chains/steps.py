"""Steps of SGD and prox-linear for eight trials at once, on a data matrix that is drawn only as far as it is used.

Every vector here is Σ^½ times the real one, so the data matrix X = GΣ^½ acts as the standard normal matrix G.
"""

import math
from typing import NamedTuple

import numpy as np

from itercast.algorithms.dual import solve_duals
from itercast.algorithms.transforms import with_momentum, with_weight_decay
from itercast.chains import lazy
from itercast.chains.lazy import LEFT, LEVELS, RIGHT, Basis, LazyMatrix, long_size
from itercast.compiled import expanded, inner, kernel
from itercast.compiled.draws import Key, fill_normal, open_stream
from itercast.compiled.lanes import WIDTH, Rows, as_rows, broadcast
from itercast.compiled.solver import TOLERANCE, System, conjugate_gradients, is_resolved, iteration_limit
from itercast.problems.outputs import CompiledModel, evaluate
from itercast.problems.targets import MOST_NORMALS, fill_loss_slopes, fill_targets, normals_per_target
from itercast.support.checks import Array

# These name the rows of `Workspace.batch`. A step moves the iterate by −Jᵀ·slope, scaled as its method requires.
OUTPUT, SIGNAL, TARGET, SLOPE, LEFT_INPUT, RIGHT_OUTPUT, NORMALS = range(7)
BATCH_ROWS = NORMALS + MOST_NORMALS
FINISHED, STOPPED, OUT_OF_ROOM, UNCONVERGED = range(4)


class Run(NamedTuple):
    """The problem and the method."""

    model: CompiledModel
    truths: int  # This is the number k★ of true columns.
    width: int  # This is the number k of the iterate's columns.
    momentum: float
    weight_decay: float
    has_random_start: bool
    traces: tuple[float, float]  # These are the traces of the first and the last side's covariance.
    lam: Array
    kept: Array  # These are the steps to record, and they include the last.


class Layout(NamedTuple):
    """How a d-vector is stored on each side, as `lazy` describes. Each array's first axis is the side."""

    eigenvalues: Array  # Each stored coordinate has one.
    sizes: Array  # These are the number of coordinates that are listed singly, and the number of other groups.
    group_counts: Array
    start: Array  # Its other axes are the column and the coordinate.


class Workspace(NamedTuple):
    """One thread's memory. Arrays of floats come from `aligned`, so they have a last axis of lanes."""

    stream: Array
    columns: Array  # For each side, these are the columns of the truth, the iterate and any velocity.
    long_vectors: Array  # For each side, these are the d-vectors of its `LazyMatrix`,
    short_vectors: Array  # and these are its m-vectors.
    lengths: Array
    counters: Array
    weights: Array
    scratch: Array  # This has room for a d-vector for each column.
    projections: Array  # Its axes are the side, the column and the sample.
    gradients: Array  # These are the derivatives of each sample's output in its projections.
    batch: Array


class DualWorkspace(NamedTuple):
    """The memory for a prox-linear step whose loss is not quadratic."""

    gram: Array  # This is JJᵀ in each lane, and one more row.
    one_trial: Array  # This is one lane's JJᵀ, and three more rows.


class Gram(NamedTuple):
    """The matrix JJᵀ + ridge·I, which is known by its products."""

    ridge: float
    width: int
    layout: Layout
    work: Workspace


@kernel
def run_trials(
    run: Run,
    layout: Layout,
    work: Workspace,
    flat: tuple[Array, Array, Array],
    least_squares: Array | None,
    dual: DualWorkspace | None,
    key: Key,
    group: int,
    out: Array,
    stop: Array,
) -> int:
    """Run eight trials, and fill out[kept step, side] with the R of Σ^½[W★ | W] = QR. Return how the run ended.

    `flat` views the projections, the gradients and the batch with the samples and the lanes on one axis. Prox-linear
    passes one of `least_squares`, which has room for four m-vectors, and `dual`. SGD passes neither. Numba drops the
    branch for an argument that is None, so each method compiles only its own code.
    """
    projections, gradients, batch = flat
    open_stream(as_rows(work.stream), key, group)
    _start(run, layout, work)
    recorded = 0
    for t in range(len(run.lam) + 1):
        _project(layout, work, as_rows(out)[recorded])
        if t == len(run.lam) or stop[0]:
            break
        recorded += t == run.kept[recorded]
        evaluate(run.model.link, projections, 0, run.truths, batch[SIGNAL], gradients)
        evaluate(run.model.link, projections, run.truths, run.width, batch[OUTPUT], gradients)
        for row in range(normals_per_target(run.model)):
            fill_normal(as_rows(work.stream), as_rows(work.batch)[NORMALS + row])
        fill_targets(run.model, batch[SIGNAL], batch[NORMALS:], batch[TARGET])

        is_gradient_step = least_squares is None and dual is None
        rate = 1 / (run.lam[t] + (0.0 if is_gradient_step else run.weight_decay))
        status = FINISHED
        if least_squares is not None:
            status = _solve_least_squares(run, layout, work, rate, as_rows(least_squares))
        if dual is not None:
            status = _solve_dual(run, layout, work, rate, dual)
        if is_gradient_step:
            fill_loss_slopes(run.model.loss, batch[OUTPUT], batch[TARGET], batch[SLOPE])
        if status != FINISHED:
            return status
        _move(run, layout, work, rate)
    return STOPPED if stop[0] else FINISHED


@expanded
def _matrix(layout: Layout, work: Workspace, side: int) -> LazyMatrix:
    """Return the standard normal data matrix of one side."""
    long_vectors = as_rows(work.long_vectors)
    short_vectors = as_rows(work.short_vectors)
    return LazyMatrix(
        Basis(long_vectors[side, 0], short_vectors[side, 1], work.lengths[side, 0]),
        Basis(short_vectors[side, 0], long_vectors[side, 1], work.lengths[side, 1]),
        work.counters[side],
        layout.sizes[side, 0],
        layout.group_counts[side, : layout.sizes[side, 1]],
        as_rows(work.weights),
        as_rows(work.stream),
    )


@expanded
def _start(run: Run, layout: Layout, work: Workspace) -> None:
    """Set the columns of each side to the start, and draw the iterate if the start is random."""
    for side in range(len(layout.sizes)):
        G = _matrix(layout, work, side)
        columns = as_rows(work.columns)[side]
        G.counters[LEVELS] = len(columns)
        for a in range(len(columns)):
            for i in range(long_size(G)):
                columns[a, i] = broadcast(layout.start[side, a, i])
        for a in range(run.width if run.has_random_start else 0):
            _draw_column(G, layout.eigenvalues[side], columns, run.truths + a)
            lazy.compress(G, columns, as_rows(work.scratch))


@inner
def _draw_column(G: LazyMatrix, eigenvalues: Array, columns: Rows, which: int) -> None:
    """Replace one column by a random direction whose projection has unit variance."""
    old_size = long_size(G)
    size = old_size + len(G.group_counts)
    _extend_with_zeros(columns, old_size, size)
    column = columns[which]
    lazy.draw_long_vector(G, column)
    squared_norm = broadcast(0.0)
    for i in range(size):
        squared_norm += eigenvalues[i] * column[i] ** 2
    for i in range(size):
        column[i] *= math.sqrt(eigenvalues[i]) / np.sqrt(squared_norm)


@expanded
def _project(layout: Layout, work: Workspace, triangles: Rows) -> None:
    """Begin a fresh data matrix on each side, and apply it to the truth and the iterate.

    That orthogonalises those columns, so it also yields their triangular factor, which is put in `triangles`.
    """
    projections = as_rows(work.projections)
    for side in range(len(projections)):
        G = _matrix(layout, work, side)
        G.counters[RIGHT] = G.counters[LEFT] = 0
        for a in range(projections.shape[1]):
            lazy.multiply(G, as_rows(work.columns)[side, a], projections[side, a], True)
            for b in range(projections.shape[1]):
                triangles[side, b, a] = G.weights[b] if b <= a else broadcast(0.0)


@expanded
def _shrink_outputs(run: Run, work: Workspace, rate: float) -> None:
    """Replace each output by the linearised output at the iterate that weight decay alone would give."""
    batch = as_rows(work.batch)
    gradients = as_rows(work.gradients)
    projections = as_rows(work.projections)
    for side in range(len(gradients) if run.weight_decay else 0):
        for a in range(run.width):
            for i in range(batch.shape[1]):
                batch[OUTPUT, i] -= (
                    rate * run.weight_decay * gradients[side, a, i] * projections[side, run.truths + a, i]
                )


@expanded
def _solve_least_squares(run: Run, layout: Layout, work: Workspace, rate: float, vectors: Rows) -> int:
    """Fill in the loss's slopes after a prox-linear step on the squared loss, by conjugate gradients.

    They solve (JJᵀ + ridge·I)·slope = ridge·(output − y), where the ridge is m/rate.
    """
    _shrink_outputs(run, work, rate)
    batch = as_rows(work.batch)
    gradients = as_rows(work.gradients)
    m = batch.shape[1]
    ridge = m / rate
    system = System(vectors[0], vectors[1], batch[SLOPE], vectors[2], vectors[3], False)
    trace = broadcast(0.0)
    for i in range(m):
        diagonal = broadcast(ridge)
        for side in range(len(gradients)):
            for a in range(run.width):
                diagonal += run.traces[side] * gradients[side, a, i] ** 2
        system.preconditioner[i] = 1 / diagonal
        system.residual[i] = ridge * (batch[OUTPUT, i] - batch[TARGET, i])
        trace += diagonal
    share = TOLERANCE**2 * ridge * m / trace  # The least eigenvalue is only known to exceed the ridge.
    limit = iteration_limit(m)
    iterations, first = conjugate_gradients(_apply_gram, Gram(ridge, run.width, layout, work), system, share, limit)
    if iterations < 0:
        return UNCONVERGED if _has_room(work, run.width) else OUT_OF_ROOM
    return FINISHED if is_resolved(system, first) else UNCONVERGED


@expanded
def _solve_dual(run: Run, layout: Layout, work: Workspace, rate: float, dual: DualWorkspace) -> int:
    """Fill in the loss's slopes after a prox-linear step on any other loss. That needs all of JJᵀ."""
    _shrink_outputs(run, work, rate)
    gram = as_rows(dual.gram)
    m = gram.shape[1]
    unit = gram[m]
    for j in range(m):
        for i in range(m):
            unit[i] = broadcast(1.0 if i == j else 0.0)
        if not _apply_gram(j, System(unit, unit, unit, unit, gram[j], False), Gram(0.0, run.width, layout, work)):
            return OUT_OF_ROOM
    K, output, y, negative_slopes = dual.one_trial[:m], dual.one_trial[m], dual.one_trial[m + 1], dual.one_trial[m + 2]
    for trial in range(WIDTH):
        for i in range(m):
            output[i] = work.batch[OUTPUT, i, trial]
            y[i] = work.batch[TARGET, i, trial]
            for j in range(m):
                K[i, j] = dual.gram[i, j, trial] * (rate / m)
        if not solve_duals(K, output, y, run.model.loss, negative_slopes):
            return UNCONVERGED
        for i in range(m):
            work.batch[SLOPE, i, trial] = -negative_slopes[i]
    return FINISHED


@expanded
def _has_room(work: Workspace, width: int) -> bool:
    """Return whether the data matrices can store the vectors that one more product and the move would reveal."""
    last = len(work.counters) - 1
    counters = work.counters
    used = max(counters[0, RIGHT], counters[0, LEFT], counters[last, RIGHT], counters[last, LEFT])
    return bool(used + 2 * width < work.short_vectors.shape[2])


@expanded
def _apply_gram(iteration: int, system: System, gram: Gram) -> bool:
    """Put (JJᵀ + ridge·I)·direction in the system's product. Return False if there is no room to."""
    work = gram.work
    if not _has_room(work, gram.width):
        return False
    gradients = as_rows(work.gradients)
    image = as_rows(work.batch)[RIGHT_OUTPUT]
    long_vector = as_rows(work.scratch)[0]
    for i in range(len(image)):
        system.product[i] = gram.ridge * system.direction[i]
    for side in range(len(gradients)):
        G = _matrix(gram.layout, work, side)
        for a in range(gram.width):
            _apply_jacobian_transposed(G, gram.layout, work, side, a, system.direction)
            lazy.multiply(G, long_vector, image, False)
            for i in range(len(image)):
                system.product[i] += gradients[side, a, i] * image[i]
    return True


@expanded
def _apply_jacobian_transposed(G: LazyMatrix, layout: Layout, work: Workspace, side: int, a: int, v: Rows) -> None:
    """Put the part of Jᵀv that belongs to column a of this side in the first row of the scratch."""
    weighted = as_rows(work.batch)[LEFT_INPUT]
    gradient = as_rows(work.gradients)[side, a]
    result = as_rows(work.scratch)[0]
    for i in range(len(v)):
        weighted[i] = gradient[i] * v[i]
    lazy.multiply_transposed(G, weighted, result)
    for i in range(long_size(G)):
        result[i] *= layout.eigenvalues[side, i]


@expanded
def _move(run: Run, layout: Layout, work: Workspace, rate: float) -> None:
    """Take a gradient step with the batch's slopes. For prox-linear they are the slopes at the end of the step."""
    slopes = as_rows(work.batch)[SLOPE]
    summed_gradient = as_rows(work.scratch)[0]
    for side in range(len(layout.sizes)):
        G = _matrix(layout, work, side)
        columns = as_rows(work.columns)[side]
        size = G.singles + len(columns) * len(G.group_counts)
        for a in range(run.width):
            _apply_jacobian_transposed(G, layout, work, side, a, slopes)
            _extend_with_zeros(columns, size, long_size(G))
            size = long_size(G)
            w = columns[run.truths + a]
            velocity = columns[len(columns) - run.width + a]
            for i in range(size):
                direction = with_weight_decay(summed_gradient[i] * (1 / len(slopes)), w[i], run.weight_decay)
                if run.momentum:
                    direction = velocity[i] = with_momentum(direction, velocity[i], run.momentum)
                w[i] -= rate * direction
        lazy.compress(G, columns, as_rows(work.scratch))


@inner
def _extend_with_zeros(columns: Rows, old_size: int, size: int) -> None:
    """Set to zero the coordinates that were added after these columns were last written."""
    for a in range(len(columns)):
        for i in range(old_size, size):
            columns[a, i] = broadcast(0.0)
