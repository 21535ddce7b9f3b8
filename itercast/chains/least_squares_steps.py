"""Compiled steps of SGD and prox-linear on least squares. They move the error, which is θ less a chosen origin."""

from typing import NamedTuple

from itercast.algorithms.transforms import with_momentum, with_weight_decay
from itercast.chains.lazy import add, dot
from itercast.compiled import inline, inner, kernel, lanes, loops
from itercast.compiled.lanes import WIDTH, Lanes, as_rows, broadcast, lane, total
from itercast.support.checks import Array


class Rows(NamedTuple):
    """A least-squares problem. All of its vectors of length d are made by `lanes.padded`."""

    A: Array
    target: Array  # This is y less the origin's output.
    origin: Array
    eigenvalues: Array  # The squared error weighs each squared coordinate of the error by these.
    d: int


class Stepper(NamedTuple):
    """A method's settings and its state."""

    is_proximal: bool
    momentum: float
    weight_decay: float
    error: Array
    velocity: Array
    work: Array  # Prox-linear needs this memory, of `work_shape`.


def work_shape(m: int, d: int) -> tuple[int, int]:
    """Return the shape of the memory that a prox-linear step needs, for batches of up to m rows."""
    return (m + 1, m) if m <= d else (2 * d + 2, m)


@kernel
def take_steps(
    rows: Rows, stepper: Stepper, picks: Array, sizes: Array, lam: Array, recorded: Array, errors: Array
) -> None:
    """Take a step for each λ, on batches of these sizes, whose rows `picks` lists end to end.

    After each number of steps in `recorded`, which ends in −1, put the squared error in `errors`.
    """
    error = as_rows(stepper.error)
    eigenvalues = as_rows(rows.eigenvalues)
    is_plain = len(picks) == len(lam) and not stepper.momentum and not stepper.weight_decay
    column = 0
    taken = 0
    t = 0
    while t < len(lam):
        if stepper.is_proximal:
            _proximal_step(rows, stepper, picks[taken : taken + sizes[t]], lam[t] + stepper.weight_decay)
        elif is_plain and t + 1 != recorded[column] and t + 1 < len(lam):
            _two_plain_steps(rows, picks[t], picks[t + 1], lam[t], lam[t + 1], error)
            taken += 1
            t += 1
        else:
            _gradient_step(rows, stepper, picks[taken : taken + sizes[t]], lam[t])
        taken += sizes[t]
        t += 1
        if t == recorded[column]:
            squares = broadcast(0.0)
            for j in range(len(error)):
                squares += eigenvalues[j] * error[j] * error[j]
            errors[column] = lane(total(squares), 0)
            column += 1


@inline
def _two_plain_steps(rows: Rows, row: int, next_row: int, lam: float, next_lam: float, error: lanes.Rows) -> None:
    """Take two steps of SGD on single rows. Both residuals come before either move, so the processor need not wait."""
    a = as_rows(rows.A)[row]
    b = as_rows(rows.A)[next_row]
    overlap = total(dot(a, b, len(error)))
    along_a = _residual(rows, row, error) * (1 / lam)
    along_b = (_residual(rows, next_row, error) - along_a * overlap) * (1 / next_lam)
    for j in range(len(error)):
        error[j] += along_a * a[j] + along_b * b[j]


@inner
def _gradient_step(rows: Rows, stepper: Stepper, batch: Array, lam: float) -> None:
    """Take a step of SGD. The batch's gradient is added straight into the velocity, row by row."""
    error = as_rows(stepper.error)
    velocity = as_rows(stepper.velocity)
    origin = as_rows(rows.origin)
    for j in range(len(error)):
        decay = with_weight_decay(0.0, error[j] + origin[j], stepper.weight_decay)
        velocity[j] = with_momentum(decay, velocity[j], stepper.momentum)
    for row in batch:
        add(_residual(rows, row, error) * (-1 / len(batch)), as_rows(rows.A)[row], len(error), velocity)
    add(broadcast(-1 / lam), velocity, len(error), error)


@inner
def _proximal_step(rows: Rows, stepper: Stepper, batch: Array, lam: float) -> None:
    """Take a prox-linear step, by solving the smaller of its m × m and d × d systems."""
    A = as_rows(rows.A)
    error = as_rows(stepper.error)
    residuals = stepper.work[0]
    m = len(batch)
    d = rows.d
    for j in range(len(error) if stepper.weight_decay else 0):
        error[j] -= stepper.weight_decay / lam * (error[j] + as_rows(rows.origin)[j])
    for i in range(m):
        residuals[i] = lane(_residual(rows, batch[i], error), 0)
    if m <= d:
        gram = stepper.work[1:]
        for i in range(m):
            for k in range(i + 1):
                gram[i, k] = lane(total(dot(A[batch[i]], A[batch[k]], len(error))), 0)
        loops.solve_positive(gram, lam * m, residuals, m)
        for i in range(m):
            add(broadcast(residuals[i]), A[batch[i]], len(error), error)
        return
    move = stepper.work[1]
    columns = stepper.work[2 : d + 2]
    gram = stepper.work[d + 2 :]
    for j in range(d):
        for i in range(m):
            columns[j, i] = rows.A[batch[i], j // WIDTH, j % WIDTH]
        move[j] = loops.dot(columns[j], residuals, m)
        for k in range(j + 1):
            gram[j, k] = loops.dot(columns[j], columns[k], m)
    loops.solve_positive(gram, lam * m, move, d)
    for j in range(d):
        stepper.error[j // WIDTH, j % WIDTH] += move[j]


@inline
def _residual(rows: Rows, row: int, error: lanes.Rows) -> Lanes:
    """Return a row's residual, in every lane."""
    return rows.target[row] - total(dot(as_rows(rows.A)[row], error, len(error)))
