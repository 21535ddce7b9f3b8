"""A step that moves both vectors at once, as prox-linear and SGD do. A trailing t stands for a tilde."""

from typing import NamedTuple, TypeAlias

from itercast.compiled import inline, inner
from itercast.predictions.rank_one.saddle import Work
from itercast.problems.geometry import Point, moved, polar
from itercast.support.checks import Array

Five: TypeAlias = tuple[float, float, float, float, float]


class Move(NamedTuple):
    """A move in the units of the saddle function."""

    along: float  # δ₀ = L̃δu + Lδũ, where δu : δũ = L̃ : L
    towards: float  # δ₁ = L̃δw
    towardst: float  # δ₂ = Lδw̃
    u: float  # L²η̃²
    ut: float  # L̃²η²


@inline
def residual(state: Point) -> tuple[float, float, float, float]:
    """The coefficients of y − GG̃ on gg̃, hg̃, gh̃ and hh̃."""
    L, c, s = polar(state[0], state[1])
    Lt, ct, st = polar(state[2], state[3])
    return c * ct - L * Lt, s * ct, c * st, s * st


@inline
def apply_move(state: Point, move: Move) -> Point:
    L, Lt = polar(state[0], state[1])[0], polar(state[2], state[3])[0]
    along = move.along / (L**2 + Lt**2)
    alpha, beta = moved(state[0], state[1], Lt * along, move.towards / Lt, move.ut / Lt**2)
    alphat, betat = moved(state[2], state[3], L * along, move.towardst / L, move.u / L**2)
    return alpha, beta, alphat, betat


@inner
def push_forward(state: Point, move: Move, work: Work) -> None:
    """From the offset and scatter of a move, fill in the mean and covariance of α, β², α̃ and β̃²."""
    L, c, s = polar(state[0], state[1])
    Lt, ct, st = polar(state[2], state[3])
    du, dut = Lt / (L**2 + Lt**2), L / (L**2 + Lt**2)
    # Each tuple is a linear map of the move. β² is η² plus the square of the part of β that stays in the plane.
    alpha = (c * du, s / Lt, 0.0, 0.0, 0.0), (ct * dut, 0.0, st / L, 0.0, 0.0)
    plane = (s * du, -c / Lt, 0.0, 0.0, 0.0), (st * dut, 0.0, -ct / L, 0.0, 0.0)
    eta2 = (0.0, 0.0, 0.0, 0.0, 1 / Lt**2), (0.0, 0.0, 0.0, 1 / L**2, 0.0)
    b = state[1] + _mean(plane[0], move, work), state[3] + _mean(plane[1], move, work)
    slopes = alpha[0], _plus(eta2[0], 2 * b[0], plane[0]), alpha[1], _plus(eta2[1], 2 * b[1], plane[1])
    for i in range(4):
        for j in range(4):
            work.covariance[i, j] = _form(slopes[i], work.scatter, slopes[j])
    for i in range(2):
        work.mean[2 * i] = state[2 * i] + _mean(alpha[i], move, work)
        work.mean[2 * i + 1] = b[i] ** 2 + _form(plane[i], work.scatter, plane[i]) + _mean(eta2[i], move, work)
        work.covariance[2 * i + 1, 2 * i + 1] += 2 * _form(plane[i], work.scatter, plane[i]) ** 2


@inner
def _mean(slope: Five, move: Move, work: Work) -> float:
    result = 0.0
    for i in range(5):
        result += slope[i] * (move[i] + work.offset[i])
    return result


@inner
def _form(x: Five, matrix: Array, y: Five) -> float:
    result = 0.0
    for i in range(5):
        for j in range(5):
            result += x[i] * matrix[i, j] * y[j]
    return result


@inline
def _plus(x: Five, factor: float, y: Five) -> Five:
    return x[0] + factor * y[0], x[1] + factor * y[1], x[2] + factor * y[2], x[3], x[4]
