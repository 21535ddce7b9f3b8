"""The general recursion. A model supplies only its output, its gradient and how y is drawn."""

import math
from typing import NamedTuple

import numpy as np

from itercast.compiled import allocating, allocating_kernel, inline, inner
from itercast.compiled.loops import add_multiple, dot, solve_positive
from itercast.compiled.matrices import add, times, zeros
from itercast.predictions.projections.pulls import Points, fill_pulls, to_chances
from itercast.predictions.projections.rules import Rule
from itercast.predictions.projections.views import Means, Stepping, View, advance, place, proximal_move, total_of
from itercast.problems.outputs import CompiledModel, evaluate
from itercast.support.checks import Array

ERROR, NOISE, ALPHA, BETA = range(4)  # the rows of the output. The last two repeat for a second view
_MEMORY = 6  # of Anderson's method
_MOST_ITERATIONS = 300


class Job(NamedTuple):
    """The state's arrays have a first axis for the view, and `groups` says how much of the next is in use."""

    model: CompiledModel
    rule: Rule
    groups: Array
    values: Array
    counts: Array
    M: Array
    grams: Array
    lam: Array
    m: Array  # for each step
    is_proximal: bool
    momentum: float
    decay: float
    tolerance: float


class Work(NamedTuple):
    normals: Array  # for each view, the map from z to ξ
    u: Array  # (view, projection, point)
    slopes: Array
    f: Array
    points: Points
    weighted: Array


@allocating_kernel
def follow(job: Job, out: Array, stop: Array) -> int:
    """Fill `out`, until the error overflows. Returns the step whose equations did not settle, or else −1."""
    views, size, count = job.rule.points.shape
    truths, width = job.M.shape[1:]
    rows = zeros(11, count)
    points = Points(rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6], rows[9:])
    u = np.zeros((views, size, count))
    slopes = np.zeros((views, size, count))
    work = Work(np.zeros((views, size, size)), u, slopes, rows[7], points, rows[8])
    x = np.zeros(views * width * (2 * width + size))  # V, b and Z in each view
    before = 0.0
    for t in range(len(job.lam) + 1):
        error = out[ERROR, t] = _evaluate(job, work)
        for view in range(views):
            total = total_of(_view(job, view))
            out[ALPHA + 2 * view, t] = job.M[view, 0, 0] * math.sqrt(total[0, 0])
            out[BETA + 2 * view, t] = math.sqrt(abs(total[truths, truths]))
        if t == len(job.lam) or stop[0] or not error < 1e100:
            break
        stepping = Stepping(job.lam[t], job.m[t], job.momentum, job.decay)
        if not job.is_proximal:
            _average(job, work, x, stepping, x)
        elif not _solve(job, work, x, stepping, t == 0 or not before / 100 < error < 100 * before):
            return t
        before = error
        for view in range(views):
            added = advance(_view(job, view), work.normals[view], _means(job, x, view), stepping, job.is_proximal)
            out[NOISE, t] = added if view == 0 else (out[NOISE, t] + added) / 2
    return -1


@allocating
def _view(job: Job, view: int) -> View:
    groups = job.groups[view]
    return View(job.values[view, :groups], job.counts[view, :groups], job.M[view], job.grams[view, :groups])


@allocating
def _means(job: Job, x: Array, view: int) -> Means:
    """They share the memory of x."""
    truths, width = job.M.shape[1:]
    square = width * width
    wide = width * (truths + width)
    own = x[view * (2 * square + wide) :]
    V = own[:square].reshape(width, width)
    Z = own[square : 2 * square].reshape(width, width)
    return Means(V, own[2 * square : 2 * square + wide].reshape(width, truths + width), Z)


@allocating
def _evaluate(job: Job, work: Work) -> float:
    """The model and the truth at each point. Returns the squared error."""
    views, size, count = work.u.shape
    truths, width = job.M.shape[1:]
    projections = zeros(size, size)
    work.u.fill(0.0)
    for view in range(views):
        place(_view(job, view), projections, work.normals[view])
        for a in range(size):
            for j in range(size):
                add_multiple(projections[a, j], job.rule.points[view, j], work.u[view, a])
    signal = work.points.signal
    evaluate(job.model.link, work.u, 0, truths, signal, work.slopes)
    evaluate(job.model.link, work.u, truths, width, work.f, work.slopes)
    for n in range(count):
        work.weighted[n] = (work.f[n] - signal[n]) ** 2
    if job.model.loss.logistic:
        to_chances(job.model, work.points)
    return dot(work.weighted, job.rule.weights, count)


@allocating
def _average(job: Job, work: Work, x: Array, stepping: Stepping, out: Array) -> None:
    """Put in `out` the V, b and Z of a batch whose move is that of x. SGD's step does not see its own move."""
    at = work.points
    views, size, _ = work.u.shape
    width = job.M.shape[2]
    at.gamma.fill(0.0)
    at.variance.fill(0.0)
    at.output.fill(0.0)
    add_multiple(1.0, work.f, at.output)
    responses = np.zeros((views, width, size))
    for view in range(views if job.is_proximal else 0):
        T, H, S = proximal_move(_view(job, view), work.normals[view], _means(job, x, view), stepping)
        add(1.0, H, responses[view])
        phi = work.slopes[view]
        for a in range(width):
            for j in range(size):
                _add_product(H[a, j], phi[a], job.rule.points[view, j], at.output)
            for c in range(width):
                _add_product(T[a, c], phi[a], phi[c], at.gamma)
                _add_product(S[a, c], phi[a], phi[c], at.variance)
    fill_pulls(job.model, at, job.is_proximal)
    for view in range(views):
        V, b, Z = _means(job, out, view)
        phi = work.slopes[view]
        for a in range(width):
            _fill_means(job.rule.weights, at.pull, phi[a], job.rule.points[view], work.weighted, b[a])
            _fill_means(job.rule.weights, at.square, phi[a], phi, work.weighted, Z[a])
            _fill_means(job.rule.weights, at.bend, phi[a], phi, work.weighted, V[a])
        add(1.0, times(V, responses[view]), b)


