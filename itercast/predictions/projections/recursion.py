"""The general recursion of SGD and prox-linear, for any model whose output depends on a few normal projections.

Each step finds the means that a batch would have at the present state, and then moves the state by them.
"""

import math
from typing import NamedTuple

from itercast.compiled import expanded, inner, kernel, reducing
from itercast.compiled.matrices import add_product, set_diagonal
from itercast.predictions.projections import fixed_point, loss_means
from itercast.predictions.projections.fixed_point import GUESS, IMAGE, LAST_SOLUTION, Progress, Solver
from itercast.predictions.projections.loss_means import (
    GAMMA,
    MEAN_GRADIENT,
    MEAN_HESSIAN,
    MEAN_SQUARE,
    OUTPUT,
    SIGNAL,
    SPARE,
    VARIANCE,
)
from itercast.predictions.projections.order_parameters import (
    DRIFT,
    HESSIAN,
    NOISE,
    OrderParameters,
    Scratch,
    Step,
    advance,
    factorise,
    fill_move,
)
from itercast.predictions.projections.saad_solla import fill_erf_means
from itercast.problems.links import ScaledErf
from itercast.problems.outputs import CompiledModel, evaluate
from itercast.support.checks import Array

OVERFLOW = 1e100  # The recursion stops once the squared error passes this.


class Steps(NamedTuple):
    """The method's settings over the whole run."""

    lam: Array
    m: Array
    momentum: float
    weight_decay: float


class Points(NamedTuple):
    """The points of a quadrature rule, with room for the model's values there. Each array's last axis is the point."""

    normals: Array  # Its first axes are the side and the normal.
    weights: Array
    projections: Array
    gradients: Array  # These are the derivatives of the output in the iterate's projections.
    outputs: Array
    values: Array  # `loss_means` names its rows.


class History(NamedTuple):
    """What the recursion records. Each array's first axis is the step."""

    sq_error: Array
    noise: Array  # This is the variance that the step's noise adds to a projection.
    coefficients: Array  # This is M on each side,
    residual_covariances: Array  # and this is the covariance of δ.


@kernel
def follow(
    model: CompiledModel,
    steps: Steps,
    state: OrderParameters,
    points: Points | None,
    erf: ScaledErf | None,
    solver: Solver | None,
    means: Array,
    scratch: Scratch,
    history: History,
    stop: Array,
) -> int:
    """Fill in the history until the error overflows. Return the step whose equations did not settle, or else −1.

    The means come from the `points` of a quadrature rule, or from the closed forms for `erf` units. Prox-linear passes
    a `solver`. Numba drops the branch for an argument that is None, so each case compiles only its own code.
    """
    sides = len(state.coefficients)
    error = 0.0
    for t in range(len(steps.lam) + 1):
        last_error = error
        if points is not None:
            error = _evaluate_model(model, state, points, scratch)
        if erf is not None:
            noise = loss_means.noise_variance(model)
            error = fill_erf_means(erf, noise, state.coefficients[0], state.totals[0], scratch.square, means[0])
        history.sq_error[t] = error
        _record(state.coefficients, state.totals, history.coefficients[t], history.residual_covariances[t])
        if t == len(steps.lam) or stop[0] or not error < OVERFLOW:
            break

        ridge = steps.lam[t] + (0.0 if solver is None else steps.weight_decay)
        step = Step(ridge, steps.m[t], steps.momentum, steps.weight_decay)
        if solver is not None:
            is_near_last = last_error / 100 < error < 100 * last_error
            if not _solve_proximal_step(model, state, points, step, solver, means, scratch, is_near_last, t > 1):  # type: ignore[arg-type]
                return t
        if points is not None and solver is None:
            _fill_gradient_means(model, points, means)
        history.noise[t] = 0.0
        for side in range(sides):
            history.noise[t] += advance(state, side, means[side], step, scratch) / sides
    return -1


@inner
def _record(coefficients: Array, totals: Array, coefficients_out: Array, covariances_out: Array) -> None:
    """Copy out M and the covariance of δ on each side."""
    sides, truths, width = coefficients.shape
    for side in range(sides):
        for a in range(width):
            for b in range(truths):
                coefficients_out[side, b, a] = coefficients[side, b, a]
            for b in range(width):
                covariances_out[side, a, b] = totals[side, truths + a, truths + b]


@expanded
def _evaluate_model(model: CompiledModel, state: OrderParameters, points: Points, scratch: Scratch) -> float:
    """Compute the outputs of the truth and of the iterate at each point. Return the squared error."""
    sides, truths, width = state.coefficients.shape
    factor = scratch.square[0]
    for side in range(sides):
        factorise(state.coefficients[side], state.totals[side], factor, state.whitening[side])
        _fill_projections(factor, points.normals[side], points.projections[side])
    values = points.values
    evaluate(model.link, points.projections, 0, truths, values[SIGNAL], points.gradients)
    evaluate(model.link, points.projections, truths, width, points.outputs, points.gradients)
    for n in range(len(points.outputs)):
        values[OUTPUT, n] = points.outputs[n]
        values[SPARE, n] = points.outputs[n] - values[SIGNAL, n]
    error = _sum_of_products(points.weights, values[SPARE], values[SPARE])
    if model.loss.logistic:
        loss_means.convert_to_probabilities(model, values)
    return error


@inner
def _fill_projections(factor: Array, normals: Array, out: Array) -> None:
    """Set out = factor·normals, a row at a time."""
    out.fill(0.0)
    for a in range(len(out)):
        for j in range(len(out)):
            weight = factor[a, j]
            for n in range(out.shape[1] if weight else 0):
                out[a, n] += weight * normals[j, n]


