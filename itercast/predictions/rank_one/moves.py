"""The geometry of a step that moves both vectors at once, as prox-linear and SGD do."""

from typing import NamedTuple, TypeAlias

from itercast.compiled import inline, inner
from itercast.predictions.rank_one.fluctuations import Fluctuations
from itercast.problems.geometry import Point, moved, polar
from itercast.support.checks import Array

LinearForm: TypeAlias = tuple[float, float, float, float, float]  # These are coefficients on the parts of a `Move`.


class Move(NamedTuple):
    """The update that one step makes to μ and ν, as five rescaled components which `apply_move` turns into a state.

    Three lie in the span of the iterate and the truth, and two are squared norms across it. Their units are those of
    the saddle function in `fluctuations`.
    """

    along: float  # This is δ₀ = L̃δu + Lδũ, along the iterate, where δu : δũ = L̃ : L.
    towards: float  # This is δ₁ = L̃δw, towards the truth,
    towards_tilde: float  # and this is δ₂ = Lδw̃.
    u: float  # This is L²η̃², the squared move into all other directions,
    u_tilde: float  # and this is L̃²η².


@inline
def residual(state: Point) -> tuple[float, float, float, float]:
    """Return the coefficients of the noiseless residual y − GG̃ on gg̃, hg̃, gh̃ and hh̃."""
    L, c, s = polar(state[0], state[1])
    L_tilde, c_tilde, s_tilde = polar(state[2], state[3])
    return c * c_tilde - L * L_tilde, s * c_tilde, c * s_tilde, s * s_tilde


@inline
def apply_move(state: Point, move: Move) -> Point:
    """Return the state after this move. That is step 5 of the recursion."""
    L, L_tilde = polar(state[0], state[1])[0], polar(state[2], state[3])[0]
    along = move.along / (L**2 + L_tilde**2)
    alpha, beta = moved(state[0], state[1], L_tilde * along, move.towards / L_tilde, move.u_tilde / L_tilde**2)
    alpha_tilde, beta_tilde = moved(state[2], state[3], L * along, move.towards_tilde / L, move.u / L**2)
    return alpha, beta, alpha_tilde, beta_tilde


@inner
def push_forward(state: Point, move: Move, out: Fluctuations) -> None:
    """Fill in the mean and the covariance of α, β², α̃ and β̃² after a step, from those of its move."""
    L, c, s = polar(state[0], state[1])
    L_tilde, c_tilde, s_tilde = polar(state[2], state[3])
    du, du_tilde = L_tilde / (L**2 + L_tilde**2), L / (L**2 + L_tilde**2)
    # Each tuple is a linear map of the move. β² is η² plus the square of the part of β that stays in the plane.
    alpha = (c * du, s / L_tilde, 0.0, 0.0, 0.0), (c_tilde * du_tilde, 0.0, s_tilde / L, 0.0, 0.0)
    plane = (s * du, -c / L_tilde, 0.0, 0.0, 0.0), (s_tilde * du_tilde, 0.0, -c_tilde / L, 0.0, 0.0)
    eta2 = (0.0, 0.0, 0.0, 0.0, 1 / L_tilde**2), (0.0, 0.0, 0.0, 1 / L**2, 0.0)
    b = state[1] + _mean_of(plane[0], move, out), state[3] + _mean_of(plane[1], move, out)
    slopes = alpha[0], _plus(eta2[0], 2 * b[0], plane[0]), alpha[1], _plus(eta2[1], 2 * b[1], plane[1])
    for i in range(4):
        for j in range(4):
            out.covariance[i, j] = _covariance_of(slopes[i], out.move_covariance, slopes[j])
    for i in range(2):
        out.mean[2 * i] = state[2 * i] + _mean_of(alpha[i], move, out)
        out.mean[2 * i + 1] = (
            b[i] ** 2 + _covariance_of(plane[i], out.move_covariance, plane[i]) + _mean_of(eta2[i], move, out)
        )
        out.covariance[2 * i + 1, 2 * i + 1] += 2 * _covariance_of(plane[i], out.move_covariance, plane[i]) ** 2


@inner
def _mean_of(slope: LinearForm, move: Move, out: Fluctuations) -> float:
    """Return the mean of a linear function of the move."""
    result = 0.0
    for i in range(5):
        result += slope[i] * (move[i] + out.move_offset[i])
    return result


@inner
def _covariance_of(x: LinearForm, matrix: Array, y: LinearForm) -> float:
    """Return the covariance of two linear functions of the move, given the move's covariance matrix."""
    result = 0.0
    for i in range(5):
        for j in range(5):
            result += x[i] * matrix[i, j] * y[j]
    return result


@inline
def _plus(x: LinearForm, factor: float, y: LinearForm) -> LinearForm:
    """Return x + factor·y, for a y that has no part on the squared moves."""
    return x[0] + factor * y[0], x[1] + factor * y[1], x[2] + factor * y[2], x[3], x[4]
