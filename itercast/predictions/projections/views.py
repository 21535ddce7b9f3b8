"""One view's state, and what a step does to it. docs/mathematics.md has the formulas.

The iterate's projections are u = Mᵀu★ + δ. The state is M and, for each group of eigenvalues, its share of the
covariance of z = (u★, δ) and of any velocity. δ is kept uncorrelated with u★, so a tiny error never cancels.
"""

import math
from typing import NamedTuple

from itercast.compiled import allocating, inner
from itercast.compiled.loops import square_root
from itercast.compiled.matrices import add, add_outer, identity, inverse, times, zeros
from itercast.support.checks import Array


class View(NamedTuple):
    values: Array  # each group's eigenvalue
    counts: Array  # of the directions in it that gather noise
    M: Array
    grams: Array


class Stepping(NamedTuple):
    lam: float
    m: float
    momentum: float
    decay: float


class Means(NamedTuple):
    """What a batch does, per view."""

    V: Array
    b: Array  # B, on the rule's normals ξ
    Z: Array


class Move(NamedTuple):
    """The move as a fresh sample sees it is ω = Hξ plus a normal of covariance S."""

    T: Array
    H: Array
    S: Array


@allocating
def total_of(view: View) -> Array:
    total = zeros(view.grams.shape[1], view.grams.shape[1])
    for gram in view.grams:
        add(1.0, gram, total)
    return total


@allocating
def place(view: View, projections: Array, normals: Array) -> None:
    """Fill in the maps from ξ to (u★, u), and from z to ξ. The first k of ξ alone fix u."""
    truths, width = view.M.shape
    size = truths + width
    L = total_of(view)
    square_root(L, size, 1e-13)
    for i in range(size):
        for j in range(size):
            projections[i, j] = L[i, j]
            known = 1.0 if i == j else 0.0
            for k in range(i):
                known -= L[i, k] * normals[k, j]
            normals[i, j] = known / L[i, i] if L[i, i] else 0.0
            for a in range(truths if i >= truths else 0):
                projections[i, j] += view.M[a, i - truths] * L[a, j]
    for a in range(width):
        for j in range(a + 1, size):
            _rotate(projections, normals, truths + a, a, j)


@inner
def _rotate(projections: Array, normals: Array, row: int, i: int, j: int) -> None:
    """Turn ξᵢ and ξⱼ so that this row does without ξⱼ."""
    length = math.hypot(projections[row, i], projections[row, j])
    if length:
        c, s = projections[row, i] / length, projections[row, j] / length
        for k in range(len(normals)):
            projections[k, i], projections[k, j] = _turned(projections[k, i], projections[k, j], c, s)
            normals[i, k], normals[j, k] = _turned(normals[i, k], normals[j, k], c, s)


@inner
def _turned(x: float, y: float, c: float, s: float) -> tuple[float, float]:
    return c * x + s * y, c * y - s * x


@allocating
def _push(view: View, B: Array, s: float, decay: float) -> Array:
    """On z: sB less ρ times the iterate."""
    truths, width = view.M.shape
    push = zeros(width, truths + width)
    add(s, B, push)
    for a in range(width):
        push[a, truths + a] -= decay
        for b in range(truths):
            push[a, b] -= decay * view.M[b, a]
    return push


@allocating
def proximal_move(view: View, normals: Array, means: Means, stepping: Stepping) -> Move:
    width, size = means.b.shape
    B = times(means.b, normals)
    T = zeros(width, width)
    S = zeros(width, width)
    shared = zeros(width, size)
    for group, s in enumerate(view.values):
        R = inverse(s, means.V, stepping.lam + stepping.decay, width)
        A = times(R, _push(view, B, s, stepping.decay))
        moved = times(A, view.grams[group])
        add(view.counts[group] * s / stepping.m, R, T)
        add(1.0, moved, shared)
        add_outer(1.0, moved, A, S)
        add_outer(view.counts[group] * s * s / stepping.m, times(R, means.Z), R, S)
    H = zeros(width, size)
    add_outer(1.0, shared, normals, H)
    add_outer(-1.0, H, H, S)
    return Move(T, H, S)


@allocating
def advance(view: View, normals: Array, means: Means, stepping: Stepping, is_proximal: bool) -> float:
    """Returns the variance that the step's noise adds to the first projection."""
    truths, width = view.M.shape
    size = truths + width
    full = view.grams.shape[1]
    B = times(means.b, normals)
    added = 0.0
    for group, s in enumerate(view.values):
        R = inverse(s if is_proximal else 0.0, means.V, stepping.lam + (stepping.decay if is_proximal else 0.0), width)
        enters = zeros(full, width)  # how a push enters δ and the velocity
        F = identity(full)
        push = zeros(width, full)
        add(1.0, _push(view, B, s, stepping.decay), push)
        for a in range(width):
            for b in range(width):
                enters[truths + a, b] = R[a, b]
            if full > size:
                enters[size + a, a] = 1.0
                push[a, size + a] = stepping.momentum
                F[size + a, size + a] = 0.0
        add(1.0, times(enters, push), F)
        _transform(F, view.grams[group])
        before = view.grams[group, truths, truths]
        add_outer(view.counts[group] * s * s / stepping.m, times(enters, means.Z), enters, view.grams[group])
        added += view.grams[group, truths, truths] - before
    _regress(view)
    return added


@allocating
def _regress(view: View) -> None:
    """Move to M the part of δ that has come to follow u★."""
    truths, width = view.M.shape
    total = total_of(view)
    slopes = times(inverse(1.0, total, 0.0, truths), total[:truths])
    F = identity(len(total))
    for a in range(width):
        for b in range(truths):
            view.M[b, a] += slopes[b, truths + a]
            F[truths + a, b] = -slopes[b, truths + a]
    for gram in view.grams:
        _transform(F, gram)


@allocating
def _transform(F: Array, gram: Array) -> None:
    """gram ← F·gram·Fᵀ."""
    half = times(F, gram)
    gram.fill(0.0)
    add_outer(1.0, half, F, gram)
