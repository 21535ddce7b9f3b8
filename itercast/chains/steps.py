"""Steps of SGD and prox-linear for eight trials at once. Vectors are Σ^½ times the real ones, so X = GΣ^½ acts as G."""

import math
from typing import Any, NamedTuple

import numpy as np

from itercast.algorithms.dual import capped_pull, solve_pulls
from itercast.chains.lazy import Known, Matrix, add, compress, dot, draw_fresh, size_of, times, transposed_times
from itercast.compiled import inline, inner, kernel
from itercast.compiled.draws import fill_normal, open_stream
from itercast.compiled.elementary import erf, sigmoid
from itercast.compiled.lanes import WIDTH, Rows, as_rows, broadcast
from itercast.compiled.solver import System, conjugate_gradients, is_resolved, iteration_limit
from itercast.problems.outputs import CompiledModel, evaluate
from itercast.support.checks import Array

# The slots of `Memory.batch`. The first three of the noise's are drawn together.
F, SIGNAL, Y, V, INVERSE, P, KP, X, GX, NOISE = range(10)
SLOTS = NOISE + 3
_TOLERANCE = 1e-3  # on the relative residual. Conjugate gradients shorten a move only by its square


class Space(NamedTuple):
    """Each array's first axis is the view."""

    values: Array  # each coordinate's eigenvalue
    outright: Array
    groups: Array
    counts: Array
    traces: Array
    start: Array  # (view, column, coordinate)


class Plan(NamedTuple):
    output: CompiledModel
    truths: int
    width: int
    is_proximal: bool
    momentum: float
    decay: float
    is_random: bool
    outlier_level: float  # a standard normal is below this as often as a sample is an outlier
    lam: Array
    kept: Array


class Memory(NamedTuple):
    """From `aligned`, so each has a last axis of lanes. Those that end in `flat` are the same memory without it."""

    stream: Array
    columns: Array  # (view, column, coordinate): the truth's, the iterate's, and any velocity's
    long: Array  # (view, basis or image, k, coordinate)
    short: Array  # (view, basis or image, k, sample)
    scratch: Array  # (column, coordinate)
    weights: Array
    u: Array  # (view, column, sample)
    slopes: Array
    batch: Array  # (slot, sample)
    K: Array  # for a loss that is not quadratic
    u_flat: Array
    slopes_flat: Array
    batch_flat: Array
    one_trial: Array  # a K and three vectors
    sizes: Array
    tally: Array


class Job(NamedTuple):
    space: Space
    plan: Plan
    memory: Memory


@kernel
def run(job: Job, key: Array, group: int, out: Array, stop: Array) -> bool:
    """Fill out[kept step, view] with the triangular coordinates of [W★ | W]. False if a solve did not converge."""
    plan = job.plan
    open_stream(as_rows(job.memory.stream), key, group)
    _begin(job)
    column = 0
    for t in range(len(plan.lam) + 1):
        _project(job, as_rows(out)[column])
        if t == plan.kept[column] and column + 1 < len(plan.kept):
            column += 1
        if stop[0] or (t < len(plan.lam) and not _step(job, plan.lam[t])):
            return False
    return True


@inline
def _matrix(job: Job, view: int) -> Matrix:
    space = job.space
    memory = job.memory
    long = as_rows(memory.long)[view]
    short = as_rows(memory.short)[view]
    return Matrix(
        Known(long[0], short[1], memory.sizes[view, 0]),
        Known(short[0], long[1], memory.sizes[view, 1]),
        memory.tally[view],
        space.outright[view],
        space.counts[view, : space.groups[view]],
        as_rows(memory.weights),
        as_rows(memory.stream),
    )


@inner
def _begin(job: Job) -> None:
    plan = job.plan
    scratch = as_rows(job.memory.scratch)
    for view, columns in enumerate(as_rows(job.memory.columns)):
        G = _matrix(job, view)
        G.tally[2] = len(columns)
        for a in range(len(columns)):
            for i in range(size_of(G)):
                columns[a, i] = broadcast(job.space.start[view, a, i])
        for a in range(plan.truths, plan.truths + plan.width if plan.is_random else 0):
            before = size_of(G)
            draw_fresh(G, columns[a])
            for i in range(size_of(G)):
                columns[a, i] *= math.sqrt(job.space.values[view, i])
            inverse = 1 / np.sqrt(dot(columns[a], columns[a], size_of(G)))
            for i in range(size_of(G)):
                columns[a, i] *= inverse
            for b in range(len(columns)):
                _pad(columns[b], size_of(G) if b == a else before, size_of(G))
            compress(G, columns, scratch)


