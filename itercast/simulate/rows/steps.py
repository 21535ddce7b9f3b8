"""Steps of least squares on picked rows."""

from typing import Any, NamedTuple

from itercast.chains.lazy import add, dot
from itercast.compiled import inline, inner, kernel, loops
from itercast.compiled.lanes import WIDTH, as_rows, broadcast, lane, total
from itercast.support.checks import Array


class Rows(NamedTuple):
    """The steps move e, and the coefficients are e + origin."""

    A: Array  # from `padded`
    target: Array  # y less the origin's output
    origin: Array
    weights: Array  # of the squares of e, in the squared error
    d: int


class Stepper(NamedTuple):
    m: int
    is_proximal: bool
    momentum: float
    decay: float
    e: Array  # from `padded`, as the velocity is
    velocity: Array
    work: Array  # for prox-linear, of `work_shape`


def work_shape(m: int, d: int) -> tuple[int, int]:
    return (m + 1, m) if m <= d else (2 * d + 2, m)


@kernel
def run(rows: Rows, stepper: Stepper, picks: Array, lam: Array, marks: Array, errors: Array) -> None:
    """Take a step for each λ. After the numbers of steps in `marks`, which end in −1, put the error in `errors`."""
    e = as_rows(stepper.e)
    weights = as_rows(rows.weights)
    m = stepper.m
    is_plain = m == 1 and not stepper.momentum and not stepper.decay
    column = 0
    t = 0
    while t < len(lam):
        if stepper.is_proximal:
            _proximal_step(rows, stepper, picks[t * m : (t + 1) * m], lam[t] + stepper.decay)
        elif is_plain and t + 1 != marks[column] and t + 1 < len(lam):
            _two_plain_steps(rows, picks[t], picks[t + 1], lam[t], lam[t + 1], e)
            t += 1
        else:
            _gradient_step(rows, stepper, picks[t * m : (t + 1) * m], lam[t])
        t += 1
        if t == marks[column]:
            error = broadcast(0.0)
            for j in range(len(e)):
                error += weights[j] * e[j] * e[j]
            errors[column] = lane(total(error), 0)
            column += 1


@inline
def _two_plain_steps(rows: Rows, row: int, next_row: int, lam: float, next_lam: float, e: Any) -> None:
    """At m = 1. Both residuals are taken before either move, so that the processor need not wait between them."""
    a = as_rows(rows.A)[row]
    b = as_rows(rows.A)[next_row]
    overlap = total(dot(a, b, len(e)))
    pull = _residual(rows, row, e) * (1 / lam)
    next_pull = (_residual(rows, next_row, e) - pull * overlap) * (1 / next_lam)
    for j in range(len(e)):
        e[j] += pull * a[j] + next_pull * b[j]


@inner
def _gradient_step(rows: Rows, stepper: Stepper, batch: Array, lam: float) -> None:
    e = as_rows(stepper.e)
    velocity = as_rows(stepper.velocity)
    origin = as_rows(rows.origin)
    for j in range(len(e)):
        velocity[j] = stepper.momentum * velocity[j] + stepper.decay * (e[j] + origin[j])
    for row in batch:
        add(_residual(rows, row, e) * (-1 / len(batch)), as_rows(rows.A)[row], len(e), velocity)
    add(broadcast(-1 / lam), velocity, len(e), e)


@inner
def _proximal_step(rows: Rows, stepper: Stepper, batch: Array, lam: float) -> None:
    """By the smaller of the two systems."""
    A = as_rows(rows.A)
    e = as_rows(stepper.e)
    r = stepper.work[0]
    m = len(batch)
    d = rows.d
    for j in range(len(e) if stepper.decay else 0):
        e[j] -= stepper.decay / lam * (e[j] + as_rows(rows.origin)[j])
    for i in range(m):
        r[i] = lane(_residual(rows, batch[i], e), 0)
    if m <= d:
        K = stepper.work[1:]
        for i in range(m):
            for k in range(i + 1):
                K[i, k] = lane(total(dot(A[batch[i]], A[batch[k]], len(e))), 0)
        loops.solve_positive(K, lam * m, r, m)
        for i in range(m):
            add(broadcast(r[i]), A[batch[i]], len(e), e)
        return
    move = stepper.work[1]
    columns = stepper.work[2 : d + 2]
    K = stepper.work[d + 2 :]
    for j in range(d):
        for i in range(m):
            columns[j, i] = rows.A[batch[i], j // WIDTH, j % WIDTH]
        move[j] = loops.dot(columns[j], r, m)
        for k in range(j + 1):
            K[j, k] = loops.dot(columns[j], columns[k], m)
    loops.solve_positive(K, lam * m, move, d)
    for j in range(d):
        stepper.e[j // WIDTH, j % WIDTH] += move[j]


@inline
def _residual(rows: Rows, row: int, e: Any) -> Any:
    """In every lane."""
    return rows.target[row] - total(dot(as_rows(rows.A)[row], e, len(e)))
