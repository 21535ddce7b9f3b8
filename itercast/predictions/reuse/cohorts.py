"""The history of the theory's draws of one sample, and the compiled loops over it.

In each side a sample's projection on the iterate is u(t) = h(t) + Σ_q effect(q, t)·p(q). The normal process h is what
a fresh sample would see, p is the sample's negative gradient in u, and the sum is its own effect on the weights.

A cohort keeps only its *slots*, which are the steps at which some gradient reads its u. So the cost follows the number
of visits to a sample, and not the length of the run.

Arrays end in the axes (side, member), which always hold 32 numbers: one side of 32 members, or two sides of 16. The
loops take these as a *row* of four vector registers, so the first two belong to the first side, and the last two to the
last side. Nearly all of the theory's time is spent here.
"""

import math
from typing import NamedTuple, TypeAlias

from itercast.compiled import inline, inner, kernel
from itercast.compiled.lanes import WIDTH, Lanes, Rows, as_rows, broadcast, fma, lane, total
from itercast.compiled.loops import add_multiple, dot
from itercast.support.checks import Array

ROW = 4 * WIDTH
JITTER = 1e-10  # This share of h's variance is added as white noise, which keeps its covariance positive definite.
_POSITIVE = 2**31 - 1  # An index that is masked by this spares numba its test for a negative one.
Row: TypeAlias = tuple[Lanes, Lanes, Lanes, Lanes]