@inner
def _project(job: Job, coordinates: Rows) -> None:
    """Begin a fresh G in each view, and apply it to the truth and the iterate."""
    u = as_rows(job.memory.u)
    for view, columns in enumerate(as_rows(job.memory.columns)):
        G = _matrix(job, view)
        G.tally[0] = G.tally[1] = 0
        for a in range(u.shape[1]):
            times(G, columns[a], size_of(G), u[view, a], True)
            for b in range(u.shape[1]):
                coordinates[view, b, a] = G.weights[b] if b <= a else broadcast(0.0)


@inner
def _step(job: Job, lam: float) -> bool:
    plan = job.plan
    memory = job.memory
    flat = memory.batch_flat
    evaluate(plan.output.link, memory.u_flat, 0, plan.truths, flat[SIGNAL], memory.slopes_flat)
    evaluate(plan.output.link, memory.u_flat, plan.truths, plan.width, flat[F], memory.slopes_flat)
    _observe(job)
    m = memory.batch.shape[1]
    shrink = plan.decay / (lam + plan.decay) if plan.is_proximal else 0.0
    if not plan.is_proximal:
        _gradient_pulls(plan.output, flat, m)
    elif not _proximal_pulls(job, (lam + plan.decay) * m, shrink):
        return False
    for view in range(len(memory.u)):
        _move(job, view, lam, shrink)
    return True


@inner
def _observe(job: Job) -> None:
    output = job.plan.output
    flat = job.memory.batch_flat
    draws = 3 if output.loss.logistic else 2 if output.outliers else 1
    for slot in range(NOISE, NOISE + draws):
        fill_normal(as_rows(job.memory.stream), as_rows(job.memory.batch)[slot])
    y = flat[Y]
    signal = flat[SIGNAL]
    noise = flat[NOISE]
    pick = flat[NOISE + 1]
    toss = flat[NOISE + 2]
    for n in range(len(y)):
        y[n] = signal[n] + output.sigma * noise[n]
    level = job.plan.outlier_level
    if output.loss.logistic:
        for n in range(len(y)):
            chance = 0.5 if pick[n] < level else sigmoid(y[n])
            y[n] = 1.0 if (1 - erf(toss[n] / math.sqrt(2))) / 2 < chance else -1.0
    elif output.outliers:
        for n in range(len(y)):
            if pick[n] < level:
                y[n] = signal[n] + output.outlier_scale * noise[n]


@inner
def _gradient_pulls(output: CompiledModel, flat: Array, m: int) -> None:
    v = flat[V]
    f = flat[F]
    y = flat[Y]
    if output.loss.logistic:
        for n in range(len(v)):
            v[n] = y[n] * sigmoid(-y[n] * f[n]) / m
    else:
        for n in range(len(v)):
            v[n] = capped_pull(y[n] - f[n], 0.0, output.loss) * (1 / m)


@inner
def _proximal_pulls(job: Job, ridge: float, shrink: float) -> bool:
    """Put in the slot V the v for which the move is Jᵀv. The output is first that of the shrunken iterate."""
    plan = job.plan
    memory = job.memory
    at = as_rows(memory.batch)
    u = as_rows(memory.u)
    slopes = as_rows(memory.slopes)
    m = at.shape[1]
    size = broadcast(0.0)
    for i in range(m):
        diagonal = broadcast(ridge)
        for view in range(len(u)):
            for a in range(plan.width):
                diagonal += job.space.traces[view] * slopes[view, a, i] ** 2
                at[F, i] -= shrink * slopes[view, a, i] * u[view, plan.truths + a, i]
        at[INVERSE, i] = 1 / diagonal
        size += diagonal
    system = System(at[Y], at[INVERSE], at[V], at[P], at[KP], False)
    if plan.output.loss.cap < math.inf:
        return _dual_pulls(job, system, ridge)
    add(broadcast(-1.0), at[F], m, at[Y])
    share = _TOLERANCE**2 * ridge * m / size  # K ⪰ λmI is all that is certain
    products, first = conjugate_gradients(_multiply, (job, ridge), system, share, iteration_limit(m))
    return bool(products >= 0 and is_resolved(system, first))