@inline
def _add_product(factor: float, x: Array, y: Array, out: Array) -> None:
    for n in range(len(out)):
        out[n] += factor * x[n] * y[n]


@inner
def _fill_means(weights: Array, x: Array, y: Array, others: Array, scratch: Array, out: Array) -> None:
    """out[j] = E[xy·others[j]]."""
    for n in range(len(scratch)):
        scratch[n] = weights[n] * x[n] * y[n]
    for j in range(len(out)):
        out[j] = dot(scratch, others[j], len(scratch))


@allocating
def _solve(job: Job, work: Work, x: Array, stepping: Stepping, afresh: bool) -> bool:
    """For the x that `_average` returns unchanged, by Anderson's method from the last step's solution.

    Where that strays, it goes back to the best point so far, with shorter steps.
    """
    size = len(x)
    table = zeros(5, size)
    image, units, gap, best, best_gap = table[0], table[1], table[2], table[3], table[4]
    points = zeros(_MEMORY, size)
    gaps = zeros(_MEMORY, size)
    if afresh:
        _start(job, work, x)
    least = math.inf
    damping = 1.0
    known = 0
    for iteration in range(_MOST_ITERATIONS):
        _average(job, work, x, stepping, image)
        if iteration == 0 or iteration % 10 == 5:
            _fill_units(job, x, image, units)
            least = math.inf
            known = 0
        for i in range(size):
            gap[i] = (image[i] - x[i]) / units[i]
        miss = math.sqrt(dot(gap, gap, size))
        if miss < job.tolerance:
            _copy(image, x)
            return True
        if miss < least:
            least = miss
            _copy(x, best)
            _copy(gap, best_gap)
        elif not miss < 10 * least:
            damping = max(damping / 2, 0.02)
            known = 0
            _copy(best, x)
            _copy(best_gap, gap)
        _copy(x, points[known % _MEMORY])
        _copy(gap, gaps[known % _MEMORY])
        known += 1
        _mix(points, gaps, min(known, _MEMORY), (known - 1) % _MEMORY, units, damping, x)
        _keep_positive(job, x, image)
    return False


@allocating
def _start(job: Job, work: Work, x: Array) -> None:
    """From no move, and V = E φφᵀ."""
    x.fill(0.0)
    for view in range(len(work.u)):
        V = _means(job, x, view).V
        phi = work.slopes[view]
        for a in range(len(V)):
            for n in range(len(work.weighted)):
                V[a, a] += job.rule.weights[n] * phi[a, n] ** 2


@allocating
def _fill_units(job: Job, x: Array, image: Array, units: Array) -> None:
    """The sizes of V, of Z, and of b, which is at most about √Z. A Z that is rounding sets no scale."""
    for view in range(len(job.groups)):
        old = _means(job, x, view)
        new = _means(job, image, view)
        unit = _means(job, units, view)
        bend = square = 1e-100
        for a in range(len(new.V)):
            bend = max(bend, old.V[a, a], new.V[a, a])
            square = max(square, old.Z[a, a], new.Z[a, a])
        size = math.sqrt(square)
        blur = 1e-14 * bend / job.tolerance
        unit.V.fill(bend)
        unit.b.fill(size + blur)
        unit.Z.fill(square + size * blur + blur * blur * job.tolerance)


@allocating
def _mix(points: Array, gaps: Array, known: int, last: int, units: Array, damping: float, x: Array) -> None:
    """The combination of the known points whose gap is least, moved along that gap."""
    size = len(x)
    changes = zeros(known, size)
    normal = zeros(known, known)
    weights = np.zeros(known)
    for j in range(known):
        for i in range(size):
            changes[j, i] = gaps[last, i] - gaps[j, i]
        weights[j] = dot(changes[j], gaps[last], size)
        for k in range(j + 1):
            normal[j, k] = dot(changes[j], changes[k], size)
        normal[j, j] *= 1 + 1e-10
    solve_positive(normal, 1e-300, weights, known)
    for i in range(size):
        x[i] = points[last, i] + damping * units[i] * gaps[last, i]
        for j in range(known):
            x[i] -= weights[j] * (points[last, i] - points[j, i] + damping * units[i] * changes[j, i])


@allocating
def _keep_positive(job: Job, x: Array, image: Array) -> None:
    for view in range(len(job.groups)):
        own = _means(job, x, view)
        plain = _means(job, image, view)
        for a in range(len(own.V)):
            own.V[a, a] = max(own.V[a, a], plain.V[a, a] / 10)
            own.Z[a, a] = max(own.Z[a, a], plain.Z[a, a] / 100)


@inline
def _copy(source: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = source[i]
