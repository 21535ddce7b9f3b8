"""Compiled steps on a trial's own data set, for a model with one unit or of rank one.

Rows are read where they lie, a few at a time, so that each is still in the cache when its gradient is added.
"""

import math
from typing import NamedTuple

from itercast.algorithms.compiled_chain import CompiledChain, descend
from itercast.compiled import inline, inner, kernel, reducing
from itercast.compiled.elementary import sigmoid
from itercast.compiled.loops import add_multiple, dot, scale
from itercast.model.losses import LossShape
from itercast.problems.outputs import CompiledModel, evaluate
from itercast.problems.targets import fill_loss_slopes
from itercast.support.checks import Array

CHUNK = 16  # A gradient is summed over so many rows at a time.
_TOLERANCE = 1e-5  # A proximal step is solved once a sweep changes its dual variables by less than this share.
_MOST_SWEEPS = 1000
_SCRAMBLER = 2654435761  # Multiples of this prime scatter evenly.


class Rows(NamedTuple):
    """A trial's samples. θ holds the weights of the first side, and then those of the second."""

    features: tuple[Array, Array]  # The second has no columns if the model has one side.
    y: Array
    model: CompiledModel


class Stretch(NamedTuple):
    """Some consecutive steps of a run."""

    first: int  # This is the number of the first step.
    rows: Array  # These are the row numbers of the batches, end to end.
    sizes: Array
    rates: Array
    is_kept: Array  # This says whether the iterate after each step is recorded.
    iterates: Array  # The recorded iterates are written here.


class Linearisation(NamedTuple):
    """Room for the model's output and its gradient on some rows."""

    u: Array  # (side, 1, row): these are the projections on the iterate.
    y: Array
    output: Array
    slopes: Array  # (side, 1, row)


class Dual(NamedTuple):
    """Room for the dual problem of a proximal step."""

    squared_norms: Array  # (side, row of the data set)
    residuals: Array  # These are the dual variables, which end as −ℓ′ at each linearised output.
    leverages: Array  # A unit of a row's dual variable moves its own output so far.
    is_full_batch: bool  # Then every step has the same rows in the same order, and begins from the last solution.


@kernel
def gradient_steps(
    data: Rows, stretch: Stretch, chain: CompiledChain, theta: Array, state: Array, work: Linearisation
) -> None:
    """Take the steps of a gradient method. `state` has rows for the average iterate, the gradient and the chain."""
    average, gradient = state[0], state[1]
    position = kept = 0
    for t in range(len(stretch.sizes)):
        size = stretch.sizes[t]
        gradient[:] = 0.0
        for first in range(position, position + size, CHUNK):
            rows = stretch.rows[first : min(first + CHUNK, position + size)]
            _linearise(data, rows, theta, work)
            fill_loss_slopes(data.model.loss, work.output, work.y, work.output)
            for side in range(len(work.u)):
                factors = work.slopes[side, 0]
                for i in range(len(rows)):
                    factors[i] *= work.output[i] / size
                _add_rows(data.features[side], rows, factors, gradient[side * data.features[0].shape[1] :])
        position += size
        descend(chain, gradient, theta, average, state[2:], stretch.rates[t], stretch.first + t)
        if stretch.is_kept[t]:
            add_multiple(1.0, average if chain.average else theta, stretch.iterates[kept])
            kept += 1


@kernel
def proximal_steps(
    data: Rows, stretch: Stretch, weight_decay: float, theta: Array, work: Linearisation, dual: Dual
) -> bool:
    """Take prox-linear steps, and return whether every one of them was solved."""
    position = kept = 0
    for t in range(len(stretch.sizes)):
        rows = stretch.rows[position : position + stretch.sizes[t]]
        position += len(rows)
        _linearise(data, rows, theta, work)
        shrinkage = 1 / (1 + stretch.rates[t] * weight_decay)  # The two penalties are one, centred on shrinkage·θ.
        scale(shrinkage, theta)
        if not _solve_dual(data, rows, shrinkage * stretch.rates[t] / len(rows), theta, work, dual):
            return False
        if stretch.is_kept[t]:
            add_multiple(1.0, theta, stretch.iterates[kept])
            kept += 1
    return True


