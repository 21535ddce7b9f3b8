"""Anderson's method for the equations of a prox-linear step, whose unknowns are the batch's means on each side."""

import math
from typing import NamedTuple

import numpy as np

from itercast.compiled import inner
from itercast.compiled.loops import dot, solve_positive
from itercast.predictions.projections.order_parameters import DRIFT, HESSIAN, NOISE
from itercast.support.checks import Array

TOLERANCE = 1e-5  # The iteration ends when it changes the means by less than this share of their scales.
MOST_ITERATIONS = 300
_MEMORY = 6  # Anderson's method combines so many earlier guesses.

# These name the rows of `Solver.vectors`. The last rows hold the earlier guesses, and then their residuals.
GUESS, IMAGE, LAST_SOLUTION, _SCALES, _RESIDUAL, _BEST_GUESS, _BEST_RESIDUAL, _GUESSES = range(8)
_RESIDUALS = _GUESSES + _MEMORY


class Solver(NamedTuple):
    """The memory of the iteration."""

    means: Array  # Its axes are the row, the side, the kind of mean, and the two of that matrix.
    vectors: Array  # This is the same memory, with each row as one vector.
    normal_equations: Array  # This holds their matrix, and then their right-hand side.


class Progress(NamedTuple):
    """How far the iteration has come."""

    least_residual: float
    damping: float
    remembered: int  # So many guesses have been stored since the history was last cleared.


def solver_for(shape: tuple[int, ...]) -> Solver:
    """Allocate the memory for means of this shape."""
    means = np.zeros((_RESIDUALS + _MEMORY, *shape))
    return Solver(means, means.reshape(len(means), -1), np.zeros((_MEMORY + 1, _MEMORY)))


@inner
def copy_row(vectors: Array, source: int, target: int) -> None:
    """Copy one row of the solver's memory to another."""
    for i in range(vectors.shape[1]):
        vectors[target, i] = vectors[source, i]


@inner
def fill_scales(means: Array) -> None:
    """Choose the scale on which each mean is judged. A gradient that is only rounding error sets no scale."""
    for side in range(means.shape[1]):
        hessian = noise = 1e-100
        for a in range(means.shape[3]):
            hessian = max(hessian, max(means[GUESS, side, HESSIAN, a, a], means[IMAGE, side, HESSIAN, a, a]))
            noise = max(noise, max(means[GUESS, side, NOISE, a, a], means[IMAGE, side, NOISE, a, a]))
        rounding = 1e-14 * hessian / TOLERANCE
        means[_SCALES, side, HESSIAN].fill(hessian)
        means[_SCALES, side, DRIFT].fill(math.sqrt(noise) + rounding)
        means[_SCALES, side, NOISE].fill(noise + math.sqrt(noise) * rounding + rounding**2 * TOLERANCE)


@inner
def measure_residual(vectors: Array) -> float:
    """Store the scaled difference between the guess and its image, and return its norm."""
    squares = 0.0
    for i in range(vectors.shape[1]):
        vectors[_RESIDUAL, i] = (vectors[IMAGE, i] - vectors[GUESS, i]) / vectors[_SCALES, i]
        squares += vectors[_RESIDUAL, i] ** 2
    return math.sqrt(squares)


@inner
def improve_guess(vectors: Array, normal_equations: Array, residual: float, progress: Progress) -> Progress:
    """Replace the guess by the combination of earlier ones that has the least residual, moved along that residual.

    If the residual has grown tenfold, go back to the best guess so far and take shorter steps from there.
    """
    least, damping, remembered = progress
    has_strayed = not residual < 10 * least
    if has_strayed:
        damping = max(damping / 2, 0.02)
        remembered = 0
    last = remembered % _MEMORY
    for i in range(vectors.shape[1]):
        if residual < least:
            vectors[_BEST_GUESS, i] = vectors[GUESS, i]
            vectors[_BEST_RESIDUAL, i] = vectors[_RESIDUAL, i]
        vectors[_GUESSES + last, i] = vectors[_BEST_GUESS if has_strayed else GUESS, i]
        vectors[_RESIDUALS + last, i] = vectors[_BEST_RESIDUAL if has_strayed else _RESIDUAL, i]

    count = min(remembered + 1, _MEMORY)
    weights = normal_equations[_MEMORY]
    newest = vectors[_RESIDUALS + last]
    for j in range(count):
        for i in range(len(newest)):
            vectors[_RESIDUAL, i] = newest[i] - vectors[_RESIDUALS + j, i]
        weights[j] = dot(vectors[_RESIDUAL], newest, len(newest))
        for k in range(j + 1):
            normal_equations[j, k] = weights[j] - dot(vectors[_RESIDUAL], vectors[_RESIDUALS + k], len(newest))
        normal_equations[j, j] *= 1 + 1e-10
    solve_positive(normal_equations, 1e-300, weights, count)
    for i in range(len(newest)):
        reach = damping * vectors[_SCALES, i]
        moved = vectors[_GUESSES + last, i] + reach * newest[i]
        guess = moved
        for j in range(count):
            guess -= weights[j] * (moved - vectors[_GUESSES + j, i] - reach * vectors[_RESIDUALS + j, i])
        vectors[GUESS, i] = guess
    return Progress(residual if residual < least else least, damping, remembered + 1)


@inner
def keep_positive(means: Array) -> None:
    """Stop an extrapolated guess from taking the diagonal of the Hessian or of the noise far below the image's."""
    for side in range(means.shape[1]):
        for a in range(means.shape[3]):
            guess, image = means[GUESS, side], means[IMAGE, side]
            guess[HESSIAN, a, a] = max(guess[HESSIAN, a, a], image[HESSIAN, a, a] / 10)
            guess[NOISE, a, a] = max(guess[NOISE, a, a], image[NOISE, a, a] / 100)