@expanded
def _fill_gradient_means(model: CompiledModel, points: Points, means: Array) -> None:
    """Fill in the means of a gradient step, which has no use for the Hessian."""
    if model.loss.logistic:
        loss_means.fill_logistic_means(points.values)
    else:
        loss_means.fill_regression_means(model, points.values)
    _sum_over_points(points.weights, points.normals, points.gradients, points.values, DRIFT, means)


@expanded
def _solve_proximal_step(
    model: CompiledModel,
    state: OrderParameters,
    points: Points,
    step: Step,
    solver: Solver,
    means: Array,
    scratch: Scratch,
    is_near_last: bool,
    can_extrapolate: bool,
) -> bool:
    """Find the means that a batch has after the very move that they cause. Return whether the iteration settled.

    The first guess continues the line through the last two solutions, unless the state has changed a lot.
    """
    vectors = solver.vectors
    for i in range(vectors.shape[1]):
        trend = vectors[IMAGE, i] - vectors[LAST_SOLUTION, i] if can_extrapolate else 0.0
        vectors[LAST_SOLUTION, i] = vectors[IMAGE, i]
        vectors[GUESS, i] = vectors[IMAGE, i] + trend if is_near_last else 0.0
    if not is_near_last:
        _guess_undamped_hessian(points.weights, points.gradients, solver.means[GUESS])
    progress = Progress(math.inf, 1.0, 0)
    for iteration in range(fixed_point.MOST_ITERATIONS):
        if is_near_last or iteration:
            fixed_point.keep_positive(solver.means)
        _fill_proximal_means(model, state, points, step, solver.means[GUESS], means, scratch, solver.means[IMAGE])
        if iteration == 0 or iteration % 10 == 5:
            fixed_point.fill_scales(solver.means)
            progress = Progress(math.inf, progress.damping, 0)
        residual = fixed_point.measure_residual(vectors)
        if residual < fixed_point.TOLERANCE:
            _copy_means(solver.means[IMAGE], means)
            return True
        progress = fixed_point.improve_guess(vectors, solver.normal_equations, residual, progress)
    return False


@inner
def _guess_undamped_hessian(weights: Array, gradients: Array, guess: Array) -> None:
    """Set the diagonal of the guessed Hessian to E[φ²], which is its value for the squared loss and a short step."""
    for side in range(len(guess)):
        for a in range(guess.shape[2]):
            guess[side, HESSIAN, a, a] = _sum_of_products(weights, gradients[side, a], gradients[side, a])


@inner
def _copy_means(source: Array, out: Array) -> None:
    """Copy the means of every side."""
    for i in range(out.size):
        out.flat[i] = source.flat[i]


@expanded
def _fill_proximal_means(
    model: CompiledModel,
    state: OrderParameters,
    points: Points,
    step: Step,
    guess: Array,
    moves: Array,
    scratch: Scratch,
    out: Array,
) -> None:
    """Fill `out` with the means that a batch has after the move that the guessed means would cause."""
    values = points.values
    for n in range(len(points.outputs)):
        values[OUTPUT, n] = points.outputs[n]
    values[VARIANCE : GAMMA + 1].fill(0.0)
    for side in range(len(guess)):
        fill_move(state, side, guess[side], step, scratch, moves[side])
        _add_move_to_outputs(moves[side], points.normals[side], points.gradients[side], values)
    if model.loss.logistic:
        loss_means.fill_proximal_logistic_means(values)
    else:
        loss_means.fill_regression_means(model, values)
    _sum_over_points(points.weights, points.normals, points.gradients, values, HESSIAN, out)
    for side in range(len(guess)):
        add_product(1.0, out[side, HESSIAN], moves[side, DRIFT], out[side, DRIFT])


@inner
def _add_move_to_outputs(move: Array, normals: Array, gradients: Array, values: Array) -> None:
    """Add one side's move to the linearised output at each point, to its variance, and to γ."""
    for a in range(move.shape[1]):
        for j in range(len(normals)):
            _add_products(move[DRIFT, a, j], gradients[a], normals[j], values[OUTPUT])
        for b in range(a + 1):
            copies = 1.0 if a == b else 2.0
            _add_products(copies * move[HESSIAN, a, b], gradients[a], gradients[b], values[GAMMA])
            _add_products(copies * move[NOISE, a, b], gradients[a], gradients[b], values[VARIANCE])


@inner
def _sum_over_points(weights: Array, normals: Array, gradients: Array, values: Array, first: int, out: Array) -> None:
    """Fill in each side's means from the loss's means at the points. The kinds before `first` are left alone."""
    weighted = values[SPARE]
    for kind in range(first, NOISE + 1):
        row = MEAN_HESSIAN if kind == HESSIAN else MEAN_GRADIENT if kind == DRIFT else MEAN_SQUARE
        weighted.fill(0.0)
        _add_products(1.0, weights, values[row], weighted)
        for side in range(len(out)):
            mean = out[side, kind]
            set_diagonal(0.0, mean)
            others = normals[side] if kind == DRIFT else gradients[side]
            for a in range(len(mean)):
                for j in range(len(others) if kind == DRIFT else a + 1):
                    mean[a, j] = _sum_of_products(weighted, gradients[side, a], others[j])
                    if kind != DRIFT:
                        mean[j, a] = mean[a, j]


@inner
def _add_products(factor: float, x: Array, y: Array, out: Array) -> None:
    """Add factor·x·y to `out`, entry by entry."""
    for n in range(len(out)):
        out[n] += factor * x[n] * y[n]


@reducing
def _sum_of_products(x: Array, y: Array, z: Array) -> float:
    """Return Σ xₙyₙzₙ."""
    total = 0.0
    for n in range(len(x)):
        total += x[n] * y[n] * z[n]
    return total