@inner
def _solve_dual(data: Rows, rows: Array, reach: float, theta: Array, work: Linearisation, dual: Dual) -> bool:
    """Move θ to the end of a proximal step, by coordinate ascent on its dual. Each row moves θ by reach·v·∇output."""
    sides = len(work.u)
    rounding = 0.0
    for i in range(len(rows)):
        dual.leverages[i] = 0.0
        if dual.is_full_batch:
            _add_jacobian_row(data, rows[i], reach * dual.residuals[i], work.slopes, i, theta)
        else:
            dual.residuals[i] = 0.0
        rounding += (1e-14 * work.y[i]) ** 2
        for side in range(sides):
            dual.leverages[i] += reach * work.slopes[side, 0, i] ** 2 * dual.squared_norms[side, rows[i]]
    for sweep in range(_MOST_SWEEPS):
        changes = 0.0
        stride = _stride(sweep, len(rows))
        i = 0
        for _ in range(len(rows)):
            i += stride if i + stride < len(rows) else stride - len(rows)
            output = work.output[i]
            for side in range(sides):
                output += work.slopes[side, 0, i] * (_projection(data, rows[i], side, theta) - work.u[side, 0, i])
            change = _dual_change(data.model.loss, output, work.y[i], dual.residuals[i], dual.leverages[i])
            dual.residuals[i] += change
            changes += change**2
            _add_jacobian_row(data, rows[i], reach * change, work.slopes, i, theta)
        if not changes > _TOLERANCE**2 * dot(dual.residuals, dual.residuals, len(rows)) + rounding:
            return True
    return False


@inner
def _stride(sweep: int, count: int) -> int:
    """Return a stride that visits all of so many rows. Sweeps converge far faster if each takes another order."""
    stride = 1 + sweep * _SCRAMBLER % count
    while math.gcd(stride, count) > 1:
        stride += 1
    return stride % count


@inner
def _linearise(data: Rows, rows: Array, theta: Array, work: Linearisation) -> None:
    for side in range(len(work.u)):
        _project_rows(data.features[side], rows, theta[side * data.features[0].shape[1] :], work.u[side, 0])
    for i in range(len(rows)):
        work.y[i] = data.y[rows[i]]
    evaluate(data.model.link, work.u, 0, 1, work.output, work.slopes)


@reducing
def _project_rows(features: Array, rows: Array, weights: Array, out: Array) -> None:
    """Fill in each row's product with the weights. Four rows are read at once, which hides the memory's delay."""
    for i in range(0, len(rows) - 3, 4):
        a, b, c, d = features[rows[i]], features[rows[i + 1]], features[rows[i + 2]], features[rows[i + 3]]
        sum_a = sum_b = sum_c = sum_d = 0.0
        for j in range(len(a)):
            sum_a += a[j] * weights[j]
            sum_b += b[j] * weights[j]
            sum_c += c[j] * weights[j]
            sum_d += d[j] * weights[j]
        out[i], out[i + 1], out[i + 2], out[i + 3] = sum_a, sum_b, sum_c, sum_d
    for i in range(len(rows) - len(rows) % 4, len(rows)):
        out[i] = dot(features[rows[i]], weights, features.shape[1])


@reducing
def _add_rows(features: Array, rows: Array, factors: Array, out: Array) -> None:
    """Add each row times its factor to the first entries of `out`, four rows at once."""
    for i in range(0, len(rows) - 3, 4):
        a, b, c, d = features[rows[i]], features[rows[i + 1]], features[rows[i + 2]], features[rows[i + 3]]
        times_a, times_b, times_c, times_d = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
        for j in range(len(a)):
            out[j] += times_a * a[j] + times_b * b[j] + times_c * c[j] + times_d * d[j]
    for i in range(len(rows) - len(rows) % 4, len(rows)):
        add_multiple(factors[i], features[rows[i]], out[: features.shape[1]])


@inline
def _projection(data: Rows, row: int, side: int, theta: Array) -> float:
    features = data.features[side][row]
    return dot(features, theta[side * data.features[0].shape[1] :], len(features))


@inline
def _add_jacobian_row(data: Rows, row: int, factor: float, slopes: Array, i: int, out: Array) -> None:
    """Add a multiple of the gradient in θ of one row's output, whose slopes are in column i."""
    for side in range(len(slopes)):
        features = data.features[side][row]
        first = side * data.features[0].shape[1]
        add_multiple(factor * slopes[side, 0, i], features, out[first : first + len(features)])


@inline
def _dual_change(loss: LossShape, output: float, y: float, residual: float, leverage: float) -> float:
    """Return the best change in one dual variable, or for the logistic loss a step towards it that cannot overshoot."""
    if loss.logistic:
        return -(residual - y * sigmoid(-y * output)) / (1 + leverage / 4)
    best = (y - output + leverage * residual) / (loss.softness + leverage + 1e-300)
    return (loss.cap if best > loss.cap else -loss.cap if best < -loss.cap else best) - residual
