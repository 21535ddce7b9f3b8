"""Steps of least squares on picked rows."""

from typing import NamedTuple

from itercast.compiled import inline, inner, kernel, reducing
from itercast.compiled.loops import add_multiple, dot, solve_positive
from itercast.support.checks import Array


class Rows(NamedTuple):
    """The steps move e, and the coefficients are e + origin."""

    A: Array
    target: Array  # y less the origin's output
    origin: Array
    weights: Array  # of the squares of e, in the squared error


class Stepper(NamedTuple):
    m: int
    is_proximal: bool
    momentum: float
    decay: float
    e: Array
    velocity: Array
    work: Array  # for prox-linear, of `work_shape`


def work_shape(m: int, d: int) -> tuple[int, int]:
    return (m + 1, m) if m <= d else (2 * d + 2, m)


@kernel
def run(rows: Rows, stepper: Stepper, picks: Array, lam: Array, marks: Array, errors: Array) -> None:
    """Take a step for each λ. After the numbers of steps in `marks`, which end in −1, put the error in `errors`."""
    m, column = stepper.m, 0
    for t in range(len(lam)):
        batch = picks[t * m : (t + 1) * m]
        if stepper.is_proximal:
            _proximal_step(rows, stepper, batch, lam[t] + stepper.decay)
        elif m == 1 and not stepper.momentum and not stepper.decay:
            add_multiple(_residual(rows, batch[0], stepper.e) / lam[t], rows.A[batch[0]], stepper.e)
        else:
            _gradient_step(rows, stepper, batch, lam[t])
        if t + 1 == marks[column]:
            errors[column] = _weighted_squares(rows.weights, stepper.e)
            column += 1


@inner
def _gradient_step(rows: Rows, stepper: Stepper, batch: Array, lam: float) -> None:
    e, velocity = stepper.e, stepper.velocity
    for j in range(len(e)):
        velocity[j] = stepper.momentum * velocity[j] + stepper.decay * (e[j] + rows.origin[j])
    for row in batch:
        add_multiple(_residual(rows, row, e) * (-1 / len(batch)), rows.A[row], velocity)
    add_multiple(-1 / lam, velocity, e)


@inner
def _proximal_step(rows: Rows, stepper: Stepper, batch: Array, lam: float) -> None:
    """By the smaller of the two systems."""
    e, r, A = stepper.e, stepper.work[0], rows.A
    m, d = len(batch), len(e)
    for j in range(d if stepper.decay else 0):
        e[j] -= stepper.decay / lam * (e[j] + rows.origin[j])
    for i in range(m):
        r[i] = _residual(rows, batch[i], e)
    if m <= d:
        K = stepper.work[1:]
        for i in range(m):
            for k in range(i + 1):
                K[i, k] = dot(A[batch[i]], A[batch[k]], d)
        solve_positive(K, lam * m, r, m)
        for i in range(m):
            add_multiple(r[i], A[batch[i]], e)
        return
    move, columns, K = stepper.work[1], stepper.work[2 : d + 2], stepper.work[d + 2 :]
    for j in range(d):
        for i in range(m):
            columns[j, i] = A[batch[i], j]
        move[j] = dot(columns[j], r, m)
        for k in range(j + 1):
            K[j, k] = dot(columns[j], columns[k], m)
    solve_positive(K, lam * m, move, d)
    add_multiple(1.0, move, e)


@inline
def _residual(rows: Rows, row: int, e: Array) -> float:
    return rows.target[row] - dot(rows.A[row], e, len(e))  # type: ignore[no-any-return]


@reducing
def _weighted_squares(weights: Array, e: Array) -> float:
    total = 0.0
    for j in range(len(weights)):
        total += weights[j] * e[j] * e[j]
    return total