@inner
def _dual_pulls(job: Job, system: System, ridge: float) -> bool:
    """Such a loss needs all of JJᵀ, which is drawn a column at a time."""
    memory = job.memory
    m = len(system.direction)
    for j in range(m):
        for i in range(m):
            system.direction[i] = broadcast(1.0 if i == j else 0.0)
        if not _multiply(j, system, (job, 0.0)):
            return False
        for i in range(m):
            as_rows(memory.K)[j, i] = system.product[i]
    K = memory.one_trial[:m]
    output = memory.one_trial[m]
    y = memory.one_trial[m + 1]
    v = memory.one_trial[m + 2]
    for trial in range(WIDTH):
        for i in range(m):
            output[i] = memory.batch[F, i, trial]
            y[i] = memory.batch[Y, i, trial]
            for j in range(m):
                K[i, j] = memory.K[i, j, trial] / ridge
        if not solve_pulls(K, output, y, job.plan.output.loss, v):
            return False
        for i in range(m):
            memory.batch[V, i, trial] = v[i] / ridge
    return True


@inner
def _multiply(k: int, system: System, context: Any) -> bool:
    """K = ridge·I + Σ diag(φ)GΣGᵀdiag(φ), over the views and the units."""
    job, ridge = context
    at = as_rows(job.memory.batch)
    slopes = as_rows(job.memory.slopes)
    long = as_rows(job.memory.scratch)[0]
    p = system.direction
    out = system.product
    for i in range(len(p)):
        out[i] = ridge * p[i]
    for view in range(len(slopes)):
        G = _matrix(job, view)
        if max(G.tally[0], G.tally[1]) + 2 * job.plan.width >= len(G.right.basis):
            return False
        for a in range(job.plan.width):
            _pull_back(job, view, a, p)
            times(G, long, size_of(G), at[GX], False)
            for i in range(len(p)):
                out[i] += slopes[view, a, i] * at[GX, i]
    return True


@inner
def _pull_back(job: Job, view: int, a: int, v: Rows) -> None:
    """Put ΣGᵀ(φₐ∘v) in the first row of the scratch."""
    x = as_rows(job.memory.batch)[X]
    slopes = as_rows(job.memory.slopes)
    long = as_rows(job.memory.scratch)[0]
    G = _matrix(job, view)
    for i in range(len(v)):
        x[i] = slopes[view, a, i] * v[i]
    transposed_times(G, x, long)
    values = job.space.values[view]
    for i in range(size_of(G)):
        long[i] *= values[i]


@inner
def _move(job: Job, view: int, lam: float, shrink: float) -> None:
    plan = job.plan
    G = _matrix(job, view)
    columns = as_rows(job.memory.columns)[view]
    scratch = as_rows(job.memory.scratch)
    filled = G.outright + len(columns) * len(G.counts)
    for a in range(plan.width):
        _pull_back(job, view, a, as_rows(job.memory.batch)[V])
        size = size_of(G)
        for column in columns:
            _pad(column, filled, size)
        filled = size
        w = columns[plan.truths + a]
        push = scratch[0]
        if plan.is_proximal:
            for i in range(size):
                w[i] += push[i] - shrink * w[i]
        elif plan.momentum:
            velocity = columns[plan.truths + plan.width + a]
            for i in range(size):
                velocity[i] = plan.momentum * velocity[i] + push[i] - plan.decay * w[i]
                w[i] += velocity[i] * (1 / lam)
        else:
            for i in range(size):
                w[i] += (push[i] - plan.decay * w[i]) * (1 / lam)
    compress(G, columns, scratch)


@inline
def _pad(x: Rows, first: int, stop: int) -> None:
    for i in range(first, stop):
        x[i] = broadcast(0.0)