def in_registers(array: Array) -> Array:
    """Return a side of an aligned array as the loops take it, with all axes after the first cut into registers."""
    return array.reshape(len(array), math.prod(array.shape[1:]) // WIDTH, WIDTH)


class Cohorts(NamedTuple):
    """Every array has a first axis of cohorts."""

    steps: Array  # (slot): this is the step of each slot.
    is_visit: Array  # (slot): for prox-linear, the step after a visit has a slot too.
    # (side, 1 + slot, 1 + slot): this is the Cholesky factor of the covariance of u★ and h. If all cohorts have the
    # same slots, there is one for all of them.
    factor: Array
    normals: Array  # (1 + slot, side, member): these are the standard normal numbers that the factor multiplies.
    gradients: Array  # (slot, side, member): this is p.


@kernel
def project(
    cohorts: Cohorts, which: Array, slots: Array, covariance: Array, effect: Array, count: Array, u: Array
) -> None:
    """Fill u[i] for the cohort which[i], which has slots[i] earlier slots.

    `covariance` is the step's row of C in each side, `effect` is that of each earlier step on it, and `count` holds the
    whole numbers from 0.
    """
    for i in range(len(which)):
        cohort = which[i]
        slot = slots[i]
        factor = cohorts.factor[cohort % len(cohorts.factor)]
        if i == 0 or len(cohorts.factor) > 1:
            for side in range(len(factor)):
                _extend_factor(factor[side], cohorts.steps[cohort], slot, covariance[side])
        new_rows = factor[0, slot + 1], factor[-1, slot + 1]
        h = _weighted_sum(new_rows, count, as_rows(cohorts.normals[cohort]), 0, slot + 2, _constant(0.0, 0.0))
        gradients = as_rows(cohorts.gradients[cohort])
        _store(as_rows(u[i]), 0, _weighted_sum((effect[0], effect[-1]), cohorts.steps[cohort], gradients, 0, slot, h))


@kernel
def sum_products(cohorts: Cohorts, which: Array, slots: Array, out: Array) -> None:
    """Add p(t)·p(q) to out[side, q] for every member, where t is the step of each cohort's slot."""
    for i in range(len(which)):
        cohort = which[i]
        gradients = as_rows(cohorts.gradients[cohort])
        latest = _load(gradients, slots[i])
        for j in range(slots[i] + 1):
            if cohorts.is_visit[cohort, j]:
                a, b, c, d = _multiply_add(latest, _load(gradients, j), _constant(0.0, 0.0))
                out[0, cohorts.steps[cohort, j]] += lane(total(a + b), 0)
                out[-1, cohorts.steps[cohort, j]] += lane(total(c + d), 0)


@kernel
def sum_derivatives(
    cohorts: Cohorts,
    which: Array,
    slots: Array,
    jacobians: Array,
    truth_slopes: Array,
    effect: Array,
    work: Array,
    out: Array,
) -> None:
    """Add the total derivatives of p(t) in u★ and in each h(q) to a row of Γ for each side, by backpropagation.

    jacobians: over (cohort, slot, kind, side, member). The first kind is the derivative of a slot's p in y. Then comes
        one kind for each side, which holds the derivatives in u of the same side's p, and then of the other side's.
        For prox-linear the same follow for the next slot's u, without the effect that this p has on it.
    truth_slopes: ∂y/∂u★, over (cohort, side, member).
    effect: over (side, q, t).
    work: room for the derivative of p(t) in each slot's u.
    """
    sides = len(out)
    kinds = jacobians.shape[1] // work.shape[1]
    is_proximal = kinds > 1 + sides
    adjoints = as_rows(work[0])
    zero = _constant(0.0, 0.0)
    for i in range(len(which)):
        cohort = which[i]
        steps = cohorts.steps[cohort]
        end = slots[i] + (2 if is_proximal else 1)
        local = as_rows(jacobians[cohort])
        for side in range(sides):
            own_side = _constant(1.0 * (side == 0), 1.0 * (side == sides - 1))
            by_gradient = own_side
            by_label = zero
            _store(adjoints, end - 1, zero)
            for j in range(slots[i], -1, -1):
                if not cohorts.is_visit[cohort, j]:
                    _store(adjoints, j, zero)
                    continue
                if j < slots[i]:
                    effects = effect[0, steps[j]], effect[-1, steps[j]]
                    by_gradient = _weighted_sum(effects, steps, adjoints, j + 1, end, zero)
                first = j * kinds
                by_label = _multiply_add(by_gradient, _load(local, first), by_label)
                _store(adjoints, j, _through_jacobian(by_gradient, local, first + 1, sides, zero))
                if is_proximal:
                    following = _load(adjoints, j + 1)
                    _store(adjoints, j + 1, _through_jacobian(by_gradient, local, first + 1 + sides, sides, following))
            for j in range(end):
                out[side, steps[j] + 1] += _inner_product(own_side, _load(adjoints, j))
            slopes = _multiply_add(own_side, _load(as_rows(truth_slopes[cohort]), 0), zero)
            out[side, 0] += _inner_product(slopes, by_label)
            if sides == 2:
                out[side, 0] += _inner_product(slopes, _swap_sides(by_label))


@kernel
def sum_derivatives_by_stein(
    cohorts: Cohorts, which: Array, slots: Array, by_next: Array, work: Array, out: Array
) -> None:
    """Do what `sum_derivatives` does, for one side and a p that jumps, by Stein's identity Γ = L⁻ᵀE[normals·p].

    A proximal step's p is continuous in u(t + 1), so that one derivative is given directly, which is less noisy.
    `by_next` holds its sum over each cohort, and is empty for a gradient step. `work` must be zero.
    """
    for i in range(len(which)):
        cohort = which[i]
        slot = slots[i]
        factor = cohorts.factor[cohort % len(cohorts.factor), 0]
        normals = as_rows(cohorts.normals[cohort])
        gradient = _load(as_rows(cohorts.gradients[cohort]), slot)
        for j in range(slot + 2):
            work[j] += _inner_product(gradient, _load(normals, j))
        if len(by_next):
            out[cohorts.steps[cohort, slot] + 2] += by_next[i]
            add_multiple(-by_next[i], factor[slot + 2], work[: slot + 2])
        if len(cohorts.factor) > 1 or i == len(which) - 1:
            for j in range(slot + 1, -1, -1):
                derivative = work[j] / factor[j, j]
                out[cohorts.steps[cohort, j - 1] + 1 if j else 0] += derivative
                add_multiple(-derivative, factor[j], work[:j])
                work[j] = 0.0


@inner
def _extend_factor(factor: Array, steps: Array, slot: int, covariance: Array) -> None:
    """Write this slot's row of a Cholesky factor, from its step's row of C."""
    new = factor[slot + 1]
    for j in range(slot + 1):
        entry = covariance[steps[j - 1] + 1] if j else covariance[0]
        new[j] = (entry - dot(new, factor[j], j)) / factor[j, j]
    unexplained = max(covariance[-1] - dot(new, new, slot + 1), 0.0)
    new[slot + 1] = math.sqrt(unexplained + JITTER * (covariance[-1] + factor[0, 0] ** 2))


@inline
def _weighted_sum(weights: tuple[Array, Array], index: Array, rows: Rows, first: int, end: int, start: Row) -> Row:
    """Return start + Σ weights[index[j]]·rows[j] over a range of j, with weights for the first and the last side."""
    sums = start
    more_sums = _constant(0.0, 0.0)  # With two sets of sums, no product waits for the one before it.
    for j in range(first, end - 1, 2):
        now, then = index[j & _POSITIVE] & _POSITIVE, index[(j & _POSITIVE) + 1] & _POSITIVE
        sums = _multiply_add(_constant(weights[0][now], weights[1][now]), _load(rows, j), sums)
        more_sums = _multiply_add(_constant(weights[0][then], weights[1][then]), _load(rows, j + 1), more_sums)
    if (end - first) % 2:
        last = index[end - 1]
        sums = _multiply_add(_constant(weights[0][last], weights[1][last]), _load(rows, end - 1), sums)
    return _multiply_add(_constant(1.0, 1.0), more_sums, sums)


@inline
def _through_jacobian(by_gradient: Row, jacobians: Rows, first: int, sides: int, start: Row) -> Row:
    """Return `start` plus the derivative in u that follows from one in p, by the Jacobian that begins at this row."""
    by_projection = _multiply_add(by_gradient, _load(jacobians, first), start)
    if sides == 1:
        return by_projection
    return _multiply_add(_swap_sides(by_gradient), _load(jacobians, first + 1), by_projection)


@inline
def _load(rows: Rows, j: int) -> Row:
    first = 4 * (j & _POSITIVE)
    return rows[first], rows[first + 1], rows[first + 2], rows[first + 3]


@inline
def _store(rows: Rows, j: int, row: Row) -> None:
    rows[4 * j], rows[4 * j + 1], rows[4 * j + 2], rows[4 * j + 3] = row


@inline
def _constant(first_side: float, last_side: float) -> Row:
    return broadcast(first_side), broadcast(first_side), broadcast(last_side), broadcast(last_side)


@inline
def _swap_sides(row: Row) -> Row:
    return row[2], row[3], row[0], row[1]


@inline
def _multiply_add(x: Row, y: Row, z: Row) -> Row:
    return fma(x[0], y[0], z[0]), fma(x[1], y[1], z[1]), fma(x[2], y[2], z[2]), fma(x[3], y[3], z[3])


@inline
def _inner_product(x: Row, y: Row) -> float:
    return lane(total(x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3]), 0)  # type: ignore[no-any-return]
